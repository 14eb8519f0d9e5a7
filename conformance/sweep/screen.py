"""A fast stand-in for mpmath on float32 inputs: polynomials fitted to the spec's own function.

The inputs of a binade are evenly spaced. A stretch of them gets a Chebyshev interpolant in float64,
which is then held to mpmath at other inputs. A stretch that does not fit is halved, until it is
short enough to leave to mpmath.
"""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev

from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.sweep.grid import Grid
from opcheck.conformance.sweep.reference import Reference

TOLERANCE = 2.0**-12
"""The most that a fit may be off, in ULPs."""

_DEGREE = 16
_CHECKS = 8
_SHORTEST = 128
_ROW = 256
# Rounding in float64, as a share of the largest value.
_NOISE = 2.0**-48


class Curve:
    """A Chebyshev series at `count` even steps from -1 to 1.

    It is re-expanded about the middle of each row of steps, where three or four terms are enough.
    Many rows are then one matrix product, which costs under a nanosecond for each value.
    """

    def __init__(self, series: Array, count: int, negligible: float) -> None:
        self._width = _ROW if count >= 64 * _ROW else 1
        self._series, self._step = series, 2 / (count - 1)
        step = self._step
        offsets = (np.arange(self._width) - (self._width - 1) / 2) * step
        taylor = [series]
        while len(taylor) <= _DEGREE:
            term = np.append(chebyshev.chebder(taylor[-1]), 0) / len(taylor)
            if np.abs(term).sum() * offsets[-1] ** len(taylor) <= negligible:
                break
            taylor.append(term)
        middles = np.arange(0, count, self._width) * step - 1 + offsets[-1]
        self._rows = chebyshev.chebvander(middles, _DEGREE) @ np.transpose(taylor)
        self._powers = offsets ** np.arange(len(taylor))[:, None]

    def values(self, start: int, count: int) -> Array:
        first, skip = divmod(start, self._width)
        rows = self._rows[first : (start + count - 1) // self._width + 1]
        values: Array = (rows @ self._powers).ravel()[skip : skip + count]
        return values

    def between(self, steps: Array) -> Array:
        """The values at fractional steps. This is fifty times slower."""
        return np.asarray(chebyshev.chebval(steps * self._step - 1, self._series))


@dataclass(frozen=True)
class Fitted:
    span: range
    value: Curve
    size: Curve | None
    """The size whose ULP is the unit of error, where that is not the value's."""
    error: float
    """How far off either curve may be."""
    unit: float | None
    """The ULP, if it was the same wherever mpmath was asked."""
    sign: float | None
    """Likewise the sign, which the curve cannot tell where it underflows."""


@dataclass(frozen=True)
class Constant:
    span: range
    value: float | None
    """NaN or an infinity; or None where any result is right."""


@dataclass(frozen=True)
class Unfitted:
    span: range


Piece = Fitted | Constant | Unfitted


def pieces(reference: Reference, grid: Grid, span: range, avoid: Sequence[int]) -> Iterator[Piece]:
    """Covers a span within one binade. No fit passes through an input in `avoid`."""
    if len(span) <= _SHORTEST:
        if span:
            yield Unfitted(span)
        return
    skip = next((ordinal for ordinal in avoid if ordinal in span), None)
    if skip is not None:
        at = skip - span.start
        parts = [span[:at], span[at : at + 1], span[at + 1 :]]
    elif piece := _fit(reference, grid, span):
        yield piece
        return
    else:
        parts = [span[: len(span) // 2], span[len(span) // 2 :]]
    for part in parts:
        yield from pieces(reference, grid, part, avoid)


def _fit(reference: Reference, grid: Grid, span: range) -> Piece | None:
    def exact(steps: Sequence[int]) -> Array:
        """A row of values and a row of sizes."""
        return np.transpose([reference.exact(x) for x in grid.floats(span[i] for i in steps)])

    last = len(span) - 1
    # Both ends are nodes, so a function that jumps or leaves its domain in the span shows it.
    nodes = np.rint((1 - np.cos(np.linspace(0, math.pi, _DEGREE + 1))) * last / 2).astype(int)
    draw = random.Random(span.start)
    checks = [int((k + draw.random()) * last / _CHECKS) for k in range(_CHECKS)]

    at_nodes = exact(nodes.tolist())
    if _constant(grid, span, at_nodes):
        return _constant(grid, span, np.hstack([at_nodes, exact(checks)]))
    if not np.isfinite(at_nodes).all():
        return None

    values, sizes = at_nodes
    has_size = not np.array_equal(np.abs(values), sizes)
    through_zero = not has_size and values.min() < 0 < values.max()
    units = reference.ulp(sizes)
    allowed = TOLERANCE * (reference.ulp(0.0) if through_zero else units.min())
    curve_count = 2 if has_size else 1
    series = np.linalg.solve(chebyshev.chebvander(nodes * 2 / last - 1, _DEGREE), at_nodes.T).T
    noise = _NOISE * np.abs(at_nodes).max()
    error = noise + 4 * np.abs(series[:curve_count, -2:]).sum()
    if not error <= allowed:
        return None

    curves = [Curve(row, len(span), error / 4) for row in series[:curve_count]]
    at_checks = exact(checks)
    if not has_size and not np.array_equal(np.abs(at_checks[0]), at_checks[1]):
        return None
    screened = [[curve.values(step, 1)[0] for step in checks] for curve in curves]
    error += 4 * np.abs(screened - at_checks[:curve_count]).max()
    if not error <= allowed:
        return None
    signs = np.copysign(1, [*values, *at_checks[0]])
    return Fitted(
        span,
        value=curves[0],
        size=curves[1] if has_size else None,
        error=float(error),
        unit=float(units[0]) if np.ptp(units) == 0 else None,
        sign=float(signs[0]) if np.ptp(signs) == 0 else None,
    )


def _constant(grid: Grid, span: range, exact: Array) -> Constant | None:
    values, sizes = exact
    if np.isnan(sizes).all():
        return Constant(span, math.nan)
    if np.isnan(values).all() and not sizes.any():
        return Constant(span, None)
    for sign in (1, -1):
        if (sign * values > 4 * grid.limits.max).all():
            return Constant(span, sign * math.inf)
    return None
