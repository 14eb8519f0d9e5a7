"""Any result in any format: its view makes blocks, and the format writes them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from opcheck.conformance.model import BenchResult, Report, SweepResult, UsageError
from opcheck.reports import formats, storage
from opcheck.reports.blocks import Document, Medium
from opcheck.reports.comparison import Comparison
from opcheck.reports.gate_result import GateResult
from opcheck.reports.views import bench, comparison, gate, run, sweep

Shown: TypeAlias = storage.Saved | Comparison

_VIEWS: dict[type, tuple[str, Callable[[Any, Medium], Document]]] = {
    Report: ("a run", run.document),
    GateResult: ("a gate", gate.document),
    SweepResult: ("a sweep", sweep.document),
    BenchResult: ("a benchmark", bench.document),
    Comparison: ("a comparison", comparison.document),
}
_FOR_EVERY_RESULT = ("text", "markdown", "html", "json")


def render(
    result: Shown, format_: str, *, benchmarks: Sequence[BenchResult] = (), **options: Any
) -> str:
    """`benchmarks` are put after it. `options` go to the format."""
    kind, view = _VIEWS[type(result)]
    if format_ not in _FOR_EVERY_RESULT and not isinstance(result, Report | GateResult):
        raise UsageError(
            f"{kind} has no {format_} format. Choose from: {', '.join(_FOR_EVERY_RESULT)}."
        )
    if format_ == "json":
        return storage.to_json(result)
    document = view(result, formats.medium_of(format_))
    extra = [block for timed in benchmarks for block in bench.sections(timed)]
    return formats.render(replace(document, blocks=[*document.blocks, *extra]), format_, **options)


def verdict_line(result: Shown) -> str:
    return _VIEWS[type(result)][1](result, "annotations").verdict_line


def exit_status(result: Shown) -> int:
    """0 if all is well, 1 for failures, and 2 where nothing could be checked."""
    match result:
        case GateResult():
            return result.exit_status
        case Report():
            return 0 if result.ok else 1 if result.failures or result.broken_claims else 2
        case SweepResult():
            return 0 if result.ok else 1 if result.failed else 2
        case BenchResult():
            return int(not bench.is_ok(result))
    return int(not result.ok)
