"""A whole run: survey the backends, draw the cases, examine them in parallel, explain failures."""

import queue
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any, Protocol, TypeVar

from opcheck.conformance import backends, causes, shrink
from opcheck.conformance.caller import Patience
from opcheck.conformance.dtypes import is_inexact
from opcheck.conformance.examiner import Examiner, cells_for, examine_all
from opcheck.conformance.plan import Planned, plan
from opcheck.conformance.request import Request
from opcheck.conformance.results import Cause, Report, Result
from opcheck.conformance.spec import Spec
from opcheck.conformance.survey import Survey, machine, start_imports, survey
from opcheck.conformance.workers import process

T = TypeVar("T")
Progress = Callable[[str, int, int], None]
"""Is told what is going on, how many steps of it are done, and how many there are."""
Review = Callable[[Report], Report]
"""Sees the results before their failures are grouped; a baseline marks the known ones."""

_MOST_DEFAULT_JOBS = 8  # Each job holds a worker for every subject, and a GPU context with it.
_CASES_IN_A_TASK = 50


class Distribute(Protocol):
    """Runs function(*arguments) elsewhere for each task, and yields the results in order."""

    def __call__(
        self, function: Callable[..., T], tasks: Sequence[tuple[Any, ...]], /
    ) -> Iterable[T]: ...


class Crew:
    """Examiners, each at work in a thread. The threads only wait for the examiners' workers."""

    def __init__(self, jobs: int) -> None:
        patience: dict[object, Patience] = {}
        self.examiners = [Examiner(patience) for _ in range(jobs)]
        self._idle: queue.LifoQueue[Examiner] = queue.LifoQueue()
        for examiner in reversed(self.examiners):
            self._idle.put(examiner)
        self._threads = ThreadPoolExecutor(jobs)

    def map(self, tasks: Sequence[Callable[[Examiner], T]]) -> Iterator[T]:
        return self._threads.map(self._work, tasks)

    def _work(self, task: Callable[[Examiner], T]) -> T:
        examiner = self._idle.get()
        try:
            return task(examiner)
        finally:
            self._idle.put(examiner)

    def close(self, *, interrupted: bool) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        if interrupted:
            with process.halted():  # A thread may be waiting for a kernel that hangs.
                self._threads.shutdown()
        for examiner in self.examiners:
            examiner.close()


@contextmanager
def crew_of(jobs: int | None) -> Iterator[Crew]:
    crew = Crew(jobs or min(process.available_cores(), _MOST_DEFAULT_JOBS))
    interrupted = True
    try:
        yield crew
        interrupted = False
    finally:
        crew.close(interrupted=interrupted)


def run(
    request: Request,
    *,
    progress: Progress = lambda *_: None,
    review: Review | None = None,
    distribute: Distribute | None = None,
) -> Report:
    """Judge what the request names. Raises `UsageError` if it cannot start."""
    start_imports(request)
    with crew_of(request.jobs) as crew:
        progress("starting", 0, 0)
        cases = cache(partial(_cases, request))
        cases(request.specs[0])  # While the frameworks are still being imported.
        surveys = [survey(crew.examiners[0], request, spec) for spec in request.specs]
        offered = [part for part in surveys if part.assignment.candidates]
        work = [(part, planned) for part in offered for planned in cases(part.spec)]
        results: list[Result] = []
        origins: dict[str, tuple[Survey, Planned]] = {}
        examined = _elsewhere(work, distribute) if distribute else _here(work, crew)
        for done, (origin, found) in enumerate(zip(work, examined, strict=True), 1):
            results += found
            origins |= {result.id: origin for result in found if result.problems}
            progress(origin[0].spec.name, done, len(work))
        for part in surveys:
            results += _lacking(request, part)
        report = _report(request, surveys, results, crew)
        if review is not None:
            report = review(report)

        def explain(cause: Cause, examiner: Examiner) -> Cause:
            part, planned = origins[cause.witness.id]
            return shrink.with_small_witness(examiner, part.assignment, planned, cause)

        sizes = {id_: planned.size for id_, (_, planned) in origins.items()}
        grouped = causes.group(report.results, sizes)
        explained = []
        for cause in crew.map([partial(explain, cause) for cause in grouped]):
            explained.append(cause)
            progress("shrinking failures", len(explained), len(grouped))
    return replace(report, causes=tuple(explained))


def _cases(request: Request, spec: Spec) -> list[Planned]:
    cases = plan(spec, request.dtypes_of(spec), request.seed, request.level)
    cells = request.cells
    return [planned for planned in cases if cells_for(spec, planned, cells)]


def _here(work: Sequence[tuple[Survey, Planned]], crew: Crew) -> Iterator[list[Result]]:
    def examine(part: Survey, planned: Planned, examiner: Examiner) -> list[Result]:
        return examiner.examine(part.assignment, planned)

    return crew.map([partial(examine, *item) for item in work])


def _elsewhere(
    work: Sequence[tuple[Survey, Planned]], distribute: Distribute
) -> Iterator[list[Result]]:
    tasks: list[tuple[Any, list[Planned]]] = []
    for part, planned in work:
        if (
            not tasks
            or tasks[-1][0] is not part.assignment
            or len(tasks[-1][1]) >= _CASES_IN_A_TASK
        ):
            tasks.append((part.assignment, []))
        tasks[-1][1].append(planned)
    for found in distribute(examine_all, tasks):
        yield from found


def _lacking(request: Request, part: Survey) -> Iterator[Result]:
    """Where a backend lacks the operator no case is drawn, and one result stands for each cell."""
    spec = part.spec
    for backend, obstacle in part.lacking.items():
        for dtype in request.dtypes_of(spec):
            has = {"grad": spec.gradient and is_inexact(dtype), "invalid": spec.invalid}
            for cell in request.cells:
                if has.get(cell.check, True):
                    where = f"{dtype}/{cell.device}/{cell.mode}/{cell.check}"
                    yield Result(
                        id=f"{spec.name}/{backend}/{where}/all/0",
                        op=spec.name,
                        backend=backend,
                        dtype=dtype,
                        device=cell.device,
                        mode=cell.mode,
                        check=cell.check,
                        family="all",
                        status=obstacle.status,
                        message=obstacle.reason,
                    )


def _report(
    request: Request, surveys: Sequence[Survey], results: Sequence[Result], crew: Crew
) -> Report:
    environment = machine()
    subjects = []
    for part in surveys:
        environment |= part.environment
        for subject in part.subjects:
            binaries: dict[str, str] = {}
            for examiner in crew.examiners:
                binaries |= examiner.binaries(subject.backend, request.impl)
            subjects.append(replace(subject, binaries=binaries))
    notes = []
    if not backends.is_installed(backends.SECOND_REFERENCE):
        reason = backends.not_installed(backends.SECOND_REFERENCE)
        notes.append(f"Left out the second reference: {reason}.")
    if request.level == "quick" and not request.modes:
        notes.append("Left out static mode: level quick is eager only.")
    return Report(
        seed=request.seed,
        level=request.level,
        environment=environment,
        subjects=tuple(subjects),
        results=tuple(results),
        notes=tuple(notes),
    )
