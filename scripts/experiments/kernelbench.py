"""Judges two kernels against each problem of KernelBench's levels 1 and 2, at level quick.

    python scripts/experiments/kernelbench.py FOLDER [PROBLEM ...] [--every N] [--jobs N]

FOLDER holds level1 and level2, and a PROBLEM is named as level1/97 or level2. The sound kernel
computes the problem's `Model` in float64 and rounds the result back. It must pass. The wrong one
rounds 1.003 times that result, and must fail. Prints a row for each problem, and then a summary.
"""

import argparse
import importlib
import multiprocessing
import runpy
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor

from opcheck.conformance import check
from opcheck.conformance.backends import slow_imports
from opcheck.conformance.model import Spec, UsageError
from opcheck.conformance.specs.formulas import from_formula

WRONG_BY = 1.003
MOST_SECONDS, MOST_BYTES = 240, 4e9
RIGHT, RANDOM, ZERO = "both verdicts right", "random", "a result of zero, which no factor changes"
FALSE_ALARM, MISSED, NO_VERDICT = "the sound one fails", "the wrong one passes", "no verdict"


@dataclass(frozen=True)
class Row:
    outcome: str
    details: str


def in_float64(model: Any, factor: float) -> type:
    """A module's class with the model's weights, under the same names."""

    def widened(x: Any) -> Any:
        return x.double() if isinstance(x, Tensor) and x.is_floating_point() else x

    class Twin(model):  # type: ignore[misc]
        def __init__(self, *init: Any) -> None:
            super().__init__(*init)
            vars(self)["plain"] = model(*init)  # Not a submodule, whose weights would count as its.

        def forward(self, *args: Any) -> Tensor:
            buffers = dict(self.named_buffers(remove_duplicate=False))
            state = dict(self.named_parameters(remove_duplicate=False)) | buffers
            wide = {name: widened(x) for name, x in state.items()}
            result = torch.func.functional_call(self.plain, wide, tuple(map(widened, args)))
            for name, buffer in buffers.items():
                if wide[name] is not buffer:
                    buffer.copy_(wide[name])
            if result.is_floating_point():
                return (result * factor).float()
            return (result.double() * factor).round().to(result.dtype)

    return Twin


def judged(problem: Path) -> Row:
    found = runpy.run_path(str(problem))
    model = found["Model"]
    try:
        spec = from_formula(model, found["get_inputs"], init=found["get_init_inputs"]())
        return verdicts(spec, model)
    except UsageError as error:
        return Row(RANDOM if "is random" in str(error) else NO_VERDICT, str(error))


def verdicts(spec: Spec, model: Any) -> Row:
    sound = check(spec, in_float64(model, 1), level="quick", jobs=1, fail_fast=True)
    for failure in sound.failures:
        return Row(FALSE_ALARM, f"{failure.case_id}: {failure.message}")
    coarsest = sound.coverage.coarsest
    passes = f"passes {sound.summary['pass']}, drops {sound.coverage.dropped}"
    passes += f", resolves {coarsest.resolution:.0e}" if coarsest else ""
    passes += "".join(sorted({f"; {r.message}" for r in sound.results if r.dropped and r.notices}))
    wrong = check(spec, in_float64(model, WRONG_BY), level="quick", jobs=1, fail_fast=True)
    for failure in wrong.failures:
        return Row(RIGHT, f"{passes}; fails {failure.check}/{failure.family}/{failure.number}")
    return Row(ZERO if sound.coverage.resolution["output"] is None else MISSED, passes)


class Child:
    """One problem, in a fork of this process, which has imported torch already."""

    def __init__(self, problem: Path) -> None:
        self.problem, self.start, self.peak = problem, time.monotonic(), 0
        self.answer, sender = multiprocessing.Pipe(duplex=False)
        self._process = multiprocessing.get_context("fork").Process(
            target=self._work, args=(sender,)
        )
        self._process.start()
        sender.close()

    def _work(self, sender: Connection) -> None:
        sender.send(judged(self.problem))

    def _family(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            process = psutil.Process(self._process.pid)
            return [process, *process.children(recursive=True)]
        return []

    def row(self) -> Row | None:
        """None while it runs within its limits."""
        if self.answer.poll():
            with suppress(EOFError):
                return self.answer.recv()  # type: ignore[no-any-return]
            return Row(NO_VERDICT, "its process died")
        with suppress(psutil.Error):
            self.peak = max(self.peak, sum(x.memory_full_info().pss for x in self._family()))
        if self.peak > MOST_BYTES:
            return Row(NO_VERDICT, "over the limit of memory")
        is_late = time.monotonic() - self.start > MOST_SECONDS
        return Row(NO_VERDICT, "over the limit of time") if is_late else None

    def end(self) -> None:
        for member in self._family():
            with suppress(psutil.Error):
                member.kill()
        self._process.join()


def rows(problems: Sequence[Path], jobs: int) -> Iterator[tuple[Child, Row]]:
    waiting, running = list(problems), list[Child]()
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                running.append(Child(waiting.pop(0)))
            wait([child.answer for child in running], timeout=1)
            for child in list(running):
                if row := child.row():
                    child.end()
                    running.remove(child)
                    yield child, row
    finally:
        for child in running:
            child.end()


def number(problem: Path) -> int:
    return int(problem.name.partition("_")[0])


def short_name(problem: Path) -> str:
    return f"{problem.parent.name}/{number(problem)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("problems", nargs="*", default=["level1", "level2"])
    parser.add_argument("--every", type=int, default=1, help="take every Nth of these problems")
    parser.add_argument("--jobs", type=int, default=1, help="problems to judge at once")
    options = parser.parse_args()
    known = sorted(options.folder.glob("level*/*.py"), key=number)
    problems = []
    for name in options.problems:
        if not (named := [x for x in known if name in (x.parent.name, short_name(x))]):
            parser.error(f"{options.folder} has no {name}")
        problems += named
    problems = problems[:: options.every]

    torch.set_num_threads(1)
    for module in (*slow_imports("torch")[1], "torch._dynamo"):
        importlib.import_module(module)
    start = time.monotonic()
    names: dict[str, list[str]] = {}
    print("| Problem | Outcome | Seconds | GB | Details |\n|---|---|---|---|---|", flush=True)
    for child, row in rows(problems, options.jobs):
        names.setdefault(row.outcome, []).append(short_name(child.problem))
        title = f"{child.problem.parent.name}/{child.problem.stem}"
        cost = f"{time.monotonic() - child.start:.0f} | {child.peak / 1e9:.1f}"
        details = " ".join(row.details.split())[:400]
        print(f"| {title} | {row.outcome} | {cost} | {details} |", flush=True)
    right, counted = len(names.pop(RIGHT, ())), len(problems) - len(names.get(RANDOM, ()))
    print(f"\nBoth verdicts are right on {right} of the {counted} problems that are not random.")
    for outcome, some in names.items():
        print(f"{outcome.capitalize()} ({len(some)}): {', '.join(some)}.")
    print(f"It took {(time.monotonic() - start) / 60:.1f} minutes, {options.jobs} at a time.")


if __name__ == "__main__":
    main()
