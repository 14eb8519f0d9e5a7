"""Confirms with plain torch the faults that run.py found in programs that are labelled right.

    confirm.py KERNELBENCHX RESULTS.jsonl BACKENDBENCH RESULTS.jsonl [--count 30]

For a random sample of those programs, the reproduction of the gravest cause runs once with the
task's reference and once with the program. Then `torch.testing.assert_close` compares the results,
and all the memory of the arguments. An exception confirms nothing but a cause that is one.

It runs first in Triton's own interpreter, with no opcheck, under each config of an autotuner. That
has no bfloat16, no libdevice and one order of programs, and treats NaN otherwise than a GPU. So
what it does not confirm runs again in opcheck's interpreter, with the check of addresses off.
"""

import argparse
import importlib
import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch
from program import RIGHT

TRITONS, OURS = "Triton's interpreter", "opcheck's interpreter"
ADDRESSES, MOST_CONFIGS = "opcheck.conformance.toolchains.triton.addresses", 8


def seen_by(script: str, names: dict[str, Any]) -> dict[str, Any]:
    exec(script, names)
    tensors = {k: x for k, x in names.items() if isinstance(x, torch.Tensor) and k != "result"}
    memory = {k: x.new_empty(0).set_(x.untyped_storage()) for k, x in tensors.items()}
    return {"result": names["result"], **memory}


def difference(expected: dict[str, Any], script: str, symptom: str) -> str:
    try:
        found = seen_by(script, {})
    except Exception as error:
        return f"raises {error!r}" * symptom.startswith(f"raises {type(error).__name__}")
    try:
        torch.testing.assert_close(found, {k: expected[k] for k in found}, equal_nan=True)
    except (AssertionError, TypeError) as error:
        return str(error)
    name = symptom.removeprefix("writes outside ")
    if name in found:  # The gaps of a view hold NaN, whose bits show a write.
        gaps = expected[name].isnan()
        if not torch.equal(*(x[name][gaps].view(torch.uint8) for x in (found, expected))):
            return f"the memory between the entries of {name} has other bits"
    return ""


def compared(corpus: str, folder: str, name: str, cause: dict[str, str], where: str) -> str:
    programs, script = importlib.import_module(corpus).programs(Path(folder)), cause["script"]
    reference, _ = next(p for p in programs if getattr(p, "name", "") == name).task.load()

    def with_out(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        return reference(*args, **kwargs) if out is None else out.copy_(reference(*args, **kwargs))

    plain = re.sub(r"(?m)^(from opcheck|prepare_kernels|autotuning|fix_order).*", "", script)
    torch.use_deterministic_algorithms(True)  # It fills `empty` with NaN.
    expected = seen_by(re.sub(r"f = runpy.*", "", plain), {"f": with_out})
    if where == OURS:
        unchecked = f"import {ADDRESSES}\n{ADDRESSES}._require_inside = id\nimport runpy"
        return difference(expected, script.replace("import runpy", unchecked), cause["symptom"])
    if "bfloat16" in script and "raises" not in cause["symptom"]:
        return ""
    import triton

    torch.Tensor.is_cuda, autotune = property(lambda _: True), triton.autotune
    for turn in range(MOST_CONFIGS):
        triton.autotune = lambda configs, *args, turn=turn, **options: autotune(
            [configs[turn % len(configs)]], *args, **options
        )
        if found := difference(expected, plain, cause["symptom"]):
            return found
    return ""


def in_a_process(*given: Any) -> str:
    done = subprocess.run(
        [sys.executable, __file__],
        input=json.dumps(given),
        env=os.environ | ({} if given[-1] == OURS else {"TRITON_INTERPRET": "1"}),
        capture_output=True,
        text=True,
        timeout=120,
    )
    if done.returncode > 0:
        raise SystemExit(done.stderr)
    return f"signal {-done.returncode}" if done.returncode else done.stdout.splitlines()[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("paths", nargs=4)
    parser.add_argument("--count", type=int, default=30)
    options, faulted = parser.parse_args(), []
    for corpus, start in (("kernelbenchx", 0), ("backendbench", 2)):
        folder, results = options.paths[start : start + 2]
        rows = {row["name"]: row for row in map(json.loads, Path(results).read_text().splitlines())}
        faulted += [
            (corpus, folder, name, row["causes"][0])
            for name, row in sorted(rows.items())
            if row["label"] == RIGHT and row.get("causes")
        ]
    print("| Program | Cause | Confirmed in | Details |\n|---|---|---|---|")
    for *program, cause in random.Random(0).sample(faulted, options.count):
        tries = ((where, in_a_process(*program, cause, where)) for where in (TRITONS, OURS))
        where, found = next((pair for pair in tries if pair[1]), ("neither", cause["message"]))
        print(f"| {program[-1]} | {cause['symptom'][:60]} | {where} | {found[:200]} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        main()
    else:
        print("\n" + " ".join(compared(*json.load(sys.stdin)).split()))
