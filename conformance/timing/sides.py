"""What runs in a worker that times one side of a change."""

import warnings
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from opcheck.conformance.backends.base import as_tuple
from opcheck.conformance.engine.execute import subject_function
from opcheck.conformance.engine.sides import Side
from opcheck.conformance.model import Case
from opcheck.conformance.timing.stopwatch import set_up
from opcheck.conformance.workers import binaries, pinning


def enter(side: Side) -> None:
    """Turn a fresh worker into one that times this side."""
    warnings.simplefilter("ignore")
    # Threads that wait for each other on a busy machine drown any change in noise.
    pinning.pin(pinning.usable_cores()[-1:])
    threadpool_limits(1)
    side.imports.enter()
    subject_function(side.backend, side.op, side.impl)


def prepare(side: Side, slot: int, case: Case) -> None:
    function = subject_function(side.backend, side.op, side.impl)

    def call(*arrays: Any, **params: Any) -> None:
        for output in as_tuple(function(*arrays, **params)):
            if hasattr(output, "block_until_ready"):
                output.block_until_ready()  # JAX returns a promise.

    set_up(slot, side.backend, case, "cpu", partial(partial, call))


def loaded_binaries() -> list[str]:
    return list(binaries.loaded())
