"""Workers that hold one side of a comparison."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from opcheck.conformance.backends import BACKENDS
from opcheck.conformance.engine import execute
from opcheck.conformance.engine.survey import prepare
from opcheck.conformance.model import UsageError
from opcheck.conformance.timing import sides
from opcheck.conformance.timing.sides import Origins, Side
from opcheck.conformance.workers import process
from opcheck.conformance.workers.supervisor import Supervisor

T = TypeVar("T")

_BARE_SERVER = "bare"


class SideSupervisor(Supervisor):
    """Each of its fresh workers first takes on the side's folder and imports."""

    def __init__(self, side: Side) -> None:
        if side.base and side.impl is None:
            # The usual server has imported the head's build of the operator.
            process.preload(_BARE_SERVER, [execute.__name__, sides.__name__])
            super().__init__(_BARE_SERVER)
        else:
            prepare(side.backend)
            process.preload(BACKENDS[side.backend].server, [sides.__name__])
            super().__init__(BACKENDS[side.backend].server)
        self._side = side

    def call(self, function: Callable[..., T], *arguments: Any, **limits: Any) -> T:
        if self._worker is None:
            super().call(sides.move_in, self._side)
        return super().call(function, *arguments, **limits)


def origins(side: Side, modules: Sequence[str]) -> Origins:
    """Where this side's worker finds the modules. Raises `UsageError` if it dies on the way."""
    supervisor = SideSupervisor(side)
    try:
        return supervisor.call(sides.locate, side, modules)
    except process.WorkerError as error:
        what = side.impl.label if side.impl else side.backend
        raise UsageError(f"{what} failed to import: {error.summary}") from None
    finally:
        supervisor.close()
