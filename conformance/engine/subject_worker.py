"""Makes calls in a worker, and turns its death or silence into a verdict on that one case."""

import time
from collections import Counter, deque
from dataclasses import dataclass, field, replace
from functools import partial

from opcheck.conformance.engine.execute import execute, get_ready
from opcheck.conformance.engine.variations.variation import Variation
from opcheck.conformance.model import INTERMITTENT, Call, Fault, Outcome, Problem, Skip, UsageError
from opcheck.conformance.workers import binaries
from opcheck.conformance.workers.caller import InProcess
from opcheck.conformance.workers.implementation import Impl
from opcheck.conformance.workers.process import WorkerDied, WorkerHung, WorkerRaised
from opcheck.conformance.workers.supervisor import Host, Supervisor
from opcheck.conformance.workers.trees import Imports

DEFAULT_TIMEOUT = 30.0
_CAPTURE_FACTOR = 4  # Not every step of capturing a graph can be told from running it.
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

    def limit(self, call: Call, variation: Variation) -> float:
        scale = variation.patience(call) * (_CAPTURE_FACTOR if call.cell.mode == "static" else 1)
        if self.is_interpreted and call.is_large and self.timeout is None:
            return _INTERPRETED_TIMEOUT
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

    def __init__(self, host: Host, imports: Imports | None, timeouts: TimeoutPolicy) -> None:
        self.supervisor = Supervisor(host, imports=imports)
        self._here = host if isinstance(host, InProcess) else None
        self.timeouts = timeouts
        self._ops: set[str] = set()
        self._history: deque[str] = deque(maxlen=5)
        self._unwatched = 0.0
        self.seconds = 0.0
        """What its last call took, less any compiling."""
        self.binaries: dict[str, str] = {}

    def call(self, call: Call, variation: Variation, case_id: str) -> Outcome:
        if self._here and self._here.lost_gpu_at and call.cell.device != "cpu":
            reason = f"the GPU is unusable in this process since {self._here.lost_gpu_at}"
            return Outcome(skip=Skip("unavailable", reason))
        if self._here:
            return self._here.running(case_id, partial(self._attempt, call, variation, case_id))
        if not self.supervisor.prepared:
            self._ops.clear()
            self._history.clear()
        elif (self._ops & self.timeouts.crashed) - {call.op}:
            self.supervisor.close()  # Or this operator might be blamed for another's damage.
            return self.call(call, variation, case_id)
        self._ops.add(call.op)
        before = list(self._history)
        try:
            return self._attempt(call, variation, case_id)
        except WorkerDied as death:
            first = death
        self.timeouts.crashed.add(call.op)
        self._history.clear()
        fault = Fault("crash", first.how)
        kind = (call.op, call.dtype, call.cell, first.how)
        if self.timeouts.repeated[kind] >= _MOST_REPEATS:
            message = f"the worker died of {first}, as fresh workers did on cases like this one"
            return Outcome(problems=(Problem(fault, message),))
        try:
            again = self._attempt(call, variation, case_id)
        except WorkerDied as death:
            self.timeouts.repeated[kind] += 1
            message = f"the worker died of {death}, and again in a fresh worker"
            return Outcome(problems=(Problem(fault, message),))
        message = f"intermittent: the worker died of {first}, but a fresh worker did not"
        if before:
            message += f". The last cases before it: {', '.join(before)}"
        problem = Problem(Fault("crash", first.how, INTERMITTENT), message)
        return replace(again, problems=(problem, *again.problems))

    def _attempt(self, call: Call, variation: Variation, case_id: str) -> Outcome:
        try:
            is_first = self.supervisor.once((call.op, call.cell, call.is_sparse), get_ready, call)
            start = time.monotonic()
            limit, to_compile = self.timeouts.limit(call, variation), self.timeouts.to_compile(call)
            outcome = self.supervisor.call(
                execute,
                replace(call, seconds=limit),
                variation,
                timeout=limit,
                to_compile=to_compile,
            )
        except WorkerHung as silence:
            self.timeouts.hangs[call.op] += 1
            return Outcome(problems=(Problem(Fault("hang"), f"killed: {silence}"),))
        except WorkerRaised as error:
            raise UsageError(f"{case_id} could not be run:\n{error}") from None
        slowest, seconds = self.timeouts.slowest, time.monotonic() - start
        self.seconds = self.supervisor.seconds
        slowest[call.cell.mode] = max(slowest.get(call.cell.mode, 0.0), self.seconds)
        self._history.append(case_id)
        self.timeouts.is_interpreted |= outcome.counts_steps
        if outcome.device_fault:
            self.supervisor.close()
            if self._here:
                self._here.lost_gpu_at = case_id
        elif is_first:
            given = isinstance(call.impl, Impl) and call.impl.function is not None and call.impl
            self.binaries |= self.supervisor.call(
                binaries.loaded, given.libraries if given else None
            )
        self._unwatched += seconds
        if self._unwatched >= _SECONDS_BETWEEN_LOOKS:
            self._unwatched = 0.0
            self.supervisor.replace_if_crowded()
        return outcome
