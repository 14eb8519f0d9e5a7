"""A run for a comment or a step's summary: the verdict first, and the details folded."""

from opcheck.conformance.results import Report
from opcheck.reports import blocks as b
from opcheck.reports import blocks_markdown, matrix, results_blocks

_MOST_CAUSES_WITH_SCRIPTS = 12
_MOST_ROWS_UNFOLDED = 12


def failures(report: Report) -> list[b.Block]:
    few = sum(not cause.known for cause in report.causes) <= _MOST_CAUSES_WITH_SCRIPTS
    return [*results_blocks.cause_folds(report, known=False, scripts=few)]


def details(report: Report) -> list[b.Block]:
    blocks: list[b.Block] = []
    if known := results_blocks.cause_folds(report, known=True, scripts=False):
        blocks.append(b.Fold(f"Known failures: {b.plural(len(known), 'cause')}", known))
    cells = [
        block
        for subject, results in matrix.subjects(report)
        if any(result.family != "all" for result in results)
        for block in (
            b.Paragraph(b.Strong(matrix.title(subject))),
            *results_blocks.subject_details(subject, results),
        )
    ]
    return [*blocks, b.Fold("Every dtype, device and mode", cells)] if cells else blocks


def render(report: Report) -> str:
    table = results_blocks.overview(report)
    folded = b.Fold(f"{len(table.rows)} implementations", [table])
    blocks = [
        table if len(table.rows) <= _MOST_ROWS_UNFOLDED else folded,
        *results_blocks.absent(report),
        *results_blocks.remarks(report),
        *results_blocks.claims(report),
        *failures(report),
        *results_blocks.environment(report.environment),
        *details(report),
    ]
    return blocks_markdown.render(results_blocks.document(report, blocks))
