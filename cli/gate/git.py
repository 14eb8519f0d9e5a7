"""What the gate asks of git. Nothing here writes to the repository."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from opcheck.cli.output import InputError
from opcheck.conformance.files import nearest

_SUBMODULE = "160000"
_HUNK = re.compile(rb"^@@ -\S+ \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
# A user's settings must not change what counts as a change.
_DIFF = (
    *("-c", "diff.autoRefreshIndex=true", "diff", "--no-color", "--no-ext-diff", "--no-textconv"),
    *("--no-relative", "--ignore-submodules=untracked"),
)
_ENVIRONMENT = {
    "GIT_DIFF_OPTS": "",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "LC_ALL": "C",
}
# With these, git would take a subfolder for the root, and a submodule for its parent.
_FROM_A_HOOK = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
_DEEPEN = (
    "Run `git fetch --unshallow` and fetch the base branch; in CI, set `fetch-depth: 0` on "
    "actions/checkout, or `GIT_DEPTH: 0` on GitLab."
)


SUBMODULE_REMEDY = (
    "Run `git submodule update --init --recursive`, and `git fetch --unshallow` in a shallow "
    "submodule; in CI, set `submodules: recursive` and `fetch-depth: 0` on actions/checkout, or "
    "`GIT_SUBMODULE_STRATEGY: recursive` and `GIT_SUBMODULE_DEPTH: 0` on GitLab"
)


class GitError(InputError):
    """A git command failed."""


def _git(folder: Path, *arguments: str, environ: Mapping[str, str] | None = None) -> bytes:
    inherited = {name: value for name, value in os.environ.items() if name not in _FROM_A_HOOK}
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), *arguments],
            env={**inherited, **_ENVIRONMENT, **(environ or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except OSError as error:
        raise InputError(f"cannot run git: {error.strerror}. Install it, on the PATH.") from None
    if done.returncode:
        raise GitError(f"git failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def _line(folder: Path, *arguments: str) -> str:
    return os.fsdecode(_git(folder, *arguments)).removesuffix("\n")


def _fields(folder: Path, *arguments: str) -> list[str]:
    return os.fsdecode(_git(folder, *arguments)).split("\0")[:-1]


def find_root(start: Path) -> Path:
    try:
        return Path(_line(start, "rev-parse", "--show-toplevel")).resolve()
    except GitError as error:
        if "not a git repository" not in error.message:
            raise
        raise InputError(
            f"{start} is not in a git repository, and the gate compares commits. Run it in a "
            "clone, or judge a kernel without git: `opcheck run OP --impl FILE.py:FUNC`."
        ) from None


@dataclass(frozen=True)
class _Span:
    """One repository, the outermost or a submodule, from an old commit to a new state."""

    folder: Path
    old: str
    new: str | None
    """None stands for the working tree."""

    def diff(self, *options: str, paths: tuple[str, ...] = ()) -> bytes:
        if self.new:
            return _git(self.folder, *_DIFF, *options, self.old, self.new, "--", *paths)
        # `git diff` refreshes the index even when told to take no optional lock, so it gets a copy.
        index = self.folder / _line(self.folder, "rev-parse", "--git-path", "index")
        with tempfile.TemporaryDirectory(prefix="opcheck-index-") as scratch:
            copy = Path(scratch, "index")
            if index.exists():
                shutil.copy2(index, copy)  # git reads the index's own age.
            words = ("-c", "core.splitIndex=false", *_DIFF, *options, self.old, "--", *paths)
            return _git(self.folder, *words, environ={"GIT_INDEX_FILE": str(copy)})


@dataclass(frozen=True)
class Change:
    """All that differs between the merge base and what gets judged: the working tree, or a copy."""

    root: Path
    """Where the files of the head lie."""
    merge_base: str
    head: str
    files: dict[str, str | None] = field(default_factory=dict)
    """Each changed or deleted path, with the path that it had at the base if it had one."""
    absent: list[str] = field(default_factory=list)
    """The changed submodules whose new files are not here."""
    shallow: list[str] = field(default_factory=list)
    """Those that lack their commit of the base, so that all their files count as changed."""
    removed: list[str] = field(default_factory=list)
    """The submodules that are gone, with files that git cannot list."""
    _spans: dict[str, _Span] = field(default_factory=dict)
    """By the prefix of their paths."""

    @classmethod
    def since(cls, base: str, root: Path, head: str | None = None) -> "Change":
        """With `head`, that commit is judged. `copied_to` then gives it files, if it needs them."""
        current = _commit(root, "HEAD")
        if current is None:
            raise InputError("this repository has no commit yet. Commit the base first.")
        commit = current if head is None else _commit(root, head)
        if commit is None:
            raise InputError(f"unknown ref '{head}' for --head.")
        is_here = head is None or (commit == current and _is_clean(root))
        change = cls(root, _merge_base(root, base, commit), commit)
        change._add("", _Span(root, change.merge_base, None if is_here else commit))
        return replace(change, files=dict(sorted(change.files.items())))

    def _add(self, prefix: str, span: _Span) -> None:
        self._spans[prefix] = span
        if span.new is None:
            untracked = _fields(span.folder, "ls-files", "-z", "--others", "--exclude-standard")
            self.files.update({prefix + p: None for p in untracked if "__pycache__/" not in p})
        fields = iter(os.fsdecode(span.diff("--raw", "-z", "-M", "--no-abbrev")).split("\0")[:-1])
        for entry in fields:
            old_mode, mode, was, now, status = entry.removeprefix(":").split()
            old = path = next(fields)
            self.files[prefix + old] = None if status == "A" else prefix + old
            if status.startswith("R"):
                path = next(fields)
                self.files[prefix + path] = prefix + old
            if old_mode == _SUBMODULE and (mode != _SUBMODULE or path != old):
                self.removed.append(prefix + old)
            if mode == _SUBMODULE:
                is_new = old_mode != _SUBMODULE or path != old
                self._add_submodule(
                    prefix + path, _Span(span.folder / path, was, span.new and now), is_new
                )

    def _add_submodule(self, path: str, span: _Span, is_new: bool) -> None:
        if not _holds(span.folder, span.new or "HEAD"):
            self.absent.append(path)
        elif not is_new and _holds(span.folder, span.old):
            self._add(f"{path}/", span)
        else:
            self.shallow.extend([] if is_new else [path])
            self.files.update(dict.fromkeys(f"{path}/{p}" for p in _tracked(span.folder, span.new)))

    @property
    def repository(self) -> Path:
        return self._spans[""].folder

    @property
    def is_working_tree(self) -> bool:
        return self._spans[""].new is None

    def copied_to(self, target: Path) -> "Change":
        """The change with the head's files written into a new folder."""
        _export(self.repository, self.head, target)
        return replace(self, root=target)

    @cached_property
    def present(self) -> list[str]:
        """Every file of the head that git does not ignore."""
        tracked = _tracked(self.repository, self._spans[""].new)
        return sorted(p for p in {*tracked, *self.files} if os.path.lexists(self.root / p))

    def is_tracked(self, file: Path) -> bool:
        file = file.resolve()
        inside = file.is_relative_to(self.repository)
        return inside and bool(_fields(self.repository, "ls-files", "-z", "--", str(file)))

    def branch_named(self, ref: str) -> str | None:
        """The branch that a ref names, without its remote. None for a commit or a tag."""
        full = _line(
            self.repository,
            "rev-parse",
            "--symbolic-full-name",
            "--verify",
            "--end-of-options",
            ref,
        )
        found = re.fullmatch(r"refs/(?:heads|remotes/[^/]+)/(.+)", full)
        return found[1] if found else None

    def _locate(self, path: str) -> tuple[str, _Span]:
        prefix = max((prefix for prefix in self._spans if path.startswith(prefix)), key=len)
        return prefix, self._spans[prefix]

    def read_base(self, path: str) -> bytes | None:
        """A file as it was at the merge base, or None if it was not there."""
        prefix, span = self._locate(path)
        try:
            return _git(span.folder, "cat-file", "blob", f"{span.old}:{path.removeprefix(prefix)}")
        except GitError:
            return None

    def lines(self, path: str) -> set[int]:
        """The numbers of the lines that are new or altered. A rename alone alters none."""
        if shallow := [folder for folder in self.shallow if path.startswith(f"{folder}/")]:
            problem = f"the submodule {shallow[0]} lacks the base's commit"
            raise InputError(f"{problem}, so its changed lines are unknown. {SUBMODULE_REMEDY}")
        old = self.files[path]
        if old is None:
            return set(range(1, len((self.root / path).read_bytes().split(b"\n")) + 1))
        prefix, span = self._locate(path)
        paths = old.removeprefix(prefix), path.removeprefix(prefix)
        diff = span.diff("-M", "--text", "--unified=0", "--inter-hunk-context=0", paths=paths)
        return {int(first) + i for first, n in _HUNK.findall(diff) for i in range(int(n or 1))}

    def export_base(self, target: Path) -> None:
        """Write the files of the merge base into a new folder, less the submodules not at hand."""
        _export(self.repository, self.merge_base, target)


def _is_clean(root: Path) -> bool:
    return not _git(root, "status", "--porcelain", "--untracked-files=normal")


def _holds(submodule: Path, commit: str) -> bool:
    return (submodule / ".git").exists() and _commit(submodule, commit) is not None


def _submodules(root: Path, commit: str) -> Iterator[tuple[str, str]]:
    """The path and the pinned commit of each submodule that has this commit here."""
    for entry in _fields(root, "ls-tree", "-r", "-z", commit):
        facts, _, path = entry.partition("\t")
        mode, _, pinned = facts.split()
        if mode == _SUBMODULE and _holds(root / path, pinned):
            yield path, pinned


def _tracked(root: Path, commit: str | None) -> list[str]:
    if commit is None:
        return _fields(root, "ls-files", "-z", "--recurse-submodules")
    within = [
        f"{at}/{p}" for at, pin in _submodules(root, commit) for p in _tracked(root / at, pin)
    ]
    return [*_fields(root, "ls-tree", "-r", "-z", "--name-only", commit), *within]


def _commit(root: Path, ref: str) -> str | None:
    try:
        return _line(root, "rev-parse", "--verify", "-q", "--end-of-options", f"{ref}^{{commit}}")
    except GitError:
        return None


def _merge_base(root: Path, base: str, head: str) -> str:
    shallow = _line(root, "rev-parse", "--is-shallow-repository") == "true"
    commit = _commit(root, base)
    if commit is None:
        refs = _line(root, "for-each-ref", "--format=%(refname:short)").splitlines()
        similar = [ref for ref in refs if ref.endswith(f"/{base}")]
        meant = similar[0] if similar else nearest(base, refs, 0.7)
        hint = f" Did you mean '{meant}'?" if meant else ""
        remedy = "Fetch it with `git fetch origin`; `git branch --all` lists what is here."
        if shallow:
            remedy = f"This clone is shallow. {_DEEPEN}"
        raise InputError(f"unknown ref '{base}' for --base.{hint} {remedy}")
    try:
        return _line(root, "merge-base", commit, head)
    except GitError:
        if shallow:
            problem = f"this clone is too shallow to hold the merge base of '{base}' and HEAD."
            raise InputError(f"{problem} {_DEEPEN}") from None
        raise InputError(
            f"'{base}' and HEAD share no history. Give --base the branch that this one grew from."
        ) from None


def _export(root: Path, commit: str, target: Path) -> None:
    # An index of its own leaves the user's alone, and no worktree is left registered after a crash.
    target.mkdir(parents=True, exist_ok=True)
    index = target / ".opcheck-index"
    environ = {"GIT_INDEX_FILE": str(index)}
    plain = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
    _git(root, *plain, "read-tree", "--no-recurse-submodules", commit, environ=environ)
    _git(root, *plain, "checkout-index", "--all", f"--prefix={target}/", environ=environ)
    index.unlink()
    for path, pinned in _submodules(root, commit):
        _export(root / path, pinned, target / path)
