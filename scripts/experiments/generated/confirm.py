"""Confirms with plain torch the faults that run.py found in programs that are labelled right.

    confirm.py KERNELBENCHX RESULTS.jsonl BACKENDBENCH RESULTS.jsonl [--count 30]

For a random sample of those programs, the reproduction of the gravest cause runs once with the
task's reference and once with the program, in a process that does not import opcheck. Then
`torch.testing.assert_close` compares the results, and all the memory of the arguments.

Triton's own interpreter has no bfloat16 and no libdevice, so a program that needs those runs in
opcheck's, as does a race, which needs another order of programs. Its row says so.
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


def seen_by(script: str, names: dict[str, Any]) -> dict[str, Any]:
    exec(script, names)
    tensors = {k: x for k, x in names.items() if isinstance(x, torch.Tensor) and k != "result"}
    memory = {k: x.new_empty(0).set_(x.untyped_storage()) for k, x in tensors.items()}
    return {"result": names["result"], **memory}


def compared(corpus: str, folder: str, name: str, script: str) -> str:
    programs = importlib.import_module(corpus).programs(Path(folder))
    reference, _ = next(p for p in programs if getattr(p, "name", "") == name).task.load()

    def with_out(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        return reference(*args, **kwargs) if out is None else out.copy_(reference(*args, **kwargs))

    plain = re.sub(
        r"^(from opcheck|prepare_kernels|autotuning|fix_order).*", "", script, flags=re.M
    )
    torch.use_deterministic_algorithms(True)  # It fills `empty` with NaN.
    expected = seen_by(re.sub(r"f = runpy.*", "", plain), {"f": with_out})
    needs_ours = re.search("bfloat16|fix_order", script) or "libdevice" in source_of(script)
    if not needs_ours:
        os.environ["TRITON_INTERPRET"] = "1"
        torch.Tensor.is_cuda = property(lambda _: True)
    where = "opcheck's" if needs_ours else "Triton's"
    try:
        found = seen_by(script if needs_ours else plain, {})
    except Exception as error:
        return f"{where} | confirmed | raises {error!r}"
    try:
        torch.testing.assert_close(found, {k: expected[k] for k in found}, equal_nan=True)
    except (AssertionError, TypeError) as error:
        return f"{where} | confirmed | {error}"
    return f"{where} | not confirmed | got {found['result']}, and torch {expected['result']}"


def source_of(script: str) -> str:
    return Path(re.findall(r"run_path\('(.*?)'\)", script)[0]).read_text()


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
    print("| Program | Cause | Interpreter | Outcome | Details |\n|---|---|---|---|---|")
    for corpus, folder, name, cause in random.Random(0).sample(faulted, options.count):
        given = json.dumps([corpus, folder, name, cause["script"]])
        done = subprocess.run(
            [sys.executable, __file__], input=given, capture_output=True, text=True, timeout=120
        )
        last = (done.stdout if done.returncode == 0 else done.stderr).strip().rpartition("\n")[2]
        outcome = last if done.returncode == 0 else f" | ends with {done.returncode} | {last}"
        print(f"| {name} | {cause['symptom']} | {outcome[:300]} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        main()
    else:
        print("\n" + " ".join(compared(*json.load(sys.stdin)).split()))
