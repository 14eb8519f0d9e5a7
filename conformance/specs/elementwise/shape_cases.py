"""The families that try shapes and layouts, on a few moderate values whose results differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from opcheck.conformance.bounds.ulps.function import Function
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import Case, Family, Layout, Level
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.elementwise.value_cases import LENGTH, plain_rows

Shape = tuple[int, ...]


@cache
def _pool(function: Function, dtype: str) -> Array:
    """The same in every family, so that their exact values are computed once."""
    return plain_rows(function, Draw(dtype, "pool"), 24)


def _thorough(draw: Draw) -> Level:
    """JAX compiles for each shape even in eager mode, so the 16-bit dtypes try fewer of them."""
    return "standard" if draw.limits.precision >= 24 else "deep"


def _of_rank(rank: int) -> Shape:
    return tuple(3 if axis == rank - 1 else 2 if axis in (0, 2) else 1 for axis in range(rank))


@dataclass(frozen=True)
class Shapes:
    function: Function

    def families(self) -> tuple[Family, ...]:
        common = (self.lengths, self.ranks, self.empty, self.layouts)
        of_pairs = [self.broadcasting] * (len(self.function.domains) == 2)
        return (*common, *of_pairs, self.remainders, self.empty_axes)

    def _case(self, draw: Draw, shape: Shape, **options: Any) -> Case:
        pool = _pool(self.function, draw.dtype)
        rows = pool[draw.integers(shape, 0, len(pool))]
        return Case(tuple(draw.cast(rows[..., i]) for i in range(pool.shape[1])), **options)

    def _pair(self, draw: Draw, first: Shape, second: Shape, **options: Any) -> Case:
        arrays = (self._case(draw, first).arrays[0], self._case(draw, second).arrays[1])
        return Case(arrays, **options)

    def asked(self, shapes: Sequence[Shape | None], draw: Draw) -> Iterator[Case]:
        """An argument with no shape takes the other's."""
        given = [shape for shape in shapes if shape is not None]
        if len(given) == 1:
            yield self._case(draw, given[0])
        elif all(1 in p or p[0] == p[1] for p in zip(*(s[::-1] for s in given), strict=False)):
            yield self._pair(draw, *given)

    def lengths(self, draw: Draw) -> Iterator[Case]:
        """Around the widths of vectors and blocks, and long enough to be split among threads."""
        for length in (1, 3, 17, LENGTH, 1025):
            yield self._case(draw, (length,))
        for length in (64, 70_001):
            yield self._case(draw, (length,), level="standard")
        for length in (2, 7, 8, 9, 15, 16, 32, 33, 127, 256, 257, 4099):
            yield self._case(draw, (length,), level=_thorough(draw))
        yield self._case(draw, (2**20 + 3,), level="deep")

    def remainders(self, draw: Draw) -> Iterator[Case]:
        """Each length of a vector loop's tail. JAX compiles for each, so most dtypes take few."""
        for length in range(64, 128, 1 if draw.dtype == "float32" else 9):
            yield self._case(draw, (length,))
        yield self._case(draw, (259, 273), level="standard")

    def ranks(self, draw: Draw) -> Iterator[Case]:
        for rank in (0, 2, 4, 10):
            yield self._case(draw, _of_rank(rank))
        for shape in (*map(_of_rank, (3, 5, 6, 7, 8, 9, 12)), (1, 1, 1)):
            yield self._case(draw, shape, level=_thorough(draw))

    def empty(self, draw: Draw) -> Iterator[Case]:
        for shape in ((0,), (3, 0), (2, 0, 3)):
            yield self._case(draw, shape)

    def empty_axes(self, draw: Draw) -> Iterator[Case]:
        """The places that `empty` leaves out, and an empty argument beside one that is not."""
        level = _thorough(draw)
        for shape in ((0, 3), (0, 2, 3), (1, 1, 0), (2, 1, 0, 3)):
            yield self._case(draw, shape, level=level)
        pairs: list[tuple[Shape, Shape]] = [((), (0,)), ((3, 1), (0,))]
        for first, second in pairs if len(self.function.domains) == 2 else ():
            yield self._pair(draw, first, second, traits=("broadcast",), level=level)
            yield self._pair(draw, second, first, traits=("broadcast",), level=level)

    def layouts(self, draw: Draw) -> Iterator[Case]:
        views: list[tuple[Shape, Layout]] = [
            ((5, 7), "transposed"),
            ((2, 3, 5), "permuted"),
            ((2, 1, 3, 5), "strided"),
            ((37,), "reversed"),
            ((37,), "strided"),
            ((6, 6), "transposed"),
        ]
        for shape, layout in views:
            yield self._case(draw, shape, layout=layout)
        if len(self.function.domains) == 2:
            yield self._case(draw, (6, 6), layout=("contiguous", "transposed"))
            yield self._case(draw, (37,), layout=("strided", "contiguous"))

    def broadcasting(self, draw: Draw) -> Iterator[Case]:
        pairs: list[tuple[Shape, Shape]] = [
            ((3, 1), (1, 4)),
            ((), (5,)),
            ((4,), (4, 4)),
            ((1,), (19,)),
            ((4, 1), (4, 4)),
            ((2, 1, 3), (4, 1)),
            ((2, 1, 2, 1, 3), (3, 1, 2, 1)),
            ((1, 1), (3,)),
            ((0, 1), (1, 3)),
        ]
        for number, (first, second) in enumerate(pairs):
            options = {"traits": ("broadcast",), "level": "quick" if number < 3 else "standard"}
            yield self._pair(draw, first, second, **options)
            yield self._pair(draw, second, first, **options)

    def mismatched_shapes(self, draw: Draw) -> Iterator[Case]:
        pairs = [((2,), (3,)), ((4,), (2,)), ((2, 3), (3, 2)), ((2, 3), (2,)), ((0,), (2,))]
        for first, second in pairs:
            yield self._pair(draw, first, second, traits=("the shapes do not broadcast",))


def weights(case: Case, draw: Draw) -> tuple[Array]:
    """Cotangents of size 0.5 to 1 out of a short list, so that a long array has few products."""
    choices = np.array([1, -1, 0.5625, -0.6875, 0.8125, -0.9375])
    shape = np.broadcast_shapes(*(array.shape for array in case.arrays))
    return (draw.cast(choices[draw.integers(shape, 0, len(choices))]),)
