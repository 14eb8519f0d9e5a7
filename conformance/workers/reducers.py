"""Pickles what compilers and torch's dispatcher keep: Triton kernels, extensions and operators."""

import importlib.machinery
import importlib.util
import linecache
import pkgutil
import re
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opcheck.conformance.model import UsageError, torch_names
from opcheck.conformance.workers import binaries

_REGISTERS = re.compile(r"""\bLibrary\(|\.(define|impl|register_\w+)\(\s*f?["']\w+::""")
_BUILT_IN = ("aten", "prim", "prims")


@dataclass(frozen=True)
class Step:
    """Unpickling it calls a function."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __reduce__(self) -> Any:
        return self.function, self.arguments


def is_importable(module: str) -> bool:
    top = module.partition(".")[0]
    return importlib.machinery.PathFinder.find_spec(top) is not None or any(
        finder.find_spec(top, None) for finder in sys.meta_path
    )


def reduce(value: Any) -> Any:
    """What `__reduce__` should return, or None."""
    kind = f"{type(value).__module__}.{type(value).__name__}"
    if kind in ("triton.runtime.jit.JITFunction", "triton.runtime.interpreter.InterpretedFunction"):
        return _reduce_kernel("jit", value.fn)
    if kind == "triton.runtime.jit.ConstexprFunction":
        return _reduce_kernel("constexpr_function", value.fn)
    if kind in ("torch._ops.OpOverload", "torch._ops.OpOverloadPacket", "torch._ops._OpNamespace"):
        name = value.name if kind.endswith("Namespace") else value
        return pkgutil.resolve_name, (f"torch:ops.{name}",)
    if kind == "torch._ops._Ops":
        return pkgutil.resolve_name, ("torch:ops",)
    if kind == "torch._library.custom_ops.CustomOpDef":
        names = ("_init_fn", "_backend_fns", "_abstract_fn", "_backward_fn", "_setup_context_fn")
        for name in {"_namespace", "_name", "_schema", "_tags", *names}.difference(dir(value)):
            raise UsageError(torch_names.lacks(f"CustomOpDef.{name}"))
        made = (value._namespace, value._name, value._schema, None, value._tags)
        state = {name: getattr(value, name) for name in names}
        return type(value), made, state, None, None, _fill_operator
    if isinstance(value, types.ModuleType) and (path := _built_at(value.__name__)):
        return _extension, (value.__name__, path)
    # cloudpickle knows no subclass of a module, such as mpmath from 1.4 and torch.backends.cudnn.
    if isinstance(value, types.ModuleType) and type(value) is not types.ModuleType:
        name = value.__name__
        return (importlib.import_module, (name,)) if sys.modules.get(name) is value else None
    if isinstance(value, types.BuiltinFunctionType) and (path := _built_at(value.__module__)):
        return getattr, (Step(_extension, (value.__module__, path)), value.__name__)
    return None


def _reduce_kernel(decorator: str, function: Any) -> Any:
    if function.__module__.partition(".")[0] == "triton":
        return pkgutil.resolve_name, (f"{function.__module__}:{function.__qualname__}",)
    # Triton reads the source again, and so also needs the names in the annotations.
    names = {
        name: value
        for name, value in function.__globals__.items()
        if value is sys.modules["triton.language"] or name in ("triton", "constexpr")
    }
    return _kernel, (decorator, function, names, linecache.getlines(function.__code__.co_filename))


def _kernel(decorator: str, function: Any, names: dict[str, Any], lines: list[str]) -> Any:
    file = function.__code__.co_filename
    linecache.cache[file] = (sum(map(len, lines)), None, lines, file)
    function.__globals__.update(names)
    return pkgutil.resolve_name(f"triton:{decorator}")(function)


def _fill_operator(operator: Any, state: dict[str, Any]) -> None:
    kernels = state.pop("_backend_fns")
    vars(operator).update(state)
    for device, kernel in kernels.items():
        operator.register_kernel(device)(kernel)


def _built_at(module: str | None) -> str | None:
    """The file of an extension that was built and loaded on the spot."""
    if not module or "." in module or module in sys.builtin_module_names or is_importable(module):
        return None
    return next((p for p in binaries.mapped() if Path(p).name.partition(".")[0] == module), None)


def _extension(name: str, path: str) -> types.ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def namespaces_in(value: Any) -> set[str]:
    """Those of `torch.ops` that an operator is in, or that a function names, but for torch's."""
    torch = sys.modules.get("torch")
    if torch is None:
        return set()
    if isinstance(value, types.CodeType) and "ops" in value.co_names:
        known = {name.partition("::")[0] for name in torch._C._dispatch_get_all_op_names()}
        found = known.intersection(value.co_names)
    elif isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        found = {str(value).partition(".")[0]}
    else:
        found = {value.name} if isinstance(value, torch._ops._OpNamespace) else set()
    return found.difference(_BUILT_IN)


def compiled_registrations(namespace: str) -> Iterator[Step]:
    """Loads the libraries that may have registered operators in a namespace."""
    home = Path(sys.modules["torch"].__path__[0]).resolve()
    for path in sorted(binaries.mapped()):
        is_torchs = Path(path).is_relative_to(home)
        if not is_torchs and binaries.contains(path, b"libtorch", namespace.encode()):
            yield Step(_load_library, (path,))


def _load_library(path: str) -> None:
    importlib.import_module("torch").ops.load_library(path)


def registering_modules(namespace: str) -> Iterator[types.ModuleType]:
    """The Python modules that name a namespace, and register something by name."""
    for name, module in list(sys.modules.items()):
        names = getattr(module, "__dict__", {})
        file = str(names.get("__file__"))
        is_users = name.partition(".")[0] not in ("torch", "opcheck") and file.endswith(".py")
        if is_users and not names.keys().isdisjoint(("torch", "Library", "library")):
            text = "".join(linecache.getlines(file))
            if re.search(rf"""["']{namespace}["':]""", text) and _REGISTERS.search(text):
                yield module


def decorated_operators(namespace: str) -> list[Any]:
    """Those made by `torch.library.custom_op`."""
    made = importlib.import_module("torch._library.custom_ops").OPDEFS
    return [operator for name, operator in made.items() if name.startswith(f"{namespace}::")]
