"""The inputs on which the speed check times a kernel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from opcheck.conformance.engine.suite.suite import plan_cases
from opcheck.conformance.model import Case, Level, Report, Spec
from opcheck.conformance.operators import is_built_in
from opcheck.conformance.timing.benchmark import Workload
from opcheck.conformance.timing.runner import load_benchmarks

_MOST = 6


@dataclass(frozen=True)
class TimedInput:
    label: str
    source: Workload | Case

    def growing(self) -> Iterator[tuple[str, Case]]:
        """Ever larger inputs with their labels, so that a slow kernel can stop at a small one."""
        if isinstance(self.source, Case):
            yield self.label, self.source
            return
        whole = self.source.items
        for items in sorted({max(1, whole // 4**cut) for cut in range(8)}):
            share = f" ({items:,} of {whole:,})" * (items < whole)
            yield self.label + share, self.source.make(np.random.default_rng(0), items)


def timed_inputs(spec: Spec, report: Report) -> list[TimedInput]:
    """The workloads of `opcheck bench`; for an operator without any, the largest of its cases."""
    passed = [
        result
        for result in report.results
        if (result.status, result.device, result.check) == ("pass", "cpu", "forward")
    ]
    dtypes = list(dict.fromkeys(result.dtype for result in passed))
    benchmark = load_benchmarks().get(spec.name) if is_built_in(spec) else None
    if benchmark is None:
        ids = {(result.dtype, result.family, result.number) for result in passed}
        return _spread([_largest_case(spec, dtype, ids, report) for dtype in dtypes])
    usual = [dtype for dtype in dtypes if dtype in benchmark.dtypes] or dtypes
    return _spread(
        [
            TimedInput(f"{dtype}, {workload.label}", workload)
            for dtype in usual
            for size in benchmark.sizes
            for workload in benchmark.workloads(dtype, size)
        ]
    )


def _largest_case(
    spec: Spec, dtype: str, passed: set[tuple[str, str, str]], report: Report
) -> TimedInput:
    cases = plan_cases(spec, [dtype], report.seed, cast(Level, report.level))
    largest = max((p for p in cases if (dtype, p.family, p.index) in passed), key=lambda p: p.size)
    return TimedInput(f"{dtype}, case {largest.family}/{largest.index}", largest.case)


def _spread(all_: Sequence[TimedInput]) -> list[TimedInput]:
    """At most a few, evenly spaced from the first to the last."""
    picks = {round(i * (len(all_) - 1) / (_MOST - 1)) for i in range(_MOST)}
    return [timed for index, timed in enumerate(all_) if index in picks]
