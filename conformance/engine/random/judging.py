"""Holds a random kernel's call to the formula with the same draws, and many calls to its runs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from opcheck.conformance.engine.references import References
from opcheck.conformance.model import Fault, Problem, Strictness
from opcheck.conformance.model.randomness import Finding

if TYPE_CHECKING:
    from opcheck.conformance.engine.judge import CheckOutcome, Verdict


def judged(
    references: References, checked: "CheckOutcome", judge: "Callable[[References], Verdict]"
) -> "Verdict":
    """`judge` gives the verdict on the one call, from the references that it is given."""
    outcome = checked.outcome
    if outcome.outputs is None or (found := references.given(outcome.outputs)) is None:
        return judge(references)
    verdict = judge(found[0])
    # A single call says nothing of the resolution where it leaves all free.
    strictness = [
        replace(x, is_gauged=False) if x.free == x.entries else x for x in verdict.strictness
    ]
    findings = found[1] if checked.check == "forward" else ()
    verdict = _with(replace(verdict, strictness=tuple(strictness)), findings)
    if outcome.repeats is None or verdict.status != "pass":
        return verdict
    comparison = references.compared(checked.check, outcome.repeats)
    strictness += [
        Strictness(what=what, is_gauged=True, resolution=least)
        for what, least in comparison.resolutions.items()
    ]
    return _with(replace(verdict, vacuous=False, strictness=tuple(strictness)), comparison.findings)


def _with(verdict: "Verdict", findings: Sequence[Finding]) -> "Verdict":
    if not findings or not verdict.status in ("pass", "fail"):
        return verdict
    more = (Problem(Fault(x.kind, x.what), f"{x.what}: {x.message}") for x in findings)
    problems = (*verdict.problems, *more)
    message = "; ".join(problem.message for problem in problems)
    return replace(verdict, status="fail", problems=problems, message=message, vacuous=False)
