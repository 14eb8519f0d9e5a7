"""Which function is judged: a backend's own, or one that the user gives."""

import importlib
import inspect
import os
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from opcheck.conformance.model import Adapter, UsageError, failed_import, unknown
from opcheck.conformance.workers import frameworks
from opcheck.conformance.workers.design_file import SUFFIXES, DesignFile
from opcheck.conformance.workers.parcel import Parcel
from opcheck.conformance.workers.source_file import SourceFile


@dataclass(frozen=True)
class Impl:
    """A user's function. If it is named, workers alone import it: the import may crash too."""

    label: str
    name: str
    origin: SourceFile | DesignFile | Parcel | str
    file: Path | None = None
    adapter: Parcel | None = None
    """The spec's way to call it, if it has one."""
    libraries: frozenset[str] = frozenset()
    """The top-level modules that it is seen to use."""
    launches_triton: bool = False
    """For a function that was given: whether Triton kernels of its were defined beforehand."""

    @classmethod
    def of(cls, target: str | Callable[..., Any]) -> "Impl":
        """From `FILE.py:FUNC`, `DESIGN.md:FUNC`, `MODULE:FUNC` or the function itself."""
        if not isinstance(target, str):
            libraries, launches = (
                frameworks.libraries_of(target),
                frameworks.launches_triton(target),
            )
            return replace(cls._of_function(target), libraries=libraries, launches_triton=launches)
        where, _, name = target.rpartition(":")
        if not where or not name:
            raise UsageError(f"'{target}' names no function: write FILE.py:FUNC or MODULE:FUNC")
        if where.lower().endswith(SUFFIXES):
            design = DesignFile.read(where, name)
            return cls(target, design.function.name, design, design.path)
        if where.endswith(".py") or os.sep in where:
            source = SourceFile.read(where)
            libraries = frameworks.libraries_in_source(source.text, name)
            return cls(target, name, source, source.path, libraries=libraries)
        return cls(target, name, where, libraries=frozenset([where.partition(".")[0]]))

    @classmethod
    def _of_function(cls, function: Callable[..., Any]) -> "Impl":
        if not callable(function):
            raise UsageError(f"an implementation is a function, not {type(function).__name__}")
        name = getattr(function, "__name__", type(function).__name__)
        # A decorator's code lies in its own file, and its globals tell that it is not at home.
        own = inspect.unwrap(function, stop=_is_at_home) if inspect.isfunction(function) else None
        file = Path(inspect.getfile(own)) if inspect.isfunction(own) else None
        if file and file.is_file():
            where = os.path.relpath(file) if file.is_relative_to(Path.cwd()) else str(file)
            return cls(f"{where}:{name}", name, Parcel(function), file.resolve())
        return cls(f"{getattr(function, '__module__', '')}:{name}", name, Parcel(function))

    @property
    def design(self) -> DesignFile | None:
        return self.origin if isinstance(self.origin, DesignFile) else None

    @property
    def notes(self) -> tuple[str, ...]:
        """What a report on it should say."""
        return self.design.notes if self.design else ()

    @property
    def function(self) -> Any:
        """The function itself, if it was given and not named."""
        return self.origin.load() if isinstance(self.origin, Parcel) else None

    @property
    def default_backend(self) -> str:
        is_launcher = "triton" in self.libraries and "numpy" not in self.libraries
        return self.design.backend if self.design else "torch" if is_launcher else "scipy"

    @property
    def foreign_backends(self) -> tuple[str, ...]:
        """The backend that it needs against a torch formula, if that is not torch."""
        used = self.libraries
        return () if "torch" in used else tuple(sorted(used & {"jax", "paddle"}))[:1]

    def adapted_by(self, adapter: Adapter | None) -> "Impl":
        return replace(self, adapter=None if adapter is None else Parcel(adapter))

    def load(self) -> Callable[..., Any]:
        function = self.as_given()
        return self.adapter.load().adapt(function) if self.adapter else function

    def as_given(self) -> Callable[..., Any]:
        if isinstance(self.origin, Parcel):
            return self.origin.load()  # type: ignore[no-any-return]
        found = _import(self.origin) if isinstance(self.origin, str) else self.origin.load()
        for part in self.name.split("."):
            if not hasattr(found, part):
                functions = (
                    name
                    for name in dir(found)
                    if not name.startswith("__") and callable(getattr(found, name, None))
                )
                raise unknown(f"function in {self.label.rpartition(':')[0]}:", part, functions)
            found = getattr(found, part)
        if not callable(found):
            raise UsageError(f"{self.label} is {type(found).__name__}, not a function")
        return found  # type: ignore[no-any-return]


def _is_at_home(function: Any) -> bool:
    return bool(getattr(function, "__globals__", {}).get("__name__") == function.__module__)


def _import(name: str) -> Any:
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name is None or not f"{name}.".startswith(f"{error.name}."):
            raise failed_import(name, error) from error
        parent = error.name.rpartition(".")[0]
        path = getattr(sys.modules[parent], "__path__", []) if parent else None
        modules = [m.name for m in pkgutil.iter_modules(path, f"{parent}." if parent else "")]
        raise unknown("module", error.name, modules) from None
    except (Exception, SystemExit) as error:
        raise failed_import(name, error) from error
