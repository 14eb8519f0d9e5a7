"""Takes one case through all its subjects and cells: calls, then the judge, then results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from opcheck.conformance.backends import SECOND_REFERENCE
from opcheck.conformance.engine.calls import blame
from opcheck.conformance.engine.judge import CheckOutcome, Verdict, judge
from opcheck.conformance.engine.plan import PlannedCase, spec_error, weights_for
from opcheck.conformance.engine.refusals.by_value import Prober
from opcheck.conformance.engine.request import SPEC_TIMEOUT
from opcheck.conformance.engine.subject_worker import SubjectWorker, TimeoutPolicy
from opcheck.conformance.model import (
    ON_A_SIDE_STREAM,
    Call,
    CaseId,
    Cell,
    Contract,
    Level,
    Outcome,
    Problem,
    Result,
    Skip,
    Spec,
    Usage,
    UsageError,
    Witness,
    axis_name,
)
from opcheck.conformance.model.arrays import layouts, literals
from opcheck.conformance.workers.deadline import time_limit
from opcheck.conformance.workers.implementation import Impl
from opcheck.conformance.workers.process import WorkerError
from opcheck.conformance.workers.shipping import Pickled
from opcheck.conformance.workers.supervisor import Supervisor

JUDGE_SERVER = "scipy"
_INLINE_WITNESS = 64  # Every failing result has a witness, so only small ones hold their values.


@dataclass(frozen=True, kw_only=True)
class SubjectPlan:
    """A function under test, with the cells in which it is to be judged."""

    backend: str
    impl: Impl | None = None
    bounds: str = "standard"
    cells: tuple[Cell, ...]
    skips: Mapping[Cell, Skip] = field(default_factory=dict)
    has_strides: bool = False
    compiler_level: Level = "standard"

    @property
    def label(self) -> str | None:
        return self.impl.label if self.impl else None


@dataclass(frozen=True, kw_only=True)
class OperatorTask:
    """All that is needed to judge cases of one operator, in any process."""

    spec: Pickled
    cotangents: Pickled | None
    candidates: tuple[SubjectPlan, ...]
    second: SubjectPlan | None = None
    """The second reference, where it has this operator."""
    level: Level = "standard"
    timeout: float | None = None
    spec_timeout: float = SPEC_TIMEOUT
    needs_backward: bool = False
    needs_second: bool = False
    contract: Contract = field(default_factory=Contract)


def narrowed(task: OperatorTask, backend: str, cells: tuple[Cell, ...]) -> OperatorTask:
    """The task for one subject alone, in these cells."""
    subject = next(c for c in task.candidates if c.backend == backend)
    return replace(task, candidates=(replace(subject, cells=cells),), second=None)


def case_id(op: str, backend: str, cell: Cell, planned: PlannedCase) -> CaseId:
    return CaseId.of(op, backend, planned.dtype, cell, planned.family, planned.index)


def cells_for(spec: Spec, planned: PlannedCase, cells: Sequence[Cell]) -> list[Cell]:
    checks = planned.checks(spec)
    return [c for c in cells if c.check in checks and (planned.static or c.mode == "eager")]


def make_call(
    task: OperatorTask,
    subject: SubjectPlan,
    cell: Cell,
    planned: PlannedCase,
    weights: tuple[Any, ...] = (),
) -> Call:
    """`weights` are those of an earlier call in the same check, if there was one."""
    spec: Spec = task.spec.load()
    filled, is_second = spec.filled(planned.case), cell.check == "grad2"
    is_named = task.needs_second if is_second else task.needs_backward
    try:
        with time_limit(task.spec_timeout, "it"):
            outputs = tuple(filled.outputs or spec.outputs(filled)) if planned.valid else ()
            if cell.has_backward and not weights:
                weights = weights_for(spec, planned, outputs, is_second)
    except Exception as error:
        raise spec_error(spec, "to describe its outputs", error) from error
    return Call(
        op=spec.name,
        roles=tuple(
            role for role, x in zip(spec.roles, filled.arrays, strict=True) if x is not None
        ),
        absent=tuple(i for i, x in enumerate(filled.arrays) if x is None),
        backend=subject.backend,
        impl=subject.impl,
        cell=cell,
        gpu=spec.gpu,
        level=task.level,
        compiler_level=subject.compiler_level,
        dtype=planned.dtype,
        case=planned.case.present(),
        params=filled.params,
        traits=planned.traits,
        outputs=outputs,
        weights=weights,
        cotangents=task.cotangents,
        defaults=spec.params,
        contract=Contract() if subject is task.second else task.contract,
        needs_backward=is_named or subject.impl is None,
        usage=Usage(narrowed=planned.usage.narrowed) if subject is task.second else planned.usage,
    )


def make_witness(
    spec: Spec, planned: PlannedCase, id_: CaseId, problem: Problem, most: int
) -> Witness:
    case = planned.case
    named = list(zip(spec.roles, case.arrays, case.layouts(), strict=True))
    small = planned.size <= most and planned.usage.steps != "tiled"
    present = zip((item for item in named if item[1] is not None), planned.shapes, strict=True)
    forms = [f"{r.name}: {layouts.describe(x, how, shape)}" for (r, x, how), shape in present]
    return Witness(
        id=id_,
        inputs={
            role.name: literals.to_json(x, layout) for role, x, layout in named if x is not None
        }
        if small
        else None,
        params=dict(spec.filled(case).params),
        message=problem.message,
        got=problem.got,
        exact=problem.exact,
        forms=", ".join([*forms, *planned.usage.traits]),
        line=problem.line,
    )


class CaseRunner:
    """The workers of one job: one for each subject, and one that no subject's code enters."""

    def __init__(self, timeouts: dict[object, TimeoutPolicy] | None = None) -> None:
        self._timeouts = {} if timeouts is None else timeouts
        self._workers: dict[tuple[str, Impl | None], SubjectWorker] = {}
        self._judges: dict[str, Supervisor] = {}
        self._prober = Prober()

    def subject_worker(
        self, backend: str, impl: Impl | None, timeout: float | None
    ) -> SubjectWorker:
        key = (backend, impl)
        if key not in self._workers:
            self._workers[key] = SubjectWorker(
                backend, self._timeouts.setdefault(key, TimeoutPolicy(timeout))
            )
        return self._workers[key]

    def binaries(self, backend: str, impl: Impl | None) -> dict[str, str]:
        subject_worker = self._workers.get((backend, impl))
        return subject_worker.binaries if subject_worker else {}

    def run_case(self, task: OperatorTask, planned: PlannedCase) -> list[Result]:
        spec: Spec = task.spec.load()
        outcomes: dict[tuple[str, Impl | None, Cell], Outcome] = {}
        weights: dict[str, tuple[Any, ...]] = {}

        def attempt_for(subject: SubjectPlan, cell: Cell) -> Callable[[Call], Outcome]:
            subject_worker = self.subject_worker(subject.backend, subject.impl, task.timeout)
            id_ = case_id(spec.name, subject.backend, cell, planned)
            return partial(subject_worker.call, case_id=id_)

        def outcome_of(subject: SubjectPlan, cell: Cell) -> Outcome:
            key = (subject.backend, subject.impl, cell)
            if cell in subject.skips:
                return Outcome(skip=subject.skips[cell])
            if key not in outcomes:
                call = make_call(task, subject, cell, planned, weights.get(cell.check, ()))
                weights[cell.check] = call.weights
                attempt = attempt_for(subject, cell)
                outcomes[key] = attempt(call)
                if subject is not task.second and planned.origin is None:
                    outcomes[key] = self._prober.checked(call, outcomes[key], attempt)
            return outcomes[key]

        slots = [
            (subject, cell)
            for subject in task.candidates
            for cell in cells_for(spec, planned, subject.cells)
        ]
        outcomes_to_judge = []
        for subject, cell in slots:
            twin = (subject, replace(cell, check="forward"))
            forward = slots.index(twin) if cell.check == "grad" and twin in slots else None
            outcome = outcome_of(subject, cell)
            outcomes_to_judge.append(
                CheckOutcome(outcome, cell.check, subject.bounds, forward, when=planned.usage.when)
            )
        beside: dict[int, int] = {}
        for slot, (subject, cell) in enumerate(slots):
            if task.second and planned.valid and outcomes_to_judge[slot].outcome.skip is None:
                outcome = outcome_of(task.second, replace(cell, mode="eager"))
                beside[slot] = len(outcomes_to_judge)
                outcomes_to_judge.append(
                    CheckOutcome(outcome, cell.check, subject.bounds, is_second=True)
                )
        verdicts = self._verdicts(task, planned, weights, outcomes_to_judge)
        results = []
        for slot, (subject, cell) in enumerate(slots):
            second = verdicts[beside[slot]].error if slot in beside else None
            if (subject.backend, subject.impl) == (SECOND_REFERENCE, None):
                second = verdicts[slot].error
            verdict, outcome = verdicts[slot], outcomes_to_judge[slot].outcome
            if any(problem.symptom.is_of_values for problem in verdict.problems):
                call = make_call(task, subject, cell, planned)
                verdict = _explained(verdict, subject, call, outcome, attempt_for(subject, cell))
            result = _result(spec, planned, subject, cell, verdict, second)
            results.append(replace(result, interpreter=outcome.interpreter))
        return results

    def _verdicts(
        self,
        task: OperatorTask,
        planned: PlannedCase,
        weights: Mapping[str, tuple[Any, ...]],
        outcomes_to_judge: Sequence[CheckOutcome],
    ) -> list[Verdict]:
        arguments = (
            task.spec,
            replace(planned.case, contract=task.contract),
            weights,
            outcomes_to_judge,
        )
        if all(checked.outcome.outputs is None for checked in outcomes_to_judge):
            return judge(*arguments)  # There is no reference to compute.
        server = task.spec.load().reference_needs
        worker = self._judges.setdefault(server, Supervisor(server))
        try:
            return worker.call(judge, *arguments, timeout=task.spec_timeout)
        except WorkerError as error:
            case = f"{planned.dtype}/{planned.family}/{planned.index}"
            raise UsageError(f"the exact reference for {case} failed: {error.summary}") from None

    def close(self) -> None:
        for subject_worker in list(self._workers.values()):
            subject_worker.supervisor.close()
        for worker in self._judges.values():
            worker.close()


def _explained(
    verdict: Verdict,
    subject: SubjectPlan,
    call: Call,
    outcome: Outcome,
    attempt: Callable[[Call], Outcome],
) -> Verdict:
    """Wrong values, with the place in a tiled call or the stray memory that they come from."""
    problems = verdict.problems
    if call.usage.steps in ON_A_SIDE_STREAM:
        return verdict  # A result that comes late would look like one that is never written.
    if call.usage.steps == "tiled":
        problems = tuple(_in_the_copy(problem, call, outcome.first_row) for problem in problems)
    elif subject.has_strides and call.cell.mode == "eager" and not call.is_sparse:
        region = blame.region_read(call, outcome, attempt)
        named = [blame.blamed(problem, region) if region else problem for problem in problems]
        problems = tuple({problem.symptom: problem for problem in reversed(named)}.values())[::-1]
    return replace(verdict, problems=problems, message="; ".join(p.message for p in problems))


def _in_the_copy(problem: Problem, call: Call, first_row: int) -> Problem:
    if not problem.symptom.is_of_values:
        return problem
    name = call.usage.arguments[0]
    x = call.case.arrays[call.arguments.index(name)]
    repeated = f"The {call.usage.length:,} {axis_name(0, x.ndim, name)} repeat {len(x)}"
    place = f"{repeated}, and this is the copy that begins at {first_row:,}."
    return replace(problem, message=f"{problem.message.rstrip('.')}. {place}", extent=None)


def _result(
    spec: Spec,
    planned: PlannedCase,
    subject: SubjectPlan,
    cell: Cell,
    verdict: Verdict,
    torch_error: float | None,
) -> Result:
    id_ = case_id(spec.name, subject.backend, cell, planned)
    problems = verdict.problems
    shown = next((problem for problem in problems if problem.got is not None), None)
    return Result(
        id=id_,
        op=spec.name,
        backend=subject.backend,
        impl=subject.label,
        dtype=planned.dtype,
        device=cell.device,
        mode=cell.mode,
        check=cell.check,
        family=planned.family,
        shapes=planned.shapes,
        params=dict(spec.filled(planned.case).params),
        traits=planned.traits,
        status=verdict.status,
        error=verdict.error,
        bound=verdict.bound,
        torch_error=torch_error,
        message=verdict.message,
        declined=verdict.declined,
        notices=verdict.notices,
        vacuous=planned.valid
        and (verdict.vacuous or any(x.size == 0 for x in planned.case.present().arrays)),
        problems=problems,
        witness=make_witness(spec, planned, id_, shown or problems[0], _INLINE_WITNESS)
        if problems
        else None,
        profile=verdict.profile if cell.mode == "eager" and planned.origin is None else (),
    )


def run_cases(task: OperatorTask, cases: Sequence[PlannedCase]) -> list[list[Result]]:
    """Judge cases with workers of their own: the unit of work for another machine."""
    case_runner = CaseRunner()
    try:
        return [case_runner.run_case(task, planned) for planned in cases]
    finally:
        case_runner.close()
