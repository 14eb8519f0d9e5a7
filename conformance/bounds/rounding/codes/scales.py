"""Follows which results give away a scale, and which were made with it.

Where rounding may decide a scale either way, the codes are right only beside the scale that they
were made with. So such a step is a `Site`, which a later run can be told how to decide.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from opcheck.conformance.bounds.rounding.rules.estimate import Estimate
from opcheck.conformance.bounds.rounding.rules.movement import MOVING
from opcheck.conformance.bounds.rounding.variances import MARGIN
from opcheck.conformance.model.arrays.tensors import is_narrow

_SCALING = ("div", "mul", "ldexp", "add", "sub")
_KEEPING = frozenset([*MOVING.split(), "_to_copy", "copy", "index_put", "view", "floor_divide"])
# Half a jump is its standard deviation. If all are taken, 4 of ours must still be 6 true ones.
_ALL_AT_ONCE = 9.0
_FLOAT8 = -1  # It stands for a site in the marks of what was computed from float8.


class Reach(IntEnum):
    """How a site has reached a tensor."""

    SHOWN = 0
    """Entry by entry, so that the tensor tells how the site was decided."""
    BLURRED = 1
    APPLIED = 2
    """Each of its entries has scaled a block."""


@dataclass(frozen=True)
class Site:
    size: int
    differs: Tensor | None
    """For each layer of rivals, flat: the entries at which that is another value."""


@dataclass(frozen=True)
class StoredScale:
    """A scale that is no jump, but has few bits. All three are flat, in float64."""

    exact: Tensor
    given: Tensor
    """The kernel's."""
    reach: Tensor
    """How far from that lies a number that rounds to it."""


@dataclass(frozen=True, eq=False)
class Choices:
    layers: Mapping[int, Tensor] = field(default_factory=dict)
    """By site, flat: the layer of rivals that each entry takes, or -1 for its exact value."""
    stored: Sequence[StoredScale] = ()


class Scales:
    def __init__(self, choices: Choices) -> None:
        self._choices = choices
        self.sites: list[Site] = []
        self._marks: WeakKeyDictionary[Any, dict[int, Reach]] = WeakKeyDictionary()

    def marks(self, tensor: Tensor) -> dict[int, Reach]:
        return self._marks.get(tensor.untyped_storage(), {})

    def is_from_float8(self, tensors: Sequence[Tensor]) -> bool:
        return any(_FLOAT8 in self.marks(x) for x in tensors)

    def as_summed(self, tensor: Tensor, x: Estimate) -> Estimate:
        """An operand of a sum. Where a scale is a power of two, many of its codes may be ties."""
        has_jumps = any(site != _FLOAT8 for site in self.marks(tensor))
        if not has_jumps or x.variance is None:
            return x
        return replace(x, variance=x.variance * _ALL_AT_ONCE, relative=None)

    def mark(self, op: Any, operands: Sequence[Tensor], made: Sequence[Tensor], first: int) -> None:
        """The sites from `first` on were met within this step."""
        marks = dict.fromkeys(range(first, len(self.sites)), Reach.SHOWN)
        if any(is_narrow(x.dtype) for x in operands):
            marks[_FLOAT8] = Reach.BLURRED
        name = op.overloadpacket.__name__.strip("_")
        keeps = torch.Tag.pointwise in op.tags or name in _KEEPING or f"_{name}" in _KEEPING
        scales = name in _SCALING and len(operands) > 1 and any(x.numel() > 1 for x in operands)
        size = max((x.numel() for x in made), default=0)
        for x in operands:
            for site, reach in self.marks(x).items():
                is_applied = scales and site != _FLOAT8 and size > self.sites[site].size
                now = Reach.APPLIED if is_applied else Reach.SHOWN if keeps else Reach.BLURRED
                marks[site] = max(marks.get(site, now), reach, now)
        for x in made if marks else ():
            self._marks[x.untyped_storage()] = marks

    def decided(self, x: Estimate) -> Estimate:
        """Numbers a step that rounds, and decides it if that was asked."""
        layers = self._choices.layers.get(len(self.sites))
        differs = None if x.rivals is None else (x.rivals != x.value).reshape(len(x.rivals), -1)
        self.sites.append(Site(x.value.numel(), differs))
        if layers is None or x.rivals is None or len(layers) != x.value.numel():
            return x
        stack = torch.cat([x.value[None], x.rivals])
        index = (layers + 1).clamp(max=len(x.rivals)).view(1, *x.value.shape)
        is_free = x.variances.isinf()
        variance = torch.zeros_like(x.variances).masked_fill(is_free, torch.inf)
        value = stack.gather(0, index)[0]
        return Estimate(value, variance, rivals=value[None].clone())

    def stored(self, x: Estimate) -> Estimate:
        """With the kernel's value, if this is a scale that it has returned."""
        for scale in self._choices.stored:
            if x.variance is None or x.value.numel() != len(scale.exact) or x.is_complex:
                continue
            exact, given, reach = (y.view(x.value.shape) for y in vars(scale).values())
            if ((x.value == exact) | (x.value == given) | ~exact.isfinite()).all():
                # A kernel may use the scale before it rounds it.
                is_known = (reach < x.reach) & given.isfinite() & exact.isfinite()
                value = torch.where(is_known, given, x.value)
                runs = None if x.runs is None else torch.where(is_known, value, x.runs)
                variance = torch.where(is_known, (reach / MARGIN).square(), x.variance)
                return Estimate(value, variance, runs=runs)
        return x
