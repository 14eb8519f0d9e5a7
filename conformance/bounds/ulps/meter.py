"""The error of one entry of a result or a gradient, in units in the last place."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import mpmath

from opcheck.conformance.bounds.ulps.function import ExactValue, Floats, Function
from opcheck.conformance.bounds.ulps.settle import PRECISION, Real
from opcheck.conformance.model import Dtype, UsageError

INPUT_SHIFT = 2  # In eps: four roundings of the argument, as in x·x/2 or x/√2, before the core.
_GRADIENT_ROUNDINGS = 4


@dataclass(frozen=True, kw_only=True)
class Ulps:
    """The bounds of an elementwise operator. Those of its gradient follow from them."""

    standard: float = 32
    tight: float = 1
    half: float = 2
    """The standard bound in 16-bit dtypes, which a sound kernel computes in float32."""
    conditioned: bool = True
    """Whether the standard bound allows an error that a slightly different input would explain,
    as near a zero or a pole, and any subnormal or zero where normal inputs underflow."""

    def __post_init__(self) -> None:
        for name in ("standard", "tight", "half"):
            bound = getattr(self, name)
            if not isinstance(bound, int | float) or not 0 <= bound < math.inf:
                raise UsageError(f"Ulps({name}=...) takes a finite number from 0 on, not {bound!r}")


@cache
def overflow_threshold(dtype: str) -> Real:
    """The least number that rounds to infinity."""
    largest = Dtype.of(dtype).max
    return mpmath.fadd(largest, ulp(largest, dtype) / 2, exact=True)


def ulp(size: Real, dtype: str) -> float:
    """The spacing of the dtype's numbers at this size, which may lie beyond its range."""
    facts = Dtype.of(dtype)
    frexp = math.frexp if isinstance(size, float) else mpmath.frexp
    _, exponent = frexp(min(max(abs(size), facts.tiny), facts.max))
    return math.ldexp(1, exponent - facts.precision)


@dataclass(frozen=True)
class Term:
    """One input's part in an entry. Only the gradient of a broadcast argument has several."""

    xs: Floats
    weight: float = 1.0


@dataclass(frozen=True)
class UlpMeter:
    """Measures the value, or the gradient along `axis`, in one dtype at one setting of bounds."""

    function: Function
    ulps: Ulps
    dtype: str
    bounds: str
    axis: int | None = None

    def bound(self, shares: int = 1) -> float:
        if self.bounds == "tight":
            bound = self.ulps.tight * (1 if self.axis is None else 4)
            return bound + (4 if shares > 1 else 0)  # 2 eps, as for sums.
        is_half = Dtype.of(self.dtype).precision < 24
        bound = max(self.ulps.half, self.ulps.tight) if is_half else self.ulps.standard
        if self.axis is None:
            return bound
        # One ULP of a factor is up to two ULPs of the product.
        return 2 * bound + _GRADIENT_ROUNDINGS + max(shares - 1, 0)

    def exact_value(self, xs: Floats) -> ExactValue:
        return self.function.exact_value(xs, self.axis)

    def size(self, xs: Floats) -> Real:
        """The number whose ULP is the unit at this input, for a cotangent of 1."""
        exact_value = self.exact_value(xs)
        size = max(abs(exact_value.low), abs(exact_value.high))
        if self._counts_terms(xs):
            return max(size, self.function.size_of_terms(xs, self.axis))
        return size

    def _counts_terms(self, xs: Floats) -> bool:
        if self.bounds == "standard":
            return True
        return self.axis is not None and self.function.is_near_turning_point(xs)

    def error_at(self, x: float, got: float) -> float:
        """For a unary operator and a cotangent of 1: the error, or inf for a wrong sign of zero."""
        shares = [Term((x,))]
        return math.inf if self.has_wrong_zero(shares, got) else self.error(shares, got)

    def has_wrong_zero(self, shares: Sequence[Term], got: float) -> bool:
        if got != 0 or self.bounds != "tight" or self.axis is not None:
            return False
        return self.exact_value(shares[0].xs).zero_sign * math.copysign(1, got) < 0

    def exact(self, shares: Sequence[Term]) -> float:
        """For a message."""
        with mpmath.workprec(PRECISION):
            total = sum(self.exact_value(share.xs).value * share.weight for share in shares)
            if abs(total) >= overflow_threshold(self.dtype):
                total *= mpmath.inf
        return float(total)

    def error(self, shares: Sequence[Term], got: float) -> float:
        """inf for a wrong NaN or infinity; 0 where any result is right."""
        exact_values = [self.exact_value(share.xs) for share in shares]
        if any(exact_value.demand == "nothing" for exact_value in exact_values):
            return 0.0
        is_limit = any(math.isinf(x) for share in shares for x in share.xs)
        if is_limit and self.axis is not None and self.bounds == "standard":
            return 0.0  # The usual formulas meet inf − inf there, and no derivative is defined.
        if shares and self._is_gate_lost(shares[0], got):
            return 0.0
        if (
            len(shares) == 1
            and (error := self._plain_error(exact_values[0], shares[0], got)) is not None
        ):
            return error
        with mpmath.workprec(PRECISION):
            if all(exact_value.is_finite for exact_value in exact_values):
                return self._finite_error(shares, exact_values, got)
        if exact_values[0].demand == "not finite":
            return math.inf if math.isfinite(got) else 0.0
        exact = self.exact(shares)
        return 0.0 if got == exact or (math.isnan(got) and math.isnan(exact)) else math.inf

    def _is_gate_lost(self, share: Term, got: float) -> bool:
        """x·gate(x) is NaN at −∞, and has no digits left where the gate underflows.

        A gate that is halved after the product overflows with it, in the last binade.
        """
        x, tiny = share.xs[0], Dtype.of(self.dtype).tiny
        if not (self.function.gated and self.bounds == "standard"):
            return False
        if not x < -1:
            return self.axis is None and x > Dtype.of(self.dtype).max / 2 and not got < math.inf
        if math.isinf(x):
            return math.isnan(got)
        most = 2 * tiny * -x
        return abs(got) <= most and bool(abs(self.exact_value(share.xs).value) <= most)

    def _plain_error(self, exact_value: ExactValue, share: Term, got: float) -> float | None:
        """The error in float64 arithmetic, which settles most entries; None where it does not."""
        facts = Dtype.of(self.dtype)
        if (
            exact_value.parts is None
            or abs(exact_value.parts[0]) >= facts.max
            or not math.isfinite(got)
        ):
            return None
        head, tail = (
            part * share.weight for part in exact_value.parts
        )  # The first product is exact.
        distance, total = abs(got - head - tail), head + tail
        # The sum may have rounded up to a power of two, where the unit is twice as large.
        is_rounded_up = (head - total + tail) * math.copysign(1, total) < 0
        size = abs(math.nextafter(total, 0) if is_rounded_up else total)
        if (error := distance / ulp(size, self.dtype)) <= min(self.bound(), 1):
            return error
        if self._counts_terms(share.xs):
            terms = float(self.function.size_of_terms(share.xs, self.axis)) * abs(share.weight)
            if terms > facts.max:
                return None
            error = distance / ulp(max(size, terms), self.dtype)
        may_be_excused = self.bounds == "standard" and self.ulps.conditioned
        return None if may_be_excused and error > self.bound() else error

    def _finite_error(
        self, shares: Sequence[Term], exact_values: Sequence[ExactValue], got: float
    ) -> float:
        if math.isnan(got):
            return math.inf
        bound = self.bound(len(shares))
        ranges = [[exact_value.low, exact_value.high] for exact_value in exact_values]
        if self.axis is None and not self.ulps.conditioned:
            overflows = abs(exact_values[0].value) >= overflow_threshold(self.dtype)
            if overflows or math.isinf(got):
                return 0.0 if got == self.exact(shares) else math.inf
        if math.isinf(got):
            unit = ulp(Dtype.of(self.dtype).max, self.dtype)
        else:
            size = sum(self.size(share.xs) * abs(share.weight) for share in shares)
            unit = ulp(size, self.dtype) * max(size / Dtype.of(self.dtype).max, 1)
        error = self._distance(shares, ranges, got) / unit
        if error > bound and self.bounds == "standard" and self.ulps.conditioned:
            wider = [[*r, *self._excused(s.xs, r[0])] for s, r in zip(shares, ranges, strict=True)]
            excess = self._distance(shares, wider, got) / unit
            error = excess if excess <= bound else error
        return math.inf if math.isinf(got) and error > bound else float(error)

    def _excused(self, xs: Floats, value: Real) -> list[Real]:
        """What else a sound kernel may take the exact value to be."""
        facts = Dtype.of(self.dtype)
        shifts = tuple(INPUT_SHIFT * facts.eps * max(abs(x), facts.tiny) if x else 0 for x in xs)
        values = list(self.function.values_around(xs, self.axis, shifts))
        if len(xs) == 2 and self.axis is not None and abs(value) < facts.max:
            # A gradient like x/hypot reuses the result, and inherits its overflow or lost digits.
            result = abs(self.function.exact_value(xs).value)
            if result > facts.max or (0 < result < facts.tiny and max(map(abs, xs)) < facts.tiny):
                values += [-facts.max, facts.max]
        # Just above the least normal number, a step on the way is already below it.
        if abs(value) < 2 * facts.tiny and not any(0 < abs(x) < facts.tiny for x in xs):
            values += [0, mpmath.sign(value) * facts.tiny]
        return values

    def _distance(
        self, shares: Sequence[Term], ranges: Sequence[Sequence[Real]], got: float
    ) -> Real:
        """From the result to the nearest weighted sum of one value out of each range."""
        if math.isinf(got):
            # A derivative may overflow before the cotangent has scaled it back into range.
            weights = [math.copysign(max(abs(s.weight), 1), s.weight * got) for s in shares]
            reach = sum(max(v * w for v in r) for r, w in zip(ranges, weights, strict=True))
            return max(overflow_threshold(self.dtype) - reach, 0)
        scaled = [[v * s.weight for v in r] for r, s in zip(ranges, shares, strict=True)]
        low, high = sum(map(min, scaled)), sum(map(max, scaled))
        return low - got if got < low else max(got - high, 0)
