"""A run for a comment or a step's summary: the verdict first, and the details folded."""

from opcheck.conformance.model import EVERY_FAMILY, Report
from opcheck.reports import blocks as b
from opcheck.reports.views import layers, matrix, run_parts

_MOST_CAUSES_WITH_SCRIPTS = 12


_MOST_ROWS_UNFOLDED = 12


def failures(report: Report) -> list[b.Block]:
    few = sum(not cause.known for cause in report.causes) <= _MOST_CAUSES_WITH_SCRIPTS
    return [*run_parts.cause_folds(report, known=False, scripts=few)]


def details(report: Report) -> list[b.Block]:
    blocks: list[b.Block] = []
    if known := run_parts.cause_folds(report, known=True, scripts=False):
        blocks.append(b.Fold(f"Known failures: {b.plural(len(known), 'cause')}", known))
    cells = [
        block
        for subject, results in matrix.subjects(report)
        if any(result.family != EVERY_FAMILY for result in results)
        for block in (
            b.Paragraph(b.Strong(matrix.title(subject))),
            *run_parts.subject_details(subject, results),
        )
    ]
    return [*blocks, b.Fold("Every dtype, device and mode", cells)] if cells else blocks


def blocks(report: Report) -> list[b.Block]:
    table = run_parts.overview(report)
    folded = b.Fold(f"{len(table.rows)} implementations", [table])
    return [
        table if len(table.rows) <= _MOST_ROWS_UNFOLDED else folded,
        *run_parts.absent(report),
        *run_parts.remarks(report),
        *run_parts.claims(report),
        *failures(report),
        *layers.folded(report, in_full=False),
        *run_parts.resolutions(report),
        *run_parts.environment(report.environment),
        *details(report),
    ]
