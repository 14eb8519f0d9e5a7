"""The case families of the sparse operators.

A family is written once, for a reduction. `Sampler` fills its patterns with values that tell a
right kernel from a wrong one for the operator at hand, and `families` adapts the cases to it.
Duplicates add to the same sum in any order, and no partial sum of distinct elements overflows.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import Case, Family, is_inexact
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.sparse import Format, Sparse
from opcheck.conformance.operators.sparse.exact import reduced_axes

Shape = tuple[int, ...]
FORMATS: tuple[Format, ...] = ("coo", "csr")

# Most cases share a shape and a number of entries, and so a captured or compiled graph.
SHAPE, ENTRIES = (5, 6), 14


@dataclass(frozen=True)
class Sampler:
    draw: Draw
    op: str

    @property
    def is_inexact(self) -> bool:
        return is_inexact(self.draw.dtype)

    def places(self, shape: Shape, count: int) -> Array:
        """Distinct places in the flattened array, sorted."""
        return np.sort(self.draw.permutation(math.prod(shape))[:count])

    def signs(self, count: int) -> Array:
        return np.where(self.draw.integers(count, 0, 2), 1, -1)

    def magnitudes(self, count: int) -> Array:
        """Positive values, none of them near zero."""
        if not self.is_inexact:
            return self.draw.integers(count, 1, 1000).astype(self.draw.dtype)
        return self.draw.cast(self.draw.uniform(count, 0.25, 2), self.draw.uniform(count))

    def signed(self, values: Array, signs: ArrayLike) -> Array:
        return values if values.dtype == bool else np.where(np.less(signs, 0), -values, values)

    def values(self, count: int) -> Array:
        """Ordinary values of both signs; for isnan and any, such that both answers occur."""
        values = self.signed(self.magnitudes(count), self.signs(count))
        if self.op == "isnan":
            values[self.draw.integers(count, 0, 3) == 0] = np.nan
        elif self.op == "any" or values.dtype == bool:
            values[self.draw.integers(count, 0, 2) == 0] = 0
        return values

    def small_integers(self, count: int, largest: int) -> Array:
        """Values whose sums are exact in every dtype."""
        parts = self.draw.integers((2, count), -largest, largest + 1)
        return self.draw.cast(*(parts > 0 if self.draw.dtype == "bool" else parts))

    def rows(self, *rows: Sequence[tuple[int, Any]]) -> tuple[Array, Array]:
        """Places and values in an array of SHAPE, from each row's (column, value) pairs."""
        places = [i * SHAPE[1] + column for i, row in enumerate(rows) for column, _ in row]
        return np.array(places), np.array([v for row in rows for _, v in row], self.draw.dtype)


def build(
    format: Format, shape: Shape, places: Array, values: Array, index_dtype: str = "int64"
) -> Sparse:
    indices = np.unravel_index(places, shape) if places.size and shape else ()
    coordinates = np.array(indices, index_dtype).reshape(len(shape), places.size)
    return Sparse.from_coordinates(format, shape, coordinates, values)


def _case(x: Sparse, axis: Any, keepdim: bool = False, **options: Any) -> Case:
    return Case((x,), {"axis": axis, "keepdim": keepdim}, **{"level": "standard", **options})


def _each_way(
    shape: Shape, places: Array, values: Array, index_dtype: str = "int64", **options: Any
) -> Iterator[Case]:
    """A matrix in both formats, reduced along its rows, across them, and whole."""
    coo, csr = (build(format, shape, places, values, index_dtype) for format in FORMATS)
    yield _case(coo, -1, **{"level": "quick", **options})
    yield _case(coo, 0, True, **options)
    yield _case(coo, None, **options)
    yield _case(csr, -1, True, **options)
    yield _case(csr, 0, True, **options)


def parameters(sampler: Sampler) -> Iterator[Case]:
    for format in FORMATS:
        x = build(format, SHAPE, sampler.places(SHAPE, ENTRIES), sampler.values(ENTRIES))
        yield Case((x,))
        yield _case(x, None, True)
        for axis in (0, 1, -1, -2, (0, 1)):
            yield _case(x, axis, level="quick" if axis in (0, -1) else "standard")
            yield _case(x, axis, True)


def ranks(sampler: Sampler) -> Iterator[Case]:
    table: list[tuple[Shape, list[tuple[Any, bool]]]] = [
        ((), [(None, False)]),
        ((20,), [(0, False), (-1, True), (None, False)]),
        (
            (3, 2, 4),
            [(0, False), (1, False), (-1, True), (-2, True), ((0, 2), False), (None, False)],
        ),
        ((2, 3, 2, 4), [(1, True), ((-1, 0), False), ((0, 2), True), ((0, 1), False)]),
        ((2, 1, 2, 1, 3, 1, 1, 2, 2), [(-2, False)]),
        ((2, 1, 2, 1, 1, 3, 1, 1, 1, 2, 2), [(-1, False), ((0, 2), True)]),
    ]
    for shape, settings in table:
        places = sampler.places(shape, ENTRIES)
        x = build("coo", shape, places, sampler.values(places.size))
        for number, (axis, keepdim) in enumerate(settings):
            yield _case(x, axis, keepdim, level="standard" if number else "quick")


def batches(sampler: Sampler) -> Iterator[Case]:
    """Batched CSR: full and not, with members that differ in their numbers of entries."""
    shape: Shape
    for shape, count in [((3, 2, 4), 13), ((2, 3, 3), 18), ((3, 1, 1), 3), ((1, 4, 2), 5)]:
        x = build("csr", shape, sampler.places(shape, count), sampler.values(count))
        yield _case(x, -1, True, level="quick")
        yield _case(x, -1)
        if shape[0] * shape[1] == 6:
            yield from (_case(x, 0, True), _case(x, 1), _case(x, None))
    shape = (2, 2, 3, 2)
    yield _case(build("csr", shape, sampler.places(shape, 15), sampler.values(15)), (0, 2), True)


def no_entries(sampler: Sampler) -> Iterator[Case]:
    nothing = (np.zeros(0, np.int64), sampler.values(0))
    yield from _each_way(SHAPE, *nothing)
    yield _case(build("csr", (2, 2), *nothing), -1)
    yield _case(build("csr", SHAPE, *nothing), None)
    for format in FORMATS:
        yield _case(build(format, (0, 3), *nothing), -1, True)
        yield _case(build(format, (3, 0), *nothing), -1, True)


def empty_rows(sampler: Sampler) -> Iterator[Case]:
    """The first, a middle and the last row hold nothing; so do the first and the last column."""
    places = (np.array([[1], [3]]) * SHAPE[1] + np.arange(1, SHAPE[1] - 1)).ravel()
    yield from _each_way(SHAPE, places, sampler.values(places.size))


def single_rows(sampler: Sampler) -> Iterator[Case]:
    table: list[tuple[Format, Shape]] = [("coo", (1, 5)), ("csr", (5, 1)), ("csr", (1, 1))]
    for format, shape in table:
        places = sampler.places(shape, 3)
        x = build(format, shape, places, sampler.values(places.size))
        yield from (_case(x, 0), _case(x, -1))


def stored_zeros(sampler: Sampler) -> Iterator[Case]:
    places, values = sampler.places(SHAPE, ENTRIES), sampler.values(ENTRIES)
    values[(places // SHAPE[1] % 2 == 0) | (places % SHAPE[1] == 1)] = 0
    yield from _each_way(SHAPE, places, sampler.signed(values, sampler.signs(ENTRIES)))


def unsorted(sampler: Sampler) -> Iterator[Case]:
    places = sampler.places(SHAPE, ENTRIES)[sampler.draw.permutation(ENTRIES)]
    yield from _each_way(SHAPE, places, sampler.values(ENTRIES))


def narrow_indices(sampler: Sampler) -> Iterator[Case]:
    yield from _each_way(SHAPE, sampler.places(SHAPE, ENTRIES), sampler.values(ENTRIES), "int32")


def duplicates(sampler: Sampler) -> Iterator[Case]:
    """Two or three entries on a place: scattered, and then side by side in sorted order."""
    places = np.resize(sampler.places(SHAPE, 5), ENTRIES)
    values = sampler.magnitudes(ENTRIES)
    if sampler.is_inexact:
        values = sampler.small_integers(ENTRIES, 3) + sampler.draw.cast(4)
    # Duplicates of one sign add up to more than any of them.
    values = sampler.signed(values, np.resize([1, -1, 1, -1, 1], ENTRIES))
    if sampler.op == "isnan":
        values[[0, 7]] = np.nan
    yield from _each_way(SHAPE, places, values)
    yield _case(build("coo", SHAPE, np.sort(places), sampler.small_integers(ENTRIES, 9)), -1)
    places = np.resize(sampler.places((3, 2, 4), 6), ENTRIES)
    yield _case(build("coo", (3, 2, 4), places, sampler.small_integers(ENTRIES, 9)), 1)


def cancelling_duplicates(sampler: Sampler) -> Iterator[Case]:
    """Pairs that add to zero, or to less than their neighbours: in bool they add to True."""
    small, large = sampler.magnitudes(2)
    if sampler.is_inexact:
        large = large * sampler.draw.cast(2.0 ** (10 if sampler.draw.dtype == "float16" else 70))
    minus_small, minus_large = sampler.signed(np.array([small, large]), -1)
    places, values = sampler.rows(
        [(0, large), (0, minus_large)],
        [(1, large), (2, small), (1, minus_large)],
        [(3, minus_large), (2, minus_small), (3, large)],
        [(4, small), (5, small), (4, minus_small), (5, minus_small)],
        [(4, minus_small), (4, small)],
    )
    yield from _each_way(SHAPE, places, values)


def overflowing_duplicates(sampler: Sampler) -> Iterator[Case]:
    """Pairs whose sum leaves the dtype, where they wrap or become infinite; and ∞ − ∞."""
    dtype = sampler.draw.dtype
    if dtype == "bool" or sampler.draw.is_complex:
        return
    large = 0.75 * sampler.draw.limits.max if sampler.is_inexact else np.iinfo(dtype).max // 2 + 1
    rows = [[(0, large), (0, large)], [(1, -large), (2, 1), (1, -large)]]
    if not sampler.is_inexact:
        yield from _each_way(SHAPE, *sampler.rows(*rows))
        return
    yield from _each_way(SHAPE, *sampler.rows(*rows), grad=False)
    rows = [[(0, np.inf), (1, 1), (0, -np.inf)], [(2, np.inf), (2, np.inf)], [(3, 1), (3, np.nan)]]
    yield from _each_way(SHAPE, *sampler.rows(*rows), grad=False)


def one_sign(sampler: Sampler) -> Iterator[Case]:
    """An absent zero decides the extreme of a row with a gap, and must not touch a full one."""
    if sampler.op not in ("max", "min"):
        return
    sign = -1 if sampler.op == "max" else 1
    everywhere = np.arange(math.prod(SHAPE))
    values = sampler.signed(sampler.magnitudes(everywhere.size), sign)
    yield from _each_way(SHAPE, everywhere, values)
    # The duplicate makes up the count of entries in a row, a column and the whole that have a gap.
    for gap, twin in [(7, 8), (7, 13)]:
        yield from _each_way(SHAPE, np.where(everywhere == gap, twin, everywhere), values)
    yield from _each_way(SHAPE, np.delete(everywhere, [0, 29]), values[2:])


def ties(sampler: Sampler) -> Iterator[Case]:
    if sampler.op in ("max", "min"):
        for count in (ENTRIES, math.prod(SHAPE)):
            places = sampler.places(SHAPE, count)
            yield from _each_way(SHAPE, places, sampler.small_integers(count, 1))


def special_values(sampler: Sampler) -> Iterator[Case]:
    if not sampler.is_inexact or (sampler.draw.is_complex and sampler.op == "sum"):
        return
    nan, inf, grad = np.nan, np.inf, sampler.op != "sum"
    rows: list[list[tuple[int, float]]] = [
        [(0, nan), (1, 2), (2, -3)],
        [(0, 2), (1, nan), (3, -3)],
        [(1, -3), (2, 2), (3, nan)],
        [(4, -nan)],
        [(0, -1), (3, 5), (4, 3), (5, 1)],
    ]
    yield from _each_way(SHAPE, *sampler.rows(*rows), grad=grad)
    full = range(SHAPE[1])
    rows = [[(i, -inf) for i in full], [(0, inf), (1, -inf)], [(2, 1), (3, inf)], [(4, 2)]]
    yield from _each_way(SHAPE, *sampler.rows(*rows, [(i, inf) for i in full]), grad=grad)


def extreme_values(sampler: Sampler) -> Iterator[Case]:
    """Values that a narrower accumulator, a cast to float or a threshold would spoil."""
    draw = sampler.draw
    places, signs = sampler.places(SHAPE, ENTRIES), sampler.signs(ENTRIES)
    if draw.dtype == "int32":
        values = draw.integers(ENTRIES, 2**30, 2**31).astype(draw.dtype)
        yield from _each_way(SHAPE, places, sampler.signed(values, places // SHAPE[1] % 3 - 1))
    elif draw.dtype == "int64":
        yield from _each_way(SHAPE, places, signs * (2**58 + draw.integers(ENTRIES, 1, 99)))
        yield _case(build("coo", SHAPE, places, signs * 2**32), -1)
    elif sampler.is_inexact:
        limits = draw.limits
        # Subnormals apart, since some frameworks declare that they flush them.
        for scale in (limits.max / 64, 16 * limits.tiny / limits.eps, limits.tiny / 4):
            values = draw.cast(signs * draw.uniform(ENTRIES, 0.25, 2) * scale)
            yield from _each_way(SHAPE, places, values)
        if draw.is_complex:
            yield _case(build("coo", SHAPE, places, draw.cast(np.zeros(ENTRIES), signs)), -1)
        else:
            rows = [[(i, sign * limits.max / 2) for i in range(3)] for sign in (1, -1)]
            yield _case(build("csr", SHAPE, *sampler.rows(*rows)), -1, True)


def row_lengths(sampler: Sampler) -> Iterator[Case]:
    """Rows on each side of the vector widths, whose last entry matters most."""
    lengths = np.array([*range(19), 31, 32, 33, 63, 64, 65, 127, 128, 129])
    shape = (lengths.size, 130)
    places = np.flatnonzero(np.arange(shape[1]) < lengths[:, None])
    values, last = sampler.values(places.size), np.cumsum(lengths)[1:] - 1
    if sampler.op == "any" or values.dtype == bool:
        values[:] = 0
    if sampler.op != "isnan":
        values[last] = -2000 if sampler.op == "min" else 2000
    for format in FORMATS:
        yield _case(build(format, shape, places, values), -1, format == "csr")


def long_rows(sampler: Sampler) -> Iterator[Case]:
    """Thousands of terms of one sign, on which a running sum in the dtype drifts or stalls."""
    length = 4200
    values = sampler.values(2 * length)
    if sampler.op == "sum" and sampler.is_inexact:
        values = sampler.draw.cast(np.full(2 * length, 0.1), np.full(2 * length, -0.3))
    places = np.arange(2 * length)
    for format in FORMATS:
        yield _case(build(format, (2, length), places, values), -1, format == "csr")
        yield _case(build(format, (length, 2), places, values), 0, format == "csr", grad=False)
    yield _case(build("coo", (2, length), places, values), None, grad=False)


def many_entries(sampler: Sampler) -> Iterator[Case]:
    """Enough unsorted entries and duplicates to reach a kernel's path for large inputs."""
    for shape, count, level in [((90, 70), 5000, "standard"), ((300, 400), 70_000, "deep")]:
        distinct = sampler.places(shape, count * 9 // 10)
        places = np.resize(distinct[sampler.draw.permutation(distinct.size)], count)
        values = sampler.values(count)
        yield _case(build("coo", shape, places, values, "int32"), 0, level=level)
        yield _case(build("csr", shape, places, values), -1, True, level=level)


def vast_shape(sampler: Sampler) -> Iterator[Case]:
    """Places that are equal in their low 32 bits. A kernel that needs the dense array may raise."""
    if sampler.op != "isnan":
        places = 2**32 * np.arange(0, 4000, 500) + 7
        values = sampler.signed(sampler.magnitudes(places.size), np.resize([1, -1], places.size))
        values[1::2] = sampler.signed(values[::2], -1) if sampler.op == "any" else values[1::2]
        x = build("coo", (2**22, 2**22), places[::-1], values, "int32")
        yield _case(x, None, grad=False, may_raise=True)


def wrong_axes(draw: Draw) -> Iterator[Case]:
    sampler = Sampler(draw, "sum")
    for format in FORMATS:
        x = build(format, SHAPE, sampler.places(SHAPE, ENTRIES), sampler.values(ENTRIES))
        for axis, why in [
            (2, "axis out of range"),
            (-3, "axis out of range"),
            ((0, 2), "axis out of range"),
            ((-1, 1), "an axis twice"),
        ]:
            yield _case(x, axis, format == "csr", level="quick", traits=(why,))


def empty_axis(draw: Draw) -> Iterator[Case]:
    for format in FORMATS:
        for shape, axis in [((3, 0), -1), ((0, 3), 0), ((0, 3), None)]:
            x = build(format, shape, np.zeros(0, np.int64), draw.values(0))
            yield _case(x, axis, level="quick", traits=("nothing to compare",))


_FAMILIES = (
    parameters,
    ranks,
    batches,
    no_entries,
    empty_rows,
    single_rows,
    stored_zeros,
    unsorted,
    narrow_indices,
    duplicates,
    cancelling_duplicates,
    overflowing_duplicates,
    one_sign,
    ties,
    special_values,
    extreme_values,
    row_lengths,
    long_rows,
    many_entries,
    vast_shape,
)


def families(op: str) -> tuple[Family, ...]:
    """The families of "isnan", "sum", "any", "max" or "min"."""
    return tuple(_adapted(family, op) for family in _FAMILIES)


def _adapted(family: Callable[[Sampler], Iterable[Case]], op: str) -> Family:
    @functools.wraps(family)
    def cases(draw: Draw) -> Iterator[Case]:
        last = None
        for case in family(Sampler(draw, op)):
            (x,) = case.arrays
            if op == "isnan":
                if x is not last:
                    yield replace(case, params={})
                last = x
            elif op in ("sum", "any") or not _reduces_an_empty_axis(case):
                yield case

    return cases


def _reduces_an_empty_axis(case: Case) -> bool:
    filled = replace(case, params={"axis": None, **case.params})
    return any(case.arrays[0].shape[axis] == 0 for axis in reduced_axes(filled))
