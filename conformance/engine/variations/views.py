"""An argument or the cotangent in another layout, and one tensor passed twice."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any, TypeAlias

from opcheck.conformance.engine.calls.script import Script
from opcheck.conformance.engine.calls.single import Kernel
from opcheck.conformance.engine.variations.bases import Base
from opcheck.conformance.engine.variations.variation import (
    FORWARD,
    GRAD,
    MOST_ARGUMENTS,
    Passed,
    Variation,
)
from opcheck.conformance.model import Call, Case, Layout, Outcome, Spec
from opcheck.conformance.model.arrays.layouts import constant_along
from opcheck.conformance.model.arrays.sparse import identical
from opcheck.conformance.model.spec import FAR_AXES

Shape: TypeAlias = tuple[int, ...]

# The shapes on which a layout differs from the packed one, and from the layouts before it.
FITS: dict[Layout, Callable[[Shape], bool]] = {
    "transposed": lambda shape: len(shape) > 1 and min(shape[-2:]) > 1,
    "strided": lambda shape: sum(shape[-1:]) > 1,
    "sliced": lambda shape: math.prod(shape[:-1]) > 1,
    "offset": lambda shape: len(shape) > 0,
    "interleaved": lambda shape: len(shape) > 2 and min(shape[-3:-1]) > 1,
    "channels-last": lambda shape: len(shape) in (4, 5) and min(shape[1], max(shape[2:])) > 1,
}
_ANY_RANK = range(65)
_IS_MATRIX = FITS["transposed"]
# Views with a stride of 0, each with the axis that is made constant for it. An axis of length 1
# may have any stride, and a kernel that takes it for a row's length errs.
_EXPANDED: dict[str, tuple[Callable[[Shape], bool], int | None]] = {
    "expanded-rows": (lambda shape: sum(shape[:1]) > 1, 0),
    "expanded-columns": (_IS_MATRIX, -1),
    "one-row": (lambda shape: len(shape) > 1 and shape[-2] == 1 < shape[-1], None),
    "one-column": (lambda shape: len(shape) > 1 and shape[-1] == 1 < shape[-2], None),
}
# What the backward passes of sum(), sum(0) and sum(-1) hand on is constant along these.
_SUMMED = {"expanded": None, "expanded-rows": (0,), "expanded-columns": (-1,)}
# Each slice of a far-apart view takes a page of memory, and one of the page table.
_FEW_SLICES, _MOST_SLICES = 64, 2**15


@dataclass(frozen=True, kw_only=True)
class _View(Variation):
    family = "views"
    is_new_input: bool = True


@dataclass(frozen=True, kw_only=True)
class OfArgument(_View):
    argument: str
    expansion: str = ""

    @property
    def needs_intact_inputs(self) -> bool:
        return self.layout == "expanded" and _EXPANDED[self.expansion][1] is not None

    def control(self) -> Variation | None:
        if not self.needs_intact_inputs:
            return None
        traits = (f"equal {self.expansion.removeprefix('expanded-')} in {self.argument}",)
        return replace(self, name=f"{self.name}:packed", layout="contiguous", traits=traits)

    def prefers(self, base: Base) -> float:
        return self.layout in ("sliced", "offset") and base.is_aligned(self.argument)

    def applied(self, base: Base) -> tuple[Variation, Case] | None:
        fits, axis = _EXPANDED.get(self.expansion) or (FITS[self.layout], None)
        if (x := base.arrays.get(self.argument)) is None or not fits(x.shape):
            return None
        arrays = {} if axis is None else {self.argument: constant_along(x, (axis,))}
        return self, base.changed({self.argument: self.layout}, **arrays)


@dataclass(frozen=True, kw_only=True)
class FarApart(OfArgument):
    """One axis has a stride that fits in an int32, while its last offset does not."""

    comes_last = True
    ranks: range = _ANY_RANK

    def is_wanted(self, dtype: str, passed: Passed) -> bool:
        is_chosen = passed.level == "deep" or dtype == passed.usual_dtype
        return is_chosen and passed.has_strides and self.is_vast != passed.can_reserve

    def is_settled_by(self, failed: Variation) -> bool:
        return isinstance(failed, OfArgument) and failed.argument == self.argument

    def _slices(self, base: Base) -> int:
        """The length of its axis, or 0 if the argument lacks that."""
        x, axis = base.arrays.get(self.argument), FAR_AXES[self.layout]
        shape: Shape = () if x is None or x.ndim not in self.ranks else x.shape
        if axis < 0:
            return shape[-1] if len(shape) > 1 else 0
        return shape[axis] if axis < len(shape) - (axis > 0) else 0

    def prefers(self, base: Base) -> float:
        return -max(self._slices(base), _FEW_SLICES)

    def applied(self, base: Base) -> tuple[Variation, Case] | None:
        fits = 2 < self._slices(base) <= _MOST_SLICES
        return (self, base.changed({self.argument: self.layout})) if fits else None


def _far_apart(argument: str, *, is_first: bool, is_written: bool) -> Iterator[Variation]:
    for layout, axis in FAR_AXES.items():
        view = FarApart(
            name=f"{argument}:{layout}",
            argument=argument,
            layout=layout,
            traits=(f"view of {argument}", "far-apart"),
            hint=f"In this view of {argument}, offsets pass 2³¹ and overflow an int32.",
        )
        # Many kernels widen the index of a row alone: its entries seldom lie so far apart.
        own = replace(view, level="deep" if axis < 0 else "standard")
        # To differentiate a write to a slice, autograd allocates the array's whole span.
        own = replace(own, checks=FORWARD) if is_written else own
        if axis == 0 and not is_first:  # Nor do those of a weight or a bias.
            yield replace(own, ranks=_ANY_RANK[2:])
            own = replace(own, ranks=_ANY_RANK[:2], level="deep")
        yield own
        yield replace(view, level="deep", is_vast=True)  # Where the gaps take real memory.


class OfAll(_View):
    def applied(self, base: Base) -> tuple[Variation, Case] | None:
        fitted = {
            name: self.layout for name, x in base.arrays.items() if FITS[self.layout](x.shape)
        }
        return (self, base.changed(fitted)) if len(fitted) > 1 else None


@dataclass(frozen=True, kw_only=True)
class SameTensor(_View):
    needs_strides = False
    first: str
    second: str
    is_copy: bool = False

    @property
    def needs_intact_inputs(self) -> bool:
        return not self.is_copy

    def control(self) -> Variation:
        traits = (f"{self.second} equals {self.first}",)
        return replace(self, name=f"{self.name}:copy", is_copy=True, traits=traits)

    def applied(self, base: Base) -> tuple[Variation, Case] | None:
        x, y = base.arrays.get(self.first), base.arrays.get(self.second)
        if x is None or y is None or (x.shape, x.dtype) != (y.shape, y.dtype):
            return None
        return self, base.changed({}, **{self.second: x})

    def _holds(self, call: Call) -> bool:
        """Shrinking may have parted them."""
        return not self.is_copy and identical(call.named[self.first], call.named[self.second])

    def perform(self, kernel: Kernel, call: Call) -> Outcome:
        def share(arrays: list[Any]) -> None:
            x = arrays[call.arguments.index(self.first)]
            # With a leaf of its own, each argument's gradient can be judged by itself.
            x = kernel.backend.alias(x) if call.cell.has_backward else x
            arrays[call.arguments.index(self.second)] = x

        return super().perform(replace(kernel, arrange=share if self._holds(call) else None), call)

    def source(self, script: Script) -> tuple[list[str], list[str]]:
        is_own_leaf = script.call.cell.has_backward and script.backend.has_strides
        shared = {self.second: self.first + ".detach()" * is_own_leaf}
        return script.inputs(**(shared if self._holds(script.call) else {})), script.passes()


class OfCotangent(_View):
    def applied(self, base: Base) -> tuple[Variation, Case] | None:
        return super().applied(base) if any(self._fits(y.shape) for y in base.outputs) else None

    def _fits(self, shape: Shape) -> bool:
        return FITS[self.layout](shape)

    def perform(self, kernel: Kernel, call: Call) -> Outcome:
        return super().perform(replace(kernel, cotangent_layout=self.layout), call)

    def source(self, script: Script) -> tuple[list[str], list[str]]:
        return script.inputs(), script.passes(self.layout)


@dataclass(frozen=True, kw_only=True)
class ConstantCotangent(OfCotangent):
    changes_cotangents = True
    layout: Layout = "expanded"
    traits: tuple[str, ...] = ("expanded cotangent",)
    axes: tuple[int, ...] | None

    def _fits(self, shape: Shape) -> bool:
        return _IS_MATRIX(shape) if self.axes else math.prod(shape) > 1

    def on(self, call: Call) -> Call:
        constant = (c if c is None else constant_along(c, self.axes) for c in call.cotangents)
        return replace(call, cotangents=tuple(constant))


def variations_of(spec: Spec) -> Iterator[Variation]:
    roles = spec.roles[:MOST_ARGUMENTS]
    for x, role in ((role.name, role) for role in roles):
        view = partial(OfArgument, argument=x, traits=(f"view of {x}",))
        yield from (view(name=f"{x}:{layout}", layout=layout) for layout in FITS)
        yield from _far_apart(x, is_first=role is roles[0], is_written=role.may_change)
        for label in () if role.may_change or role.is_layout else _EXPANDED:
            yield view(name=f"{x}:{label}", layout="expanded", expansion=label)
    yield OfAll(name="all:transposed", layout="transposed")
    yield OfAll(name="all:channels-last", layout="channels-last")
    plain = [role.name for role in roles if not (role.may_change or role.is_layout)]
    for x, y in combinations(plain[:4], 2):
        yield SameTensor(name=f"{y}={x}", first=x, second=y, traits=(f"{y} is {x}",))
    for layout in FITS:
        traits = (f"{layout} cotangent",)
        yield OfCotangent(name=f"cotangent:{layout}", checks=GRAD, layout=layout, traits=traits)
    # Cotangents that follow from the outputs cannot be made constant.
    for label, axes in _SUMMED.items() if spec.gradient and not spec.gradient.cotangents else ():
        yield ConstantCotangent(name=f"cotangent:{label}", checks=GRAD, axes=axes)
