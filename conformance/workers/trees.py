"""Imports a project's modules from one tree: the checkout, or a copy of its merge base."""

import contextlib
import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Self

from opcheck.conformance.toolchains.tracing import Watch


@dataclass(frozen=True)
class BaseTree:
    """A copy of the merge base."""

    head_root: Path
    root: Path
    site: Path
    """Where pip puts what the base's build installs."""


def is_projects_own(file: Path, root: Path) -> bool:
    """Whether it lies in the repository, and not in a Python environment that is kept there."""
    prefixes = [Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix)]
    environments = [prefix for prefix in prefixes if not root.is_relative_to(prefix)]
    return file.is_relative_to(root) and not any(map(file.is_relative_to, environments))


@dataclass(frozen=True)
class Imports:
    """Where a process takes a project's modules from."""

    folder: Path
    path: tuple[str, ...]
    base: BaseTree | None = None
    """If given, each of the project's modules is the base's copy of it."""
    has_own_framework: bool = False
    """Whether `path` leads to another copy of the framework than this process would import."""
    watch: Watch | None = None
    """The functions of which the process notes whether a case runs them."""

    @classmethod
    def here(cls) -> Self:
        return cls(Path.cwd(), tuple(sys.path))

    def enter(self) -> None:
        """For a process that has imported none of them."""
        os.chdir(self.folder)
        sys.path[:] = self.path
        if self.watch:
            self.watch.start()
        if self.base:
            finder = _BaseFinder(self.base)
            sys.path[:] = [str(finder.twin(entry) or entry) for entry in self.path]
            sys.meta_path.insert(0, finder)

    @contextmanager
    def instead_of_the_heads(self) -> Iterator[None]:
        """For a process that has: the head's modules are set aside meanwhile."""
        assert self.base is not None
        head, modules = Imports.here(), _taken_out(self.base.head_root)
        self.enter()
        try:
            yield
        finally:
            sys.meta_path[:] = [x for x in sys.meta_path if not isinstance(x, _BaseFinder)]
            _taken_out(self.base.root)
            sys.modules.update(modules)
            head.enter()


def _taken_out(tree: Path) -> dict[str, ModuleType]:
    """Compiled modules stay, since they cannot be loaded twice."""
    places = {name: _place(module) for name, module in sys.modules.items()}
    return {
        name: sys.modules.pop(name)
        for name, place in places.items()
        if place and name.partition(".")[0] not in ("opcheck", "__main__")
        if not place.endswith(".so") and is_projects_own(Path(place), tree)
    }


def _place(module: object) -> str | None:
    """Its file, or a namespace package's folder. Asking for attributes would wake lazy modules."""
    attributes = getattr(module, "__dict__", {})
    place = attributes.get("__file__")
    with contextlib.suppress(Exception):
        place = place or next(iter(attributes.get("__path__", ())), None)
    return place if isinstance(place, str) else None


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
        if (
            spec
            and spec.has_location
            and spec.origin
            and not name.startswith("opcheck.conformance")
        ):
            twin = self.twin(spec.origin)
            return importlib.util.spec_from_file_location(name, twin) if twin else spec
        return spec
