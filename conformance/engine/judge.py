"""Compares outcomes with the exact reference, which it computes once for all of them."""

import cmath
import math
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from opcheck.conformance.bounds import compare
from opcheck.conformance.bounds.second_derivatives import by_differences
from opcheck.conformance.bounds.wide import narrow
from opcheck.conformance.engine.plan import spec_error
from opcheck.conformance.model import (
    RECORDING,
    Case,
    Expected,
    Measure,
    Notice,
    Outcome,
    Problem,
    Reference,
    Spec,
    Status,
    Symptom,
)
from opcheck.conformance.model.arrays.literals import show
from opcheck.conformance.model.arrays.sparse import Value, identical, stored_arrays
from opcheck.conformance.workers.shipping import Pickled

Weights: TypeAlias = Mapping[str, tuple[Any, ...]]
"""For each check that has a backward pass."""

_LARGEST_KEPT = 2**16
_NO_SECOND = "its second derivative is not known exactly on this case"


@dataclass(frozen=True)
class CheckOutcome:
    """An outcome to judge."""

    outcome: Outcome
    check: str
    bounds: str
    forward: int | None = None
    """For a grad check: which earlier one is the forward check in the same cell."""
    is_second: bool = False
    """The second reference is measured on what the check is about, and nothing else."""
    when: str = ""
    """What sets its wrong values apart from those of a plain call."""


@dataclass(frozen=True)
class Verdict:
    status: Status
    problems: tuple[Problem, ...] = ()
    error: float | None = None
    bound: float | None = None
    message: str = ""
    declined: bool = False
    vacuous: bool = False
    notices: tuple[Notice, ...] = ()
    profile: tuple[tuple[float, float], ...] = ()


class _References:
    """The exact results of one case, computed on demand."""

    def __init__(self, spec: Spec, case: Case, weights: Weights) -> None:
        self.spec, self.case, self.weights = spec, spec.filled(case), weights
        self._seen: list[tuple[str, Sequence[Value], list[Measure]]] = []

    @cached_property
    def forward(self) -> Reference:
        return self.spec.reference(self.case)

    @cached_property
    def grad(self) -> Reference:
        assert self.spec.gradient is not None
        return self.spec.gradient.reference(self.case, self.weights["grad"])

    @cached_property
    def grad2(self) -> Reference | None:
        gradient, weights = self.spec.gradient, self.weights["grad2"]
        assert gradient is not None
        if gradient.second is not None:
            return gradient.second(self.case, weights)
        present = zip(self.spec.roles, self.case.arrays, strict=True)
        named = {i: r.name for i, (r, x) in enumerate(present) if r.has_gradient and x is not None}
        if gradient.cotangents or callable(gradient.reference(self.case, weights[: -len(named)])):
            return None

        def exact(case: Case, seeds: tuple[Any, ...]) -> list[Any]:
            found: Any = gradient.reference(case, seeds)
            return [np.asarray(one.exact) for one in found]

        return by_differences(exact, named, self.case, weights)

    def _further(self, check: str, expected: Expected) -> Any:
        """The error that the contract allows beyond the spec's bounds."""
        if not (share := self.case.contract.approximate):
            return 0.0
        inputs = [*self.case.arrays, *self.weights.get(check, ())]
        return compare.approximation(expected, inputs, share)

    def measure(self, check: str, values: Sequence[Value]) -> list[Measure] | None:
        """None where there is no reference."""
        for seen_check, seen, measures in self._seen:
            if seen_check == check and all(map(identical, seen, values)):
                return measures
        try:
            with np.errstate(all="ignore"):
                reference = getattr(self, "forward" if check == "promotion" else check)
                if reference is None:
                    return None
                measures = compare.measure(reference, values, partial(self._further, check))
            if not measures and any(value.size for value in values):
                raise ValueError("its judge measured nothing")
        except Exception as error:
            raise spec_error(self.spec, f"to judge a {check} check", error) from error
        self._seen.append((check, values, measures))
        return measures


_last: dict[bytes, _References] = {}


def _references_for(spec: Spec, case: Case, weights: Weights) -> _References:
    """The variations of a case come one after another, and share its references."""
    if sum(x.size for x in case.present().arrays) > _LARGEST_KEPT:
        return _References(spec, case, weights)
    key = pickle.dumps((case.arrays, case.params, case.traits, case.grad, case.contract))
    old = _last.pop(key, None)
    _last.clear()
    is_same = old and old.spec is spec and _are_among(weights, old.weights)
    _last[key] = found = old if old and is_same else _References(spec, case, weights)
    return found


def _are_among(new: Weights, old: Weights) -> bool:
    pairs = [(arrays, old.get(check, ())) for check, arrays in new.items() if arrays]
    return all(len(x) == len(y) and all(map(np.array_equal, x, y)) for x, y in pairs)


def judge(
    spec: Pickled, case: Case, weights: Weights, outcomes_to_judge: Sequence[CheckOutcome]
) -> list[Verdict]:
    references = _references_for(spec.load(), case, weights)
    verdicts: list[Verdict] = []
    for checked in outcomes_to_judge:
        told = () if checked.forward is None else verdicts[checked.forward].problems
        verdicts.append(_verdict(references, checked, told))
    return verdicts


def _wrong_while_recording(
    references: _References, checked: CheckOutcome, told: Sequence[Problem]
) -> list[Measure]:
    """A kernel may take another path when it has to save values for the backward pass.

    `told` is what the forward check found, which is not said again unless it has grown.
    """
    if checked.check != "grad" or checked.is_second or checked.outcome.outputs is None:
        return []

    def is_news(measure: Measure) -> bool:
        now = _wrong_value(measure, "", checked.bounds, "")
        return not any(
            now.symptom == old.symptom
            and _error(measure) <= 2 * (old.error or 0)
            and (not (now.extent and old.extent) or now.extent.wrong <= 2 * old.extent.wrong)
            for old in told
        )

    recorded = references.measure("forward", checked.outcome.outputs) or []
    return [m for m in recorded if _share(m, checked.bounds) > 1 and is_news(m)]


def _verdict(references: _References, checked: CheckOutcome, told: Sequence[Problem]) -> Verdict:
    outcome, check = checked.outcome, checked.check
    problems = list(outcome.problems)
    recorded = _wrong_while_recording(references, checked, told)
    if outcome.skip is not None and not problems and not recorded:
        return Verdict(
            outcome.skip.status, message=outcome.skip.reason, declined=outcome.skip.declined
        )
    if check == "invalid":
        if outcome.outputs is not None:
            why = "; ".join(references.case.traits)
            message = f"raised nothing for an invalid input{f' ({why})' if why else ''}"
            problems.append(Problem(symptom=Symptom("accepts-invalid"), message=message))
    elif outcome.raised is not None and not references.case.may_raise:
        problems.append(outcome.raised)

    values = outcome.gradients if check in ("grad", "grad2") else outcome.outputs
    measured = [] if values is None or check == "invalid" else references.measure(check, values)
    if measured is None and not problems:
        return Verdict("unsupported", message=_NO_SECOND)
    measures = measured or []
    found = [(measure, checked.when) for measure in measures] + [(m, RECORDING) for m in recorded]
    found.sort(key=lambda pair: -_share(pair[0], checked.bounds))
    measures = [measure for measure, _ in found]
    wrong: dict[Symptom, Problem] = {}
    for measure, when in found:
        if _share(measure, checked.bounds) > 1:
            problem = _wrong_value(measure, when, checked.bounds, references.spec.unit)
            judged = outcome.outputs if when == RECORDING else values
            wrong.setdefault(problem.symptom, _with_extent(problem, judged or ()))
    problems += wrong.values()
    # A measure with no bound at this setting, such as the sign of zero, is no error to show.
    bounded = [m for m in measures if math.isfinite(_bound(m, checked.bounds))]
    worst = bounded[0] if bounded else None
    return Verdict(
        "fail" if problems else "pass",
        tuple(problems),
        error=None if worst is None else _error(worst),
        bound=None if worst is None else _bound(worst, checked.bounds),
        message="; ".join(problem.message for problem in problems),
        vacuous=not problems and not (bounded and any(math.prod(x.shape) for x in values or ())),
        notices=(*dict.fromkeys(m.notice for m in bounded if m.notice), *outcome.notices),
        profile=tuple((float(x), float(e)) for m in bounded for x, e in m.profile),
    )


def _with_extent(problem: Problem, values: Sequence[Value]) -> Problem:
    """A spec's own judge names only its worst entry. Those that are not finite can be counted."""
    if problem.extent is not None or problem.symptom.kind not in ("nan", "infinite"):
        return problem
    numbers = [stored_arrays(value)[0] for value in values]
    lost = np.concatenate([~np.isfinite(array).ravel() for array in numbers])
    extent = compare.extent_of(lost.reshape(numbers[0].shape) if len(numbers) == 1 else lost)
    return replace(problem, extent=extent)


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


def _wrong_value(measure: Measure, when: str, bounds: str, unit: str) -> Problem:
    error, bound = _error(measure), _bound(measure, bounds)
    kind = "value"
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
        kind = "special-value"
    elif got is not None and not cmath.isfinite(got):
        kind = "nan" if cmath.isnan(got) else "infinite"
    if measure.allowed is not None:
        parts += [f"allowed ±{measure.allowed:.3g}"] * math.isfinite(error)
    elif math.isfinite(error) and bound > 0:
        parts.append(f"error {error:.3g} {unit}, bound {bound:.3g}")
    message = f"{measure.what}{when}: {', '.join(parts) or 'wrong'}"
    if extent := measure.extents.get(bounds):
        message += f" (wrong: {extent.sentence})"
    return Problem(
        symptom=Symptom(kind, measure.what, when),
        message=f"{message}. {measure.note}" if measure.note else message,
        error=error,
        bound=bound,
        index=None if measure.index is None else tuple(map(int, measure.index)),
        got=None if got is None else show(got),
        exact=None if exact is None else show(exact),
        extent=extent,
    )
