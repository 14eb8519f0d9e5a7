"""Numbers the values of a float dtype in ascending order.

+0 has ordinal 0 and -0 has -1, so neighbours differ by 1 and each binade starts at a multiple of
its size. The NaNs follow far above +inf, so that no failing range takes in both kinds.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np

from opcheck.conformance.model import Dtype, UsageError
from opcheck.conformance.model.arrays.entries import Array


class Grid:
    def __init__(self, dtype: str) -> None:
        self.dtype = np.dtype(dtype)
        self.limits = Dtype.of(dtype)
        self._unsigned = np.dtype(f"u{self.dtype.itemsize}")
        self._sign = 1 << (8 * self.dtype.itemsize - 1)
        self.binade = 1 << (self.limits.precision - 1)
        self.infinity = self._sign - self.binade
        self.numbers = range(-1 - self.infinity, self.infinity + 1)
        first, count = 8 * self._sign, self.binade - 1
        self.nans = (range(first, first + count), range(first + count, first + 2 * count))

    def _bits(self, ordinal: int) -> int:
        for sign, nans in zip((0, self._sign), self.nans, strict=True):
            if ordinal in nans:
                return sign + self.infinity + 1 + ordinal - nans.start
        return ordinal if ordinal >= 0 else self._sign - 1 - ordinal

    def values(self, ordinals: Iterable[int]) -> Array:
        """A range must lie on one side of zero, or among the NaNs of one sign."""
        if not isinstance(ordinals, range):
            return np.array([self._bits(o) for o in ordinals], self._unsigned).view(self.dtype)
        steps = np.arange(size(ordinals), dtype=self._unsigned)
        first = self._unsigned.type(self._bits(ordinals.start))
        (np.subtract if ordinals.start < 0 else np.add)(first, steps, out=steps)
        return steps.view(self.dtype)

    def floats(self, ordinals: Iterable[int]) -> list[float]:
        return list(widened(self.values(ordinals)).tolist())

    def value(self, ordinal: int) -> float:
        return self.floats([ordinal])[0]

    def nearest(self, x: float) -> int:
        with np.errstate(all="ignore"):
            bits = int(np.array(x).astype(self.dtype).view(self._unsigned))
        return bits if bits < self._sign else self._sign - 1 - bits

    def between(self, low: float, high: float) -> range:
        """The inputs with low <= x <= high. Both zeros equal zero."""
        first, last = self.nearest(low), self.nearest(high)
        first += self.value(first) < low
        last -= self.value(last) > high
        first -= first == 0 and low <= 0
        last += last == -1 and high >= 0
        if first > last:
            raise UsageError(
                f"no {self.dtype.name} value lies from {low!r} to {high!r}; "
                f"the nearest is {self.value(self.nearest(low))!r}"
            )
        return range(first, last + 1)


@cache
def grid_of(dtype: str) -> Grid:
    return Grid(dtype)


def widened(array: Array) -> Array:
    with np.errstate(invalid="ignore"):  # A signalling NaN is an input like any other.
        return array.astype(np.float64)


def size(span: range) -> int:
    """`len`, which overflows on the ordinals of float64."""
    return span.stop - span.start


def cut(span: range, width: int) -> Iterator[range]:
    """The span, cut at every multiple of `width`."""
    for start in range(span.start - span.start % width, span.stop, width):
        yield range(max(start, span.start), min(start + width, span.stop))


def parse_interval(text: str) -> tuple[float, float]:
    """LOW:HIGH in decimal or hexadecimal. An end that is left out is infinite."""
    try:
        first, last = text.split(":")
        low, high = _number(first, -math.inf), _number(last, math.inf)
    except (ValueError, OverflowError):
        raise UsageError(f"a range is LOW:HIGH, such as -2:1e3, not '{text}'") from None
    if not low <= high:
        raise UsageError(f"the range '{text}' is empty: it needs numbers with LOW <= HIGH")
    return low, high


def _number(text: str, default: float) -> float:
    if not text.strip():
        return default
    return float.fromhex(text) if "0x" in text.lower() else float(text)
