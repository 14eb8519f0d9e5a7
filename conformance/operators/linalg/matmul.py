"""matmul, as NumPy defines it: batches broadcast, and a vector loses the axis that it gains.

docs/bounds-dense.md derives the bounds.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from opcheck.conformance.bounds.contracts import of_products
from opcheck.conformance.bounds.rounding.variances import MARGIN, accumulator, of_sum, unit
from opcheck.conformance.bounds.wide import magnitudes, to_double, wide_arithmetic, wide_product
from opcheck.conformance.cases.cuts import axis_of, halves
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.empty import ONE_EMPTY_BATCH, each_at_zero
from opcheck.conformance.model import Axis, Case, Dtype, Expected, Gradient, Output, Spec

Shape = tuple[int, ...]

_LEFT, _RIGHT = (3, 9), (9, 5)  # Most families use these, so that static mode needs few graphs.
# The axes of both arguments. Frameworks give each of these forms a routine of its own.
_FORMS = (
    *(("bmk", "bkn"), ("cbmk", "cbkn"), ("bmk", "kn"), ("mk", "bkn"), ("mk", "kn")),
    *(("k", "k"), ("mk", "k"), ("k", "kn"), ("bmk", "k"), ("k", "bkn")),
)


def _matrices(case: Case) -> tuple[Any, Any]:
    a, b = case.arrays
    return a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b


def _full_shape(a: Any, b: Any) -> Shape:
    return (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])


def _outputs(case: Case) -> list[Output]:
    a, b = case.arrays
    *batch, rows, columns = _full_shape(*_matrices(case))
    return [Output((*batch, *[rows][: a.ndim - 1], *[columns][: b.ndim - 1]), a.dtype.name)]


def _product(what: str, case: Case, a: Any, b: Any, shape: Shape, result: Shape) -> Expected:
    """a·b, summed over the batch axes that `shape` lacks or has as 1."""
    full, dtype = _full_shape(a, b), a.dtype.name
    padded = (1,) * (len(full) - len(shape)) + shape
    summed = tuple(axis for axis, length in enumerate(padded) if length != full[axis])
    count = a.shape[-1] * math.prod(full[axis] for axis in summed)

    def total(parts: Any) -> Any:
        return parts.sum(summed, keepdims=True)

    with wide_arithmetic(math.prod(full) * a.shape[-1], dtype) as widen:
        parts = wide_product(widen(a), widen(b))
        exact = total(parts)
        left, right = (magnitudes(to_double(x)) for x in (a, b))
        terms = total(left @ right)
        # Variances count in squares of the terms' sum, since their own would leave float64's range.
        size = np.fmax(terms, Dtype.of(dtype).tiny)
        rows, columns = left.max(-1, initial=0)[..., None], right.max(-2, initial=0)[..., None, :]
        norms = np.sqrt(np.nan_to_num((left / rows) ** 2) @ np.nan_to_num((right / columns) ** 2))
        squares, value = total((norms * rows * columns / size) ** 2), magnitudes(exact) / size
        inherited = squares * (
            2 * unit(accumulator(dtype)) ** 2 + of_products(case.contract, dtype)
        )
        own = of_sum(value, squares, count, inherited, dtype, products=True)
        # Each product of a batch is rounded before they are added up.
        rounded = value**2 + total((magnitudes(parts) / size) ** 2) * bool(summed)
        lost = Dtype.of(dtype).smallest_subnormal + Dtype.of(accumulator(dtype)).tiny * count**0.5
        allowed = MARGIN * np.sqrt(own + rounded * unit(dtype) ** 2) + lost / size
    of_parts = 2 if a.dtype.kind == "c" else 0  # A complex product is itself a sum.
    standard = (allowed / Dtype.of(dtype).eps).reshape(result)
    return Expected(
        what,
        exact.reshape(result),
        scale=terms.reshape(result),
        standard=standard,
        tight=np.minimum(standard, min(count, 2) + of_parts),
        # A kernel that splits its factors into a high and a low part meets inf - inf.
        lenient=np.isinf(terms).reshape(result),
    )


def _reference(case: Case) -> list[Expected]:
    a, b = _matrices(case)
    return [_product("output", case, a, b, _full_shape(a, b), _outputs(case)[0].shape)]


def _gradient(case: Case, weights: tuple[Any, ...]) -> list[Expected]:
    a, b = _matrices(case)
    g, (left, right) = weights[0].reshape(_full_shape(a, b)), case.arrays
    return [
        _product("gradient of a", case, g, np.conj(b).swapaxes(-1, -2), a.shape, left.shape),
        _product("gradient of b", case, np.conj(a).swapaxes(-1, -2), g, b.shape, right.shape),
    ]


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


def tiles(draw: Draw) -> Iterator[Case]:
    """Several blocks of 128 on all axes, and the aligned sizes on which fast paths run."""
    yield _pair(draw, (259, 133), (133, 273))
    yield _pair(draw, (64, 64), (64, 64))
    for m, k, n in ((256, 128, 256), (128, 1024, 128), (4099, 19, 21), (21, 19, 4099)):
        yield _pair(draw, (m, k), (k, n), level="standard")
    if draw.dtype in ("bfloat16", "float32"):
        yield _pair(draw, (1459, 9), (9, 1447), level="standard", grad=False)


def longest_sums(draw: Draw) -> Iterator[Case]:
    """Over 2¹⁴ products. The sums of the second case are exact, so one lost product shows."""
    shapes = ((9, 2**14 + 3), (2**14 + 3, 10))
    yield _pair(draw, *shapes, level="standard")
    a, b = (2.0 * draw.integers(shape, 0, 2) - 1 for shape in shapes)
    b[1::2], a[:, 1::2] = -b[:-1:2], a[:, :-1:2]  # Pairs cancel, and leave the last product.
    yield Case((draw.cast(a), draw.cast(b)), level="standard")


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


def empty_axes(draw: Draw) -> Iterator[Case]:
    """Each length at 0, for each way to call it. A sum of no products must still be written."""
    for form in _FORMS:
        letters = sorted(set("".join(form)))
        for lengths in each_at_zero(range(2, 2 + len(letters))):
            named = dict(zip(letters, lengths, strict=True))
            left, right = (tuple(map(named.__getitem__, axes)) for axes in form)
            yield _pair(draw, left, right, level="quick" if form == _FORMS[0] else "standard")


def empty_operands(draw: Draw) -> Iterator[Case]:
    """An empty batch against a batch of 1, whose gradient is then a sum of nothing."""
    for left, right in ONE_EMPTY_BATCH if draw.dtype == "float32" else ():
        yield _pair(draw, (*left, 2, 3), (*right, 3, 4), level="standard")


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


def _at_shapes(shapes: Mapping[str, Shape], draw: Draw) -> Iterator[Case]:
    left = shapes.get("a") or (_LEFT[0], shapes["b"][-2:][0])
    right = shapes.get("b") or (left[-1], _RIGHT[1])
    batches = zip(left[-3::-1], right[-3::-1], strict=False)
    if left[-1] == right[-2:][0] and all(1 in pair or pair[0] == pair[1] for pair in batches):
        yield _pair(draw, left, right)


def _axes(case: Case) -> list[Axis]:
    if min(x.ndim for x in case.arrays) < 2:
        return []
    inner = [(0, -1), (1, -2)]
    return [axis_of(case, "a", [(0, -2)]), axis_of(case, "b", [(1, -1)]), axis_of(case, "a", inner)]


def _traits(case: Case) -> Iterator[str]:
    a, b = case.arrays
    if 1 in (a.ndim, b.ndim):
        yield "vector"
    if a.shape[:-2] != b.shape[:-2]:
        yield "broadcast"


def _shrink(case: Case, _: tuple[int, ...] | None) -> Iterator[Case]:
    a, b = case.arrays
    inner = -2 if b.ndim > 1 else -1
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


_FAMILIES = (sizes, long_sums, vectors, batches, empty, layouts, scaled, special_values)

matmul = Spec(
    name="matmul",
    summary="The matrix product, over batches that broadcast",
    arguments=("a", "b"),
    dtypes=("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    families=(*_FAMILIES, tiles, longest_sums, empty_axes, empty_operands),
    invalid=(mismatched_inner_lengths, mismatched_batches, scalars),
    outputs=_outputs,
    reference=_reference,
    unit="eps·Σ|terms|",
    gradient=Gradient(reference=_gradient),
    traits=_traits,
    shrink=_shrink,
    axes=_axes,
    at_shapes=_at_shapes,
)
