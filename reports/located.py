"""What a run or a gate found, for the formats that put each thing on a line of a file."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opcheck.conformance.results import Report
from opcheck.reports import matrix
from opcheck.reports.findings import findings_github, findings_sarif, printable
from opcheck.reports.gate import GateResult
from opcheck.rfc_lint import Finding


@dataclass(frozen=True)
class Located:
    findings: Sequence[Finding]
    failures: Sequence[str]
    """Those that have no place in a file."""
    warnings: Sequence[str]
    complete: bool
    """Whether all that was due could be done."""


def _definition_line(path: Path, name: str) -> int:
    """Where the file defines the name, or 1: a saved report may be opened far from the file."""
    try:
        lines = path.read_bytes().splitlines() if path.is_file() else []
    except (OSError, ValueError):
        return 1
    word = re.escape(name.partition(".")[0]).encode(errors="replace")
    defines = re.compile(rb"(?:def|class)\s+%b\b|%b\s*=" % (word, word))
    return next((n for n, line in enumerate(lines, 1) if defines.match(line)), 1)


def _causes(report: Report) -> tuple[list[Finding], list[str]]:
    """A cause stands at the function that was judged, where that has a file."""
    files = {subject.subject: subject.impl_file for subject in report.subjects}
    findings, others = [], []
    for cause in matrix.causes(report):
        if cause.known:
            continue
        shared = f" ({cause.description})" if cause.description else ""
        heading = f"{matrix.title(cause)}: {cause.symptom}{shared}"
        message = "\n".join([heading, cause.witness.message, matrix.replay_command(report, cause)])
        if cause.impl and (file := files.get(cause.subject)):
            path, _, name = cause.impl.rpartition(":")
            line = _definition_line(Path(file), name)
            findings.append(Finding(path, line, 1, "kernel-wrong", "error", message))
        else:
            others.append(message)
    return findings, others


def _stale(report: Report) -> list[str]:
    return [f"No longer fails, so its baseline entry can go: {entry}" for entry in report.stale]


def of_run(report: Report) -> Located:
    findings, failures = _causes(report)
    findings += [
        Finding(c.path, c.line, c.column, "claim-broken", "error", f"{c.title}: {c.message}")
        for c in report.broken_claims
    ]
    ran = any(result.ran for result in report.results)
    return Located(findings, failures if ran else ["nothing was checked"], _stale(report), ran)


def of_gate(result: GateResult) -> Located:
    findings, failures = _causes(result.report) if result.report else ([], [])
    steps = [
        "\n".join([f"{step.title}: {step.summary}", *step.lines])
        for step in result.steps
        if step.failed
    ]
    return Located(
        findings=[*findings, *result.findings],
        failures=[*steps, *failures],
        warnings=[*result.notices, *(_stale(result.report) if result.report else ())],
        complete=all(step.status != "error" for step in result.steps),
    )


def annotations(found: Located, closing: str) -> str:
    """GitHub shows ten errors and ten warnings of a step, so the broadest come first."""
    failures = findings_github([], refusals=found.failures)
    warnings = (findings_github([], refusals=[text]) for text in found.warnings)
    notices = "".join(line.replace("::error", "::warning", 1) for line in warnings)
    return f"{failures}{notices}{findings_github(found.findings)}{printable(closing)}\n"


def sarif(found: Located) -> str:
    """Code scanning refuses a result with no file, so such a failure is a notification."""
    document = json.loads(
        findings_sarif(found.findings, refusals=[*found.failures, *found.warnings])
    )
    invocation = document["runs"][0]["invocations"][0]
    invocation["executionSuccessful"] = found.complete
    for notification in invocation["toolExecutionNotifications"][len(found.failures) :]:
        notification["level"] = "warning"
    return json.dumps(document, indent=2) + "\n"
