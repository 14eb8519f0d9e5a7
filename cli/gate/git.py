"""What the gate asks of git. Nothing here writes to the repository."""

import difflib
import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from opcheck.cli.output import InputError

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
class Change:
    """All that differs between the merge base and the working tree, which is what gets judged."""

    root: Path
    merge_base: str
    head: str
    files: Mapping[str, str | None]
    """Each changed or deleted path, with the path that it had at the base if it had one."""

    @classmethod
    def since(cls, base: str, root: Path) -> "Change":
        head = _commit(root, "HEAD")
        if head is None:
            raise InputError("this repository has no commit yet. Commit the base first.")
        merge_base = _merge_base(root, base)
        return cls(root, merge_base, head, dict(sorted(_changed(root, merge_base).items())))

    @cached_property
    def present(self) -> list[str]:
        """Every file of the working tree that git does not ignore."""
        tracked = _fields(self.root, "ls-files", "-z", "--recurse-submodules")
        return sorted(p for p in {*tracked, *self.files} if os.path.lexists(self.root / p))

    def is_tracked(self, file: Path) -> bool:
        file = file.resolve()
        inside = file.is_relative_to(self.root)
        return inside and bool(_fields(self.root, "ls-files", "-z", "--", str(file)))

    def read_base(self, path: str) -> bytes | None:
        """A file as it was at the merge base, or None if it was not there."""
        try:
            return _git(self.root, "cat-file", "blob", f"{self.merge_base}:{path}")
        except GitError:
            return None

    def lines(self, path: str) -> set[int]:
        """The numbers of the lines that are new or altered. A rename alone alters none."""
        old = self.files[path]
        if old is None:
            return set(range(1, len((self.root / path).read_bytes().split(b"\n")) + 1))
        options = ("-M", "--text", "--unified=0", "--inter-hunk-context=0", self.merge_base)
        hunks = _HUNK.findall(_git(self.root, *_DIFF, *options, "--", old, path))
        return {int(first) + i for first, count in hunks for i in range(int(count or 1))}

    def export_base(self, target: Path) -> None:
        """Write the files of the merge base into a new folder."""
        _export(self.root, self.merge_base, target)


def _commit(root: Path, ref: str) -> str | None:
    try:
        return _line(root, "rev-parse", "--verify", "-q", "--end-of-options", f"{ref}^{{commit}}")
    except GitError:
        return None


def _merge_base(root: Path, base: str) -> str:
    shallow = _line(root, "rev-parse", "--is-shallow-repository") == "true"
    commit = _commit(root, base)
    if commit is None:
        refs = _line(root, "for-each-ref", "--format=%(refname:short)").splitlines()
        nearest = [ref for ref in refs if ref.endswith(f"/{base}")]
        nearest += difflib.get_close_matches(base, refs, n=1, cutoff=0.7)
        hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
        remedy = "Fetch it with `git fetch origin`; `git branch --all` lists what is here."
        if shallow:
            remedy = f"This clone is shallow. {_DEEPEN}"
        raise InputError(f"unknown ref '{base}' for --base.{hint} {remedy}")
    try:
        return _line(root, "merge-base", commit, "HEAD")
    except GitError:
        if shallow:
            problem = f"this clone is too shallow to hold the merge base of '{base}' and HEAD."
            raise InputError(f"{problem} {_DEEPEN}") from None
        raise InputError(
            f"'{base}' and HEAD share no history. Give --base the branch that this one grew from."
        ) from None


def _changed(root: Path, commit: str) -> dict[str, str | None]:
    untracked = _fields(root, "ls-files", "-z", "--others", "--exclude-standard")
    files: dict[str, str | None] = {p: None for p in untracked if "__pycache__/" not in p}
    fields = iter(_fields(root, *_DIFF, "--raw", "-z", "-M", "--no-abbrev", commit, "--"))
    for entry in fields:
        _, mode, was, _, status = entry.split()
        old = next(fields)
        files[old] = None if status == "A" else old
        if status.startswith("R"):
            files[next(fields)] = old
        if mode == _SUBMODULE and (root / old / ".git").exists():
            files |= dict.fromkeys(f"{old}/{path}" for path in _changed_within(root / old, was))
    return files


def _changed_within(submodule: Path, was: str) -> list[str]:
    if _commit(submodule, was) is None:
        return _fields(submodule, "ls-files", "-z")  # With nothing to compare, all of it counts.
    return list(_changed(submodule, was))


def _export(root: Path, commit: str, target: Path) -> None:
    # An index of its own leaves the user's alone, and no worktree is left registered after a crash.
    target.mkdir(parents=True, exist_ok=True)
    index = target / ".opcheck-index"
    environ = {"GIT_INDEX_FILE": str(index)}
    plain = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
    _git(root, *plain, "read-tree", "--no-recurse-submodules", commit, environ=environ)
    _git(root, *plain, "checkout-index", "--all", f"--prefix={target}/", environ=environ)
    index.unlink()
    for entry in _fields(root, "ls-tree", "-r", "-z", commit):
        facts, _, path = entry.partition("\t")
        mode, _, pinned = facts.split()
        if mode == _SUBMODULE and (root / path / ".git").exists():
            _export(root / path, pinned, target / path)
