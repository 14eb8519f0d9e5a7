"""The gate's result as a page, with all that a run's page has of its kernels."""

from collections.abc import Sequence

from opcheck.reports import blocks as b
from opcheck.reports import gate_blocks, page, results_blocks, results_html
from opcheck.reports.gate import GateResult


def render(result: GateResult, *, extra: Sequence[b.Block] = ()) -> str:
    run = result.report
    blocks = [
        b.Heading("Steps"),
        *gate_blocks.opening(result),
        *gate_blocks.step_folds(result, failed=True),
        *gate_blocks.findings(result),
        *gate_blocks.speeds(result),
        *gate_blocks.step_folds(result, failed=False),
        *(results_html.sections(run) if run else ()),
        *extra,
        b.Heading("About this change"),
        *gate_blocks.changed(result),
        *(results_blocks.environment(run.environment) if run else ()),
    ]
    return page.render(gate_blocks.document(result, blocks))
