"""What happens inside a worker: one call, with the checks that need no reference."""

import contextlib
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from opcheck.conformance import backends, binaries
from opcheck.conformance.axes import Level
from opcheck.conformance.backends.base import Backend, BadResult, Function, as_tuple
from opcheck.conformance.calls import Call, Cell, Obstacle, Offering, Outcome
from opcheck.conformance.errors import summarize
from opcheck.conformance.implementation import Impl
from opcheck.conformance.results import Problem
from opcheck.conformance.sparse import Value, identical
from opcheck.conformance.spec import Output


@cache
def subject_function(backend: str, op: str, impl: Impl | None) -> Function:
    """The function under test."""
    halves = [backends.load(backend)]
    binaries.mark()
    if impl is not None:
        return impl.load()
    if op not in halves[0].operators:
        halves.append(backends.load(backend, sparse=True))
    return halves[-1].function(op)


def survey(
    name: str, op: str, impl: Impl | None, cells: Sequence[Cell], level: Level, sparse: bool = False
) -> Offering:
    """What the backend can do here. Raises `UsageError` if `impl` cannot be loaded."""
    try:
        backend = backends.load(name, sparse=sparse)
        known = Offering(version=backend.version(), environment=backend.environment())
    except Exception as error:
        reason = f"{name} failed to import: {summarize(error)}"
        return Offering(lacks=Obstacle("unavailable", reason))
    if impl is None and op not in backend.operators:
        return replace(known, lacks=Obstacle("unsupported", f"{name} has no {op}"))
    subject_function(name, op, impl)
    obstacles = {cell: obstacle for cell in cells if (obstacle := backend.obstacle(cell))}
    return replace(known, obstacles=obstacles, static=backend.static_method(level))


def carrier_of(call: Call) -> Backend:
    return backends.load(call.backend, sparse=call.is_sparse).carrier(call)


def get_ready(call: Call) -> None:
    """The slow steps before a call, which its time limit does not cover."""
    warnings.simplefilter("ignore")
    subject_function(call.backend, call.op, call.impl)
    with contextlib.suppress(Exception):  # The call itself will meet it, and get the verdict.
        carrier_of(call).warm_up(call.cell, call.level)


def perform(call: Call) -> Outcome:
    owner = backends.load(call.backend, sparse=call.is_sparse)
    backend = owner.carrier(call)
    limit = owner.limits.get(call.op) if call.impl is None else None
    if reason := owner.declines(call) or backend.declines(call) or (limit and limit(call)):
        return Outcome(obstacle=Obstacle("unsupported", reason))
    device = call.cell.device
    try:
        arrays = _inputs(backend, call)
        before = [_snapshot(backend, array, device) for array in arrays]
    except Exception as error:
        reason = f"the input cannot be built: {backend.explain(error)}"
        # The function never saw it, so this is no refusal of an invalid input.
        if call.cell.check == "invalid" or backend.is_missing_feature(error):
            return Outcome(obstacle=Obstacle("unsupported", reason))
        return Outcome(problems=(Problem(symptom=_without_numbers(reason), message=reason),))
    try:
        outcome = _evaluate(backend, call, arrays)
    except BaseException as error:  # sys.exit in a kernel is its fault, and not our cue.
        outcome = _explain_exception(backend, call, error)
        if outcome.device_fault:
            return outcome
    changed = [
        Problem(symptom=f"changes its input {name}", message=f"{name} was changed by the call")
        for name, array, old in zip(call.arguments, arrays, before, strict=True)
        if old is not None and _differs(_snapshot(backend, array, device), old)
    ]
    return replace(outcome, problems=(*outcome.problems, *changed))


def _inputs(backend: Backend, call: Call) -> list[Any]:
    pairs = zip(call.case.arrays, call.case.layouts(), strict=True)
    return [backend.to_framework(value, layout, call.cell.device) for value, layout in pairs]


def _snapshot(backend: Backend, array: Any, device: str) -> Value | None:
    try:
        return backend.to_value(array, device)
    except BadResult:
        return None  # An invalid input may be malformed on purpose.


def _differs(now: Value | None, before: Value) -> bool:
    return now is None or not identical(now, before)


def _evaluate(backend: Backend, call: Call, arrays: Sequence[Any]) -> Outcome:
    function = subject_function(call.backend, call.op, call.impl)
    device = call.cell.device
    if call.cell.check == "grad":
        result, pullback = backend.vjp(function, arrays, call)
    else:
        result = backend.bind(function, call)(*arrays)
    if call.cell.check == "invalid":
        for output in as_tuple(result):
            _snapshot(backend, output, device)  # An asynchronous error surfaces on reading.
        return Outcome(outputs=())
    count = len(call.outputs)
    names = ["output"] if count == 1 else [f"output {i}" for i in range(count)]
    returned = (result,) if count == 1 else as_tuple(result)
    if len(returned) != count:
        message = f"returned {type(result).__name__}, where {count} arrays are expected"
        return Outcome(problems=(Problem(symptom="wrong number of outputs", message=message),))
    outputs, problems = _read(backend, device, returned, names, call.outputs)
    if outputs is None or call.cell.check == "forward":
        return Outcome(outputs=outputs, problems=problems)
    expected = [Output(x.shape, x.dtype.name) for x in call.case.arrays]
    names = [f"gradient of {name}" for name in call.arguments]
    pulled = pullback(cotangents_of(call, outputs))
    gradients, problems = _read(backend, device, pulled, names, expected)
    translate = backends.load(call.backend).gradient_conventions.get(call.op)
    if gradients is not None and translate is not None:
        gradients = tuple(translate(call, gradient) for gradient in gradients)
    return Outcome(outputs=outputs, gradients=gradients, problems=problems)


def cotangents_of(call: Call, outputs: tuple[Value, ...]) -> tuple[Any, ...]:
    if call.cotangents is None:
        return call.weights
    with np.errstate(all="ignore"):
        return tuple(call.cotangents.open()(call.weights, outputs))


def _read(
    backend: Backend,
    device: str,
    arrays: Sequence[Any],
    names: Sequence[str],
    expected: Sequence[Output],
) -> tuple[tuple[Value, ...] | None, tuple[Problem, ...]]:
    """The arrays as values if they can be measured, and what is wrong with their form."""
    values, problems = [], []
    for array, name, form in zip(arrays, names, expected, strict=True):
        try:
            value = backend.to_value(array, device)
        except BadResult as error:
            message = f"the {name} is {error}"
            problems.append(Problem(symptom=_without_numbers(message), message=message))
            continue
        aspects = [
            ("shape", str(tuple(value.shape)), str(tuple(form.shape))),
            ("dtype", value.dtype.name, form.dtype),
        ]
        problems += [
            Problem(
                symptom=f"wrong {aspect} of the {name}",
                message=f"the {name} has {aspect} {got}, expected {right}",
            )
            for aspect, got, right in aspects
            if got != right
        ]
        values.append(value)
    return None if problems else tuple(values), tuple(problems)


def _explain_exception(backend: Backend, call: Call, error: BaseException) -> Outcome:
    text = backend.explain(error)
    if call.cell.device != "cpu" and backend.device_failed(call.cell.device):
        problem = Problem(symptom="device fault", message=f"the device faulted: {text}")
        return Outcome(problems=(problem,), device_fault=True)
    if isinstance(error, SystemExit | KeyboardInterrupt):
        problem = Problem(symptom="ends the process", message=f"raised {text}")
        return Outcome(problems=(problem,))
    if backend.is_missing_feature(error):
        return Outcome(obstacle=Obstacle("unsupported", text))
    if call.cell.mode == "static":
        # A tracer wraps exceptions in its own. Where the function raises by itself, say that.
        eager = replace(call, cell=replace(call.cell, mode="eager"))
        try:
            _evaluate(backend, eager, _inputs(backend, eager))
        except BaseException as plain:
            return _explain_exception(backend, eager, plain)
    return Outcome(raised=Problem(symptom=f"raises {_without_numbers(text)}", message=text))


def _without_numbers(text: str) -> str:
    """A message less what varies from case to case: sizes, shapes, dtypes, addresses and paths."""
    text = re.sub(r"(?<!\w)/[\w./-]+/", "", text)
    text = re.sub(r"\b(?:b?float|complex|u?int)\d+\b", "DTYPE", text)
    text = re.sub(r"0x[0-9a-f]+|(?<![A-Za-z_\d])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?", "N", text)
    text = re.sub(r"([(\[])N(?:, ?N)*,?([)\]])", r"\1N\2", text)
    return text if len(text) <= 100 else text[:100].rpartition(" ")[0]
