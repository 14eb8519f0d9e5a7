"""One large call made hundreds of times on a GPU, where a race shows only now and then."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opcheck.conformance.bounds.wide import to_double
from opcheck.conformance.engine.calls import reading
from opcheck.conformance.engine.calls.script import Script
from opcheck.conformance.engine.calls.single import Kernel
from opcheck.conformance.engine.variations.bases import Base
from opcheck.conformance.engine.variations.variation import PLAIN, Passed, Variation
from opcheck.conformance.model import Call, Fault, Level, Notice, Outcome, Problem, Skip, Spec

CALLS = 300
_FOR_THE_MEDIAN = 3
_SHARE_OF_THE_LIMIT = 1 / 6


@dataclass(frozen=True, kw_only=True)
class Repeated(Variation):
    """The call whose results lie furthest from the usual ones is judged."""

    family = "call-sequences"
    needs_strides = False
    largest_base = 2**22
    level: Level = "standard"
    traits: tuple[str, ...] = ("many-calls",)
    when: str = " in one of many calls on the same input"
    hint: str = "Other calls on this input were right, which is the mark of a race."

    def is_wanted(self, dtype: str, passed: Passed) -> bool:
        return passed.device != "cpu" and (passed.level == "deep" or dtype == passed.usual_dtype)

    def prefers(self, base: Base) -> float:
        return base.case.size

    def patience(self, call: Call) -> int:
        return _FOR_THE_MEDIAN

    def for_model(self) -> Variation:
        return PLAIN

    def perform(self, kernel: Kernel, call: Call) -> Outcome:
        if call.impl is None:
            return Outcome(skip=Skip("unsupported", "only a user's kernel is repeated"))
        firsts: list[Outcome] = []
        for _ in range(_FOR_THE_MEDIAN):
            if not _is_whole(outcome := kernel.call(call)):
                return outcome
            firsts.append(outcome)
        with np.errstate(all="ignore"):
            usual = [np.sort(each, 0)[1] for each in zip(*map(_results, firsts), strict=True)]
        worst, most, count = firsts[0], 0.0, 0
        for outcome in _calls(kernel, call, firsts):
            count += 1
            if not _is_whole(outcome):
                return outcome
            if not (name := reading.first_difference(call, worst, outcome)) and count > 1:
                continue
            if name and call.contract.deterministic:
                message = f"the {name} of call {count} on the same input has other bits"
                return replace(
                    outcome, problems=(Problem(Fault("nondeterministic", name), message),)
                )
            if (distance := _distance(usual, outcome)) > most:
                worst, most = outcome, distance
        cut = [Notice(f"a large case was repeated fewer than {CALLS} times, for lack of time")]
        return replace(worst, notices=(*worst.notices, *cut * (count < CALLS)))

    def explained(self, problems: Sequence[Problem], *_: Any, **__: Any) -> Sequence[Problem]:
        return problems  # A result that comes and goes would look like one that follows the poison.

    def source(self, script: Script) -> tuple[list[str], list[str]]:
        each = (f"    {line}" for line in [*script.inputs(), *script.passes(), *script.printing])
        return [], [f"for _ in range({CALLS}):", *each]


def _calls(kernel: Kernel, call: Call, firsts: Sequence[Outcome]) -> Iterator[Outcome]:
    yield from firsts
    end = time.monotonic() + _SHARE_OF_THE_LIMIT * call.seconds
    for _ in range(CALLS - len(firsts)):
        if time.monotonic() < end:
            yield kernel.call(call)


def _is_whole(outcome: Outcome) -> bool:
    return outcome.outputs is not None and not (outcome.problems or outcome.raised or outcome.skip)


def _results(outcome: Outcome) -> list[Any]:
    return [to_double(np.ravel(x)) for x in (*(outcome.outputs or ()), *(outcome.gradients or ()))]


def _distance(usual: Sequence[Any], outcome: Outcome) -> float:
    """The largest gap, beside its entry and the mean of that result."""
    distance = 0.0
    with np.errstate(all="ignore"):
        for right, got in zip(usual, _results(outcome), strict=True):
            differs = (got != right) & ~(np.isnan(got) & np.isnan(right))
            if differs.any():
                sizes = np.nan_to_num(np.abs(right), posinf=0)
                gaps = np.abs(got - right)[differs] / (sizes[differs] + sizes.mean())
                distance = max(distance, float(np.nan_to_num(gaps, nan=np.inf).max()))
    return distance


def variations_of(spec: Spec) -> Iterator[Variation]:
    if not spec.randomness:  # The furthest of many random results says nothing.
        yield Repeated(name="many-calls")
