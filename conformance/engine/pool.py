"""Runs cases side by side, each job with workers of its own."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from opcheck.conformance.engine.case_runner import CaseRunner
from opcheck.conformance.engine.subject_worker import TimeoutPolicy
from opcheck.conformance.workers import process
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


class WorkerPool:
    """A `CaseRunner` for each job."""

    def __init__(self, jobs: int, pool: ThreadPoolExecutor) -> None:
        timeouts: dict[object, TimeoutPolicy] = {}
        self.case_runners = [CaseRunner(timeouts) for _ in range(jobs)]
        self._idle, self._threads = self.case_runners[::-1], pool
        self._room = threading.Semaphore(jobs)

    def fit(self, free_gpu_bytes: int) -> None:
        """From now on, run no more jobs than the GPU has room for."""
        jobs = max(free_gpu_bytes // _GPU_BYTES_FOR_A_JOB, 1)
        self._idle = self._idle[-jobs:]
        self._room = threading.Semaphore(len(self._idle))

    def map(self, tasks: Sequence[Callable[[CaseRunner], T]]) -> Iterator[T]:
        return self._threads.map(self._work, tasks)

    def _work(self, task: Callable[[CaseRunner], T]) -> T:
        with self._room:
            case_runner = self._idle.pop()
            try:
                return task(case_runner)
            finally:
                self._idle.append(case_runner)


@contextmanager
def worker_pool(jobs: int | None) -> Iterator[WorkerPool]:
    jobs = jobs or min(available_cores(), _MOST_DEFAULT_JOBS)
    with contextlib.ExitStack() as closing, threads(jobs) as pool:
        workers = WorkerPool(jobs, pool)
        for case_runner in workers.case_runners:
            closing.callback(case_runner.close)
        yield workers
