"""A whole run: survey the backends, draw the cases, run them in parallel, explain failures."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from opcheck.conformance import backends
from opcheck.conformance.engine.placement import placed
from opcheck.conformance.engine.pool import Progress, WorkerPool, worker_pool
from opcheck.conformance.engine.random import reporting
from opcheck.conformance.engine.refusals import gaps
from opcheck.conformance.engine.request import Request
from opcheck.conformance.engine.run import judge_operator
from opcheck.conformance.engine.survey import OperatorPlan, machine, survey
from opcheck.conformance.engine.variations import choice
from opcheck.conformance.engine.variations.batches import verdicts as batches
from opcheck.conformance.engine.variations.choice import Judged
from opcheck.conformance.layers import has_layers
from opcheck.conformance.model import (
    EVERY_FAMILY,
    Coverage,
    Report,
    Result,
    UsageError,
    gravest_first,
    notices,
    unresolved,
)
from opcheck.conformance.triage import explain
from opcheck.conformance.workers.cluster import Distribute

Review = Callable[[Report], Report]
"""Sees the results before their failures are grouped; a baseline marks the known ones."""


def run(
    request: Request,
    *,
    progress: Progress = lambda *_: None,
    review: Review | None = None,
    distribute: Distribute | None = None,
) -> Report:
    """Judge what the request names. Raises `UsageError` if it cannot start."""
    progress("starting", 0, 0)
    if len(request.specs) > 1 and any(spec.model for spec in request.specs):
        raise UsageError("a model is judged layer by layer, in a run of its own")
    spec = request.specs[0] if len(request.specs) == 1 else None
    if spec is None or request.impl is None or not (spec.model or has_layers(spec)):
        return _of_cases(request, progress, review, distribute)[0]
    from opcheck.conformance.layers import runner as layers
    from opcheck.conformance.specs.formula.convention import NO_PARAMETER

    reviewed = review or (lambda report: report)
    if spec.model:
        with suppress(layers.NoLayers):
            return layers.run_model(request, progress, reviewed)
        spec = spec.model.usual()
        if spec.for_gradients and any(cell.has_backward for cell in request.cells):
            spec = spec.for_gradients(spec)
        request = replace(request, specs=[spec], impl=request.impl.adapted_by(spec.adapter))
    try:
        report, request, origins = _of_cases(request, progress, review, distribute)
    except UsageError as error:
        if NO_PARAMETER not in str(error):
            raise
        # It cannot be given a case's weights, but may hold the example's, as in a fused product.
        with suppress(layers.NoLayers):
            return layers.run_model(request, progress, reviewed)
        raise
    failing = {id_: planned for id_, (_, planned) in origins.items()}
    return layers.with_places(request, report, failing, progress, reviewed)


def _of_cases(
    request: Request, progress: Progress, review: Review | None, distribute: Distribute | None
) -> tuple[Report, Request, explain.Origins]:
    """With the request as it was carried out, and the failing cases."""
    request = placed(request)
    with worker_pool(request) as pool:
        specs = (*request.specs, *request.companions)
        surveys = [survey(pool.first, request, spec) for spec in specs]
        free = [part.free_gpu_bytes for part in surveys if part.free_gpu_bytes is not None]
        if free and request.jobs is None:
            pool.fit(min(free))
        subjects = tuple(subject for part in surveys for subject in part.subjects)
        blank = Report(seed=request.seed, level=request.level, subjects=subjects)

        def has_new_failure(judged: Judged) -> bool:
            failed = replace(blank, results=tuple(r for _, r in judged if r.status == "fail"))
            return bool(failed.results and (review(failed) if review else failed).failures)

        ends_it, has_ended = has_new_failure if request.fail_fast else None, False
        results: list[Result] = []
        coverages: list[Coverage] = []
        origins: explain.Origins = {}
        # One operator at a time, so that only the inputs that fail stay in memory.
        for part in (part for part in surveys if part.task.candidates and not has_ended):
            judged, coverage = judge_operator(request, part, pool, progress, distribute, ends_it)
            coverages.append(coverage)
            results += [result for _, result in judged]
            origins |= {r.id: (part.task, planned) for planned, r in judged if r.problems}
            has_ended = bool(ends_it and ends_it(judged))
            del judged
        results += (result for part in surveys for result in _lacking(request, part))
        report = _report(request, surveys, results, pool, Coverage().with_more(coverages))
        report = review(report) if review else report
        report = replace(report, notes=(*_failing_lines(report, origins), *report.notes))
        found = explain.causes_of(report, origins)
        if has_ended:  # What has not run is neither missing nor mended.
            notes = (*report.notes, "Stopped at the first failure.")
            report = replace(report, notes=notes, stale=(), unchecked=())
            return replace(report, causes=gravest_first(found)), request, origins
        causes = explain.in_full(report, found, origins, pool, progress)
        return replace(report, causes=causes), request, origins


def _failing_lines(report: Report, origins: explain.Origins) -> list[str]:
    """Of a file of calls. A cause shows only one of its own."""
    forms = (origins[result.id][1].case.form for result in report.failures)
    return [f"Fails: {line}" for line in dict.fromkeys(x.line for x in forms if x and x.line)]


def _lacking(request: Request, part: OperatorPlan) -> Iterator[Result]:
    """Where a backend lacks the operator no case is drawn, and one result stands for each cell."""
    spec = part.spec
    for backend, skip in part.lacking.items():
        for dtype in request.dtypes_of(spec):
            for cell in request.cells:
                if choice.has_check(spec, dtype, cell.check):
                    yield Result(
                        op=spec.name,
                        backend=backend,
                        dtype=dtype,
                        device=cell.device,
                        mode=cell.mode,
                        check=cell.check,
                        family=EVERY_FAMILY,
                        number="0",
                        status=skip.status,
                        message=skip.reason,
                    )


def _report(
    request: Request,
    surveys: Sequence[OperatorPlan],
    results: Sequence[Result],
    pool: WorkerPool,
    coverage: Coverage,
) -> Report:
    environment = machine()
    subjects = []
    for part in surveys:
        environment |= part.environment
        for subject in part.subjects:
            key = subject.backend, request.impl, request.imports
            workers = (one.workers[key] for one in pool.case_runners if key in one.workers)
            binaries = dict(item for worker in workers for item in worker.binaries.items())
            subjects.append(replace(subject, binaries=binaries))
    notes = [*request.notes, *dict.fromkeys(note for spec in request.specs for note in spec.notes)]
    random = [spec.name for spec in request.specs if spec.randomness]
    notes += [
        *(request.impl.notes if request.impl else ()),
        *(reporting.false_alarms(name, results) for name in random),
        *pool.first.hosts.notes,
        *notices(results),
        *batches.notes(results),
    ]
    has_second = any(spec.opaque is None for spec in request.specs)
    if has_second and not backends.is_installed(backends.SECOND_REFERENCE):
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
        unchecked=(
            *request.unchecked,
            *dict.fromkeys(map(unresolved, coverage.lost)),
            *gaps.unchecked(request, results),
            *batches.unchecked(request, results),
            *(gap for name in random for gap in reporting.gaps(name, results)),
        ),
        coverage=coverage,
    )
