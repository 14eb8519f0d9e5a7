"""Conformance from Python."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from opcheck.conformance.axes import Level
from opcheck.conformance.baseline import Baseline
from opcheck.conformance.errors import UsageError
from opcheck.conformance.implementation import Impl
from opcheck.conformance.registry import find_spec, load_specs, validated
from opcheck.conformance.request import Request
from opcheck.conformance.results import Report
from opcheck.conformance.runner import run
from opcheck.conformance.spec import Spec


def check(
    op: str | Spec,
    impl: str | Callable[..., Any] | None = None,
    *,
    backend: str | None = None,
    dtypes: Sequence[str] = (),
    devices: Sequence[str] = (),
    modes: Sequence[str] = (),
    checks: Sequence[str] = (),
    level: Level = "standard",
    bounds: str | None = None,
    seed: int = 0,
    jobs: int | None = None,
    timeout: float | None = None,
    baseline: str | Path | None = None,
) -> Report:
    """Judge `impl`, or else the backend's own operator, and return the report.

    The arguments mean what the options of `opcheck run` mean. A faulty kernel is not an exception:
    see `report.ok`. `UsageError` says that the request was wrong, or that nothing was checked.
    """
    request = Request(
        specs=[validated(op) if isinstance(op, Spec) else find_spec(op, load_specs())],
        backends=[backend] if backend else [],
        impl=None if impl is None else Impl.of(impl),
        dtypes=_names(dtypes),
        devices=_names(devices),
        modes=_names(modes),
        checks=_names(checks),
        level=level,
        bounds=bounds,
        seed=seed,
        jobs=jobs,
        timeout=timeout,
    )
    report = run(request, review=Baseline.read(Path(baseline)).review if baseline else None)
    if reason := why_unchecked(report, [request.specs[0].name]):
        raise UsageError(reason)
    return report


def _names(given: Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else list(given)


def why_unchecked(report: Report, ops: Sequence[str] = ()) -> str | None:
    """The message for a run in which nothing ran at all, or nothing for one of `ops`."""
    for op in ops or [None]:  # type: ignore[list-item]
        results = [result for result in report.results if op in (None, result.op)]
        if not any(result.ran for result in results):
            reasons = list(dict.fromkeys(result.message for result in results))[:3]
            why = "; ".join(reasons) or "it has no case for this choice of dtypes and checks"
            return f"nothing was checked{f' for {op}' if op else ''}: {why}"
    return None
