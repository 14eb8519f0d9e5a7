"""What a result may be off by, found by disturbing the inputs of the function that gives it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from opcheck.conformance.bounds.resolution import typical_size
from opcheck.conformance.bounds.wide import magnitudes, to_double
from opcheck.conformance.model import Dtype, Expected, Undecided, is_inexact
from opcheck.conformance.model.arrays.entries import Array

Run: TypeAlias = Callable[[Sequence[Array]], Sequence[Array] | None]
"""The results for these arrays, or None if the function raises."""

_RUNS = 4
_LEAST_EPS = 2.0**-44  # A float64 reference is itself off by up to a few hundred roundings.
_MANY_ENTRIES = 2**14
_SHORT_SUM = 64  # Beyond so many terms, the error of a plain loop outgrows the disturbance.


@dataclass(frozen=True)
class Slack:
    """In units of the dtype's eps. Fitted to Paddle 3.3.1 and torch 2.13, on the CPU."""

    disturbance: float
    """Of each input entry."""
    spread: float
    """Of what that does to the result. This one is a plain factor."""
    result: float
    """Of the entry and of its neighbours."""
    inputs: float
    """For a result that cancels to nothing."""

    @staticmethod
    def of(eps: float) -> "Slack":
        # A 16-bit kernel works in float32 and rounds once, and more would let any result pass.
        return Slack(1, 3, 3, 0.5) if eps > 2.0**-16 else Slack(4, 8, 32, 8)


def eps_of(*dtypes: str) -> float:
    return max([_LEAST_EPS, *(Dtype.of(dtype).eps for dtype in dtypes if is_inexact(dtype))])


@dataclass(frozen=True, eq=False)
class Disturbed:
    """One call of a function, in its widest dtype."""

    run: Run
    arrays: Sequence[Array]
    places: Sequence[int]
    """Of the arrays that are numbers, and no indices."""
    eps: float
    """Of the dtype under test."""

    @cached_property
    def results(self) -> Sequence[Array]:
        if (found := self.run(self.arrays)) is None:
            raise Undecided("the reference raises on it")
        return found

    @cached_property
    def size_of_inputs(self) -> float:
        return max((typical_size(self.arrays[i]) for i in self.places), default=0.0)

    @cached_property
    def growth(self) -> float:
        """The allowance for sums."""
        inputs = [self.arrays[i] for i in self.places]
        fewest = min((y.size for y in self.results if y.size), default=1)
        terms = max((max(*x.shape, x.size // fewest, 1) for x in inputs), default=1)
        return math.sqrt(max(terms / _SHORT_SUM, 1))

    @cached_property
    def spreads(self) -> list[Array]:
        """For each result, the furthest that any entry has moved."""
        spreads = [np.zeros(y.shape) for y in self.results]
        for moved, indices_alone in self._runs():
            if [y.shape for y in moved] != [y.shape for y in self.results]:
                if indices_alone:
                    continue
                raise Undecided("rounding decides the shape of its result")
            for i, (y, other) in enumerate(zip(self.results, moved, strict=True)):
                if not indices_alone or y.dtype.kind in "iu":
                    is_same = (y == other) | ((y != y) & (other != other))
                    gap = np.nan_to_num(magnitudes(to_double(other) - to_double(y)), nan=np.inf)
                    spreads[i] = np.maximum(spreads[i], np.where(is_same, 0.0, gap))
        return spreads

    def _runs(self) -> Iterator[tuple[Sequence[Array], bool]]:
        places = [i for i in self.places if is_inexact(self.arrays[i].dtype.name)]
        share = Slack.of(self.eps).disturbance * self.eps

        def changed(change: Callable[[Array], Array]) -> Sequence[Array] | None:
            arrays = enumerate(self.arrays)
            return self.run([np.array(change(x), x.dtype) if i in places else x for i, x in arrays])

        for salt in range(_RUNS if places else 0):
            # A whole number may be a label, or the edge of the domain.
            for spares_whole in (False, True):
                moved = changed(_Shaking(share, salt, spares_whole))
                if moved is not None and not (self._has_new_nan(moved) and not spares_whole):
                    yield moved, False
                    break
        if places and any(y.dtype.kind in "iu" for y in self.results):
            for tilt in (share, -share):  # Either of two equal entries may be the greatest.
                if (moved := changed(_Tilting(tilt))) is not None:
                    yield moved, True

    def _has_new_nan(self, moved: Sequence[Array]) -> bool:
        pairs = zip(moved, self.results, strict=False)
        return any(np.sum(new != new) > np.sum(old != old) for new, old in pairs)

    def expected(self, place: int, what: str, dtype: str) -> Expected:
        """`dtype` is that of the result to judge."""
        exact, spread = self.results[place], self.spreads[place]
        if not is_inexact(dtype):
            return _of_integers(what, exact, spread > 0, dtype)
        eps = max(self.eps, eps_of(dtype, exact.dtype.name))
        slack, exact = Slack.of(eps), to_double(exact)
        sizes = np.nan_to_num(magnitudes(exact), posinf=0) + typical_size(exact)
        # A few runs may all move an entry little, by chance.
        spread_or_usual = np.maximum(spread, np.median(spread) if spread.size else 0)
        # Among many entries, some have moved far too little.
        spread_or_usual = spread_or_usual * max(spread.size / _MANY_ENTRIES, 1) ** (1 / _RUNS)
        floor = eps * (slack.result * sizes + slack.inputs * self.size_of_inputs)
        allowed = self.growth * (slack.spread * spread_or_usual + floor) + Dtype.of(dtype).tiny
        # Just below the greatest number, a sum may overflow on its way.
        is_vast = magnitudes(exact) + allowed > Dtype.of(dtype).max
        lenient = np.isinf(spread) | (is_vast & np.isfinite(exact))
        return Expected.within(what, exact, np.asarray(allowed), lenient=np.asarray(lenient))


def _of_integers(what: str, exact: Array, is_free: Array, dtype: str) -> Expected:
    """What overflows may wrap round or not."""
    if dtype != "bool":
        limits = np.iinfo(dtype)
        fits = (limits.min <= exact.real) & (exact.real <= limits.max)
        exact, is_free = np.where(fits, exact.real, 0).astype(dtype), is_free | ~fits
    return Expected.within(what, exact, np.where(is_free, np.inf, 0.0))


@dataclass(frozen=True)
class _Shaking:
    """Entries of equal size move alike, so that ties and symmetry stay."""

    share: float
    salt: int
    spares_whole: bool

    def __call__(self, x: Array) -> Array:
        bits = magnitudes(x).reshape(-1).view(np.uint64) + np.uint64(self.salt)
        for _ in range(3):
            bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
        noise = (bits >> np.uint64(11)).reshape(x.shape) * 2.0**-53 - 0.5
        noise = noise + np.copysign(0.5, noise)
        if self.spares_whole:
            noise = np.where(x == np.round(x), 0.0, noise)
        return np.asarray(x * (1 + self.share * noise))


@dataclass(frozen=True)
class _Tilting:
    share: float

    def __call__(self, x: Array) -> Array:
        _, groups, counts = np.unique(x, return_inverse=True, return_counts=True)
        is_tied = (counts[groups] > 1).reshape(x.shape)
        ramp = np.linspace(-1, 1, x.size).reshape(x.shape)
        return np.asarray(x + is_tied * ramp * self.share * (typical_size(x) or 1))
