"""Judges what came of a call against its case's references. It needs no process of its own."""

import cmath
import math
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opcheck.conformance.bounds import compare
from opcheck.conformance.bounds.wide import narrow
from opcheck.conformance.engine.random import judging
from opcheck.conformance.engine.references import Cotangents, References, TooLarge, arrays_of
from opcheck.conformance.engine.suite.store import bytes_of
from opcheck.conformance.model import (
    RECORDING,
    Case,
    Expected,
    Fault,
    Measure,
    Notice,
    Outcome,
    Problem,
    Skip,
    Status,
    Strictness,
    Undecided,
)
from opcheck.conformance.model.arrays.literals import show
from opcheck.conformance.model.arrays.sparse import Value, stored_arrays
from opcheck.conformance.workers import server
from opcheck.conformance.workers.parcel import Parcel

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
    is_ordinary: bool = False
    is_probed: bool = False
    """As in its `PlannedCase`."""

    @property
    def has_wrong_shape(self) -> bool:
        return any(map(_is_of_output_shape, self.outcome.problems))

    @property
    def needs(self) -> list[str]:
        """The references that it is judged against."""
        has_outputs = self.outcome.outputs is not None and self.check != "invalid"
        forward = ["forward"] * (has_outputs or self.has_wrong_shape)
        return forward + [self.check] * (self.outcome.gradients is not None)


def _is_of_output_shape(problem: Problem) -> bool:
    """A gradient has the shape of its argument, whatever the rounding."""
    return problem.fault.kind == "shape" and problem.fault.quantity not in ("gradient", "second")


@dataclass(frozen=True)
class Verdict:
    status: Status
    problems: tuple[Problem, ...] = ()
    error: float | None = None
    bound: float | None = None
    message: str = ""
    declined: bool = False
    dropped: bool = False
    vacuous: bool = False
    notices: tuple[Notice, ...] = ()
    profile: tuple[tuple[float, float], ...] = ()
    strictness: tuple[Strictness, ...] = ()


def judge_each(references: References, outcomes: Sequence[CheckOutcome]) -> list[Verdict]:
    verdicts: list[Verdict] = []
    for checked in outcomes:
        told = () if checked.forward is None else verdicts[checked.forward].problems
        try:
            if checked.has_wrong_shape:
                references.require_decided()
            verdicts.append(judge(references, checked, told))
        except TooLarge as error:
            verdicts.append(_dropped(references, checked, Skip("unavailable", str(error))))
        except Undecided as error:
            verdicts.append(_undecided(references, checked, told, error))
    return verdicts


def without_reference(references: References, outcomes: Sequence[CheckOutcome]) -> list[Verdict]:
    """For a case on which a function that is its own reference has ended the process."""
    skip = Skip("unsupported", "dropped: its reference crashes or hangs on it")
    return [_dropped(references, checked, skip) for checked in outcomes]


def _undecided(
    references: References, checked: CheckOutcome, told: Sequence[Problem], error: Undecided
) -> Verdict:
    outcome = checked.outcome
    skip = Skip("unsupported", f"dropped: {str(error) or 'rounding decides the result'}")
    if outcome.gradients is not None:
        with suppress(Undecided, TooLarge):  # The outputs may be decided, and wrong.
            forward = replace(checked, outcome=replace(outcome, gradients=None, skip=skip))
            verdict = judge(references, forward, told)
            return replace(verdict, dropped=verdict.status != "fail")
    problems = tuple(problem for problem in outcome.problems if not _is_of_output_shape(problem))
    return _dropped(references, replace(checked, outcome=replace(outcome, problems=problems)), skip)


def _dropped(references: References, checked: CheckOutcome, skip: Skip) -> Verdict:
    """A fault that needs no reference, such as a stray write, still fails."""
    outcome = checked.outcome
    reason = None if outcome.raised else outcome.skip or skip
    bare = replace(outcome, outputs=None, gradients=None, skip=reason)
    verdict = judge(references, replace(checked, outcome=bare))
    return replace(verdict, dropped=reason is skip and verdict.status != "fail")


_last: dict[Hashable, References] = {}


def judge_anew(
    spec: Parcel,
    case: Case,
    key: Hashable,
    cotangents: Cotangents,
    outcomes: Sequence[CheckOutcome],
    room: int,
) -> tuple[list[Verdict], dict[str, Sequence[Expected]]]:
    """Also gives the references that are data, if they fit into `room` bytes."""
    # The variations of a case come one after another, and share its references.
    whole_key = (spec.load(), key, case.contract)
    references = _last.pop(whole_key, None) or References(spec.load(), case, cotangents)
    references.cotangents = {**references.cotangents, **cotangents}
    _last.clear()
    if key is not None and server.is_worker and case.size <= _LARGEST_KEPT:
        _last[whole_key] = references
    verdicts = judge_each(references, outcomes)
    data = {
        check: one
        for check, one in references.known.items()
        # mpmath has one precision for a whole process, so the caller's threads must not use it.
        if room and isinstance(one, Sequence) and not any(map(_is_mpmath, arrays_of(one)))
    }
    size = sum(bytes_of(arrays_of(one)) for one in data.values())
    return verdicts, data if size <= room else {}


def _is_mpmath(numbers: Any) -> bool:
    return not isinstance(numbers, str | None) and np.asarray(numbers).dtype == object


def _wrong_while_recording(
    references: References, checked: CheckOutcome, told: Sequence[Problem]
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


def judge(references: References, checked: CheckOutcome, told: Sequence[Problem] = ()) -> Verdict:
    if references.spec.randomness is None:
        return _of_call(references, checked, told)
    return judging.of_call(references, checked, lambda given: _of_call(given, checked, told))


def _of_call(references: References, checked: CheckOutcome, told: Sequence[Problem]) -> Verdict:
    outcome, check = checked.outcome, checked.check
    problems = list(outcome.problems)
    recorded = _wrong_while_recording(references, checked, told)
    if outcome.skip is not None and not problems and not recorded:
        return Verdict(
            outcome.skip.status,
            message=outcome.skip.reason,
            declined=outcome.skip.declined,
            notices=outcome.notices,
        )
    if outcome.compared and not problems:
        return Verdict("pass", message=outcome.compared, notices=outcome.notices)
    if check == "invalid":
        if outcome.outputs is not None:
            why = "; ".join(references.case.traits)
            message = f"raised nothing for an invalid input{f' ({why})' if why else ''}"
            problems.append(Problem(Fault("accepts-invalid"), message))
    elif outcome.raised is not None and not references.case.may_raise:
        problems.append(outcome.raised)

    values = outcome.gradients if check in ("grad", "grad2") else outcome.outputs
    measured = (
        []
        if values is None or check == "invalid"
        else references.measure(checked.needs[-1], values)
    )
    if measured is None and not problems:
        return Verdict("unsupported", message=_NO_SECOND)
    measures = measured or []
    found = [(measure, checked.when) for measure in measures] + [(m, RECORDING) for m in recorded]
    found.sort(key=lambda pair: -_share(pair[0], checked.bounds))
    measures = [measure for measure, _ in found]
    wrong: dict[str, Problem] = {}
    for measure, when in found:
        if _share(measure, checked.bounds) > 1:
            problem = _wrong_value(measure, when, checked.bounds, references.spec.unit)
            judged = outcome.outputs if when == RECORDING else values
            source = "forward" if when == RECORDING else checked.needs[-1]
            typical = references.typical_size(source, measure.what, judged or ())
            problem = replace(problem, relative=_relative(measure, typical))
            wrong.setdefault(problem.symptom, _with_extent(problem, judged or ()))
    problems += wrong.values()
    # A measure with no bound at this setting, such as the sign of zero, is no error to show.
    bounded = [m for m in measures if math.isfinite(_bound(m, checked.bounds))]
    worst = bounded[0] if bounded else None
    strictness: tuple[Strictness, ...] = ()
    if values is not None and measured and not checked.is_second:
        gauge = checked.is_ordinary and check in ("forward", "grad")
        probe = gauge and checked.is_probed and not wrong
        strictness = references.strictness(
            checked.needs[-1], values, checked.bounds, gauge=gauge, probe=probe
        )
    return Verdict(
        "fail" if problems else "pass",
        tuple(problems),
        error=None if worst is None else _error(worst),
        bound=None if worst is None else _bound(worst, checked.bounds),
        message="; ".join(problem.message for problem in problems),
        vacuous=not problems and not (bounded and any(math.prod(x.shape) for x in values or ())),
        notices=(*dict.fromkeys(m.notice for m in bounded if m.notice), *outcome.notices),
        profile=tuple((float(x), float(e)) for m in bounded for x, e in m.profile),
        strictness=strictness,
    )


def _relative(measure: Measure, typical: float) -> float | None:
    """Near a zero of the result, an error counts beside the entries around it. Those of an
    elementwise case have all sizes, so there it counts beside its input, up to 1."""
    if measure.got is None or measure.exact is None:
        return None
    got, exact = narrow(measure.got), narrow(measure.exact)
    if not (cmath.isfinite(got) and cmath.isfinite(exact)):
        return math.inf
    around = min(max(_sizes_at(measure)), 1.0) if measure.at else typical
    size = max(_size(exact), around)
    return _size(got - exact) / size if size else math.inf


def _size(number: complex) -> float:
    return math.hypot(number.real, number.imag)  # `abs` raises where it overflows.


def _sizes_at(measure: Measure) -> tuple[float, ...]:
    return tuple(_size(narrow(value)) for value in measure.at.values())


def _with_extent(problem: Problem, values: Sequence[Value]) -> Problem:
    """A spec's own judge names only its worst entry. Those that are not finite can be counted."""
    if problem.extent is not None or problem.fault.kind not in ("nan", "infinite"):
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
        Fault(kind, measure.what, when),
        f"{message}. {measure.note}" if measure.note else message,
        error=error,
        bound=bound,
        index=None if measure.index is None else tuple(map(int, measure.index)),
        got=None if got is None else show(got),
        exact=None if exact is None else show(exact),
        at=_sizes_at(measure),
        extent=extent,
    )
