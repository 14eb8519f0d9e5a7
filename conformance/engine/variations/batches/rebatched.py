"""The variation that puts one pool's rows to a kernel, in batches of many sizes and orders."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opcheck.conformance.cases.batches.cuts import Batching
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.engine.calls.script import Script
from opcheck.conformance.engine.calls.single import Kernel
from opcheck.conformance.engine.variations.batches import explaining, schedule
from opcheck.conformance.engine.variations.batches.comparing import Batches, Halted
from opcheck.conformance.engine.variations.batches.diagnosis import Difference, diagnosed
from opcheck.conformance.engine.variations.variation import PLAIN, Variation
from opcheck.conformance.model import Call, Case, Notice, Outcome, Problem, Skip
from opcheck.conformance.model.arrays.entries import Array

FAMILY = "batch-invariance"
_MOST_STEPS = {"quick": 60_000, "standard": 200_000, "deep": 1_500_000}  # Of an interpreter.
_PATIENCE = 4
_SHARES = (1 / 32, 1 / 6)  # Of the time limit: for the further batches, and for the needed ones.


@dataclass(frozen=True, kw_only=True)
class Unbatched(Variation):
    """Stands for a call in which no batch was found."""

    family = FAMILY
    reason: str
    notices: tuple[Notice, ...] = ()

    def perform(self, kernel: Kernel, call: Call) -> Outcome:
        return Outcome(skip=Skip("unsupported", self.reason), notices=self.notices)


@dataclass(frozen=True, kw_only=True)
class Rebatched(Variation):
    """Its case is the pool. No reference judges it: each row is held to its own first bits."""

    family = FAMILY
    batching: Batching
    axis: str
    """What is taken for the batch, in words."""
    rows: tuple[int, ...]
    """Those of the pool that may stand in a batch, the most telling first."""
    telling: int
    """How many of them meet every size."""
    most: int
    """Rows in a batch."""
    example_rows: int = 0
    """Given where the rows are like the example's: that one's batch size."""
    notices: tuple[Notice, ...] = ()
    shown: Difference | Array | None = None
    """Once it is shrunk: the two batches that differ, or the one on which the kernel fails."""

    def on(self, call: Call) -> Call:
        return replace(call, compares_batches=True)

    def for_model(self) -> Variation:
        return PLAIN

    def patience(self, call: Call) -> int:
        return _PATIENCE

    def perform(self, kernel: Kernel, call: Call) -> Outcome:
        try:
            return self._compared(Batches(kernel, call, self.batching))
        except Halted as halt:
            return explaining.halted(self.batching, halt)

    def _compared(self, batches: Batches) -> Outcome:
        call, taken, declined = batches.call, set[int](), set[int]()
        steps = schedule.Budget(_MOST_STEPS[call.level])
        seconds = [schedule.Budget(share * call.seconds) for share in _SHARES]
        draw = Draw("float64", self.name)
        planned = schedule.batches(self.rows, self.telling, self.example_rows, self.most, draw)
        for rows, is_needed in planned:
            # An interpreter counts its steps, so that a busy machine tries the same batches.
            size, budget = len(rows), steps if batches.steps else seconds[is_needed]
            if size in declined - taken or (len(taken) > 1 and not budget.allows(size)):
                continue
            start, steps_before = time.perf_counter(), batches.steps
            if (batch := batches.run(rows)) is None:
                declined.add(size)
                continue
            steps.spend(size, batches.steps - steps_before)
            for one in seconds:
                one.spend(size, time.perf_counter() - start, is_charged=one is budget)
            taken.add(size)
            for suspects, earlier in batches.conflicts(batch):
                found = diagnosed(batches, suspects, batch, earlier, min(taken))
                return explaining.failed(batches, found, batch.rows, earlier)
        if len(taken) < 2:
            return explaining.refused(batches.refusal, taken)
        notices = self.notices
        if self.example_rows and max(taken) <= schedule.USUAL_THRESHOLD:
            reach = f"its bits were compared in batches of at most {max(taken):,} along {self.axis}"
            notices += (Notice(reach),)
        compared = f"compared batches of {min(taken):,} to {max(taken):,} along {self.axis}"
        if left_out := batches.left_out:
            compared += f", but for the {' and '.join(left_out)}, which no row owns"
        return Outcome(compared=compared, notices=notices)

    def _shown_rows(self) -> Array | None:
        return self.shown.batches[1] if isinstance(self.shown, Difference) else self.shown

    def shapes(self, case: Case) -> tuple[tuple[int, ...], ...]:
        if (rows := self._shown_rows()) is None:
            return super().shapes(case)
        return tuple(x.shape for x in self.batching.taken(case.arrays, rows))

    def params(self, case: Case) -> Mapping[str, Any]:
        if (rows := self._shown_rows()) is None:
            return case.params
        return self.batching.params(case.params, self.batching.taken(case.arrays, rows))

    def size(self, case: Case) -> int:
        return sum(map(math.prod, self.shapes(case.present())))

    def quoted_size(self, case: Case) -> int:
        rows = self._shown_rows()
        return case.size if rows is None else replace(self, shown=np.unique(rows)).size(case)

    def shrunk(self, case: Case, fails: Callable[[Variation], object]) -> tuple[Variation, str]:
        """Its calls have found the smallest batches already."""
        shown = problem.evidence if isinstance(problem := fails(self), Problem) else None
        threshold = explaining.threshold(self.batching, shown)
        return replace(self, shown=shown), threshold

    def source(self, script: Script) -> tuple[list[str], list[str]]:
        shown = self.batching.arranged(self.rows[:2]) if self.shown is None else self.shown
        return explaining.source(script, self.batching, shown)
