"""A run on a module's layers: as the whole verdict on a model, or to place another run's causes."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from opcheck.conformance.engine.pool import Progress, WorkerPool, worker_pool
from opcheck.conformance.engine.refusals import gaps
from opcheck.conformance.engine.request import Request
from opcheck.conformance.engine.subject_worker import DEFAULT_TIMEOUT
from opcheck.conformance.engine.suite.drawing import first_case
from opcheck.conformance.engine.suite.planned import PlannedCase
from opcheck.conformance.engine.survey import OperatorPlan, machine, survey
from opcheck.conformance.layers import formula_side, kernel_side, telling
from opcheck.conformance.layers.calls.recording import Recording
from opcheck.conformance.layers.judging import Finding, Judge
from opcheck.conformance.layers.kernel_side import Source
from opcheck.conformance.layers.pairing import pairs_of
from opcheck.conformance.layers.trials import Scene
from opcheck.conformance.model import (
    USUAL_CHECKS,
    Case,
    Cause,
    Report,
    Spec,
    UsageError,
    gravest_first,
    layer_name,
    notices,
    unresolved,
)
from opcheck.conformance.model.arrays.own_work import own_work
from opcheck.conformance.specs.formula.convention import is_module
from opcheck.conformance.specs.formula.inferred.as_written import AsWritten
from opcheck.conformance.specs.modules import LAYER_BY_LAYER, ModuleExample
from opcheck.conformance.workers import runtimes
from opcheck.conformance.workers.process import WorkerDied, WorkerError, WorkerHung

Review = Callable[[Report], Report]
_MOST_PLACED = 4  # Causes. Each takes a run of all the layers.
_TO_COMPILE = 600.0


class NoLayers(Exception):
    """The kernel is no module, or one that does the work of all the layers at once."""


@dataclass(frozen=True)
class _Input:
    example: ModuleExample
    recording: Recording
    number: int
    file: Path
    is_typical: bool
    is_own: bool
    """Whether it is the example as it was given, and so has the module's own buffers."""


@dataclass(frozen=True)
class _Stage:
    """The workers of a run, which have the formula's recordings."""

    request: Request
    pool: WorkerPool
    part: OperatorPlan
    inputs: Sequence[_Input]
    is_of_model: bool
    """Whether the layers are the whole verdict."""
    has_threads: bool
    """A fork of a fork would wait for ever for threads that it does not have."""

    def judged(
        self, number: int, progress: Progress, dtype: str, *, has_passed_whole: bool = False
    ) -> Judge:
        request, task, given = self.request, self.part.task, self.inputs[number]
        subject, spec = task.candidates[0], request.specs[0]
        cells = [c for c in subject.cells if c.mode == "eager" and c.check in USUAL_CHECKS]
        cells = [cell for cell in cells if cell not in subject.skips]
        if not cells:
            raise UsageError(f"{spec.name} is judged layer by layer, which is done in eager mode")
        device = cells[-1].device
        subject = replace(subject, cells=tuple(c for c in cells if c.device == device))
        source = Source(str(given.file), device if device == "cpu" else f"{device}:{spec.gpu}")
        worker = self.pool.first.worker_of(subject, task.timeout).supervisor
        limits = {"timeout": task.timeout or DEFAULT_TIMEOUT, "to_compile": _TO_COMPILE}
        try:
            if not worker.call(kernel_side.load, subject.impl, source):
                raise NoLayers
            try:
                trace = worker.call(kernel_side.trace, subject.impl, source, **limits)
            except (WorkerDied, WorkerHung):
                source = replace(source, stop=int(source.progress.read_bytes() or 0))
                trace = worker.call(kernel_side.trace, subject.impl, source)
        except WorkerError as error:
            raise UsageError(f"{subject.label} cannot be set up: {error.summary}") from None
        if not trace.calls:
            raise NoLayers
        needs_backward = task.needs_backward
        if any(cell.has_backward for cell in cells) and not (needs_backward or trace.error):
            with suppress(WorkerError):
                needs_backward = worker.call(
                    kernel_side.has_backward, subject.impl, source, **limits
                )
        scene = Scene(
            op=spec.name,
            dtype=dtype,
            formula=given.recording,
            number=given.number,
            kernel=trace,
            source=source,
            pairs=pairs_of(given.recording.calls, trace.calls),
            scratch=given.example.scratch,
            is_typical=given.is_typical,
            threads=trace.threads if self.has_threads else 1,
        )
        task = replace(task, candidates=(subject,), needs_backward=needs_backward)
        has_passed_whole = has_passed_whole and not trace.weights.differing
        judge = Judge(scene, task, self.pool, request.seed, has_passed_whole=has_passed_whole)
        judge.each(progress, with_whole=self.is_of_model)
        return judge


@contextmanager
def _staged(
    request: Request, examples: Sequence[tuple[ModuleExample, bool]], *, is_of_model: bool
) -> Iterator[_Stage]:
    """Each example comes with whether it is typical. The first is the user's own."""
    assert request.impl is not None
    spec, is_given = request.specs[0], request.impl.function is not None
    if is_given and not is_module(request.impl.function):
        raise NoLayers
    request = replace(request, impl=request.impl.adapted_by(None))
    has_gradients = any(cell.has_backward for cell in request.cells)
    with ExitStack() as stack:
        stack.enter_context(own_work())
        folder, inputs = Path(stack.enter_context(tempfile.TemporaryDirectory())), list[_Input]()
        for example, is_typical in examples:
            recording = formula_side.recorded(example, has_gradients=has_gradients)
            if recording.error:
                raise UsageError(f"{spec.name} fails on its example: {recording.error}")
            is_own = not inputs and (
                is_of_model or request.dtypes_of(spec)[0] in spec.defaults["dtypes"]
            )
            options = {"may_keep": is_of_model, "is_own": is_own}
            setup, file = (
                formula_side.setup_of(example, recording, **options),
                folder / str(len(inputs)),
            )
            stack.enter_context(kernel_side.offered(setup, file, is_inherited=is_given))
            number = stack.enter_context(formula_side.shared(recording))
            inputs.append(_Input(example, recording, number, file, is_typical, is_own))
        has_threads = runtimes.ended_threads(runtimes.gnu_openmp())
        pool = stack.enter_context(worker_pool(request))
        part = survey(pool.first, request, spec)
        if not part.task.candidates or part.task.candidates[0].backend != "torch":
            raise NoLayers
        yield _Stage(request, pool, part, inputs, is_of_model, has_threads)


def run_model(request: Request, progress: Progress, review: Review) -> Report:
    """The verdict from the layers, and from the model's result on its example."""
    spec = request.specs[0]
    dtype, why = spec.defaults["dtypes"][0], ", since the kernel has its weights in other shapes"
    example = spec.model.example if spec.model else _example_of(spec, _own_case(spec, dtype))
    caveats = [] if spec.model else [LAYER_BY_LAYER.format(why=why)]
    with _staged(request, [(example, True)], is_of_model=True) as stage:
        judge = stage.judged(0, progress, dtype)
        order = telling.in_order(judge)
        findings: list[tuple[int | None, Finding]] = [(i, judge.findings[i]) for i in order]
        root = judge.findings[0]
        if spec.model and spec.model.may_be_fused and not any(x.results for i, x in findings if i):
            raise NoLayers
        findings += [(None, judge.whole)] if judge.whole else []
        report = review(
            Report(
                seed=request.seed,
                level=request.level,
                environment=machine() | stage.part.environment,
                subjects=stage.part.subjects,
                results=tuple(result for _, finding in findings for result in finding.results),
                coverage=telling.coverage(judge),
            )
        )
        report = _with_layers(report, judge, findings, stage)
        caveats += telling.caveats(judge)
        notes = [*spec.notes, telling.summary(judge), *caveats]
        notes += [*request.notes, *stage.pool.first.hosts.notes, *notices(report.results)]
    unchecked = [*map(unresolved, report.coverage.lost), *gaps.unchecked(request, report.results)]
    if root.reason and not report.failures:
        first = next(i for i in order if judge.findings[i].reason == root.reason)
        path = judge.scene.formula.calls[first].path
        unchecked.append(f"{layer_name(path)} was not judged, nor what holds it, as {root.reason}")
    if request.shapes or request.contract.batch_invariant:
        unchecked.append(f"{spec.name} is judged layer by layer, in no other shapes or batches")
    return replace(
        report,
        notes=tuple(notes),
        layer_caveats=tuple(caveats),
        unchecked=(*request.unchecked, *unchecked),
    )


def _with_layers(
    report: Report, judge: Judge, findings: Sequence[tuple[int | None, Finding]], stage: _Stage
) -> Report:
    """With their table, and the causes of those findings. The report has been reviewed."""
    reviewed = {result.id: result for result in report.results}
    failing = [(i, [reviewed[r.id] for r in x.results]) for i, x in findings if x.fails]
    found = telling.causes_of(judge, failing, stage.pool.first, in_full=not stage.request.fail_fast)
    rows = telling.rows(judge, reviewed, report.subjects[0].naming)
    causes = gravest_first([*report.causes, *found]) if report.causes else found
    return replace(report, layers=tuple(rows), causes=tuple(causes))


def _own_case(spec: Spec, dtype: str) -> Case:
    planned = first_case(spec, dtype)
    if planned is None:
        raise NoLayers
    return planned.case


def _example_of(spec: Spec, case: Case) -> ModuleExample:
    assert isinstance(spec.formula, AsWritten)
    formula, roles = spec.formula.formula, spec.roles
    return ModuleExample(
        replace(formula, params={**formula.params, **case.params}),
        formula.tensors(case.arrays),
        frozenset(i for i, role in enumerate(roles) if role.has_gradient and case.grad),
        frozenset(role.name for role in roles if role.scratch),
        spec.params,
    )


def with_places(
    request: Request,
    report: Report,
    failing: Mapping[str, PlannedCase],
    progress: Progress,
    review: Review,
) -> Report:
    """After the usual run on a small module: each cause's layer, and the layers on the example."""
    spec = request.specs[0]
    dtype = (request.dtypes_of(spec) or [""])[0]
    if not dtype or not any(result.ran and result.mode == "eager" for result in report.results):
        return report
    cases: dict[int, PlannedCase] = {}
    for place, cause in enumerate(report.causes):
        # A variation's fault needs its layout or its sequence of calls, which only the whole has.
        planned = failing[cause.witness.id]
        is_plain = planned.origin is None and all(x is not None for x in planned.case.arrays)
        if is_plain and not cause.known and len(cases) < _MOST_PLACED:
            cases[place] = planned
    try:
        examples = [(_example_of(spec, _own_case(spec, dtype)), True)]
        examples += [(_example_of(spec, x.case), x.case.is_typical) for x in cases.values()]
        with _staged(request, examples, is_of_model=False) as stage:
            return _placed(report, stage, dtype, cases, progress, review)
    except NoLayers:
        return report
    except UsageError as error:
        return replace(report, notes=(*report.notes, f"Left out the layers: {error}"))


def _placed(
    report: Report,
    stage: _Stage,
    dtype: str,
    cases: Mapping[int, PlannedCase],
    progress: Progress,
    review: Review,
) -> Report:
    causes, shown = list(report.causes), None
    for number, (i, planned) in enumerate(cases.items(), 1):
        judge = stage.judged(number, progress, planned.dtype)
        if len(judge.findings) > 1 and (placed := _at_layer(causes[i], judge, stage)):
            causes[i], shown = placed, shown or judge
    if shown:
        return _with_layers(replace(report, causes=tuple(causes)), shown, [], stage)

    # A fault may be too slight for the whole's bound, or lie in a buffer that the whole was given.
    is_right = not any(result.problems and not result.variation for result in report.results)
    judge = stage.judged(0, progress, dtype, has_passed_whole=is_right and not report.unchecked)
    wrong: list[tuple[int | None, Finding]] = [
        (i, judge.findings[i])
        for i in telling.in_order(judge)
        if is_right and judge.findings[i].fails
    ]
    if wrong:
        results = (result for _, finding in wrong for result in finding.results)
        report = review(replace(report, results=(*report.results, *results)))
    if wrong or len(judge.findings) > 1:
        report = _with_layers(report, judge, wrong, stage)
    weights = judge.scene.kernel.weights
    if weights.is_same_checkpoint and weights.replaced and stage.inputs[0].is_own:
        names = telling.some(weights.replaced)
        note = (
            f"The kernel's own {names} differs from the formula's, and it was given the formula's."
        )
        report = replace(report, notes=(*report.notes, note), layer_caveats=(note,))
    return report


def _at_layer(cause: Cause, judge: Judge, stage: _Stage) -> Cause | None:
    """The first layer that is wrong on the cause's case, in the same check if one is."""
    wrong = [(i, judge.findings[i].results) for i in telling.in_order(judge)]
    wrong = [(i, results) for i, results in wrong if any(r.problems for r in results)]
    is_forward = "/forward/" in cause.witness.id
    alike = [x for x in wrong if any(r.problems and r.check == "forward" for r in x[1])]
    if not (wrong := alike if is_forward else wrong):
        return None
    (found,) = telling.causes_of(
        judge, wrong[:1], stage.pool.first, in_full=not stage.request.fail_fast
    )
    return replace(
        cause,
        layer=found.layer,
        layer_witness=found.witness,
        description=", ".join(filter(None, [found.description, cause.description])),
    )
