"""The second derivatives of an elementwise function, and the error allowed in them."""

import math
from functools import lru_cache
from typing import Any

import mpmath
import numpy as np

from opcheck.conformance.bounds.rounding.variances import unit
from opcheck.conformance.bounds.ulps import settle
from opcheck.conformance.bounds.ulps.function import Floats, Function
from opcheck.conformance.model import Case, Dtype, Expected
from opcheck.conformance.model.arrays.entries import Array

_UNITS, _UNITS_IN_16_BITS = 128, 16
_HEADROOM = 1024  # Nearer to the end of the dtype's range, a term of the usual formula overflows.
_STEP = -32  # A binary exponent. First derivatives may be known to no more than 96 bits.
_FREE = (0.0, math.inf)


@lru_cache(maxsize=2**14)
def _entry(
    function: Function, xs: Floats, axes: tuple[int, int], dtype: str
) -> tuple[float, float]:
    """One second partial derivative, and how far off it may be."""
    facts = Dtype.of(dtype)
    lower = [function.exact_value(xs, axis) for axis in (None, *range(len(xs)))]
    if not all(map(math.isfinite, xs)) or not all(one.is_finite for one in lower):
        return _FREE
    if any(one.high - one.low > 2.0**-40 for one in lower):
        return _FREE  # A kink.
    along = axes[1]
    step = settle.small_step(mpmath.mpf(max(abs(xs[along]), facts.tiny)), _STEP)

    def quotient(sign: int, reach: Any) -> float | None:
        """The difference quotient at the input, or two roundings to one side of it."""
        shifts = (
            2 * facts.eps * max(abs(x), facts.tiny) * sign * (-1) ** i for i, x in enumerate(xs)
        )
        point = tuple(mpmath.fadd(x, by, exact=True) for x, by in zip(xs, shifts, strict=True))
        sides = [settle.moved(point, along, by) for by in (reach, -reach)]
        if not all(map(function.contains, sides)):
            return None
        up, down = (settle.settled(function.derivatives[axes[0]], side) for side in sides)
        return None if up is None or down is None else float((up - down) / (2 * reach))

    try:
        with mpmath.workprec(settle.PRECISION):
            found = [quotient(0, 2 * step), *(quotient(sign, step) for sign in (0, 1, -1))]
    except settle.OutOfReach:
        return _FREE
    if len(known := [one for one in found if one is not None]) < len(found):
        return _FREE
    coarse, exact, *_ = known
    low, high = min(known), max(known)
    value, slopes = abs(float(lower[0].value)), sum(abs(float(one.value)) for one in lower[1:])
    # What the usual formulas add up: the function, its slopes, and those over the argument.
    nearest = max(min(map(abs, xs)), facts.tiny)
    terms = abs(low) + abs(high) + value + slopes * (1 + (nearest > facts.eps) / nearest)
    terms += sum(float(function.size_of_terms(xs, axis)) for axis in range(len(xs)))
    if not terms < facts.max / _HEADROOM or max(map(abs, xs)) * facts.eps > 0.25 < high - low:
        return _FREE
    units = _UNITS if facts.precision >= 24 else _UNITS_IN_16_BITS
    noise = min(float(slopes * 2.0**-90 / step), facts.max)
    if abs(coarse - exact) > abs(exact) / 16 + noise:
        return _FREE  # A float64 can lie nearer to a kink or a pole than the step.
    return exact, units * unit(dtype) * terms + 2 * (high - low) + noise + 4 * facts.tiny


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
