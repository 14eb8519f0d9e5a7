"""The gate's step for numbers: whether a kernel's results changed, beside what its author says."""

from dataclasses import replace

from opcheck.cli.gate.comparison.base_copy import Incomparable, Pair
from opcheck.cli.gate.review import Found
from opcheck.conformance.diff import compare_numbers
from opcheck.conformance.engine import Progress
from opcheck.conformance.model import NumberChange, UsageError
from opcheck.reports import differences
from opcheck.reports.blocks import plural
from opcheck.reports.gate_result import PRECISION_QUESTION, Step


def check_numbers(pair: Pair, answer: bool | None, found: Found, progress: Progress) -> None:
    """`answer` is whether the pull request says that numbers change."""
    title = pair.due.kernel.title
    if pair.judged is None or pair.due.before is None or pair.is_same_code:
        return
    step = Step(kind="numbers", title=f"numbers of {title}", status="skip", summary="")
    try:
        changes = _measure(pair, progress)
    except Incomparable as problem:
        found.steps.append(replace(step, summary=str(problem), log=problem.log))
        found.notices.append(f"The {step.title} were not compared with the base's: {problem}")
        return
    found.numbers += changes
    summary = differences.summary(changes)
    step = replace(step, status="pass", summary=summary, lines=tuple(differences.lines(changes)))
    is_changed = any(change.changed for change in changes)
    if is_changed and answer is False:
        step = replace(
            step, status="fail", summary=f"{summary}, but {PRECISION_QUESTION} is answered 否"
        )
    elif is_changed and answer is None:
        found.notices.append(f"This change alters the numbers of {title}: {summary}.")
    elif answer and not any(change.differing or change.gained for change in changes):
        step = replace(step, summary=f"{summary}, though {PRECISION_QUESTION} is answered 是")
    if pair.conforms and (lost := sum(change.lost for change in changes)):
        dtypes = ", ".join(dict.fromkeys(change.dtype for change in changes if change.lost))
        calls = plural(lost, "call")
        found.loosenings.append(
            f"{title} gives no result for {calls} in {dtypes} that the base did."
        )
    found.steps.append(step)


def _measure(pair: Pair, progress: Progress) -> list[NumberChange]:
    assert pair.judged is not None
    results = pair.judged.report.results
    if any(p.fault.kind in ("crash", "hang") for result in results for p in result.problems):
        raise Incomparable("skip", "the head crashes or hangs")
    base, head = pair.sides()
    try:
        changes, binaries = compare_numbers(
            pair.due.kernel.title, pair.judged.request, base, head, progress
        )
    except UsageError as error:
        raise Incomparable("skip", f"the base does not run: {error}") from None
    pair.require_own_binaries(binaries)
    if not any(change.results or change.lost for change in changes):
        raise Incomparable("skip", "the base gives no result")
    return changes
