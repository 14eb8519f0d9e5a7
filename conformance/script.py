"""Writes a stand-alone reproduction of a call, which needs only its framework. Runs in a worker."""

import inspect
import textwrap
from collections.abc import Iterator

from opcheck.conformance import backends
from opcheck.conformance.backends.base import Function, Offer
from opcheck.conformance.calls import Call
from opcheck.conformance.implementation import Impl
from opcheck.conformance.perform import cotangents_of
from opcheck.conformance.results import Problem
from opcheck.conformance.sparse import Value


def write(
    call: Call, case_id: str, problem: Problem | None, outputs: tuple[Value, ...] | None
) -> str:
    owner = backends.load(call.backend, sparse=call.is_sparse)
    backend = owner.carrier(call)
    comment = [f"{case_id}, on {owner.version()}"]
    if problem is not None:
        # A kernel's message may hold anything, and Python takes no NUL even in a comment.
        fault = f"Fault: {problem.symptom}. {problem.message}"
        comment += textwrap.wrap("".join(c if c.isprintable() else " " for c in fault), 98)
    imports = ["import numpy as np", *backend.imports.splitlines(), *owner.imports.splitlines()]
    definition = _load(call.impl) if call.impl else _quote(owner.operators[call.op])
    if "def " in definition:
        imports.insert(0, "from __future__ import annotations")
    inputs = [
        f"{name} = {backend.array_source(value, layout, call.cell.device)}"
        for name, value, layout in zip(
            call.arguments, call.case.arrays, call.case.layouts(), strict=True
        )
    ]
    cotangents = call.weights if outputs is None else cotangents_of(call, outputs)
    steps = [*backend.call_source(call, cotangents), 'print("result:", result)']
    if call.cell.check == "grad":
        steps.append('print("gradients:", gradients)')
    for name in call.arguments:
        if problem is not None and problem.symptom == f"changes its input {name}":
            steps = [f'print("{name} before:", {name})', *steps, f'print("{name} after:", {name})']
    steps.insert(0, backend.all_digits)
    blocks = [
        [f"# {line}" for line in comment],
        dict.fromkeys(imports),
        [definition],
        inputs,
        steps,
    ]
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"


def _load(impl: Impl) -> str:
    where = impl.label.rpartition(":")[0]
    first, *rest = impl.name.split(".")
    attributes = "".join(f".{part}" for part in rest)
    if impl.file is None:
        return f"import {where}\n\nf = {where}.{impl.name}"
    return (
        f"import runpy, sys\n\nsys.path.insert(0, {str(impl.file.parent)!r})\n"
        f"f = runpy.run_path({str(impl.file)!r})[{first!r}]{attributes}"
    )


def _quote(offer: Offer) -> str:
    if isinstance(offer, str):
        return f"f = {offer}"
    sources = [inspect.getsource(function) for function in dict.fromkeys(_with_helpers(offer))]
    return "\n".join([*sources, f"f = {offer.__name__}"])


def _with_helpers(function: Function) -> Iterator[Function]:
    """The function, after those functions of its own module that it calls."""
    for name, value in function.__globals__.items():
        is_helper = inspect.isfunction(value) and value.__module__ == function.__module__
        if is_helper and value is not function and f"{name}(" in inspect.getsource(function):
            yield from _with_helpers(value)
    yield function
