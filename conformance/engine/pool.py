"""Runs cases side by side, each job with workers of its own."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from opcheck.conformance.cases.memory import MOST_REFERENCE_BYTES
from opcheck.conformance.engine.case_runner import CaseRunner
from opcheck.conformance.engine.hosts import Hosts, hosts_for
from opcheck.conformance.engine.request import Request
from opcheck.conformance.engine.subject_worker import TimeoutPolicy
from opcheck.conformance.model.arrays.own_work import own_work
from opcheck.conformance.workers import process
from opcheck.conformance.workers.caller import InProcess
from opcheck.conformance.workers.pinning import available_cores

T = TypeVar("T")

Progress = Callable[[str, int, int], None]
"""Is told what is going on, how many steps of it are done, and how many there are."""


_MOST_DEFAULT_JOBS = 8  # Each job holds a worker for every subject, and a GPU context with it.
# A context and a framework's cache, for the subject and the second reference, and a large case.
_GPU_BYTES_FOR_A_JOB = 4 * 2**30


@contextmanager
def threads(count: int) -> Iterator[ThreadPoolExecutor]:
    """For tasks that only wait for workers. An interruption ends those workers, hung or not."""
    pool = ThreadPoolExecutor(count)
    try:
        yield pool
    except BaseException:
        pool.shutdown(wait=False, cancel_futures=True)
        with process.halted():
            pool.shutdown()
        raise
    pool.shutdown(cancel_futures=True)


@dataclass(frozen=True)
class Step(Generic[T]):
    run: Callable[[CaseRunner], T]
    memory: int = 0
    """About how many bytes it takes."""


class WorkerPool:
    """A `CaseRunner` for each job. Steps wait for a job, and for their share of memory."""

    def __init__(self, jobs: int, hosts: Hosts, pool: ThreadPoolExecutor) -> None:
        timeouts: dict[object, TimeoutPolicy] = {}
        self.case_runners = [CaseRunner(hosts, timeouts) for _ in range(jobs)]
        self._idle, self._threads = self.case_runners[::-1], pool
        self._room, self._free = threading.Condition(), MOST_REFERENCE_BYTES

    @property
    def first(self) -> CaseRunner:
        return self.case_runners[0]

    def fit(self, free_gpu_bytes: int) -> None:
        """From now on, run no more jobs than the GPU has room for."""
        self._idle = self._idle[-max(free_gpu_bytes // _GPU_BYTES_FOR_A_JOB, 1) :]

    def map(
        self,
        steps: Iterable[Step[T]],
        progress: Callable[[int, int], None] = lambda *_: None,
        until: Callable[[T], bool] | None = None,
    ) -> list[T]:
        """The results in order, up to the first that `until` holds for. `steps` may be lazy."""
        results: list[T] = []
        ends: list[int] = []

        def work(number: int, step: Step[T]) -> Any:
            if any(end < number for end in ends):
                return None
            with self._job(step.memory) as case_runner:
                result = step.run(case_runner)
            ends.extend([number] * bool(until and until(result)))
            return result

        pending: list[Callable[[], T]] = []
        for number, step in enumerate(steps):
            # One job needs no thread, and a kernel that runs in this process must have none. The
            # first step runs alone, since most wrong kernels fail it.
            if until and (number == 0 or len(self.case_runners) == 1):
                results.append(work(number, step))
            elif len(self.case_runners) == 1:
                pending.append(partial(work, number, step))
            else:
                pending.append(self._threads.submit(work, number, step).result)
            if ends:
                break
        total = len(results) + len(pending)
        for finish in pending:
            results.append(finish())
            progress(len(results), total)
        return results[: min(ends, default=total) + 1]

    @contextmanager
    def _job(self, memory: int) -> Iterator[CaseRunner]:
        memory = min(memory, MOST_REFERENCE_BYTES)
        with self._room:
            self._room.wait_for(lambda: self._idle and memory <= self._free)
            case_runner = self._idle.pop()
            self._free -= memory
        try:
            yield case_runner
        finally:
            with self._room:
                self._idle.append(case_runner)
                self._free += memory
                self._room.notify_all()


@contextmanager
def worker_pool(request: Request) -> Iterator[WorkerPool]:
    jobs = request.jobs or min(available_cores(), _MOST_DEFAULT_JOBS)
    with own_work(), ExitStack() as workers, hosts_for(request) as hosts, threads(jobs) as pool:
        made = WorkerPool(1 if isinstance(hosts.given_kernel, InProcess) else jobs, hosts, pool)
        for case_runner in made.case_runners:
            workers.callback(case_runner.close)
        yield made
