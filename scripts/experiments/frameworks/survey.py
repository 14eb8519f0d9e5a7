"""Runs the catalogue on the frameworks at the default level, and keeps a report for each pair."""

import gzip
import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from opcheck.conformance.apis import with_own_parameters
from opcheck.conformance.model import Report, UsageError
from opcheck.conformance.operators import built_in
from opcheck.conformance.registry import request_for
from opcheck.conformance.runner import run
from opcheck.reports.storage import read, to_json

KEPT = Path(__file__).parents[3] / "build" / "frameworks"
_OPERATORS_IN_A_PROCESS = 8


def _paths(backend: str, op: str) -> list[Path]:
    return sorted((KEPT / backend).glob(f"{op}.*.json.gz"))


def reports(backend: str, op: str) -> Iterator[Report]:
    for path in _paths(backend, op):
        report = read(gzip.decompress(path.read_bytes()))
        assert isinstance(report, Report)
        yield report


def dtypes_left(backend: str, op: str) -> list[str]:
    done = {dtype for path in _paths(backend, op) for dtype in path.name.split(".")}
    return [dtype for dtype in built_in()[op].dtypes if dtype not in done]


def _keep(report: Report, backend: str, name: str) -> None:
    own = replace(
        report,
        subjects=tuple(s for s in report.subjects if s.backend == backend),
        results=tuple(replace(r, profile=()) for r in report.results if r.backend == backend),
        causes=tuple(c for c in report.causes if c.backend == backend),
    )
    path = KEPT / backend / f"{name}.json.gz"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".new").write_bytes(gzip.compress(to_json(own).encode(), 1))
    path.with_suffix(".new").replace(path)


def _judge(op: str, backends: Sequence[str], wanted: Sequence[str]) -> bool:
    """Backends that lack the same dtypes run together, and so share each case's reference."""
    lacking: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for backend in backends:
        if dtypes := tuple(dtype for dtype in dtypes_left(backend, op) if dtype in wanted):
            lacking[dtypes].append(backend)
    for dtypes, names in lacking.items():
        start, spec = time.monotonic(), built_in()[op]
        try:
            report = run(request_for([spec], backends=names, dtypes=dtypes, devices="cpu", jobs=1))
        except UsageError as error:
            print(f"{op}: {error}", file=sys.stderr, flush=True)
            return False
        for backend in names:
            _keep(report, backend, ".".join([op, *dtypes]))
        found = f"{len(report.causes)} causes in {time.monotonic() - start:.0f} s"
        print(f"{op} on {', '.join(names)}: {found}", flush=True)
    if "paddle" in backends:
        judge_own_parameters(op)
    return True


def judge_own_parameters(op: str) -> None:
    options = {"backends": ["paddle"], "devices": "cpu", "jobs": 1}
    if not any(".own." in path.name for path in _paths("paddle", op)):
        for spec in with_own_parameters(request_for([built_in()[op]], **options)).companions:
            _keep(run(request_for([spec], **options)), "paddle", f"{op}.own")


def survey(
    ops: Sequence[str], backends: Sequence[str], dtypes: Sequence[str], jobs: int | None
) -> bool:
    """Whether every operator could be run. Each job takes whole ones, and so compiles less."""
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    # JAX compiles each primitive for each shape, and the operators have many in common.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(KEPT / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # The pool can hang if a child has a limit of more than one task, so a task is a chunk.
    with ProcessPoolExecutor(jobs, max_tasks_per_child=1) as pool:
        judge = partial(_judge, backends=backends, wanted=dtypes)
        ran = list(pool.map(judge, ops, chunksize=_OPERATORS_IN_A_PROCESS))
    return all(ran)
