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

from opcheck.conformance import backends, perform
from opcheck.conformance.caller import Caller, Patience
from opcheck.conformance.errors import UsageError
from opcheck.conformance.examiner import JUDGE_SERVER
from opcheck.conformance.sweep import subject
from opcheck.conformance.sweep.exhaustive import judge_span
from opcheck.conformance.sweep.grid import cut
from opcheck.conformance.sweep.job import Job
from opcheck.conformance.sweep.search import Search, Trial, judge_trials
from opcheck.conformance.sweep.subject import Fault
from opcheck.conformance.sweep.tally import Sample, Tally
from opcheck.conformance.workers.process import Worker, WorkerDied, WorkerHung, WorkerRaised

T = TypeVar("T")

_BATCH = 1 << 18
_SEARCH_BATCH = 512  # Always this many, since JAX and static mode compile for each shape.
_IDLE_SECONDS = 10


@dataclass(frozen=True)
class Task:
    span: range
    budget: int | None = None
    """How many of its inputs to try, if not all."""


class _Stopped(Exception):
    """The subject faulted on these inputs."""

    def __init__(self, fault: Exception, ordinals: Sequence[int]) -> None:
        self.fault, self.ordinals = fault, ordinals


class _Station:
    def __init__(self, job: Job) -> None:
        self.job = job
        backends.prepare(job.call.backend, static=job.call.cell.mode == "static")
        self._subject = Caller(job.call.backend, Patience(job.timeout))
        self._ready = False
        self._judge: Worker | None = None
        self._results, self._path = _shared_file()

    def close(self) -> None:
        self._subject.close()
        if self._judge is not None:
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

    def _try(self, ordinals: Sequence[int]) -> list[Trial]:
        results: list[float] = []
        for start in range(0, len(ordinals), _SEARCH_BATCH):
            batch = list(ordinals[start : start + _SEARCH_BATCH])
            batch += batch[-1:] * (_SEARCH_BATCH - len(batch))
            results += self._evaluate(subject.evaluate, batch).tolist()
        return self._judged(judge_trials, ordinals, results[: len(ordinals)])

    def _judged(self, function: Callable[..., T], *arguments: Any, again: bool = True) -> T:
        try:
            if self._judge is None:
                self._judge = Worker(JUDGE_SERVER)
                self._judge.call(_keep_freed_memory)
            return self._judge.call(function, self.job, *arguments)
        except WorkerDied as death:
            self._judge = None
            if again:
                return self._judged(function, *arguments, again=False)
            raise UsageError(f"the exact reference died of {death}") from None
        except WorkerRaised as error:
            raise UsageError(f"the results could not be judged:\n{error}") from None

    def _attempt(self, function: Callable[..., T], *arguments: Any, timeout: float) -> T:
        call = self.job.call
        try:
            if not self._ready:
                self._subject.run(_keep_freed_memory)
                self._subject.run(perform.get_ready, call)
            self._ready = True
            return self._subject.run(function, call, *arguments, timeout=timeout)
        except WorkerRaised as error:
            raise UsageError(f"{call.op} could not be run:\n{error}") from None
        except (Fault, WorkerDied, WorkerHung):
            self._subject.close()  # After an exception too: it may have been a device's fault.
            self._ready = False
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
        except (Fault, WorkerDied, WorkerHung) as fault:
            raise _Stopped(fault, ordinals) from None

    def _faults(self, ordinals: Sequence[int], timeout: float) -> bool:
        try:
            self._attempt(subject.evaluate, ordinals, timeout=timeout)
        except (Fault, WorkerDied, WorkerHung):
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


# Stations wait here between tasks. A cluster's worker is not told that a sweep is over, so each has
# a timer that closes it.
_idle: dict[_Station, threading.Timer] = {}
_idle_lock = threading.Lock()


def _take(wanted: Callable[[_Station], bool]) -> _Station | None:
    with _idle_lock:
        station = next(filter(wanted, _idle), None)
        if station is not None:
            _idle.pop(station).cancel()
        return station


def _retire(wanted: Callable[[_Station], bool]) -> None:
    while station := _take(wanted):
        station.close()


@contextlib.contextmanager
def _station_for(job: Job) -> Iterator[_Station]:
    station = _take(lambda idle: idle.job.token == job.token) or _Station(job)
    try:
        yield station
    except BaseException:
        station.close()
        raise
    timer = threading.Timer(_IDLE_SECONDS, _retire, [lambda idle: idle is station])
    timer.daemon = True
    with _idle_lock:
        _idle[station] = timer
        timer.start()


def do_task(job: Job, task: Task) -> Tally:
    with _station_for(job) as station:
        return station.do(task)


def close_stations(job: Job) -> None:
    _retire(lambda idle: idle.job.token == job.token)
