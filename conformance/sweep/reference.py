"""An elementwise spec, one input at a time. It measures as `run` does."""

import math
from typing import Any

import mpmath
import numpy as np

from opcheck.conformance.bounds.ulps.meter import INPUT_SHIFT
from opcheck.conformance.model import Dtype, Spec, UsageError, spec_error
from opcheck.conformance.specs.elementwise.builder import ElementwiseSpec
from opcheck.conformance.sweep.tally import UNSUPPORTED

_EXPONENT_BITS = 0x7FF << 52


class Reference:
    def __init__(
        self, spec: Spec, dtype: str, check: str, bounds: str, skips_subnormals: bool = False
    ) -> None:
        if not isinstance(spec, ElementwiseSpec) or len(spec.arguments) != 1:
            raise UsageError(
                f"only elementwise operators of one array can be swept: {spec.signature}"
            )
        if check == "invalid":
            raise UsageError("a sweep checks forward or grad")
        if check == "grad" and spec.gradient is None:
            raise UsageError(f"{spec.name} has no gradient")
        self._spec, self._ruler, self._limits = (
            spec,
            spec.meter(check, dtype, bounds),
            Dtype.of(dtype),
        )
        self.bound = float(self._ruler.bound())
        self.skips_subnormals = skips_subnormals
        self.signs_zeros = bounds == "tight" and check == "forward"
        # The bound may excuse the result for an input that is off by this share.
        is_conditioned = bounds == "standard" and spec.ulps.conditioned
        self.input_shift = INPUT_SHIFT * self._limits.eps if is_conditioned else 0.0
        marks = (*spec.function.landmarks, *spec.function.domains[0])
        self.landmarks = tuple(mark for mark in marks if math.isfinite(mark))

    def exact(self, x: float) -> tuple[float, float]:
        """The exact result, and the size whose ULP is the unit of error.

        Both are NaN where the result is. NaN has size 0 where any result is right, and an infinite
        size at a pole or a kink, where several are.
        """
        try:
            exact_value = self._ruler.exact_value((x,))
            if exact_value.demand == "nothing":
                return math.nan, 0.0
            if exact_value.demand != "value" or exact_value.low < exact_value.high:
                return math.nan, math.inf
            value = float(exact_value.low) or math.copysign(0.0, exact_value.zero_sign)
            return value, float(self._ruler.size((x,))) if exact_value.is_finite else abs(value)
        except Exception as error:
            raise spec_error(self._spec.name, f"at x = {x!r}", error) from error

    def is_undefined(self, x: float) -> bool:
        return self._ruler.exact_value((x,)).demand == "nothing"

    def error(self, x: float, got: float) -> float:
        """In ULPs; infinite for a wrong NaN, infinity or sign of zero."""
        try:
            error = self._ruler.error_at(x, got)
        except Exception as raised:
            raise spec_error(self._spec.name, f"at x = {x!r}", raised) from raised
        if error <= self.bound and not self.skips_subnormals:
            return error
        facts, size = self._limits, abs(self._ruler.exact_value((x,)).low)
        is_subnormal = (
            0 < abs(x) < facts.tiny or facts.smallest_subnormal < 2 * size < 2 * facts.tiny
        )
        if self.skips_subnormals and is_subnormal:
            return UNSUPPORTED
        return math.inf if error > self.bound and size > facts.max else error

    def show(self, x: float) -> str:
        exact_value = self._ruler.exact_value((x,))
        if exact_value.demand != "value":
            return "undefined" if exact_value.demand == "nothing" else "not finite"
        return str(
            mpmath.nstr(
                exact_value.low if not exact_value.low < exact_value.high else exact_value.value, 20
            )
        )

    def ulp(self, size: Any) -> Any:
        """`ulps.ulp` for a float or an array. A negative size counts as zero."""
        facts = self._limits
        if isinstance(size, float):
            exponent = math.frexp(min(max(size, facts.tiny), facts.max))[1]
            return math.ldexp(1, exponent - facts.precision)
        bits = np.clip(size, facts.tiny, facts.max).view(np.int64) & _EXPONENT_BITS
        return bits.view(np.float64) * facts.eps
