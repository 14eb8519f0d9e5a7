"""How to call a spec that is no formula. Its model is torch's operator, or else its reference."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from opcheck.conformance import backends
from opcheck.conformance.backends.base import as_tuple
from opcheck.conformance.bounds.wide import to_double
from opcheck.conformance.cases.batches.calling import FEWEST_ROWS, MOST_ENTRIES, MOST_ROWS, Wish
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.structures.scene import Place, Shape
from opcheck.conformance.engine.variations.bases import Base
from opcheck.conformance.model import Case, Spec
from opcheck.conformance.model.arrays.entries import Array

_SMALL_SHAPES = ((5, 19), (5, 7, 7))  # Of the first argument: rows, or else square matrices.
_USUAL_LENGTH = 64
_FIRST_CASES, _LARGEST_CASE = 24, 2**14  # Of each family, for a spec that takes no shapes.


@dataclass(frozen=True)
class SpecCalling:
    spec: Spec

    @property
    def weights(self) -> Collection[str]:
        return ()

    @property
    def params(self) -> Mapping[str, Any]:
        return {}

    def varies(self, place: Place) -> bool:
        return True

    def is_free(self, array: int) -> bool:
        """Rows that are vectors have no structure, such as symmetry, for a change to break."""
        first = self._at(_SMALL_SHAPES[0], Draw(self.spec.dtypes[0], ""))
        return first is not None and self.spec.roles[array].dtype == "tested"

    def results(self, arrays: Sequence[Array], params: Mapping[str, Any]) -> list[Array]:
        spec = self.spec
        case = spec.filled(Case(tuple(arrays), params))
        shapes = [tuple(output.shape) for output in spec.outputs(case)]
        if (
            backends.is_installed("torch")
            and spec.name in (torch := backends.load("torch")).operators
        ):
            tensors = [torch.to_framework(x, "contiguous", "cpu") for x in arrays]
            returned = as_tuple(torch.function(spec.name)(*tensors, **params))
            found = [np.asarray(torch.to_value(y, "cpu")) for y in returned]
            if [y.shape for y in found] == shapes:
                return found
        if callable(reference := spec.reference(case)):
            raise TypeError("its reference is a judge, which gives no values")
        exact = (to_double(np.asarray(one.exact)) for one in reference)
        return [y.reshape(shape) for y, shape in zip(exact, shapes, strict=True)]

    def _at(self, shape: Shape, draw: Draw) -> Case | None:
        with suppress(Exception):  # It need not take a shape that we have guessed.
            if self.spec.at_shapes:
                return next(iter(self.spec.at_shapes({self.spec.roles[0].name: shape}, draw)), None)
        return None

    def _aligned(self, case: Case, draw: Draw) -> Case:
        """With the usual length where the first argument leaves one open, as for b's columns."""
        first, named = case.arrays[0].shape, zip(self.spec.roles, case.arrays, strict=True)
        shapes = {
            r.name: tuple(n if n in first else _USUAL_LENGTH for n in x.shape) for r, x in named
        }
        with suppress(Exception):
            if self.spec.at_shapes:
                return next(filter(self._is_plain, self.spec.at_shapes(shapes, draw)), case)
        return case

    def _is_plain(self, case: Case) -> bool:
        if any(x is None for x in case.arrays) or case.may_raise:
            return False
        return not Base(self.spec, case, "").is_sparse and set(case.layouts()) == {"contiguous"}

    def small(self, draw: Draw) -> Iterator[Case]:
        yield from filter(self._is_plain, filter(None, (self._at(s, draw) for s in _SMALL_SHAPES)))
        drawn = (case for f in self.spec.families for case in islice(f(draw), _FIRST_CASES))
        fitting = (c for c in drawn if 0 < c.size <= _LARGEST_CASE and self._is_plain(c))
        bases = (Base(self.spec, case, draw.dtype) for case in fitting)
        # The one with the most rows, of each rank.
        ordinary = [base.case for base in bases if base.is_ordinary and base.case.arrays[0].ndim]
        ordinary.sort(key=lambda case: len(case.arrays[0]))
        by_rank = {case.arrays[0].ndim: case for case in ordinary}
        yield from (by_rank[rank] for rank in (2, 3, 4, 1) if rank in by_rank)

    def pool(self, small: Case, wish: Wish, draw: Draw) -> tuple[Case, float] | None:
        batching, shape = wish.batching, list(small.arrays[0].shape)
        if wish.axis or (wish.lengths and len(shape) != 2):
            return None
        if batching.lead == 0 and len(shape) > 1:
            axis = batching.lead_cut.axis
            if len(shape) == 2:
                shape[1 - axis] = wish.lengths[0] if wish.lengths else _USUAL_LENGTH
            row = math.prod(shape) // shape[axis]
            shape[axis] = max(min(MOST_ROWS, MOST_ENTRIES // row), FEWEST_ROWS)
            if (case := self._at(tuple(shape), draw)) and self._is_plain(case):
                case = self._aligned(case, draw) if shape[-1] % 2 == 0 else case
                return case, case.size
        return None if wish.lengths else (small, small.size)
