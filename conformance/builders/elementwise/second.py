"""The second derivatives of an elementwise function, and the error allowed in them."""

import math
from functools import lru_cache
from typing import Any

import mpmath
import numpy as np

from opcheck.conformance.builders.elementwise import settle
from opcheck.conformance.builders.elementwise.function import Floats, Function
from opcheck.conformance.model import Case, Expected
from opcheck.conformance.numerics.dtypes import Array, limits
from opcheck.conformance.numerics.error_model import unit

_UNITS, _UNITS_IN_16_BITS = 128, 16
_HEADROOM = 1024  # Nearer to the end of the dtype's range, a term of the usual formula overflows.
_STEP = -32  # A binary exponent. First derivatives may be known to no more than 96 bits.
_FREE = (0.0, math.inf)


@lru_cache(maxsize=2**14)
def _entry(
    function: Function, xs: Floats, axes: tuple[int, int], dtype: str
) -> tuple[float, float]:
    """One second partial derivative, and how far off it may be."""
    facts = limits(dtype)
    lower = [function.exact_value(xs, axis) for axis in (None, *range(len(xs)))]
    if not all(map(math.isfinite, xs)) or not all(one.is_finite for one in lower):
        return _FREE
    if any(one.high - one.low > 2.0**-40 for one in lower):
        return _FREE  # A kink.
    along = axes[1]
    step = settle.small_step(mpmath.mpf(max(abs(xs[along]), facts.tiny)), _STEP)

    def beside(*signs: int) -> Any:
        """The difference quotient two roundings away from the input."""
        shifts = (2 * facts.eps * max(abs(x), facts.tiny) * signs[i] for i, x in enumerate(xs))
        point = tuple(mpmath.fadd(x, by, exact=True) for x, by in zip(xs, shifts, strict=True))
        sides = [settle.moved(point, along, by) for by in (step, -step)]
        if not all(map(function.contains, sides)):
            return None
        up, down = (settle.settled(function.derivatives[axes[0]], side) for side in sides)
        return None if up is None or down is None else (up - down) / (2 * step)

    try:
        with mpmath.workprec(settle.PRECISION):
            ends = [beside(sign, -sign) for sign in (1, -1)]
    except settle.OutOfReach:
        return _FREE
    if any(end is None for end in ends):
        return _FREE
    low, high = sorted(map(float, ends))
    value, slopes = abs(float(lower[0].value)), sum(abs(float(one.value)) for one in lower[1:])
    # What the usual formulas add up: the function, its slopes, and those over the argument.
    nearest = max(min(map(abs, xs)), facts.tiny)
    terms = abs(low) + abs(high) + value + slopes * (1 + (nearest > facts.eps) / nearest)
    terms += sum(float(function.size_of_terms(xs, axis)) for axis in range(len(xs)))
    if not terms < facts.max / _HEADROOM or max(map(abs, xs)) * facts.eps > 0.25 < high - low:
        return _FREE
    units = _UNITS if facts.precision >= 24 else _UNITS_IN_16_BITS
    doubt = 2 * (high - low) + min(float(slopes * 2.0**-90 / step), facts.max)
    return (low + high) / 2, units * unit(dtype) * terms + doubt + 4 * facts.tiny


def _summed_to(entries: Array, shape: tuple[int, ...]) -> Array:
    padded = (1,) * (entries.ndim - len(shape)) + shape
    axes = tuple(axis for axis, length in enumerate(padded) if length != entries.shape[axis])
    return np.asarray(entries.sum(axes)).reshape(shape)


def reference(
    function: Function, arguments: tuple[str, ...], case: Case, weights: tuple[Any, ...]
) -> list[Expected]:
    dtype, count = case.arrays[0].dtype.name, len(arguments)
    wide = np.broadcast_arrays(*(x.astype(np.float64) for x in (*case.arrays, *weights)))
    cotangent, directions = wide[count], wide[count + 1 :]
    points = [tuple(row) for row in np.stack(wide[:count], -1).reshape(-1, count).tolist()]
    found = []
    for axis, (name, x) in enumerate(zip(arguments, case.arrays, strict=True)):
        exact, allowed = np.zeros((2, *cotangent.shape))
        for other, direction in enumerate(directions):
            axes = (min(axis, other), max(axis, other))
            table = np.array([_entry(function, xs, axes, dtype) for xs in points])
            values, errors = (column.reshape(cotangent.shape) for column in table.T)
            exact = exact + values * direction * cotangent
            allowed = allowed + errors * np.abs(direction * cotangent)
        exact, allowed = _summed_to(exact, x.shape), _summed_to(allowed, x.shape)
        what = f"second derivative of {name}"
        found.append(Expected.within(what, exact, allowed, lenient=np.isinf(allowed)))
    return found
