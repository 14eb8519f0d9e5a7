"""A run as a list of tests: a suite for each implementation, and a test for each result."""

from opcheck.conformance.model import CheckedClaim, Report, Result, Subject, why_unchecked
from opcheck.reports import blocks as b
from opcheck.reports.views import matrix
from opcheck.reports.views.matrix import describe_input

_CLAIM_OUTCOMES: dict[str, b.TestOutcome] = {"broken": "failure", "unchecked": "skipped"}


def _entry(subject: Subject, result: Result, severity: str | None) -> b.TestCase:
    group = f"{result.op}.{result.backend}.{result.dtype}"
    if result.status == "pass":
        return b.TestCase(result.id, group=group)
    if result.status != "fail":
        return b.TestCase(result.id, "skipped", f"{result.status}: {result.message}", group=group)
    lines = [problem.message for problem in result.problems] or [result.message]
    if result.witness:
        lines.append(describe_input(result.witness))
    lines += [f"severity: {severity}"] if severity else []
    lines.append(matrix.replay_line(result.id, subject.replay))
    return b.TestCase(result.id, "failure", result.message, "\n".join(lines), group)


def _claim(claim: CheckedClaim) -> b.TestCase:
    name = f"{claim.path}:{claim.line}: {claim.title} ({claim.impl or claim.backend})"
    return b.TestCase(name, _CLAIM_OUTCOMES.get(claim.status), claim.message)


def suites(report: Report) -> list[b.Suite]:
    found = []
    gravest_last = reversed(matrix.causes(report))
    severities = {(c.subject, id_): c.severity for c in gravest_last for id_ in c.cases}
    for subject, results in matrix.subjects(report):
        facts = {"seed": str(report.seed), "level": report.level, "bounds": subject.bounds}
        entries = [_entry(subject, r, severities.get((r.subject, r.id))) for r in results]
        found.append(b.Suite(matrix.title(subject), entries, {**facts, **report.environment}))
    return found


def blocks(report: Report) -> list[b.Suite]:
    found = suites(report)
    if report.claims:
        found.append(b.Suite("claims", [_claim(claim) for claim in report.claims]))
    if unchecked := why_unchecked(report):
        # A file of skipped tests alone shows as green.
        found.append(b.Suite("opcheck", [b.TestCase("run", "error", unchecked)]))
    return found
