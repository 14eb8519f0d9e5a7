"""What the engine knows of a spec whose reference it cannot look into."""

import importlib
import operator
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from types import ModuleType
from typing import Any

from opcheck.conformance.model.errors import UsageError, unknown

FRAMEWORKS = ("paddle", "torch")
SPELLINGS = ("method", "in-place", "aliases")
"""The families that reach a function in another way than by its name and its parameters'."""
DRAWS = "it draws random numbers"
"""Why a random function cannot be a reference."""
OWN_PARAMETERS = "own-parameters"
"""The family that tries, beside an operator's spec, the parameters which only Paddle has."""
# A name may come from a stranger's file, so it cannot reach what saves, downloads or launches.
_NAMESPACES = re.compile(
    r"(Tensor|tensor(\.\w+)?|linalg|fft|signal|special|compat(\.nn\.functional)?|functional"
    r"|nn\.(functional(\.\w+)?|quant|utils\.rnn)|incubate(\.nn\.functional)?|geometric|vision\.ops"
    r"|audio\.functional|metric|masked)?"
)
_NOT_ARITHMETIC = re.compile(r"^_|(^|_)(save|load|file|dump|export|compile)(_|$)")
# Paddle has some in-place functions only here, though its documents speak of `paddle.lerp_`.
_FURTHER_HOMES = ("tensor", "Tensor")


@dataclass(frozen=True)
class Opaque:
    framework: str = ""
    """Set if the reference is that framework's own function, and so no independent one."""
    imports: Any = None
    """An `Imports`, if that function comes from another tree than this process would take."""


@dataclass(frozen=True)
class Form:
    """How one case calls its function, where cases differ in that."""

    text: str
    """A lambda of the arrays that are present and of the parameters, which calls `f`. It serves
    the call and the reproduction script alike, so that they cannot differ."""
    consumed: tuple[str, ...] = ()
    """The parameters that it passes otherwise than under their own names."""
    takes_out: bool = False
    is_eager_only: bool = False
    line: str = ""
    """The line of a file of calls that it stands for, with its place."""

    def of(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return _bound(self.text, function)


@lru_cache(maxsize=256)  # The same function each time, so that its graphs are found again.
def _bound(text: str, function: Callable[..., Any]) -> Callable[..., Any]:
    names = {name: sys.modules.get(name) for name in FRAMEWORKS}
    return eval(text, {**names, "f": function})  # type: ignore[no-any-return]


def framework_of(op: str) -> str:
    """ "paddle" for "paddle.gather", and "" for a name that is no framework's function."""
    package, dot, _ = op.partition(".")
    return package if dot and package in FRAMEWORKS and ":" not in op else ""


def require_arithmetic(op: str) -> None:
    """Raises `UsageError` unless the name may be that of a function of tensors."""
    *homes, name = parts = op.split(".")[1:]
    bare = name.removeprefix("__").removesuffix("__")
    spellings = (x + end for x in (bare, bare.removeprefix("r")) for end in ("", "_"))
    is_operator = homes == ["Tensor"] and any(x in (*operator.__all__, "div") for x in spellings)
    is_plain = all(part.isidentifier() for part in parts) and _NAMESPACES.fullmatch(".".join(homes))
    if not is_plain or (_NOT_ARITHMETIC.search(name) and not is_operator):
        raise UsageError(f"{op} is not among the public functions of tensors, so it is not called")


def located(op: str) -> tuple[str, Any]:
    """An expression for a framework's public function, and that function. This imports it."""
    require_arithmetic(op)
    package, *homes, name = op.split(".")
    home: Any = importlib.import_module(package)
    for part in homes:
        home = getattr(home, part, None)
        if isinstance(home, ModuleType) and home.__name__.partition(".")[0] != package:
            home = None
    further = {} if homes else {f"{package}.{x}.{name}": getattr(home, x) for x in _FURTHER_HOMES}
    for expression, place in {op: home, **further}.items():
        found = getattr(place, name, None)
        if callable(found) and not isinstance(found, type):
            return expression, found
    prefix = op.removesuffix(name)
    raise unknown("function", op, (prefix + x for x in dir(home) if not x.startswith("_")))
