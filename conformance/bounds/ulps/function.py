"""What is true of an elementwise function at any floating-point input. It knows no dtype."""

import itertools
import math
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal, TypeAlias

import mpmath

from opcheck.conformance.bounds.ulps import settle
from opcheck.conformance.bounds.ulps.settle import Formula, OutOfReach, Point, Real

Floats: TypeAlias = tuple[float, ...]
Interval: TypeAlias = tuple[float, float]

_FAR = 1200  # A binary exponent beyond every dtype.
_NEAR = -200
_BESIDE = -80  # Wider than the step of a derived derivative, so that it stays on its side.
# Unevenly spaced, so that a periodic function cannot repeat itself at all of them.
_SHARES_OF_A_SHIFT = (-1.0, -0.618, 0.0, 0.382, 1.0)
_MANY_SHARES = tuple(sorted({-1.0, 0.0, 1.0, *(2 * (0.618034 * n % 1) - 1 for n in range(1, 11))}))
_RESOLVED_SHIFT = 0.25  # Within less, sin(x) and sin(πx) are too smooth to hide from five samples.


@dataclass(frozen=True)
class ExactValue:
    """The right answer at one input: a value, or the interval of subgradients at a kink."""

    low: Real
    high: Real
    demand: Literal["value", "not finite", "nothing"] = "value"
    """A pole with two signs asks for any infinity or NaN; an undefined value asks nothing."""
    zero_sign: int = 0
    """The sign that a result of zero must have, if any."""

    @classmethod
    def of(cls, value: Real) -> "ExactValue":
        return cls(value, value, zero_sign=int(value > 0) - int(value < 0))

    @property
    def value(self) -> Real:
        return self.low if self.low is self.high else (self.low + self.high) / 2

    @cached_property
    def is_finite(self) -> bool:
        return self.demand == "value" and bool(mpmath.isfinite(self.low))

    @cached_property
    def parts(self) -> tuple[float, float] | None:
        """The value as a sum of two floats, the first of 24 bits, if it is well within range."""
        if self.low is not self.high or not self.is_finite:
            return None
        significand, exponent = math.frexp(float(self.low))
        if abs(exponent) > 900 or not 0 < abs(significand) < 1:
            return None
        head = math.ldexp(round(significand * 2**24), exponent - 24)
        return head, float(mpmath.fsub(self.low, head, prec=53))


NAN = ExactValue.of(mpmath.nan)
POLE = replace(NAN, demand="not finite")
UNDEFINED = replace(NAN, demand="nothing")


@dataclass(frozen=True, kw_only=True, eq=False)
class Function:
    """The fields are the arguments of `elementwise`, with one entry for each array argument."""

    exact: Formula
    derivatives: tuple[Formula, ...]
    domains: tuple[Interval, ...]
    landmarks: Floats
    special: Callable[..., Real | None] | None
    terms: Formula | None
    derivative_terms: tuple[Formula | None, ...]
    gated: bool = False

    def exact_value(self, xs: Floats, axis: int | None = None) -> ExactValue:
        """The value, or the partial derivative along `axis`."""
        # As bytes, since -0.0 equals 0.0 and NaN equals nothing.
        return _remembered(self, struct.pack(f"{len(xs)}d", *xs), axis)

    def contains(self, point: Sequence[Real]) -> bool:
        return all(low <= x <= high for x, (low, high) in zip(point, self.domains, strict=True))

    def size_of_terms(self, xs: Floats, axis: int | None) -> Real:
        """The size of what the usual formula adds up; 0 where it is not known to cancel."""
        terms = self.terms if axis is None else self.derivative_terms[axis]
        if terms is None or not all(map(math.isfinite, xs)):
            return 0
        return _size(terms, xs)

    def is_near_turning_point(self, xs: Floats) -> bool:
        """Whether the input is within a quarter of a landmark where the derivative changes sign."""
        for mark in self.landmarks if len(xs) == 1 else ():
            if abs(xs[0] - mark) < abs(mark) / 4:
                before, after = (self.exact_value((mark * factor,), 0) for factor in (0.99, 1.01))
                if before.zero_sign * after.zero_sign < 0:
                    return True
        return False

    def values_around(self, xs: Floats, axis: int | None, shifts: Floats) -> list[Real]:
        """Values that span those at inputs which are each off by up to their shift."""
        if not all(map(math.isfinite, xs)):
            return []
        may_oscillate = len(xs) == 1 and shifts[0] > _RESOLVED_SHIFT
        shares = _MANY_SHARES if may_oscillate else _SHARES_OF_A_SHIFT
        values = []
        for share, signs in itertools.product(shares, _relative_signs(len(xs))):
            moves = zip(xs, shifts, signs, strict=True)
            point = tuple(x + mpmath.mpf(shift) * share * sign for x, shift, sign in moves)
            if shifts[0] > 2**20:  # So large a move is a whole number of periods of sin(πx).
                point = settle.moved(point, 0, share)
            with suppress(OutOfReach):
                if (value := self._at(point, axis)) is not None and mpmath.isfinite(value):
                    values.append(value)
        if len(xs) == 1 and sorted(values) not in (values, values[::-1]):
            width = max(values) - min(values)  # Samples miss the crests of a wave, and a pole.
            values += [min(values) - width, max(values) + width]
        return values

    def _at(self, point: Point, axis: int | None = None) -> Real | None:
        if not self.contains(point):
            return mpmath.nan
        return _settled(self.exact if axis is None else self.derivatives[axis], point)

    def _value(self, xs: Floats) -> ExactValue:
        if self.special is not None and (fixed := self.special(*xs)) is not None:
            exact_value = ExactValue.of(mpmath.mpf(fixed))
            is_signed_zero = isinstance(fixed, float) and fixed == 0
            return (
                replace(exact_value, zero_sign=int(math.copysign(1, fixed)))
                if is_signed_zero
                else exact_value
            )
        if not self.contains(xs):
            return NAN
        if any(map(math.isinf, xs)):
            return self._at_infinity(xs, None)
        point = tuple(map(mpmath.mpf, xs))
        value = self._at(point)
        if value is None:
            return self._at_singularity(point)
        if value == 0 and xs.count(0) == 1:
            # A zero takes the sign that the function has on that side of 0.
            axis = xs.index(0)
            side = self._at(settle.moved(point, axis, math.copysign(2.0**-300, xs[axis])))
            return replace(ExactValue.of(value), zero_sign=ExactValue.of(side or 0).zero_sign)
        return ExactValue.of(value)

    def _at_infinity(self, xs: Floats, axis: int | None) -> ExactValue:
        def far(exponents: Sequence[int], stride: int, offset: float = 0.3) -> Real | None:
            point = []
            for x, exponent in zip(xs, exponents, strict=True):
                size = mpmath.fadd(mpmath.ldexp(1, stride * exponent), offset, exact=True)
                signed = mpmath.fmul(size, math.copysign(1, x), exact=True)
                point.append(signed if math.isinf(x) else mpmath.mpf(x))
            return self._at(tuple(point), axis)

        # With two infinities the limit must not depend on which of them is the larger.
        both = len(xs) == 2 and all(map(math.isinf, xs))
        paths = [(_FAR, _FAR + 99), (_FAR + 99, _FAR)] if both else [(_FAR,) * len(xs)]
        try:
            if far(paths[0], 1, offset=0) is None:
                return UNDEFINED  # There is a pole at every integer, as in the gamma function.
            limits = [settle.limit(far(path, 1), far(path, 2)) for path in paths]
        except OutOfReach:
            limits = [self._at(tuple(map(mpmath.mpf, xs)), axis)]
        return _common(limits) or UNDEFINED

    def _at_singularity(self, point: Point) -> ExactValue:
        limits = []
        for axis, sign in itertools.product(range(len(point)), (-1, 1)):
            steps = (sign * settle.small_step(point[axis], n * _NEAR) for n in (1, 2))
            near, nearer = (self._at(settle.moved(point, axis, step)) for step in steps)
            if (found := settle.limit(near, nearer)) is not None:
                limits.append(found)
        if any(2.0**60 < abs(found) < mpmath.inf for found in limits):
            return UNDEFINED  # A logarithmic pole would not show beside so large a value.
        is_pole = bool(limits) and all(map(mpmath.isinf, limits))
        return _common(limits) or (POLE if is_pole else UNDEFINED)

    def _slope(self, xs: Floats, axis: int) -> ExactValue:
        if any(map(math.isnan, xs)):
            is_fixed = self.special is not None and self.special(*xs) is not None
            return NAN if all(map(math.isnan, xs)) and not is_fixed else UNDEFINED
        if not self.contains(xs) or (self.special is not None and self.special(*xs) is not None):
            return UNDEFINED
        if any(map(math.isinf, xs)):
            return self._at_infinity(xs, axis) if len(xs) == 1 else UNDEFINED
        if not self.exact_value(xs).is_finite:
            return UNDEFINED
        point = tuple(map(mpmath.mpf, xs))
        if self._may_be_kink(xs, axis):
            step = settle.small_step(point[axis], _BESIDE if xs[axis] else -_FAR)
            sides: list[Real] = [
                self._at(settle.moved(point, axis, s), axis) for s in (-step, step)
            ]
            # At an end of the domain, or where the slope is vertical, there is no derivative.
            if not all(side is not None and mpmath.isfinite(side) for side in sides):
                return UNDEFINED
            low, high = sorted(sides)
            if not xs[axis] and max(-low, high) > 2.0**200 and not any(xs):
                return UNDEFINED
            return ExactValue(low, high)
        slope = self._at(point, axis)
        return ExactValue.of(slope) if slope is not None and mpmath.isfinite(slope) else UNDEFINED

    def _may_be_kink(self, xs: Floats, axis: int) -> bool:
        x = xs[axis]
        is_round = abs(x) <= 32 and (2 * x).is_integer()
        is_tie = len(xs) == 2 and abs(xs[0]) == abs(xs[1])
        return is_round or is_tie or x in self.landmarks or x in self.domains[axis]


def _relative_signs(count: int) -> list[tuple[int, ...]]:
    return [(1, *rest) for rest in itertools.product((1, -1), repeat=count - 1)]


def _common(limits: Sequence[Real | None]) -> ExactValue | None:
    """The limit that all paths share, if they do."""
    if not limits or any(found is None or mpmath.isnan(found) for found in limits):
        return None
    if len({float(found) for found in limits}) > 1:  # type: ignore[arg-type]
        return None
    exact_values = [ExactValue.of(found) for found in limits]
    same_sign = len({exact_value.zero_sign for exact_value in exact_values}) == 1
    return exact_values[0] if same_sign else replace(exact_values[0], zero_sign=0)


@lru_cache(maxsize=2**12)
def _size(terms: Formula, xs: Floats) -> Real:
    try:
        with mpmath.workprec(settle.PRECISION):
            size = abs(terms(*map(mpmath.mpf, xs)))
    except (ArithmeticError, ValueError):
        return 0
    return size if mpmath.isfinite(size) else 0


_settled = lru_cache(maxsize=2**12)(settle.settled)


@lru_cache(maxsize=2**15)
def _remembered(function: Function, packed: bytes, axis: int | None) -> ExactValue:
    xs = struct.unpack(f"{len(packed) // 8}d", packed)
    with mpmath.workprec(settle.PRECISION):
        try:
            return function._value(xs) if axis is None else function._slope(xs, axis)
        except OutOfReach:
            return UNDEFINED
