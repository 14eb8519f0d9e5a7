"""cdist: the p-norm of each row of x1 less each row of x2.

docs/bounds-dense.md derives the bounds.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opcheck.conformance.bounds.wide import Widen, magnitudes, wide_arithmetic
from opcheck.conformance.cases.cuts import halves
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.empty import ONE_EMPTY_BATCH, each_at_zero
from opcheck.conformance.model import Case, Dtype, Expected, Gradient, Output, Spec

Shape = tuple[int, ...]

_ALWAYS, _NEVER = "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"
_WHEN_LARGE, _MOST_ROWS = "use_mm_for_euclid_dist_if_necessary", 25
_POW = 32  # What `pow` may lose: the elementwise standard bound.


def _may_expand(case: Case) -> bool:
    """Whether the caller has allowed |a|² + |b|² − 2a·b, which cancels."""
    mode, rows = case.params["compute_mode"], max(x.shape[-2] for x in case.arrays)
    allowed = mode == _ALWAYS or (mode == _WHEN_LARGE and rows > _MOST_ROWS)
    return bool(allowed and case.params["p"] == 2)


def _shape(case: Case) -> Shape:
    a, b = case.arrays
    return (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-2])


def _operations(case: Case) -> int:
    return math.prod(_shape(case)) * int(case.arrays[0].shape[-1])


def _distances(case: Case, widen: Widen) -> tuple[Any, Any]:
    """The differences of all pairs of rows, and their norms."""
    (a, b), p = case.arrays, case.params["p"]
    gaps = widen(a)[..., :, None, :] - widen(b)[..., None, :, :]
    if p == 0 or not gaps.size:
        return gaps, widen((gaps != 0).sum(-1))
    if p == math.inf:
        return gaps, abs(gaps).max(-1)
    return gaps, (abs(gaps) ** p).sum(-1) ** (1 / widen(np.array([p])))


def _reach(case: Case) -> Any:
    """|a| + |b| for each pair of rows."""
    a, b = (np.sqrt((x.astype(np.float64) ** 2).sum(-1)) for x in case.arrays)
    return a[..., :, None] + b[..., None, :]


def _roundings(case: Case) -> float:
    p, width = case.params["p"], case.arrays[0].shape[-1]
    return float(width + 4 if p in (0, 1, 2, math.inf) else (width + 4 + 2 * _POW) / min(p, 1))


def _reference(case: Case) -> list[Expected]:
    with wide_arithmetic(_operations(case)) as widen:
        exact = _distances(case, widen)[1]
    bound, scale = _roundings(case), magnitudes(exact)
    if _may_expand(case):
        # The square is off by up to e = bound·eps·reach², and its root by min(e/d, √e).
        reach, eps = _reach(case), Dtype.of(case.arrays[0].dtype.name).eps
        scale = reach * np.fmin(reach / scale, 1 / math.sqrt(bound * eps))
    return [Expected("output", exact, scale=scale, standard=bound, tight=min(bound, 4))]


def _gradient(case: Case, weights: tuple[Any, ...]) -> list[Expected]:
    p = case.params["p"]
    if not _operations(case):
        pairs = zip(("x1", "x2"), case.arrays, strict=True)
        return [Expected.within(f"gradient of {name}", np.zeros(x.shape), 0) for name, x in pairs]
    with wide_arithmetic(_operations(case)) as widen:
        gaps, norms = _distances(case, widen)
        shares = abs(gaps) / norms[..., None]
        slopes = (shares == 1) * 1 if p == math.inf else shares ** (p - 1)
        terms = widen(weights[0])[..., None] * np.where(gaps < 0, -slopes, slopes)
        sizes = magnitudes(terms)
        if _may_expand(case):
            ratio = _reach(case) / magnitudes(norms)
            sizes = np.broadcast_to((abs(weights[0]) * ratio**3)[..., None], sizes.shape)
        expected = []
        for name, x, axis, sign in zip(("x1", "x2"), case.arrays, (-2, -3), (1, -1), strict=True):
            exact, scale = (_summed(values.sum(axis), x.shape) for values in (terms, sizes))
            bound = max(p, 2) * _roundings(case) if p < math.inf else 0
            bound += terms.size // max(x.size, 1)
            what = f"gradient of {name}"
            expected.append(Expected(what, sign * exact, scale=scale, standard=bound, tight=bound))
    return expected


def _summed(full: Any, shape: Shape) -> Any:
    """Over the batch axes that were broadcast."""
    padded = (1,) * (full.ndim - len(shape)) + shape
    axes = tuple(axis for axis, length in enumerate(padded) if length != full.shape[axis])
    return full.sum(axes, keepdims=True).reshape(shape)


def _points(draw: Draw, left: Shape, right: Shape, **options: Any) -> Case:
    return Case((draw.values(left), draw.values(right)), options.pop("params", {}), **options)


def sizes(draw: Draw) -> Iterator[Case]:
    for rows, columns, width in ((1, 1, 1), (3, 2, 2), (5, 7, 17), (25, 3, 4), (26, 3, 4)):
        yield _points(draw, (rows, width), (columns, width))
    for rows, columns, width in ((2, 3, 257), (65, 33, 9)):
        yield _points(draw, (rows, width), (columns, width), level="standard")


def norms(draw: Draw) -> Iterator[Case]:
    for p in (0.5, 1.0, 3.0, math.inf):
        yield _points(draw, (3, 5), (4, 5), params={"p": p})
    codes = tuple(draw.cast(draw.integers(shape, 0, 3)) for shape in ((3, 9), (4, 9)))
    yield Case(codes, {"p": 0.0}, grad=False)


def modes(draw: Draw) -> Iterator[Case]:
    yield _points(draw, (3, 5), (4, 5), params={"compute_mode": _ALWAYS})
    yield _points(draw, (30, 5), (4, 5), params={"compute_mode": _NEVER})


def far_from_origin(draw: Draw) -> Iterator[Case]:
    """Near points whose squared lengths agree in every digit."""
    far = 1e4 if draw.dtype == "float32" else 1e9
    yield Case((draw.cast([[far, 0]]), draw.cast([[far + 1, 0]])), grad=False)
    for rows, params in ((4, {}), (30, {"compute_mode": _NEVER})):
        points = (draw.cast(far + draw.uniform(shape, -8, 8)) for shape in ((rows, 3), (5, 3)))
        yield Case(tuple(points), params)


def same_points(draw: Draw) -> Iterator[Case]:
    """A square that cancels may come out negative, and its root NaN. The gradient has a kink."""
    for shape in ((12, 7), (24, 33), (40, 7)):
        points = draw.values(shape)
        yield Case((points, points.copy()), grad=False)


def batches(draw: Draw) -> Iterator[Case]:
    for left, right in (((3,), (3,)), ((2,), ()), ((2, 1), (3,))):
        yield _points(draw, (*left, 2, 3), (*right, 4, 3))


def empty(draw: Draw) -> Iterator[Case]:
    for left, right in (((0, 3), (2, 3)), ((2, 0), (3, 0)), ((2, 3, 4), (2, 0, 4))):
        yield _points(draw, left, right, grad=False)


def empty_axes(draw: Draw) -> Iterator[Case]:
    for lengths in ((2, 3, 4), (5, 2, 3, 4)):
        for *batch, rows, columns, width in each_at_zero(lengths):
            left, right = (*batch, rows, width), (*batch, columns, width)
            yield _points(draw, left, right, grad=False, level="standard")


def empty_operands(draw: Draw) -> Iterator[Case]:
    """With their gradients."""
    shapes: list[tuple[Shape, Shape]] = [((0, 3), (2, 3)), ((2, 3), (0, 3)), ((2, 0), (3, 0))]
    shapes += [((*a, 2, 3), (*b, 4, 3)) for a, b in (((0,), (0,)), *ONE_EMPTY_BATCH)]
    for left, right in shapes if draw.dtype == "float32" else ():
        yield _points(draw, left, right, level="standard")


def layouts(draw: Draw) -> Iterator[Case]:
    yield _points(draw, (3, 5), (4, 5), layout="transposed")
    yield _points(draw, (3, 5), (4, 5), layout="strided")


def special_values(draw: Draw) -> Iterator[Case]:
    """NaN reaches the distances from its own point, and no other."""
    case = _points(draw, (3, 5), (4, 5), grad=False)
    case.arrays[0][1, 2] = np.nan
    yield case


def mismatched_widths(draw: Draw) -> Iterator[Case]:
    for left, right in (((2, 3), (2, 4)), ((2, 1), (2, 3))):
        yield _points(draw, left, right)


def negative_norm(draw: Draw) -> Iterator[Case]:
    yield _points(draw, (2, 3), (2, 3), params={"p": -1.0})


def _shrink(case: Case, _: tuple[int, ...] | None) -> Iterator[Case]:
    a, b = case.arrays
    for kept in halves(a.shape[-2]):
        yield replace(case, arrays=(a.take(kept, -2), b))
    for kept in halves(b.shape[-2]):
        yield replace(case, arrays=(a, b.take(kept, -2)))


cdist = Spec(
    name="cdist",
    summary="The p-norm distance between each pair of rows",
    arguments=("x1", "x2"),
    params={"p": 2.0, "compute_mode": _WHEN_LARGE},
    dtypes=("float32", "float64"),
    families=(
        *(sizes, norms, modes, far_from_origin, same_points),
        *(batches, empty, layouts, special_values, empty_axes, empty_operands),
    ),
    invalid=(mismatched_widths, negative_norm),
    outputs=lambda case: [Output(_shape(case), case.arrays[0].dtype.name)],
    reference=_reference,
    gradient=Gradient(reference=_gradient),
    traits=lambda case: ["by matrix product"] * _may_expand(case),
    shrink=_shrink,
)
