"""matmul, as NumPy defines it: batches broadcast, and a vector loses the axis that it gains.

It uses only what `opcheck.conformance` exports, so a user's spec can do all that it does.
docs/bounds-dense.md derives the bounds.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np

from opcheck.conformance import (
    Case,
    Draw,
    Gradient,
    Measure,
    Output,
    Spec,
    measure_entries,
    wide_arithmetic,
)

Shape = tuple[int, ...]

_LEFT, _RIGHT = (3, 9), (9, 5)  # Most families use these, so that static mode needs few graphs.


def _matrices(case: Case) -> tuple[Any, Any]:
    a, b = case.arrays
    return a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b


def _full_shape(a: Any, b: Any) -> Shape:
    return (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])


def _outputs(case: Case) -> list[Output]:
    a, b = case.arrays
    *batch, rows, columns = _full_shape(*_matrices(case))
    return [Output((*batch, *[rows][: a.ndim - 1], *[columns][: b.ndim - 1]), a.dtype.name)]


def _product(what: str, a: Any, b: Any, shape: Shape) -> Callable[[Any], list[Measure]]:
    """The judge of a·b, summed over the batch axes that `shape` lacks or has as 1."""
    full = _full_shape(a, b)
    padded = (1,) * (len(full) - len(shape)) + shape
    summed = tuple(axis for axis, length in enumerate(padded) if length != full[axis])
    with wide_arithmetic(math.prod(full) * a.shape[-1]) as widen:
        left, right = widen(a), widen(b)
        exact = (left @ right).sum(summed, keepdims=True)
        terms = (abs(left) @ abs(right)).sum(summed, keepdims=True)
    count = a.shape[-1] * math.prod(full[axis] for axis in summed)
    of_products = 2 if a.dtype.kind == "c" else 0  # A complex product is itself a sum.
    standard = min(count, 1 / (4 * float(ml_dtypes.finfo(a.dtype).eps))) + of_products
    return lambda got: measure_entries(
        what,
        got,
        exact.reshape(got.shape),
        scale=terms.reshape(got.shape),
        standard=standard,
        tight=min(standard, 2 + of_products),
    )


def _reference(case: Case) -> Callable[[Any], list[Measure]]:
    a, b = _matrices(case)
    return _product("output", a, b, _full_shape(a, b))


def _gradient(case: Case, weights: tuple[Any, ...]) -> Callable[[Any, Any], list[Measure]]:
    a, b = _matrices(case)
    g = weights[0].reshape(_full_shape(a, b))
    of_a = _product("gradient of a", g, np.conj(b).swapaxes(-1, -2), a.shape)
    of_b = _product("gradient of b", np.conj(a).swapaxes(-1, -2), g, b.shape)
    return lambda got_a, got_b: [*of_a(got_a), *of_b(got_b)]


def _entries(draw: Draw, shape: Shape, scale: Any = 1.0, *, signed: bool = True) -> Any:
    """Away from zero, so that every term counts and none is subnormal."""
    parts = draw.uniform((2, *shape), -0.75 if signed else 0.0, 0.75)
    return draw.cast(*((parts + np.copysign(0.25, parts)) * scale))


def _pair(draw: Draw, left: Shape, right: Shape, **options: Any) -> Case:
    return Case((_entries(draw, left), _entries(draw, right)), **options)


def sizes(draw: Draw) -> Iterator[Case]:
    """Each of the three lengths in turn lies beside a vector width or a tile's edge."""
    for m, k, n in ((1, 1, 1), (2, 2, 2), (4, 1, 3), (8, 16, 8), (17, 7, 33)):
        yield _pair(draw, (m, k), (k, n))
    for m, k, n in ((1, 65, 1), (65, 33, 15), (129, 3, 2), (2, 3, 129), (3, 257, 2)):
        yield _pair(draw, (m, k), (k, n), level="standard")
    yield _pair(draw, (257, 129), (129, 130), level="deep")


def long_sums(draw: Draw) -> Iterator[Case]:
    """Terms of one sign, on which an accumulator of 16 bits stalls."""
    shapes = ((2, 4099), (4099, 3))
    yield Case(tuple(_entries(draw, shape, signed=False) for shape in shapes), level="standard")


def vectors(draw: Draw) -> Iterator[Case]:
    for left, right in (((9,), (9,)), ((9,), (2, 9, 5)), ((2, 3, 9), (9,)), (_LEFT, (9,))):
        yield _pair(draw, left, right)


def batches(draw: Draw) -> Iterator[Case]:
    for left, right in (((3,), (3,)), ((2,), ()), ((), (2,)), ((1,), (4,)), ((2, 1), (3,))):
        yield _pair(draw, (*left, 2, 3), (*right, 3, 4))
    for batch in ((2, 1, 1, 2, 1, 1, 2), (2, 1, 1, 2, 1, 1, 2, 1)):
        yield _pair(draw, (*batch, 2, 3), (*batch[::-1], 3, 2), level="standard")


def empty(draw: Draw) -> Iterator[Case]:
    for left, right in (((2, 0), (0, 3)), ((0, 2), (2, 3)), ((0, 2, 3), (3, 2))):
        yield _pair(draw, left, right)


def layouts(draw: Draw) -> Iterator[Case]:
    yield _pair(draw, _LEFT, _RIGHT, layout=("transposed", "contiguous"))
    yield _pair(draw, _LEFT, _RIGHT, layout=("reversed", "transposed"))
    yield _pair(draw, _LEFT, _RIGHT, layout="strided")
    yield _pair(draw, (3, 2, 3), (3, 3, 4), layout="permuted", level="standard")


def scaled(draw: Draw) -> Iterator[Case]:
    """Small rows beside large ones, and factors whose range a narrower type would lose."""
    # A partial sum that is flushed to zero then costs less than one rounding.
    small = 16 * draw.limits.tiny / draw.limits.eps
    large = math.ldexp(1.0, math.frexp(draw.limits.max)[1] - 6)
    yield Case((_entries(draw, _LEFT, np.array([[large], [1], [small]])), _entries(draw, _RIGHT)))
    yield Case((_entries(draw, _LEFT, large), _entries(draw, _RIGHT, small)))


def special_values(draw: Draw) -> Iterator[Case]:
    """They reach their own row or column and no other, even through a factor of zero."""
    # What a complex product with an infinity is depends on the formula.
    for special in (np.nan,) if draw.is_complex else (np.nan, np.inf):
        a, b = _entries(draw, _LEFT), _entries(draw, _RIGHT)
        a[0, 2], b[2, 1] = special, 0
        b[8, 4], a[1, 8] = special, 0
        yield Case((a, b), grad=False)


def mismatched_inner_lengths(draw: Draw) -> Iterator[Case]:
    for left, right in (((2, 3), (4, 2)), ((2, 1), (3, 2)), ((3,), (1,)), ((2, 3), (0, 2))):
        yield _pair(draw, left, right)


def mismatched_batches(draw: Draw) -> Iterator[Case]:
    yield _pair(draw, (2, 2, 3), (4, 3, 2))


def scalars(draw: Draw) -> Iterator[Case]:
    yield _pair(draw, (), (1, 1))


def _traits(case: Case) -> Iterator[str]:
    a, b = case.arrays
    if 1 in (a.ndim, b.ndim):
        yield "vector"
    if a.shape[:-2] != b.shape[:-2]:
        yield "broadcast"


def _shrink(case: Case, _: tuple[int, ...] | None) -> Iterator[Case]:
    a, b = case.arrays
    inner = -2 if b.ndim > 1 else -1

    def halves(length: int) -> list[Any]:
        return np.array_split(np.arange(length), 2) if length > 1 else []

    if a.ndim > 2 and len(a):
        yield replace(case, arrays=(a[0], b[0] if b.ndim == a.ndim and len(b) else b))
    if b.ndim > max(a.ndim, 2) and len(b):
        yield replace(case, arrays=(a, b[0]))
    for kept in halves(a.shape[-2] if a.ndim > 1 else 0):
        yield replace(case, arrays=(a.take(kept, -2), b))
    for kept in halves(b.shape[-1] if b.ndim > 1 else 0):
        yield replace(case, arrays=(a, b.take(kept, -1)))
    for kept in halves(a.shape[-1]):
        yield replace(case, arrays=(a.take(kept, -1), b.take(kept, inner)))


matmul = Spec(
    name="matmul",
    summary="The matrix product, over batches that broadcast",
    arguments=("a", "b"),
    dtypes=("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    families=(sizes, long_sums, vectors, batches, empty, layouts, scaled, special_values),
    invalid=(mismatched_inner_lengths, mismatched_batches, scalars),
    outputs=_outputs,
    reference=_reference,
    unit="eps·Σ|terms|",
    gradient=Gradient(reference=_gradient),
    traits=_traits,
    shrink=_shrink,
)
