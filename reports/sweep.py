"""A sweep for the terminal, and as strict JSON and back."""

import json
import math
import re
from dataclasses import asdict
from typing import Any

from opcheck.conformance.sweep.result import Bin, FailingRange, Point, SweepResult
from opcheck.reports.results_json import UnreadableReport, strict

VERSION = 1

_MOST_RANGES_SHOWN = 12
_BAR = 30


def title(result: SweepResult) -> str:
    subject = f"{result.impl} ({result.backend})" if result.impl else result.backend
    return " · ".join([result.op, subject, result.dtype, result.device, result.mode, result.check])


def scope(result: SweepResult) -> str:
    where = "" if result.low is None else f" from {result.low!r} to {result.high!r}"
    extent = (
        f"A search of the inputs{where}" if result.method == "search" else f"Every input{where}"
    )
    if result.stopped:
        extent += ", up to a fault"
    return f"{extent}; {result.bounds} bound of {result.bound:g} ULP."


def verdict(result: SweepResult) -> str:
    word = "FAIL" if result.failed else "PASS" if result.ok else "NOTHING CHECKED"
    counts = f"{result.checked:,} checked, {result.failed:,} failed"
    if result.unsupported:
        counts += f", {result.unsupported:,} unsupported"
    return f"{word} {counts}{' (search)' if result.method == 'search' else ''}"


def worst_cases(result: SweepResult) -> list[tuple[str, str]]:
    """A heading and a line of values for the largest error, and for the largest finite one."""
    points = [("Largest error", result.worst)]
    if result.max_ulp == math.inf:
        points.append(("Largest finite error", result.worst_finite))
    return [
        (
            f"{heading}: {_ulps(point.error)} ULP",
            f"x = {point.x!r}   got {'nothing' if point.got is None else repr(point.got)}   "
            f"exact {point.exact}",
        )
        for heading, point in points
        if point is not None
    ]


def histogram_rows(result: SweepResult) -> list[tuple[str, int]]:
    """A label and a count for each bin, up to the last that is not empty."""
    rows, above = [], 0.0
    for bin_ in result.histogram:
        label = f"{above:g} to {bin_.up_to:g}" if bin_.up_to < math.inf else f"over {above:g}"
        rows.append((label, bin_.count))
        above = bin_.up_to
    while rows and not rows[-1][1]:
        rows.pop()
    return rows


def range_rows(result: SweepResult) -> list[tuple[str, str, str, str]]:
    """Low, high, the count that fail and the worst error."""
    return [
        (repr(r.low), repr(r.high), f"{'all' if r.solid else 'some:'} {r.count:,}", _ulps(r.worst))
        for r in result.ranges
    ]


def remarks(result: SweepResult) -> list[str]:
    if not result.stopped:
        return list(result.notes)
    advice = "Later inputs were not tried; --range can go round the fault."
    return [f"Stopped: {result.stopped}. {advice}", *result.notes]


def _ulps(error: float) -> str:
    # Rounded up, so that an error just over the bound does not read as the bound itself.
    return f"{math.ceil(error * 1000) / 1000:g}" if error < 1000 else f"{error:.4g}"


def _shown_ranges(result: SweepResult) -> tuple[list[tuple[str, ...]], str]:
    """The rows of the worst ranges, in ascending order, and a word on the others."""
    rows, ranges = range_rows(result), result.ranges
    by_weight = sorted(range(len(rows)), key=lambda i: (-ranges[i].worst, -ranges[i].count))
    hidden = len(rows) - _MOST_RANGES_SHOWN
    more = f"{hidden} more ranges are in the JSON report." if hidden > 0 else ""
    return [rows[i] for i in sorted(by_weight[:_MOST_RANGES_SHOWN])], more


def sweep_text(result: SweepResult) -> str:
    import textwrap

    lines = [title(result), scope(result), ""]
    for heading, values in worst_cases(result):
        pieces = values.split("   ") if len(values) > 78 else [values]
        lines += [heading, *(f"  {piece}" for piece in pieces)]
    if rows := histogram_rows(result):
        lines += ["", f"{'error in ULP':<14}{'inputs':>14}"]
        for label, count in rows:
            bar = "#" * math.ceil(_BAR * math.log1p(count) / math.log1p(result.checked))
            lines.append(f"{label:<14}{count:>14,}  {bar}")
    shown, more = _shown_ranges(result)
    if shown:
        table = [("fails from", "to", "inputs", "worst"), *shown]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines += ["", *("  ".join(map(str.ljust, row, widths)) for row in table)]
    lines.append("")
    for remark in filter(None, [more, *remarks(result)]):
        lines += textwrap.wrap(remark, 80, break_long_words=False, break_on_hyphens=False)
    # A kernel's message must not be able to drive the terminal.
    return "".join(
        re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda m: ascii(m[0])[1:-1], line).rstrip() + "\n"
        for line in [*lines, verdict(result)]
    )


def sweep_json(result: SweepResult) -> str:
    """One line for each key, and for each range, so that files can be compared."""
    head = {"version": VERSION, "kind": "sweep"}
    largest = {"max_ulp": result.max_ulp, "max_finite_ulp": result.max_finite_ulp}
    lines = []
    for key, value in strict(head | largest | asdict(result)).items():
        text = json.dumps(value, allow_nan=False)
        if key in ("histogram", "ranges") and value:
            text = "[\n" + ",\n".join(f"  {json.dumps(row)}" for row in value) + "\n ]"
        lines.append(f' "{key}": {text}')
    return "{\n" + ",\n".join(lines) + "\n}\n"


def read_sweep(document: Any) -> SweepResult:
    is_sweep = isinstance(document, dict) and document.get("kind") == "sweep"
    if not is_sweep or type(version := document.get("version")) is not int:
        raise UnreadableReport("it is not the JSON report of `opcheck sweep`")
    if version > VERSION:
        raise UnreadableReport(f"it has format version {version}, which needs a newer opcheck")
    try:
        nested = {
            "worst": document["worst"] and _build(Point, document["worst"]),
            "worst_finite": document["worst_finite"] and _build(Point, document["worst_finite"]),
            "histogram": tuple(_build(Bin, row) for row in document["histogram"]),
            "ranges": tuple(_build(FailingRange, row) for row in document["ranges"]),
            "profile": tuple((float(x), float(error)) for x, error in document["profile"]),
            "notes": tuple(map(str, document["notes"])),
            "environment": dict(document["environment"]),
        }
        result: SweepResult = _build(SweepResult, document | nested)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UnreadableReport(f"it is damaged: {error}") from None
    return result


_SCALARS: dict[Any, type] = {float: float, float | None: float, int: int, str: str, str | None: str}


def _build(kind: type[Any], row: dict[str, Any]) -> Any:
    values = {}
    for name, field in kind.__dataclass_fields__.items():
        value, scalar = row[name], _SCALARS.get(field.type)
        absent = value is None and scalar is not field.type
        values[name] = value if scalar is None or absent else scalar(value)
    return kind(**values)
