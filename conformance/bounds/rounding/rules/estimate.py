"""What a rule takes and gives, and the table of rules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import torch
from torch import Tensor

from opcheck.conformance.bounds.contracts import least_kept
from opcheck.conformance.bounds.rounding.variances import MARGIN, of_rounding
from opcheck.conformance.model import FLOATS, Contract


class NoBound(Exception):
    """The formula does something for which no bound can be derived."""


@dataclass(frozen=True)
class Estimate:
    """A tensor's exact entries, and the variance of a sound kernel's error in each.

    Floating entries are float64. Any other has a variance where rounding could change it.
    """

    value: Tensor
    variance: Tensor | None = None
    """None for no error at all."""
    relative: float | None = None
    """Given where the variance is this multiple of each entry's square, which saves work."""
    when_reused: Tensor | None = None
    """A further variance, which counts only for the steps that go on from this one."""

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

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    @property
    def name(self) -> str:
        return str(self.op.overloadpacket.__name__)

    @property
    def operands(self) -> dict[str, Estimate]:
        return {name: x for name, x in self.arguments.items() if isinstance(x, Estimate)}

    def call(self, /, **replaced: Any) -> Any:
        """The primitive on the exact values, with some arguments replaced."""
        exact = {name: each(x, lambda one: one.value) for name, x in self.arguments.items()}
        if isinstance(dtype := exact.get("dtype"), torch.dtype) and dtype.is_floating_point:
            exact["dtype"] = torch.float64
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
