"""Runs the whole catalogue, confirms what fails, and writes docs/frameworks.md and baselines."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import click
import page
import survey
from faults import Fault, Seen, faults_of, tried

from opcheck.conformance.model import DTYPES, UsageError
from opcheck.conformance.operators import built_in, find_specs

STEPS = ("mutants", "survey", "confirm")
_EVERY_OPERATOR = "tests/conformance/operators/test_catalogue.py"


def _examined(backend: str) -> tuple[page.Findings, dict[Fault, Seen]]:
    multiprocessing.set_forkserver_preload([backend, "faults", "mpmath"])
    faults = faults_of(backend)
    with ThreadPoolExecutor(1) as thread:
        seen = thread.map(tried, faults)
        return page.Findings.read(backend), dict(zip(faults, seen, strict=True))


def confirm(backends: list[str]) -> bool:
    """Nothing is written unless each cause has a fault, and each fault a cause and a proof."""
    with ProcessPoolExecutor(max_tasks_per_child=1) as pool:
        examined = list(pool.map(_examined, backends))
    doubts = []
    for found, seen in examined:
        doubts += [
            f"no fault explains {c.witness.id}: {page.title_of(c)}" for c in found.unexplained
        ]
        found.ops_of = {f: ops for f, ops in found.ops_of.items() if ops or f.everywhere}
        for fault, ops in found.ops_of.items():
            name = f"{fault.backend}: {fault.says}"
            if not ops:
                doubts.append(f"no cause shows {name}")
            if not seen[fault].confirms(fault):
                doubts.append(f"not confirmed: {name} It gives {seen[fault].got[:300]}")
    for doubt in doubts:
        print(doubt, file=sys.stderr)
    if not doubts:
        for found, _ in examined:
            found.write_baseline()
        all_seen = {fault: one for _, seen in examined for fault, one in seen.items()}
        page.write_page([found for found, _ in examined], all_seen)
    return not doubts


@click.command(help=__doc__)
@click.argument("names", metavar="[OPERATOR or FAMILY]...", nargs=-1)
@click.option("--step", "steps", type=click.Choice(STEPS), multiple=True, default=STEPS)
@click.option("--backend", "backends", type=click.Choice(list(page.NAMES)), multiple=True)
@click.option("--dtype", "dtypes", type=click.Choice(DTYPES), multiple=True, default=DTYPES)
@click.option("--jobs", type=click.IntRange(1), help="Operators at a time. Default: the cores.")
def main(
    names: list[str], steps: list[str], backends: list[str], dtypes: list[str], jobs: int | None
) -> None:
    try:
        ops = [spec.name for name in names or built_in() for spec in find_specs(name, built_in())]
    except UsageError as error:
        raise click.UsageError(str(error)) from None
    passed, backends = True, backends or list(page.NAMES)
    if "mutants" in steps:
        tests = [sys.executable, "-m", "pytest", "--quiet", _EVERY_OPERATOR]
        passed &= not subprocess.call(tests, cwd=page.ROOT, env=os.environ | {"CATALOGUE": "all"})
    if "survey" in steps:
        passed &= survey.survey(ops, backends, dtypes, jobs)
    if "confirm" in steps:
        passed &= confirm(backends)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
