"""Tests the flags of one call, such as a dropout mask, which should be independent and alike."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy

from opcheck.conformance.bounds.chance import tails
from opcheck.conformance.model import Dtype
from opcheck.conformance.model.arrays.entries import Array

_TOO_FEW = 8  # Flags, of which no pattern is unlikely enough.
_PLAIN = 0.25  # A correlation that is reported in place of a wrong rate.


def slack_of(dtype: str) -> float:
    """How far a kernel's rate may be from the formula's.

    In 16 bits it may round both the draw and the rate to 8 bits, and otherwise to 16.
    """
    return 1.5 * 2.0 ** (-8 if Dtype.of(dtype).bits <= 16 else -16)


@dataclass(frozen=True)
class Flags:
    values: Array
    is_known: Array
    """Which of them the results tell. That must follow from the inputs alone."""
    rate: float
    slack: float

    def fault(self, chance: float) -> tuple[Literal["frequency", "dependence"], str] | None:
        """Sound flags have one with at most this chance."""
        if np.count_nonzero(self.is_known) < _TOO_FEW:
            return None
        limit = math.log(chance / 2)
        wrong_rate, (repeats, correlation) = self._wrong_rate(limit), self._repeats(limit)
        # Each of these faults can bring the other's symptom with it.
        if repeats and (abs(correlation) > _PLAIN or not wrong_rate):
            return "dependence", repeats
        return ("frequency", wrong_rate) if wrong_rate else None

    def _wrong_rate(self, limit: float) -> str:
        groups = list(_groups(self.values & self.is_known, self.is_known))
        for words, labels, hits, trials in groups:
            chances = tails.of_counts(hits, trials, self.rate, self.slack)
            if chances[i := int(chances.argmin())] < limit - math.log(len(groups) * len(hits)):
                return (
                    f"{hits[i] / trials[i]:.2%} of {trials[i]:,} draws{words.format(labels[i])}"
                    f" fall on one side, where the formula's have a chance of {self.rate:.2%}"
                )
        return ""

    def _repeats(self, limit: float) -> tuple[str, float]:
        known = self.is_known.ravel()
        sums = _at_each_distance((self.values.ravel() - self.rate) * known)
        terms = (
            np.arange(known.size - 1, 0, -1) if known.all() else _at_each_distance(known).round()
        )
        width = max(self.rate, 1 - self.rate)
        chances = tails.of_sums(sums, terms, width, width * self.slack)
        # Multiples of a period are nearly as telling as itself.
        if (least := chances.min()) >= limit - math.log(len(chances)):
            return "", 0.0
        i = int(np.argmax(chances <= 0.9 * least))
        seen = self.values[self.is_known].mean()
        covariance = sums[i] / terms[i] - (seen - self.rate) ** 2
        correlation = float(np.clip(covariance / max(seen * (1 - seen), 1e-9), -1, 1))
        sentence = (
            f"draws that lie {i + 1:,} apart, in an array of shape {self.values.shape}, have a"
            f" correlation of {correlation:.2f}, and the formula's are independent"
        )
        return sentence, correlation


def _at_each_distance(x: Array) -> Array:
    """Σ x[i]·x[i + d], for each d from 1."""
    length = scipy.fft.next_fast_len(2 * x.size, real=True)
    spectrum = scipy.fft.rfft(x.astype(np.float64), length)
    return np.asarray(scipy.fft.irfft(spectrum.real**2 + spectrum.imag**2, length)[1 : x.size])


def _groups(hits: Array, known: Array) -> Iterator[tuple[str, Array, Array, Array]]:
    """Words for a kind of group, the number that names each one, and their hits and trials."""

    def tails_of(words: str, *counts: Array) -> tuple[str, Array, Array, Array]:
        own, trials = (np.cumsum(x[::-1][: 2**14]) for x in counts)
        return words, np.arange(1, len(own) + 1), own, trials

    yield "", np.zeros(1), np.array([hits.sum()]), np.array([known.sum()])
    yield tails_of(" among the last {:,}", hits.ravel(), known.ravel())
    for axis in range(hits.ndim) if hits.ndim > 1 else ():
        others = tuple(a for a in range(hits.ndim) if a != axis)
        counts = hits.sum(others), known.sum(others)
        yield tails_of(f" in the last {{:,}} places of axis {axis}", *counts)
        yield f" at place {{:,}} of axis {axis}", np.arange(hits.shape[axis]), *counts
    for size in (size for size in (2**6, 2**9, 2**12, 2**15) if size < hits.size):
        starts = np.arange(0, hits.size, size)
        own, trials = (np.add.reduceat(x.ravel(), starts, dtype=np.int64) for x in (hits, known))
        yield f" in the block of {size:,} from entry {{:,}}", starts, own, trials
