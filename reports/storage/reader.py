"""Opens the JSON of a run, a gate, a sweep or a benchmark, and refuses one that is damaged."""

import json
from functools import cache
from typing import Any, TypeAlias

from opcheck.conformance.files import validate
from opcheck.conformance.files.limits import MOST_JSON_CONTAINERS, MOST_JSON_KEYS, MOST_JSON_VALUES
from opcheck.conformance.model import (
    BenchResult,
    CaseId,
    Fault,
    Report,
    SweepResult,
    UsageError,
    severity_of,
)
from opcheck.reports.gate_result import GateResult
from opcheck.reports.storage.writer import VERSION
from opcheck.reports.views.matrix import describe_input

Saved: TypeAlias = Report | GateResult | SweepResult | BenchResult


_KINDS: dict[str, type[Saved]] = {
    "run": Report,
    "gate": GateResult,
    "sweep": SweepResult,
    "bench": BenchResult,
}


class UnreadableReport(ValueError):
    """The text is no report that this release can open."""


def read(data: bytes) -> Saved:
    """Raises `UnreadableReport`, whose text completes "cannot open FILE: "."""
    if not data.strip():
        raise UnreadableReport("it is empty")
    # Small values take thirty times their text in memory, so the size alone sets no limit.
    containers = data.count(b"{") + data.count(b"[")
    if containers > MOST_JSON_CONTAINERS or data.count(b",") > MOST_JSON_VALUES:
        limits = f"{MOST_JSON_CONTAINERS:,} arrays and objects, or {MOST_JSON_VALUES:,} values"
        raise UnreadableReport(f"it has more than {limits}, the limit for a report")
    try:
        document = json.loads(data, object_hook=_of_limited_size)
    except UnreadableReport:
        raise
    except (ValueError, RecursionError) as error:
        raise UnreadableReport(f"it is not JSON ({error}); save it with --format json") from None
    is_report = isinstance(document, dict) and document.keys() & {"kind", "results"}
    kind = str(document.get("kind", "run")) if is_report else ""
    if kind not in _KINDS or type(version := document.get("version")) is not int:
        raise UnreadableReport("it is not the JSON of `opcheck run`, `gate`, `sweep` or `bench`")
    if version > VERSION:
        raise UnreadableReport(f"it has format version {version}, which needs a newer opcheck")
    try:
        return _built(kind, document)
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        RecursionError,
        UsageError,
    ) as error:
        raise UnreadableReport(f"it is damaged: {error}") from None


def _of_limited_size(table: dict[str, Any]) -> dict[str, Any]:
    if len(table) > MOST_JSON_KEYS:
        raise UnreadableReport(f"it has an object of more than {MOST_JSON_KEYS:,} keys, the limit")
    return table


def _built(kind: str, document: dict[str, Any]) -> Saved:
    if kind in ("run", "gate"):
        _fill_in_parts(document.get("report") or document)
    filled = {"level": "standard", "timings": document.get("results"), **document}
    saved = validate(_KINDS[kind], filled)
    run = saved.report if isinstance(saved, GateResult) else saved
    if isinstance(run, Report):
        for witness in filter(
            None, [r.witness for r in run.results] + [c.witness for c in run.causes]
        ):
            describe_input(witness)  # Its inputs are plain JSON, which only reading them tests.
    return saved


def _fill_in_parts(run: dict[str, Any]) -> None:
    """A file with no table of symptoms has only their sentences, from which they are migrated."""
    table = {symptom: Fault(**parts) for symptom, parts in run.get("symptoms", {}).items()}
    fault_of = cache(lambda symptom: table.get(symptom) or Fault.from_sentence(symptom))
    for result in run.get("results", ()):
        result["number"] = CaseId.parse(result["id"]).number
        for problem in result.get("problems", ()):
            problem["fault"] = fault_of(problem["symptom"])
    for cause in run.get("causes", ()):
        cause["faults"] = list(map(fault_of, [cause["symptom"], *cause.get("also", ())]))
        cause.setdefault("severity", severity_of(cause["faults"][0]) or "ordinary")
    declined = sum(result.get("declined") is True for result in run.get("results", ()))
    run.setdefault("coverage", {"declined": declined})
