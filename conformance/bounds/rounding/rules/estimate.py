"""What a rule takes and gives, and the table of rules."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

import torch
from torch import Tensor

from opcheck.conformance.bounds.contracts import least_kept
from opcheck.conformance.bounds.rounding.variances import MARGIN, of_rounding
from opcheck.conformance.model import FLOATS, Contract

_NUMBERS = ("other", "value", "min", "max", "min_val", "max_val", "threshold")
_ALSO_POINTWISE = ("_to_copy", "floor_divide", "rsub", "__and__", "__or__", "__xor__")
SCATTERED = 2.0


class NoBound(Exception):
    """The formula does something for which no bound can be derived."""


@dataclass(frozen=True)
class Estimate:
    """A tensor's exact entries, and the variance of a sound kernel's error in each.

    Floating entries are float64. Any other has a variance where rounding could change it, which is
    infinite where it could be anything. A complex tensor has its parts along a further last axis.
    """

    value: Tensor
    variance: Tensor | None = None
    """None for no error at all."""
    relative: float | None = None
    """Given where the variance is this multiple of each entry's square, which saves work."""
    when_reused: Tensor | None = None
    """A further variance, which counts only for the steps that go on from this one."""
    _: KW_ONLY
    rivals: Tensor | None = None
    """For integers, and floats whose whole error is a jump: what each entry may be instead, along
    a first axis; padded with itself."""
    spans: Tensor | None = None
    """1 where the rivals are too many to list, and it may be whatever lies between those that are.
    `SCATTERED` where steps on its bits have since lost their order."""
    unrounded: Tensor | None = None
    """For the sum with a constant: the variance before that sum was rounded."""
    distinct_along: int | None = None
    """For the indices of a sort: the axis along which no two are equal, whatever the ties."""
    runs: Tensor | None = None
    """Where errors are sampled: the entries in each run, along a first axis."""
    is_complex: bool = False
    factors: tuple[Tensor, ...] = ()
    """For a product."""
    terms: tuple[Tensor, ...] = ()
    """For a sum of two tensors in 16 bits."""
    is_exponential: bool = False
    lost_at: str = ""
    """The step from which its error has been as large as itself."""

    def as_argument(self, entries: Tensor) -> Tensor:
        return torch.view_as_complex(entries.contiguous()) if self.is_complex else entries

    @property
    def is_given(self) -> bool:
        """Whether it is an input or a constant, which no arithmetic has touched."""
        return self.variance is None or self.relative is not None

    @property
    def real(self) -> Tensor:
        return self.value.double()

    @property
    def variances(self) -> Tensor:
        """The variance as a tensor."""
        if self.variance is not None:
            return self.variance
        return torch.zeros((), dtype=torch.float64).expand(self.value.shape)

    @property
    def reach(self) -> Tensor:
        """How far each entry may be off."""
        return self.variances.sqrt().mul_(MARGIN)


@dataclass
class Notes:
    """What `algebra` has met in the forward pass."""

    recomputed: dict[object, tuple[Tensor, Any]] = field(default_factory=dict)
    """Factors of the backward pass, each with a further variance."""
    has_lerp_of_infinity: bool = False


@dataclass(frozen=True)
class Factors:
    """Of a product in float32 that a kernel may do on tensor cores."""

    dtype: str
    are_rounded: tuple[bool, bool]


@dataclass(frozen=True)
class Step:
    """One call of a primitive."""

    op: Any
    arguments: dict[str, Any]
    """By their names in its schema, with an `Estimate` for each tensor."""
    dtype: str
    """That of its first result, in the formula."""
    backward: bool
    contract: Contract
    notes: Notes = field(default_factory=Notes)
    source: str = ""
    """The dtype of its first operand that has axes, in the formula."""
    narrowest: str = "float32"
    """Of the floating dtypes that the formula has used so far."""
    is_of_float8: bool = False
    """Whether an operand was computed from float8."""
    factors: Factors | None = None

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    @property
    def name(self) -> str:
        return str(self.op.overloadpacket.__name__)

    @property
    def operands(self) -> dict[str, Estimate]:
        return {name: x for name, x in self.arguments.items() if isinstance(x, Estimate)}

    @property
    def estimates(self) -> list[Estimate]:
        """The operands, and those in lists."""
        found: list[Estimate] = []
        each(list(self.arguments.values()), found.append)
        return found

    @property
    def is_pointwise(self) -> bool:
        return torch.Tag.pointwise in self.op.tags or self.name in _ALSO_POINTWISE

    def near(self, number: float) -> float:
        """A constant as the operands' dtype holds it, which is how a kernel may take it."""
        if self.source not in FLOATS:
            return number
        held = torch.tensor(number, dtype=getattr(torch, self.source), device="cpu").item()
        return held if math.isfinite(held) else number

    @property
    def rounded_constants(self) -> dict[str, float]:
        """Those that the dtype does not hold."""
        numbers = {
            n: x
            for n, x in self.arguments.items()
            if type(x) is float or (type(x) is int and abs(x) > 256 and n in _NUMBERS)
        }
        return {name: self.near(x) for name, x in numbers.items() if x == x != self.near(x)}

    def mapped(self, change: Callable[[Estimate], Any]) -> "Step":
        return replace(self, arguments={n: each(x, change) for n, x in self.arguments.items()})

    def call(self, /, **replaced: Any) -> Any:
        """The primitive on the exact values, with some arguments replaced."""
        exact = {
            name: each(x, lambda one: one.as_argument(one.value))
            for name, x in self.arguments.items()
            if name not in replaced
        }
        if isinstance(exact.get("dtype"), torch.dtype):
            exact["dtype"] = exact_dtype(exact["dtype"])
        return self.op(**exact | replaced)

    def rounded(self, value: Tensor, variance: Tensor | None, factor: float = 1.0) -> Estimate:
        """A result, with the error of rounding it to its dtype."""
        if self.dtype not in FLOATS:
            return Estimate(value, variance)
        own = of_rounding(value * value, self.dtype, factor)
        if not value.sum().isfinite():
            own = own.masked_fill(~value.isfinite(), 0)
        if tiny := least_kept(self.contract, self.dtype):
            own = own + (value.abs() < tiny) * (value * value).nan_to_num(0, 0)
        return Estimate(value, own if variance is None else own.add_(variance))


def exact_dtype(dtype: Any) -> Any:
    is_real = dtype.is_floating_point
    return torch.complex128 if dtype.is_complex else torch.float64 if is_real else dtype


def as_list(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple | list) else [result]


def each(argument: Any, function: Callable[[Estimate], Any]) -> Any:
    """An argument with the function applied to its estimates, which may stand in a list."""
    if isinstance(argument, list | tuple):
        return [each(item, function) for item in argument]
    return function(argument) if isinstance(argument, Estimate) else argument


def operand(x: Any) -> Estimate:
    """A Python number counts as exact."""
    return x if isinstance(x, Estimate) else Estimate(torch.tensor(x, dtype=torch.float64))


Rule: TypeAlias = Callable[[Step], Estimate | Sequence[Estimate | None]]
RULES: dict[str, Rule] = {}
COMPOSITES: dict[str, Callable[..., Any]] = {}
"""Primitives that we write in terms of others, where torch has no such form or another one."""
F = TypeVar("F", bound=Callable[..., Any])


def rule(names: str, table: dict[str, Any] = RULES) -> Callable[[F], F]:
    def register(function: F) -> F:
        table.update(dict.fromkeys(names.split(), function))
        return function

    return register
