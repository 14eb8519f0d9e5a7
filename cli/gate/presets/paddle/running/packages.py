"""Makes the Paddle of the head, and that of the base, ready to be imported."""

import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from opcheck.cli.gate.comparison.base_copy import BaseCopy, Incomparable, Pair
from opcheck.cli.gate.kernels.judging import Judged
from opcheck.cli.gate.kernels.loaded import LoadedCode, WrongCopy, loaded_code
from opcheck.cli.gate.patterns import is_compiled
from opcheck.cli.gate.presets.paddle.sources.tree import Tree
from opcheck.cli.gate.review import some
from opcheck.cli.gate.selection.affected import AffectedKernel
from opcheck.conformance.diff import why_no_import
from opcheck.conformance.engine import Request, Side, origins
from opcheck.conformance.model import Report, UsageError
from opcheck.conformance.operators import built_in
from opcheck.conformance.workers import Imports

_PACKAGE = "python/paddle/"
_BINARY = "base/libpaddle.so"


class Packages:
    """Building Paddle takes hours. A side that differs only in Python borrows a build instead."""

    def __init__(self, tree: Tree, copy: BaseCopy, due: AffectedKernel, build_start: float) -> None:
        """`due` has the preset's entry, and the files that lead to operators.

        Raises `WrongCopy`; or `UsageError`, if the change has broken the import of Paddle.
        """
        self._tree, self._copy, self._due = tree, copy, due
        self.why_no_base: list[str] = []
        """Each time that the base was needed, and could not be run."""
        self._python = [p for p in tree.changed if p.startswith(_PACKAGE) and p.endswith(".py")]
        self._built_from = [
            path
            for path in tree.changed
            if path.startswith("paddle/") and (is_compiled(path) or path.endswith((".yaml", ".py")))
        ]
        # Any operator will do to find the package.
        self._request = Request(specs=[built_in()["abs"]], backends=["paddle"])
        self._folder = _folder_of(Side("abs", "paddle", None))
        loaded = {path: _read(self._folder / path.removeprefix(_PACKAGE)) for path in self._python}
        old, new = self._files(is_base=True), self._files(is_base=False)
        if loaded == old != new and not (self._built_from or due.kernel.build):
            self.head = self._with_python(new, "head")
            line = f"Loaded paddle from {self._folder}, with the checkout's {some(self._python)}"
            self.code = LoadedCode([line])
        else:
            changed = sorted({*due.changed, *map(tree.rooted, self._python)})
            self._due = replace(due, changed=changed)
            self.code = loaded_code(tree.review, self._due, self._request, build_start)
            self.head = Imports(self._scratch("head"), _path())
        if problem := why_no_import("paddle", self.head):
            base = self.base(needs_binaries=True)
            is_new = not (isinstance(base, str) or why_no_import("paddle", base))
            raise (UsageError if is_new else WrongCopy)(problem)

    def _files(self, *, is_base: bool) -> dict[str, bytes | None]:
        """The changed Python, with None for a file that the side lacks."""
        change = self._tree.review.change
        read = change.read_base if is_base else lambda path: _read(change.root / path)
        return {path: read(self._tree.rooted(path)) for path in self._python}

    @cached_property
    def strangers(self) -> list[str]:
        """The files that the change leaves alone, and in which the loaded Paddle differs."""
        tree = self._tree
        ours = (p for p in tree.present if p.startswith(_PACKAGE) and p.endswith(".py"))
        return [
            path
            for path in ours
            if path not in self._python
            if _read(self._folder / path.removeprefix(_PACKAGE)) not in (None, tree.head(path))
        ]

    def base(self, *, needs_binaries: bool) -> Imports | str:
        """Or why it cannot be run. Where only Python matters, the head's binaries will do."""
        if not self._built_from:
            return self._base_python
        if isinstance(built := self._built_base, str):
            if not (needs_binaries or why_no_import("paddle", self._base_python)):
                return self._base_python
            self.why_no_base.append(built)
        return built

    @cached_property
    def _base_python(self) -> Imports:
        return self._with_python(self._files(is_base=True), "base")

    @cached_property
    def _built_base(self) -> Imports | str:
        if not (self._due.before and self._due.before.build):
            return f"{some(self._built_from)} changed, and the base has no `build`"
        judged = Judged(self._request, Report(seed=0, level=""), self.code, conforms=True)
        try:
            folder = _folder_of(Pair(self._copy, self._due, judged).sides()[0])
        except (Incomparable, WrongCopy) as problem:
            return str(problem)
        if (folder / _BINARY).resolve() == (self._folder / _BINARY).resolve():
            return f"its build gave the head's {_BINARY}"
        return Imports(self._scratch("base"), _path(folder.parent), has_own_framework=True)

    def _scratch(self, name: str) -> Path:
        """As a working directory it keeps what a docstring's example writes out of the checkout."""
        (folder := self._copy.scratch / name).mkdir(exist_ok=True)
        return folder

    def _with_python(self, files: Mapping[str, bytes | None], side: str) -> Imports:
        site = self._scratch(f"{side}-python")
        inner = {Path(path.removeprefix(_PACKAGE)): text for path, text in files.items()}
        _link(self._folder, site / "paddle", inner)
        return Imports(self._scratch(side), _path(site), has_own_framework=True)


def _link(source: Path, target: Path, files: Mapping[Path, bytes | None]) -> None:
    """Makes a folder of links to all in `source`, but that these files have other contents."""
    target.mkdir()
    own = {path.parts[0] for path in files}
    for entry in source.iterdir() if source.is_dir() else ():
        if entry.name == "__pycache__":  # What is compiled here must not land in the original.
            stale = (x for x in entry.iterdir() if f"{x.name.partition('.')[0]}.py" in own)
            _link(entry, target / entry.name, {Path(x.name): None for x in stale})
        elif entry.name not in own:
            (target / entry.name).symlink_to(entry)
    for name in own:
        if Path(name) not in files:
            below = {p.relative_to(name): text for p, text in files.items() if p.parts[0] == name}
            _link(source / name, target / name, below)
        elif (text := files[Path(name)]) is not None:
            (target / name).write_bytes(text)


def _folder_of(side: Side) -> Path:
    if (file := origins(side, ["paddle"]).files.get("paddle")) is None:
        raise WrongCopy("no Paddle can be imported. Install one, or put its build on PYTHONPATH")
    return file.parent


def _path(*first: Path) -> tuple[str, ...]:
    return tuple(map(os.path.abspath, [*map(str, first), *sys.path]))


def _read(file: Path) -> bytes | None:
    return file.read_bytes() if file.is_file() else None
