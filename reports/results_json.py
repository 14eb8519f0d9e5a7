"""A run as strict JSON, and back."""

import json
import math
from dataclasses import asdict
from typing import Any

from opcheck.conformance.results import (
    Cause,
    CheckedClaim,
    Problem,
    Report,
    Result,
    Subject,
    Witness,
)

VERSION = 1


class UnreadableReport(ValueError):
    """The text is no report that this release can open."""


def strict(value: Any) -> Any:
    """The value with what JSON lacks as text: non-finite numbers are "inf", "-inf" and "nan"."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else repr(float(value))
    return value if value is None or isinstance(value, str | int) else repr(value)


def to_document(report: Report) -> dict[str, Any]:
    fields = asdict(report)
    results = fields.pop("results")
    document: dict[str, Any] = strict(
        {"version": VERSION, "summary": report.summary, **fields, "results": results}
    )
    return document


def render(report: Report) -> str:
    """One line for each result, so that the file can be searched and compared."""
    document = to_document(report)
    rows = ",\n".join(f"  {json.dumps(row, allow_nan=False)}" for row in document.pop("results"))
    head = json.dumps(document, indent=1, allow_nan=False).removesuffix("\n}")
    return f'{head},\n "results": [\n{rows}\n ]\n}}\n'


def from_document(document: Any) -> Report:
    version = document.get("version") if isinstance(document, dict) else None
    if type(version) is not int or "results" not in document:
        raise UnreadableReport("it is not the JSON report of `opcheck run`")
    if version > VERSION:
        raise UnreadableReport(f"it has format version {version}, which needs a newer opcheck")
    try:
        return Report(
            seed=document["seed"],
            level=document.get("level", "standard"),
            environment=document.get("environment", {}),
            subjects=tuple(_build(Subject, row) for row in document.get("subjects", ())),
            results=tuple(_build(Result, row) for row in document["results"]),
            causes=tuple(_build(Cause, row) for row in document.get("causes", ())),
            stale=tuple(document.get("stale", ())),
            notes=tuple(document.get("notes", ())),
            claims=tuple(_build(CheckedClaim, row) for row in document.get("claims", ())),
        )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UnreadableReport(f"it is damaged: {error}") from None


def _build(kind: type[Any], row: dict[str, Any]) -> Any:
    fields = {key: value for key, value in row.items() if key in kind.__dataclass_fields__}
    for key, value in fields.items():
        if value is None:
            continue
        if key in ("error", "bound", "torch_error"):
            fields[key] = float(value)
        elif key == "witness":
            fields[key] = _build(Witness, value)
        elif key == "problems":
            fields[key] = tuple(_build(Problem, item) for item in value)
        elif key == "profile":
            fields[key] = tuple((float(x), float(error)) for x, error in value)
        elif isinstance(value, list):
            fields[key] = tuple(tuple(item) if isinstance(item, list) else item for item in value)
    return kind(**fields)
