"""Calls that follow each other. Each sequence ends in one outcome to judge."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opcheck.conformance.engine.calls.script import Script
from opcheck.conformance.engine.calls.single import Kernel
from opcheck.conformance.engine.random import seeding
from opcheck.conformance.engine.variations.bases import Base
from opcheck.conformance.engine.variations.variation import (
    CALLS_IN_A_SEQUENCE,
    FORWARD,
    GRAD,
    MOST_ARGUMENTS,
    PLAIN,
    Passed,
    Variation,
    called_twice,
)
from opcheck.conformance.model import Call, Case, Outcome, Problem, Skip, Spec, is_inexact
from opcheck.conformance.model.arrays.sparse import Sparse


class _Sequence(Variation):
    family = "call-sequences"

    def patience(self, call: Call) -> int:
        return CALLS_IN_A_SEQUENCE


class Twice(_Sequence):
    needs_strides, fits_sparse = False, True

    def prefers(self, base: Base) -> float:
        return base.case.size

    def on(self, call: Call) -> Call:
        return replace(call, as_if_tuned=True)

    def perform(self, kernel: Kernel, call: Call) -> Outcome:
        return called_twice(kernel, call)

    def source(self, script: Script) -> tuple[list[str], list[str]]:
        return script.inputs(), [*script.passes(), *script.printing, *script.passes()]


class OtherCall(_Sequence):
    """Another call comes after each pass."""

    needs_strides, fits_sparse = False, True

    def perform(self, kernel: Kernel, call: Call) -> Outcome:
        negated = tuple(c if c is None else -c for c in call.cotangents)
        other = replace(call.with_arrays(other_values(call)), cotangents=negated)
        other = seeding.reseeded(other, 1)
        return replace(kernel, meanwhile=lambda: kernel.call(other)).call(call)

    def source(self, script: Script) -> tuple[list[str], list[str]]:
        lines, others = script.passes(), map(script.array, other_values(script.call))
        keywords = (f"{name}={value!r}" for name, value in script.call.case.params.items())
        other = f"other = f({', '.join([*others, *keywords])})"
        after = next(i for i, line in enumerate(lines) if line.startswith("result")) + 1
        lines[after:after] = ['print("result at first:", result)', other]
        return script.inputs(), lines


class Refilled(_Sequence):
    """The same arrays have held other values in an earlier call, which a cache may remember."""

    def applied(self, base: Base) -> tuple[Variation, Case] | None:
        """A framework's in-place function may also change its array's shape or dtype."""
        is_in_place = base.spec.own_framework and any(role.written for role in base.spec.roles)
        return None if is_in_place else super().applied(base)

    def perform(self, kernel: Kernel, call: Call) -> Outcome:
        def refill(arrays: Sequence[Any], values: Sequence[Any]) -> None:
            for array, value in zip(arrays, values, strict=True):
                kernel.backend.refill(array, value, call.cell.device)

        def after_another(*arrays: Any, **params: Any) -> Any:
            refill(arrays, other_values(call))
            with suppress(Exception):
                kernel.function(*arrays, **params)
            refill(arrays, call.case.arrays)
            return kernel.function(*arrays, **params)

        return replace(kernel, function=after_another).call(call)

    def source(self, script: Script) -> tuple[list[str], list[str]]:
        first, then = (
            map(script.backend.refill_source, script.call.arguments, map(script.array, values))
            for values in (other_values(script.call), script.call.case.arrays)
        )
        return script.inputs(), [*first, script.bare_call, *then, *script.passes()]


class SecondBackward(_Sequence):
    needs_intact_inputs = True

    def on(self, call: Call) -> Call:
        return replace(call, backward_passes=2)

    def perform(self, kernel: Kernel, call: Call) -> Outcome:
        return kernel.call(call)


@dataclass(frozen=True, kw_only=True)
class SideStream(_Sequence):
    may_wait = False
    when: str = " when the current stream is not the default one"
    late_inputs: bool

    def is_wanted(self, dtype: str, passed: Passed) -> bool:
        """These wait, and no dtype has a stream of its own."""
        return passed.has_strides and passed.device != "cpu" and dtype == passed.usual_dtype

    def perform(self, kernel: Kernel, call: Call) -> Outcome:
        if (stream := kernel.backend.gpu.side_stream(late_inputs=self.late_inputs)) is None:
            return Outcome(
                skip=Skip("unsupported", f"opcheck does not use {call.backend}'s streams")
            )
        with stream as delay:
            first = kernel.call(call)  # Loading code or taking memory waits for every stream.
            return first if first.device_fault else replace(kernel, before=delay).call(call)

    def for_model(self) -> Variation:
        return PLAIN

    def explained(self, problems: Sequence[Problem], *_: Any, **__: Any) -> Sequence[Problem]:
        return problems  # A result that comes late would look like one that is never written.

    def source(self, script: Script) -> tuple[list[str], list[str]]:
        names, late = script.call.arguments, self.late_inputs
        switch = script.backend.gpu.side_stream_source(names, late_inputs=late)
        return script.inputs(), [script.bare_call, *switch, *script.passes()]


@dataclass(frozen=True, kw_only=True)
class SomeGradients(_Sequence):
    """Only one argument needs a gradient, or all but that one."""

    needs_strides = False
    checks: tuple[str, ...] = GRAD
    when: str = " when only some inputs need one"
    argument: str
    is_alone: bool

    def applied(self, base: Base) -> tuple[Variation, Case] | None:
        names = [r.name for r in base.spec.roles if r.has_gradient and r.name in base.arrays]
        fits = self.argument in names and len(names) >= (2 if self.is_alone else 3)
        return super().applied(base) if fits else None

    def _partial(self, call: Call) -> Call:
        roles = (
            r if (r.name == self.argument) == self.is_alone else replace(r, differentiable=False)
            for r in call.roles
        )
        return replace(call, roles=tuple(roles))

    def perform(self, kernel: Kernel, call: Call) -> Outcome:
        """A judge takes all the gradients, so those not asked for come from an ordinary call."""
        kernel, partial = replace(kernel, may_detach=True), self._partial(call)
        if (some := kernel.call(partial)).gradients is None:
            return some
        if (whole := kernel.call(call)).gradients is None:
            return whole
        if seeding.drew_otherwise(call, some, whole):
            return Outcome(
                skip=Skip("unsupported", seeding.UNSEEDED.text), notices=(seeding.UNSEEDED,)
            )
        gradients = dict(zip(call.differentiated, whole.gradients, strict=True))
        gradients |= zip(partial.differentiated, some.gradients, strict=True)
        return replace(some, gradients=tuple(gradients.values()))

    def source(self, script: Script) -> tuple[list[str], list[str]]:
        return super().source(replace(script, call=self._partial(script.call)))


def other_values(call: Call) -> tuple[Any, ...]:
    """Arrays of the same forms. Halving keeps a matrix symmetric, and most values in a domain."""

    def halved(x: Any) -> Any:
        if isinstance(x, Sparse):
            return replace(x, values=halved(x.values))
        return np.asarray(x * 0.5).astype(x.dtype) if is_inexact(x.dtype.name) else np.flip(x)

    pairs = zip(call.roles, call.case.arrays, strict=True)
    return tuple(
        halved(x)
        if (role.dtype == "tested" and not role.is_layout) or is_inexact(x.dtype.name)
        else x
        for role, x in pairs
    )


def variations_of(spec: Spec) -> Iterator[Variation]:
    yield Twice(name="twice", when=" in a second call on the same input")
    yield OtherCall(name="other-call", when=" when another call comes before the backward pass")
    when = " when its arrays held other values in an earlier call"
    yield Refilled(name="refilled", checks=FORWARD, when=when)
    yield SecondBackward(name="second-backward", checks=GRAD, when=" in a second backward pass")
    yield SideStream(name="late-inputs", late_inputs=True)
    yield SideStream(name="busy-default-stream", late_inputs=False)
    for x in (role.name for role in spec.roles[:MOST_ARGUMENTS] if role.has_gradient):
        only, frozen = f"only {x} needs a gradient", f"{x} needs no gradient"
        yield SomeGradients(name=f"only:{x}", argument=x, is_alone=True, traits=(only,))
        yield SomeGradients(name=f"frozen:{x}", argument=x, is_alone=False, traits=(frozen,))
