"""A run for the terminal: a table for each subject, and under it the causes of its failures."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from opcheck.conformance.model import (
    EVERY_FAMILY,
    Cause,
    CheckedClaim,
    Report,
    Result,
    Subject,
    advice,
    tried,
)
from opcheck.reports import blocks as b
from opcheck.reports.views import layers, matrix
from opcheck.reports.views.matrix import Tally, describe_input, number

_WIDTH = 80
_FEW_CAUSES = 5


def blocks(report: Report) -> list[b.Block]:
    causes = matrix.causes(report)
    found: list[b.Block] = []
    absent: dict[str, list[str]] = {}
    for subject, results in matrix.subjects(report):
        if all(result.family == EVERY_FAMILY and not result.ran for result in results):
            absent.setdefault(subject.backend, []).append(subject.op)
            continue
        found += _subject(subject, results)
        found += layers.for_terminal([x for x in report.layers if x.subject == subject.subject])
        found += _causes(report, [c for c in causes if c.subject == subject.subject])
        claims = [_claim(c) for c in report.claims if c.subject == subject.subject]
        found += [b.BLANK, *claims, b.BLANK] if claims else [b.BLANK]
    lines: list[b.Line] = [
        f"unsupported: {backend} has no {', '.join(ops)}" for backend, ops in absent.items()
    ]
    lines += [b.Mark(text, "warning") for text in matrix.stale_lines(report)]
    lines += [b.Mark(gap, "bad") for gap in report.unchecked]
    return [*found, *map(b.Paragraph, [*lines, *report.notes])]


def _subject(subject: Subject, results: Sequence[Result]) -> Iterator[b.Block]:
    heading = f"{matrix.title(subject)} ({subject.version})"
    method = f"{subject.bounds} bounds; worst error/bound in {subject.unit}"
    if subject.backend != "torch" or subject.impl:
        method += " (torch's)" if any(r.torch_error is not None for r in results) else ""
    if subject.static and any(result.ran and result.mode == "static" for result in results):
        heading += f", static by {subject.static}"
    yield b.Paragraph(b.Strong(heading))
    yield b.Paragraph(method, muted=True)
    yield matrix.table(subject, results, _cell)
    for status, count, reason in matrix.left_out(results):
        yield b.Paragraph(f"{status} ({count}): {reason}", muted=True)
    if subject.impl and all(result.status != "fail" for result in results):
        yield b.Paragraph(tried(results), muted=True)
    for path, digest in subject.binaries.items() if subject.impl else ():
        yield b.Paragraph(f"loaded {path} (sha256 {digest[:16]})", muted=True)


def _cell(cell: Tally, check: str, beside: bool) -> b.Line:
    word = b.Mark(
        {"pass": "ok", "fail": "FAIL"}.get(cell.status, cell.status), b.TONES[cell.status]
    )
    if not cell.ran or check == "invalid" or cell.error is None:
        return word
    # Where the failures are not errors of value, a small error beside FAIL would puzzle.
    if cell.status != "pass" and cell.error <= (cell.bound or 0):
        return word, f" {cell.counts[cell.status]} of {cell.ran}"
    second = f" ({number(cell.torch_error)})" if beside and cell.torch_error is not None else ""
    return word, f" {number(cell.error)}/{number(cell.bound)}", b.Mark(second, "muted")


def _causes(report: Report, causes: Sequence[Cause]) -> Iterator[b.Block]:
    """A few causes get all the room they need. Many are cut short, to stay on one screen."""
    crowded = sum(not cause.known for cause in causes) > _FEW_CAUSES
    for place, cause in enumerate(causes):
        if place == 0 or not (crowded or cause.known):
            yield b.BLANK
        word = b.Mark("known", "warning") if cause.known else b.Mark("FAIL", "bad")
        heading = (word, " ", b.Strong(cause.symptom))
        more = f"; {len(cause.also)} more like it" if cause.also and crowded else ""
        reach = f"{b.plural(len(cause.cases), 'case')}: {cause.description}{more}"
        reach += f" [{cause.severity}]"
        if crowded and len(b.text_of(together := (*heading, f" · {reach}"))) <= _WIDTH:
            yield b.Paragraph(together)
        else:
            yield b.Paragraph(heading, fit="clip" if crowded or cause.known else "wrap")
            yield b.Paragraph(reach, indent=2)
        if not cause.known:
            lines = _in_brief(cause, place) if crowded else _in_full(cause)
            yield from (b.Paragraph(line, indent=2) for line in lines)
            for where in matrix.design_place(report, cause):
                yield b.Paragraph(f"at {where}", indent=2, fit="whole")
            yield b.Paragraph(matrix.replay_command(report, cause), indent=2, fit="whole")


def _in_full(cause: Cause) -> Iterator[str]:
    yield from (f"also: {symptom}" for symptom in cause.also)
    yield (inputs := describe_input(replace(cause.witness, integers="")))
    if inputs != describe_input(cause.witness):  # It does not show the values.
        yield cause.witness.integers
    if cause.impl and cause.witness.forms not in inputs:
        yield cause.witness.forms
    if cause.fault.target + cause.fault.detail != cause.witness.message:
        yield cause.witness.message
    yield from advice(cause)


def _in_brief(cause: Cause, place: int) -> Iterator[str]:
    witness = replace(cause.witness, params={})  # The description gives those that matter.
    if witness.got is not None:
        values = f"got {witness.got}, exact {witness.exact}"
        whole = f"{describe_input(witness, _WIDTH)}: {values}"
        yield whole if len(whole) + 2 <= _WIDTH else values
        if len(whole) + 2 > _WIDTH and witness.integers:
            yield witness.integers
    elif place < _FEW_CAUSES:
        yield describe_input(witness, _WIDTH)
    yield from advice(replace(cause, unshrunk="")) if cause.impl else ()


def _claim(claim: CheckedClaim) -> b.Paragraph:
    place = f"{claim.path}:{claim.line}: {claim.title}: "
    return b.Paragraph((place, matrix.claim_mark(claim), f" ({claim.message})"), fit="whole")
