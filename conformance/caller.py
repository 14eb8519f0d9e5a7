"""Makes calls in a worker, and turns its death or silence into a verdict on that one case."""

import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from opcheck.conformance import binaries
from opcheck.conformance.backends import BACKENDS
from opcheck.conformance.calls import Call, Cell, Outcome
from opcheck.conformance.errors import UsageError
from opcheck.conformance.perform import get_ready, perform
from opcheck.conformance.results import Problem
from opcheck.conformance.workers.process import Worker, WorkerDied, WorkerHung, WorkerRaised

T = TypeVar("T")

DEFAULT_TIMEOUT = 30.0
HANGS = "hangs"
_SET_UP_TIMEOUT = 300.0  # Importing a kernel may compile it.
_CAPTURE_FACTOR = 4  # A static call traces and compiles before it runs.
_SECONDS_BETWEEN_LOOKS = 2.0  # Of time spent in calls: only compiling fills a worker up.
_COMPILE_TIMEOUT = 300.0  # Level "deep" uses the frameworks' real compilers.


@dataclass
class Patience:
    """What one subject's workers have learnt of it, and the time limit that follows."""

    timeout: float | None
    hangs: Counter[str] = field(default_factory=Counter)
    """By operator: one that hangs says nothing about how long another may take."""
    slowest: dict[str, float] = field(default_factory=dict)
    crashed: set[str] = field(default_factory=set)
    """The operators that have killed a worker, and may have damaged those that live."""

    def limit(self, call: Call) -> float:
        static = call.cell.mode == "static"
        if static and call.level == "deep":
            return max(self.timeout or 0, _COMPILE_TIMEOUT)
        scale = _CAPTURE_FACTOR if static else 1
        if self.timeout is not None:
            return self.timeout * scale
        # A kernel that hangs on hundreds of cases must not cost the default on each of them.
        if self.hangs[call.op] >= 2:
            slowest = self.slowest.get(call.cell.mode, 0.0)
            return min(DEFAULT_TIMEOUT * scale, max(2.0 * scale, round(10 * slowest)))
        return DEFAULT_TIMEOUT * scale


class Caller:
    """One subject's worker, replaced whenever it dies or grows crowded."""

    def __init__(self, backend: str, patience: Patience) -> None:
        self._server = BACKENDS[backend].server
        self._patience = patience
        self._worker: Worker | None = None
        self._ready: set[tuple[str, Cell, bool]] = set()
        self._history: deque[str] = deque(maxlen=5)
        self._unwatched = 0.0
        self.binaries: dict[str, str] = {}

    def run(self, function: Callable[..., T], *arguments: Any, timeout: float | None = None) -> T:
        """Run any function in the subject's worker."""
        if self._worker is None:
            self._worker = Worker(self._server)
        try:
            return self._worker.call(function, *arguments, timeout=timeout or _SET_UP_TIMEOUT)
        except (WorkerDied, WorkerHung):
            self.close()
            raise

    def call(self, call: Call, case_id: str) -> Outcome:
        if any(op != call.op and op in self._patience.crashed for op, _, _ in self._ready):
            self.close()  # Or this operator might be blamed for another's damage.
        before = list(self._history)
        try:
            return self._attempt(call, case_id)
        except WorkerDied as death:
            first = death
        self._patience.crashed.add(call.op)
        symptom = f"crashes with {first.how}"
        try:
            again = self._attempt(call, case_id)
        except WorkerDied as death:
            message = f"the worker died of {death}, and again in a fresh worker"
            return Outcome(problems=(Problem(symptom=symptom, message=message),))
        message = f"intermittent: the worker died of {first}, but a fresh worker did not"
        if before:
            message += f". The last cases before it: {', '.join(before)}"
        problem = Problem(symptom=f"{symptom} (intermittent)", message=message)
        return replace(again, problems=(problem, *again.problems))

    def _attempt(self, call: Call, case_id: str) -> Outcome:
        step = (call.op, call.cell, call.is_sparse)
        is_first = step not in self._ready
        try:
            if is_first:
                self.run(get_ready, call)
                self._ready.add(step)
            start = time.monotonic()
            outcome = self.run(perform, call, timeout=self._patience.limit(call))
        except WorkerHung as silence:
            self._patience.hangs[call.op] += 1
            return Outcome(problems=(Problem(symptom=HANGS, message=f"killed: {silence}"),))
        except WorkerRaised as error:
            raise UsageError(f"{case_id} could not be run:\n{error}") from None
        slowest, seconds = self._patience.slowest, time.monotonic() - start
        slowest[call.cell.mode] = max(slowest.get(call.cell.mode, 0.0), seconds)
        self._history.append(case_id)
        if outcome.device_fault:
            self.close()
        elif is_first:
            self.binaries |= self.run(binaries.loaded)
        self._retire_if_crowded(seconds)
        return outcome

    def _retire_if_crowded(self, seconds: float) -> None:
        self._unwatched += seconds
        if self._worker is not None and self._unwatched >= _SECONDS_BETWEEN_LOOKS:
            self._unwatched = 0.0
            if self._worker.is_crowded():
                self.close()

    def close(self) -> None:
        worker, self._worker = self._worker, None
        self._ready.clear()
        self._history.clear()
        if worker is not None:
            worker.close()
