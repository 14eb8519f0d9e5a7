"""Runs two sides on the same cases, and adds up how their results differ."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from opcheck.conformance.diff import tally
from opcheck.conformance.engine.case_runner import CaseRunner
from opcheck.conformance.engine.placement import placed
from opcheck.conformance.engine.pool import Progress, worker_pool
from opcheck.conformance.engine.request import Request
from opcheck.conformance.engine.run import cases_of, step_for
from opcheck.conformance.engine.sides import Side
from opcheck.conformance.engine.suite.planned import PlannedCase
from opcheck.conformance.engine.survey import survey
from opcheck.conformance.engine.task import OperatorTask, SubjectPlan
from opcheck.conformance.model import Cell, NumberChange, UsageError
from opcheck.conformance.workers.process import WorkerError

_CHECKS = ("forward", "grad")
_REPEATS = 3  # Of the old side where the two differ, to learn whether it differs from itself.
_MOST_HANGS = 2


def compare_numbers(
    title: str, request: Request, old: Side, new: Side, progress: Progress
) -> tuple[list[NumberChange], list[str]]:
    """A change for each dtype, device and check, and the binaries that the old side loaded.

    Raises `UsageError` if a side does not load.
    """
    spec = request.specs[0]
    mode = "eager" if "eager" in (request.modes or ["eager"]) else request.modes[0]
    # No second reference is asked, so there is no use for the catalogue.
    request = replace(request, modes=[mode], catalogue=(), fail_fast=False)
    before, after = (
        replace(request, impl=side.impl, backends=[side.backend], imports=side.imports)
        for side in (old, new)
    )
    devices, rows = placed(after).devices, dict[Hashable, NumberChange]()
    with worker_pool(after) as pool:
        plans = [survey(pool.first, replace(r, devices=devices), spec) for r in (before, after)]
        for lacks in (skip for plan in plans for skip in plan.lacking.values()):
            raise UsageError(lacks.reason)
        first, second = (plan.task.candidates[0] for plan in plans)
        skipped = {*first.skips, *second.skips}
        cells = [cell for cell in second.cells if cell.check in _CHECKS and cell not in skipped]
        task = replace(plans[1].task, candidates=(first, second))
        cases = sorted(
            cases_of(request, spec, pool), key=lambda p: (spec.dtypes.index(p.dtype), p.order)
        )
        steps = (
            step_for(planned, partial(_compared, title, task, cell, planned))
            for planned in cases
            for cell in planned.cells(spec, cells)
        )
        for one in pool.map(steps, partial(progress, "comparing numbers")):
            key = one.dtype, one.device, one.check
            rows[key] = tally.added(rows[key], one) if key in rows else one
        workers = (case_runner.worker_of(first, task.timeout) for case_runner in pool.case_runners)
        binaries = sorted({path for worker in workers for path in worker.binaries})
    return [row for row in rows.values() if row.results or row.gained or row.lost], binaries


def _compared(
    title: str, task: OperatorTask, cell: Cell, planned: PlannedCase, case_runner: CaseRunner
) -> NumberChange:
    (before, after), unit = task.candidates, task.spec.load().unit
    cotangents = task.call(after, cell, planned).cotangents

    def answer(subject: SubjectPlan) -> Sequence[Any] | None:
        call = task.call(subject, cell, planned, cotangents)
        outcome = case_runner.attempt(task, subject, cell, planned)(call)
        if case_runner.worker_of(subject, task.timeout).timeouts.hangs[call.op] > _MOST_HANGS:
            id_ = planned.id_in(call.op, call.backend, cell)
            raise UsageError(f"{subject.label or call.backend} hangs, as on {id_}")
        return outcome.gradients if cell.has_backward else outcome.outputs

    empty = NumberChange(
        kernel=title, dtype=planned.dtype, device=cell.device, check=cell.check, unit=unit
    )
    old, new = answer(before), answer(after)
    if old is None or new is None:
        return replace(empty, gained=int(new is not None), lost=int(old is not None))
    if not (change := tally.gaps(empty, old, new)).differing:
        return change
    change = replace(change, example=f"case {planned.family}/{planned.index}, {change.example}")
    if any(_differs(empty, old, answer(before)) for _ in range(_REPEATS)):
        return replace(change, unsteady=True)
    arguments = task.spec, replace(planned.case, contract=task.contract), cotangents, after.bounds
    try:
        return case_runner.with_references(task, tally.against_exact, change, *arguments, old, new)
    except WorkerError:
        return change  # The bits differ all the same.


def _differs(empty: NumberChange, first: Sequence[Any], again: Sequence[Any] | None) -> bool:
    return again is None or tally.gaps(empty, first, again).differing > 0
