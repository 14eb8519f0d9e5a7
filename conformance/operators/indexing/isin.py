"""isin: whether each element equals one of the test elements. NaN equals nothing, and -0 is 0."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import FLOATS, INTEGERS, Case, Expected, Output, Reference, Spec

Shape = tuple[int, ...]


def _numbers(array: Any) -> list[Any]:
    exact = array if array.dtype.name in INTEGERS else array.astype(np.float64)
    return list(exact.ravel().tolist())


def _reference(case: Case) -> Reference:
    elements, tests = case.arrays
    wanted = {number for number in _numbers(tests) if number == number}
    found = [(number in wanted) != case.params["invert"] for number in _numbers(elements)]
    return [Expected.within("output", np.array(found, bool).reshape(elements.shape), 0)]


def _repeating(draw: Draw, left: Shape, right: Shape, **options: Any) -> Case:
    """Whole numbers that every dtype holds, about half of which are found."""
    span = min(max(2, int(np.prod(right))), 128)
    arrays = tuple(draw.cast(draw.integers(shape, -span, span)) for shape in (left, right))
    return Case(arrays, options.pop("params", {}), **options)


def sizes(draw: Draw) -> Iterator[Case]:
    """Kernels compare every pair for a few test elements, and sort from about 10·n^0.145 on."""
    for count, tests in ((1, 1), (9, 3), (4, 30), (65, 17), (33, 100)):
        yield _repeating(draw, (count,), (tests,))
        yield _repeating(draw, (count,), (tests,), params={"invert": True})
    yield _repeating(draw, (4099,), (257,), level="standard")


def unique(draw: Draw) -> Iterator[Case]:
    """With `assume_unique`, on inputs for which that is true."""
    for left, tests in (((4,), 3), ((4,), 30), ((3, 11), 60), ((), 30)):
        count = int(np.prod(left))
        pool = draw.permutation(200) - 100
        mixed = pool[count // 2 :][:tests][draw.permutation(tests)]
        arrays = (draw.cast(pool[draw.permutation(count)].reshape(left)), draw.cast(mixed))
        for invert in (False, True):
            yield Case(arrays, {"assume_unique": True, "invert": invert})


def shapes(draw: Draw) -> Iterator[Case]:
    for left, right in (((), (3,)), ((5,), ()), ((), ()), ((2, 3, 4), (2, 2)), ((3, 2), (5, 8))):
        yield _repeating(draw, left, right)


def empty(draw: Draw) -> Iterator[Case]:
    for left, right in (((0,), (3,)), ((2, 0), (40,)), ((3,), (0,))):
        yield _repeating(draw, left, right)
    yield _repeating(draw, (3,), (0,), params={"invert": True})


def empty_axes(draw: Draw) -> Iterator[Case]:
    for shape in ((0, 2), (1, 0), (2, 0, 3)):
        yield _repeating(draw, shape, (3,), level="standard")
        yield _repeating(draw, (2, 3), shape, level="standard")
    for left in ((), (0,)):
        yield _repeating(draw, left, (0,), level="standard")


def layouts(draw: Draw) -> Iterator[Case]:
    for right in ((2, 2), (5, 8)):
        yield _repeating(draw, (3, 4), right, layout="transposed")
        yield _repeating(draw, (3, 4), right, layout="strided")


def special_values(draw: Draw) -> Iterator[Case]:
    """The ends of the range, and neighbours that a narrower type would take for equal."""
    elements: list[float]
    tests: list[float]
    if draw.dtype in INTEGERS:
        info = np.iinfo(draw.dtype)
        elements = [info.max, info.max - 1, info.min, info.min + 1, 0]
        tests = [info.max - 1, info.min]
    else:
        elements = [np.nan, np.inf, -np.inf, -0.0, 1 + draw.limits.eps, draw.limits.max, 7]
        tests = [np.inf, 0.0, 1, draw.limits.max]
    for more in ([], list(range(2, 40))):
        yield Case((draw.cast(elements), draw.cast(tests + more)))
        if draw.dtype not in INTEGERS:
            yield Case((draw.cast(elements), draw.cast([np.nan, *tests, *more])), traits=("NaN",))


def _shrink(case: Case, _: tuple[int, ...] | None) -> Iterator[Case]:
    for position, array in enumerate(case.arrays):
        halves = np.array_split(array.ravel(), 2) if array.size > 1 else []
        for smaller in [*([array.ravel()] if array.ndim > 1 else []), *halves]:
            arrays = (smaller, case.arrays[1]) if position == 0 else (case.arrays[0], smaller)
            yield replace(case, arrays=arrays)


isin = Spec(
    name="isin",
    summary="Whether each element is among the test elements",
    arguments=("elements", "test_elements"),
    params={"assume_unique": False, "invert": False},
    dtypes=(*FLOATS, *INTEGERS),
    families=(sizes, unique, shapes, empty, layouts, special_values, empty_axes),
    outputs=lambda case: [Output(case.arrays[0].shape, "bool")],
    reference=_reference,
    traits=lambda case: ["many test elements"] * (case.arrays[1].size > 20),
    shrink=_shrink,
)
