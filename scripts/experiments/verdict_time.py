"""How long a verdict takes: the table of docs/detection.md.

Each figure is the median of five runs, each in a new process.
"""

import compileall
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

RUNS = 5


def norm(x: Any, weight: Any) -> Any:
    return x * ((x * x).mean(-1, keepdim=True) + 1e-6).rsqrt() * weight


def attention(q: Any, k: Any, v: Any) -> Any:
    return (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v


def linear(x: Any, weight: Any, bias: Any) -> Any:
    return x @ weight.T + bias


PROBLEMS: dict[str, tuple[Callable[..., Any], list[tuple[int, ...]]]] = {
    "norm": (norm, [(8, 64), (64,)]),
    "attention": (attention, [(2, 4, 16, 32)] * 3),
    "linear": (linear, [(8, 64), (32, 64), (32,)]),
}


def in_this_process(name: str) -> dict[str, float]:
    start = time.perf_counter()
    import torch

    formula, shapes = PROBLEMS[name]
    torch.manual_seed(0)
    args, times = [torch.randn(shape) for shape in shapes], [start, time.perf_counter()]
    from opcheck.conformance import check, from_formula

    spec = from_formula(formula, args)
    for kernel, fail_fast in (
        (formula, False),
        (lambda *arrays: formula(*arrays), False),
        (lambda *arrays: formula(*arrays) * 1.01, True),
    ):
        assert check(spec, kernel, fail_fast=fail_fast).ok != fail_fast
        times.append(time.perf_counter())
    rows = "`import torch`", "the first verdict", "the next kernel", "a wrong one, failing fast"
    return {row: times[i + 1] - times[i] for i, row in enumerate(rows)}


def seconds_of(*arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    # pip compiles what it installs, but not an editable checkout.
    compileall.compile_dir(Path(__file__).parents[2] / "conformance", quiet=1)
    runs = {
        name: [
            json.loads(subprocess.check_output([sys.executable, __file__, name]))
            for _ in range(RUNS)
        ]
        for name in PROBLEMS
    }
    print(f"| Seconds for | {' | '.join(PROBLEMS)} |\n|---|---|---|---|")
    for row in runs["norm"][0]:
        medians = (statistics.median(run[row] for run in own) for own in runs.values())
        print(f"| {row} | {' | '.join(f'{x:.2f}' for x in medians)} |")
    for command in (["-c", "import torch"], ["-m", "opcheck.cli", "run", "ormqr"]):
        seconds = statistics.median(seconds_of(*command) for _ in range(RUNS))
        print(f"python {' '.join(command)}: {seconds:.2f} s")


if __name__ == "__main__":
    print(json.dumps(in_this_process(sys.argv[1]))) if sys.argv[1:] else main()
