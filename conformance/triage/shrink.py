"""Shrinks a failing case to a small one with the same symptom."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from opcheck.conformance.engine.case_runner import (
    CaseRunner,
    OperatorTask,
    make_call,
    make_witness,
    narrowed,
)
from opcheck.conformance.engine.plan import PlannedCase, spec_error, with_case
from opcheck.conformance.files.limits import MOST_CASES_IN_A_FAMILY
from opcheck.conformance.model import RECORDING, Case, CaseId, Cause, Cell, Problem, Spec, Symptom
from opcheck.conformance.triage import script, thresholds
from opcheck.conformance.workers.deadline import each_within
from opcheck.conformance.workers.process import WorkerDied, WorkerHung

_ATTEMPTS = {"eager": 80, "static": 12}
_LARGEST_WITNESS = 400
# A larger input is often regular, and then has a short script. `replay` writes one of any length.
_LARGEST_SCRIPTED = 100_000
_LONGEST_SCRIPT = 20_000


def _simpler(spec: Spec, planned: PlannedCase, problem: Problem) -> Iterator[Case]:
    case = planned.case
    if set(case.layouts()) != {"contiguous"}:
        yield replace(case, layout="contiguous")
    if spec.shrink is not None and planned.valid:
        try:
            for smaller in spec.shrink(spec.filled(case), problem.index):
                yield replace(
                    smaller, outputs=(), params={k: smaller.params[k] for k in case.params}
                )
        except Exception as error:
            raise spec_error(spec, "to shrink a case", error) from error


def shrink(
    case_runner: CaseRunner,
    task: OperatorTask,
    backend: str,
    cell: Cell,
    planned: PlannedCase,
    symptom: Symptom,
    keep: Sequence[str],
) -> tuple[PlannedCase, Problem | None, str]:
    """The smallest case found with the symptom, its problem if it shows, and its threshold.

    It keeps the traits in `keep`, so as not to slide into another fault with the same symptom.
    """
    spec: Spec = task.spec.load()
    cells = (replace(cell, check="forward"), cell) if symptom.detail == RECORDING else (cell,)
    alone = narrowed(task, backend, cells)

    def shown_by(trial: PlannedCase) -> Problem | None:
        problems = (p for result in case_runner.run_case(alone, trial) for p in result.problems)
        return next((problem for problem in problems if problem.symptom == symptom), None)

    if symptom.kind == "hang":
        return planned, None, ""  # Each step would cost the whole time limit.
    problem, threshold = shown_by(planned), ""
    if planned.usage.steps == "tiled":
        if problem is not None:
            planned, threshold = thresholds.fewest_rows(planned, shown_by)
        return planned, (threshold and shown_by(planned)) or problem, threshold
    # A fault of values would otherwise seem to begin at the length that first holds such a value.
    boldest = islice(_simpler(spec, planned, problem), 5) if problem else iter(())
    for case in each_within(task.spec_timeout, f"shrinking a case of {spec.name}", boldest):
        trial = with_case(spec, planned, case)
        is_tiny = 0 < trial.size <= thresholds.WORTH_SAYING * len(case.arrays)
        if is_tiny and set(keep).issubset(trial.traits) and (found := shown_by(trial)):
            planned, problem = trial, found
            break
    if problem is not None and spec.axes is not None and planned.valid and cell.mode == "eager":
        planned, threshold = thresholds.cut_down(spec, planned, shown_by)
        problem = shown_by(planned) or problem
    attempts = _ATTEMPTS[cell.mode]
    progressed = True
    while problem is not None and progressed and not threshold:
        progressed = False
        simpler = islice(_simpler(spec, planned, problem), MOST_CASES_IN_A_FAMILY)
        for case in each_within(task.spec_timeout, f"shrinking a case of {spec.name}", simpler):
            if attempts == 0:
                break
            trial = with_case(spec, planned, case)
            emptied = "empty" in trial.traits and "empty" not in planned.traits
            if emptied or not set(keep).issubset(trial.traits):
                continue
            attempts -= 1
            if found := shown_by(trial):
                planned, problem, progressed = trial, found, True
                break
    return planned, problem, threshold


def script_for(
    case_runner: CaseRunner,
    task: OperatorTask,
    planned: PlannedCase,
    case_id: CaseId,
    problem: Problem | None,
) -> str | None:
    backend, cell = case_id.backend, case_id.cell
    subject = narrowed(task, backend, (cell,)).candidates[0]
    call = make_call(task, subject, cell, planned)
    subject_worker = case_runner.subject_worker(backend, subject.impl, task.timeout)
    outputs = None
    if call.cotangents is not None and cell.has_backward:
        outputs = subject_worker.call(call, case_id).outputs
    for _ in range(2):  # If the kernel has damaged its process, the second worker is a fresh one.
        with suppress(WorkerDied, WorkerHung):
            return subject_worker.supervisor.call(script.write, call, case_id, problem, outputs)
    return None


def with_small_witness(
    case_runner: CaseRunner,
    task: OperatorTask,
    planned: PlannedCase,
    cause: Cause,
    most: int = _LARGEST_WITNESS,
) -> Cause:
    """The cause with its witness shrunk; with values up to `most` entries, and with a script."""
    old = cause.witness
    size = planned.size
    planned, problem, threshold = shrink(
        case_runner, task, cause.backend, old.id.cell, planned, cause.symptom, cause.traits
    )
    if problem is None:
        problem = Problem(symptom=cause.symptom, message=old.message, got=old.got, exact=old.exact)
    witness = make_witness(task.spec.load(), planned, old.id, problem, most)
    if planned.size <= max(most, _LARGEST_SCRIPTED) or planned.usage.steps == "tiled":
        source = script_for(case_runner, task, planned, old.id, problem)
        if planned.size <= most or len(source or "") <= _LONGEST_SCRIPT:
            witness = replace(witness, script=source)
    unshrunk = f"{old.forms}: {old.message}" if planned.size < size else ""
    return replace(cause, witness=witness, threshold=threshold, unshrunk=unshrunk)
