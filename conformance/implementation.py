"""Which function is judged: a backend's own, or one that the user gives."""

import importlib
import inspect
import os
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opcheck.conformance.errors import UsageError, summarize, unknown
from opcheck.conformance.workers.shipping import Parcel, SourceFile


@dataclass(frozen=True)
class Impl:
    """A user's function. It is imported in workers alone, since the import may crash too."""

    label: str
    name: str
    origin: SourceFile | Parcel | str
    file: Path | None = None

    @classmethod
    def of(cls, target: str | Callable[..., Any]) -> "Impl":
        """From `FILE.py:FUNC`, `MODULE:FUNC` or the function itself."""
        if not isinstance(target, str):
            return cls._of_function(target)
        where, _, name = target.rpartition(":")
        if not where or not name:
            raise UsageError(f"'{target}' names no function: write FILE.py:FUNC or MODULE:FUNC")
        if where.endswith(".py") or os.sep in where:
            source = SourceFile.read(where)
            return cls(target, name, source, source.path)
        return cls(target, name, where)

    @classmethod
    def _of_function(cls, function: Callable[..., Any]) -> "Impl":
        if not callable(function):
            raise UsageError(f"an implementation is a function, not {type(function).__name__}")
        name = getattr(function, "__name__", type(function).__name__)
        file = Path(inspect.getfile(function)) if inspect.isfunction(function) else None
        if file and file.is_file():
            where = os.path.relpath(file) if file.is_relative_to(Path.cwd()) else str(file)
            return cls(f"{where}:{name}", name, Parcel.pack(function), file.resolve())
        return cls(f"{getattr(function, '__module__', '')}:{name}", name, Parcel.pack(function))

    def load(self) -> Callable[..., Any]:
        found: Any
        if isinstance(self.origin, Parcel):
            found = self.origin.open()
            return found  # type: ignore[no-any-return]
        found = self.origin.load() if isinstance(self.origin, SourceFile) else _import(self.origin)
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


def _import(name: str) -> Any:
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name is None or not f"{name}.".startswith(f"{error.name}."):
            raise UsageError(f"{name} failed to import: {summarize(error)}") from error
        parent = error.name.rpartition(".")[0]
        path = getattr(sys.modules[parent], "__path__", []) if parent else None
        modules = [m.name for m in pkgutil.iter_modules(path, f"{parent}." if parent else "")]
        raise unknown("module", error.name, modules) from None
    except (Exception, SystemExit) as error:
        raise UsageError(f"{name} failed to import: {summarize(error)}") from error
