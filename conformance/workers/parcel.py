"""Carries a spec to a process that is no fork of this one, as on another machine."""

import dis
import importlib
import io
import pickle
import sys
import types
from functools import cache, cached_property, lru_cache
from types import ModuleType
from typing import Any

import cloudpickle

from opcheck.conformance import toolchains
from opcheck.conformance.model import UsageError, failed_import, summarize
from opcheck.conformance.workers.source_file import SourceFile, loaded_files

# A class that a function defines, such as an autograd.Function, reads globals by this instruction,
# and cloudpickle would leave them behind.
cloudpickle.cloudpickle.GLOBAL_OPS += (dis.opmap["LOAD_NAME"],)


class Parcel:
    """Any object, closures and lambdas included. It is pickled only once it has to travel."""

    def __init__(self, value: object) -> None:
        self._value = value

    def load(self) -> Any:
        return self._value

    def __reduce__(self) -> Any:
        return _arrived, self._packed

    @cached_property
    def _packed(self) -> tuple[tuple[SourceFile, ...], bytes]:
        """With the files that it needs."""
        stream = io.BytesIO()
        pickler = _Pickler(stream)
        try:
            pickler.dump(self._value)
        except Exception as error:
            raise UsageError(
                f"cannot send {self._value!r} to a worker: {summarize(error)}"
            ) from error
        finally:
            for module in pickler.by_value:
                cloudpickle.unregister_pickle_by_value(module)
        return tuple(pickler.files.values()), stream.getvalue()


@lru_cache(maxsize=256)
def _arrived(files: tuple[SourceFile, ...], data: bytes) -> Parcel:
    toolchains.prepare_import()
    for file in files:
        file.load()
    try:
        parcel = Parcel(pickle.loads(data))
    except Exception as error:  # It imports the modules that the value comes from.
        raise failed_import("a module", error) from error
    parcel._packed = files, data
    return parcel


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.files: dict[str, SourceFile] = {}
        self.by_value: list[ModuleType] = []

    def reducer_override(self, value: Any) -> Any:
        # mpmath's functions are methods of its context: a copy would have a precision of its own.
        if "mpmath" in sys.modules and (name := _mpmath_names().get(id(value))):
            return getattr, (sys.modules["mpmath"], name)
        # cloudpickle knows no subclass of a module, such as mpmath from 1.4.
        if isinstance(value, ModuleType) and type(value) is not ModuleType:
            return importlib.import_module, (value.__name__,)
        origin = getattr(value, "__module__", None)
        if origin in loaded_files:
            self.files[origin] = loaded_files[origin]
        elif isinstance(value, types.FunctionType | type) and _exists_only_here(origin):
            module = sys.modules[str(origin)]
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                self.by_value.append(module)
        return super().reducer_override(value)


@cache
def _mpmath_names() -> dict[int, str]:
    members = vars(sys.modules["mpmath"]).items()
    return {id(v): name for name, v in members if not isinstance(v, types.ModuleType)}


def _exists_only_here(module: str | None) -> bool:
    """Whether a module cannot be imported by its name, like a test file that pytest loaded."""
    if module not in sys.modules or getattr(sys.modules[module], "__file__", None) is None:
        return False
    top = module.partition(".")[0]
    if top == "opcheck":
        return False
    if top == "conftest" or module.rpartition(".")[2].startswith("test_"):
        return True  # Such names are ambiguous, and importing a test file runs its collection.
    return not any(finder.find_spec(top, None) for finder in sys.meta_path)
