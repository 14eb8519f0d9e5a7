"""Sets of input values that aim at where kernels break. All are float64, and none uses libm."""

import math

import mpmath
import numpy as np
from numpy.typing import ArrayLike

from opcheck.conformance.bounds.ulps.function import Interval
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model.arrays.entries import Array, from_ordinals, ordinals

# Where Cephes, fdlibm, Boost and Abramowitz and Stegun change their method, and round numbers.
BRANCH_POINTS = (
    *(0.125, 0.25, 0.5, 0.75, 0.84375, 1, 1.25, 1.5, 2, 3, 3.75, 4, 5, 6, 7.75, 8, 10, 12, 15),
    *(16, 20, 25, 30, 32, 50, 64, 100, 500),
)


def both_signs(sizes: ArrayLike) -> Array:
    sizes = np.ravel(np.asarray(sizes, np.float64))
    return np.stack([sizes, -sizes], axis=-1).ravel()


def spread(draw: Draw, count: int, domain: Interval, reach: float, start: float = 0.0) -> Array:
    """One value in each of `count` equal parts of what the domain has from `start` to `reach`
    away from its point nearest to 0, so that no stretch of it goes untried."""
    low, high = domain
    centre = min(max(0.0, low), high)
    sides = [(sign, min(reach, room)) for sign, room in ((1, high - centre), (-1, centre - low))]
    sides = [(sign, end) for sign, end in sides if end > start]
    parts = [np.empty(0)]
    for sign, end in sides:
        steps = count // len(sides)
        shares = (np.arange(steps) + draw.uniform(steps, 0, 1)) / steps
        parts.append(centre + sign * (start + (end - start) * shares))
    return np.concatenate(parts)


def binades(draw: Draw, every_within: int, beyond: int) -> Array:
    """Positive normal values: one in each binade near 1, and `beyond` more towards either end."""
    lowest, highest = (math.frexp(x)[1] - 1 for x in (draw.limits.tiny, draw.limits.max))
    exponents = set(range(max(lowest, -every_within), min(highest, every_within) + 1))
    for end in (lowest, highest):
        if abs(end) > every_within:
            shares = (np.arange(beyond) + draw.uniform(beyond, 0, 1)) / beyond
            far = every_within + (shares * (abs(end) - every_within)).astype(np.int64)
            exponents |= {end, *(np.sign(end) * far).tolist()}
    significands = draw.uniform(len(exponents), 1, 2 - draw.limits.eps)
    return np.ldexp(significands, sorted(exponents))


def neighbours(centres: ArrayLike, dtype: str, reach: int = 1) -> Array:
    offsets = np.arange(-reach, reach + 1)
    return from_ordinals(ordinals(centres, dtype).reshape(-1, 1) + offsets, dtype).ravel()


def crowd(draw: Draw, centre: float) -> Array:
    """The nearest values on both sides, then ever further ones up to a quarter away."""
    bits = draw.limits.precision
    exponents = sorted({*range(2, 9), *range(9, bits, max(bits // 8, 1))})
    offsets = both_signs(np.ldexp(draw.uniform(len(exponents), 0.5, 1), np.negative(exponents)))
    if not centre:
        return offsets
    with np.errstate(over="ignore"):
        further = np.clip(centre + centre * offsets, -draw.limits.max, draw.limits.max)
    return np.concatenate([neighbours(centre, draw.dtype, 2), further])


def subnormals(draw: Draw) -> Array:
    facts = draw.limits
    exponents = np.arange(0, facts.precision - 1, max(facts.precision // 12, 1))
    inner = np.ldexp(facts.tiny * draw.uniform(len(exponents), 0.5, 1), -exponents)
    ends = [facts.smallest_subnormal * n for n in (1, 2, 3)]
    return both_signs([*ends, *inner, facts.tiny - facts.smallest_subnormal])


def _log(x: float) -> float:
    with mpmath.workprec(80):
        return float(mpmath.log(x))


def inner_overflows(draw: Draw) -> list[float]:
    """Where a step of a formula overflows or underflows: exp(x), exp(2x), exp(x²), x² and 2x."""
    facts = draw.limits
    logs = [_log(facts.max), -_log(facts.tiny)]
    squares = [math.sqrt(facts.max), math.sqrt(facts.tiny)]
    return [*logs, logs[0] / 2, math.sqrt(logs[0]), *squares, facts.max / 2]


def absorptions(draw: Draw) -> list[float]:
    """Where x, x² or exp(−x) is lost beside 1, so that a kernel takes a short cut or should."""
    eps = draw.limits.eps
    return [eps, math.sqrt(eps), 1 / math.sqrt(eps), 1 / eps, -_log(eps), -_log(eps) / 2]
