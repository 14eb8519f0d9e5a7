"""Compares one result over many calls of a kernel and as many runs of its formula.

Only the calls are taken to be independent, and never the entries. Each test sums a call up in one
number, and asks whether the kernel's numbers are larger than the formula's. The first calls choose
what to sum, and the others are tested. Rounding moves each of the formula's numbers as high as it
can, so a kernel that is within its bound for every draw tends no higher.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
import scipy

from opcheck.conformance.bounds.chance import tails
from opcheck.conformance.model.arrays.entries import Array

Kind: TypeAlias = Literal["same-draw", "frequency", "dependence"]
Test: TypeAlias = tuple[Kind, Array, Array, str]
"""The kernel's numbers, the formula's, and what it means if the kernel's are larger."""

_MOVE_ON = "It must advance its generator, or take an argument named seed"
_CHOOSING = 32  # Calls.
_MOST_TESTS = 64
_MOST_CELLS = 2**21  # Entries times values.
_DISTANCES = 2
_OFTEN = 0.6  # An entry that rounding leaves in doubt more often would only blur the others.
_NOISE = 2.0**-30  # What float64 leaves of a result that is zero in theory.
_SHARES = (2.0**-8, 2.0**-7, 2.0**-6, 2.0**-5, 2.0**-4, 2.0**-3, 2.0**-2, 2.0**-1, 1.0)


@dataclass(frozen=True)
class Sample:
    """One result of a formula, with a row of entries for each run."""

    shape: tuple[int, ...]
    is_integer: bool
    pilot: Array
    """Further runs, which set the scales."""
    exact: Array
    allowed: Array

    @cached_property
    def ranges(self) -> "_Ranges":
        return _Ranges(self)

    def fault(self, got: Array, chance: float) -> tuple[Kind, str] | None:
        """`got` has a row for each call. A sound kernel has a fault with at most this chance."""
        with np.errstate(all="ignore"):
            fault = _first(self._tests(got), chance)
            if fault and fault[0] == "frequency":  # Shared draws make frequencies stray too.
                return _first(self._of_dependence(got, own_centre=True), chance) or fault
            return fault

    def resolution(self, got: Array, chance: float) -> float | None:
        """The least share that fails, if taken off each number or if so many integers are zeros."""
        noise = 0 if self.is_integer else np.minimum(self.allowed, _NOISE)
        if not (np.abs(self.exact) > noise).any():
            return None
        order = np.random.default_rng(0).random(got.shape, np.float32) if self.is_integer else None
        low, high = 0, len(_SHARES)
        while low < high:
            share = _SHARES[middle := (low + high) // 2]
            wrong = got * (1 - share) if order is None else np.where(order < share, 0, got)
            with np.errstate(all="ignore"):
                fails = _first(self._of_frequencies(wrong), chance)
            low, high = (low, middle) if fails else (middle + 1, high)
        # Tokens show nothing if only zeros fail. For numbers, 1 would say that zeros pass.
        return math.inf if low >= len(_SHARES) - self.is_integer else min(_SHARES[low], 0.99)

    def _tests(self, got: Array) -> Iterator[Test]:
        is_same = ((got[::2] == got[1::2]) | np.isnan(got[::2])).all(1)
        gaps = np.abs(self.exact[::2] - self.exact[1::2])
        may_be = ~(gaps > self.allowed[::2] + self.allowed[1::2]).any(1)
        counts = f"{is_same.sum()} of {len(is_same)} pairs of calls in a row give the same values"
        yield (
            "same-draw",
            1.0 * is_same,
            1.0 * may_be,
            f"{counts}, and {may_be.sum()} of the formula's. {_MOVE_ON}",
        )
        yield from self._of_frequencies(got)
        yield from self._of_dependence(got)

    def _of_frequencies(self, got: Array) -> Iterator[Test]:
        if self.is_integer:
            values = np.union1d(self.pilot, np.union1d(self.exact[:_CHOOSING], got[:_CHOOSING]))
            if len(values) * got.shape[1] <= _MOST_CELLS:
                yield from _Values(self, values).tests(got)
        yield from self.ranges.tests(got)

    def _of_dependence(self, got: Array, own_centre: bool = False) -> Iterator[Test]:
        ranges = self.ranges
        centre = (ranges.of(self.pilot) >= _ABOVE).mean(0)
        low, high = (cells >= _ABOVE for cells in ranges.reach)
        is_used = (low != high)[:_CHOOSING].mean(0) <= _OFTEN
        doubts = ((low != high) & is_used).astype(np.float32)
        # Dropout moves an entry toward zero, and noise moves it up or down whatever its sign.
        for signs in (is_used * ranges.signs, is_used * 1.0):
            ours, theirs = (
                ((above - (above.mean(0) if own_centre else centre)) * signs).astype(np.float32)
                for above in (ranges.of(got) >= _ABOVE, low)
            )
            yield from _correlations(ours, theirs, doubts, self.shape, across_calls=False)
            yield from _correlations(ours, theirs, doubts, self.shape, across_calls=True)


def _first(tests: Iterator[Test], chance: float) -> tuple[Kind, str] | None:
    limit = math.log(chance / _MOST_TESTS)
    for number, (kind, ours, theirs, sentence) in enumerate(tests):
        assert number < _MOST_TESTS
        if np.median(ours) >= np.median(theirs) and tails.of_larger(ours, theirs) < limit:
            return kind, sentence
    return None


class _Cells:
    """Sorts each entry's values into a few cells, whose frequencies are then compared."""

    count: int

    def __init__(self, runs: Sample) -> None:
        self.runs = runs

    def of(self, values: Array) -> Array:
        raise NotImplementedError

    def words(self, entry: int, cell: int) -> str:
        raise NotImplementedError

    @property
    def reach(self) -> tuple[Array, Array]:
        """The first and the last cell that rounding may take each of the formula's entries to."""
        raise NotImplementedError

    def _places(self, cells: Array) -> Array:
        return np.asarray(cells + np.arange(cells.shape[1]) * self.count)

    def _tally(self, cells: Array) -> Array:
        return np.bincount(self._places(cells).ravel(), minlength=cells.shape[1] * self.count)

    def _poolings(self) -> Iterator[Array]:
        """For each cell of each entry, the number of the group with which it is counted."""
        size, pilot = self.runs.pilot.shape[1], self.of(self.runs.pilot)
        entries, cells = np.divmod(np.arange(size * self.count), self.count)
        width = math.prod(self.runs.shape[-1:])
        yield cells
        yield np.ceil(2 * np.log2(1 + self._tally(pilot))).astype(np.int64)
        yield entries * self.count + cells
        if 1 < width < size:
            yield entries % width * self.count + cells
            yield entries // width * self.count + cells

    def tests(self, got: Array) -> Iterator[Test]:
        cells, (low, high) = self.of(got), self.reach
        is_sure = low == high
        is_used = np.repeat(1 - is_sure[:_CHOOSING].mean(0) <= _OFTEN, self.count)
        ours, theirs = (self._tally(x[:_CHOOSING]) * is_used for x in (cells, self._exact_cells))
        own, first = (self._places(x[_CHOOSING:]) for x in (cells, low))
        calls, entries = np.nonzero(~is_sure[_CHOOSING:])
        spans = (high - low)[_CHOOSING:][calls, entries]
        unsure = first[calls, entries]
        for groups in self._poolings():
            a, b = (np.bincount(groups, x) for x in (ours, theirs))
            is_clear = (a - b) ** 2 > 12 * (a + b)
            for chosen in [
                (a - b) / (a + b + 2),
                *[is_clear * np.sign(a - b)] * bool(is_clear.any()),
            ]:
                weights = chosen[groups] * is_used
                top = weights.reshape(-1, self.count).max(1)[entries]
                most = np.where(spans > 1, top, np.maximum(weights[unsure], weights[unsure + 1]))
                more = np.bincount(calls, most - weights[unsure], len(own))
                group = int(np.argmax((a - b) ** 2 / (a + b + 1)))
                places = np.flatnonzero((groups == group) & is_used)
                sentence = self._sentence(places, a[group], b[group])
                yield "frequency", weights[own].sum(1), weights[first].sum(1) + more, sentence

    @cached_property
    def _exact_cells(self) -> Array:
        return self.of(self.runs.exact[:_CHOOSING])

    def _sentence(self, places: Array, ours: float, theirs: float) -> str:
        if not len(places):
            return ""
        entries, (entry, cell) = np.unique(places // self.count), divmod(int(places[0]), self.count)
        index = list(map(int, np.unravel_index(entry, self.runs.shape)))
        example, trials = f"{self.words(entry, cell)} at {index}", len(entries) * _CHOOSING
        if len(entries) > 1:
            example = f"like values in {len(entries):,} entries, such as {example},"
        return (
            f"the frequencies differ: it gives {example} {ours / trials:.1%} of the time, and the"
            f" formula {theirs / trials:.1%}"
        )


_ABOVE = 3  # The first of the ranges that lie above the mean.


class _Ranges(_Cells):
    """They meet at the mean, a standard deviation from it, and a little beyond the pilot's ends."""

    count = 6

    def __init__(self, runs: Sample) -> None:
        super().__init__(runs)
        pilot = np.nan_to_num(runs.pilot, posinf=0, neginf=0)
        mean, deviation = pilot.mean(0), pilot.std(0)
        noise = np.median(np.nan_to_num(runs.allowed[:_CHOOSING], posinf=0), axis=0)
        least = 4 * noise + 2.0**-40 * np.abs(mean) + 1e-300
        # An entry that hardly varies would always be in doubt about the side of its mean.
        middle, deviation = mean + least * (deviation <= least / 4), np.maximum(deviation, least)
        low, high = pilot.min(0) - deviation / 4, pilot.max(0) + deviation / 4
        edges = [low, mean - deviation, middle, mean + deviation, high]
        edges[0], edges[-1] = np.minimum(*edges[:2]), np.maximum(*edges[-2:])
        self._edges, self.signs = np.stack(edges), np.where(mean < 0, -1.0, 1.0)

    def of(self, values: Array) -> Array:
        cells = np.zeros(values.shape, np.int8)
        for edge in self._edges:
            cells += values > edge
        return cells

    @cached_property
    def reach(self) -> tuple[Array, Array]:
        exact, allowed = self.runs.exact, self.runs.allowed
        is_free = np.isinf(allowed)
        low, high = self.of(exact - allowed), self.of(exact + allowed)
        return np.where(is_free, 0, low), np.where(is_free, self.count - 1, high)

    def _poolings(self) -> Iterator[Array]:
        cells = np.arange(self.count)
        outward = np.where(self.signs[:, None] < 0, cells[::-1], cells)
        yield outward.ravel()
        # The last block of a row, or of the whole, may be treated in another way.
        for width in {len(outward), math.prod(self.runs.shape[-1:])}:
            left = width - np.arange(len(outward)) % width
            yield (np.log2(left).astype(np.int64)[:, None] * self.count + outward).ravel()
        yield from super()._poolings()

    def words(self, entry: int, cell: int) -> str:
        edges = [-math.inf, *self._edges[:, entry], math.inf]
        return f"a value from {edges[cell]:.4g} to {edges[cell + 1]:.4g}"


class _Values(_Cells):
    """For integers such as tokens: a cell for each that the first calls gave, one for others."""

    def __init__(self, runs: Sample, values: Array) -> None:
        super().__init__(runs)
        self._values, self.count = values, len(values) + 2

    def of(self, values: Array) -> Array:
        cells = np.searchsorted(self._values, values).clip(max=len(self._values) - 1)
        return np.where(self._values[cells] == values, cells, len(self._values))

    @cached_property
    def reach(self) -> tuple[Array, Array]:
        cells, is_free = self.of(self.runs.exact), self.runs.allowed > 0
        return np.where(is_free, 0, cells), np.where(is_free, self.count - 1, cells)

    def words(self, entry: int, cell: int) -> str:
        return f"{self._values[cell]:.0f}" if cell < len(self._values) else "another value"


def _correlations(
    ours: Array, theirs: Array, doubts: Array, shape: tuple[int, ...], *, across_calls: bool
) -> Iterator[Test]:
    """Of scores at the distances where the first calls differ most. Doubts move one by 1."""
    size = ours.shape[1]
    first, second = (slice(0, None, 2), slice(1, None, 2)) if across_calls else (slice(None),) * 2
    length = scipy.fft.next_fast_len(2 * size, real=True)
    distances = np.arange(1 - size if across_calls else 1, size)

    def at_each_distance(scores: Array) -> Array:
        spectra = scipy.fft.rfft(scores[:_CHOOSING], length)
        return np.asarray(scipy.fft.irfft((spectra[first].conj() * spectra[second]).sum(0), length))

    def at(x: Array, y: Array, distance: int) -> Array:
        x, y = x[_CHOOSING:][first], y[_CHOOSING:][second]
        x, y = (y, x) if distance < 0 else (x, y)
        pairs = x[:, : size - abs(distance)], y[:, abs(distance) :]
        return np.asarray(np.einsum("ij,ij->i", *pairs, dtype=np.float64))

    gaps = (at_each_distance(ours) - at_each_distance(theirs))[distances]
    sizes = np.abs(theirs)
    for i in np.argsort(-np.abs(gaps) / np.sqrt(size - np.abs(distances)))[:_DISTANCES]:
        distance, sign = int(distances[i]), np.sign(gaps[i])
        slack = at(doubts, sizes + doubts, distance) + at(sizes, doubts, distance)
        which = f"entries that lie {abs(distance):,} apart, in an array of shape {shape},"
        if across_calls:
            which = (
                f"two calls in a row{f', shifted by {abs(distance):,} entries,' * bool(distance)}"
            )
        sentence = f"{which} agree {'more' if sign > 0 else 'less'} often than the formula's do"
        own, model = (sign * at(x, x, distance) for x in (ours, theirs))
        yield "dependence", own, model + slack + 1e-6, sentence
