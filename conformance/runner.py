"""A whole run: survey the backends, draw the cases, run them in parallel, explain failures."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from opcheck.conformance import backends
from opcheck.conformance.cases.asked import with_shapes
from opcheck.conformance.engine.case_runner import CaseRunner, cells_for, make_witness, run_cases
from opcheck.conformance.engine.placement import placed
from opcheck.conformance.engine.plan import PlannedCase, is_assumed_away, plan_cases
from opcheck.conformance.engine.pool import Progress, WorkerPool, worker_pool
from opcheck.conformance.engine.refusals import by_value, gaps
from opcheck.conformance.engine.request import Request
from opcheck.conformance.engine.survey import OperatorPlan, machine, start_imports, survey
from opcheck.conformance.engine.variations import choice
from opcheck.conformance.model import (
    EVERY_FAMILY,
    CaseId,
    Cause,
    Problem,
    Report,
    Result,
    Spec,
    Witness,
    notices,
)
from opcheck.conformance.triage import causes, remedies, shrink
from opcheck.conformance.workers.cluster import Distribute

Review = Callable[[Report], Report]
"""Sees the results before their failures are grouped; a baseline marks the known ones."""
Judged = list[tuple[PlannedCase, Result]]

_CASES_IN_A_TASK = 50


def run(
    request: Request,
    *,
    progress: Progress = lambda *_: None,
    review: Review | None = None,
    distribute: Distribute | None = None,
) -> Report:
    """Judge what the request names. Raises `UsageError` if it cannot start."""
    start_imports(request)
    with worker_pool(request.jobs) as pool:
        progress("starting", 0, 0)
        first = [_drawn(request, request.specs[0])]  # While the frameworks are being imported.
        request = placed(request)
        surveys = [survey(pool.case_runners[0], request, spec) for spec in request.specs]
        free = [part.free_gpu_bytes for part in surveys if part.free_gpu_bytes is not None]
        if free and request.jobs is None:
            pool.fit(min(free))
        results: list[Result] = []
        origins: dict[CaseId, tuple[OperatorPlan, PlannedCase]] = {}
        # One operator at a time, so that only the inputs that fail stay in memory.
        for part in (part for part in surveys if part.task.candidates):
            cases = first.pop() if part is surveys[0] else _drawn(request, part.spec)
            judged = _judged(request, part, cases, pool, distribute, progress)
            results += [result for _, result in judged]
            origins |= {r.id: (part, planned) for planned, r in judged if r.problems}
            del cases, judged
        for part in surveys:
            results += _lacking(request, part)
        report = _report(request, surveys, results, pool)
        if review is not None:
            report = review(report)

        def explain(cause: Cause, case_runner: CaseRunner) -> Cause:
            part, planned = origins[cause.witness.id]
            cases = [origins[CaseId(id_)][1] for id_ in cause.cases]
            remedy = "" if cause.known else remedies.find(case_runner, part.task, cause, cases)
            return replace(
                shrink.with_small_witness(case_runner, part.task, planned, cause), remedy=remedy
            )

        sizes = {id_: planned.size for id_, (_, planned) in origins.items()}
        grouped = causes.group(report.results, sizes)
        explained = []
        for cause in pool.map([partial(explain, cause) for cause in grouped]):
            explained.append(cause)
            progress("shrinking failures", len(explained), len(grouped))
    return replace(report, causes=tuple(explained))


def _judged(
    request: Request,
    part: OperatorPlan,
    drawn: Sequence[PlannedCase],
    pool: WorkerPool,
    distribute: Distribute | None,
    progress: Progress,
) -> Judged:
    """An operator's own cases, and then the variations of those that passed."""
    spec, task, cells = part.spec, part.task, request.cells
    cases = [planned for planned in drawn if cells_for(spec, planned, cells)]
    if distribute:
        finished = _elsewhere(distribute, run_cases, task, cases)
    else:
        finished = pool.map([partial(CaseRunner.run_case, task=task, planned=p) for p in cases])
    own: Judged = []
    for done, (planned, found) in enumerate(zip(cases, finished, strict=True), 1):
        own += [(planned, result) for result in found]
        progress(spec.name, done, len(cases))

    trials = choice.trials(spec, task, request.level, own) + choice.promotions(spec, task, drawn)
    varied: Judged = []
    for done, results in enumerate(_variations(trials, pool, distribute), 1):
        varied += results
        progress(f"{spec.name}, in other layouts and sequences", done, len(trials))

    def witness(place: int, problem: Problem) -> Witness:
        planned, result = own[place]
        return make_witness(spec, planned, result.id, problem, most=0)

    # A variation may differ from its case in more than a `Case` says, so it is nobody's twin.
    twins = by_value.against_twins([(planned.case, result) for planned, result in own], witness)
    final = gaps.without_hollow_passes([*twins, *(result for _, result in varied)])
    return [(planned, result) for (planned, _), result in zip(own + varied, final, strict=True)]


def _variations(
    trials: Sequence[choice.Trial], pool: WorkerPool, distribute: Distribute | None
) -> Iterator[Judged]:
    small = [trial for trial in trials if not trial.is_vast]
    if distribute:
        yield from _elsewhere(distribute, choice.run_trials, None, small)
    else:
        yield from pool.map([partial(choice.run_trial, trial) for trial in small])
    for trial in (trial for trial in trials if trial.is_vast):
        yield from pool.map([partial(choice.run_trial, trial)])


def _drawn(request: Request, spec: Spec) -> list[PlannedCase]:
    cases = plan_cases(
        with_shapes(spec, request.shapes),
        request.dtypes_of(spec),
        request.seed,
        request.level,
        request.spec_timeout(spec),
    )
    return [planned for planned in cases if not is_assumed_away(planned, request.contract)]


def _elsewhere(
    distribute: Distribute, function: Callable[..., Any], shared: object, work: Sequence[object]
) -> Iterator[Any]:
    starts = range(0, len(work), _CASES_IN_A_TASK)
    tasks = [(shared, work[start : start + _CASES_IN_A_TASK]) for start in starts]
    return chain.from_iterable(distribute(function, tasks) if tasks else ())


def _lacking(request: Request, part: OperatorPlan) -> Iterator[Result]:
    """Where a backend lacks the operator no case is drawn, and one result stands for each cell."""
    spec = part.spec
    for backend, skip in part.lacking.items():
        for dtype in request.dtypes_of(spec):
            for cell in request.cells:
                if choice.has_check(spec, dtype, cell.check):
                    yield Result(
                        id=CaseId.of(spec.name, backend, dtype, cell, EVERY_FAMILY, "0"),
                        op=spec.name,
                        backend=backend,
                        dtype=dtype,
                        device=cell.device,
                        mode=cell.mode,
                        check=cell.check,
                        family=EVERY_FAMILY,
                        status=skip.status,
                        message=skip.reason,
                    )


def _report(
    request: Request, surveys: Sequence[OperatorPlan], results: Sequence[Result], pool: WorkerPool
) -> Report:
    environment = machine()
    subjects = []
    for part in surveys:
        environment |= part.environment
        for subject in part.subjects:
            binaries: dict[str, str] = {}
            for case_runner in pool.case_runners:
                binaries |= case_runner.binaries(subject.backend, request.impl)
            subjects.append(replace(subject, binaries=binaries))
    notes = [*request.notes, *(note for spec in request.specs for note in spec.notes)]
    notes += notices(results)
    if not backends.is_installed(backends.SECOND_REFERENCE):
        reason = backends.not_installed(backends.SECOND_REFERENCE)
        notes.append(f"Left out the second reference: {reason}.")
    if request.level == "quick" and not (request.modes or all(s.defaults for s in request.specs)):
        notes.append("Left out static mode: level quick is eager only.")
    return Report(
        seed=request.seed,
        level=request.level,
        environment=environment,
        subjects=tuple(subjects),
        results=tuple(results),
        notes=tuple(notes),
        unchecked=gaps.unchecked(request, results),
    )
