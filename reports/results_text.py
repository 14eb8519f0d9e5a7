"""A run for the terminal. It needs 80 columns, and no colour."""

import io
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from opcheck.conformance.axes import CHECKS
from opcheck.conformance.results import Cause, CheckedClaim, Report, Result, Subject, Witness
from opcheck.reports import matrix
from opcheck.reports.matrix import Tally, group_by, number, tally

_STYLES = {"pass": "green", "fail": "bold red", "known": "yellow"}
_LONGEST_INPUT = 220
_FEW_CAUSES = 5


def render(report: Report, *, width: int = 80, colour: bool = False, verdict: bool = True) -> str:
    """Without `verdict` it lacks its last line, for a report that is part of a larger one."""
    stream = io.StringIO()
    console = Console(
        file=stream, width=width, force_terminal=colour, no_color=not colour, highlight=False
    )
    causes = matrix.causes(report)
    absent: dict[str, list[str]] = {}
    for subject, results in matrix.subjects(report):
        if all(result.family == "all" and not result.ran for result in results):
            absent.setdefault(subject.backend, []).append(subject.op)
        else:
            _subject(console, subject, results)
            _causes(console, report, [c for c in causes if c.subject == subject.subject])
            _claims(console, [c for c in report.claims if c.subject == subject.subject])
            console.print()
    for backend, ops in absent.items():
        _line(console, f"unsupported: {backend} has no {', '.join(ops)}")
    for entry in report.stale:
        _line(console, f"No longer fails, so its baseline entry can go: {entry}", style="yellow")
    for note in report.notes:
        _line(console, note)
    if verdict:
        word = (matrix.verdict(report), "bold green" if report.ok else "bold red")
        summary = f"{matrix.counts_line(report)} ({report.level}, seed {report.seed})"
        console.print(Text.assemble(word, " ", summary), soft_wrap=True)
    return "".join(f"{line.rstrip()}\n" for line in stream.getvalue().splitlines())


def _plain(text: str, style: str = "") -> Text:
    """A kernel's message must not be able to drive the terminal."""
    return Text(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda m: ascii(m[0])[1:-1], text), style)


def _line(console: Console, text: str, indent: int = 0, style: str = "") -> None:
    console.print(Padding(_plain(text, style), (0, 0, 0, indent), expand=False))


def _subject(console: Console, subject: Subject, results: Sequence[Result]) -> None:
    heading = f"{matrix.title(subject)} ({subject.version})"
    method = f"{subject.bounds} bounds; worst error/bound in {subject.unit}"
    if subject.backend != "torch" or subject.impl:
        method += " (torch's)" if any(r.torch_error is not None for r in results) else ""
    if subject.static and any(result.ran and result.mode == "static" for result in results):
        heading += f", static by {subject.static}"
    _line(console, heading, style="bold")
    _line(console, method, style="dim")
    console.print(_table(subject, results))
    for status, count, reason in matrix.left_out(results):
        _line(console, f"{status} ({count}): {reason}", style="dim")
    if subject.impl:
        for path, digest in subject.binaries.items():
            _line(console, f"loaded {path} (sha256 {digest[:16]})", style="dim")


def _table(subject: Subject, results: Sequence[Result]) -> Table:
    checks = [check for check in CHECKS if any(result.check == check for result in results)]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    for heading in ("dtype", "device", "mode", *checks, "ranks"):
        table.add_column(heading, overflow="fold", no_wrap=heading not in (*checks, "ranks"))
    beside = subject.backend != "torch" or subject.impl is not None
    for key, members in matrix.rows(results).items():
        cells = group_by(members, lambda result: result.check)
        texts = [_cell(tally(cells[c]), c, beside) if c in cells else "" for c in checks]
        whole = tally(members)
        if not whole.ran and len(whole.counts) == 1:
            texts = [Text(whole.status, "dim"), *[""] * (len(checks) - 1)]
        table.add_row(*key, *texts, matrix.spans(whole.ranks))
    return table


def _cell(cell: Tally, check: str, beside: bool) -> Text:
    if not cell.ran:
        return Text(cell.status, "dim")
    word = {"pass": "ok", "fail": "FAIL", "known": "known"}[cell.status]
    text = Text.assemble((word, _STYLES[cell.status]))
    if check == "invalid" or cell.error is None:
        return text
    # Where the failures are not errors of value, a small error beside FAIL would puzzle.
    if cell.status != "pass" and cell.error <= (cell.bound or 0):
        return text.append(f" {cell.counts[cell.status]} of {cell.ran}")
    text.append(f" {number(cell.error)}/{number(cell.bound)}")
    if beside and cell.torch_error is not None:
        text.append(f" ({number(cell.torch_error)})", "dim")
    return text


def _causes(console: Console, report: Report, causes: Sequence[Cause]) -> None:
    """A few causes get all the room they need. Many are cut short, to stay on one screen."""
    crowded = sum(not cause.known for cause in causes) > _FEW_CAUSES
    for place, cause in enumerate(causes):
        if place == 0 or not (crowded or cause.known):
            console.print()
        word = ("known", "yellow") if cause.known else ("FAIL", "bold red")
        heading = Text.assemble(word, " ", _plain(cause.symptom, "bold"))
        count = f"{len(cause.cases)} case{'s' if len(cause.cases) > 1 else ''}"
        more = f"; {len(cause.also)} more like it" if cause.also and crowded else ""
        reach = f"{count}: {cause.description}{more}"
        together = Text.assemble(heading, _plain(f" · {reach}"))
        if crowded and together.cell_len <= console.width:
            console.print(together)
        else:
            console.print(heading, no_wrap=crowded or cause.known, overflow="ellipsis")
            _line(console, reach, 2)
        if cause.known:
            continue
        # Where room is short, the description gives those parameters that matter.
        witness = replace(cause.witness, params={}) if crowded else cause.witness
        if not crowded:
            for symptom in cause.also:
                _line(console, f"also: {symptom}", 2)
            _line(console, describe_input(witness), 2)
            if not cause.symptom.endswith(witness.message):
                _line(console, witness.message, 2)
        elif witness.got is not None:
            values = f"got {witness.got}, exact {witness.exact}"
            whole = f"{describe_input(witness, console.width)}: {values}"
            _line(console, whole if len(whole) + 2 <= console.width else values, 2)
        elif place < _FEW_CAUSES:
            _line(console, describe_input(witness, console.width), 2)
        console.print(_plain(f"  {matrix.replay_command(report, cause)}", "cyan"), soft_wrap=True)


def _claims(console: Console, claims: Sequence[CheckedClaim]) -> None:
    if claims:
        console.print()
    for claim in claims:
        word = matrix.CLAIM_WORDS[claim.status]
        style = {"met": "green", "broken": "bold red"}.get(claim.status, "dim")
        place, why = f"{claim.path}:{claim.line}: {claim.title}: ", f" ({claim.message})"
        console.print(Text.assemble(_plain(place), (word, style), _plain(why)), soft_wrap=True)


def describe_input(witness: Witness, longest: int = _LONGEST_INPUT) -> str:
    """The arguments on one line: their values if these are short, or else their shapes."""
    params = [f"{name}={value!r}" for name, value in witness.params.items()]
    if witness.inputs is None:
        return ", ".join(["a large input", *params])
    values = [f"{name}={_values(array)}" for name, array in witness.inputs.items()]
    if sum(map(len, values)) > longest:
        values = [f"{name} of shape {tuple(a['shape'])}" for name, a in witness.inputs.items()]
    return ", ".join([*values, *params])


def _values(array: Mapping[str, Any]) -> str:
    def compact(values: Any) -> str:
        return json.dumps(values, separators=(",", ":")).replace('"', "")

    if "format" in array:
        parts = [f"{k} {compact(array[k])}" for k in ("indptr", "indices", "values") if k in array]
        return f"{array['format'].upper()}{tuple(array['shape'])} with {' '.join(parts)}"
    if 0 in array["shape"]:
        return f"empty{tuple(array['shape'])}"
    return compact(array["values"]) + (f" ({array['layout']})" if "layout" in array else "")
