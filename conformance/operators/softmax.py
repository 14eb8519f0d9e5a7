"""softmax and logsumexp, which share their sums and their cases.

They use only what `opcheck.conformance` exports, so a user's spec can do all that they do.
docs/bounds-dense.md derives the bounds.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import mpmath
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

Judge = Callable[[Any], list[Measure]]

_ROWS = (3, 9)  # Most families use this shape, so that static mode needs few graphs.


def _apply(name: str, wide: Any) -> Any:
    """NumPy's function of a long double array, or mpmath's of an array of its numbers."""
    wide = np.asarray(wide)
    function = (
        np.frompyfunc(getattr(mpmath, name), 1, 1) if wide.dtype == object else getattr(np, name)
    )
    return np.asarray(function(wide))


@dataclass(frozen=True)
class _Sums:
    """exp(x - max) in wide arithmetic, and its sums, which keep their axes."""

    shift: Any
    terms: Any
    total: Any
    depth: Any
    """max - x, as float64. Rounding it costs a term that many units."""
    of_depth: Any
    of_sum: float
    of_exp: float
    """What the standard bounds allow for the depth, a sum of this length, and exp or log."""

    @classmethod
    def of(cls, case: Case, widen: Callable[[Any], Any]) -> "_Sums":
        (x,), axis = case.arrays, case.params["axis"]
        plain = x.astype(np.float64)
        largest = np.max(plain, axis, keepdims=True, initial=-np.inf)
        shift = np.asarray(np.where(np.isfinite(largest), largest, 0.0))
        terms = _apply("exp", widen(plain) - widen(shift))
        total = np.asarray(terms.sum(axis, keepdims=True), terms.dtype)
        count, finfo = x.size // max(total.size, 1), ml_dtypes.finfo(x.dtype)
        eps, tiny = float(finfo.eps), float(finfo.tiny)
        # Beyond this depth a term is zero in every dtype.
        depth = np.minimum(shift - plain, 750.0)
        # Where exp underflows, vector libraries return anything up to the smallest normal number.
        of_depth = 2 * depth + np.where(depth > -math.log(tiny), 2 / eps, 0.0)
        of_exp = 2 if x.itemsize == 2 else 32
        return cls(widen(shift), terms, total, depth, of_depth, min(count, 1 / (4 * eps)), of_exp)

    @property
    def of_quotient(self) -> float:
        return self.of_sum + 2 * self.of_exp + 1


def _softmax(case: Case) -> Judge:
    with wide_arithmetic(case.arrays[0].size) as widen:
        sums = _Sums.of(case, widen)
        y = sums.terms / sums.total
    standard, tight = sums.of_quotient + sums.of_depth, 4 + sums.depth
    return lambda got: measure_entries("output", got, y, scale=y, standard=standard, tight=tight)


def _softmax_gradient(case: Case, weights: tuple[Any, ...]) -> Judge:
    with wide_arithmetic(case.arrays[0].size) as widen:
        sums, g, axis = _Sums.of(case, widen), widen(weights[0]), case.params["axis"]
        y = sums.terms / sums.total
        exact = y * (g - (y * g).sum(axis, keepdims=True))
        scale = y * (abs(g) + (y * abs(g)).sum(axis, keepdims=True))
    standard, tight = 3 * sums.of_quotient + sums.of_depth, 12 + sums.depth
    return lambda got: measure_entries(
        "gradient", got, exact, scale=scale, standard=standard, tight=tight
    )


def _reduced(case: Case) -> tuple[int, ...]:
    axis, keepdim = case.params["axis"], case.params["keepdim"]
    return tuple(np.zeros(case.arrays[0].shape).sum(axis, keepdims=keepdim).shape)


def _logsumexp(case: Case) -> Judge:
    with wide_arithmetic(case.arrays[0].size) as widen:
        sums = _Sums.of(case, widen)
        logarithm = _apply("log", sums.total)
        exact = np.asarray(sums.shift + logarithm).reshape(_reduced(case))
        scale = np.maximum(1, abs(exact.astype(np.float64)))
        of_functions = 1 + logarithm.astype(np.float64).reshape(exact.shape)
        standard = 1 + (sums.of_sum + sums.of_exp * of_functions) / scale
        tight = 1 + (2 + 2 * of_functions) / scale
    return lambda got: measure_entries(
        "output", got, exact, scale=scale, standard=standard, tight=tight
    )


def _logsumexp_gradient(case: Case, weights: tuple[Any, ...]) -> Judge:
    with wide_arithmetic(case.arrays[0].size) as widen:
        sums = _Sums.of(case, widen)
        exact = widen(weights[0].reshape(sums.total.shape)) * sums.terms / sums.total
        logarithm = _apply("log", sums.total).astype(np.float64)
    # The usual formula is exp(x - logsumexp(x)), in which the result's absolute error is relative.
    of_result = (sums.of_exp + 2) * logarithm + abs(sums.shift.astype(np.float64))
    standard = np.minimum(sums.of_quotient + sums.of_depth + of_result, 1e300)
    return lambda got: measure_entries(
        "gradient", got, exact, scale=exact, standard=standard, tight=5 + sums.depth
    )


def _along_last(x: Any, **options: Any) -> Case:
    return Case((x,), {"axis": -1}, **options)


def _underflow(draw: Draw) -> float:
    """-log of the smallest normal number, by arithmetic that is the same on every machine."""
    return (1 - math.frexp(draw.limits.tiny)[1]) * 0.693


def lengths(draw: Draw) -> Iterator[Case]:
    for length in (1, 2, 7, 16, 33):
        yield _along_last(draw.values((2, length), 2))
    for length in (8, 65, 129, 1025, 4099):
        # Flat enough that every quotient is a normal number in float16.
        yield _along_last(draw.values((2, length), 0.5), level="standard")
    yield _along_last(draw.values((1, 70_001), 0.5), level="deep", traits=("subnormal",))


def peaks(draw: Draw) -> Iterator[Case]:
    """One entry carries the sum, so a kernel that drops it, or misses the maximum, is far off."""
    for length in (33, 1025):
        for height in (_underflow(draw) / 2, 3 * _underflow(draw)):
            x = draw.uniform((4, length), -0.25, 0.25)
            x[range(4), [0, length // 2, length - 2, length - 1]] += height
            yield _along_last(draw.cast(x), level="quick" if length == 33 else "standard")


def axes(draw: Draw) -> Iterator[Case]:
    yield Case((draw.values(_ROWS, 2),))
    for axis in (0, 1, -3):
        yield Case((draw.values((3, 1 + abs(axis), 17), 2),), {"axis": axis})


def ranks(draw: Draw) -> Iterator[Case]:
    yield _along_last(draw.values(5, 2))
    for shape in ((2, 2, 3, 2), (2, 1, 2, 1, 1, 2, 1, 2, 3), (2, 1, 2, 1, 1, 2, 1, 2, 1, 3)):
        yield Case((draw.values(shape, 2),), {"axis": 2}, level="standard")


def empty(draw: Draw) -> Iterator[Case]:
    yield _along_last(draw.values((0, 3)))


def empty_axis(draw: Draw) -> Iterator[Case]:
    yield _along_last(draw.values((3, 0)))


def nothing_to_scale(draw: Draw) -> Iterator[Case]:
    """No entries can sum to 1, so a refusal is as right as an empty result."""
    yield _along_last(draw.values((3, 0)), may_raise=True)


def layouts(draw: Draw) -> Iterator[Case]:
    for layout in ("transposed", "strided", "reversed"):
        yield _along_last(draw.values(_ROWS, 2), layout=layout)


def offsets(draw: Draw) -> Iterator[Case]:
    """Rows far from zero and from each other: each needs the shift by its own maximum."""
    for offset in (_underflow(draw) / 2, 3 * _underflow(draw), draw.limits.max / 4):
        rows = np.array([[offset], [-offset], [0.0]])
        yield _along_last(draw.cast(draw.uniform(_ROWS, -2, 2) + rows))
    yield _along_last(draw.cast(np.full(_ROWS, 0.75)))


def wide_range(draw: Draw) -> Iterator[Case]:
    steps = np.arange(_ROWS[1]) / (1 - _ROWS[1])
    yield _along_last(draw.cast(steps * (_underflow(draw) - 5) + draw.uniform(_ROWS, 0, 0.5)))


def masked(draw: Draw) -> Iterator[Case]:
    """As attention masks them. A mask over the first block makes a running maximum -inf."""
    for mask in (-np.inf, -draw.limits.max):
        x = draw.uniform(_ROWS, -2, 2)
        x[0, :-1], x[1, 1::2], x[2, 0] = mask, mask, mask
        yield _along_last(draw.cast(x), traits=("masked",))
    x = draw.uniform((4, 1025), -0.5, 0.5)
    x[:2, :1024], x[2:, 1:] = -np.inf, -np.inf
    yield _along_last(draw.cast(x), traits=("masked",), level="standard")


def nans(draw: Draw) -> Iterator[Case]:
    x = draw.values(_ROWS, 2)
    x[0, 0], x[2, -1] = np.nan, np.nan
    yield _along_last(x)


def infinities(draw: Draw) -> Iterator[Case]:
    """softmax has no value on such rows, and logsumexp no gradient."""
    x = draw.values(_ROWS, 2)
    x[0], x[2, 1] = -np.inf, np.inf
    yield _along_last(x, grad=False)


def several_axes(draw: Draw) -> Iterator[Case]:
    yield Case((draw.values(()),))
    for axis, keepdim in ((None, True), (1, True), ((0, 2), False), ((-1, 0), True)):
        yield Case((draw.values((2, 3, 5), 2),), {"axis": axis, "keepdim": keepdim})


def axis_out_of_range(draw: Draw) -> Iterator[Case]:
    for axis in (2, -3):
        yield Case((draw.values(_ROWS),), {"axis": axis})


def repeated_axis(draw: Draw) -> Iterator[Case]:
    yield Case((draw.values(_ROWS),), {"axis": (1, -1)})


def _shrink(case: Case, index: tuple[int, ...] | None) -> Iterator[Case]:
    (x,) = case.arrays
    for axis, length in enumerate(x.shape):
        halves = np.array_split(np.arange(length), 2) if length > 1 else []
        others = [np.delete(np.arange(length), i) for i in range(length)] if 2 < length < 6 else []
        for kept in (*halves, *others):
            part = x.take(kept, axis)
            # A row that is all mask has no softmax.
            if not case.traits or np.all(np.any(abs(part) < 10, -1)):
                yield replace(case, arrays=(part,))


_DTYPES = ("float16", "bfloat16", "float32", "float64")
_FAMILIES = (lengths, peaks, axes, ranks, empty, layouts, offsets, wide_range, masked, nans)

softmax = Spec(
    name="softmax",
    summary="exp(x), scaled to sum to 1 along an axis",
    arguments=("x",),
    params={"axis": -1},
    dtypes=_DTYPES,
    families=(*_FAMILIES, nothing_to_scale),
    invalid=(axis_out_of_range,),
    outputs=lambda case: [Output(case.arrays[0].shape, case.arrays[0].dtype.name)],
    reference=_softmax,
    gradient=Gradient(reference=_softmax_gradient),
    shrink=_shrink,
)

logsumexp = Spec(
    name="logsumexp",
    summary="The logarithm of the sum of exp(x) over some axes",
    arguments=("x",),
    params={"axis": None, "keepdim": False},
    dtypes=_DTYPES,
    families=(*_FAMILIES, empty_axis, infinities, several_axes),
    invalid=(axis_out_of_range, repeated_axis),
    outputs=lambda case: [Output(_reduced(case), case.arrays[0].dtype.name)],
    reference=_logsumexp,
    gradient=Gradient(reference=_logsumexp_gradient),
    shrink=_shrink,
)
