"""From a run's failures to the causes that a report lists."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias, TypeVar

from opcheck.conformance.engine.case_runner import CaseRunner
from opcheck.conformance.engine.pool import Progress, WorkerPool
from opcheck.conformance.engine.run import step_for
from opcheck.conformance.engine.suite.planned import PlannedCase
from opcheck.conformance.engine.task import OperatorTask
from opcheck.conformance.model import Cause, Contract, Report, Result, gravest_first
from opcheck.conformance.triage import causes, remedies, severity
from opcheck.conformance.triage.shrink import with_small_witness

T = TypeVar("T")
Origins: TypeAlias = dict[str, tuple[OperatorTask, PlannedCase]]
"""For each failing result, by its id."""


def causes_of(report: Report, origins: Origins) -> list[Cause]:
    """What can be said of them with no further call."""
    cases = {id_: planned for id_, (_, planned) in origins.items()}
    ran: dict[object, list[Result]] = defaultdict(list)
    for result in (result for result in report.results if result.ran):
        ran[result.subject].append(result)
    # A view is made of a case that has passed, so its strides alone are to blame.
    strided = {
        result.id
        for result in report.results
        if result.problems and result.impl and result.variation
        if cases[result.id].is_assumed_away(severity.PACKED)
    }
    sizes = {id_: planned.size for id_, planned in cases.items()}
    found = []
    for cause in causes.group(report.results, sizes, strided):
        spec = origins[cause.witness.id][0].spec.load()
        grave = severity.of_cause(spec, cause, cases, ran[cause.subject])
        found.append(replace(cause, severity=grave))
    return found


def in_full(
    report: Report, found: Sequence[Cause], origins: Origins, pool: WorkerPool, progress: Progress
) -> tuple[Cause, ...]:
    """With their remedies and small witnesses."""
    results = {result.id: result for result in report.results if result.problems}

    lead: Counter[object] = Counter()  # Of the cases with wrong values over those with none.
    for result in (result for result in report.results if result.measured):
        lead[result.subject] += 1 if any(p.fault.kind == "value" for p in result.problems) else -1

    def each(title: str, step: Callable[[Cause, CaseRunner], T], some: Sequence[Cause]) -> list[T]:
        steps = [step_for(origins[cause.witness.id][1], partial(step, cause)) for cause in some]
        return pool.map(steps, partial(progress, title))

    def remedied(cause: Cause, case_runner: CaseRunner) -> tuple[Cause, Contract | None]:
        failing = [(results[id_], origins[id_][1]) for id_ in cause.cases]
        others = {fault for one in found if one.subject == cause.subject for fault in one.faults}
        task, is_common = origins[cause.witness.id][0], lead[cause.subject] > 0
        return cause, remedies.find(case_runner, task, cause, failing, others, is_common)

    def shrunk(cause: Cause, case_runner: CaseRunner) -> Cause:
        cell = results[cause.witness.id].case_id.cell
        return with_small_witness(case_runner, *origins[cause.witness.id], cell, cause)

    merged = causes.by_remedy(each("looking for remedies", remedied, found), report.results)
    return gravest_first(each("shrinking failures", shrunk, merged))
