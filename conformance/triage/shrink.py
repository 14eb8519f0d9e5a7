"""Shrinks a failing case to a small one with the same symptom."""

from contextlib import suppress
from dataclasses import replace

from opcheck.conformance.cases.shrinking import Shrinker
from opcheck.conformance.engine.case_runner import CaseRunner
from opcheck.conformance.engine.results import make_witness
from opcheck.conformance.engine.suite.planned import PlannedCase
from opcheck.conformance.engine.task import OperatorTask
from opcheck.conformance.model import RECORDING, Case, CaseId, Cause, Cell, Problem, Spec
from opcheck.conformance.triage import script
from opcheck.conformance.workers.process import WorkerDied, WorkerHung

_ATTEMPTS = {"eager": 80, "static": 12}
_LARGEST_WITNESS = 400
# A larger input is often regular, and then has a short script. `replay` writes one of any length.
_LARGEST_SCRIPTED = 100_000
_LONGEST_SCRIPT = 20_000


def shrunk(
    case_runner: CaseRunner, task: OperatorTask, planned: PlannedCase, cell: Cell, cause: Cause
) -> tuple[PlannedCase, Problem | None, str]:
    """The smallest case found with the symptom, its problem if it shows, and its threshold."""
    spec: Spec = task.spec.load()
    cells = (replace(cell, check="forward"), cell) if cause.fault.detail == RECORDING else (cell,)
    alone = task.narrowed(cause.backend, cells)

    own_traits = cause.parts[0].traits if cause.parts else cause.traits

    def shown_by(trial: PlannedCase) -> Problem | None:
        problems = (p for result in case_runner.run_case(alone, trial) for p in result.problems)
        return next((problem for problem in problems if problem.fault == cause.fault), None)

    def is_alike(case: Case) -> bool:
        if not set(case.ruled_out_by) <= set(planned.case.ruled_out_by):
            return False
        traits = planned.with_case(spec, case).traits
        return set(own_traits) <= set(traits) and ("empty" in traits) <= ("empty" in planned.traits)

    # Each step of a hang would cost the whole time limit.
    if cause.fault.kind == "hang" or (problem := shown_by(planned)) is None:
        return planned, None, ""
    if own := planned.variation.shrunk(
        planned.case, lambda v: shown_by(replace(planned, variation=v))
    ):
        planned = replace(planned, variation=own[0])
        return planned, (own[1] and shown_by(planned)) or problem, own[1]
    shrinker = Shrinker(
        spec,
        planned.case,
        problem,
        lambda case: shown_by(planned.with_case(spec, case)),
        is_alike,
        planned.valid,
        task.spec_timeout,
    )
    threshold = shrinker.shrink(_ATTEMPTS[cell.mode], by_lengths=cell.mode == "eager")
    return planned.with_case(spec, shrinker.case), shrinker.problem, threshold


def reproduction_of(
    case_runner: CaseRunner,
    task: OperatorTask,
    planned: PlannedCase,
    id_: CaseId,
    problem: Problem | None,
) -> script.Reproduction | None:
    subject = task.narrowed(id_.backend, ()).candidates[0]
    call, outputs = task.call(subject, id_.cell, planned), None
    if call.loss is not None and id_.cell.has_backward:
        outputs = case_runner.attempt(task, subject, id_.cell, planned)(call).outputs
    worker = case_runner.worker_of(subject, task.timeout).supervisor
    for _ in range(2):  # If the kernel has damaged its process, the second worker is a fresh one.
        with suppress(WorkerDied, WorkerHung):
            about = planned.variation, str(id_), problem, outputs, planned.seed
            return worker.call(script.write, call, *about)
    return None


def with_small_witness(
    case_runner: CaseRunner,
    task: OperatorTask,
    planned: PlannedCase,
    cell: Cell,
    cause: Cause,
    most: int = _LARGEST_WITNESS,
) -> Cause:
    """The cause with its witness shrunk; with values up to `most` entries, and with a script."""
    old, size = cause.witness, planned.size
    planned, problem, threshold = shrunk(case_runner, task, planned, cell, cause)
    problem = problem or Problem(cause.fault, old.message, got=old.got, exact=old.exact)
    witness = make_witness(task.spec.load(), planned, old.id, problem, most)
    if planned.variation.quoted_size(planned.case) <= max(most, _LARGEST_SCRIPTED):
        id_ = planned.id_in(cause.op, cause.backend, cell)
        found = reproduction_of(case_runner, task, planned, id_, problem)
        source = found.script if found else None
        if planned.size <= most or len(source or "") <= _LONGEST_SCRIPT:
            witness = replace(witness, script=source)
    unshrunk = f"{old.forms}: {old.message}" if planned.size < size else ""
    return replace(cause, witness=witness, threshold=threshold, unshrunk=unshrunk)
