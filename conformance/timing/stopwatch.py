"""Prepares calls and times them, in a worker."""

import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from opcheck.conformance import backends
from opcheck.conformance.backends.base import Backend, as_tuple
from opcheck.conformance.model import NATIVE, Case, Cell, Skip, summarize
from opcheck.conformance.model.arrays.sparse import Sparse
from opcheck.conformance.timing.benchmark import Contender, Timed
from opcheck.conformance.timing.run_queue import undisturbed
from opcheck.conformance.workers.process import DeviceFault

_prepared: dict[Hashable, Callable[[], float]] = {}  # Each makes one call, and gives its time.
_for_good = ExitStack()


@dataclass(frozen=True)
class Refusal:
    unsupported: bool
    reason: str


def describe(backend: str) -> dict[str, str]:
    """Import the backend's framework, and give its version."""
    return backends.load(backend).whole_environment()


def skip(backend: str, device: str) -> Skip | None:
    return backends.load(backend).skip(Cell(device, "eager", "forward"))


def set_up(
    key: Hashable, backend: str, case: Case, device: str, make: Callable[..., Timed]
) -> tuple[Backend, Any]:
    """Make a call ready to time, and run it once. Returns the arrays' backend, and the result."""
    if backend == NATIVE:
        backend = "scipy" if device == "cpu" else "torch"
    holder = backends.load(backend, sparse=_is_sparse(case))
    _for_good.enter_context(holder.settings())
    pairs = zip(case.arrays, case.layouts(), strict=True)
    call = make(*(holder.to_framework(x, layout, device) for x, layout in pairs), **case.params)

    def timed() -> float:
        with _watching(holder, device):
            return holder.time(call, device)

    _prepared[key] = timed
    with _watching(holder, device):
        return holder, call()


@contextmanager
def _watching(holder: Backend, device: str) -> Iterator[None]:
    """CUDA reports a fault at some later call, which must not be another contender's."""
    try:
        yield
    finally:
        if device != "cpu" and holder.gpu.has_failed():
            raise DeviceFault("the device faulted")


def is_prepared(key: Hashable) -> bool:
    return key in _prepared


def _is_sparse(case: Case) -> bool:
    return any(isinstance(value, Sparse) for value in case.arrays)


def prepare(op: str, contender: Contender, case: Case, device: str) -> tuple[Any, ...] | Refusal:
    """Set a contender's call up, and give the outputs to judge."""
    backend = backends.load(contender.backend, sparse=_is_sparse(case))
    try:
        make = partial(contender.prepare, backend.function(op) if op in backend.operators else None)
        arrays = contender.arrays or contender.backend
        holder, result = set_up(contender.name, arrays, case, device, make)
        if device == "cpu":
            _prepared[contender.name] = undisturbed(_prepared[contender.name])
        return tuple(holder.to_value(output, device) for output in as_tuple(result))
    except DeviceFault:
        raise
    except NotImplementedError as error:
        return Refusal(True, summarize(error).removeprefix("NotImplementedError: "))
    except Exception as error:
        return Refusal(backend.is_missing_feature(error), backend.explain(error))


def fastest_call(name: Hashable, seconds: float) -> float:
    """Repeat a prepared call for about this long, and return its shortest time."""
    if name not in _prepared:
        raise RuntimeError("lost its worker to the failure of another call")
    timed, best = _prepared[name], float("inf")
    end = time.perf_counter() + seconds
    while True:
        best = min(best, timed())
        if time.perf_counter() >= end:
            return best


def wait_until_idle() -> None:
    """Thread pools spin for up to 0.2 s after a call, which would slow the next contender."""
    pause = 0.005
    for _ in range(60):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 10:
            return
