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
from opcheck.conformance.model import Axis, Case, Output, axis_name, is_inexact
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.tensors import dtype_name
from opcheck.conformance.specs.formula.families.dimensions import Dimensions, Lengths, Shape
from opcheck.conformance.specs.formula.families.memory_meter import MemoryMeter
from opcheck.conformance.specs.formula.families.samplers import ArgumentSampler, corner
from opcheck.conformance.specs.formula.formula import Formula

NON_FINITE = "non-finite"
# What a case may cost, in the units of `Dimensions.cost`.
TINY, SMALL, MEDIUM, LARGE, HUGE = 2**17, 2**19, 2**22, 2**25, 2**27
_FEW_ENTRIES = 2**12

Change: TypeAlias = Callable[[list[Array]], object]
"""Alters the float64 entries of the arrays in place, before they are rounded to their dtypes."""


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
        if not self.declared:
            return True
        named = {
            n: x.shape for n, x in zip(self.declared, case.arrays, strict=True) if x is not None
        }
        shapes, dimensions = list(named.values()), self.dimensions
        return (
            tuple(named) == self.formula.convention.arrays
            and list(map(len, shapes)) == list(map(len, dimensions.example_shapes))
            and dimensions.shapes(dimensions.lengths(shapes)) == shapes
            and all(case.params.get(name) == value for name, value in self.formula.params.items())
        )

    def case(
        self,
        draw: Draw,
        lengths: Lengths,
        change: Change | None = None,
        *,
        params: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Iterator[Case]:
        """One case or none. With no change, the example's values stand in if fresh ones fail."""
        shapes = self.dimensions.shapes(lengths)
        ways = (
            [ArgumentSampler.drawn]
            if change
            else [ArgumentSampler.drawn, ArgumentSampler.like_example]
        )
        for way in ways:
            entries = [
                np.array(way(s, draw, shape, shapes))
                for s, shape in zip(self.samplers, shapes, strict=True)
            ]
            if change is not None:
                change(entries)
            arrays = [s.cast(x, draw.dtype) for s, x in zip(self.samplers, entries, strict=True)]
            if case := self.checked(arrays, params, **options):
                draw.dropped.pop(change, None)
                yield case
                return
        draw.dropped[change or object()] = options.get("level", "quick")

    def checked(
        self,
        arrays: Sequence[Array | None],
        params: Mapping[str, Any] | None = None,
        any_size: bool = False,
        **options: Any,
    ) -> Case | None:
        """With `any_size`, it is kept however much memory its reference will take."""
        formula, params = self.formula, {**self.formula.params, **(params or {})}
        has_examples_shapes = _shapes_of(arrays) == self.dimensions.shapes(self.example)
        most = math.inf if any_size or has_examples_shapes else MOST_REFERENCE_BYTES
        sizes = [x.size for x in arrays if x is not None]
        meter = MemoryMeter(most, sizes, keeps_graph=bool(formula.differentiated))
        # The cost of a user's formula may depend on its integers, which no model of shapes knows.
        is_metered = formula.is_users and sum(sizes) > _FEW_ENTRIES
        try:
            tensors = formula.tensors(arrays)
            with torch.no_grad(), meter if is_metered else nullcontext():
                results = formula(tensors, params)
        except Exception:
            return None
        if NON_FINITE not in options.get("traits", ()) and not all(map(_is_finite, results)):
            return None
        return Case(
            tuple(arrays),
            params,
            may_refuse=not (has_examples_shapes and params == formula.params),
            outputs=tuple(Output(tuple(y.shape), dtype_name(y)) for y in results),
            memory=meter.estimate,
            **options,
        )

    def resized(self, case: Case, number: int, length: int) -> Case | None:
        """The case cut down to a shorter length in one dimension."""
        layout, case = case.layout, self._own(case)
        lengths = list(self.dimensions.lengths(_shapes_of(case.arrays)))
        lengths[number] = length
        shapes = self.dimensions.shapes(lengths)
        arrays = [
            None if x is None else sampler.within(corner(x, shape), shapes).astype(x.dtype)
            for x, sampler, shape in zip(case.arrays, self.samplers, shapes, strict=True)
        ]
        found = self.checked(arrays, case.params, traits=case.traits)
        cut = found and replace(
            case, arrays=found.arrays, outputs=found.outputs, memory=found.memory, may_refuse=True
        )
        return cut and replace(self.finished(cut), layout=layout)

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
        lengths = self.dimensions.lengths(_shapes_of(self._own(case).arrays))
        found = []
        for number, dimension in enumerate(self.dimensions.all):
            array, axis, _ = min(dimension.axes, key=lambda place: place[2])
            name = axis_name(
                axis, len(self.dimensions.example_shapes[array]), self.samplers[array].role.name
            )
            found.append(Axis(name, lengths[number], partial(self.resized, case, number)))
        return found


def _shapes_of(arrays: Sequence[Array | None]) -> list[Shape | None]:
    return [None if x is None else x.shape for x in arrays]


def _is_finite(result: Tensor) -> bool:
    """-inf counts, as the logarithm of a masked entry."""
    return not result.is_floating_point() or bool(
        (result < math.inf).all() and (result.isfinite().any() or not result.numel())
    )
