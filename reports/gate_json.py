"""The gate's result as strict JSON, and back."""

import json
from dataclasses import asdict
from typing import Any

from opcheck.reports import results_json
from opcheck.reports.gate import GateResult, SpeedRatio, Step
from opcheck.reports.results_json import UnreadableReport, strict
from opcheck.rfc_lint import Finding, Fix

VERSION = 1
_FIGURES = ("ratio", "low", "high", "limit", "base_seconds", "head_seconds")


def render(result: GateResult) -> str:
    """The conformance results stand under "report", as `opcheck run` writes them."""
    head = {
        "version": VERSION,
        "kind": "gate",
        "verdict": result.verdict.lower(),
        "summary": result.summary,
        "base": result.base,
        "merge_base": result.merge_base,
        "head": result.head,
        "changed": result.changed,
        "steps": [asdict(step) for step in result.steps],
        "notices": result.notices,
        "findings": [asdict(finding) for finding in result.findings],
        "speeds": [asdict(speed) | {"status": speed.status} for speed in result.speeds],
    }
    opening = json.dumps(strict(head), indent=1, allow_nan=False).removesuffix("\n}")
    report = results_json.render(result.report).rstrip() if result.report else "null"
    return f'{opening},\n "report": {report}\n}}\n'


def from_document(document: Any) -> GateResult:
    """Raises `UnreadableReport` for anything but a gate's JSON of a version that is known."""
    is_gate = isinstance(document, dict) and document.get("kind") == "gate"
    if not is_gate or type(document.get("version")) is not int:
        raise UnreadableReport("it is not the JSON report of `opcheck gate`")
    if (version := document["version"]) > VERSION:
        raise UnreadableReport(f"it has format version {version}, which needs a newer opcheck")
    report = results_json.from_document(document["report"]) if document.get("report") else None
    try:
        return GateResult(
            base=document["base"],
            merge_base=document["merge_base"],
            head=document["head"],
            changed=tuple(document["changed"]),
            steps=tuple(_build(Step, row, lines=tuple(row["lines"])) for row in document["steps"]),
            notices=tuple(document["notices"]),
            report=report,
            findings=tuple(
                _build(Finding, row, fixes=tuple(_build(Fix, fix) for fix in row["fixes"]))
                for row in document["findings"]
            ),
            speeds=tuple(
                _build(SpeedRatio, row, **{key: float(row[key]) for key in _FIGURES})
                for row in document["speeds"]
            ),
        )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UnreadableReport(f"it is damaged: {error}") from None


def _build(kind: type[Any], row: dict[str, Any], /, **converted: Any) -> Any:
    known = {key: value for key, value in row.items() if key in kind.__dataclass_fields__}
    return kind(**known | converted)
