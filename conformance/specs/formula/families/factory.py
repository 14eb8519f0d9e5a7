"""Makes cases at given lengths, and drops those on which the formula has no finite value."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.memory import MOST_REFERENCE_BYTES
from opcheck.conformance.cases.structures.indices import Indices, Slots
from opcheck.conformance.cases.structures.scene import ORDINARY, NoRoom, Shape, Style
from opcheck.conformance.model import Axis, Case, Output, axis_name, has_arithmetic, is_inexact
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.tensors import computable, dtype_name
from opcheck.conformance.specs.formula.families.memory_meter import MemoryMeter
from opcheck.conformance.specs.formula.families.samplers import ArgumentSampler, corner, widened
from opcheck.conformance.specs.formula.formula import Formula
from opcheck.conformance.specs.formula.host import survives
from opcheck.conformance.specs.formula.shapes.dimensions import Dimensions, Frame, Lengths

NON_FINITE, POISONED = "non-finite", "NaN where the formula does not read"
# What a case may cost, in the units of `Dimensions.cost`.
TINY, SMALL, MEDIUM, LARGE, HUGE = 2**17, 2**19, 2**22, 2**25, 2**27
_FEW_ENTRIES = 2**12

Change: TypeAlias = Callable[[list[Array]], object]
"""Alters the arrays' double-precision entries in place, before they are rounded to their dtypes."""


@dataclass(frozen=True, eq=False)
class CaseFactory:
    formula: Formula
    dimensions: Dimensions
    samplers: Sequence[ArgumentSampler]
    example: Lengths
    """The example's lengths, once it is scaled down."""
    declared: Sequence[str] = ()
    """For one call of an operator of the catalogue: the names of all that operator's arrays."""
    has_gradient: bool = True

    @property
    def dtype(self) -> str:
        """The example's."""
        return next(s.example.dtype.name for s in self.samplers if s.role.dtype == "tested")

    def takes(self, dtype: str) -> bool:
        has_fractions = any(isinstance(value, float) for value in self.formula.params.values())
        return is_inexact(dtype) or not (self.declared and has_fractions)

    def finished(self, case: Case) -> Case:
        """A user's kernel may raise on an empty array. Any other exception is a fault."""
        if not self.declared:
            return case
        named = dict(zip(self.formula.convention.arrays, case.arrays, strict=True))
        return replace(
            case,
            arrays=tuple(map(named.get, self.declared)),
            grad=case.grad and self.has_gradient,
            may_refuse=False,
            may_raise=any(x.size == 0 for x in case.arrays),
        )

    def could_make(self, case: Case) -> bool:
        dimensions = self.dimensions
        if not self.declared:
            return dimensions.can_make(_shapes_of(case.arrays))
        named = {
            n: x.shape for n, x in zip(self.declared, case.arrays, strict=True) if x is not None
        }
        own = list(named.values())
        return (
            tuple(named) == self.formula.convention.arrays
            and list(map(len, own)) == list(map(len, dimensions.example_shapes))
            and dimensions.shapes(dimensions.lengths(own)) == own
            and all(case.params.get(name) == value for name, value in self.formula.params.items())
        )

    def case(
        self,
        draw: Draw,
        lengths: Lengths,
        change: Change | None = None,
        *,
        params: Mapping[str, Any] | None = None,
        style: Style = ORDINARY,
        **options: Any,
    ) -> Iterator[Case]:
        """One case or none. With no change, the example's values stand in if fresh ones fail."""
        options["traits"] = (*options.get("traits", ()), *[style.name] * bool(style.name))
        for is_fresh in (True, False)[: 1 if change else 2]:
            ways = [s.drawn if is_fresh else s.like_example for s in self.samplers]
            try:
                frame = self.dimensions.frame(draw, lengths, style)
                entries = [
                    np.array(way(draw, frame.shapes[i]) if (x := frame.array(i)) is None else x)
                    for i, way in enumerate(ways)
                ]
            except NoRoom:  # There is no such input, so none is dropped.
                return
            if not all(map(ArgumentSampler.has_room, self.samplers, frame.shapes)):
                return
            if change is not None:
                change(entries)
            arrays = [s.cast(x, draw.dtype) for s, x in zip(self.samplers, entries, strict=True)]
            given = {**frame.params, **(params or {})}
            if case := self.checked(arrays, given, made_from=(lengths, style), **options):
                draw.dropped.pop(change, None)
                yield case
                return
        draw.dropped[change or object()] = options.get("level", "quick")

    def altered(self, case: Case, arrays: Sequence[Array | None], **options: Any) -> Iterator[Case]:
        """The case with other arrays of the same shapes, if the formula takes them."""
        kept = {name: getattr(case, name) for name in ("traits", "grad", "level", "made_from")}
        yield from filter(None, [self.checked(arrays, case.params, **(kept | options))])

    def checked(
        self,
        arrays: Sequence[Array | None],
        params: Mapping[str, Any] | None = None,
        any_size: bool = False,
        **options: Any,
    ) -> Case | None:
        """With `any_size`, it is kept however much memory its reference will take."""
        formula, params = self.formula, {**self.formula.params, **(params or {})}
        if not all(map(ArgumentSampler.fits, self.samplers, arrays)):
            return None
        has_examples_shapes = _shapes_of(arrays) == [s.example.shape for s in self.samplers]
        most = math.inf if any_size or has_examples_shapes else MOST_REFERENCE_BYTES
        sizes = [x.size for x in arrays if x is not None]
        meter = MemoryMeter(most, sizes, keeps_graph=bool(formula.differentiated))
        # The cost of a user's formula may depend on its integers, which no model of shapes knows.
        is_metered = formula.is_users and sum(sizes) > _FEW_ENTRIES
        # Some of torch's operators divide by a length of 0, which ends the process.
        if (
            formula.is_users
            and 0 in sizes
            and not survives(partial(self._run_twice, arrays, params))
        ):
            return None
        try:
            tensors = formula.tensors(arrays)
            with torch.no_grad(), meter if is_metered else nullcontext():
                results = formula(tensors, params)
        except Exception:
            return None
        if NON_FINITE not in options.get("traits", ()) and not all(
            _is_finite(computable(y)) for y in results
        ):
            return None
        slots = (
            i
            for i, one in self.dimensions.integers.structures.items()
            if isinstance(one, Slots) and one.spares_zero
        )
        if any(not np.all(x) for i in slots if (x := arrays[i]) is not None):
            options["ruled_out_by"] = (*options.get("ruled_out_by", ()), "no-slot-0")
        return Case(
            tuple(arrays),
            params,
            may_refuse=not (has_examples_shapes and params == formula.params),
            outputs=tuple(Output(tuple(y.shape), dtype_name(y)) for y in results),
            memory=meter.estimate,
            **options,
        )

    def _run_twice(self, arrays: Sequence[Array | None], params: Mapping[str, Any]) -> None:
        """As it is, and in double precision as its reference will be."""
        self.formula(self.formula.tensors(arrays), params)
        wide = [x if x is None or not has_arithmetic(x.dtype.name) else widened(x) for x in arrays]
        self.formula(self.formula.tensors(wide), params)

    def _lengths_of(self, case: Case) -> Lengths:
        if self.dimensions.is_of_function:
            return case.made_from[0] if case.made_from else self.example
        return self.dimensions.lengths(_shapes_of(self._own(case).arrays))

    def resized(self, case: Case, number: int, length: int) -> Case | None:
        """The case cut down to a shorter length in one dimension."""
        if length < self.dimensions.all[number].floor:
            return None
        old, style = self._lengths_of(case), case.made_from[1] if case.made_from else ORDINARY
        layout, case, lengths = (
            case.layout,
            self._own(case),
            (*old[:number], length, *old[number + 1 :]),
        )
        try:
            frame = self.dimensions.frame(Draw("float64", ""), lengths, style)
            arrays = [x if x is None else self._cut(i, x, frame) for i, x in enumerate(case.arrays)]
        except NoRoom:
            return None
        kept: dict[str, Any] = {"traits": case.traits, "ruled_out_by": case.ruled_out_by}
        found = self.checked(arrays, {**case.params, **frame.params}, **kept)
        if found is None:
            return None
        changes: dict[str, Any] = {
            k: getattr(found, k) for k in ("arrays", "params", "outputs", "memory", "ruled_out_by")
        }
        cut = replace(case, **changes, may_refuse=True, made_from=(lengths, style))
        return replace(self.finished(cut), layout=layout)

    def _cut(self, i: int, x: Array, frame: Frame) -> Array:
        """Integers that are valid only together are drawn anew, in the same style."""
        structure, shape = self.dimensions.integers.structures.get(i), frame.shapes[i]
        is_plain = isinstance(structure, Indices) and not structure.is_layout
        if is_plain and not self.dimensions.is_of_function:
            assert isinstance(structure, Indices)
            return structure.within(corner(x, shape), frame.shapes).astype(x.dtype)
        if (drawn := frame.array(i)) is not None:
            return drawn.astype(x.dtype)
        fits = all(new <= old for new, old in zip(shape, x.shape, strict=True))
        cut = np.array(corner(x, shape) if fits else np.resize(x, shape))
        return self.samplers[i].cast(cut, x.dtype.name) if self.samplers[i].repeats else cut

    def admit(self, case: Case) -> Case | None:
        # A module owns its weights. It may get them from a flat buffer, or in another order.
        of_state = case.layouts()[len(self.formula.convention.inputs) :]
        if not set(of_state) <= {"contiguous", "offset", "transposed", "channels-last"}:
            return None
        found = self.checked(case.arrays, case.params, traits=case.traits)
        return found and replace(case, outputs=found.outputs, may_refuse=True)

    def _own(self, case: Case) -> Case:
        return case.present() if self.declared else case

    def axes(self, case: Case) -> list[Axis]:
        """None of a poisoned case, in which other integers would read the poison."""
        lengths = () if POISONED in case.traits else self._lengths_of(case)
        return [
            Axis(self._name_of(number), length, partial(self.resized, case, number))
            for number, length in enumerate(lengths)
        ]

    def _name_of(self, number: int) -> str:
        dimension = self.dimensions.all[number]
        if dimension.name:
            return f"for {dimension.name}"
        array, axis, _ = min(dimension.axes, key=lambda place: place[2])
        rank = len(self.dimensions.example_shapes[array])
        return axis_name(axis, rank, self.samplers[array].role.name)


def _shapes_of(arrays: Sequence[Array | None]) -> list[Shape | None]:
    return [None if x is None else x.shape for x in arrays]


def _is_finite(result: Tensor) -> bool:
    """-inf counts, as the logarithm of a masked entry."""
    if result.is_complex():
        return bool(result.isfinite().all())
    return not result.is_floating_point() or bool(
        (result < math.inf).all() and (result.isfinite().any() or not result.numel())
    )
