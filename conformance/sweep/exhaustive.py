"""Judges the results for every input of a span. In float32 the screen spares most of mpmath."""

import math
from collections.abc import Sequence

import numpy as np

from opcheck.conformance.model import UsageError
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.sweep.grid import cut, widened
from opcheck.conformance.sweep.job import Job
from opcheck.conformance.sweep.screen import Constant, Fitted, Piece, Unfitted, pieces
from opcheck.conformance.sweep.tally import UNSUPPORTED, Sample, Tally

_BLOCK = 1 << 16  # Long enough to hide Python's share, and short enough to stay in the cache.
_LOOSE = 2.0**-8  # A fit that may be off by more ULPs than this decides nothing.
_PLATEAU = 64
_SHIFT_STEPS = 5  # The shift that a bound may excuse spans fewer inputs than this.
_MOST_REFITS = 32


def judge_span(job: Job, span: range, results_path: str) -> Tally:
    """The span lies within one binade if it is of float32."""
    results = np.asarray(np.memmap(results_path, job.grid.dtype, "r", shape=len(span)))
    reference = job.reference()
    # Past a landmark a function may be another, and at zero its sign counts.
    avoid = [-1, 0, *map(job.grid.nearest, reference.landmarks)]
    for _ in range(_MOST_REFITS):
        judge = _Judge(job)
        screened = job.grid.dtype == np.float32
        with np.errstate(all="ignore"):
            for piece in pieces(reference, job.grid, span, avoid) if screened else [Unfitted(span)]:
                for block in cut(piece.span, _BLOCK):
                    got = results[block.start - span.start : block.stop - span.start]
                    judge.add(piece, block, got)
        if not (refuted := judge.confirm()):
            return judge.tally
        avoid += refuted  # The function has a feature there that fell between the fit's nodes.
    raise UsageError(
        f"the screen cannot follow {job.call.op} near x = {job.grid.value(avoid[-1])!r}: "
        "name the points where it is not smooth among the spec's landmarks"
    )


class _Judge:
    def __init__(self, job: Job) -> None:
        self._grid = job.grid
        self._reference = job.reference()
        self.tally = job.new_tally()

    def add(self, piece: Piece, block: range, got: Array) -> None:
        if isinstance(piece, Fitted):
            errors = self._if_plainly_right(piece, block, got)
            if errors is not None:
                self.tally.add(block, got, errors)
                return
            errors = self._screened(piece, block, widened(got))
        elif isinstance(piece, Constant):
            if piece.value is None:
                right = np.ones(len(block), bool)
                self.tally.undefined += len(block)
            else:
                right = np.isnan(got) if math.isnan(piece.value) else got == piece.value
            if right.all() and not self._is_skipped(block):
                self.tally.add(block, got, np.zeros(len(block), np.float32))
                return
            errors = np.where(right, 0, math.inf)
        else:
            got, errors = widened(got), np.empty(len(block))
            for i, x in enumerate(self._grid.floats(block)):
                errors[i] = self._reference.error(x, float(got[i]))
                self.tally.undefined += self._reference.is_undefined(x)
        if not isinstance(piece, Unfitted) and self._is_skipped(block):
            errors[:] = UNSUPPORTED
        self.tally.add(block, got, errors, int(np.count_nonzero(errors == UNSUPPORTED)))

    def confirm(self) -> list[int]:
        """Have mpmath measure the worst cases and the ends of the ranges. Returns those on which
        it contradicts the screen."""
        tally, refuted = self.tally, []

        def confirmed(sample: Sample) -> Sample:
            error = float(self._by_mpmath([sample.ordinal], np.array([sample.got]))[0])
            # On the edge of a binade the screen may have taken the ULP of the other side.
            similar = sample.error / 2.1 - 2 * _LOOSE <= error <= sample.error * 2.1 + 4 * _LOOSE
            if not similar or (error > tally.bound) != (sample.error > tally.bound):
                refuted.append(sample.ordinal)
            return sample._replace(error=error)

        tally.worst = tally.worst and confirmed(tally.worst)
        tally.worst_finite = tally.worst_finite and confirmed(tally.worst_finite)
        for i, run in enumerate(tally.runs):
            ends = [confirmed(end) for end in dict.fromkeys((run.first, run.last))]
            tally.runs[i] = run._replace(worst=max(run.worst, *(end.error for end in ends)))
        return refuted

    def _is_skipped(self, block: range) -> bool:
        """Whether these inputs are subnormal, for a backend that takes none. No fit covers zero."""
        return (
            self._reference.skips_subnormals
            and -self._grid.binade <= block.start < self._grid.binade
        )

    def _by_mpmath(self, ordinals: Sequence[int], got: Array) -> Array:
        pairs = zip(self._grid.floats(ordinals), got.tolist(), strict=True)
        return np.array([self._reference.error(x, result) for x, result in pairs])

    def _if_plainly_right(self, piece: Fitted, block: range, got: Array) -> Array | None:
        """The errors, in the usual case: one ULP for the block, and all well within the bound."""
        limits, ulp, slack = self._grid.limits, self._reference.ulp, piece.error
        start = block.start - piece.span.start
        errors = piece.value.values(start, len(block))
        least, most = _magnitudes(errors)
        if most + slack > limits.max / 2:
            return None
        if least - slack < 2 * limits.tiny:
            if self._reference.skips_subnormals and most + slack >= limits.smallest_subnormal / 2:
                return None
            if self._reference.signs_zeros and (np.copysign(1, got) != piece.sign).any():
                return None
        if piece.size:
            least, most = _magnitudes(piece.size.values(start, len(block)))
        unit = finest = ulp(least - slack)
        if unit != ulp(most + slack):
            # A function often hugs a power of two: cos near 0, tanh far from it.
            if not (piece.unit and ulp(most - 2 * slack) <= piece.unit <= ulp(least + 2 * slack)):
                return None
            unit = piece.unit
        if slack > _LOOSE * finest or self._is_skipped(block):
            return None
        np.abs(np.subtract(errors, got, out=errors), out=errors)
        if not errors.max() + slack <= self.tally.bound * finest:
            return None
        errors -= slack
        errors *= 1 / unit
        return errors

    def _screened(self, piece: Fitted, block: range, got: Array) -> Array:
        """The least error that each result can have, or mpmath's where that would not settle it."""
        reference, limits, bound = self._reference, self._grid.limits, self.tally.bound
        start, slack = block.start - piece.span.start, piece.error
        exact = piece.value.values(start, len(block))
        magnitude = np.abs(exact)
        size = piece.size.values(start, len(block)) if piece.size else magnitude
        finest, coarsest = reference.ulp(size - slack), reference.ulp(size + slack)
        distance = np.abs(got - exact)
        errors: Array = (distance - slack) / np.where(finest == piece.unit, finest, coarsest)
        on_bound = (distance - slack <= bound * coarsest) & (distance + slack > bound * finest)
        unsure = slack > _LOOSE * finest

        if reference.input_shift:
            over = np.flatnonzero((distance - slack > bound * coarsest) & np.isfinite(got))
            excess = self._excess(piece, start + over, exact[over], got[over])
            excused = excess + 2 * slack <= bound * finest[over]
            errors[over[excused]] = ((excess - 2 * slack) / coarsest[over])[excused]
            unsure[over] |= ~excused & ~(excess - 2 * slack > bound * coarsest[over])

        errors[~np.isfinite(got)] = math.inf
        if magnitude.max() > limits.max / 2:
            reach = slack + (bound + 2) * coarsest
            if reference.input_shift:
                reach += _SHIFT_STEPS * np.abs(np.diff(exact)).max(initial=0)
            overflows = magnitude - reach > limits.max
            errors[overflows] = np.where(got == np.copysign(math.inf, exact), 0, math.inf)[
                overflows
            ]
            unsure = ~overflows & (unsure | (magnitude + reach > limits.max))
        if reference.signs_zeros:
            zeros = (got == 0) & (errors <= bound)
            on_bound |= zeros & (np.copysign(1, got) != piece.sign)
        if reference.skips_subnormals:
            low, high = limits.smallest_subnormal / 2, limits.tiny
            skipped = (low + slack < magnitude) & (magnitude < high - slack)
            errors[skipped] = UNSUPPORTED
            unsure = ~skipped & (
                unsure | ((low - slack <= magnitude) & (magnitude <= high + slack))
            )
            on_bound &= ~skipped

        # Results that are off by the same amount, in the same direction, are alike.
        alike = np.flatnonzero(on_bound & ~unsure)
        kinds = np.rint((got[alike] - exact[alike]) / finest[alike] / _LOOSE)
        kinds = 2 * kinds + np.signbit(got[alike])
        for kind in np.unique(kinds):
            self._settle(block, got, errors, alike[kinds == kind])
        self._measure(block, got, errors, np.flatnonzero(unsure))
        return errors

    def _excess(self, piece: Fitted, steps: Array, exact: Array, got: Array) -> Array:
        """How far each result lies beyond what a slightly different input, or an early underflow,
        would explain. NaN where the piece does not reach far enough to tell."""
        grid, span = self._grid, piece.span
        x, spacing = grid.value(span.start), grid.value(span[1]) - grid.value(span.start)
        tiny = grid.limits.tiny
        distance = np.maximum(np.abs(x / spacing + steps), tiny / abs(spacing))
        shift = distance * self._reference.input_shift
        underflows = (np.abs(exact) < 2 * tiny) & (abs(x) >= tiny)
        flushed = [np.where(underflows, end, exact) for end in (0, np.sign(exact) * tiny)]
        excused = [exact, *flushed, *(piece.value.between(steps + s) for s in (shift, -shift))]
        excess = np.maximum(np.min(excused, 0) - got, got - np.max(excused, 0)).clip(0)
        return np.where(
            (steps < _SHIFT_STEPS) | (steps >= len(span) - _SHIFT_STEPS), np.nan, excess
        )

    def _measure(self, block: range, got: Array, errors: Array, indices: Array) -> None:
        errors[indices] = self._by_mpmath([block[i] for i in indices], got[indices])

    def _settle(self, block: range, got: Array, errors: Array, alike: Array) -> None:
        """Where a function is flat, a billion results can be off by the bound to twenty digits.
        mpmath then bisects for a change of verdict, instead of measuring each."""
        if len(alike) <= _PLATEAU:
            self._measure(block, got, errors, alike)
            return
        middle = len(alike) // 2
        probes = alike[[0, middle, -1]]
        self._measure(block, got, errors, probes)
        if len(set(errors[probes] > self.tally.bound)) == 1:
            errors[alike] = errors[probes].min()
            self.tally.inferred += len(alike) - len(probes)
        else:
            self._settle(block, got, errors, alike[:middle])
            self._settle(block, got, errors, alike[middle:])


def _magnitudes(values: Array) -> tuple[float, float]:
    """The least and the greatest absolute value that a curve through these values takes."""
    low, high = float(values.min()), float(values.max())
    return max(low, -high, 0.0), max(high, -low)
