"""The near side of a worker: start one, call a function in it, kill it."""

import atexit
import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from opcheck.conformance.workers.channel import Channel
from opcheck.conformance.workers.server import command

T = TypeVar("T")

# Several workers share the cores, so their libraries get few threads and must not spin. Two
# OpenMP threads still take a kernel through its parallel code. The user's own values win.
_ENVIRONMENT = {
    "OMP_NUM_THREADS": "2",
    "OMP_WAIT_POLICY": "PASSIVE",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
# These caches would make a verdict depend on which cases its worker had met before.
WITHOUT_CACHES = {
    # glibc hands out the blocks of its thread cache as they are, without our poison.
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0",
    # oneDNN may give a view the plan of a packed array, which hides a fault in the view's own.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "0",
}
TIMING = "timing-"
"""Starts the name of a server whose workers are timed, and so keep those caches."""
# Asking for a GPU must not start CUDA before a fork. After it, torch must ask CUDA itself: NVML
# also counts a GPU whose driver is too old, which torch.compile would then try to use.
_SERVER_ONLY = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
_MOST_NEW_MAPPINGS = 5_000  # In JAX, these come with about 1 GB of memory.


class WorkerError(Exception):
    """A call in a worker gave no result."""

    @property
    def summary(self) -> str:
        return str(self).strip().rpartition("\n")[2]


class WorkerDied(WorkerError):
    """The worker ended during a call."""

    def __init__(self, how: str, last_output: str = "") -> None:
        super().__init__(f"{how} ({last_output})" if last_output else how)
        self.how = how

    @property
    def summary(self) -> str:
        return f"its process died of {self}"


class WorkerHung(WorkerError):
    """The worker did not answer in time, and was killed."""


class DeviceFault(WorkerError):
    """Raised in a worker whose device is unusable from now on, so that the worker is replaced."""


class WorkerRaised(WorkerError):
    """The function raised an exception that is not opcheck's own. Holds the traceback."""


class Server:
    """A process that forks workers. They get the environment of the moment, over `defaults`."""

    reducers: Mapping[type, Any] | None = None
    """How its workers are sent what they already have."""

    def __init__(self, defaults: dict[str, str], environ: dict[str, str]) -> None:
        self._defaults, self._environ, self._lock = defaults, environ, threading.Lock()
        near, far = socket.socketpair()
        self._control = Channel(near)
        with far:
            self._start(far.fileno())

    def _start(self, descriptor: int) -> None:
        self._forked = False
        # In a group of its own it misses Ctrl-C, and ends its workers when we are gone. A new
        # session would do too, but Linux would then let it escape the user's `nice`.
        self._process = subprocess.Popen(
            command("serve", descriptor),
            pass_fds=[descriptor],
            env=self._environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def _wait(self) -> None:
        try:
            self._process.wait(2 if self._forked else 0)
        except subprocess.TimeoutExpired:
            self._process.kill()  # It is in the middle of an import.
            self._process.wait()

    def preload(self, modules: Sequence[str], path: Sequence[str] = ()) -> None:
        with self._lock:
            if path:
                self._control.send(("path", list(path)))
            self._control.send(("preload", list(modules)))

    def _ask(self, verb: str, argument: object, descriptors: Sequence[int] = ()) -> int:
        with self._lock:
            try:
                self._control.send((verb, argument))
                if descriptors:
                    socket.send_fds(self._control.socket, [b"!"], descriptors)
                return int(self._control.receive())
            except BaseException as error:
                self.close()  # Half an exchange would put every later answer out of step.
                if isinstance(error, EOFError | OSError):
                    raise WorkerDied("its server's end") from error
                raise

    def fork(self, channel: int, log: int) -> int:
        environ = self._defaults | os.environ
        context = {
            "cwd": os.getcwd(),
            "path": sys.path,
            "dont_write_bytecode": sys.dont_write_bytecode,
            "environ": dict(environ.items() - self._environ.items()),
            "unset": list(self._environ.keys() - environ.keys()),
        }
        pid = self._ask("fork", context, [channel, log])
        self._forked = True
        return pid

    def reap(self, pid: int) -> int:
        return self._ask("reap", pid)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._control.socket.shutdown(socket.SHUT_RDWR)
        self._wait()
        self._control.socket.close()


servers: dict[str, Server] = {}
_servers_lock = threading.Lock()
_halted = threading.Event()


def _server(host: str | Server) -> Server:
    with _servers_lock:
        if _halted.is_set():
            raise InterruptedError("the run is being stopped")
        if isinstance(host, Server):
            return host
        if host not in servers or servers[host]._process.poll() is not None:
            defaults = _ENVIRONMENT | ({} if host.startswith(TIMING) else WITHOUT_CACHES)
            servers[host] = Server(defaults, defaults | _SERVER_ONLY | os.environ)
        return servers[host]


def preload(server: str, modules: Sequence[str], path: Sequence[str] = ()) -> None:
    """Have the named server import modules, for all its later workers. Returns at once.

    `path` takes the place of its `sys.path`.
    """
    _server(server).preload(modules, path)


@atexit.register
def stop_all() -> None:
    """End every server, and with them every worker."""
    with _servers_lock:
        while servers:
            servers.popitem()[1].close()


@contextlib.contextmanager
def halted() -> Iterator[None]:
    """End every worker, and start no new one within the block."""
    _halted.set()
    try:
        stop_all()
        yield
    finally:
        _halted.clear()


os.register_at_fork(after_in_child=servers.clear)


class Worker:
    """A fresh process, forked from a server. What it prints goes to no terminal."""

    def __init__(self, server: str | Server) -> None:
        self._server = _server(server)
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self._first_mappings = 0
        self.seconds = 0.0
        """How long the last call took, but for compiling."""
        near, far = socket.socketpair()
        with far:
            self._pid: int | None = self._server.fork(far.fileno(), self._log.fileno())
            self._channel = Channel(near, self._server.reducers)

    def call(
        self, function: Callable[..., T], *arguments: Any, timeout: float, to_compile: float = 0.0
    ) -> T:
        """Run a module-level function there. After `WorkerDied` or `WorkerHung` it is gone.

        With `to_compile`, compiling has so many seconds of its own, and does not use up `timeout`.
        """
        try:
            self._log.seek(0)  # The worker writes at this same offset.
            self._log.truncate()
            self._channel.send((function, arguments, to_compile > 0))
            reply: tuple[T, Exception | None, str] = self._reply(timeout, to_compile)
        except (EOFError, OSError, pickle.UnpicklingError):
            last_output = self._last_line()
            raise WorkerDied(_describe_exit(self._reap()), last_output) from None
        result, error, trace = reply
        if trace:
            raise error or WorkerRaised(trace)
        return result

    def _reply(self, timeout: float, to_compile: float) -> Any:
        """Before it, the worker says each time whether it is now compiling."""
        left, message = {False: timeout, True: to_compile}, False
        while isinstance(message, bool):
            start = time.monotonic()
            if not self._channel.has_message(left[message]):
                self.close()
                if message:
                    raise WorkerHung(f"it was still compiling after {to_compile:g} s")
                raise WorkerHung(f"no answer within {timeout:g} s")
            left[message] -= time.monotonic() - start
            message = self._channel.receive()
        self.seconds = timeout - left[False]
        return message

    def is_crowded(self) -> bool:
        """Whether it has gained many memory mappings since this was first asked.

        JAX keeps each graph that it compiles in mappings of its own, and Linux limits their number.
        """
        try:
            mappings = Path(f"/proc/{self._pid}/maps").read_bytes().count(b"\n")
        except OSError:
            return False
        self._first_mappings = self._first_mappings or mappings
        return mappings > self._first_mappings + _MOST_NEW_MAPPINGS

    def _last_line(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 2000))
        lines = (self._log.read() or b"").decode(errors="replace").split("\n")
        return next((line.strip()[:200] for line in reversed(lines) if line.strip()), "")

    def _reap(self) -> int:
        pid, self._pid = self._pid, None
        try:
            return 0 if pid is None else self._server.reap(pid)
        finally:
            self._channel.socket.close()
            self._log.close()

    def close(self) -> None:
        """Kill it, with whatever it started."""
        with contextlib.suppress(WorkerDied):
            self._reap()


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"exit status {code}"
    try:
        return signal.Signals(-code).name
    except ValueError:
        return f"signal {-code}"
