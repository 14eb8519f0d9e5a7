"""Makes calls in a worker, and turns its death or silence into a verdict on that one case."""

import time
from collections import Counter, deque
from dataclasses import dataclass, field, replace

from opcheck.conformance.backends import BACKENDS
from opcheck.conformance.engine.calls.tiling import VAST, row_size
from opcheck.conformance.engine.execute import execute, get_ready
from opcheck.conformance.model import INTERMITTENT, Call, Outcome, Problem, Symptom, UsageError
from opcheck.conformance.workers import binaries
from opcheck.conformance.workers.process import WorkerDied, WorkerHung, WorkerRaised
from opcheck.conformance.workers.supervisor import Supervisor

DEFAULT_TIMEOUT = 30.0
_CAPTURE_FACTOR = 4  # Not every step of capturing a graph can be told from running it.
_VAST_FACTOR = 20
_MOST_CALLS = 3  # In one sequence.
_MOST_REPEATS = 4  # Of one crash. A further one like it is believed without a second call.
_SECONDS_BETWEEN_LOOKS = 2.0  # Of time spent in calls: only compiling fills a worker up.
_INTERPRETED_TIMEOUT = 300.0  # The interpreter counts its steps, and stops long before.
_COMPILE_TIMEOUT = 600.0


@dataclass
class TimeoutPolicy:
    """What one subject's workers have learnt of it, and the time limit that follows."""

    timeout: float | None
    hangs: Counter[str] = field(default_factory=Counter)
    """By operator: one that hangs says nothing about how long another may take."""
    slowest: dict[str, float] = field(default_factory=dict)
    crashed: set[str] = field(default_factory=set)
    """The operators that have killed a worker, and may have damaged those that live."""
    repeated: Counter[object] = field(default_factory=Counter)
    """The crashes that a fresh worker has shown too, by operator, dtype, cell and signal."""
    is_interpreted: bool = False

    def limit(self, call: Call) -> float:
        scale = _CAPTURE_FACTOR if call.cell.mode == "static" else 1
        if self.is_interpreted and call.is_large and self.timeout is None:
            return _INTERPRETED_TIMEOUT
        if call.usage.steps == "tiled":
            is_vast = call.usage.length * row_size(call) > VAST
            return (self.timeout or DEFAULT_TIMEOUT) * (_VAST_FACTOR if is_vast else 1)
        if call.usage.steps != "once" or call.contract.deterministic:
            scale *= _MOST_CALLS
        if self.timeout is not None:
            return self.timeout * scale
        # A kernel that hangs on hundreds of cases must not cost the default on each of them.
        if self.hangs[call.op] >= 2:
            slowest = self.slowest.get(call.cell.mode, 0.0)
            return min(DEFAULT_TIMEOUT * scale, max(2.0 * scale, round(10 * slowest)))
        return DEFAULT_TIMEOUT * scale

    def to_compile(self, call: Call) -> float:
        """An endless loop is endless for a tracer too, and must not cost this long on each case."""
        if self.hangs[call.op]:
            return _CAPTURE_FACTOR * (self.timeout or DEFAULT_TIMEOUT)
        return max(self.timeout or 0, _COMPILE_TIMEOUT)


class SubjectWorker:
    """One subject's worker, replaced whenever it dies or grows crowded."""

    def __init__(self, backend: str, timeouts: TimeoutPolicy) -> None:
        self.supervisor = Supervisor(BACKENDS[backend].server)
        self._timeouts = timeouts
        self._ops: set[str] = set()
        self._history: deque[str] = deque(maxlen=5)
        self._unwatched = 0.0
        self.binaries: dict[str, str] = {}

    def call(self, call: Call, case_id: str) -> Outcome:
        if not self.supervisor.prepared:
            self._ops.clear()
            self._history.clear()
        elif (self._ops & self._timeouts.crashed) - {call.op}:
            self.supervisor.close()  # Or this operator might be blamed for another's damage.
            return self.call(call, case_id)
        self._ops.add(call.op)
        before = list(self._history)
        try:
            return self._attempt(call, case_id)
        except WorkerDied as death:
            first = death
        self._timeouts.crashed.add(call.op)
        self._history.clear()
        symptom = Symptom("crash", first.how)
        kind = (call.op, call.dtype, call.cell, first.how)
        if self._timeouts.repeated[kind] >= _MOST_REPEATS:
            message = f"the worker died of {first}, as fresh workers did on cases like this one"
            return Outcome(problems=(Problem(symptom=symptom, message=message),))
        try:
            again = self._attempt(call, case_id)
        except WorkerDied as death:
            self._timeouts.repeated[kind] += 1
            message = f"the worker died of {death}, and again in a fresh worker"
            return Outcome(problems=(Problem(symptom=symptom, message=message),))
        message = f"intermittent: the worker died of {first}, but a fresh worker did not"
        if before:
            message += f". The last cases before it: {', '.join(before)}"
        problem = Problem(symptom=Symptom("crash", first.how, INTERMITTENT), message=message)
        return replace(again, problems=(problem, *again.problems))

    def _attempt(self, call: Call, case_id: str) -> Outcome:
        try:
            is_first = self.supervisor.once((call.op, call.cell, call.is_sparse), get_ready, call)
            start = time.monotonic()
            limit, to_compile = self._timeouts.limit(call), self._timeouts.to_compile(call)
            outcome = self.supervisor.call(
                execute, replace(call, seconds=limit), timeout=limit, to_compile=to_compile
            )
        except WorkerHung as silence:
            self._timeouts.hangs[call.op] += 1
            return Outcome(
                problems=(Problem(symptom=Symptom("hang"), message=f"killed: {silence}"),)
            )
        except WorkerRaised as error:
            raise UsageError(f"{case_id} could not be run:\n{error}") from None
        slowest, seconds = self._timeouts.slowest, time.monotonic() - start
        slowest[call.cell.mode] = max(slowest.get(call.cell.mode, 0.0), self.supervisor.seconds)
        self._history.append(case_id)
        self._timeouts.is_interpreted |= outcome.counts_steps
        if outcome.device_fault:
            self.supervisor.close()
        elif is_first:
            self.binaries |= self.supervisor.call(binaries.loaded)
        self._unwatched += seconds
        if self._unwatched >= _SECONDS_BETWEEN_LOOKS:
            self._unwatched = 0.0
            self.supervisor.replace_if_crowded()
        return outcome
