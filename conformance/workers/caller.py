"""Runs a function in the state of the process that gave it: in a fork of that, or in it.

So it keeps its closures, patches, compiled code and framework flags, and need not be pickled.
"""

import concurrent.futures.thread
import contextvars
import ctypes
import gc
import os
import re
import signal
import struct
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from opcheck.conformance.model import UsageError
from opcheck.conformance.model.deadline import deadline
from opcheck.conformance.workers import compiling, server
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
        """From a new thread: in the child, OpenMP would wait for ever for this one's pool."""
        work = partial(_work, _torchs_modes(), list(concurrent.futures.thread._threads_queues))

        def fork() -> int:
            if (pid := os.fork()) == 0:
                try:
                    self._control.socket.close()
                    _inherited.update(self._parcels)
                    _detach()
                    server.serve(descriptor, work)
                finally:
                    os._exit(1)
            return pid

        # Python and JAX warn of any fork beside threads. `why_no_fork` knows which ones matter.
        with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(1) as thread:
            self._pid = thread.submit(contextvars.copy_context().run, fork).result()

    def _wait(self) -> None:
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
        _turn_off_thread_cache()
    gc.freeze()  # Workers then neither scan nor copy the caller's objects.
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    _inherited[0] = Parcel((sys.stdout, sys.stderr))  # Freeing them would flush them once more.
    sys.stdout = sys.stderr = open(2, "w", 1, errors="replace", closefd=False)  # noqa: SIM115


def _turn_off_thread_cache() -> None:
    """What GLIBC_TUNABLES does for a new process. glibc has no call for it.

    Its number of bins, their largest size and their capacity lie side by side in its data. Where
    they do not, small blocks that a kernel frees and takes again are not poisoned.
    """
    libc, wanted = ctypes.CDLL(None), struct.pack("NNN", 64, 1032, 7)
    maps = Path("/proc/self/maps").read_text(errors="replace")
    for start, end in re.findall(r"^(\w+)-(\w+) rw-p .*/libc\.so\.6$", maps, re.MULTILINE):
        data = ctypes.string_at(int(start, 16), int(end, 16) - int(start, 16))
        if data.count(wanted) == 1:
            ctypes.c_size_t.from_address(int(start, 16) + data.index(wanted) + 16).value = 0
            for size in [*range(24, 1033, 16)] * 7:  # What it holds already is never given back.
                libc.malloc(size)


def _torchs_modes() -> list[Callable[[], None]]:
    """Steps that enter them in another thread. The default device is one of them."""
    if (torch := sys.modules.get("torch")) is None:
        return []
    of_functions, of_dispatch = torch.overrides, torch.utils._python_dispatch
    return [
        *(
            partial(of_functions._push_mode, x)
            for x in of_functions._get_current_function_mode_stack()
        ),
        *(
            partial(of_dispatch._push_mode, x)
            for x in of_dispatch._get_current_dispatch_mode_stack()
        ),
    ]


def _work(modes: Sequence[Callable[[], None]], pooled: Sequence[Any], descriptor: int) -> None:
    for thread in (thread for thread in pooled if hasattr(thread, "_target")):
        # The threads of the caller's executors, to which a kernel may hand its work.
        threading.Thread(target=thread._target, args=thread._args, daemon=True).start()
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(min(torch.get_num_threads(), _MOST_THREADS))
    for enter in modes:
        enter()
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
