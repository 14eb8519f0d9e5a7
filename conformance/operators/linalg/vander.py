"""vander: the powers of a vector, one in each column. docs/bounds-dense.md gives the bounds."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opcheck.conformance.bounds.wide import wide_arithmetic
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import COMPLEXES, Case, Expected, Gradient, Output, Reference, Spec


def _exponents(case: Case) -> Any:
    count = len(case.arrays[0]) if case.params["N"] is None else case.params["N"]
    return np.arange(count)[:: 1 if case.params["increasing"] else -1]


def _powers(x: Any, exponents: Any) -> Any:
    """By repeated products, so that 0⁰ and NaN⁰ are 1."""
    columns = np.ones((len(x), exponents.max(initial=0) + 1), x.dtype)
    for k in range(1, columns.shape[1]):
        columns[:, k] = columns[:, k - 1] * x
    return columns[:, exponents]


def _product_error(x: Any) -> int:
    return 3 if x.dtype.kind == "c" else 1


def _reference(case: Case) -> Reference:
    (x,), k = case.arrays, _exponents(case)
    if x.dtype.kind == "i":
        return [Expected.within("output", _powers(x, k), 0)]
    with wide_arithmetic(x.size * k.size) as widen:
        exact = _powers(widen(x), k)
    roundings = _product_error(x) * k
    return [Expected("output", exact, scale=exact, standard=roundings + 4, tight=roundings)]


def _gradient(case: Case, weights: tuple[Any, ...]) -> Reference:
    (x,), k = case.arrays, _exponents(case)
    with wide_arithmetic(x.size * k.size) as widen:
        terms = widen(weights[0]) * k * _powers(widen(np.conj(x)), np.maximum(k - 1, 0))
        exact, scale = terms.sum(1), abs(terms).sum(1)
    bound = (_product_error(x) + 1) * k.size + 4
    return [Expected("gradient of x", exact, scale=scale, standard=2 * bound, tight=bound)]


def _nodes(draw: Draw, count: int) -> Any:
    """Near 1 in size, so that no power leaves the range."""
    if draw.dtype == "int64":
        return draw.integers(count, -3, 4)
    parts = draw.uniform((2, count), -0.75, 0.75)
    return draw.cast(*(parts + np.copysign(0.5, parts)))


def square(draw: Draw) -> Iterator[Case]:
    """N is left out, or None."""
    for count in (1, 2, 5, 17):
        yield Case((_nodes(draw, count),), grad=count > 1)  # A constant need record no gradient.
    yield Case((_nodes(draw, 4),), {"N": None, "increasing": True})


def columns(draw: Draw) -> Iterator[Case]:
    for count, width in ((3, 1), (3, 2), (1, 9), (65, 3), (4, 33)):
        yield Case((_nodes(draw, count),), {"N": width}, grad=width > 1)
        yield Case((_nodes(draw, count),), {"N": width, "increasing": True}, grad=width > 1)
    yield Case((_nodes(draw, 4099),), {"N": 5}, level="standard")


def empty(draw: Draw) -> Iterator[Case]:
    for count, params in ((0, {}), (0, {"N": 3}), (3, {"N": 0})):
        yield Case((_nodes(draw, count),), params, grad=False)


def layouts(draw: Draw) -> Iterator[Case]:
    yield Case((_nodes(draw, 5),), {"N": 3}, layout="strided")
    yield Case((_nodes(draw, 5),), {"N": 3}, layout="reversed")


def special_values(draw: Draw) -> Iterator[Case]:
    yield Case((draw.cast([0, 1, -1, 2]),), {"N": 5})
    if draw.dtype == "int64":  # No float64 holds these powers.
        yield Case((draw.cast([3, -3]),), {"N": 40})
    elif not draw.is_complex:
        yield Case((draw.cast([np.nan, np.inf, -np.inf, 2]),), {"N": 4}, grad=False)


def not_a_vector(draw: Draw) -> Iterator[Case]:
    for shape in ((2, 2), (1, 4)):
        yield Case((_nodes(draw, 4).reshape(shape),), {"N": 2})


def negative_width(draw: Draw) -> Iterator[Case]:
    yield Case((_nodes(draw, 3),), {"N": -1})


def _shrink(case: Case, _: tuple[int, ...] | None) -> Iterator[Case]:
    (x,) = case.arrays
    for half in np.array_split(x, 2) if len(x) > 1 else ():
        yield replace(case, arrays=(half,))


vander = Spec(
    name="vander",
    summary="The Vandermonde matrix of a vector",
    arguments=("x",),
    params={"N": None, "increasing": False},
    dtypes=("float32", "float64", *COMPLEXES, "int64"),
    families=(square, columns, empty, layouts, special_values),
    invalid=(not_a_vector, negative_width),
    outputs=lambda case: [
        Output((len(case.arrays[0]), len(_exponents(case))), case.arrays[0].dtype.name)
    ],
    reference=_reference,
    gradient=Gradient(reference=_gradient),
    shrink=_shrink,
)
