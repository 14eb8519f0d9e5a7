"""A benchmark as a document, and as a section of a run's page."""

import math
from collections.abc import Iterable, Iterator, Sequence

from opcheck.conformance.model import NATIVE, BenchResult, Timing
from opcheck.reports import blocks as b
from opcheck.reports.views import run_parts
from opcheck.reports.views.matrix import group_by, number

_LEGEND = b.Paragraph(
    "A ratio is that time over the native kernel's: above 1×, native is faster.", muted=True
)


def is_ok(result: BenchResult) -> bool:
    statuses = {timing.status for timing in result.timings if timing.backend == NATIVE}
    return "timed" in statuses and "fail" not in statuses


def _row(result: BenchResult, timing: Timing) -> list[b.Line]:
    seconds, ratio = timing.seconds_per_item, result.ratio(timing)
    workload = f"{timing.dtype} · {timing.device} · {timing.workload}"
    cells: list[b.Line] = [workload, str(timing.threads), timing.contender]
    if seconds is None:
        return [*cells, run_parts.status_mark(timing.status), b.Code(timing.message), ""]
    shown = "" if ratio is None or timing.backend == NATIVE else b.Ratio(f"{figure(ratio)}×", ratio)
    return [*cells, duration(seconds), shown, number(timing.error)]


def sections(result: BenchResult) -> list[b.Block]:
    blocks: list[b.Block] = [
        b.Heading("Speed"),
        _LEGEND,
    ]
    for (op, _), timings in group_by(result.timings, lambda t: (t.op, t.item)).items():
        time, error = f"best time for one {timings[0].item}", f"error in {timings[0].unit}"
        rows = [_row(result, timing) for timing in timings]
        table = b.Table(["workload", "threads", "contender", time, "ratio", error], rows)
        blocks.append(b.Fold(b.Strong(op), [table], open=True))
    return blocks + run_parts.environment(result.environment)


def document(result: BenchResult, medium: b.Medium) -> b.Document:
    timed = sum(timing.status == "timed" for timing in result.timings)
    return b.Document(
        title=f"opcheck bench: {', '.join(dict.fromkeys(t.op for t in result.timings))}",
        verdict=b.Mark("TIMED", "good") if is_ok(result) else b.Mark("FAIL", "bad"),
        summary=f"{timed} of {b.plural(len(result.timings), 'measurement')} gave a time",
        blocks=list(_terminal(result)) if medium == "terminal" else sections(result),
    )


def _terminal(result: BenchResult) -> Iterator[b.Block]:
    for (op, _), timings in group_by(result.timings, lambda t: (t.op, t.item)).items():
        head, *rows = _rows(result, timings)
        about = f"{op}: best time for one {timings[0].item}, and error in {timings[0].unit}"
        yield from (b.Paragraph(about), b.Table(head, rows, figures=True), b.BLANK)
    described = ", ".join(f"{name}={value}" for name, value in result.environment.items())
    yield from [_LEGEND, *map(b.Paragraph, [*_notes(result.timings), described])]


def _rows(result: BenchResult, timings: Sequence[Timing]) -> Iterator[list[str]]:
    """A row of one cell is a heading."""
    counts = dict.fromkeys(timing.threads for timing in timings)
    titles = (cell for n in counts for cell in (f"{n} thread{'s' * (n > 1)}", "ratio"))
    yield ["", *titles, "error"]
    for (dtype, _, label), comparison in group_by(
        timings, lambda t: (t.dtype, t.size, t.workload)
    ).items():
        yield [f"{dtype} · {label}"]
        for name, own in group_by(comparison, lambda t: t.contender).items():
            if own[0].status == "unavailable":
                continue
            cells = [f"  {name}"]
            for timing in own:
                ratio = None if timing.backend == NATIVE else result.ratio(timing)
                seconds = timing.seconds_per_item
                cells.append(timing.status if seconds is None else duration(seconds))
                cells.append("" if ratio is None else f"{figure(ratio)}×")
            errors = [timing.error for timing in own if timing.error is not None]
            worst = max(errors, key=lambda e: math.inf if math.isnan(e) else e, default=None)
            yield [*cells, "" if worst is None else f"{worst:.3g}"]


def figure(value: float) -> str:
    """Three significant digits, or the whole number."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def duration(seconds: float) -> str:
    for unit, length in (("ns", 1e-9), ("µs", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * length:
            return f"{figure(seconds / length)} {unit}"
    return f"{figure(seconds)} s"


def _notes(timings: Sequence[Timing]) -> Iterable[str]:
    notes = []
    for together in group_by(timings, lambda t: t.round_key).values():
        for timing in together:
            who = f"{timing.op}, {timing.contender}"
            if timing.status == "unavailable":
                notes.append(f"Left out: {timing.message}.")
            elif timing.status != "timed":
                notes.append(f"{who}, {timing.status}: {timing.message}")
            elif timing.items < max(other.items for other in together):
                notes.append(f"{who}: timed on batches of {timing.items}, being slow.")
    return dict.fromkeys(notes)
