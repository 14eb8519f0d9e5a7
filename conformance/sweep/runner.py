"""A whole sweep: cut the inputs into tasks, have them done, and count their findings in order."""

import contextlib
import hashlib
import math
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from opcheck.conformance import backends
from opcheck.conformance.engine.hosts import prepare
from opcheck.conformance.engine.pool import Progress, threads
from opcheck.conformance.engine.request import Request
from opcheck.conformance.engine.subject_worker import DEFAULT_TIMEOUT
from opcheck.conformance.engine.survey import machine
from opcheck.conformance.model import Bin, Call, Case, FailingRange, Point, SweepResult, UsageError
from opcheck.conformance.model.deadline import time_limit
from opcheck.conformance.sweep import search, subject
from opcheck.conformance.sweep.checkpoint import METHOD, Checkpoint
from opcheck.conformance.sweep.grid import Grid, cut, grid_of, size
from opcheck.conformance.sweep.job import JUDGE_SERVER, Job
from opcheck.conformance.sweep.reference import Reference
from opcheck.conformance.sweep.tally import HISTOGRAM_EDGES, Sample, Tally
from opcheck.conformance.sweep.task_runner import Task, close_task_runners, do_task
from opcheck.conformance.workers import process
from opcheck.conformance.workers.cluster import Distribute
from opcheck.conformance.workers.implementation import Impl
from opcheck.conformance.workers.parcel import Parcel
from opcheck.conformance.workers.pinning import available_cores
from opcheck.conformance.workers.process import WorkerError
from opcheck.conformance.workers.supervisor import Supervisor

_MPMATH_TASK = 1 << 10
_PLOT_BITS = 10
_SAVE_SECONDS = 1.0


@dataclass(frozen=True, kw_only=True)
class Sweep:
    request: Request
    """With one operator, and one value on each axis."""
    interval: tuple[float, float] | None = None
    budget: int | None = None


def sweep(
    wanted: Sweep,
    *,
    progress: Progress = lambda *_: None,
    checkpoint: Checkpoint | None = None,
    distribute: Distribute | None = None,
) -> SweepResult:
    """Raises `UsageError` if it cannot start, or if the checkpoint is of another sweep."""
    request = wanted.request
    (spec,), (dtype,), (backend,) = request.specs, request.dtypes, request.backend_names
    (cell,), bounds = request.cells, request.bounds_of(backend)
    reference = Reference(spec, dtype, cell.check, bounds)
    grid = grid_of(dtype)
    numbers = grid.between(*wanted.interval) if wanted.interval else grid.numbers
    spans = [numbers] if wanted.interval else [numbers, *grid.nans]
    tasks = _tasks(grid, spans, reference.landmarks, wanted.budget)

    progress("starting", 0, 0)
    process.preload(JUDGE_SERVER, ["opcheck.conformance.sweep.task_runner"])
    call = Call(
        op=spec.name,
        roles=spec.roles,
        backend=backend,
        impl=request.impl,
        cell=cell,
        dtype=dtype,
        case=Case(()),
        params=spec.params,
    )
    described = _describe(call, request.impl)
    job = Job(
        token=uuid.uuid4().hex,
        spec=Parcel(spec),
        call=call,
        bounds=bounds,
        skips_subnormals=described.skips_subnormals,
        stripe=1 << max(0, (size(numbers) - 1).bit_length() - _PLOT_BITS),
        seed=request.seed,
        timeout=request.timeout or DEFAULT_TIMEOUT,
        spec_timeout=request.spec_timeout(spec),
    )
    # A task's own limit grows with its inputs, to hours. One exact value is soon known to hang.
    with time_limit(job.spec_timeout, f"one exact value of {spec.name}"):
        reference.exact(grid.value(numbers[size(numbers) // 4 * 3]))
    identity = _identity(wanted, job, described, tasks)
    done, tally = (checkpoint and checkpoint.load(identity)) or (0, job.new_tally())
    weights = [task.budget or size(task.span) for task in tasks]

    def save() -> None:
        if checkpoint:
            checkpoint.save(identity, done, tally)

    save()  # A file that cannot be written is better known now.
    saved = time.monotonic()
    with contextlib.nullcontext(distribute) if distribute else _local(job, request.jobs) as spread:
        progress(spec.name, sum(weights[:done]), sum(weights))
        for found in spread(do_task, [(job, task) for task in tasks[done:]]):
            if found.stopped:
                save()  # Without the fault, so that a resumed sweep tries those inputs again.
                tally.merge(found)
                break
            tally.merge(found)
            done += 1
            if done == len(tasks) or time.monotonic() - saved > _SAVE_SECONDS:
                save()
                saved = time.monotonic()
            progress(spec.name, sum(weights[:done]), sum(weights))
    environment = machine() | dict(described.capabilities.environment)
    return _result(wanted, job, tally, tasks, environment)


def _tasks(
    grid: Grid, spans: Sequence[range], landmarks: Sequence[float], budget: int | None
) -> list[Task]:
    """They depend on the inputs alone, so that the result does not depend on who does them."""
    total = sum(map(size, spans))
    width = _MPMATH_TASK
    if grid.dtype.name == "float64":
        budget = search.DEFAULT_BUDGET if budget is None else budget
        if total > budget:
            return [Task(*share) for share in search.plan(grid, spans, landmarks, budget)]
    elif budget is not None:
        raise UsageError(f"a budget is for float64; in {grid.dtype.name} every input is tried")
    elif grid.dtype.name == "float32":
        width = min(grid.binade, 1 << max(16, total.bit_length() - 6))
    return [Task(part) for span in spans for part in cut(span, width)]


def _describe(call: Call, impl: Impl | None) -> subject.Description:
    framework = backends.BACKENDS[call.backend].framework
    if not backends.is_installed(framework):
        reason = backends.not_installed(framework)
        raise UsageError(f"backend {call.backend} is unavailable: {reason}")
    prepare(call.backend, static=call.cell.mode == "static")
    process.preload(backends.BACKENDS[call.backend].server, [subject.__name__])
    with contextlib.closing(Supervisor(backends.BACKENDS[call.backend].server)) as worker:
        try:
            described = worker.call(subject.describe, call)
        except WorkerError as error:
            what = impl.label if impl else call.backend
            raise UsageError(f"{what} failed to load: {error.summary}") from None
    if skip := described.capabilities.lacks or described.capabilities.skips.get(call.cell):
        raise UsageError(f"nothing to sweep, since this is {skip.status}: {skip.reason}")
    return described


def _identity(
    wanted: Sweep, job: Job, described: subject.Description, tasks: Sequence[Task]
) -> dict[str, str]:
    """Whatever a checkpoint's findings depend on. Files count by their content, not their place."""

    def digest(*parts: object) -> str:
        return f"sha256 {hashlib.sha256(repr(parts).encode()).hexdigest()[:16]}"

    call, request, here = job.call, wanted.request, machine()
    identity = {
        "operator": call.op,
        "backend": call.backend,
        "function": request.impl.name if request.impl else "the backend's own",
        "dtype": call.dtype,
        "check": call.cell.check,
        "device": call.cell.device,
        "mode": call.cell.mode,
        "bounds": job.bounds,
        "range": "{!r}:{!r}".format(*wanted.interval) if wanted.interval else "every input",
        "method": METHOD,
        "framework": described.capabilities.version,
        "OPCHECK_ISA": here.get("OPCHECK_ISA", "unset"),
        "code": digest(*sorted(sha for _, sha in described.files)),
    }
    if request.specs[0] not in request.catalogue:
        files = (Path(file).expanduser().read_bytes() for file in request.spec_files)
        identity["spec"] = digest(*files)
    if tasks[0].budget is not None:
        identity |= {"budget": str(wanted.budget or search.DEFAULT_BUDGET), "seed": str(job.seed)}
    return identity | {"plan": digest(tasks, job.reference().bound, job.stripe)}


@contextlib.contextmanager
def _local(job: Job, jobs: int | None) -> Iterator[Distribute]:
    with contextlib.ExitStack() as closing, threads(jobs or available_cores()) as pool:
        closing.callback(close_task_runners, job)
        yield lambda function, tasks: pool.map(lambda arguments: function(*arguments), tasks)


def _result(
    wanted: Sweep, job: Job, tally: Tally, tasks: Sequence[Task], environment: dict[str, str]
) -> SweepResult:
    call, value, reference = job.call, job.grid.value, job.reference()
    searched = tasks[0].budget is not None

    def point(sample: Sample | None) -> Point | None:
        if sample is None:
            return None
        x = value(sample.ordinal)
        return Point(x=x, got=sample.got, exact=reference.show(x), error=sample.error)

    notes = []
    if searched:
        notes.append(
            "This was a search, not a proof: a fault between the inputs that it tried is missed, "
            "and a range counts only those."
        )
    if tally.open_edges:
        notes.append(f"The budget ran out before {tally.open_edges:,} ends of ranges were exact.")
    if tally.unsupported:
        notes.append(f"Unsupported are the subnormal inputs and results: {call.backend} has none.")
    if tally.undefined:
        notes.append(f"At {tally.undefined:,} inputs the spec has no value, so any result passed.")
    if tally.inferred:
        notes.append(
            f"The screen could not decide {tally.inferred:,} inputs in long stretches of equal "
            "error. mpmath judged a sample of each stretch, and the rest share its verdict."
        )
    profile = [(value(peak.ordinal), peak.error) for _, peak in sorted(tally.peaks.items())]
    low, high = wanted.interval or (None, None)
    return SweepResult(
        op=call.op,
        backend=call.backend,
        impl=wanted.request.impl.label if wanted.request.impl else None,
        dtype=call.dtype,
        check=call.cell.check,
        device=call.cell.device,
        mode=call.cell.mode,
        bounds=job.bounds,
        bound=tally.bound,
        method="search" if searched else "exhaustive",
        low=low,
        high=high,
        checked=tally.checked,
        failed=tally.failed,
        unsupported=tally.unsupported,
        worst=point(tally.worst),
        worst_finite=point(tally.worst_finite),
        histogram=tuple(
            Bin(up_to=float(edge), count=count)
            for edge, count in zip(HISTOGRAM_EDGES, tally.histogram, strict=True)
        ),
        ranges=tuple(
            FailingRange(
                low=value(run.first.ordinal),
                high=value(run.last.ordinal),
                count=run.failed,
                worst=run.worst,
                solid=run.solid,
            )
            for run in tally.runs
        ),
        profile=tuple((x, error) for x, error in profile if math.isfinite(x)),
        stopped=tally.stopped,
        notes=tuple(notes),
        environment=environment,
    )
