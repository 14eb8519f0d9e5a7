"""What runs in a worker to load one side of a change, and to say where it came from."""

import contextlib
import importlib.metadata
import importlib.util
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from threadpoolctl import threadpool_limits

from opcheck.conformance.backends.base import as_tuple
from opcheck.conformance.engine.execute import subject_function
from opcheck.conformance.model import Case
from opcheck.conformance.timing.stopwatch import set_up
from opcheck.conformance.workers import binaries, pinning
from opcheck.conformance.workers.implementation import Impl

_HARNESS = "opcheck.conformance"


@dataclass(frozen=True)
class BaseTree:
    """A copy of the merge base."""

    head_root: Path
    root: Path
    site: Path
    """Where pip puts what the base's build installs."""


@dataclass(frozen=True)
class Side:
    op: str
    backend: str
    impl: Impl | None
    folder: Path
    base: BaseTree | None = None


@dataclass(frozen=True, kw_only=True)
class PlacedImpl(Impl):
    """A function that is imported as from this folder and path, wherever its spec comes from."""

    folder: Path
    path: tuple[str, ...]

    @classmethod
    def here(cls, impl: Impl) -> "PlacedImpl":
        return cls(**vars(impl), folder=Path.cwd(), path=tuple(sys.path))

    def load(self) -> Callable[..., Any]:
        os.chdir(self.folder)
        sys.path[:] = self.path
        return super().load()


@dataclass(frozen=True)
class Origins:
    """Where a side's worker finds some modules."""

    files: dict[str, Path]
    commits: dict[str, str]
    """The commit that a package says it was built from, as Paddle and torch do."""


class _BaseFinder:
    """Imports the base's copy of each of the project's modules.

    An editable install, or a path in the environment, would otherwise have the head race itself.
    """

    def __init__(self, tree: BaseTree) -> None:
        self._tree = tree
        self._installed: dict[Path, Path] = {}
        for built in importlib.metadata.distributions(path=[str(tree.site)]):
            # pip writes this file for the project, and not for the dependencies that come with it.
            if built.read_text("direct_url.json"):
                for ours in importlib.metadata.distributions(name=built.name):
                    for file in built.files or ():
                        self._installed[Path(str(ours.locate_file(file))).resolve()] = (
                            tree.site / file
                        )

    def twin(self, path: str) -> Path | None:
        file = Path(path).resolve()
        if file not in self._installed and is_projects_own(file, self._tree.head_root):
            twin = self._tree.root / file.relative_to(self._tree.head_root)
            return twin if twin.exists() else None
        return self._installed.get(file)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.has_location and spec.origin and not name.startswith(_HARNESS):
            twin = self.twin(spec.origin)
            return importlib.util.spec_from_file_location(name, twin) if twin else spec
        return spec


def move_in(side: Side) -> None:
    """Have a fresh worker import this side's modules."""
    os.chdir(side.folder)
    if side.base:
        finder = _BaseFinder(side.base)
        sys.path[:] = [str(finder.twin(entry) or entry) for entry in sys.path]
        sys.meta_path.insert(0, finder)


def enter(side: Side) -> None:
    """Turn a fresh worker into one that times this side."""
    warnings.simplefilter("ignore")
    # Threads that wait for each other on a busy machine drown any change in noise.
    pinning.pin(pinning.usable_cores()[-1:])
    threadpool_limits(1)
    move_in(side)
    subject_function(side.backend, side.op, side.impl)


def locate(side: Side, modules: Sequence[str]) -> Origins:
    """The function is loaded first, since its file may alter the path."""
    with contextlib.suppress(Exception):  # The run meets it too, and reports it.
        subject_function(side.backend, side.op, side.impl)
    files, commits = {}, {}
    for name in modules:
        with contextlib.suppress(Exception, SystemExit):
            spec = importlib.util.find_spec(name)
            if spec and spec.has_location and spec.origin:
                files[name] = Path(spec.origin).parent.resolve() / Path(spec.origin).name
        version = sys.modules.get(f"{name}.version")
        if commit := getattr(version, "commit", None) or getattr(version, "git_version", None):
            commits[name] = str(commit)
    return Origins(files, commits)


def prepare(side: Side, slot: int, case: Case) -> None:
    function = subject_function(side.backend, side.op, side.impl)

    def call(*arrays: Any, **params: Any) -> None:
        for output in as_tuple(function(*arrays, **params)):
            if hasattr(output, "block_until_ready"):
                output.block_until_ready()  # JAX returns a promise.

    set_up(slot, side.backend, case, "cpu", partial(partial, call))


def loaded_binaries() -> list[str]:
    return list(binaries.loaded())


def is_projects_own(file: Path, root: Path) -> bool:
    """Whether it lies in the repository, and not in a Python environment that is kept there."""
    prefixes = [Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix)]
    environments = [prefix for prefix in prefixes if not root.is_relative_to(prefix)]
    return file.is_relative_to(root) and not any(map(file.is_relative_to, environments))
