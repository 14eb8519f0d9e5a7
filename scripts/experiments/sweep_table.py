"""Sweeps the Bessel functions of every backend, and prints the table of docs/sweep.md.

    python scripts/experiments/sweep_table.py FOLDER [BACKEND...]

Reports and checkpoints go to FOLDER, so it can be stopped and started again. It sweeps the backends
that are named, and prints every report that the folder holds.
"""

import itertools
import math
import subprocess
import sys
from pathlib import Path

from opcheck.reports.storage import read

BACKENDS = ("native", "torch", "scipy", "jax", "paddle")
DTYPES = ("float32", "float16", "bfloat16")
OPS = ("i0", "i0e", "i1", "i1e")


def report_path(folder: Path, backend: str, dtype: str, op: str) -> Path:
    return folder / f"{backend}-{dtype}-{op}.json"


def sweep(folder: Path, backend: str, dtype: str, op: str) -> None:
    report = report_path(folder, backend, dtype, op)
    if not report.exists():
        command = [sys.executable, "-m", "opcheck.cli", "sweep", op, "--dtype", dtype]
        options = ["--backend", backend, "--timeout", "600", "--format", "json"]
        files = ["--output", str(report), "--checkpoint", str(report.with_suffix(".checkpoint"))]
        subprocess.run([*command, *options, *files], check=False)


def cell(report: Path) -> str:
    if not report.exists():
        return ""
    result = read(report.read_text(encoding="utf-8").encode())
    if result.stopped or result.max_finite_ulp is None:
        return "stopped"
    error = f"{math.ceil(result.max_finite_ulp * 100) / 100:.2f}"
    return f"{error}, **{result.failed:,} fail**" if result.failed else error


def main(folder: Path, backends: list[str]) -> None:
    for subject in itertools.product(backends, DTYPES, OPS):
        sweep(folder, *subject)
    print(f"| dtype | backend | {' | '.join(OPS)} |\n{'|---' * (2 + len(OPS))}|")
    for dtype, backend in itertools.product(DTYPES, BACKENDS):
        cells = [cell(report_path(folder, backend, dtype, op)) for op in OPS]
        if any(cells):
            print(f"| {dtype} | {backend} | {' | '.join(cells)} |")


if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(BACKENDS):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:])
