"""The sequences of calls that a `Usage` can ask for. Each ends in one outcome to judge."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from opcheck.conformance.backends.base import Function, as_tuple
from opcheck.conformance.engine.calls import reading, tiling
from opcheck.conformance.engine.calls.memory import Memory
from opcheck.conformance.engine.calls.single import Kernel
from opcheck.conformance.model import (
    ON_A_SIDE_STREAM,
    OUT,
    Call,
    Notice,
    Outcome,
    Problem,
    Skip,
    Symptom,
    fitting,
    is_inexact,
)
from opcheck.conformance.model.arrays import layouts
from opcheck.conformance.model.arrays.sparse import Sparse

NO_OUT = Skip("unsupported", "it takes no out")
_VARIES = Notice("two calls on one input gave different bits, which --deterministic would fail")


def perform(kernel: Kernel, call: Call) -> Outcome:
    steps = call.usage.steps
    if steps == "once" and call.contract.deterministic and call.cell.check != "invalid":
        steps = "twice"
    return _SEQUENCES.get(steps, Kernel.call)(kernel, call)


def other_values(call: Call) -> tuple[Any, ...]:
    """Arrays of the same forms. Halving keeps a matrix symmetric, and most values in a domain."""

    def halved(x: Any) -> Any:
        if isinstance(x, Sparse):
            return replace(x, values=halved(x.values))
        return np.asarray(x * 0.5).astype(x.dtype) if is_inexact(x.dtype.name) else np.flip(x)

    pairs = zip(call.roles, call.case.arrays, strict=True)
    return tuple(
        halved(x) if role.dtype == "tested" or is_inexact(x.dtype.name) else x for role, x in pairs
    )


def with_some_gradients(call: Call) -> Call:
    wanted = call.usage.arguments
    return replace(
        call, roles=tuple(replace(r, differentiable=r.name in wanted) for r in call.roles)
    )


def _twice(kernel: Kernel, call: Call) -> Outcome:
    first = kernel.call(call)
    if first.outputs is None or first.device_fault:
        return first
    second = kernel.call(call)
    if (name := reading.first_difference(call, first, second)) is None:
        return first if first.problems else second
    if not call.contract.deterministic:
        return replace(second, notices=(_VARIES,))
    message = f"the {name} of a second call on the same input has other bits"
    problem = Problem(symptom=Symptom("nondeterministic", name), message=message)
    return replace(second, problems=(*second.problems, problem))


def _around_another_call(kernel: Kernel, call: Call) -> Outcome:
    weights = tuple(w if w is None else -w for w in call.weights)
    other = replace(call, case=replace(call.case, arrays=other_values(call)), weights=weights)
    return kernel.call(call, meanwhile=lambda: kernel.call(other))


def _refilled(kernel: Kernel, call: Call) -> Outcome:
    """The same arrays have held other values in an earlier call, which a cache may remember."""

    def refill(arrays: tuple[Any, ...], values: tuple[Any, ...]) -> None:
        for array, value in zip(arrays, values, strict=True):
            kernel.backend.refill(array, value, call.cell.device)

    def after_another(*arrays: Any, **params: Any) -> Any:
        refill(arrays, other_values(call))
        with suppress(Exception):
            kernel.function(*arrays, **params)
        refill(arrays, call.case.arrays)
        return kernel.function(*arrays, **params)

    return replace(kernel, function=after_another).call(call)


def _some_gradients(kernel: Kernel, call: Call) -> Outcome:
    """A judge takes all the gradients, so those not asked for come from an ordinary call."""
    partial = with_some_gradients(call)
    some = kernel.call(partial)
    if some.gradients is None:
        return some
    if (whole := kernel.call(call)).gradients is None:
        return whole
    gradients = dict(zip(call.differentiated, whole.gradients, strict=True))
    gradients |= zip(partial.differentiated, some.gradients, strict=True)
    return replace(some, gradients=tuple(gradients.values()))


def _into_out(kernel: Kernel, call: Call) -> Outcome:
    """What `out` holds afterwards is judged. What the kernel returns must be that too, or None."""
    usage, problems = call.usage, list[Problem]()

    def poisoned(memory: Memory, shape: tuple[int, ...], dtype: str) -> Any:
        value = np.empty(shape, dtype)
        bits = layouts.poison_bits(dtype, usage.poison_of(OUT) or "nan")
        value.reshape(-1).view(bits.dtype).fill(bits)
        return memory.add(OUT, value, fitting(usage.out, len(shape)), written=True)

    def wrap(function: Function, memory: Memory) -> Function:
        def into_out(*arrays: Any, **params: Any) -> Any:
            outs = [arrays[call.arguments.index(name)] for name in usage.arguments]
            for array in outs:
                memory.release(array)
            outs = outs or [poisoned(memory, form.shape, form.dtype) for form in call.outputs]
            out = outs[0] if len(outs) == 1 else tuple(outs)
            result = function(*arrays, **params, out=out)
            for returned, given in zip(as_tuple(result), outs, strict=False):
                value = memory.snapshot(given)
                if returned is not None and value is not None and memory.differs(returned, value):
                    symptom = Symptom("other", detail="returns something other than its out")
                    message = "what it returns differs from what out holds after the call"
                    problems[:] = [Problem(symptom=symptom, message=message)]
            return out

        return into_out

    outcome = kernel.call(call, wrap=wrap)
    error = outcome.raised or outcome.skip
    words = error.message if isinstance(error, Problem) else error.reason if error else ""
    if words.startswith("TypeError") and ("keyword" in words or "argument" in words):
        return Outcome(skip=NO_OUT)
    return replace(outcome, problems=(*outcome.problems, *problems))


def _on_a_side_stream(kernel: Kernel, call: Call) -> Outcome:
    stream = kernel.backend.side_stream(late_inputs=call.usage.steps == "late-inputs")
    if stream is None:
        return Outcome(skip=Skip("unsupported", f"opcheck does not use {call.backend}'s streams"))
    with stream as delay:
        first = kernel.call(call)  # Loading code or taking memory waits for every stream.
        return first if first.device_fault else kernel.call(call, before=delay)


_SEQUENCES: dict[str, Callable[[Kernel, Call], Outcome]] = {
    "twice": _twice,
    "other-call": _around_another_call,
    "refilled": _refilled,
    "some-gradients": _some_gradients,
    "out": _into_out,
    "tiled": tiling.tiled,
    **dict.fromkeys(ON_A_SIDE_STREAM, _on_a_side_stream),
}
