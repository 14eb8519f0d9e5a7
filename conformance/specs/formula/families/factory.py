"""Makes cases at given lengths, and drops those on which the formula has no finite value."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from opcheck.conformance.bounds.rounding.shadow import dtype_name
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import Axis, Case, Output, axis_name
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.formula.families.dimensions import Dimensions, Lengths
from opcheck.conformance.specs.formula.families.samplers import ArgumentSampler, corner
from opcheck.conformance.specs.formula.formula import Formula

NON_FINITE, SMALL_COTANGENT = "non-finite", "small cotangent"
# What a case may cost, in the units of `Dimensions.cost`.
TINY, SMALL, MEDIUM, LARGE, HUGE = 2**17, 2**19, 2**22, 2**25, 2**27
Change: TypeAlias = Callable[[list[Array]], object]
"""Alters the float64 entries of the arrays in place, before they are rounded to their dtypes."""


@dataclass(frozen=True, eq=False)
class CaseFactory:
    formula: Formula
    dimensions: Dimensions
    samplers: Sequence[ArgumentSampler]
    example: Lengths
    """The example's lengths, once it is scaled down."""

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
                yield case
                return

    def checked(
        self,
        arrays: Sequence[Array | None],
        params: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Case | None:
        params = {**self.formula.params, **(params or {})}
        try:
            with torch.no_grad():
                results = self.formula(self.formula.tensors(arrays), params)
        except Exception:
            return None
        if NON_FINITE not in options.get("traits", ()) and not all(map(_is_finite, results)):
            return None
        shapes = [None if x is None else x.shape for x in arrays]
        is_example = (
            shapes == self.dimensions.shapes(self.example) and params == self.formula.params
        )
        outputs = tuple(Output(tuple(y.shape), dtype_name(y)) for y in results)
        return Case(tuple(arrays), params, may_refuse=not is_example, outputs=outputs, **options)

    def resized(self, case: Case, number: int, length: int) -> Case | None:
        """The case cut down to a shorter length in one dimension."""
        lengths = list(
            self.dimensions.lengths([None if x is None else x.shape for x in case.arrays])
        )
        lengths[number] = length
        shapes = self.dimensions.shapes(lengths)
        arrays = [
            None if x is None else sampler.within(corner(x, shape), shapes).astype(x.dtype)
            for x, sampler, shape in zip(case.arrays, self.samplers, shapes, strict=True)
        ]
        found = self.checked(arrays, case.params, traits=case.traits)
        return found and replace(case, arrays=found.arrays, outputs=found.outputs, may_refuse=True)

    def admit(self, case: Case) -> Case | None:
        # A module owns its weights. It may get them from a flat buffer, or in another order.
        of_state = case.layouts()[len(self.formula.convention.inputs) :]
        if not set(of_state) <= {"contiguous", "offset", "transposed", "channels-last"}:
            return None
        found = self.checked(case.arrays, case.params, traits=case.traits)
        return found and replace(case, outputs=found.outputs, may_refuse=True)

    def axes(self, case: Case) -> list[Axis]:
        lengths = self.dimensions.lengths([None if x is None else x.shape for x in case.arrays])
        found = []
        for number, dimension in enumerate(self.dimensions.all):
            array, axis, _ = min(dimension.axes, key=lambda place: place[2])
            name = axis_name(
                axis, len(self.dimensions.example_shapes[array]), self.samplers[array].role.name
            )
            found.append(Axis(name, lengths[number], partial(self.resized, case, number)))
        return found


def cotangent_scale(case: Case, dtype: str) -> float:
    return 2.0 ** (-5 if dtype == "float16" else -20) if SMALL_COTANGENT in case.traits else 1.0


def _is_finite(result: Tensor) -> bool:
    """-inf counts, as the logarithm of a masked entry."""
    return not result.is_floating_point() or bool(
        (result < math.inf).all() and (result.isfinite().any() or not result.numel())
    )
