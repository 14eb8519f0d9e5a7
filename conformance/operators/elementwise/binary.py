"""Elementwise functions of two arrays that broadcast."""

import math
from collections.abc import Callable

import mpmath as mp

from opcheck.conformance.bounds.ulps.settle import Real
from opcheck.conformance.specs.elementwise.builder import elementwise


def _times_logarithm(pole: float) -> Callable[[float, float], Real | None]:
    """x·log(y − pole) is 0 at x = 0 by definition, and otherwise follows IEEE 754's product."""

    def special(x: float, y: float) -> Real | None:
        if x == 0 and (y <= pole or y == math.inf):
            return 0
        is_undefined = y < pole or (math.isinf(x) and y == pole + 1)
        return math.nan if is_undefined else None

    return special


def _atan2_special(y: float, x: float) -> Real | None:
    """C's Annex F: the signs of zeros pick a side of the cut, and two infinities a diagonal."""
    sign = math.copysign(1, y)
    if math.isinf(y) and math.isinf(x):
        return sign * mp.pi * (0.25 if x > 0 else 0.75)
    if y == 0 and x <= 0:
        return sign * mp.pi if math.copysign(1, x) < 0 else y
    return None


def _share_terms(x: Real, y: Real) -> Real:
    """exp(x − result) magnifies the result's rounding, unless that is the larger argument."""
    return mp.sigmoid(x - y) * (1 + (abs(max(x, y)) if abs(x - y) < 40 else 0))


xlogy = elementwise(
    "xlogy",
    summary="x·log(y), and 0 where x is 0",
    arguments=("x", "y"),
    exact=lambda x, y: x * mp.log(y),
    derivative=(lambda x, y: mp.log(y), lambda x, y: x / y),
    domain=[(-math.inf, math.inf), (0, math.inf)],
    special=_times_logarithm(0),
    landmarks=[1],
)
xlog1py = elementwise(
    "xlog1py",
    summary="x·log(1 + y), and 0 where x is 0",
    arguments=("x", "y"),
    exact=lambda x, y: x * mp.log1p(y),
    derivative=(lambda x, y: mp.log1p(y), lambda x, y: x / (1 + y)),
    domain=[(-math.inf, math.inf), (-1, math.inf)],
    special=_times_logarithm(-1),
    landmarks=[0],
)
logaddexp = elementwise(
    "logaddexp",
    summary="log(exp(x) + exp(y))",
    arguments=("x", "y"),
    exact=lambda x, y: max(x, y) + mp.log1p(mp.exp(-abs(x - y))),
    derivative=(lambda x, y: mp.sigmoid(x - y), lambda x, y: mp.sigmoid(y - x)),
    derivative_terms=(_share_terms, lambda x, y: _share_terms(y, x)),
)
hypot = elementwise(
    "hypot",
    summary="√(x² + y²)",
    arguments=("x", "y"),
    exact=mp.hypot,
    derivative=(lambda x, y: x / mp.hypot(x, y), lambda x, y: y / mp.hypot(x, y)),
    # C's Annex F: infinite beside an infinity, even if the other argument is NaN.
    special=lambda x, y: math.inf if math.isinf(x) or math.isinf(y) else None,
)
atan2 = elementwise(
    "atan2",
    summary="The angle of the point (x, y)",
    arguments=("y", "x"),
    exact=mp.atan2,
    derivative=(lambda y, x: x / (x * x + y * y), lambda y, x: -y / (x * x + y * y)),
    special=_atan2_special,
)
