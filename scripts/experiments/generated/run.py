"""Judges kernels that models wrote, for docs/generated-kernels.md.

    run.py kernelbenchx FOLDER RESULTS.jsonl [NAME ...] [--label right|wrong]
    run.py backendbench FOLDER RESULTS.jsonl [NAME ...]

FOLDER is a copy of that repository. Each verdict is added to RESULTS as a line, and a program that
is there already is judged again only if it is named. Then it prints the table.

A program meets the forward cases of level quick, from the first call in its task's tests. One that
is labelled wrong stops at its first failure, and while it has none goes on to the other calls.
"""

import argparse
import importlib
import json
import multiprocessing
import os
import resource
import signal
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from program import RIGHT, Program

from opcheck.conformance import check, from_formula, toolchains
from opcheck.conformance.backends import slow_imports
from opcheck.conformance.model import SEVERITIES, Report, UsageError, summarize

MOST_SECONDS, MOST_BYTES = 150, 5 * 2**30
Row = dict[str, Any]


def row_of(report: Report) -> Row:
    causes = [
        {
            "severity": cause.severity,
            "symptom": cause.symptom,
            "remedy": cause.remedy,
            "cases": len(cause.cases),
            "id": cause.witness.id,
            "forms": f"{cause.witness.forms} {cause.witness.params}",
            "message": cause.witness.message,
            "script": cause.witness.script,
        }
        for cause in report.causes
    ]
    return {"verdict": "pass" if report.ok else "fail", "causes": causes, **report.summary}


def judged(program: Program, folder: Path, options: Row) -> Row:
    reference, examples = program.task.load()
    toolchains.prepare_import()
    try:
        kernel = program.load(folder)
    except Exception as error:
        return {"verdict": "cannot be imported", "why": summarize(error)}
    is_wrong, rows = program.label != RIGHT, []
    for number, (args, kwargs) in enumerate(examples if is_wrong else examples[:1]):
        try:
            spec = from_formula(reference, args, kwargs)
            options = {"fail_fast": is_wrong, **options}
            report = check(spec, kernel, level="quick", checks=["forward"], jobs=1, **options)
        except UsageError as error:
            rows.append({"verdict": "no verdict", "why": str(error)})
            continue
        rows.append(row_of(report) | {"example": number})
        if not report.ok:
            return rows[-1]
    passed = (row for row in rows if row["verdict"] == "pass")
    return next(passed, rows[0] if rows else {"verdict": "no verdict", "why": "it has no example"})


def _work(sender: Connection, *arguments: Any) -> None:
    os.setsid()
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    try:
        sender.send(judged(*arguments))
    except Exception as error:
        sender.send({"verdict": "opcheck crashed", "why": summarize(error)})
        raise


def in_a_fork(program: Program, folder: Path, options: Row) -> Row:
    answer, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(
        target=_work, args=(sender, program, folder, options)
    )
    start, row = time.monotonic(), {"verdict": "no verdict", "why": "over the limit of time"}
    child.start()
    sender.close()
    try:
        row = answer.recv() if answer.poll(MOST_SECONDS) else row
    except EOFError:
        row = {"verdict": "opcheck crashed", "why": "its process died"}
    finally:
        child.join(1)
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
    facts = {"name": program.name, "label": program.label, "own": program.task.has_own_reference}
    return facts | row | {"seconds": round(time.monotonic() - start, 1)}


def rows_in(results: Path) -> dict[str, Row]:
    lines = results.read_text().splitlines() if results.exists() else []
    return {row["name"]: row for row in map(json.loads, lines)}


def print_table(rows: Sequence[Row]) -> None:
    """A program that fails counts under its gravest cause."""
    columns = ["pass", *SEVERITIES, "cannot be imported", "no verdict", "opcheck crashed"]
    print(f"| Label | Programs | {' | '.join(columns)} |\n{'|---' * (len(columns) + 2)}|")
    for label in sorted({row["label"] for row in rows}):
        own = [row for row in rows if row["label"] == label]
        counts = Counter(
            r["causes"][0]["severity"] if r.get("causes") else r["verdict"] for r in own
        )
        print(f"| {label} | {len(own)} | {' | '.join(str(counts[x]) for x in columns)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("corpus", choices=["kernelbenchx", "backendbench"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--label", choices=["right", "wrong"], default="")
    parser.add_argument("--forbid", action="store_true", help="fail fast, with --forbid fallback")
    given = parser.parse_args()
    options = {"forbid": "fallback", "fail_fast": True} if given.forbid else {}
    torch.set_num_threads(1)
    for module in (*slow_imports("torch")[1], "torch._dynamo"):
        importlib.import_module(module)
    sources, done = given.results.resolve().parent / given.corpus, rows_in(given.results)
    sources.mkdir(exist_ok=True)
    for program in importlib.import_module(given.corpus).programs(given.folder):
        if isinstance(program, str):
            print(f"Left out {program}.")
        elif program.label.startswith(given.label) and (
            program.name in given.names if given.names else program.name not in done
        ):
            row = in_a_fork(program, sources, options)
            with given.results.open("a") as file:
                print(json.dumps(row), file=file)
            print(program.name, row["verdict"], row["seconds"], flush=True)
    print_table(list(rows_in(given.results).values()))


if __name__ == "__main__":
    main()
