"""Runs two sides on the same cases, and adds up how their results differ."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from opcheck.conformance.cases.asked import with_shapes
from opcheck.conformance.diff import tally
from opcheck.conformance.diff.side_worker import SideSupervisor
from opcheck.conformance.engine.case_runner import (
    CaseRunner,
    case_id,
    cells_for,
    make_call,
)
from opcheck.conformance.engine.placement import placed
from opcheck.conformance.engine.plan import PlannedCase, is_assumed_away, plan_cases
from opcheck.conformance.engine.pool import Progress
from opcheck.conformance.engine.request import Request
from opcheck.conformance.engine.survey import survey
from opcheck.conformance.model import Cell, NumberChange, UsageError
from opcheck.conformance.timing.sides import Side
from opcheck.conformance.workers import process
from opcheck.conformance.workers.supervisor import Supervisor

_CHECKS = ("forward", "grad")
_REPEATS = 3  # Of the old side where the two differ, to learn whether it differs from itself.
_MOST_HANGS = 2


@dataclass(frozen=True)
class _Answer:
    values: tuple[Any, ...] | None
    weights: tuple[Any, ...] = ()


class _Caller(contextlib.ExitStack):
    """One side, as the engine would call it."""

    def __init__(self, request: Request, side: Side) -> None:
        super().__init__()
        self._request = replace(request, impl=side.impl, backends=[side.backend])
        self._runner, self._hangs = CaseRunner(), 0
        self.callback(self._runner.close)
        self.worker = self._runner.subject_worker(side.backend, side.impl, request.timeout)
        self.worker.supervisor = SideSupervisor(side)

    def start(self) -> None:
        plan = survey(self._runner, self._request, self._request.specs[0])
        if plan.lacking:
            raise UsageError(next(iter(plan.lacking.values())).reason)
        self.task, self.subject = plan.task, plan.task.candidates[0]

    def answer(self, cell: Cell, planned: PlannedCase) -> _Answer:
        call = make_call(self.task, self.subject, cell, planned)
        id_ = case_id(call.op, call.backend, cell, planned)
        outcome = self.worker.call(call, id_)
        self._hangs += any(problem.symptom.kind == "hang" for problem in outcome.problems)
        if self._hangs > _MOST_HANGS:
            raise UsageError(f"{self.subject.label or call.backend} hangs, as on {id_}")
        return _Answer(outcome.gradients if cell.check == "grad" else outcome.outputs, call.weights)


def compare_numbers(
    title: str, request: Request, old: Side, new: Side, progress: Progress
) -> tuple[list[NumberChange], list[str]]:
    """A change for each dtype, device and check, and the binaries that the old side loaded.

    Raises `UsageError` if a side does not load.
    """
    spec = request.specs[0]
    mode = "eager" if "eager" in (request.modes or ["eager"]) else request.modes[0]
    # No second reference is asked, so there is no use for the catalogue.
    request = replace(request, modes=[mode], catalogue=())
    on = placed(replace(request, impl=new.impl, backends=[new.backend])).devices
    request = replace(request, devices=on)
    process.preload(spec.reference_needs, [tally.__name__])
    rows: dict[tuple[str, Cell], NumberChange] = {}
    with (
        _Caller(request, old) as before,
        _Caller(request, new) as after,
        contextlib.closing(Supervisor(spec.reference_needs, request.spec_timeout(spec))) as judge,
    ):
        before.start()
        after.start()
        skipped = {*before.subject.skips, *after.subject.skips}
        cells = [cell for cell in request.cells if cell.check in _CHECKS and cell not in skipped]
        drawn = plan_cases(
            with_shapes(spec, request.shapes), request.dtypes_of(spec), request.seed, request.level
        )
        cases = [planned for planned in drawn if not is_assumed_away(planned, request.contract)]
        for done, planned in enumerate(cases, 1):
            for cell in cells_for(spec, planned, cells):
                empty = NumberChange(
                    kernel=title,
                    dtype=planned.dtype,
                    device=cell.device,
                    check=cell.check,
                    unit=spec.unit,
                )
                row = rows.get((planned.dtype, cell), empty)
                one = _one_call(empty, before, after, judge, cell, planned)
                rows[planned.dtype, cell] = tally.added(row, one)
            progress("comparing numbers", done, len(cases))
        binaries = list(before.worker.binaries)
    return [row for row in rows.values() if row.results or row.gained or row.lost], binaries


def _one_call(
    empty: NumberChange,
    before: _Caller,
    after: _Caller,
    judge: Supervisor,
    cell: Cell,
    planned: PlannedCase,
) -> NumberChange:
    old, new = before.answer(cell, planned), after.answer(cell, planned)
    if old.values is None or new.values is None:
        return replace(empty, gained=int(new.values is not None), lost=int(old.values is not None))
    change = tally.gaps(empty, old.values, new.values)
    if not change.differing:
        return change
    change = replace(change, example=f"case {planned.family}/{planned.index}, {change.example}")
    repeats = (before.answer(cell, planned).values for _ in range(_REPEATS))
    if any(_differs(empty, old.values, again) for again in repeats):
        return replace(change, unsteady=True)
    case = replace(planned.case, contract=after.task.contract)
    arguments = (after.task.spec, case, new.weights, after.subject.bounds)
    try:
        return judge.call(tally.against_exact, change, *arguments, old.values, new.values)
    except process.WorkerError:
        return change  # The bits differ all the same.


def _differs(empty: NumberChange, first: Sequence[Any], again: Sequence[Any] | None) -> bool:
    return again is None or tally.gaps(empty, first, again).differing > 0
