"""A benchmark as a document, and as a section of a run's page."""

from opcheck.conformance.bench.result import NATIVE, BenchResult, Timing
from opcheck.reports import blocks as b
from opcheck.reports import results_blocks
from opcheck.reports.bench import duration, figure
from opcheck.reports.matrix import group_by, number


def is_ok(result: BenchResult) -> bool:
    statuses = {timing.status for timing in result.timings if timing.backend == NATIVE}
    return "timed" in statuses and "fail" not in statuses


def _row(result: BenchResult, timing: Timing) -> list[b.Line]:
    seconds, ratio = timing.seconds_per_item, result.ratio(timing)
    workload = f"{timing.dtype} · {timing.device} · {timing.workload}"
    cells: list[b.Line] = [workload, str(timing.threads), timing.contender]
    if seconds is None:
        return [*cells, results_blocks.status_mark(timing.status), b.Code(timing.message), ""]
    shown = "" if ratio is None or timing.backend == NATIVE else b.Ratio(f"{figure(ratio)}×", ratio)
    return [*cells, duration(seconds), shown, number(timing.error)]


def sections(result: BenchResult) -> list[b.Block]:
    blocks: list[b.Block] = [
        b.Heading("Speed"),
        b.Paragraph(
            "A ratio is that time over the native kernel's: above 1×, native is faster.", muted=True
        ),
    ]
    for op, timings in group_by(result.timings, lambda timing: timing.op).items():
        time, error = f"best time for one {timings[0].item}", f"error in {timings[0].unit}"
        rows = [_row(result, timing) for timing in timings]
        table = b.Table(["workload", "threads", "contender", time, "ratio", error], rows)
        blocks.append(b.Fold(b.Strong(op), [table], open=True))
    return blocks + results_blocks.environment(result.environment)


def document(result: BenchResult) -> b.Document:
    timed = sum(timing.status == "timed" for timing in result.timings)
    return b.Document(
        title=f"opcheck bench: {', '.join(dict.fromkeys(t.op for t in result.timings))}",
        verdict=b.Mark("TIMED", "good") if is_ok(result) else b.Mark("FAIL", "bad"),
        summary=f"{timed} of {b.plural(len(result.timings), 'measurement')} gave a time",
        blocks=sections(result),
    )
