"""What a run or a gate found, for the formats that put each thing on a line of a file."""

import re
from pathlib import Path

from opcheck.conformance.model import Report
from opcheck.reports.blocks import Annotations
from opcheck.reports.gate_result import GateResult
from opcheck.reports.views import matrix
from opcheck.rfc_lint import Finding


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
        heading = f"{matrix.title(cause)}: {cause.symptom}{shared}, severity {cause.severity}"
        message = "\n".join([heading, cause.witness.message, matrix.replay_command(report, cause)])
        if cause.impl and (file := files.get(cause.subject)):
            path, _, name = cause.impl.rpartition(":")
            line = matrix.design_line(report, cause) or _definition_line(Path(file), name)
            findings.append(Finding(path, line, 1, "kernel-wrong", "error", message))
        else:
            others.append(message)
    return findings, others


def of_run(report: Report) -> Annotations:
    findings, failures = _causes(report)
    findings += [
        Finding(c.path, c.line, c.column, "claim-broken", "error", f"{c.title}: {c.message}")
        for c in report.broken_claims
    ]
    ran = any(result.ran for result in report.results)
    failures = [*failures, *report.unchecked] if ran else ["nothing was checked"]
    return Annotations(findings, failures, matrix.stale_lines(report), ran and not report.unchecked)


def of_gate(result: GateResult) -> Annotations:
    findings, failures = _causes(result.report) if result.report else ([], [])
    steps = [
        "\n".join([f"{step.title}: {step.summary}", *step.lines])
        for step in result.steps
        if step.failed
    ]
    return Annotations(
        findings=[*findings, *result.findings],
        failures=[*steps, *failures],
        warnings=[*result.notices, *(matrix.stale_lines(result.report) if result.report else ())],
        complete=all(step.status != "error" for step in result.steps),
    )
