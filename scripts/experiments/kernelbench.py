"""Judges each KernelBench problem's `Model` against itself, and against itself times 1.003.

    python scripts/experiments/kernelbench.py FOLDER [PATTERN]

Prints a row for each problem: both verdicts, the longer run's time, and the most memory in use.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

MOST_BYTES = 4e9
SCALED = """
import runpy

class ModelNew(runpy.run_path({path!r})["Model"]):
    def forward(self, *args):
        return super().forward(*args) * 1.003
"""


def in_use(process: psutil.Process) -> int:
    total = 0
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.Error):
            total += member.memory_full_info().pss
    return total


def judge(problem: Path, impl: str, folder: Path) -> tuple[str, float, int]:
    """The verdict, the seconds and the bytes of one run."""
    report, errors = folder / "report.json", folder / "errors.txt"
    command = [sys.executable, "-m", "opcheck.cli", "run", f"{problem}:Model", "--impl", impl]
    command += ["--level", "quick", "--format", "json", "--output", str(report)]
    start, peak = time.monotonic(), 0
    with errors.open("w") as stderr:
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=stderr)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, in_use(process))
            if peak > MOST_BYTES:
                process.kill()
            time.sleep(0.5)
    if process.returncode in (0, 1):
        ran = sum(r["status"] == "pass" for r in json.loads(report.read_text())["results"])
        verdict = "fails" if process.returncode else f"passes {ran}"
    else:
        verdict = "refused: " + re.sub(r"\s+", " ", errors.read_text())[-160:]
    return verdict, time.monotonic() - start, peak


def main(folder: str, pattern: str = "*") -> None:
    print("| Problem | Model | Model × 1.003 | Seconds | GB |\n|---|---|---|---|---|")
    for problem in sorted(Path(folder).resolve().glob(f"level*/{pattern}.py")):
        with tempfile.TemporaryDirectory() as name:
            scaled = Path(name, "scaled.py")
            scaled.write_text(SCALED.format(path=str(problem)))
            runs = [
                judge(problem, x, Path(name)) for x in (f"{problem}:Model", f"{scaled}:ModelNew")
            ]
        (same, off), seconds, sizes = zip(*runs, strict=True)
        title = f"{problem.parent.name}/{problem.stem}"
        print(
            f"| {title} | {same} | {off} | {max(seconds):.0f} | {max(sizes) / 1e9:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
