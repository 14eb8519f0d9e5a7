"""The result goes into `out`. What the kernel returns must be that too, or None."""

import inspect
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opcheck.conformance.backends.base import as_tuple
from opcheck.conformance.backends.quoting import Function, arguments_source
from opcheck.conformance.engine.calls.memory import Memory
from opcheck.conformance.engine.calls.script import Script
from opcheck.conformance.engine.calls.single import Kernel
from opcheck.conformance.engine.variations.bases import Base
from opcheck.conformance.engine.variations.variation import (
    CALLS_IN_A_SEQUENCE,
    FORWARD,
    MOST_ARGUMENTS,
    Variation,
)
from opcheck.conformance.engine.variations.views import FITS
from opcheck.conformance.model import (
    OUT,
    Call,
    Case,
    Fault,
    Layout,
    Outcome,
    Output,
    Problem,
    Skip,
    Spec,
    fitting,
)
from opcheck.conformance.model.arrays import layouts
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.workers.implementation import Impl

_NO_OUT = Outcome(skip=Skip("unsupported", "it takes no out"))


@dataclass(frozen=True, kw_only=True)
class IntoOut(Variation):
    family, poisoned = "out-argument", (OUT,)
    checks: tuple[str, ...] = FORWARD
    when: str = " in out"
    argument: str = ""
    """The input that is `out` too, if one is."""

    def prefers(self, base: Base) -> float:
        return base.case.form is not None and base.case.form.takes_out

    def applied(self, base: Base) -> tuple[Variation, Case] | None:
        if self.argument:
            x = base.arrays.get(self.argument)
            fits = x is not None and base.outputs == (Output(x.shape, x.dtype.name),)
        else:
            fits = self.layout not in FITS or any(FITS[self.layout](y.shape) for y in base.outputs)
        return super().applied(base) if fits else None

    def patience(self, call: Call) -> int:
        return CALLS_IN_A_SEQUENCE

    def perform(self, kernel: Kernel, call: Call) -> Outcome:
        given = call.impl.as_given() if isinstance(call.impl, Impl) else kernel.function
        form = None if call.impl else call.case.form
        if not (form.takes_out if form else _may_take_out(given)):
            return _NO_OUT
        problems, refusals = list[Problem](), list[Outcome]()

        def wrap(function: Function, memory: Memory) -> Function:
            def into_out(*arrays: Any, **params: Any) -> Any:
                outs = self._outs(call, arrays, memory)
                out = outs[0] if len(outs) == 1 else tuple(outs)
                try:
                    result = function(*arrays, **params, out=out)
                except (TypeError, AttributeError) as error:
                    # Of several results, a user's kernel may give `out` the first alone.
                    is_one = bool(call.impl) and len(outs) > 1 and "tuple" in str(error)
                    refusals.extend([_NO_OUT] * (is_one or _refuses_the_call(error)))
                    raise
                for returned, array in zip(as_tuple(result), outs, strict=False):
                    value = memory.snapshot(array)
                    if (
                        returned is not None
                        and value is not None
                        and memory.differs(returned, value)
                    ):
                        fault = Fault("other", detail="returns something other than its out")
                        message = "what it returns differs from what out holds after the call"
                        problems[:] = [Problem(fault, message)]
                return out

            return into_out

        outcome = replace(kernel, wrap=wrap).call(call)
        return (
            refusals[0] if refusals else replace(outcome, problems=(*outcome.problems, *problems))
        )

    def _outs(self, call: Call, arrays: Sequence[Any], memory: Memory) -> list[Any]:
        if self.argument:
            memory.release(array := arrays[call.arguments.index(self.argument)])
            return [array]
        values = self._poisoned(call)
        return [memory.add(OUT, x, fitting(self.layout, x.ndim), written=True) for x in values]

    def _poisoned(self, call: Call) -> Iterator[Array]:
        for form in call.outputs:
            value = np.empty(form.shape, form.dtype)
            bits = layouts.poison_bits(form.dtype, call.poison_of(OUT) or "nan")
            value.reshape(-1).view(bits.dtype).fill(bits)
            yield value

    def source(self, script: Script) -> tuple[list[str], list[str]]:
        with np.errstate(invalid="ignore"):
            outs = [
                script.array(x, fitting(self.layout, x.ndim)) for x in self._poisoned(script.call)
            ]
        call = f"f({arguments_source(script.call)}, out=out)"
        return script.inputs(), [f"out = {self.argument or ', '.join(outs)}", call, "result = out"]


def _may_take_out(function: Function) -> bool:
    try:
        return "out" in inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):
        return "out=" in (function.__doc__ or "").strip().partition("\n")[0]  # A compiled function.


def _refuses_the_call(error: Exception) -> bool:
    """Whether it arose before any of the function's own Python ran."""
    *_, (frame, _line) = traceback.walk_tb(error.__traceback__)
    return str(frame.f_globals.get("__name__", "opcheck.")).startswith("opcheck.")


def variations_of(spec: Spec) -> Iterator[Variation]:
    if "out" in spec.params or any(role.name == "out" or role.written for role in spec.roles):
        return
    yield IntoOut(name="contiguous")
    layout: Layout
    for layout in ("transposed", "strided", "sliced", "offset"):
        yield IntoOut(name=layout, layout=layout, traits=(f"{layout} out",), is_new_input=True)
    for x in (role.name for role in spec.roles[:MOST_ARGUMENTS] if spec.in_place):
        yield IntoOut(name=f"out={x}", argument=x, traits=(f"out is {x}",), may_refuse=True)
