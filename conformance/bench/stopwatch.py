"""The part of a benchmark that runs in a worker: one backend's calls, prepared and timed."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from opcheck.conformance import backends
from opcheck.conformance.backends.base import as_tuple
from opcheck.conformance.bench.benchmark import Contender
from opcheck.conformance.bench.result import NATIVE
from opcheck.conformance.calls import Cell, Obstacle
from opcheck.conformance.errors import summarize
from opcheck.conformance.sparse import Sparse
from opcheck.conformance.spec import Case

_prepared: dict[str, Callable[[], float]] = {}  # Each makes one call, and gives its time.


@dataclass(frozen=True)
class Refusal:
    unsupported: bool
    reason: str


def describe(backend: str) -> dict[str, str]:
    """Import the backend's framework, and give its version."""
    return backends.load(backend).environment()


def obstacle(backend: str, device: str) -> Obstacle | None:
    return backends.load(backend).obstacle(Cell(device, "eager", "forward"))


def prepare(op: str, contender: Contender, case: Case, device: str) -> tuple[Any, ...] | Refusal:
    """Make the call ready to time. Its first run warms it up, and gives the outputs to judge."""
    sparse = any(isinstance(value, Sparse) for value in case.arrays)
    backend = carrier = backends.load(contender.backend, sparse=sparse)
    if contender.backend == NATIVE:
        carrier = backends.load("scipy" if device == "cpu" else "torch", sparse=sparse)
    try:
        arrays = [
            carrier.to_framework(value, layout, device)
            for value, layout in zip(case.arrays, case.layouts(), strict=True)
        ]
        function = backend.function(op) if op in backend.operators else None
        call = contender.prepare(function, *arrays, **case.params)
        _prepared[contender.name] = partial(carrier.time, call, device)
        return tuple(carrier.to_value(output, device) for output in as_tuple(call()))
    except NotImplementedError as error:
        return Refusal(True, summarize(error).removeprefix("NotImplementedError: "))
    except Exception as error:
        return Refusal(backend.is_missing_feature(error), backend.explain(error))


def fastest_call(name: str, seconds: float) -> float:
    """Repeat a prepared call for about this long, and return its shortest time."""
    if name not in _prepared:
        raise RuntimeError("lost its worker to the failure of another call")
    timed, best = _prepared[name], float("inf")
    end = time.perf_counter() + seconds
    while True:
        best = min(best, timed())
        if time.perf_counter() >= end:
            _wait_until_idle()
            return best


def _wait_until_idle() -> None:
    """Thread pools spin for up to 0.2 s after a call, which would slow the next contender."""
    pause = 0.005
    for _ in range(60):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 10:
            return
