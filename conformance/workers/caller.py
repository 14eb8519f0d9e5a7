"""Runs a function in the state of the process that gave it: in a fork of that, or in it.

So it keeps its closures, patches, compiled code and framework flags, and need not be pickled.
"""

import concurrent.futures.thread
import ctypes
import gc
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from opcheck.conformance.model import UsageError
from opcheck.conformance.model.deadline import deadline
from opcheck.conformance.workers import compiling, runtimes, server
from opcheck.conformance.workers.parcel import Parcel
from opcheck.conformance.workers.process import (
    WITHOUT_CACHES,
    Server,
    WorkerError,
    WorkerHung,
    WorkerRaised,
    servers,
)

T = TypeVar("T")
_GPU_LIBRARIES = frozenset(["torch", "triton", "paddle", "jax", "cupy", "numba", "pycuda", "warp"])
_MOST_THREADS = 4  # Several workers share the cores.

_inherited: dict[int, Parcel] = {}


def why_no_fork(libraries: Collection[str]) -> str:
    """Why a fork could not run code that uses these libraries, or ""."""
    if not hasattr(os, "fork"):
        return "this system has no fork"
    if not _GPU_LIBRARIES.isdisjoint(libraries) and _cuda_has_started():
        return "CUDA has started"
    bridge = sys.modules.get("jax._src.xla_bridge")
    if "jax" in libraries and bridge and bridge.backends_are_initialized():
        return "JAX has started"
    # Its layer for GNU OpenMP ends a forked child on purpose.
    parallel = sys.modules.get("numba.np.ufunc.parallel")
    return "Numba has started" if getattr(parallel, "_threading_layer", "") == "omp" else ""


def _cuda_has_started() -> bool:
    with suppress(OSError):
        # The driver counts its devices only once somebody has initialised it.
        count, driver = ctypes.c_int(), ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
        return not driver.cuDeviceGetCount(ctypes.byref(count))
    return "torch" in sys.modules and bool(sys.modules["torch"].cuda.is_initialized())


def _parcel_of(key: int) -> Parcel:
    return _inherited[key]


class Fork(Server):
    """A copy of this process as it is now, whose workers have these values already."""

    def __init__(self, values: Iterable[object]) -> None:
        parcels = self._parcels = {id(value): Parcel(value) for value in values}

        def by_key(parcel: Parcel) -> Any:
            key = id(parcel.load())
            return (_parcel_of, (key,)) if key in parcels else parcel.__reduce__()

        self.reducers = {Parcel: by_key}
        super().__init__(WITHOUT_CACHES, dict(os.environ))
        servers[f"fork {id(self)}"] = self

    def _start(self, descriptor: int) -> None:
        pooled = list(concurrent.futures.thread._threads_queues)
        openmp, self._closed = runtimes.gnu_openmp(), threading.Event()
        most_threads = _MOST_THREADS if runtimes.ended_threads(openmp) else 1
        # Python and JAX warn of any fork beside threads. `why_no_fork` knows which ones matter.
        with warnings.catch_warnings(action="ignore"):
            self._pid = os.fork()
        if self._pid == 0:
            try:
                self._control.socket.close()
                _inherited.update(self._parcels)
                _detach()
                server.serve(descriptor, partial(_work, pooled, openmp, most_threads))
            finally:
                os._exit(1)
        runtimes.stop_spinning(openmp, self._closed)

    def _wait(self) -> None:
        self._closed.set()
        servers.pop(f"fork {id(self)}", None)
        pid, self._pid = self._pid, 0
        with suppress(ChildProcessError):
            _ = pid and os.waitpid(pid, 0)


def _detach() -> None:
    """From the caller's terminal, its signal handlers, and whatever captures its output."""
    os.setpgid(0, 0)
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGALRM):
        signal.signal(number, signal.SIG_DFL)
    with suppress(OSError):
        runtimes.turn_off_thread_cache()
    gc.freeze()  # Workers then neither scan nor copy the caller's objects.
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    _inherited[0] = Parcel((sys.stdout, sys.stderr))  # Freeing them would flush them once more.
    sys.stdout = sys.stderr = open(2, "w", 1, errors="replace", closefd=False)  # noqa: SIM115


def _work(pooled: Sequence[Any], openmp: Sequence[Any], most_threads: int, descriptor: int) -> None:
    for thread in (thread for thread in pooled if hasattr(thread, "_target")):
        # The threads of the caller's executors, to which a kernel may hand its work.
        threading.Thread(target=thread._target, args=thread._args, daemon=True).start()
    if (torch := sys.modules.get("torch")) and torch.get_num_threads() > most_threads:
        torch.set_num_threads(most_threads)
    runtimes.stop_spinning(openmp, threading.Event())
    server.work(descriptor)


class InProcess:
    """Stands in for a worker where a fork will not do. A crash then ends the caller too."""

    def __init__(self) -> None:
        self.seconds, self._lock = 0.0, threading.RLock()
        self.lost_gpu_at = ""
        """The case since which its GPU is unusable."""
        self._tail: subprocess.Popen[bytes] | None = None

    def running(self, case: str, call: Callable[[], T]) -> T:
        """If the process dies in the call, its last words name the case."""
        # It prints its last line when the pipe closes, which that does however this process ends.
        self._tail = self._tail or subprocess.Popen(
            ["tail", "-n", "1"], 0, stdin=subprocess.PIPE, stdout=2, process_group=0
        )
        assert self._tail.stdin is not None
        sentence = f"opcheck was running {case}"
        self._tail.stdin.write(f"{sentence}\n".encode())

        def named() -> T:
            return call()

        # pytest captures what `tail` prints, but shows the stack of a crash.
        named.__code__ = named.__code__.replace(co_name=sentence)
        return named()

    def close(self) -> None:
        if tail := self._tail:
            self._tail = None
            tail.kill()
            tail.communicate()

    def call(
        self, function: Callable[..., T], *arguments: Any, timeout: float, to_compile: float = 0.0
    ) -> T:
        """The limit stops Python code alone."""
        with self._lock:
            start = time.monotonic()
            try:
                hung = WorkerHung(f"no answer within {timeout:g} s")
                with deadline(timeout, hung, to_compile, compiling.is_compiling):
                    return function(*arguments)
            except (UsageError, WorkerError):
                raise
            except Exception:
                raise WorkerRaised(traceback.format_exc()) from None
            finally:
                self.seconds = time.monotonic() - start

    def is_crowded(self) -> bool:
        return False
