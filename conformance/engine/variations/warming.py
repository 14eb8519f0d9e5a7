"""With `--forbid fallback`: a call after many others, by which a kernel may have stopped working.

A benchmark checks the first calls and times the rest, so it rewards a kernel that replays a result.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opcheck.conformance.engine.calls.script import Script
from opcheck.conformance.engine.calls.single import Kernel
from opcheck.conformance.engine.variations.bases import Base
from opcheck.conformance.engine.variations.sequences import other_values
from opcheck.conformance.engine.variations.variation import (
    CALLS_IN_A_SEQUENCE,
    PLAIN,
    Passed,
    Variation,
)
from opcheck.conformance.model import Call, Case, Contract, Notice, Outcome, Problem, Spec
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.toolchains import observation

CALLS = 128  # KernelBench makes about 110 on one shape.
_SHARE_OF_THE_LIMIT, _MOST_SECONDS = 1 / 6, 10.0
_CUT_SHORT = Notice(f"the kernel was warmed up by fewer than {CALLS} calls, for lack of time")


@dataclass(frozen=True, kw_only=True)
class WarmedUp(Variation):
    """There are two, on different cases: a result that was kept is right for one at most."""

    family = "call-sequences"
    traits: tuple[str, ...] = ("warmed-up",)
    when: str = " after many calls on other values"
    hint: str = "It was right on this input at first, so it may replay an earlier result."
    sign: int

    def is_under(self, contract: Contract) -> bool:
        return contract.forbids_fallback

    def is_wanted(self, dtype: str, passed: Passed) -> bool:
        return passed.has_strides and dtype == passed.usual_dtype

    def prefers(self, base: Base) -> float:
        """The example's shape, which is the one that a benchmark times. The rest breaks ties."""
        first = next((x for x in base.arrays.values() if x.dtype.kind not in "iub"), None)
        entry = 0.0 if base.is_sparse or first is None else complex(first.flat[0]).real
        return 4 * (not base.case.may_refuse) + self.sign * float(np.tanh(np.nan_to_num(entry)))

    def applied(self, base: Base) -> tuple[Variation, Case] | None:
        return super().applied(base) if all(x.size for x in base.arrays.values()) else None

    def patience(self, call: Call) -> int:
        return CALLS_IN_A_SEQUENCE

    def for_model(self) -> Variation:
        return PLAIN

    def perform(self, kernel: Kernel, call: Call) -> Outcome:
        """Forward, all the calls get the very same tensors. A backward pass needs new ones."""
        others, made = _unlike(call), list[None]()

        def turns() -> Iterator[None]:
            end = time.monotonic() + min(_SHARE_OF_THE_LIMIT * call.seconds, _MOST_SECONDS)
            while len(made) < CALLS and time.monotonic() < end:
                made.append(None)
                # These values may be invalid, so nothing that is seen of them counts.
                with observation.observing(call):
                    yield

        def after_others(*arrays: Any, **params: Any) -> Any:
            def refill(values: Sequence[Array], *, only_written: bool = False) -> None:
                for role, array, value in zip(call.roles, arrays, values, strict=True):
                    if call.may_write(role) or not only_written:
                        kernel.backend.refill(array, value, call.cell.device)

            for _ in turns():
                refill(others, only_written=len(made) > 1)
                with suppress(Exception):
                    kernel.function(*arrays, **params)
            refill(call.case.arrays)
            return kernel.function(*arrays, **params)

        if call.cell.has_backward:
            negated = tuple(c if c is None else -c for c in call.cotangents)
            for _ in turns():
                kernel.call(replace(call.with_arrays(others), cotangents=negated, poison=None))
        outcome = (kernel if made else replace(kernel, function=after_others)).call(call)
        return replace(outcome, notices=(*outcome.notices, *[_CUT_SHORT] * (len(made) < CALLS)))

    def explained(self, problems: Sequence[Problem], *_: Any, **__: Any) -> Sequence[Problem]:
        return problems  # Each look for stray memory would take all the calls again.

    def source(self, script: Script) -> tuple[list[str], list[str]]:
        call = script.call
        other = replace(script, call=call.with_arrays(_unlike(call)))
        if call.cell.has_backward:
            before, after = [*other.inputs(), *other.passes()], script.inputs()
        else:
            before, after = (
                list(map(script.backend.refill_source, call.arguments, map(script.array, values)))
                for values in (other.call.case.arrays, call.case.arrays)
            )
            before.append(script.bare_call)
        warming = [f"for _ in range({CALLS}):", *(f"    {line}" for line in before)]
        return script.inputs(), [*warming, *after, *script.passes()]


def _unlike(call: Call) -> tuple[Any, ...]:
    """Halving alone would leave a norm's result as it is."""
    pairs = zip(call.roles, other_values(call), strict=True)
    return tuple(x if x.dtype.kind in "iub" or r.is_layout else np.flip(x).copy() for r, x in pairs)


def variations_of(spec: Spec) -> Iterator[Variation]:
    yield WarmedUp(name="warmed-up", sign=1)
    yield WarmedUp(name="warmed-up-again", sign=-1)
