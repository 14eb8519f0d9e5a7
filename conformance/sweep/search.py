"""Looks for the largest error and the failing ranges among more inputs than can be tried."""

import heapq
import math
import random
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from opcheck.conformance.model import UsageError
from opcheck.conformance.sweep.grid import Grid, cut, size
from opcheck.conformance.sweep.job import Job
from opcheck.conformance.sweep.tally import UNSUPPORTED, Tally

DEFAULT_BUDGET = 200_000

_LARGEST_SHARE = 4096  # Of the budget, for one task: it bounds the memory.
_CLIMBING_ROUNDS = 30


class Probe(NamedTuple):
    got: float
    exact: float
    error: float
    is_undefined: bool


Differ = Callable[[int, int], bool]
Try = Callable[[Sequence[int]], Sequence[Probe]]


def judge_trials(job: Job, ordinals: Sequence[int], results: Sequence[float]) -> list[Probe]:
    reference = job.reference()
    pairs = zip(job.grid.floats(ordinals), results, strict=True)
    return [
        Probe(got, reference.exact(x)[0], reference.error(x, got), reference.is_undefined(x))
        for x, got in pairs
    ]


def plan(
    grid: Grid, spans: Sequence[range], landmarks: Iterable[float], budget: int
) -> list[tuple[range, int]]:
    """Spans, each with its share of the budget. Half goes to the binades from 2^-32 to 2^32, where
    most of a function's features and most of a kernel's branches are."""
    one = grid.nearest(1.0) + grid.binade
    parts = [
        part
        for span in spans
        for group in cut(span, 64 * grid.binade)
        for part in cut(group, (2 if _near(group, one, 32 * grid.binade) else 64) * grid.binade)
    ]
    count = math.ceil(budget / len(parts) / _LARGEST_SHARE)
    parts = [piece for part in parts for piece in _divide(part, count) if piece]
    needed = [len(_first_inputs(grid, part, landmarks)) for part in parts]
    if budget < sum(needed):
        raise UsageError(
            f"a budget of {budget} does not reach both ends of every binade: "
            f"give at least {sum(needed)}, or a narrower range"
        )
    spare = (budget - sum(needed)) // len(parts)
    return [(part, least + spare) for part, least in zip(parts, needed, strict=True)]


def _divide(span: range, count: int) -> list[range]:
    ends = [span.start + size(span) * k // count for k in range(count + 1)]
    return [range(*pair) for pair in pairwise(ends)]


def _near(span: range, ordinal: int, reach: int) -> bool:
    return any(span.start < at + reach and at - reach < span.stop for at in (ordinal, -ordinal))


def _first_inputs(grid: Grid, span: range, landmarks: Iterable[float]) -> set[int]:
    """The ends of each binade, those of the subnormals too, and the spec's landmarks."""
    ends = [end for binade in cut(span, grid.binade) for end in (binade.start, binade.stop - 1)]
    powers = [1 << k for k in range(grid.limits.precision - 1)]
    marks = [grid.nearest(x) + step for x in landmarks for step in (-1, 0, 1)]
    return {o for o in (*ends, *powers, *(-1 - power for power in powers), *marks) if o in span}


class Search:
    def __init__(self, job: Job, span: range, budget: int, try_: Try) -> None:
        self._job, self._span, self._budget, self._try = job, span, budget, try_
        self._tally = job.new_tally()
        self._random = random.Random(f"{job.seed}/{span.start}")
        self._seen: dict[int, Probe] = {}

    def run(self) -> Tally:
        self._visit(_first_inputs(self._job.grid, self._span, self._job.reference().landmarks))
        self._visit(self._spread(self._left * 2 // 5))
        self._bisect(self._left, self._changes_kind)
        self._bisect(self._left // 2, self._changes_verdict)
        self._climb(self._left * 2 // 3)
        self._bisect(self._left, self._changes_verdict)

        ordinals = sorted(self._seen)
        got, _, errors, undefined = np.transpose([self._seen[ordinal] for ordinal in ordinals])
        self._tally.add(ordinals, got, errors, int(np.count_nonzero(errors == UNSUPPORTED)))
        self._tally.undefined = int(undefined.sum())
        self._tally.open_edges = len(self._edges(self._changes_verdict))
        return self._tally

    @property
    def _left(self) -> int:
        return self._budget - len(self._seen)

    def _visit(self, ordinals: Iterable[int]) -> None:
        if new := sorted({o for o in ordinals if o in self._span} - self._seen.keys()):
            self._seen.update(zip(new, self._try(new), strict=True))

    def _spread(self, count: int) -> list[int]:
        """One random input in each of `count` equal stretches."""
        start, total = self._span.start, size(self._span)
        return [start + (k * total + self._random.randrange(total)) // count for k in range(count)]

    def _climb(self, budget: int) -> None:
        """Try an input on each side of the largest finite errors so far, ever closer to them."""
        floor = self._left - budget
        while room := min(self._left - floor, max(2, budget // _CLIMBING_ROUNDS)):
            gaps = [(a, b) for a, b in pairwise(sorted(self._seen)) if b > a + 1]
            steepest = heapq.nlargest(room, gaps, key=lambda gap: max(map(self._height, gap)))
            if not steepest:
                return
            self._visit((a + b) // 2 for a, b in steepest)

    def _height(self, ordinal: int) -> float:
        error = self._seen[ordinal].error
        return error if math.isfinite(error) else -1

    def _changes_verdict(self, a: int, b: int) -> bool:
        bound = self._tally.bound
        return (self._seen[a].error > bound) != (self._seen[b].error > bound)

    def _changes_kind(self, a: int, b: int) -> bool:
        """A result that overflows early fails only between its own edge and the exact one's, which
        sampling may well miss. So those edges are looked for too."""
        left, right = self._seen[a], self._seen[b]
        return _kind(left.got) != _kind(right.got) or _kind(left.exact) != _kind(right.exact)

    def _edges(self, differ: Differ) -> list[tuple[int, int]]:
        return [(a, b) for a, b in pairwise(sorted(self._seen)) if b > a + 1 and differ(a, b)]

    def _bisect(self, budget: int, differ: Differ) -> None:
        """Close in on as many edges as the budget pays for, those known least well first."""
        floor = self._left - budget
        while True:
            chosen, affordable = [], self._left - floor
            for a, b in sorted(self._edges(differ), key=lambda edge: edge[0] - edge[1]):
                if (b - a).bit_length() <= affordable:
                    affordable -= (b - a).bit_length()
                    chosen.append((a, b))
            if not chosen:
                return
            while halving := [(a, (a + b) // 2, b) for a, b in chosen if b > a + 1]:
                self._visit(middle for _, middle, _ in halving)
                chosen = [(a, m) if differ(a, m) else (m, b) for a, m, b in halving]


def _kind(value: float) -> str:
    if math.isfinite(value):
        return "finite" if value else "zero"
    return repr(value)
