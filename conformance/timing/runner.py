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
from opcheck.conformance.model import (
    DEVICES,
    DTYPES,
    NATIVE,
    BenchResult,
    Case,
    Timing,
    UsageError,
    summarize,
    unknown,
)
from opcheck.conformance.operators import built_in, find_spec
from opcheck.conformance.timing import stopwatch, workloads
from opcheck.conformance.timing.benchmark import Benchmark, Contender, ErrorOf, Workload, users
from opcheck.conformance.workers import pinning, process
from opcheck.conformance.workers.implementation import Impl
from opcheck.conformance.workers.process import WorkerError
from opcheck.conformance.workers.supervisor import Supervisor

ROUNDS = 5
SECONDS_PER_TURN = 0.04
TIMEOUT = 120.0


def load_benchmarks(kind: str = "forward") -> dict[str, Benchmark]:
    names = (m.name for m in pkgutil.iter_modules(workloads.__path__) if m.name[0] != "_")
    modules = [importlib.import_module(f"{workloads.__name__}.{name}") for name in names]
    return {b.op: b for module in modules for b in module.BENCHMARKS if b.kind == kind}


def find_benchmarks(ops: Sequence[str], kinds: Sequence[str] = ("forward",)) -> list[Benchmark]:
    known = load_benchmarks()
    for op in ops:
        if op not in known:
            raise unknown("operator", op, known)
    tables = [load_benchmarks(kind) for kind in dict.fromkeys(kinds)]
    found = [table[op] for op in dict.fromkeys(ops) for table in tables if op in table]
    if not found:
        raise UsageError(f"{' and '.join(ops)}: no benchmark of the kind {' or '.join(kinds)}")
    return found


class _PinnedWorkers:
    """A worker for each backend, all pinned to the same cores."""

    def __init__(self, threads: int, environment: dict[str, str]) -> None:
        self.threads, self._environment = threads, environment
        # This server imports no framework, so each is imported after its worker is pinned.
        server = process.TIMING + "bench"
        self._workers = {name: Supervisor(server, TIMEOUT) for name in backends.BACKENDS}

    def call(self, backend: str, function: Callable[..., Any], *arguments: Any) -> Any:
        worker = self._workers[backend]
        # The last cores, since the first tends to take the interrupts.
        if worker.once("pin", pinning.pin, pinning.usable_cores()[-self.threads :]):
            self._environment |= worker.call(stopwatch.describe, backend)
        return worker.call(function, *arguments)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()


@dataclass(frozen=True)
class _Comparison:
    """One workload, with the contenders that the user chose."""

    benchmark: Benchmark
    dtype: str
    size: int
    workload: Workload
    contenders: tuple[Contender, ...]
    unit: str


def _comparisons(
    benchmark: Benchmark, dtypes: Sequence[str], sizes: Sequence[int], peers: Sequence[str]
) -> Iterator[_Comparison]:
    spec = find_spec(benchmark.op, built_in())
    chosen = [dtype for dtype in dict.fromkeys(dtypes or benchmark.dtypes) if dtype in spec.dtypes]
    if not chosen:
        raise UsageError(f"{spec.name} has no {' or '.join(dtypes)}: {', '.join(spec.dtypes)} only")
    contenders = [c for c in benchmark.contenders if not peers or c.backend in (NATIVE, *peers)]
    unit = benchmark.unit or spec.unit
    for dtype in chosen:
        for size in dict.fromkeys(sizes or benchmark.sizes):
            for workload in benchmark.workloads(dtype, size):
                yield _Comparison(benchmark, dtype, size, workload, tuple(contenders), unit)


def _compare(
    comparison: _Comparison, worker_sets: Sequence[_PinnedWorkers], device: str
) -> Iterator[Timing]:
    @cache
    def input_of(items: int) -> tuple[Case, ErrorOf]:
        try:
            case = comparison.workload.make(np.random.default_rng(0), items)
        except (MemoryError, OverflowError, ValueError) as error:
            raise UsageError(
                f"cannot build size {comparison.size} for {comparison.benchmark.op}, where size is "
                f"{comparison.benchmark.size_means}: {summarize(error)}"
            ) from error
        return case, comparison.benchmark.judge(case)

    for workers in worker_sets:
        timings = {
            c: _enter(comparison, c, workers, device, input_of) for c in comparison.contenders
        }
        for _ in range(ROUNDS):
            for contender, timing in timings.items():
                # Another contender's fault may have ended the worker that they share.
                if timing.status == "timed" and not workers.call(
                    timing.backend, stopwatch.is_prepared, timing.contender
                ):
                    timings[contender] = _enter(comparison, contender, workers, device, input_of)
                if timings[contender].status == "timed":
                    timings[contender] = _take_turn(timings[contender], workers)
        yield from timings.values()


def _enter(
    comparison: _Comparison,
    contender: Contender,
    workers: _PinnedWorkers,
    device: str,
    input_of: Callable[[int], tuple[Case, ErrorOf]],
) -> Timing:
    """Prepare a contender's call in its worker, and measure its error."""
    timing = Timing(
        op=comparison.benchmark.op,
        dtype=comparison.dtype,
        device=device,
        size=comparison.size,
        workload=comparison.workload.label,
        threads=workers.threads,
        backend=contender.backend,
        contender=contender.name,
        status="timed",
        items=min(comparison.workload.items, contender.most_items or comparison.workload.items),
        item=comparison.benchmark.item,
        unit=comparison.unit,
    )
    framework = backends.BACKENDS[contender.arrays or contender.backend].framework
    if not backends.is_installed(framework):
        return replace(timing, status="unavailable", message=backends.not_installed(framework))
    try:
        if skip := workers.call(contender.backend, stopwatch.skip, contender.backend, device):
            return replace(timing, status=skip.status, message=skip.reason)
        case, error_of = input_of(timing.items)
        outputs = workers.call(
            contender.backend, stopwatch.prepare, timing.op, contender, case, device
        )
    except WorkerError as error:
        return replace(timing, status="fail", message=error.summary)
    if isinstance(outputs, stopwatch.Refusal):
        if outputs.unsupported:
            return replace(timing, status="unsupported", message=outputs.reason)
        return replace(timing, status="fail", message=outputs.reason)
    try:
        return replace(timing, error=error_of(*outputs))
    except (IndexError, TypeError, ValueError) as error:
        return replace(timing, status="fail", message=f"unreadable result: {summarize(error)}")


def _take_turn(timing: Timing, workers: _PinnedWorkers) -> Timing:
    try:
        best = workers.call(
            timing.backend, stopwatch.fastest_call, timing.contender, SECONDS_PER_TURN
        )
        workers.call(timing.backend, stopwatch.wait_until_idle)
    except WorkerError as error:
        return replace(timing, status="fail", seconds_per_item=None, message=error.summary)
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
    comparisons = [
        comparison
        for benchmark in benchmarks
        for comparison in _comparisons(benchmark, dtypes, sizes, peers)
    ]
    environment = {
        "opcheck": metadata.version("opcheck"),
        "python": platform.python_version(),
        "numpy": np.__version__,
        "processor": _processor(),
        "pinned": "yes" if pinning.CAN_PIN else "no",
    }
    worker_sets = [_PinnedWorkers(count, environment) for count in threads]
    timings: list[Timing] = []
    try:
        for done, comparison in enumerate(comparisons):
            progress(
                f"{comparison.benchmark.op} {comparison.dtype} {comparison.workload.label}",
                done,
                len(comparisons),
            )
            timings += _compare(comparison, worker_sets, device)
    finally:
        for workers in worker_sets:
            workers.close()
    return BenchResult(tuple(timings), environment)
