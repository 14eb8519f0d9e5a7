"""The gate's result as JUnit XML: a test for each step, and then the kernels' own."""

from opcheck.reports import junit, results_junit
from opcheck.reports.findings import findings_text
from opcheck.reports.gate import GateResult, Step

_OUTCOMES: dict[str, junit.Outcome] = {"fail": "failure", "error": "error", "skip": "skipped"}


def _entry(step: Step) -> junit.Entry:
    details = "\n".join([*step.lines, step.log]).strip()
    outcome = _OUTCOMES.get(step.status)
    return junit.Entry(step.title, outcome, step.summary, details, f"gate.{step.kind}")


def render(result: GateResult) -> str:
    entries = [_entry(step) for step in result.steps]
    entries += [
        junit.Entry(
            f"{f.path}:{f.line}:{f.column}", "failure", f.message, findings_text([f]), f.rule
        )
        for f in result.findings
        if f.severity == "error"
    ]
    # Readers take a file with no test in it for a broken job.
    entries = entries or [junit.Entry("gate", "skipped", result.summary)]
    facts = {"base": result.base, "merge_base": result.merge_base, "head": result.head}
    facts |= {f"notice {n}": notice for n, notice in enumerate(result.notices, 1)}
    kernels = results_junit.suites(result.report) if result.report else []
    return junit.render([junit.Suite("gate", entries, facts), *kernels])
