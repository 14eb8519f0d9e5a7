"""The backends, as far as the runner knows them. Only workers import a backend's own module."""

import importlib
import importlib.util
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from opcheck.conformance.workers import process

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


_COMPILER = ("torch._dynamo", "torch._inductor.compile_fx", "torch.export._trace")

# What a framework imports on its first gradient, and every worker would otherwise import again.
_LATE_IMPORTS = {"torch": ("torch.fx.experimental.symbolic_shapes",)}

BACKENDS = {
    "native": Entry("numpy", "torch", bounds="tight", static_modules=_COMPILER),
    "torch": Entry("torch", "torch", static_modules=_COMPILER),
    "paddle": Entry("paddle", "paddle"),
    "jax": Entry("jax", "jax"),
    "scipy": Entry("scipy", "scipy"),
}
SECOND_REFERENCE = "torch"


def is_installed(module: str) -> bool:
    try:
        found = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return False
    return found is not None and found.origin is not None  # A bare folder of that name is not it.


def not_installed(module: str) -> str:
    return f"{module} is not installed (opcheck's '{module}' extra has it)"


def prepare(name: str, *, static: bool = False) -> None:
    """Start the backend's imports in the background."""
    entry = BACKENDS[name]
    if is_installed(entry.framework):
        modules = ["opcheck.conformance.perform", entry.server, f"{__name__}.{name}"]
        modules += _LATE_IMPORTS.get(entry.server, ())
        process.preload(entry.server, [*modules, *(entry.static_modules if static else ())])


@cache
def load(name: str, *, sparse: bool = False) -> "Backend":
    """A backend, or its half for sparse arguments. This imports the framework."""
    module = importlib.import_module(f"{__name__}.{name}{'_sparse' if sparse else ''}")
    backend: Backend = module.BACKEND
    return backend


def start(names: Iterable[str]) -> None:
    """Begin the frameworks' slow imports at once, before a command has even read its arguments."""
    for name in names:
        if name in BACKENDS:
            prepare(name)
