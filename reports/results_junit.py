"""A run as JUnit XML: a suite for each implementation, and a test for each result."""

from opcheck.conformance.results import CheckedClaim, Report, Result, Subject
from opcheck.reports import junit, matrix
from opcheck.reports.results_text import describe_input

_CLAIM_OUTCOMES: dict[str, junit.Outcome] = {"broken": "failure", "unchecked": "skipped"}


def _entry(subject: Subject, result: Result) -> junit.Entry:
    group = f"{result.op}.{result.backend}.{result.dtype}"
    if result.status == "pass":
        return junit.Entry(result.id, group=group)
    if result.status != "fail":
        return junit.Entry(result.id, "skipped", f"{result.status}: {result.message}", group=group)
    lines = [problem.message for problem in result.problems] or [result.message]
    if result.witness:
        lines.append(describe_input(result.witness))
    lines.append(matrix.replay_line(result.id, subject.replay))
    return junit.Entry(result.id, "failure", result.message, "\n".join(lines), group)


def _claim(claim: CheckedClaim) -> junit.Entry:
    name = f"{claim.path}:{claim.line}: {claim.title} ({claim.impl or claim.backend})"
    return junit.Entry(name, _CLAIM_OUTCOMES.get(claim.status), claim.message)


def suites(report: Report) -> list[junit.Suite]:
    found = []
    for subject, results in matrix.subjects(report):
        facts = {"seed": str(report.seed), "level": report.level, "bounds": subject.bounds}
        entries = [_entry(subject, result) for result in results]
        found.append(junit.Suite(matrix.title(subject), entries, {**facts, **report.environment}))
    return found


def render(report: Report) -> str:
    found = suites(report)
    if report.claims:
        found.append(junit.Suite("claims", [_claim(claim) for claim in report.claims]))
    if not any(result.ran for result in report.results):
        # A file of skipped tests alone shows as green.
        found.append(junit.Suite("opcheck", [junit.Entry("run", "error", "nothing was checked")]))
    return junit.render(found)
