"""A run as a document."""

from collections.abc import Callable, Sequence

from opcheck.conformance.model import Report
from opcheck.reports import blocks as b
from opcheck.reports.views import located, matrix, run_comment, run_page, run_terminal, run_tests


def document(report: Report, medium: b.Medium) -> b.Document:
    ops = list(dict.fromkeys(result.op for result in report.results))
    named = ", ".join(ops) if 0 < len(ops) <= 4 else b.plural(len(ops), "operator")
    views: dict[b.Medium, Callable[[Report], Sequence[b.Block]]] = {
        "terminal": run_terminal.blocks,
        "comment": run_comment.blocks,
        "page": run_page.blocks,
        "tests": run_tests.blocks,
        "annotations": lambda report: [located.of_run(report)],
    }
    settings = {"terminal": f" ({report.level}, seed {report.seed})", "annotations": ""}
    return b.Document(
        title="" if medium == "terminal" else f"opcheck run: {named}",
        verdict=b.Mark(matrix.verdict(report), "good" if report.ok else "bad"),
        summary=matrix.counts_line(report)
        + settings.get(medium, f" (level {report.level}, seed {report.seed})"),
        blocks=views[medium](report),
    )
