"""The mutation benchmark of docs/detection.md.

    run.py [KERNEL...]              the table, and the survivors
    run.py --seeds 20 [KERNEL...]   false alarms on the sound kernels

A kernel's results are kept in build/mutation, and it is judged again only if it is named.
"""

import argparse
import json
import statistics
import time
import tomllib
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import usual_checks
from binding import BUILT, compiled
from mutants import FROZEN, Mutant, frozen, source_of
from problems import PROBLEMS, SET_ASIDE

from opcheck.conformance import check, from_formula
from opcheck.conformance.model import Spec
from opcheck.conformance.workers.process import WorkerError, preload
from opcheck.conformance.workers.supervisor import Supervisor

EQUIVALENT = tomllib.loads(FROZEN.with_name("equivalent.toml").read_text())
USUAL = (usual_checks.assert_close, usual_checks.kernelbench)
_SECONDS = 10  # For one call. It only shortens the wait for a mutant that hangs.


def spec_of(name: str) -> Spec:
    problem = PROBLEMS[name]
    return from_formula(problem.formula, problem.args(), problem.params, name=name)


def library_of(source: str) -> Path:
    library = compiled(source)
    assert library is not None, "it compiled when it was frozen"
    return library


def by_opcheck(name: str, libraries: Sequence[Path]) -> list[str]:
    """For each, the first failure of a default run, or ""."""
    spec, found = spec_of(name), []
    for library in libraries:
        kernel = PROBLEMS[name].kernel(library)
        failures = check(spec, kernel, timeout=_SECONDS, fail_fast=True).failures
        found.append("".join(f"{r.family}: {r.problems[0].symptom}" for r in failures[:1]))
    return found


def verdicts(usual: Callable[..., list[bool]], name: str, library: Path) -> list[bool] | None:
    worker = Supervisor("torch", _SECONDS)
    try:
        return worker.call(usual, name, library)
    except WorkerError:
        return None
    finally:
        worker.close()


def judge(name: str, mutants: Sequence[Mutant]) -> dict[str, Any]:
    libraries = [library_of(mutant.source) for mutant in mutants]
    false_alarm, *failures = by_opcheck(name, [library_of(source_of(name)), *libraries])
    if false_alarm:
        raise SystemExit(f"the sound {name} fails, so its mutants show nothing: {false_alarm}")
    rows: list[list[Any]] = [[failure] for failure in failures]
    alarms = []
    for usual in USUAL:
        # A result on which the check rejects the sound kernel too is no catch.
        sound = verdicts(usual, name, library_of(source_of(name))) or []
        alarms.append(not all(sound))
        for row, library in zip(rows, libraries, strict=True):
            own = verdicts(usual, name, library)
            row.append(own is None or any(s and not o for s, o in zip(sound, own, strict=True)))
    return {"alarms": alarms, "mutants": dict(zip((m.name for m in mutants), rows, strict=True))}


def print_table(kept: dict[str, Any]) -> None:
    rows = {m: kept[m.kernel]["mutants"][m.name] for m in frozen() if m.kernel in kept}
    real = [m for m in rows if rows[m][0] or m.name not in EQUIVALENT]
    groups = {kind: [m for m in real if m.kind == kind] for kind in sorted({m.kind for m in real})}
    groups["in the backward pass"] = [m for m in real if m.is_in_backward]
    groups["in the forward pass"] = [m for m in real if not m.is_in_backward]
    groups["kernels set aside"] = [m for m in real if m.kernel in SET_ASIDE]
    groups["quantised or paged"] = [m for m in real if not PROBLEMS[m.kernel].has_backward]
    fair = [m for m in real if not kept[m.kernel]["alarms"][0]]
    groups["kernels that `assert_close` accepts"] = fair
    print("| Fault | Mutants | opcheck | `assert_close` | KernelBench |\n|---|---|---|---|---|")
    for title, members in (groups | {"all": real}).items():
        shares = (sum(bool(rows[m][i]) for m in members) / max(len(members), 1) for i in range(3))
        print(f"| {title} | {len(members)} | {' | '.join(f'{x:.1%}' for x in shares)} |")
    alarms = [sum(one["alarms"][i] for one in kept.values()) for i in range(len(USUAL))]
    firsts = Counter(rows[m][0].partition(":")[0] for m in real if rows[m][0])
    print(f"The family that failed first: {dict(firsts.most_common())}")
    print(f"Equivalent: {len(rows) - len(real)}. Sound kernels that the other two reject: {alarms}")
    for m in real:
        if not rows[m][0]:
            print(f"survivor {m.name!r}: {m.source.splitlines()[m.line - 1].strip()}")


def false_alarms(names: Sequence[str], seeds: range, level: Any) -> None:
    seconds = []
    for name in names:
        kernel = PROBLEMS[name].kernel(library_of(source_of(name)))
        for seed in seeds:
            start = time.monotonic()
            report = check(spec_of(name), kernel, seed=seed, level=level)
            seconds.append(time.monotonic() - start)
            for cause in report.causes:
                print("FALSE ALARM", seed, cause.witness.id, cause.witness.message)
        print(name, f"{seconds[-1]:.1f} s", flush=True)
    print(
        f"{len(seconds)} runs, median {statistics.median(seconds):.1f} s, most {max(seconds):.1f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", metavar="KERNEL")
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--level", default="standard", help="for --seeds")
    options = parser.parse_args()
    if options.seeds:
        return false_alarms(options.kernels or list(PROBLEMS), range(options.seeds), options.level)
    # Each worker of the usual checks would spend two seconds on these imports.
    preload(
        "torch",
        ["usual_checks", "torch.fx.experimental.symbolic_shapes", "torch.distributed.tensor"],
    )
    files = {name: BUILT / f"{name}.json" for name in PROBLEMS}
    for name in options.kernels or [name for name in files if not files[name].exists()]:
        found = judge(name, [mutant for mutant in frozen() if mutant.kernel == name])
        files[name].write_text(json.dumps(found, indent=1))
    print_table({name: json.loads(f.read_text()) for name, f in files.items() if f.exists()})


if __name__ == "__main__":
    main()
