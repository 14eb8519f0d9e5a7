"""Findings as lines for people and editors, and as JSON."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict

from opcheck.rfc_lint import Finding

JSON_VERSION = 1
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """`text` with control characters spelt out, so that it cannot steer a terminal or a CI log."""
    return _CONTROL.sub(lambda control: ascii(control[0])[1:-1], text)


def findings_text(findings: Sequence[Finding]) -> str:
    """One line for each finding: `path:line:column: severity: message [rule]`."""
    return "".join(
        printable(f"{f.path}:{f.line}:{f.column}: {f.severity}: {f.message} [{f.rule}]") + "\n"
        for f in findings
    )


def findings_json(findings: Sequence[Finding], *, refusals: Sequence[str] = ()) -> str:
    """The findings, and under `refusals` why any file could not be checked."""
    report = {
        "version": JSON_VERSION,
        "findings": [asdict(finding) for finding in findings],
        "refusals": list(refusals),
    }
    return json.dumps(report, indent=2) + "\n"
