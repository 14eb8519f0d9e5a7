"""Takes one case through all its subjects and cells: calls, then the judge, then results."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias, TypeVar

from opcheck.conformance.backends import SECOND_REFERENCE
from opcheck.conformance.bounds.compare import has_other_scales
from opcheck.conformance.engine import precedent, references, slowness
from opcheck.conformance.engine.calls import races, reading
from opcheck.conformance.engine.hosts import Hosts
from opcheck.conformance.engine.judge import (
    CheckOutcome,
    Verdict,
    judge_anew,
    judge_each,
    without_reference,
)
from opcheck.conformance.engine.random import judging, repeating
from opcheck.conformance.engine.references import Cotangents, References, arrays_of
from opcheck.conformance.engine.refusals.by_value import Prober
from opcheck.conformance.engine.results import make_result
from opcheck.conformance.engine.subject_worker import DEFAULT_TIMEOUT, SubjectWorker, TimeoutPolicy
from opcheck.conformance.engine.suite.planned import PlannedCase
from opcheck.conformance.engine.task import OperatorTask, SubjectPlan
from opcheck.conformance.model import (
    Call,
    Case,
    Cell,
    Notice,
    Outcome,
    Result,
    Skip,
    Spec,
    UsageError,
)
from opcheck.conformance.model.randomness import REPEATED, ManyRuns
from opcheck.conformance.workers.implementation import Impl
from opcheck.conformance.workers.process import WorkerDied, WorkerError, WorkerHung
from opcheck.conformance.workers.supervisor import Host, Supervisor
from opcheck.conformance.workers.trees import Imports

T = TypeVar("T")
Attempt: TypeAlias = Callable[[Call], Outcome]


class CaseRunner:
    """The workers of one job: one for each subject, and one that no subject's code enters."""

    def __init__(
        self, hosts: Hosts | None = None, timeouts: dict[object, TimeoutPolicy] | None = None
    ) -> None:
        self.hosts, self._timeouts = hosts or Hosts(), {} if timeouts is None else timeouts
        self.workers: dict[tuple[str, Impl | None, Imports | None], SubjectWorker] = {}
        self._judges: dict[tuple[Host, Imports | None], Supervisor] = {}
        self._prober = Prober()

    def worker_of(self, subject: SubjectPlan, timeout: float | None) -> SubjectWorker:
        key = (subject.backend, subject.impl, subject.imports)
        if key not in self.workers:
            timeouts = self._timeouts.setdefault(key, TimeoutPolicy(timeout))
            host = self.hosts.of_kernel(*key)
            self.workers[key] = SubjectWorker(host, subject.imports, timeouts)
        return self.workers[key]

    def attempt(
        self, task: OperatorTask, subject: SubjectPlan, cell: Cell, planned: PlannedCase
    ) -> Attempt:
        """What makes this case's call, or one like it."""
        id_ = str(planned.id_in(task.spec.load().name, subject.backend, cell))
        worker = self.worker_of(subject, task.timeout)
        return partial(worker.call, variation=task.variation_for(subject, planned), case_id=id_)

    def with_references(self, task: OperatorTask, function: Callable[..., T], *arguments: Any) -> T:
        """Runs a function where references are computed. Raises a `WorkerError`."""
        spec: Spec = task.spec.load()
        host, imports = self.hosts.references or spec.reference_needs, None
        if spec.opaque and spec.own_framework:
            imports = spec.opaque.imports
            host = self.hosts.of_kernel(spec.own_framework, None, imports)
        worker = self._judges.setdefault((host, imports), Supervisor(host, imports=imports))
        worker.once("prepared", references.prepare)
        return worker.call(function, *arguments, timeout=task.spec_timeout)

    def _computed(self, what: str, task: OperatorTask, planned: PlannedCase, *call: Any) -> Any:
        """`with_references`, for a step without which the case cannot be judged."""
        try:
            return self.with_references(task, *call)
        except WorkerError as error:
            where = f"{planned.dtype}/{planned.family}/{planned.index}"
            raise UsageError(f"{what} for {where} failed: {error.summary}") from error

    def run_case(self, task: OperatorTask, planned: PlannedCase) -> list[Result]:
        spec: Spec = task.spec.load()
        cotangents: dict[str, tuple[Any, ...]] = {}
        outcomes: dict[object, Outcome] = {}

        def outcome_of(subject: SubjectPlan, cell: Cell) -> Outcome:
            key = (subject.backend, subject.impl, cell)
            if cell in subject.skips:
                return Outcome(skip=subject.skips[cell])
            if key not in outcomes and (skip := self._too_slow(task, subject, cell, planned)):
                outcomes[key] = Outcome(skip=skip)
            if key not in outcomes:
                call = task.call(subject, cell, planned, cotangents.get(cell.check, ()))
                cotangents[cell.check] = call.cotangents
                attempt = self.attempt(task, subject, cell, planned)
                of_model = partial(self._of_model, task, planned, call)
                limit = task.timeout or DEFAULT_TIMEOUT
                is_repeated = planned.family == REPEATED and cell.check != "grad2"
                outcome = repeating.gathered(call, attempt, limit) if is_repeated else attempt(call)
                outcomes[key] = precedent.excused(call, outcome, of_model)
                if subject is not task.second and planned.origin is None:
                    outcomes[key] = self._prober.checked(call, outcomes[key], attempt)
            return outcomes[key]

        slots = [(s, cell) for s in task.candidates for cell in planned.cells(spec, s.cells)]
        checked, when = [], planned.variation.when
        for subject, cell in slots:
            twin = (subject, Cell(cell.device, cell.mode, "forward"))
            forward = slots.index(twin) if cell.check == "grad" and twin in slots else None
            outcome = outcome_of(subject, cell)
            one = CheckOutcome(outcome, cell.check, subject.bounds, forward, when=when)
            checked.append(
                replace(one, is_ordinary=planned.is_ordinary, is_probed=planned.is_probed)
            )
        beside: dict[int, int] = {}
        for slot, (subject, cell) in enumerate(slots):
            if (subject.backend, subject.impl) == (SECOND_REFERENCE, None):
                beside[slot] = slot
            elif task.second and planned.valid and checked[slot].outcome.skip is None:
                outcome = outcome_of(task.second, replace(cell, mode="eager"))
                beside[slot] = len(checked)
                checked.append(CheckOutcome(outcome, cell.check, subject.bounds, is_second=True))

        verdicts = self._verdicts(task, planned, cotangents, checked)
        for i, (subject, cell) in enumerate(slots):
            if checked[i].outcome.conflicts:
                call = task.call(subject, cell, planned, cotangents.get(cell.check, ()))
                attempt = self.attempt(task, subject, cell, planned)
                judge = partial(self._verdict_on, task, planned, call, checked[i])
                verdicts[i] = races.with_races(
                    call, checked[i].outcome, verdicts[i], attempt, judge
                )
            if verdicts[i].problems and planned.origin is not None:
                call = task.call(subject, cell, planned, cotangents.get(cell.check, ()))
                verdicts[i] = self._unless_shared(task, planned, call, checked[i], verdicts[i])
            if (repeats := checked[i].outcome.repeats) and verdicts[i].status == "pass":
                runs = self._many_runs(task, planned, cell.check, cotangents[cell.check])
                verdicts[i] = judging.of_repeats(verdicts[i], repeats, runs)
        return [
            make_result(
                spec,
                planned,
                planned.id_in(spec.name, subject.backend, cell),
                self._explained(task, planned, subject, cell, checked[i].outcome, verdicts[i]),
                impl=subject.label,
                torch_error=verdicts[beside[i]].error if i in beside else None,
                interpreter=checked[i].outcome.interpreter,
            )
            for i, (subject, cell) in enumerate(slots)
        ]

    def _too_slow(
        self, task: OperatorTask, subject: SubjectPlan, cell: Cell, planned: PlannedCase
    ) -> Skip | None:
        """A size that the user has asked for is always tried, and an interpreter counts steps."""
        spec, worker = task.spec.load(), self.worker_of(subject, task.timeout)
        is_ours = spec.formula is not None and planned.case.may_refuse and planned.origin is None
        if not is_ours or cell.mode != "eager" or worker.timeouts.is_interpreted:
            return None

        def seconds_for(case: Case) -> float | None:
            shorter = planned.with_case(spec, case)
            outcome = self.attempt(task, subject, cell, shorter)(task.call(subject, cell, shorter))
            is_timed = outcome.outputs is not None and not outcome.counts_steps
            return worker.seconds if is_timed else None

        return slowness.too_slow(spec, planned.case, seconds_for, task.timeout or DEFAULT_TIMEOUT)

    def _unless_shared(
        self,
        task: OperatorTask,
        planned: PlannedCase,
        call: Call,
        checked: CheckOutcome,
        verdict: Verdict,
    ) -> Verdict:
        """Dropped, if the formula's own results are just as wrong on this call."""
        is_same_call = planned.variation.for_model() is planned.variation
        are_of_results = all(
            p.fault.is_of_values or p.fault.kind == "shape" for p in verdict.problems
        )
        if not (call.is_against_formula and is_same_call and are_of_results):
            return verdict
        try:
            outcome = self._of_model(task, planned, call, has_values=True)
        except UsageError:  # A formula that crashes in this layout excuses nothing.
            return verdict
        found = self._verdict_on(task, planned, call, checked, outcome)
        if not precedent.are_shared(verdict.problems, found.problems):
            return verdict
        why = f"torch's run of the formula is just as wrong with {planned.variation.name}"
        notice = Notice(f"it is wrong, and is not failed since {why}")
        return Verdict("unsupported", message=f"dropped: {why}", dropped=True, notices=(notice,))

    def _verdict_on(
        self,
        task: OperatorTask,
        planned: PlannedCase,
        call: Call,
        checked: CheckOutcome,
        outcome: Outcome,
    ) -> Verdict:
        """On another outcome of the same call."""
        own = replace(checked, outcome=outcome, forward=None)
        return self._verdicts(task, planned, {checked.check: call.cotangents}, [own])[0]

    def _of_model(
        self, task: OperatorTask, planned: PlannedCase, call: Call, *, has_values: bool = False
    ) -> Outcome:
        if task.spec.load().opaque:  # Only torch can be given the very same views.
            return Outcome()
        arguments = task.spec, replace(call, impl=None), planned.variation, has_values
        found: Outcome = self._computed(
            "the reference", task, planned, precedent.of_model, *arguments
        )
        return found

    def _verdicts(
        self,
        task: OperatorTask,
        planned: PlannedCase,
        cotangents: Cotangents,
        checked: Sequence[CheckOutcome],
    ) -> list[Verdict]:
        """Here, if the references are at hand. Otherwise where they are computed."""
        case = replace(planned.case, contract=task.contract)
        known = {c: task.kept(planned, (c, task.contract)) for one in checked for c in one.needs}
        outputs = (one.outcome.outputs for one in checked)
        has_others = any(has_other_scales(known.get("forward"), values) for values in outputs)
        is_random = task.spec.load().randomness is not None  # Its references follow the outcome.
        if None not in known.values() and not (has_others or (is_random and known)):
            return judge_each(References(task.spec.load(), case, cotangents, known), checked)
        room = task.store.room if task.store and planned.key else 0
        arguments = task.spec, case, planned.key, cotangents, checked, room
        try:
            verdicts, found = self._computed(
                "the exact reference", task, planned, judge_anew, *arguments
            )
        except UsageError as error:
            is_lost = isinstance(error.__cause__, WorkerDied | WorkerHung)
            if not (is_lost and task.spec.load().own_framework):
                raise
            return without_reference(References(task.spec.load(), case, cotangents), checked)
        for check, reference in found.items():
            task.keep(planned, (check, task.contract), reference, arrays_of(reference))
        return list(verdicts)

    def _many_runs(
        self, task: OperatorTask, planned: PlannedCase, check: str, cotangents: tuple[Any, ...]
    ) -> ManyRuns | str:
        what, case = (REPEATED, check, task.contract), replace(planned.case, contract=task.contract)
        runs: ManyRuns | str | None = task.kept(planned, what)
        if runs is None:
            arguments = judging.formula_runs, task.spec, case, cotangents
            runs = self._computed("the formula's runs", task, planned, *arguments)
            assert runs is not None
            task.keep(planned, what, runs, () if isinstance(runs, str) else runs.arrays)
        return runs

    def _explained(
        self,
        task: OperatorTask,
        planned: PlannedCase,
        subject: SubjectPlan,
        cell: Cell,
        outcome: Outcome,
        verdict: Verdict,
    ) -> Verdict:
        if not verdict.problems:
            return verdict
        call, found = task.call(subject, cell, planned), list(verdict.problems)
        if any(problem.fault.is_of_values for problem in found):
            is_guarded = subject.has_strides and cell.mode == "eager" and not call.is_sparse
            attempt = self.attempt(task, subject, cell, planned) if is_guarded else None
            found = list(planned.variation.explained(found, call, outcome, attempt))
        if hint := planned.variation.hint:
            found = [replace(p, message=f"{p.message.rstrip('.')}. {hint}") for p in found]
        if line := planned.case.form and planned.case.form.line:
            found = [replace(p, message=f"{p.message.rstrip('.')}. From {line}") for p in found]
        problems = tuple(reading.with_number(call, problem) for problem in found)
        return replace(verdict, problems=problems, message="; ".join(p.message for p in problems))

    def close(self) -> None:
        for supervisor in [*(w.supervisor for w in self.workers.values()), *self._judges.values()]:
            supervisor.close()
