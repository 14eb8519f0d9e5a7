"""Holds a random kernel's call to the formula with the same draws, and many calls to its runs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from opcheck.conformance.engine.references import References
from opcheck.conformance.model import Case, Fault, Problem, Strictness, Undecided
from opcheck.conformance.model.randomness import Finding, ManyRuns, Repeats
from opcheck.conformance.workers.parcel import Parcel

if TYPE_CHECKING:
    from opcheck.conformance.engine.judge import CheckOutcome, Verdict

_NEAREST = "The exact value is the formula's under the draws that fit the outputs best."


def of_call(
    references: References, checked: "CheckOutcome", judge: "Callable[[References], Verdict]"
) -> "Verdict":
    """`judge` gives the verdict from the references that it is given."""
    outputs = checked.outcome.outputs
    if outputs is None or (found := references.given(outputs)) is None:
        return judge(references)
    verdict, recovery = judge(found[0]), found[1]
    # The resolution of these comes from many calls.
    strictness = (
        replace(x, is_gauged=False) if x.what in recovery.untested or x.free == x.entries else x
        for x in verdict.strictness
    )
    problems = tuple(
        replace(x, message=f"{x.message.rstrip('.')}. {_NEAREST}") if x.fault.is_of_values else x
        for x in verdict.problems
    )
    verdict = replace(verdict, strictness=tuple(strictness), problems=problems)
    return _with(verdict, recovery.findings)


def formula_runs(spec: Parcel, case: Case, cotangents: tuple[Any, ...]) -> ManyRuns | str:
    """Where references are computed. A sentence says why there are none."""
    try:
        return References(spec.load(), case, {"grad": cotangents}).many_runs()
    except Undecided as error:
        return f"dropped: {str(error) or 'rounding decides the result'}"


def of_repeats(verdict: "Verdict", repeats: Repeats, runs: ManyRuns | str) -> "Verdict":
    """From the verdict on the first call."""
    if isinstance(runs, str):
        return replace(verdict, status="unsupported", message=runs, dropped=True)
    comparison = runs.compared(repeats)
    gauged = (
        Strictness(what=what, is_gauged=True, resolution=least)
        for what, least in comparison.resolutions.items()
    )
    verdict = replace(verdict, vacuous=False, strictness=(*verdict.strictness, *gauged))
    return _with(verdict, comparison.findings)


def _with(verdict: "Verdict", findings: Sequence[Finding]) -> "Verdict":
    if not findings or verdict.status not in ("pass", "fail"):
        return verdict
    more = (Problem(Fault(x.kind, x.what), f"{x.what}: {x.message}") for x in findings)
    problems = (*verdict.problems, *more)
    message = "; ".join(problem.message for problem in problems)
    return replace(verdict, status="fail", problems=problems, message=message, vacuous=False)
