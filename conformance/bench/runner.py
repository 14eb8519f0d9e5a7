"""Runs benchmarks. Each backend has a worker on the same cores, and they take turns."""

import contextlib
import importlib
import pkgutil
import platform
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from opcheck.conformance import backends
from opcheck.conformance.axes import DEVICES, DTYPES
from opcheck.conformance.bench import pinning, stopwatch, workloads
from opcheck.conformance.bench.benchmark import Benchmark, Contender, ErrorOf, Workload, users
from opcheck.conformance.bench.result import NATIVE, BenchResult, Timing
from opcheck.conformance.errors import UsageError, summarize, unknown
from opcheck.conformance.implementation import Impl
from opcheck.conformance.registry import find_spec, load_specs
from opcheck.conformance.spec import Case
from opcheck.conformance.workers.process import Worker, WorkerDied, WorkerHung, WorkerRaised

ROUNDS = 5
SECONDS_PER_TURN = 0.04
TIMEOUT = 120.0


def load_benchmarks() -> dict[str, Benchmark]:
    names = (module.name for module in pkgutil.iter_modules(workloads.__path__))
    modules = [importlib.import_module(f"{workloads.__name__}.{name}") for name in names]
    return {benchmark.op: benchmark for module in modules for benchmark in module.BENCHMARKS}


def find_benchmarks(ops: Sequence[str]) -> list[Benchmark]:
    known = load_benchmarks()
    for op in ops:
        if op not in known:
            raise unknown("operator", op, known)
    return [known[op] for op in dict.fromkeys(ops)]


class _Stopped(Exception):
    """A contender's worker crashed, hung or raised."""


class _Team:
    """A worker for each backend, all pinned to the same cores, each started when first needed."""

    def __init__(self, threads: int, environment: dict[str, str]) -> None:
        self.threads = threads
        self._environment = environment
        self._workers: dict[str, Worker] = {}

    def call(self, backend: str, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            if backend not in self._workers:
                # This server imports no framework, so each is imported after its worker is pinned.
                worker = self._workers[backend] = Worker("bench")
                # The last cores, since the first tends to take the interrupts.
                worker.call(pinning.pin, pinning.usable_cores()[-self.threads :], timeout=TIMEOUT)
                self._environment |= worker.call(stopwatch.describe, backend, timeout=TIMEOUT)
            return self._workers[backend].call(function, *arguments, timeout=TIMEOUT)
        except (WorkerDied, WorkerHung, WorkerRaised) as error:
            if backend in self._workers:
                self._workers.pop(backend).close()
            if isinstance(error, WorkerRaised):
                raise _Stopped(str(error).strip().splitlines()[-1]) from error
            how = "crashed" if isinstance(error, WorkerDied) else "hung"
            raise _Stopped(f"{how}: {error}") from error

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()


@dataclass(frozen=True)
class _Heat:
    """One workload, with the contenders that the user chose."""

    benchmark: Benchmark
    dtype: str
    size: int
    workload: Workload
    contenders: tuple[Contender, ...]
    unit: str


def _heats(
    benchmark: Benchmark, dtypes: Sequence[str], sizes: Sequence[int], peers: Sequence[str]
) -> Iterator[_Heat]:
    spec = find_spec(benchmark.op, load_specs())
    chosen = [dtype for dtype in dict.fromkeys(dtypes or benchmark.dtypes) if dtype in spec.dtypes]
    if not chosen:
        raise UsageError(f"{spec.name} has no {' or '.join(dtypes)}: {', '.join(spec.dtypes)} only")
    contenders = [c for c in benchmark.contenders if not peers or c.backend in (NATIVE, *peers)]
    unit = benchmark.unit or spec.unit
    for dtype in chosen:
        for size in dict.fromkeys(sizes or benchmark.sizes):
            for workload in benchmark.workloads(dtype, size):
                yield _Heat(benchmark, dtype, size, workload, tuple(contenders), unit)


def _run_heat(heat: _Heat, teams: Sequence[_Team], device: str) -> Iterator[Timing]:
    @cache
    def input_of(items: int) -> tuple[Case, ErrorOf]:
        try:
            case = heat.workload.make(np.random.default_rng(0), items)
        except (MemoryError, OverflowError, ValueError) as error:
            raise UsageError(
                f"cannot build size {heat.size} for {heat.benchmark.op}, where size is "
                f"{heat.benchmark.size_means}: {summarize(error)}"
            ) from error
        return case, heat.benchmark.judge(case)

    for team in teams:
        timings = {c: _enter(heat, c, team, device, input_of) for c in heat.contenders}
        for _ in range(ROUNDS):
            for contender, timing in timings.items():
                if timing.status == "timed":
                    timings[contender] = _take_turn(timing, team)
        yield from timings.values()


def _enter(
    heat: _Heat,
    contender: Contender,
    team: _Team,
    device: str,
    input_of: Callable[[int], tuple[Case, ErrorOf]],
) -> Timing:
    """Prepare a contender's call in its worker, and measure its error."""
    timing = Timing(
        op=heat.benchmark.op,
        dtype=heat.dtype,
        device=device,
        size=heat.size,
        workload=heat.workload.label,
        threads=team.threads,
        backend=contender.backend,
        contender=contender.name,
        status="timed",
        items=min(heat.workload.items, contender.most_items or heat.workload.items),
        item=heat.benchmark.item,
        unit=heat.unit,
    )
    framework = backends.BACKENDS[contender.backend].framework
    if not backends.is_installed(framework):
        return replace(timing, status="unavailable", message=backends.not_installed(framework))
    try:
        if obstacle := team.call(contender.backend, stopwatch.obstacle, contender.backend, device):
            return replace(timing, status=obstacle.status, message=obstacle.reason)
        case, error_of = input_of(timing.items)
        outputs = team.call(
            contender.backend, stopwatch.prepare, timing.op, contender, case, device
        )
    except _Stopped as stopped:
        return replace(timing, status="fail", message=str(stopped))
    if isinstance(outputs, stopwatch.Refusal):
        if outputs.unsupported:
            return replace(timing, status="unsupported", message=outputs.reason)
        return replace(timing, status="fail", message=outputs.reason)
    try:
        return replace(timing, error=error_of(*outputs))
    except (IndexError, TypeError, ValueError) as error:
        return replace(timing, status="fail", message=f"unreadable result: {summarize(error)}")


def _take_turn(timing: Timing, team: _Team) -> Timing:
    try:
        best = team.call(timing.backend, stopwatch.fastest_call, timing.contender, SECONDS_PER_TURN)
    except _Stopped as stopped:
        return replace(timing, status="fail", seconds_per_item=None, message=str(stopped))
    seconds = min(best / timing.items, timing.seconds_per_item or float("inf"))
    return replace(timing, seconds_per_item=seconds)


def _processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _check_choices(dtypes: Sequence[str], threads: Sequence[int], peers: Sequence[str]) -> None:
    for dtype in dtypes:
        if dtype not in DTYPES:
            raise unknown("dtype", dtype, DTYPES)
    for peer in peers:
        if peer not in backends.BACKENDS:
            raise unknown("backend", peer, backends.BACKENDS)
        if not backends.is_installed(framework := backends.BACKENDS[peer].framework):
            raise UsageError(backends.not_installed(framework))
    if (most := max(threads)) > (cores := len(pinning.usable_cores())):
        raise UsageError(f"cannot time {most} threads: the cores here allow at most {cores}")


def bench(
    benchmarks: Sequence[Benchmark],
    *,
    dtypes: Sequence[str] = (),
    sizes: Sequence[int] = (),
    threads: Sequence[int] = (),
    peers: Sequence[str] = (),
    device: str = "cpu",
    impl: Impl | None = None,
    progress: Callable[[str, int, int], None] = lambda what, done, total: None,
) -> BenchResult:
    """Time the benchmarks. A choice that is left empty takes its default."""
    if device not in DEVICES:
        raise unknown("device", device, DEVICES)
    cores = len(pinning.usable_cores())
    threads = sorted(set(threads or ((1, cores) if device == "cpu" else (1,))))
    _check_choices(dtypes, threads, peers)
    if impl is not None:
        arrays = peers[0] if peers else "scipy" if device == "cpu" else "torch"
        entry = Contender(arrays, partial(users, impl, arrays), label=impl.label)
        benchmarks = [replace(b, contenders=(*b.contenders, entry)) for b in benchmarks]
    heats = [heat for benchmark in benchmarks for heat in _heats(benchmark, dtypes, sizes, peers)]
    environment = {
        "opcheck": metadata.version("opcheck"),
        "python": platform.python_version(),
        "numpy": np.__version__,
        "processor": _processor(),
        "pinned": "yes" if pinning.CAN_PIN else "no",
    }
    teams = [_Team(count, environment) for count in threads]
    timings: list[Timing] = []
    try:
        for done, heat in enumerate(heats):
            progress(f"{heat.benchmark.op} {heat.dtype} {heat.workload.label}", done, len(heats))
            timings += _run_heat(heat, teams, device)
    finally:
        for team in teams:
            team.close()
    return BenchResult(tuple(timings), environment)
