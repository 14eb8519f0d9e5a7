"""Keeps one worker: starts it when needed, replaces it when it is lost, and limits every call."""

from collections.abc import Callable, Hashable
from typing import Any, TypeAlias, TypeVar

from opcheck.conformance.workers.caller import InProcess
from opcheck.conformance.workers.process import DeviceFault, Server, Worker, WorkerDied, WorkerHung
from opcheck.conformance.workers.trees import Imports

T = TypeVar("T")
Host: TypeAlias = str | Server | InProcess
"""A server, or its name; or this process."""

SET_UP_TIMEOUT = 300.0  # Importing a kernel may compile it.


class Supervisor:
    def __init__(
        self, host: Host, timeout: float = SET_UP_TIMEOUT, imports: Imports | None = None
    ) -> None:
        """Each fresh worker first takes on the `imports`."""
        self._host, self._timeout, self._imports = host, timeout, imports
        self._worker: Worker | InProcess | None = None
        self.prepared: set[Hashable] = set()
        """The keys of the steps that `once` has run in the present worker."""

    def call(
        self,
        function: Callable[..., T],
        *arguments: Any,
        timeout: float | None = None,
        to_compile: float = 0.0,
    ) -> T:
        """Run a module-level function there. Raises a `WorkerError`, or one of opcheck's own."""
        if self._worker is None:
            self._worker = self._host if isinstance(self._host, InProcess) else Worker(self._host)
            if self._imports:
                self.call(self._imports.enter)
        try:
            limit = timeout or self._timeout
            return self._worker.call(function, *arguments, timeout=limit, to_compile=to_compile)
        except (DeviceFault, WorkerDied, WorkerHung):
            self.close()
            raise

    @property
    def seconds(self) -> float:
        """How long the last call took, but for compiling."""
        return self._worker.seconds if self._worker else 0.0

    def once(self, key: Hashable, function: Callable[..., object], *arguments: Any) -> bool:
        """Run a step that each fresh worker needs. Returns whether it had to."""
        if key in self.prepared:
            return False
        self.call(function, *arguments)
        self.prepared.add(key)
        return True

    def replace_if_crowded(self) -> None:
        if self._worker is not None and self._worker.is_crowded():
            self.close()

    def close(self) -> None:
        """Kill the worker. A later call starts a fresh one."""
        worker, self._worker = self._worker, None
        self.prepared.clear()
        if worker is not None:
            worker.close()
