"""Finds the inputs at which a unary function leaves the range of a dtype."""

import itertools
import math
from functools import cache

import mpmath

from opcheck.conformance.bounds.ulps.function import Floats, Function
from opcheck.conformance.bounds.ulps.meter import overflow_threshold
from opcheck.conformance.bounds.ulps.settle import Real
from opcheck.conformance.model import Dtype
from opcheck.conformance.model.arrays.entries import from_ordinals, ordinals

_MOST_CROSSINGS = 2  # For each sign. An oscillating function has no end of them.


def _probes(dtype: str) -> list[int]:
    facts = Dtype.of(dtype)
    powers = [*range(12), 16, 24, 32, 64, 120, 256, 512, 1000]
    # Not the powers themselves, where zeros and poles like to sit.
    sizes = [math.ldexp(1.37, sign * power) for power in powers for sign in (-1, 1)]
    inside = [size for size in sizes if facts.tiny < size < facts.max]
    return sorted({*ordinals([facts.smallest_subnormal, *inside, facts.max], dtype).tolist()})


def _crossings(function: Function, dtype: str, level: Real) -> Floats:
    """The last input before |f| passes `level`, going outwards from 0 on either side."""

    def is_above(ordinal: int) -> bool | None:
        exact_value = function.exact_value((float(from_ordinals(ordinal, dtype)),))
        if not (exact_value.is_finite and exact_value.value):
            return None
        with mpmath.workprec(53):  # Cases must not depend on the caller's precision.
            return bool(abs(exact_value.value) >= level)

    def bisect(inner: int, outer: int) -> int:
        side = is_above(inner)
        while abs(outer - inner) > 1:
            middle = (inner + outer) // 2
            inner, outer = (middle, outer) if is_above(middle) == side else (inner, middle)
        return inner

    found = []
    for sign in (1, -1):
        probes = [sign * probe for probe in _probes(dtype) if is_above(sign * probe) is not None]
        pairs = [(a, b) for a, b in itertools.pairwise(probes) if is_above(a) != is_above(b)]
        found += [bisect(*pair) for pair in pairs[:_MOST_CROSSINGS]]
    return tuple(float(from_ordinals(ordinal, dtype)) for ordinal in found)


@cache
def overflows(function: Function, dtype: str) -> Floats:
    return _crossings(function, dtype, overflow_threshold(dtype))


@cache
def underflows(function: Function, dtype: str) -> Floats:
    """Where results turn subnormal, and where they run out."""
    facts = Dtype.of(dtype)
    levels = (facts.tiny, facts.smallest_subnormal)
    return tuple(x for level in levels for x in _crossings(function, dtype, level))
