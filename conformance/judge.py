"""Compares outcomes with the exact reference, which it computes once for all of them."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from opcheck.conformance.axes import Status
from opcheck.conformance.calls import Outcome
from opcheck.conformance.literals import show
from opcheck.conformance.plan import spec_error
from opcheck.conformance.results import Problem
from opcheck.conformance.sparse import Value, identical
from opcheck.conformance.spec import Case, Judge, Measure, Spec
from opcheck.conformance.wide import narrow
from opcheck.conformance.workers.shipping import Parcel

ACCEPTS_INVALID = "accepts invalid input"
NON_FINITE = " where it is NaN or infinite"
WHILE_RECORDING = " while gradients are recorded"


@dataclass(frozen=True)
class Exhibit:
    """An outcome to judge."""

    outcome: Outcome
    check: str
    bounds: str
    forward: int | None = None
    """For a grad check: which earlier exhibit is the forward check in the same cell."""


@dataclass(frozen=True)
class Verdict:
    status: Status
    problems: tuple[Problem, ...] = ()
    error: float | None = None
    bound: float | None = None
    message: str = ""
    profile: tuple[tuple[float, float], ...] = ()


class _References:
    """The exact results of one case, computed on demand."""

    def __init__(self, spec: Spec, case: Case, weights: tuple[Any, ...]) -> None:
        self.spec, self.case, self._weights = spec, spec.filled(case), weights
        self._seen: list[tuple[str, Sequence[Value], list[Measure]]] = []

    @cached_property
    def forward(self) -> Judge:
        return self.spec.reference(self.case)

    @cached_property
    def grad(self) -> Judge:
        assert self.spec.gradient is not None
        return self.spec.gradient.reference(self.case, self._weights)

    def measure(self, check: str, values: Sequence[Value]) -> list[Measure]:
        for seen_check, seen, measures in self._seen:
            if seen_check == check and all(map(identical, seen, values)):
                return measures
        try:
            with np.errstate(all="ignore"):
                measures = list((self.grad if check == "grad" else self.forward)(*values))
            if not measures and any(value.size for value in values):
                raise ValueError("its judge measured nothing")
        except Exception as error:
            raise spec_error(self.spec, f"to judge a {check} check", error) from error
        self._seen.append((check, values, measures))
        return measures


def judge(
    spec: Parcel, case: Case, weights: tuple[Any, ...], exhibits: Sequence[Exhibit]
) -> list[Verdict]:
    references = _References(spec.open(), case, weights)
    verdicts: list[Verdict] = []
    for exhibit in exhibits:
        forward_passed = exhibit.forward is not None and verdicts[exhibit.forward].status == "pass"
        verdicts.append(_verdict(references, exhibit, forward_passed))
    return verdicts


def _verdict(references: _References, exhibit: Exhibit, forward_passed: bool) -> Verdict:
    outcome, check = exhibit.outcome, exhibit.check
    problems = list(outcome.problems)
    if outcome.obstacle is not None and not problems:
        return Verdict(outcome.obstacle.status, message=outcome.obstacle.reason)
    if check == "invalid":
        if outcome.outputs is not None:
            why = "; ".join(references.case.traits)
            message = f"raised nothing for an invalid input{f' ({why})' if why else ''}"
            problems.append(Problem(symptom=ACCEPTS_INVALID, message=message))
    elif outcome.raised is not None and not references.case.may_raise:
        problems.append(outcome.raised)

    values = outcome.gradients if check == "grad" else outcome.outputs
    measures = [] if values is None or check == "invalid" else references.measure(check, values)
    if check == "grad" and forward_passed and outcome.outputs is not None:
        # A kernel may take another path when it has to save values for the backward pass.
        measures = measures + [
            replace(measure, what=measure.what + WHILE_RECORDING)
            for measure in references.measure("forward", outcome.outputs)
            if _share(measure, exhibit.bounds) > 1
        ]
    measures = sorted(measures, key=lambda measure: -_share(measure, exhibit.bounds))
    wrong: dict[str, Problem] = {}
    for measure in measures:
        if _share(measure, exhibit.bounds) > 1:
            problem = _wrong_value(measure, exhibit.bounds, references.spec.unit)
            wrong.setdefault(problem.symptom, problem)
    problems += wrong.values()
    # A measure with no bound at this setting, such as the sign of zero, is no error to show.
    bounded = [m for m in measures if math.isfinite(_bound(m, exhibit.bounds))]
    worst = bounded[0] if bounded else None
    return Verdict(
        "fail" if problems else "pass",
        tuple(problems),
        error=None if worst is None else _error(worst),
        bound=None if worst is None else _bound(worst, exhibit.bounds),
        message="; ".join(problem.message for problem in problems),
        profile=tuple((float(x), float(e)) for m in bounded for x, e in m.profile),
    )


def _error(measure: Measure) -> float:
    return math.inf if math.isnan(measure.error) else float(measure.error)


def _bound(measure: Measure, bounds: str) -> float:
    return float(getattr(measure.bound, bounds))


def _share(measure: Measure, bounds: str) -> float:
    """The error as a share of its bound: above 1 it fails."""
    error, bound = _error(measure), _bound(measure, bounds)
    if error <= bound:
        return error / bound if 0 < bound < math.inf else 0.0
    return max(error / bound, math.nextafter(1, 2)) if bound > 0 else math.inf


def _wrong_value(measure: Measure, bounds: str, unit: str) -> Problem:
    error, bound = _error(measure), _bound(measure, bounds)
    symptom = f"wrong {measure.what}"
    parts = [f"{name} = {show(narrow(value))}" for name, value in measure.at.items()]
    got, exact = (None if x is None else narrow(x) for x in (measure.got, measure.exact))
    if measure.index and not parts:
        parts.append(f"at {list(map(int, measure.index))}")
    if got is not None:
        parts.append(f"got {show(got)}")
    if exact is not None:
        parts.append(f"exact {show(exact)}")
    # Overflow, a lost special value and plain inaccuracy have different causes.
    if exact is not None and not cmath.isfinite(exact):
        symptom += NON_FINITE
    elif got is not None and not cmath.isfinite(got):
        symptom = f"{'NaN' if cmath.isnan(got) else 'infinite'} {measure.what}"
    if math.isfinite(error) and bound > 0:
        parts.append(f"error {error:.3g} {unit}, bound {bound:.3g}")
    message = f"{measure.what}: {', '.join(parts) or 'wrong'}"
    return Problem(
        symptom=symptom,
        message=f"{message}. {measure.note}" if measure.note else message,
        error=error,
        bound=bound,
        index=None if measure.index is None else tuple(map(int, measure.index)),
        got=None if got is None else show(got),
        exact=None if exact is None else show(exact),
    )
