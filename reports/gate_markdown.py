"""The gate's result for a comment or a step's summary: the verdict first, the details folded."""

from opcheck.reports import blocks_markdown, gate_blocks, results_blocks, results_markdown
from opcheck.reports.gate import GateResult


def render(result: GateResult) -> str:
    run = result.report
    blocks = [
        *gate_blocks.opening(result),
        *(results_blocks.remarks(run) if run else ()),
        *gate_blocks.step_folds(result, failed=True),
        *(results_markdown.failures(run) if run else ()),
        *gate_blocks.findings(result),
        *(results_blocks.claims(run) if run else ()),
        *gate_blocks.speeds(result),
        *gate_blocks.step_folds(result, failed=False),
        *gate_blocks.changed(result),
        *(results_markdown.details(run) if run else ()),
    ]
    return blocks_markdown.render(gate_blocks.document(result, blocks))
