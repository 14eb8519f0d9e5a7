"""Writes results as strict JSON. A release adds keys to a version, and changes none."""

import json
import math
from collections.abc import Sequence
from typing import Any

from opcheck.conformance.model import BenchResult, Report, SweepResult
from opcheck.reports.comparison import Comparison
from opcheck.reports.gate_result import GateResult
from opcheck.rfc_lint.finding import Finding

VERSION = 1
# A fault stands once, under its symptom. The others serve only while a run is put together.
_NOT_STORED = ("fault", "faults", "numbered", "strictness", "parts", "evidence")


def to_json(result: Report | GateResult | SweepResult | BenchResult | Comparison) -> str:
    return _lines(_strict(_document(result)), " ") + "\n"


def findings_json(findings: Sequence[Finding], *, refusals: Sequence[str] = ()) -> str:
    """The findings, and under `refusals` why any file could not be checked."""
    return (
        json.dumps(
            _strict({"version": VERSION, "findings": findings, "refusals": refusals}), indent=2
        )
        + "\n"
    )


def _document(
    result: Report | GateResult | SweepResult | BenchResult | Comparison,
) -> dict[str, Any]:
    """The result's fields, after what can be derived from them."""
    fields = _fields(result)
    head: dict[str, Any]
    match result:
        case Report():
            seen = [p.fault for r in result.results for p in r.problems]
            seen += [fault for cause in result.causes for fault in cause.faults]
            head = {"summary": result.summary, "symptoms": {f.symptom: f for f in seen}}
            fields["results"] = fields.pop("results")
        case GateResult():
            head = {"kind": "gate", "verdict": result.verdict.lower(), "summary": result.summary}
            fields["speeds"] = [_fields(s) | {"status": s.status} for s in result.speeds]
            fields["report"] = result.report and _document(result.report)
        case SweepResult():
            head = {
                "kind": "sweep",
                "max_ulp": result.max_ulp,
                "max_finite_ulp": result.max_finite_ulp,
            }
        case BenchResult():
            head = {"kind": "bench"}
            fields["results"] = [
                _fields(t) | {"ratio_to_native": result.ratio(t)} for t in fields.pop("timings")
            ]
        case Comparison():
            head = {"kind": "comparison", "summary": result.summary}
    return {"version": VERSION, **head, **fields}


def _fields(record: Any) -> dict[str, Any]:
    names = (name for name in record.__dataclass_fields__ if name not in _NOT_STORED)
    return {name: getattr(record, name) for name in names}


def _strict(value: Any) -> Any:
    """The value with what JSON lacks as text: non-finite numbers are "inf", "-inf" and "nan"."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else repr(float(value))
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if hasattr(value, "__dataclass_fields__"):
        value = _fields(value)
    return (
        {key: _strict(item) for key, item in value.items()}
        if isinstance(value, dict)
        else repr(value)
    )


def _lines(document: dict[str, Any], indent: str) -> str:
    """A line for each key and each record, so that files can be searched and compared."""
    lines = []
    for key, value in document.items():
        if key == "report" and value:
            text = _lines(value, indent + " ")
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            text = (
                "[\n" + ",\n".join(f"{indent} {json.dumps(row)}" for row in value) + f"\n{indent}]"
            )
        else:
            text = json.dumps(value)
        lines.append(f'{indent}"{key}": {text}')
    return "{\n" + ",\n".join(lines) + f"\n{indent[1:]}}}"
