"""The worker in which a framework's function is tried, so that a crash costs one try."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from opcheck.conformance.engine.hosts import Hosts
from opcheck.conformance.model import UsageError
from opcheck.conformance.specs.opaque.calling.function import Crashed, Here
from opcheck.conformance.workers.process import WorkerDied, WorkerHung, WorkerRaised
from opcheck.conformance.workers.supervisor import Supervisor
from opcheck.conformance.workers.trees import Imports

T = TypeVar("T")
_TIMEOUT = 30.0


class Laboratory:
    def __init__(self, framework: str, imports: Imports | None) -> None:
        self._framework, self._imports, self._lock = framework, imports, threading.Lock()
        self._worker: Supervisor | None = None

    def call(self, step: Callable[..., T], *arguments: Any) -> T:
        with self._lock:
            is_fresh = self._worker is None
            try:
                return self._attempt(step, arguments)
            except Crashed as error:
                if is_fresh or not isinstance(error.__cause__, WorkerDied):
                    raise
            return self._attempt(step, arguments)  # An earlier try may have done the damage.

    def _attempt(self, step: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        try:
            if self._worker is None:
                host = Hosts().of_kernel(self._framework, None, self._imports)
                self._worker = Supervisor(host, imports=self._imports)
                self._worker.call(_import, self._framework)
            return self._worker.call(step, *arguments, timeout=_TIMEOUT)
        except (WorkerDied, WorkerHung) as error:
            self._worker = None
            raise Crashed(error.summary) from error
        except WorkerRaised as error:
            raise UsageError(f"{self._framework} could not be run: {error.summary}") from None

    def renew(self) -> None:
        with self._lock:
            worker, self._worker = self._worker, None
            if worker is not None:
                worker.close()

    def __reduce__(self) -> Any:
        return Here, ()  # A spec is sent only to workers.


def _import(framework: str) -> None:
    from opcheck.conformance import backends

    module = __import__(framework)
    backends.load(framework)
    getattr(module, "disable_signal_handler", lambda: None)()  # It makes each crash slow.


@cache
def laboratory(framework: str, imports: Imports | None) -> Laboratory:
    """One serves all the functions of a framework."""
    return Laboratory(framework, imports)
