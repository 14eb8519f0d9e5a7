"""Runs `opcheck run paddle.NAME` on Paddle's public functions of tensors, and counts the verdicts.

A function counts if its signature or docstring says that it takes a tensor and returns one. Once
all have run, --confirm tries the examples in faults/paddle-functions.toml, and writes their table.
"""

import inspect
import json
import multiprocessing
import random
import re
import subprocess
import sys
import time
import traceback
from collections import Counter
from pathlib import Path
from typing import Any

import click
import page
from faults import faults_of, tried

from opcheck.conformance import UsageError, api_spec
from opcheck.conformance.registry import request_for
from opcheck.conformance.runner import run
from opcheck.reports.views.matrix import describe_input, verdict

_NAMESPACES = ("paddle", "paddle.linalg", "paddle.fft", "paddle.nn.functional")


def _is_of_tensors(function: Any) -> bool:
    text = inspect.getdoc(function) or ""
    if re.search(r"(?i)inplace version", text):
        return True
    parts = re.split(r"\n\s*(?:Returns?|Examples?):", text)
    takes, gives = parts[0].partition("Args:")[2] or parts[0], "".join(parts[1:2])
    hints = {name: str(x) for name, x in getattr(function, "__annotations__", {}).items()}
    gives = hints.pop("return", gives)
    first = next(iter(hints.values()), "".join(re.findall(r"\w+ *\((.*?)\)", takes)[:1]))
    return "Tensor" in first and "Tensor" in gives


def _names() -> list[str]:
    import paddle  # noqa: F401

    found = []
    for namespace in _NAMESPACES:
        module = sys.modules[namespace]
        for name in sorted(set(module.__all__)):
            function = getattr(module, name, None)
            if callable(function) and not isinstance(function, type) and _is_of_tensors(function):
                found.append(f"{namespace}.{name}")
    return found


def _judged(name: str, level: str) -> dict[str, Any]:
    start = time.monotonic()
    try:
        report = run(request_for([api_spec(name)], level=level, jobs=1))
    except UsageError as error:
        return {"name": name, "verdict": "REFUSED", "why": str(error)}
    except Exception:
        return {"name": name, "verdict": "CRASHED", "why": traceback.format_exc()}
    causes = [
        {
            "symptom": cause.symptom,
            "severity": cause.severity,
            "cases": len(cause.cases),
            "description": cause.description,
            "id": cause.witness.id,
            "input": describe_input(cause.witness),
            "message": cause.witness.message,
            "script": cause.witness.script,
        }
        for cause in report.causes
    ]
    found = {"name": name, "verdict": verdict(report), "why": " ".join(report.unchecked)}
    seconds = round(time.monotonic() - start, 1)
    return found | {"causes": causes, "checks": report.summary, "seconds": seconds}


def _confirm(records: list[dict[str, Any]]) -> None:
    multiprocessing.set_forkserver_preload(["paddle", "faults", "mpmath"])
    causes = [
        (record["name"], f"{cause['symptom']} [{cause['description']}]")
        for record in sorted(records, key=lambda record: record["name"])
        for cause in record.get("causes", ())
    ]
    found = []
    for fault in faults_of("paddle", "functions"):
        names = [name.rpartition(".")[2] for name, cause in causes if fault.explains(name, cause)]
        if not names or not (seen := tried(fault)).confirms(fault):
            sys.exit(f"{'not confirmed' if names else 'no cause shows'}: {fault.says}")
        found.append((fault, names, seen))
    page.write_functions(found)


@click.command(help=__doc__)
@click.argument("results", type=click.Path(dir_okay=False, path_type=Path), required=False)
@click.argument("names", nargs=-1)
@click.option("--level", default="standard")
@click.option("--part", default="1/1", help="Such as 2/4, to share the work among processes.")
@click.option("--list", "only_list", is_flag=True, help="Print the functions, and run none.")
@click.option("--confirm", is_flag=True, help="Write the table in docs/frameworks.md.")
def main(
    results: Path, names: tuple[str, ...], level: str, part: str, only_list: bool, confirm: bool
) -> None:
    if only_list:
        print("\n".join(_names()))
        return
    if not names:  # This process must not import Paddle.
        listed = subprocess.run(
            [sys.executable, __file__, "--list"], capture_output=True, text=True
        )
        names = tuple(random.Random(0).sample(found := listed.stdout.split(), len(found)))
    results.touch()
    number, parts = map(int, part.split("/"))
    done = {json.loads(line)["name"] for line in results.read_text().splitlines()}
    for name in (name for name in names[number - 1 :: parts] if name not in done):
        line = json.dumps(_judged(name, level))
        with results.open("a") as file:
            file.write(f"{line}\n")
    records = list(map(json.loads, results.read_text().splitlines()))
    verdicts = Counter(record["verdict"] for record in records)
    share = (verdicts["PASS"] + verdicts["FAIL"]) / verdicts.total()
    print(f"{dict(verdicts)}: {share:.1%} of {verdicts.total()} get a verdict")
    if confirm:
        _confirm(records)


if __name__ == "__main__":
    main()
