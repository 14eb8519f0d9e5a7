"""Writes a stand-alone reproduction of a call, which needs only its framework. Runs in a worker."""

import inspect
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from opcheck.conformance import backends, toolchains
from opcheck.conformance.backends.base import OperatorSource
from opcheck.conformance.backends.quoting import Function
from opcheck.conformance.engine.calls.script import Script
from opcheck.conformance.engine.calls.single import cotangents_of
from opcheck.conformance.engine.execute import fitted
from opcheck.conformance.engine.random import seeding
from opcheck.conformance.engine.variations.variation import Variation
from opcheck.conformance.model import COTANGENT, OUT, Call, Fault, Problem
from opcheck.conformance.model.arrays.sparse import Value
from opcheck.conformance.workers.implementation import Impl


@dataclass(frozen=True)
class Reproduction:
    """The source of one call, in parts. Its steps set `result`, and may set `gradients`."""

    comment: Sequence[str]
    imports: Sequence[str]
    definition: str
    """It sets `f`."""
    inputs: Sequence[str]
    steps: Sequence[str]
    showing: Sequence[str]
    """The steps again, among lines that print what shows the fault."""

    @property
    def script(self) -> str:
        blocks = [self.comment, self.imports, [self.definition], self.inputs, self.showing]
        return "\n\n".join("\n".join(block) for block in blocks) + "\n"


def write(
    call: Call,
    variation: Variation,
    case_id: str,
    problem: Problem | None,
    outputs: tuple[Value, ...] | None,
    seed: int = 0,
) -> Reproduction:
    owner = backends.load(call.backend, sparse=call.is_sparse)
    backend = owner.array_backend(call)
    comment = [f"{case_id}, on {owner.version()}"]
    if options := [*call.contract.options, *["--seed", str(seed)] * bool(seed)]:
        comment.append(f"Judged with {' '.join(options)}")
    if problem is not None:
        # A kernel's message may hold anything, and Python takes no NUL even in a comment.
        words = f"Fault: {problem.symptom}. {problem.message}"
        comment += textwrap.wrap("".join(c if c.isprintable() else " " for c in words), 98)
    imports = ["import numpy as np", *backend.imports.splitlines(), *owner.imports.splitlines()]
    if call.cell.device != "cpu":
        imports += backend.gpu.full_precision.splitlines() * (call.impl is None)
        imports += backend.gpu.source(call.gpu)
    imports += toolchains.script_lines(replace(call, order=problem.order if problem else None))
    own = call.impl if isinstance(call.impl, Impl) else None
    definition = _load(own) if own else _quote(owner.offer(call.op) or owner.operators[call.op])
    if "def " in definition:
        imports.insert(0, "from __future__ import annotations")
    if isinstance(call.impl, Impl) and call.impl.adapter:
        definition += "\n" + call.impl.adapter.load().source(call.impl.as_given(), call.case)
    if call.case.form:
        definition += f"\nf = {call.case.form.text}"
    call = fitted(call)
    if call.absent:
        passed = list(call.arguments)
        for position in call.absent:
            passed.insert(position, "None")
        definition += (
            f"\nf = lambda {', '.join(call.arguments)}, f=f, **k: f({', '.join(passed)}, **k)"
        )
    fault = problem.fault if problem else Fault("other")
    if fault.kind not in ("stray-read", "stray-write"):
        call = replace(call, poison=None)  # No guard zones, then.
    drawn = call.cotangents[: len(call.outputs)]
    script = Script(backend, call, drawn if outputs is None else cotangents_of(call, outputs))
    inputs, steps = variation.source(script)
    if fault.kind == "nondeterministic" and call.cell.mode == "eager" and not call.as_if_tuned:
        steps = [*steps, *script.printing, *steps]
    showing = [backend.all_digits, *_with_evidence(script, fault, [*steps, *script.printing])]
    return Reproduction(
        [f"# {line}" for line in comment],
        list(dict.fromkeys(imports)),
        definition,
        inputs,
        [*seeding.source(call), *(x for x in steps if not x.lstrip().startswith("print("))],
        [*seeding.source(call), *showing],
    )


def _with_evidence(script: Script, fault: Fault, steps: list[str]) -> list[str]:
    name = fault.target
    if (fault.kind, name) == ("fallback", "torch"):
        names = "sorted({event.name for event in profile.function_events})"
        profiled = ["with torch.autograd.profiler.profile() as profile:"]
        profiled += (textwrap.indent(step, "    ") for step in steps)
        return [*profiled, f'print("torch\'s operators:", {names})']
    if fault == Fault("mutation", COTANGENT):
        return [*steps, 'print("cotangents after:", cotangents)']
    if fault.kind == "mutation" and name in script.call.arguments:
        return [f'print("{name} before:", {name})', *steps, f'print("{name} after:", {name})']
    is_named = fault.kind == "stray-write" and name in (*script.call.arguments, OUT)
    if is_named and (storage := script.backend.storage_source(name)):
        return [*steps, f'print("the memory of {name}:", {storage})']
    return steps


def _load(impl: Impl) -> str:
    if impl.design:
        return f"{impl.design.script()}\n\nf = {impl.name}"
    where = impl.label.rpartition(":")[0]
    first, *rest = impl.name.split(".")
    attributes = "".join(f".{part}" for part in rest)
    if impl.file is None:
        return f"import {where}\n\nf = {where}.{impl.name}"
    return (
        f"import runpy, sys\n\nsys.path.insert(0, {str(impl.file.parent)!r})\n"
        f"f = runpy.run_path({str(impl.file)!r})[{first!r}]{attributes}"
    )


def _quote(offer: OperatorSource) -> str:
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
