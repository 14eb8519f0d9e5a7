"""The findings of any number of inputs, in a bounded amount of memory."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from opcheck.conformance.model.arrays.entries import Array

HISTOGRAM_EDGES = (0.5, 1, 2, 4, 8, 16, 32, 64, 1024, math.inf)
MOST_RANGES = 100
UNSUPPORTED = -math.inf
"""In an array of errors: an input that the backend does not take."""


class Sample(NamedTuple):
    ordinal: int
    got: float | None
    error: float


class Run(NamedTuple):
    """Failing inputs from one to another, with passing ones between them unless it is solid."""

    first: Sample
    last: Sample
    failed: int
    worst: float
    solid: bool


@dataclass
class Tally:
    bound: float
    stripe: int
    """How many consecutive inputs share a point of the plot."""
    checked: int = 0
    failed: int = 0
    unsupported: int = 0
    undefined: int = 0
    """Inputs at which the spec takes any result."""
    inferred: int = 0
    """Inputs that the screen could not decide, and that share the verdict of like ones."""
    open_edges: int = 0
    """Ends of failing ranges that a search had no budget to find exactly."""
    histogram: list[int] = field(default_factory=lambda: [0] * len(HISTOGRAM_EDGES))
    worst: Sample | None = None
    worst_finite: Sample | None = None
    runs: list[Run] = field(default_factory=list)
    peaks: dict[int, Sample] = field(default_factory=dict)
    stopped: str | None = None

    def add(self, ordinals: Sequence[int], got: Array, errors: Array, unsupported: int = 0) -> None:
        """Count ascending inputs that follow all those so far."""

        def sample(index: Any) -> Sample:
            return Sample(ordinals[index], float(got[index]), max(float(errors[index]), 0.0))

        start, largest = 0, 0.0
        while start < len(ordinals):
            stripe = ordinals[start] // self.stripe
            stop = len(ordinals)
            if ordinals[-1] // self.stripe != stripe:
                stop = bisect.bisect_left(ordinals, (stripe + 1) * self.stripe, start)
            index = start + errors[start:stop].argmax()
            if errors[index] != UNSUPPORTED:
                peak = sample(index)
                largest = max(largest, peak.error)
                self._note(peak)
            start = stop
        if largest == math.inf:
            finite = np.where(np.isinf(errors), UNSUPPORTED, errors)
            if finite.max() != UNSUPPORTED:
                self.worst_finite = _larger(self.worst_finite, sample(finite.argmax()))

        above = len(ordinals) - unsupported
        self.checked += above
        self.unsupported += unsupported
        for position, edge in enumerate(HISTOGRAM_EDGES):
            beyond = int(np.count_nonzero(errors > edge)) if largest > edge else 0
            self.histogram[position] += above - beyond
            if not (above := beyond):
                break

        if largest > self.bound:
            failing = np.flatnonzero(errors > self.bound)
            self.failed += len(failing)
            gaps = np.diff(failing)
            breaks = np.flatnonzero(gaps > 1)
            breaks = np.sort(breaks[np.argsort(-gaps[breaks], kind="stable")[: MOST_RANGES - 1]])
            runs = []
            for members in np.split(failing, breaks + 1):
                first, last, count = int(members[0]), int(members[-1]), len(members)
                worst = float(errors[first : last + 1].max())
                runs.append(Run(sample(first), sample(last), count, worst, count > last - first))
            self._extend(runs)

    def merge(self, later: "Tally") -> None:
        """Take in the findings on inputs that follow all those so far."""
        for name in ("checked", "failed", "unsupported", "undefined", "inferred", "open_edges"):
            setattr(self, name, getattr(self, name) + getattr(later, name))
        self.histogram = [a + b for a, b in zip(self.histogram, later.histogram, strict=True)]
        self.worst = _larger(self.worst, later.worst)
        self.worst_finite = _larger(self.worst_finite, later.worst_finite)
        for peak in later.peaks.values():
            self._plot(peak)
        self._extend(later.runs)
        self.stopped = self.stopped or later.stopped

    def _note(self, peak: Sample) -> None:
        self._plot(peak)
        self.worst = _larger(self.worst, peak)
        if peak.error < math.inf:
            self.worst_finite = _larger(self.worst_finite, peak)

    def _plot(self, peak: Sample) -> None:
        stripe = peak.ordinal // self.stripe
        if stripe not in self.peaks or peak.error > self.peaks[stripe].error:
            self.peaks[stripe] = peak

    def _extend(self, later: Sequence[Run]) -> None:
        """Join runs that touch; then, if there are too many, those that are closest."""
        runs = [*self.runs, *later]
        gaps = {i: runs[i].first.ordinal - runs[i - 1].last.ordinal for i in range(1, len(runs))}
        widest = sorted((i for i in gaps if gaps[i] > 1), key=lambda i: -gaps[i])
        starts = {0, *widest[: MOST_RANGES - 1]}
        self.runs = []
        for i, run in enumerate(runs):
            if i not in starts:
                left = self.runs.pop()
                solid = left.solid and run.solid and gaps[i] == 1
                worst = max(left.worst, run.worst)
                run = Run(left.first, run.last, left.failed + run.failed, worst, solid)
            self.runs.append(run)

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"peaks": list(self.peaks.values())}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Tally":
        tally = cls(**stored)
        tally.worst = stored["worst"] and Sample(*stored["worst"])
        tally.worst_finite = stored["worst_finite"] and Sample(*stored["worst_finite"])
        tally.runs = [Run(Sample(*a), Sample(*b), *rest) for a, b, *rest in stored["runs"]]
        tally.peaks = {peak[0] // tally.stripe: Sample(*peak) for peak in stored["peaks"]}
        return tally


def _larger(a: Sample | None, b: Sample | None) -> Sample | None:
    if a is None or b is None:
        return a or b
    return b if (b.error, -b.ordinal) > (a.error, -a.ordinal) else a
