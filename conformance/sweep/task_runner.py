"""Does one task of a sweep, here or on a cluster's worker, with a pair of worker processes."""

import contextlib
import math
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any, TypeVar

import numpy as np

from opcheck.conformance import backends
from opcheck.conformance.engine import execute
from opcheck.conformance.engine.hosts import prepare
from opcheck.conformance.model import UsageError
from opcheck.conformance.sweep import subject
from opcheck.conformance.sweep.exhaustive import judge_span
from opcheck.conformance.sweep.grid import cut
from opcheck.conformance.sweep.job import JUDGE_SERVER, Job
from opcheck.conformance.sweep.search import Probe, Search, judge_trials
from opcheck.conformance.sweep.subject import NoResults
from opcheck.conformance.sweep.tally import Sample, Tally
from opcheck.conformance.workers.process import WorkerDied, WorkerError, WorkerHung, WorkerRaised
from opcheck.conformance.workers.supervisor import Supervisor

T = TypeVar("T")

_BATCH = 1 << 18
_SEARCH_BATCH = 512  # Always this many, since JAX and static mode compile for each shape.
_IDLE_SECONDS = 10
_SECONDS_PER_INPUT = 0.01  # A hundred times what mpmath takes, where the screen cannot help.


@dataclass(frozen=True)
class Task:
    span: range
    budget: int | None = None
    """How many of its inputs to try, if not all."""


class _Stopped(Exception):
    """The subject faulted on these inputs."""

    def __init__(self, fault: Exception, ordinals: Sequence[int]) -> None:
        self.fault, self.ordinals = fault, ordinals


class _TaskRunner:
    def __init__(self, job: Job) -> None:
        self.job = job
        prepare(job.call.backend, static=job.call.cell.mode == "static")
        self._subject = Supervisor(backends.BACKENDS[job.call.backend].server)
        self._judge = Supervisor(JUDGE_SERVER)
        self._results, self._path = _shared_file()

    def close(self) -> None:
        self._subject.close()
        self._judge.close()
        self._results.close()

    def do(self, task: Task) -> Tally:
        try:
            if task.budget is not None:
                return Search(self.job, task.span, task.budget, self._try).run()
            for batch in cut(task.span, _BATCH):
                position = batch.start - task.span.start
                self._evaluate(subject.evaluate_into, batch, self._path, position)
            return self._judged(judge_span, task.span, self._path)
        except _Stopped as stop:
            return self._stopped_at(stop)

    def _try(self, ordinals: Sequence[int]) -> list[Probe]:
        results: list[float] = []
        for start in range(0, len(ordinals), _SEARCH_BATCH):
            batch = list(ordinals[start : start + _SEARCH_BATCH])
            batch += batch[-1:] * (_SEARCH_BATCH - len(batch))
            results += self._evaluate(subject.evaluate, batch).tolist()
        return self._judged(judge_trials, ordinals, results[: len(ordinals)])

    def _judged(self, function: Callable[..., T], *arguments: Any, again: bool = True) -> T:
        try:
            self._judge.once("memory", _keep_freed_memory)
            limit = self.job.spec_timeout + _SECONDS_PER_INPUT * len(arguments[0])
            return self._judge.call(function, self.job, *arguments, timeout=limit)
        except WorkerDied as death:
            if again:
                return self._judged(function, *arguments, again=False)
            raise UsageError(f"the exact reference died of {death}") from None
        except WorkerError as error:
            raise UsageError(f"the results could not be judged:\n{error}") from None

    def _attempt(self, function: Callable[..., T], *arguments: Any, timeout: float) -> T:
        call = self.job.call
        try:
            self._subject.once("memory", _keep_freed_memory)
            self._subject.once("ready", execute.get_ready, call)
            return self._subject.call(function, call, *arguments, timeout=timeout)
        except WorkerRaised as error:
            raise UsageError(f"{call.op} could not be run:\n{error}") from None
        except (NoResults, WorkerDied, WorkerHung):
            self._subject.close()  # After an exception too: it may have been a device's fault.
            raise

    def _evaluate(self, function: Callable[..., T], ordinals: Sequence[int], *rest: Any) -> T:
        try:
            try:
                return self._attempt(function, ordinals, *rest, timeout=self.job.timeout)
            except WorkerDied as death:
                # These come from outside: from a machine that is short of memory or shutting down.
                if death.how not in ("SIGKILL", "SIGTERM") and "server" not in death.how:
                    raise
                return self._attempt(function, ordinals, *rest, timeout=self.job.timeout)
        except (NoResults, WorkerDied, WorkerHung) as fault:
            raise _Stopped(fault, ordinals) from None

    def _faults(self, ordinals: Sequence[int], timeout: float) -> bool:
        try:
            self._attempt(subject.evaluate, ordinals, timeout=timeout)
        except (NoResults, WorkerDied, WorkerHung):
            return True
        return False

    def _stopped_at(self, stop: _Stopped) -> Tally:
        """One failure, at an input that causes the fault alone if there is such."""
        ordinals, timeout = stop.ordinals, self.job.timeout
        if isinstance(stop.fault, WorkerHung):
            timeout = min(timeout, 5)  # It has to be waited out at each of eighteen halvings.
        while len(ordinals) > 1:
            halves = ordinals[: len(ordinals) // 2], ordinals[len(ordinals) // 2 :]
            if (half := next((h for h in halves if self._faults(h, timeout)), None)) is None:
                break
            ordinals = half
        low, high = self.job.grid.floats([ordinals[0], ordinals[-1]])
        tally = self.job.new_tally()
        tally.add(ordinals[:1], np.array([math.nan]), np.array([math.inf]))
        tally.worst = Sample(ordinals[0], None, math.inf)
        where = (
            f"{len(ordinals)} inputs from {low!r} to {high!r}, though not on either half of them"
        )
        tally.stopped = (
            f"{_describe(stop.fault)}, on {f'x = {low!r}' if len(ordinals) == 1 else where}"
        )
        return tally


def _keep_freed_memory() -> None:
    """glibc keeps only as much free memory as twice the largest block freed so far. Faulting it
    in again for each block of inputs would take most of a sweep's time."""
    np.empty(30 << 20, np.uint8)


def _describe(fault: Exception) -> str:
    if isinstance(fault, WorkerDied):
        return f"the worker died of {fault}"
    if isinstance(fault, WorkerHung):
        return f"the call hung ({fault}; a slow kernel needs a larger --timeout)"
    return str(fault)


def _shared_file() -> tuple[IO[bytes], str]:
    """A file that the workers can open. On Linux it is in memory, and no kill leaves it behind."""
    if hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd"):
        descriptor = os.memfd_create("opcheck-sweep")
        return os.fdopen(descriptor, "r+b"), f"/proc/{os.getpid()}/fd/{descriptor}"
    file = tempfile.NamedTemporaryFile(prefix="opcheck-sweep-")  # noqa: SIM115
    return file, file.name


# Runners wait here between tasks. A cluster's worker is not told that a sweep is over, so each has
# a timer that closes it.
_idle: dict[_TaskRunner, threading.Timer] = {}
_idle_lock = threading.Lock()


def _take(wanted: Callable[[_TaskRunner], bool]) -> _TaskRunner | None:
    with _idle_lock:
        runner = next(filter(wanted, _idle), None)
        if runner is not None:
            _idle.pop(runner).cancel()
        return runner


def _retire(wanted: Callable[[_TaskRunner], bool]) -> None:
    while runner := _take(wanted):
        runner.close()


@contextlib.contextmanager
def _runner_for(job: Job) -> Iterator[_TaskRunner]:
    runner = _take(lambda idle: idle.job.token == job.token) or _TaskRunner(job)
    try:
        yield runner
    except BaseException:
        runner.close()
        raise
    timer = threading.Timer(_IDLE_SECONDS, _retire, [lambda idle: idle is runner])
    timer.daemon = True
    with _idle_lock:
        _idle[runner] = timer
        timer.start()


def do_task(job: Job, task: Task) -> Tally:
    with _runner_for(job) as runner:
        return runner.do(task)


def close_task_runners(job: Job) -> None:
    _retire(lambda idle: idle.job.token == job.token)
