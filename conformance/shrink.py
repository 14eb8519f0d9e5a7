"""Shrinks a failing case to a small one with the same symptom."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from opcheck.conformance import script
from opcheck.conformance.caller import HANGS
from opcheck.conformance.calls import Cell
from opcheck.conformance.examiner import Assignment, Examiner, make_call, make_witness
from opcheck.conformance.judge import WHILE_RECORDING
from opcheck.conformance.plan import Planned, spec_error, traits_of
from opcheck.conformance.results import Cause, Problem
from opcheck.conformance.spec import Case, Spec
from opcheck.conformance.workers.process import WorkerDied, WorkerHung

_ATTEMPTS = {"eager": 80, "static": 12}
_LARGEST_WITNESS = 400
# A larger input is often regular, and then has a short script. `replay` writes one of any length.
_LARGEST_SCRIPTED = 100_000
_LONGEST_SCRIPT = 20_000


def cell_of(case_id: str) -> Cell:
    return Cell(*case_id.split("/")[3:6])


def narrowed(assignment: Assignment, backend: str, cells: tuple[Cell, ...]) -> Assignment:
    """The assignment for one subject alone, in these cells."""
    candidate = next(c for c in assignment.candidates if c.backend == backend)
    return replace(assignment, candidates=(replace(candidate, cells=cells),), second=None)


def _simpler(spec: Spec, planned: Planned, problem: Problem) -> Iterator[Case]:
    case = planned.case
    if set(case.layouts()) != {"contiguous"}:
        yield replace(case, layout="contiguous")
    if spec.shrink is not None and planned.valid:
        try:
            for smaller in spec.shrink(spec.filled(case), problem.index):
                yield replace(smaller, params={k: smaller.params[k] for k in case.params})
        except Exception as error:
            raise spec_error(spec, "to shrink a case", error) from error


def shrink(
    examiner: Examiner,
    assignment: Assignment,
    backend: str,
    cell: Cell,
    planned: Planned,
    symptom: str,
    keep: Sequence[str],
) -> tuple[Planned, Problem | None]:
    """The smallest case found that shows the symptom, with its problem if it still does.

    It keeps the traits in `keep`, so as not to slide into another fault with the same symptom.
    """
    spec: Spec = assignment.spec.open()
    cells = (replace(cell, check="forward"), cell) if WHILE_RECORDING in symptom else (cell,)
    alone = narrowed(assignment, backend, cells)

    def shown_by(trial: Planned) -> Problem | None:
        problems = (p for result in examiner.examine(alone, trial) for p in result.problems)
        return next((problem for problem in problems if problem.symptom == symptom), None)

    if symptom == HANGS:
        return planned, None  # Each step would cost the whole time limit.
    problem = shown_by(planned)
    attempts = _ATTEMPTS[cell.mode]
    progressed = True
    while problem is not None and progressed:
        progressed = False
        for case in _simpler(spec, planned, problem):
            if attempts == 0:
                break
            traits = traits_of(spec, case, planned.dtype, valid=planned.valid)
            emptied = "empty" in traits and "empty" not in planned.traits
            if emptied or not set(keep).issubset(traits):
                continue
            attempts -= 1
            trial = replace(planned, case=case, traits=traits)
            if found := shown_by(trial):
                planned, problem, progressed = trial, found, True
                break
    return planned, problem


def script_for(
    examiner: Examiner,
    assignment: Assignment,
    planned: Planned,
    case_id: str,
    problem: Problem | None,
) -> str | None:
    backend, cell = case_id.split("/")[1], cell_of(case_id)
    candidate = narrowed(assignment, backend, (cell,)).candidates[0]
    call = make_call(assignment, candidate, cell, planned)
    caller = examiner.caller(backend, candidate.impl, assignment.timeout)
    outputs = None
    if call.cotangents is not None and cell.check == "grad":
        outputs = caller.call(call, case_id).outputs
    for _ in range(2):  # If the kernel has damaged its process, the second worker is a fresh one.
        with suppress(WorkerDied, WorkerHung):
            return caller.run(script.write, call, case_id, problem, outputs)
    return None


def with_small_witness(
    examiner: Examiner,
    assignment: Assignment,
    planned: Planned,
    cause: Cause,
    most: int = _LARGEST_WITNESS,
) -> Cause:
    """The cause with its witness shrunk; with values up to `most` entries, and with a script."""
    old = cause.witness
    planned, problem = shrink(
        examiner, assignment, cause.backend, cell_of(old.id), planned, cause.symptom, cause.traits
    )
    if problem is None:
        problem = Problem(symptom=cause.symptom, message=old.message, got=old.got, exact=old.exact)
    witness = make_witness(assignment.spec.open(), planned, old.id, problem, most)
    if planned.size <= max(most, _LARGEST_SCRIPTED):
        source = script_for(examiner, assignment, planned, old.id, problem)
        if planned.size <= most or len(source or "") <= _LONGEST_SCRIPT:
            witness = replace(witness, script=source)
    return replace(cause, witness=witness)
