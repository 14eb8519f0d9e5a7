"""A sweep as a document."""

import math

from opcheck.conformance.model import SweepResult
from opcheck.reports import blocks as b
from opcheck.reports.formats.html import draw
from opcheck.reports.views import run_parts
from opcheck.reports.views.plots import error_plot

_MOST_RANGES_SHOWN = 12
_BAR = 30


def _title(result: SweepResult) -> str:
    subject = f"{result.impl} ({result.backend})" if result.impl else result.backend
    return " · ".join([result.op, subject, result.dtype, result.device, result.mode, result.check])


def _scope(result: SweepResult) -> str:
    where = "" if result.low is None else f" from {result.low!r} to {result.high!r}"
    extent = (
        f"A search of the inputs{where}" if result.method == "search" else f"Every input{where}"
    )
    if result.stopped:
        extent += ", up to a fault"
    return f"{extent}; {result.bounds} bound of {result.bound:g} ULP."


def _worst_cases(result: SweepResult) -> list[tuple[str, str]]:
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


def _histogram_rows(result: SweepResult) -> list[tuple[str, int]]:
    """A label and a count for each bin, up to the last that is not empty."""
    rows, above = [], 0.0
    for bin_ in result.histogram:
        label = f"{above:g} to {bin_.up_to:g}" if bin_.up_to < math.inf else f"over {above:g}"
        rows.append((label, bin_.count))
        above = bin_.up_to
    while rows and not rows[-1][1]:
        rows.pop()
    return rows


def _range_rows(result: SweepResult) -> list[tuple[str, str, str, str]]:
    """Low, high, the count that fail and the worst error."""
    return [
        (repr(r.low), repr(r.high), f"{'all' if r.solid else 'some:'} {r.count:,}", _ulps(r.worst))
        for r in result.ranges
    ]


def _remarks(result: SweepResult) -> list[str]:
    if not result.stopped:
        return list(result.notes)
    advice = "Later inputs were not tried; --range can go round the fault."
    return [f"Stopped: {result.stopped}. {advice}", *result.notes]


def _ulps(error: float) -> str:
    # Rounded up, so that an error just over the bound does not read as the bound itself.
    return f"{math.ceil(error * 1000) / 1000:g}" if error < 1000 else f"{error:.4g}"


def _shown_ranges(result: SweepResult) -> tuple[list[tuple[str, ...]], str]:
    """The rows of the worst ranges, in ascending order, and a word on the others."""
    rows, ranges = _range_rows(result), result.ranges
    by_weight = sorted(range(len(rows)), key=lambda i: (-ranges[i].worst, -ranges[i].count))
    hidden = len(rows) - _MOST_RANGES_SHOWN
    more = f"{hidden} more ranges are in the JSON report." if hidden > 0 else ""
    return [rows[i] for i in sorted(by_weight[:_MOST_RANGES_SHOWN])], more


def document(result: SweepResult, medium: b.Medium) -> b.Document:
    brief = medium == "terminal"
    blocks: list[b.Block] = [b.Paragraph(_scope(result))]
    ranges, more = _shown_ranges(result) if brief else (_range_rows(result), "")
    blocks.append(b.Items([*_remarks(result), *filter(None, [more])]))
    if medium == "page":
        about = "The largest error near each input, in ULP"
        if plot := error_plot(about, {result.dtype: result.profile}, {result.dtype: result.bound}):
            blocks.append(draw("plots", plots=[plot]))
    for heading, values in _worst_cases(result):
        blocks += [b.Paragraph(b.Strong(heading)), b.Paragraph(b.Code(values), indent=2)]
    bins = [
        (
            label,
            f"{count:,}",
            "#" * math.ceil(_BAR * math.log1p(count) / math.log1p(result.checked or 1)),
        )
        for label, count in _histogram_rows(result)
    ]
    if bins:
        blocks += [b.Heading("Errors"), b.Table(["error in ULP", "inputs", ""], bins)]
    if ranges:
        blocks += [
            b.Heading("Failing ranges"),
            b.Table(["fails from", "to", "inputs", "worst"], ranges),
        ]
    counts = f"{result.checked:,} checked, {result.failed:,} failed"
    if result.unsupported:
        counts += f", {result.unsupported:,} unsupported"
    word = "FAIL" if result.failed else "PASS" if result.ok else "NOTHING CHECKED"
    return b.Document(
        title=_title(result) if brief else f"opcheck sweep: {_title(result)}",
        verdict=b.Mark(word, "good" if result.ok else "bad"),
        summary=counts + " (search)" * (result.method == "search"),
        blocks=[*blocks, *([b.BLANK] if brief else run_parts.environment(result.environment))],
    )
