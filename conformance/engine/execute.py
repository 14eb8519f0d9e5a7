"""What a subject's worker is asked to do: describe its backend, get ready, and make a call."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

from opcheck.conformance import backends, toolchains
from opcheck.conformance.backends import gpu
from opcheck.conformance.backends.base import Backend, as_tuple
from opcheck.conformance.backends.quoting import Function
from opcheck.conformance.engine.calls import reading
from opcheck.conformance.engine.calls.single import Kernel
from opcheck.conformance.engine.random import repeating, seeding
from opcheck.conformance.engine.variations.variation import PLAIN, Variation
from opcheck.conformance.model import (
    Call,
    Capabilities,
    Cell,
    Contract,
    Level,
    Loadable,
    Outcome,
    Signature,
    Skip,
    summarize,
)
from opcheck.conformance.model.arrays import layouts
from opcheck.conformance.toolchains import fallback
from opcheck.conformance.workers import binaries


@lru_cache(maxsize=256)
def subject_function(backend: str, op: str, impl: Loadable | None) -> Function:
    """The function under test."""
    halves = [backends.load(backend)]
    binaries.mark()
    if impl is not None:
        function: Function = toolchains.load_kernel(impl)
        return function
    if not halves[0].offer(op):
        halves.append(backends.load(backend, sparse=True))
    return halves[-1].function(op)


def load_watched(backend: str, op: str, impl: Loadable | None) -> None:
    """For `--forbid fallback`, before anything else has imported the kernel."""
    with _settled(backends.load(backend), None, is_own=False), fallback.following_threads():
        subject_function(backend, op, impl)


@contextmanager
def _settled(backend: Backend, gpu_index: int | None, *, is_own: bool) -> Iterator[None]:
    """A user's kernel keeps its shortcuts on the GPU: they are part of what is judged."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(backend.settings())
        if gpu_index is not None:
            stack.enter_context(backend.gpu.using(gpu_index))
            if is_own:
                _take_no_shortcuts(backend)
        yield


@cache
def _take_no_shortcuts(backend: Backend) -> None:
    with suppress(ValueError):  # Not every build of Paddle has its flags.
        exec(f"{backend.imports}\n{backend.gpu.full_precision}", {})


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
            with _settled(backend, gpu_index, is_own=impl is None):
                free = backend.gpu.free_bytes()
        except RuntimeError as error:  # It is full, or another process has it to itself.
            skips |= dict.fromkeys(on_gpu, Skip("unavailable", summarize(error)))
    if has_it := impl is not None or backend.offer(op) is not None:
        with _settled(backend, None if free is None else gpu_index, is_own=False):
            subject_function(name, op, impl)
    known = Capabilities(version=backend.version(), environment=backend.whole_environment())
    if not has_it:
        return replace(known, lacks=Skip("unsupported", f"{name} has no {op}"))
    return replace(
        known,
        skips=skips,
        static=backend.static_method(level),
        has_strides=backend.has_strides,
        can_reserve=backend.shares_buffers and layouts.can_reserve(),
        free_gpu_bytes=free,
    )


def _array_backend(call: Call) -> Backend:
    return backends.load(call.backend, sparse=call.is_sparse).array_backend(call)


@contextmanager
def _settled_for(call: Call) -> Iterator[None]:
    index = None if call.cell.device == "cpu" else call.gpu
    may_compile = call.impl is not None or call.cell.mode == "static"
    with (
        _settled(_array_backend(call), index, is_own=call.impl is None),
        toolchains.always_compiling() if may_compile else nullcontext(),
    ):
        yield


def get_ready(call: Call) -> None:
    """The slow steps before a call, which its time limit does not cover."""
    with suppress(Exception), _settled_for(call):  # The call itself will meet it.
        if call.contract.forbids_fallback:
            load_watched(call.backend, call.op, call.impl)
        subject_function(call.backend, call.op, call.impl)
        _array_backend(call).warm_up(call.cell, call.compiler_level)


def execute(call: Call, variation: Variation = PLAIN) -> Outcome:
    if call.cell.device == "cpu":
        with _settled_for(call):
            return toolchains.observed(call, partial(_execute, variation))
    # CUDA reports a fault at some later call, which must not be another case's.
    backend = _array_backend(call)
    with ExitStack() as stack:
        try:
            stack.enter_context(_settled_for(call))
            outcome = toolchains.observed(call, partial(_execute, variation))
        except Exception as error:
            if gpu.is_out_of_memory(backend.explain(error)):
                outcome = Outcome(skip=reading.OUT_OF_MEMORY)
            elif backend.gpu.has_failed():
                return reading.device_fault(backend.explain(error))
            else:
                raise
        return outcome if outcome.device_fault else _with_late_errors(backend.gpu, outcome)


def _with_late_errors(device: gpu.Gpu, outcome: Outcome) -> Outcome:
    if device.has_failed():
        if gpu.is_out_of_memory(outcome.complaint):  # There was no room even to start CUDA.
            return replace(outcome, device_fault=True)
        return reading.device_fault("it was found unusable after the call")
    if text := device.failed_launch():
        outcome = replace(outcome, problems=(*outcome.problems, reading.failed_launch(text)))
    device.release_memory()
    return outcome


def _execute(variation: Variation, call: Call) -> Outcome:
    owner = backends.load(call.backend, sparse=call.is_sparse)
    backend = owner.array_backend(call)
    limit = owner.limits.get(call.op) if call.impl is None else None
    if reason := owner.declines(call) or backend.declines(call) or (limit and limit(call)):
        return Outcome(skip=Skip("unsupported", reason))
    try:
        given, call = call, fitted(call)
    except NotImplementedError as error:
        return Outcome(skip=Skip("unsupported", str(error), declined=True))
    if variation.may_refuse:
        call = replace(call, contract=call.contract.with_more(Contract.of(["raising"])))
    function = with_roles(subject_function(call.backend, call.op, call.impl), call)
    if call.contract.forbids_fallback and call.cell.mode == "static":
        # A graph cannot be watched, so this looks for a fallback beforehand.
        _execute(PLAIN, replace(given, cell=replace(given.cell, mode="eager")))
    elif call.contract.forbids_fallback and variation.may_wait:
        function = fallback.watched(function, call)
    kernel = Kernel(backend, function, is_watched=call.impl is not None)
    outcome = repeating.twice(kernel, call) if call.is_twice else variation.perform(kernel, call)
    if seeding.may_want_tensors(given, call, outcome):
        again = _execute(variation, replace(given, has_tensor_seeds=True))
        return outcome if again.outputs is None else again
    return outcome


def with_roles(function: Function, call: Call) -> Function:
    function = call.case.form.of(function) if call.case.form else function
    written = tuple(i for i, role in enumerate(call.roles) if role.written)
    if call.absent or written:
        return _with_roles(function, call.absent, written, len(call.outputs))
    return function


def fitted(call: Call) -> Call:
    """The call with the keywords that a user's function takes. Raises `NotImplementedError`."""
    if call.impl is None:
        return call
    signature = _signature(subject_function(call.backend, call.op, call.impl))
    # A kernel need not take its formula's seed.
    defaults = {**call.defaults, **{k: x for k, x in call.case.params.items() if k in call.seeds}}
    consumed = call.case.form.consumed if call.case.form else ()
    given, defaults = (
        {k: x for k, x in some.items() if k not in consumed}
        for some in (call.case.params, defaults)
    )
    params = signature.fitted(given, defaults) | {k: call.case.params[k] for k in consumed}
    return seeding.with_seed_arguments(
        replace(call, case=replace(call.case, params=params)), signature.keywords
    )


@lru_cache(maxsize=64)
def _signature(function: Function) -> Signature:
    return Signature.of(function)


@lru_cache(maxsize=64)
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
