"""What a subject's worker is asked to do: describe its backend, get ready, and make a call."""

import contextlib
import inspect
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from opcheck.conformance import backends, toolchains
from opcheck.conformance.backends import gpu
from opcheck.conformance.backends.base import Backend, Function, as_tuple
from opcheck.conformance.engine.calls import reading, sequences
from opcheck.conformance.engine.calls.single import Kernel
from opcheck.conformance.model import (
    Call,
    Capabilities,
    Cell,
    Level,
    Loadable,
    Outcome,
    Signature,
    Skip,
    summarize,
)
from opcheck.conformance.workers import binaries
from opcheck.conformance.workers.implementation import Impl


@cache
def subject_function(backend: str, op: str, impl: Loadable | None) -> Function:
    """The function under test."""
    halves = [backends.load(backend)]
    binaries.mark()
    if impl is not None:
        function: Function = toolchains.load_kernel(impl)
        return function
    if op not in halves[0].operators:
        halves.append(backends.load(backend, sparse=True))
    return halves[-1].function(op)


@cache
def _take_gpu(backend: Backend, index: int, *, is_own: bool) -> None:
    """A user's kernel keeps its settings: they are part of what is judged."""
    backend.take_gpu(index)
    if is_own and backend.full_precision:
        with contextlib.suppress(ValueError):  # Not every build of Paddle has its flags.
            exec(f"{backend.imports}\n{backend.full_precision}", {})


def capabilities_of(
    name: str,
    op: str,
    impl: Loadable | None,
    cells: Sequence[Cell],
    level: Level,
    sparse: bool = False,
    gpu_index: int = 0,
) -> Capabilities:
    """What the backend can do here. Raises `UsageError` if `impl` cannot be loaded."""
    try:
        backend = backends.load(name, sparse=sparse)
        skips = {cell: skip for cell in cells if (skip := backend.skip(cell))}
    except Exception as error:
        reason = f"{name} failed to import: {summarize(error)}"
        return Capabilities(lacks=Skip("unavailable", reason))
    free = None
    if on_gpu := [cell for cell in cells if cell.device != "cpu" and cell not in skips]:
        try:
            _take_gpu(backend, gpu_index, is_own=impl is None)
            free = backend.free_gpu_bytes()
        except RuntimeError as error:  # It is full, or another process has it to itself.
            skips |= dict.fromkeys(on_gpu, Skip("unavailable", summarize(error)))
    if has_it := impl is not None or op in backend.operators:
        subject_function(name, op, impl)
    known = Capabilities(version=backend.version(), environment=backend.whole_environment())
    if not has_it:
        return replace(known, lacks=Skip("unsupported", f"{name} has no {op}"))
    return replace(
        known,
        skips=skips,
        static=backend.static_method(level),
        has_strides=backend.has_strides,
        free_gpu_bytes=free,
    )


def array_backend_of(call: Call) -> Backend:
    return backends.load(call.backend, sparse=call.is_sparse).array_backend(call)


def get_ready(call: Call) -> None:
    """The slow steps before a call, which its time limit does not cover."""
    warnings.simplefilter("ignore")
    if call.cell.device != "cpu":
        with contextlib.suppress(RuntimeError):  # The call itself will find the GPU full.
            _take_gpu(array_backend_of(call), call.gpu, is_own=call.impl is None)
    subject_function(call.backend, call.op, call.impl)
    with contextlib.suppress(Exception):  # The call itself will meet it, and get the verdict.
        array_backend_of(call).warm_up(call.cell, call.compiler_level)


def execute(call: Call) -> Outcome:
    if call.cell.device == "cpu":
        return toolchains.observed(call, _execute)
    # CUDA reports a fault at some later call, which must not be another case's.
    backend, device = array_backend_of(call), call.cell.device
    try:
        _take_gpu(backend, call.gpu, is_own=call.impl is None)
        outcome = toolchains.observed(call, _execute)
    except Exception as error:
        if gpu.is_out_of_memory(backend.explain(error)):
            outcome = Outcome(skip=reading.OUT_OF_MEMORY)
        elif backend.device_failed(device):
            return reading.device_fault(backend.explain(error))
        else:
            raise
    if outcome.device_fault:
        return outcome
    if backend.device_failed(device):
        if gpu.is_out_of_memory(outcome.complaint):  # There was no room even to start CUDA.
            return replace(outcome, device_fault=True)
        return reading.device_fault("it was found unusable after the call")
    if text := backend.failed_launch():
        outcome = replace(outcome, problems=(*outcome.problems, reading.failed_launch(text)))
    backend.release_gpu_memory()
    return outcome


def _execute(call: Call) -> Outcome:
    owner = backends.load(call.backend, sparse=call.is_sparse)
    backend = owner.array_backend(call)
    limit = owner.limits.get(call.op) if call.impl is None else None
    if reason := owner.declines(call) or backend.declines(call) or (limit and limit(call)):
        return Outcome(skip=Skip("unsupported", reason))
    try:
        call = fitted(call)
    except NotImplementedError as error:
        return Outcome(skip=Skip("unsupported", str(error), declined=True))
    function = subject_function(call.backend, call.op, call.impl)
    if call.usage.steps == "out" and not _may_take_out(call, function):
        return Outcome(skip=sequences.NO_OUT)
    if call.usage.narrowed and (reason := _has_no_such_promotion(backend, call)):
        return Outcome(skip=Skip("unsupported", reason))
    written = tuple(i for i, role in enumerate(call.roles) if role.written)
    if call.absent or written:
        function = _with_roles(function, call.absent, written, len(call.outputs))
    return sequences.perform(Kernel(backend, function), call)


def _has_no_such_promotion(backend: Backend, call: Call) -> str | None:
    """The case is judged in the wider dtype, so the backend's own rule must give that."""
    assert call.usage.narrowed is not None
    dtypes = (call.usage.narrowed[1], call.dtype)
    with contextlib.suppress(Exception):
        arrays = [backend.to_framework(np.ones(2, x), "contiguous", "cpu") for x in dtypes]
        if backend.promoted(arrays) == call.dtype:
            return None
    return f"{call.backend} does not promote {dtypes[0]} to {dtypes[1]}"


def _may_take_out(call: Call, function: Function) -> bool:
    given = call.impl.as_given() if isinstance(call.impl, Impl) else function
    try:
        return "out" in inspect.signature(getattr(given, "forward", given)).parameters
    except (TypeError, ValueError):
        return "out=" in (given.__doc__ or "").strip().partition("\n")[0]  # A compiled function.


def fitted(call: Call) -> Call:
    """The call with the keywords that a user's function takes. Raises `NotImplementedError`."""
    if call.impl is None:
        return call
    params = _signature(subject_function(call.backend, call.op, call.impl)).fitted(
        call.case.params, call.defaults
    )
    return replace(call, case=replace(call.case, params=params))


@lru_cache(maxsize=64)
def _signature(function: Function) -> Signature:
    return Signature.of(function)


@cache
def _with_roles(
    function: Function, absent: tuple[int, ...], written: tuple[int, ...], outputs: int
) -> Function:
    """The function of the arrays that are present, which also returns those that it writes to."""

    def adapted(*arrays: Any, **params: Any) -> Any:
        given = list(arrays)
        for position in absent:
            given.insert(position, None)
        result = function(*given, **params)
        if not written:
            return result
        results = [
            *(as_tuple(result) if outputs > len(written) else ()),
            *[arrays[i] for i in written],
        ]
        return results[0] if len(results) == 1 else results

    return adapted
