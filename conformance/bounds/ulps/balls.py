"""Lets FLINT's ball arithmetic stand in where mpmath is slow, or gives up on huge arguments."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias

import flint
import mpmath

from opcheck.conformance.bounds.ulps.settle import PRECISION, Formula, Real

Ball: TypeAlias = Any
_PRECISIONS = (128, 256, 512, 1280, 2560, 5120, 10240)


def proven(formula: Callable[[Ball], Ball]) -> Formula:
    """A formula on balls as one on mpmath numbers, good to 96 bits whatever mpmath's precision."""
    return lambda x: _evaluate(formula, x._mpf_)


@lru_cache(maxsize=64)  # Settling asks twice.
def _evaluate(formula: Callable[[Ball], Ball], parts: tuple[int, int, int, int]) -> Real:
    is_negative, significand, exponent, bits = parts
    if exponent and not significand:
        return mpmath.nan  # How mpmath stores NaN and the infinities, which no ball holds.
    before = flint.ctx.prec
    try:
        for precision in _PRECISIONS:
            flint.ctx.prec = max(precision, bits)
            x = flint.arb((int(-significand if is_negative else significand), exponent))
            ball = formula(x)
            if ball.is_finite() and ball.rel_accuracy_bits() >= PRECISION:
                with mpmath.workprec(PRECISION):
                    return mpmath.mpf(tuple(map(int, ball.mid().man_exp())))
    finally:
        flint.ctx.prec = before
    if ball.is_finite():
        raise OverflowError("the ball does not narrow")
    return mpmath.nan
