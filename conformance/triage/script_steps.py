"""The lines of a reproduction script that build a call's inputs, and do what its `Usage` says."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opcheck.conformance.backends.base import (
    Backend,
    arguments_source,
    guarded_source,
    tiling_source,
)
from opcheck.conformance.engine.calls.sequences import other_values
from opcheck.conformance.model import (
    COTANGENT,
    ON_A_SIDE_STREAM,
    Call,
    Problem,
    Symptom,
    fitting,
    is_inexact,
)
from opcheck.conformance.model.arrays.entries import converted
from opcheck.conformance.model.arrays.sparse import identical


def inputs(backend: Backend, call: Call) -> list[str]:
    usage, values = call.usage, dict(zip(call.arguments, call.case.arrays, strict=True))
    if usage.narrowed:
        values[usage.narrowed[0]] = converted(values[usage.narrowed[0]], usage.narrowed[1])
    sources = {
        name: guarded_source(backend, call, values[name], layout)
        + tiling_source(call) * (name in usage.arguments)
        for name, layout in zip(call.arguments, call.case.layouts(), strict=True)
    }
    if usage.same and identical(*(values[name] for name in usage.same)):
        is_own_leaf = call.cell.has_backward and backend.has_strides
        sources[usage.same[1]] = usage.same[0] + ".detach()" * is_own_leaf
    return [f"{name} = {source}" for name, source in sources.items()]


def steps(
    backend: Backend, call: Call, cotangents: Sequence[Any], problem: Problem | None
) -> list[str]:
    own, symptom = backend.call_source(call, cotangents), problem.symptom if problem else None
    shown = [
        'print("result:", result)',
        *['print("gradients:", gradients)'] * call.cell.has_backward,
    ]
    kind = "twice" if symptom and symptom.kind == "nondeterministic" else call.usage.steps
    if kind == "out":
        own = _into_out(backend, call)
    elif kind == "refilled":
        own = [*_refilled(backend, call), *own]
    elif kind in ON_A_SIDE_STREAM:
        own = [f"f({arguments_source(call)})", *backend.side_stream_source(call), *own]
    elif kind == "twice":
        own = [*own, *shown, *own] if call.cell.mode == "eager" else own
    elif kind == "other-call":
        others = [
            backend.array_source(x, "contiguous", call.cell.device) for x in other_values(call)
        ]
        keywords = [f"{name}={value!r}" for name, value in call.case.params.items()]
        other = f"other = f({', '.join([*others, *keywords])})"
        after = next(i for i, line in enumerate(own) if line.startswith("result")) + 1
        own = [*own[:after], 'print("result at first:", result)', other, *own[after:]]
    if symptom == Symptom("mutation", COTANGENT):
        shown.append('print("cotangents after:", cotangents)')
    if symptom and symptom.kind == "stray-write":
        names = [*call.arguments, *["out"] * (kind == "out")]
        if symptom.target in names and (storage := backend.storage_source(symptom.target)):
            shown.append(f'print("the memory of {symptom.target}:", {storage})')
    return [*own, *shown]


def _refilled(backend: Backend, call: Call) -> list[str]:
    def refills(values: Sequence[Any]) -> list[str]:
        sources = (backend.array_source(x, "contiguous", call.cell.device) for x in values)
        return list(map(backend.refill_source, call.arguments, sources))

    first = f"f({arguments_source(call)})"
    return [*refills(other_values(call)), first, *refills(call.case.arrays)]


def _into_out(backend: Backend, call: Call) -> list[str]:
    outs = list(call.usage.arguments) or [
        guarded_source(
            backend,
            call,
            np.full(form.shape, np.nan if is_inexact(form.dtype) else 77).astype(form.dtype),
            fitting(call.usage.out, len(form.shape)),
        )
        for form in call.outputs
    ]
    return [f"out = {', '.join(outs)}", f"f({arguments_source(call)}, out=out)", "result = out"]
