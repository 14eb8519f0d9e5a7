"""The backends, as far as the runner knows them. Only workers import a backend's own module."""

import importlib
import importlib.util
import inspect
import re
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opcheck.conformance.backends.base import Backend


@dataclass(frozen=True)
class Entry:
    framework: str
    """The module that it cannot do without, which is also the name of its extra."""
    server: str
    """The fork server that its workers come from, named after the module that it imports."""
    bounds: str = "standard"
    """The default bounds for its own operators."""
    static_modules: tuple[str, ...] = ()
    """Slow imports that graph capture needs."""
    compiles_on_request: bool = False
    """Whether naming static mode brings in the compiler of level "deep"."""


_COMPILER = ("torch._dynamo", "torch._inductor.compile_fx", "torch.export._trace")


BACKENDS = {
    "native": Entry("numpy", "torch", bounds="tight", static_modules=_COMPILER),
    "torch": Entry("torch", "torch", static_modules=_COMPILER, compiles_on_request=True),
    "paddle": Entry("paddle", "paddle", static_modules=(f"{__name__}.paddle.capture",)),
    "jax": Entry("jax", "jax"),
    "scipy": Entry("scipy", "scipy"),
    "onnxruntime": Entry("onnxruntime", "onnxruntime"),
}
SECOND_REFERENCE = "torch"


def is_installed(module: str) -> bool:
    try:
        found = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return False
    return found is not None and found.origin is not None  # A bare folder of that name is not it.


def not_installed(module: str) -> str:
    build = "its CPU build" if module == "paddle" else "it"
    return f"{module} is not installed (opcheck's '{module}' extra has {build})"


def slow_imports(name: str, *, static: bool = False) -> tuple[str, list[str]]:
    """The backend's fork server, and what that should import before its first worker."""
    entry = BACKENDS[name]
    modules = [entry.server, f"{__name__}.{name}.dense"]
    return entry.server, [*modules, *(entry.static_modules if static else ())]


@cache
def paddle_functions() -> dict[str, list[str]]:
    """For each operator that Paddle offers, the dotted names of the functions that it takes."""
    from opcheck.conformance.backends.paddle.operators import OPERATORS, SPARSE_OPERATORS

    sources = {
        op: offer if isinstance(offer, str) else inspect.getsource(offer)
        for op, offer in (OPERATORS | SPARSE_OPERATORS).items()
    }
    return {op: re.findall(r"\bpaddle(?:\.\w+)+", source) for op, source in sources.items()}


@cache
def load(name: str, *, sparse: bool = False) -> "Backend":
    """A backend, or its half for sparse arguments. This imports the framework."""
    module = importlib.import_module(f"{__name__}.{name}.{'sparse' if sparse else 'dense'}")
    backend: Backend = module.BACKEND
    return backend
