"""The formats of a sweep."""

from collections.abc import Callable

from opcheck.conformance.sweep.result import SweepResult
from opcheck.reports import blocks as b
from opcheck.reports import blocks_markdown, page, results_blocks, sweep
from opcheck.reports.page.plots import error_plot


def _document(result: SweepResult, drawings: list[b.Block]) -> b.Document:
    blocks: list[b.Block] = [b.Paragraph(sweep.scope(result)), b.Items(sweep.remarks(result))]
    blocks += drawings
    worst = sweep.worst_cases(result)
    blocks.append(b.Items([(b.Strong(heading), " ", b.Code(values)) for heading, values in worst]))
    if ranges := sweep.range_rows(result):
        head = ["from", "to", "inputs that fail", "worst error"]
        blocks += [b.Heading("Failing ranges"), b.Table(head, ranges)]
    if bins := [(label, f"{count:,}") for label, count in sweep.histogram_rows(result)]:
        blocks += [b.Heading("Errors"), b.Table(["error in ULP", "inputs"], bins)]
    word = "FAIL" if result.failed else "PASS" if result.ok else "NOTHING CHECKED"
    return b.Document(
        title=f"opcheck sweep: {sweep.title(result)}",
        verdict=b.Mark(word, "good" if result.ok else "bad"),
        summary=sweep.verdict(result).removeprefix(word).strip(),
        blocks=[*blocks, *results_blocks.environment(result.environment)],
    )


def _html(result: SweepResult) -> str:
    title = "The largest error near each input, in ULP"
    plot = error_plot(title, {result.dtype: result.profile}, {result.dtype: result.bound})
    return page.render(_document(result, [page.draw("plots", plots=[plot])] if plot else []))


RENDERERS: dict[str, Callable[[SweepResult], str]] = {
    "text": sweep.sweep_text,
    "json": sweep.sweep_json,
    "markdown": lambda result: blocks_markdown.render(_document(result, [])),
    "html": _html,
}
