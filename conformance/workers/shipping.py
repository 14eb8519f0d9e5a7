"""Carries users' files, functions and specs into other processes, on this machine or another."""

import dis
import hashlib
import importlib.util
import io
import linecache
import operator
import pickle
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import cloudpickle

from opcheck.conformance import toolchains
from opcheck.conformance.files import BadInput, read_file
from opcheck.conformance.model import UsageError, failed_import, summarize, torch_names, unknown
from opcheck.conformance.workers import reducers
from opcheck.conformance.workers.deadline import Overdue

# A class that a function defines, such as an autograd.Function, reads globals by this instruction,
# and cloudpickle would leave them behind.
cloudpickle.cloudpickle.GLOBAL_OPS += (dis.opmap["LOAD_NAME"],)


@dataclass(frozen=True)
class SourceFile:
    """A Python file with its text, so that every process runs the same version of it."""

    path: Path
    text: bytes

    @classmethod
    def read(cls, path: str | Path) -> "SourceFile":
        file = Path(path).expanduser()
        try:
            return cls(file.resolve(), read_file(file, "a Python file"))
        except BadInput as error:
            raise UsageError(f"{path} is {error}") from None
        except FileNotFoundError:
            if siblings := [str(sibling) for sibling in file.parent.glob("*.py")]:
                raise unknown("file", str(path), siblings) from None
            raise UsageError(f"cannot read {path}: there is no such file") from None
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None

    def load(self) -> types.ModuleType:
        """Run the file, once, as a module that can import its neighbours."""
        digest = hashlib.sha256(bytes(self.path) + self.text).hexdigest()[:12]
        name = f"opcheck_file_{digest}"
        if name in sys.modules:
            return sys.modules[name]
        toolchains.prepare_import()
        module = types.ModuleType(name)
        module.__file__ = str(self.path)
        # A file inside a package may use relative imports, and its package's absolute name.
        root, packages = self.path.parent, list[str]()
        while (root / "__init__.py").is_file() and root != root.parent:
            packages.insert(0, root.name)
            root = root.parent
        module.__package__ = ".".join(packages)
        for folder in (Path.cwd(), root, self.path.parent):
            if str(folder) not in sys.path:
                sys.path.insert(len(sys.path) if packages else 0, str(folder))
        sys.modules[name] = module
        try:
            source = importlib.util.decode_source(self.text)
            # Tracers read a function's source, and on another machine the file is not there.
            lines = source.splitlines(keepends=True)
            linecache.cache[module.__file__] = (len(source), None, lines, module.__file__)
            exec(compile(source, module.__file__, "exec"), vars(module))
        except BaseException as error:
            del sys.modules[name]
            if isinstance(error, KeyboardInterrupt | Overdue):
                raise
            raise failed_import(self.path.name, error) from error
        _loaded_files[name] = self
        return module


_loaded_files: dict[str, SourceFile] = {}


@dataclass(frozen=True)
class Pickled:
    """Any object, closures and lambdas included, with the files that it needs."""

    files: tuple[SourceFile, ...]
    data: bytes

    @classmethod
    def pack(cls, value: object) -> "Pickled":
        if "torch" in sys.modules:
            torch_names.require(torch_names.FOR_SENDING_KERNELS)
        by_value: list[types.ModuleType] = []
        stream = io.BytesIO()
        pickler = _Pickler(stream, by_value)
        try:
            pickler.dump(value)
            if steps := [s for name in sorted(pickler.namespaces) for s in _registering(name)]:
                stream = io.BytesIO()
                pickler = _Pickler(stream, by_value)
                pickler.dump(reducers.Step(operator.getitem, ([*steps, value], -1)))
        except Exception as error:
            raise UsageError(f"cannot send {value!r} to a worker: {summarize(error)}") from error
        finally:
            for module in by_value:
                cloudpickle.unregister_pickle_by_value(module)
        return cls(tuple(pickler.files.values()), stream.getvalue())

    def load(self) -> Any:
        return _open(self)


def _registering(namespace: str) -> Iterator[object]:
    """What gives a worker the operators that this process has in a namespace of `torch.ops`."""
    yield from reducers.compiled_registrations(namespace)
    for module in reducers.registering_modules(namespace):
        name = module.__name__
        if name == "__main__":
            raise UsageError(f"register torch.ops.{namespace} in a module that the script imports")
        if name in _loaded_files or _exists_only_here(name):
            yield reducers.Step(SourceFile.load, (SourceFile.read(str(module.__file__)),))
        else:
            yield module
    yield from reducers.decorated_operators(namespace)


@lru_cache(maxsize=256)
def _open(pickled: Pickled) -> Any:
    toolchains.prepare_import()
    for file in pickled.files:
        file.load()
    try:
        return pickle.loads(pickled.data)
    except Exception as error:  # It imports the modules that the value comes from.
        if isinstance(error, UsageError):
            raise
        raise failed_import("a module", error) from error


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: io.BytesIO, by_value: list[types.ModuleType]) -> None:
        super().__init__(stream)
        self.files: dict[str, SourceFile] = {}
        self.namespaces: set[str] = set()
        self._by_value = by_value

    def reducer_override(self, value: Any) -> Any:
        # mpmath's functions are methods of its context: a copy would have a precision of its own.
        if "mpmath" in sys.modules and (name := _mpmath_names().get(id(value))):
            return getattr, (sys.modules["mpmath"], name)
        self.namespaces |= reducers.namespaces_in(value)
        if reduced := reducers.reduce(value):
            return reduced
        origin = getattr(value, "__module__", None)
        if origin in _loaded_files:
            self.files[origin] = _loaded_files[origin]
        elif isinstance(value, types.FunctionType | type) and _exists_only_here(origin):
            module = sys.modules[str(origin)]
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                self._by_value.append(module)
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
    return not reducers.is_importable(module)
