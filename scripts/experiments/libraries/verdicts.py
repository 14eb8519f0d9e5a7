"""Judges one row as its author would, in a process of its own."""

import copy
import multiprocessing
import time
import traceback
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from rows import Problem, Row, problem_of
from torch.utils._pytree import tree_leaves, tree_map_only

from opcheck.conformance import UsageError, check, from_formula
from opcheck.conformance.triage import Baseline
from opcheck.reports.rendering import render

Verdict = tuple[str, str]
"""A word, and the report."""
_OF_THE_SPEC = ("scratch", "differentiate", "ranges", "fixed", "params")
_SECONDS = 600


def judged(row: Row, options: Mapping[str, Any], keep: Path | None = None) -> Verdict:
    """`keep` is where to write a baseline of its failures."""
    problem = problem_of(row)
    own = {key: value for key, value in options.items() if key in _OF_THE_SPEC}
    rest = {key: value for key, value in options.items() if key not in own}
    try:
        name = row.name.partition(".")[2]
        spec = from_formula(problem.formula, problem.args, problem.kwargs, name=name, **own)
        report = check(spec, problem.kernel, **rest)
    except UsageError as error:
        return "refused", str(error)
    if keep and not report.ok:
        keep.write_text(
            Baseline.read(keep, may_be_new=True).updated(report, row.name).text, "utf-8"
        )
    return "pass" if report.ok else "fail", render(report, "text", width=160)


def results_of(function: Any, problem: Problem) -> list[torch.Tensor]:
    """On copies of the example, which follow what the function returns."""
    args, kwargs = tree_map_only(
        torch.Tensor,
        lambda x: copy.deepcopy(x.detach()).requires_grad_(x.requires_grad),
        (problem.args, problem.kwargs),
    )
    return [x for x in tree_leaves([function(*args, **kwargs), args, kwargs]) if torch.is_tensor(x)]


def compared(row: Row) -> Verdict:
    """With no referee, to show that a row is written rightly."""
    problem = problem_of(row)
    found, wanted = (results_of(f, problem) for f in (problem.kernel, problem.formula))
    lines = [
        f"{x.dtype} {tuple(x.shape)}, {y.dtype} {tuple(y.shape)}: "
        f"{(x.double() - y.double()).norm() / y.double().norm() if x.shape == y.shape else 1:.1e}"
        for x, y in zip(found, wanted, strict=False)
    ]
    return "ran" if len(found) == len(wanted) else "unlike", "\n".join(lines)


def _send(work: Callable[[], Any], pipe: Connection) -> None:
    try:
        pipe.send(work())
    except BaseException:
        pipe.send(("crash", traceback.format_exc()))


def in_a_fork(work: Callable[[], Any], seconds: float | None = _SECONDS) -> Any:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=_send, args=(work, theirs))
    process.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(seconds) else ("slow", "")
    except EOFError:
        return "crash", "The process died."
    finally:
        process.kill()
        process.join()


def show(name: str, work: Callable[[], Verdict]) -> str:
    start = time.monotonic()
    word, text = in_a_fork(work)
    print(f"## {name}: {word} ({time.monotonic() - start:.0f} s)\n{text}\n", flush=True)
    return str(word)
