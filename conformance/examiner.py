"""Takes one case through all its subjects and cells: calls, then the judge, then results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from opcheck.conformance import literals
from opcheck.conformance.axes import Level
from opcheck.conformance.backends import SECOND_REFERENCE
from opcheck.conformance.caller import Caller, Patience
from opcheck.conformance.calls import Call, Cell, Obstacle, Outcome
from opcheck.conformance.errors import UsageError
from opcheck.conformance.implementation import Impl
from opcheck.conformance.judge import Exhibit, Verdict, judge
from opcheck.conformance.plan import Planned, spec_error, weights_for
from opcheck.conformance.results import Problem, Result, Witness
from opcheck.conformance.spec import Spec
from opcheck.conformance.workers.process import Worker, WorkerDied
from opcheck.conformance.workers.shipping import Parcel

JUDGE_SERVER = "scipy"
_INLINE_WITNESS = 64  # Every failing result has a witness, so only small ones hold their values.


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A function under test, with the cells in which it is to be judged."""

    backend: str
    impl: Impl | None = None
    bounds: str = "standard"
    cells: tuple[Cell, ...]
    obstacles: Mapping[Cell, Obstacle] = field(default_factory=dict)

    @property
    def label(self) -> str | None:
        return self.impl.label if self.impl else None


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """All that is needed to judge cases of one operator, in any process."""

    spec: Parcel
    cotangents: Parcel | None
    candidates: tuple[Candidate, ...]
    second: Candidate | None = None
    """The second reference, where it has this operator."""
    level: Level = "standard"
    timeout: float | None = None


def case_id(op: str, backend: str, cell: Cell, planned: Planned) -> str:
    parts = (op, backend, planned.dtype, cell.device, cell.mode, cell.check)
    return "/".join((*parts, planned.family, planned.index))


def cells_for(spec: Spec, planned: Planned, cells: Sequence[Cell]) -> list[Cell]:
    checks = planned.checks(spec)
    return [c for c in cells if c.check in checks and (planned.static or c.mode == "eager")]


def make_call(assignment: Assignment, candidate: Candidate, cell: Cell, planned: Planned) -> Call:
    spec: Spec = assignment.spec.open()
    filled = spec.filled(planned.case)
    try:
        outputs = tuple(spec.outputs(filled)) if planned.valid else ()
        weights = weights_for(spec, planned, outputs) if cell.check == "grad" else ()
    except Exception as error:
        raise spec_error(spec, "to describe its outputs", error) from error
    return Call(
        op=spec.name,
        arguments=spec.arguments,
        backend=candidate.backend,
        impl=candidate.impl,
        cell=cell,
        level=assignment.level,
        dtype=planned.dtype,
        case=planned.case,
        params=filled.params,
        traits=planned.traits,
        outputs=outputs,
        weights=weights,
        cotangents=assignment.cotangents,
    )


def make_witness(spec: Spec, planned: Planned, id_: str, problem: Problem, most: int) -> Witness:
    case = planned.case
    named = zip(spec.arguments, case.arrays, case.layouts(), strict=True)
    small = planned.size <= most
    return Witness(
        id=id_,
        inputs={name: literals.to_json(x, layout) for name, x, layout in named} if small else None,
        params=dict(spec.filled(case).params),
        message=problem.message,
        got=problem.got,
        exact=problem.exact,
    )


class Examiner:
    """The workers of one job: one for each subject, and one that no subject's code enters."""

    def __init__(self, patience: dict[object, Patience] | None = None) -> None:
        self._patience = {} if patience is None else patience
        self._callers: dict[tuple[str, Impl | None], Caller] = {}
        self._judge: Worker | None = None

    def caller(self, backend: str, impl: Impl | None, timeout: float | None) -> Caller:
        key = (backend, impl)
        if key not in self._callers:
            self._callers[key] = Caller(backend, self._patience.setdefault(key, Patience(timeout)))
        return self._callers[key]

    def binaries(self, backend: str, impl: Impl | None) -> dict[str, str]:
        caller = self._callers.get((backend, impl))
        return caller.binaries if caller else {}

    def examine(self, assignment: Assignment, planned: Planned) -> list[Result]:
        spec: Spec = assignment.spec.open()
        outcomes: dict[tuple[str, Impl | None, Cell], Outcome] = {}
        weights: tuple[Any, ...] = ()

        def outcome_of(candidate: Candidate, cell: Cell) -> Outcome:
            nonlocal weights
            key = (candidate.backend, candidate.impl, cell)
            if cell in candidate.obstacles:
                return Outcome(obstacle=candidate.obstacles[cell])
            if key not in outcomes:
                call = make_call(assignment, candidate, cell, planned)
                weights = call.weights or weights
                caller = self.caller(candidate.backend, candidate.impl, assignment.timeout)
                outcomes[key] = caller.call(call, case_id(spec.name, key[0], cell, planned))
            return outcomes[key]

        slots = [
            (candidate, cell)
            for candidate in assignment.candidates
            for cell in cells_for(spec, planned, candidate.cells)
        ]
        exhibits = []
        for candidate, cell in slots:
            twin = (candidate, replace(cell, check="forward"))
            forward = slots.index(twin) if cell.check == "grad" and twin in slots else None
            outcome = outcome_of(candidate, cell)
            exhibits.append(Exhibit(outcome, cell.check, candidate.bounds, forward))
        beside: dict[int, int] = {}
        for slot, (candidate, cell) in enumerate(slots):
            if assignment.second and planned.valid and exhibits[slot].outcome.obstacle is None:
                outcome = outcome_of(assignment.second, replace(cell, mode="eager"))
                beside[slot] = len(exhibits)
                exhibits.append(Exhibit(outcome, cell.check, candidate.bounds))
        verdicts = self._verdicts(assignment, planned, weights, exhibits)
        results = []
        for slot, (candidate, cell) in enumerate(slots):
            second = verdicts[beside[slot]].error if slot in beside else None
            if (candidate.backend, candidate.impl) == (SECOND_REFERENCE, None):
                second = verdicts[slot].error
            results.append(_result(spec, planned, candidate, cell, verdicts[slot], second))
        return results

    def _verdicts(
        self,
        assignment: Assignment,
        planned: Planned,
        weights: tuple[Any, ...],
        exhibits: Sequence[Exhibit],
    ) -> list[Verdict]:
        arguments = (assignment.spec, planned.case, weights, exhibits)
        if all(exhibit.outcome.outputs is None for exhibit in exhibits):
            return judge(*arguments)  # There is no reference to compute.
        if self._judge is None:
            self._judge = Worker(JUDGE_SERVER)
        try:
            return self._judge.call(judge, *arguments)
        except WorkerDied as death:
            self._judge = None
            case = f"{planned.dtype}/{planned.family}/{planned.index}"
            raise UsageError(f"the exact reference for {case} died of {death}") from None

    def close(self) -> None:
        for caller in list(self._callers.values()):
            caller.close()
        if self._judge is not None:
            self._judge.close()
            self._judge = None


def _result(
    spec: Spec,
    planned: Planned,
    candidate: Candidate,
    cell: Cell,
    verdict: Verdict,
    torch_error: float | None,
) -> Result:
    id_ = case_id(spec.name, candidate.backend, cell, planned)
    problems = verdict.problems
    shown = next((problem for problem in problems if problem.got is not None), None)
    return Result(
        id=id_,
        op=spec.name,
        backend=candidate.backend,
        impl=candidate.label,
        dtype=planned.dtype,
        device=cell.device,
        mode=cell.mode,
        check=cell.check,
        family=planned.family,
        shapes=tuple(tuple(map(int, value.shape)) for value in planned.case.arrays),
        params=dict(spec.filled(planned.case).params),
        traits=planned.traits,
        status=verdict.status,
        error=verdict.error,
        bound=verdict.bound,
        torch_error=torch_error,
        message=verdict.message,
        problems=problems,
        witness=make_witness(spec, planned, id_, shown or problems[0], _INLINE_WITNESS)
        if problems
        else None,
        profile=verdict.profile if cell.mode == "eager" else (),
    )


def examine_all(assignment: Assignment, cases: Sequence[Planned]) -> list[list[Result]]:
    """Judge cases with workers of their own: the unit of work for another machine."""
    examiner = Examiner()
    try:
        return [examiner.examine(assignment, planned) for planned in cases]
    finally:
        examiner.close()
