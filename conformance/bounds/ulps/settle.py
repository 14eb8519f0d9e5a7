"""Values, limits and derivatives of an mpmath function, with precision raised until they settle."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import mpmath

Real: TypeAlias = Any
"""An mpmath number. mpmath has no type annotations."""
Formula: TypeAlias = Callable[..., Any]
Point: TypeAlias = tuple[Real, ...]

PRECISION = 96
_AGREEMENT = 72  # Bits. The reference is then off by at most 2^-19 ULP of float64.
_BEYOND_ANY_DTYPE = 1100  # A binary exponent.
_MOST_PRECISION = 2**14
_STEP = -100  # Far less than the distance from any float64 to the next.


class OutOfReach(ArithmeticError):
    """mpmath cannot compute this value, which is not to say that there is none."""


def _once(formula: Formula, point: Point, precision: int) -> Real:
    """None where the formula is singular."""
    with mpmath.workprec(precision):
        try:
            value = mpmath.mpmathify(formula(*point))
        except (OverflowError, MemoryError, mpmath.libmp.NoConvergence) as error:
            raise OutOfReach from error
        except (ZeroDivisionError, ValueError):  # How mpmath reports a pole.
            return None
        if isinstance(value, mpmath.mpc):
            return mpmath.nan if value.imag else value.real
        return None if mpmath.isnan(value) else +value


def _is_ordinary(value: Real | None) -> bool:
    return value is not None and bool(mpmath.isnormal(value))


def _close(a: Real, b: Real) -> bool:
    return bool(a == b or mpmath.mag(a - b) < mpmath.mag(b) - _AGREEMENT)


def settled(formula: Formula, point: Point) -> Real | None:
    """The value; NaN where it is not real; None where the formula is singular.

    Two precisions can agree on a wrong answer: log(1 + x) is 0 at both, if both lose x. So the
    second holds 1 beside the square of an argument, and beside the result.
    """
    old = _once(formula, point, PRECISION)
    smallness = -mpmath.mag(old) if _is_ordinary(old) else _BEYOND_ANY_DTYPE
    extent = max((abs(mpmath.mag(x)) for x in point if mpmath.isnormal(x)), default=0)
    precision = PRECISION + 32 + 2 * extent + min(max(smallness, 0), _BEYOND_ANY_DTYPE)
    # mpmath takes exp of a huge whole number as a power, a hundred times slower than of any other.
    # A fraction more is far below one ULP, and where it shows, the point itself is tried next.
    if any(map(_is_huge, point)):
        with mpmath.workprec(precision):
            thirds = (mpmath.mpf(n) / 3 for n in range(1, len(point) + 1))
            beside = tuple(x + t if _is_huge(x) else x for x, t in zip(point, thirds, strict=True))
        new = _once(formula, beside, precision)
        if _agree(old, new) and (_is_ordinary(new) or new == 0):
            return new
    while precision <= _MOST_PRECISION:
        new = _once(formula, point, precision)
        if _agree(old, new):
            return new
        if _is_ordinary(old) and _is_ordinary(new):
            # Rounding noise, as in sin(pi·x) at an integer, shrinks without end.
            exponents = (mpmath.mag(old), mpmath.mag(new))
            if max(exponents) < -_BEYOND_ANY_DTYPE:
                return mpmath.mpf(0)
            if min(exponents) > _BEYOND_ANY_DTYPE:
                return None
        old, precision = new, 2 * precision
    raise OutOfReach


def _is_huge(x: Real) -> bool:
    return _is_ordinary(x) and mpmath.mag(x) > _AGREEMENT + 8


def _agree(old: Real, new: Real) -> bool:
    if not _is_ordinary(old) or not _is_ordinary(new):
        return bool(old is new or old == new)
    # Beyond every dtype only the sign counts, if the size is the function's and not rounding's.
    before, now = mpmath.mag(old), mpmath.mag(new)
    is_beyond = abs(now) > _BEYOND_ANY_DTYPE and abs(now - before) <= abs(now) // 1000
    return bool(old * new > 0) if is_beyond else _close(old, new)


def limit(near: Real | None, nearer: Real | None) -> Real | None:
    """Where values tend, from two of which the second is taken twice as many binades on.

    One that tends to 0 comes back beyond every dtype and not as 0, which would have no sign.
    """
    if near is None or nearer is None or mpmath.isnan(near) or mpmath.isnan(nearer):
        return None
    if _close(near, nearer):
        return nearer
    # Even the square root of a logarithm gains more than this. A sine does not.
    if abs(nearer - near) > 3 and (near * nearer > 0 or abs(nearer) < 2**20):
        return mpmath.inf * mpmath.sign(nearer - near)
    if abs(nearer) < abs(near) < 2.0**-20:
        return mpmath.ldexp(mpmath.sign(nearer), -2 * _BEYOND_ANY_DTYPE)
    return None


def moved(point: Point, axis: int, step: Real) -> Point:
    return (*point[:axis], mpmath.fadd(point[axis], step, exact=True), *point[axis + 1 :])


def small_step(x: Real, exponent: int) -> Real:
    """2^exponent on the scale of x, or of 1: exp and sin vary on that scale however large x is."""
    return mpmath.ldexp(1, exponent + (min(mpmath.mag(x), 0) if x else 0))


def derived(formula: Formula, axis: int) -> Formula:
    """A partial derivative, as a central difference whose own error is below 2^-90."""

    def slope(*point: Real) -> Real:
        step = small_step(point[axis], _STEP)
        with mpmath.extraprec(-_STEP):
            ends: Sequence[Real] = [formula(*moved(point, axis, s)) for s in (step, -step)]
            return (ends[0] - ends[1]) / (2 * step)

    return slope
