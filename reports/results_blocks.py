"""A run in the parts that its Markdown and its page share."""

from collections import Counter
from collections.abc import Mapping, Sequence

from opcheck.conformance.axes import CHECKS
from opcheck.conformance.results import Cause, Report, Result, Subject
from opcheck.reports import blocks as b
from opcheck.reports import matrix
from opcheck.reports.matrix import Tally, group_by, number, tally
from opcheck.reports.results_text import describe_input

_WORDS = {"fail": "FAIL"}
_CLAIM_TONES: dict[str, b.Tone] = {"broken": "bad", "unchecked": "muted", "met": "good"}


def document(report: Report, blocks: Sequence[b.Block]) -> b.Document:
    ops = list(dict.fromkeys(result.op for result in report.results))
    named = ", ".join(ops) if 0 < len(ops) <= 4 else b.plural(len(ops), "operator")
    return b.Document(
        title=f"opcheck run: {named}",
        verdict=b.Mark(matrix.verdict(report), "good" if report.ok else "bad"),
        summary=f"{matrix.counts_line(report)} (level {report.level}, seed {report.seed})",
        blocks=blocks,
    )


def status_mark(status: str) -> b.Mark:
    return b.Mark(_WORDS.get(status, status), b.TONES[status])


def remarks(report: Report) -> list[b.Block]:
    stale: list[b.Line] = [
        (b.Mark("No longer fails", "warning"), ", so its baseline entry can go: ", b.Code(entry))
        for entry in report.stale
    ]
    return [b.Items([*stale, *report.notes])] if stale or report.notes else []


def claims(report: Report) -> list[b.Block]:
    rows: list[list[b.Line]] = [
        [
            b.Mark(matrix.CLAIM_WORDS[claim.status], _CLAIM_TONES[claim.status]),
            b.Code(f"{claim.path}:{claim.line}"),
            claim.title,
            claim.impl or claim.backend,
            claim.message,
        ]
        for claim in sorted(report.claims, key=lambda c: list(_CLAIM_TONES).index(c.status))
    ]
    counts = Counter(matrix.CLAIM_WORDS[claim.status] for claim in report.claims)
    summary = f"The RFC's claims: {', '.join(f'{n} {word}' for word, n in counts.items())}"
    table = b.Table(["", "where", "claim", "of", "evidence"], rows)
    return [b.Fold(summary, [table], open=bool(report.broken_claims))] if rows else []


def cause_folds(report: Report, *, known: bool, scripts: bool = True) -> list[b.Fold]:
    causes = [cause for cause in matrix.causes(report) if cause.known == known]
    return [_cause(report, cause, scripts, cause is causes[0] and not known) for cause in causes]


def _cause(report: Report, cause: Cause, with_script: bool, is_open: bool) -> b.Fold:
    status = "known" if cause.known else "fail"
    inner: list[b.Block] = [
        b.Items([("also ", b.Code(symptom)) for symptom in cause.also]),
        b.Paragraph(("Input: ", b.Code(describe_input(cause.witness)))),
        b.Paragraph(("Result: ", b.Code(cause.witness.message))),
        b.Listing(matrix.replay_command(report, cause), "sh"),
    ]
    if with_script and cause.witness.script:
        script = b.Listing(cause.witness.script, "python")
        inner.append(b.Fold("Stand-alone reproduction", [script]))
    shared = f": {cause.description}" if cause.description else ""
    summary = (
        status_mark(status),
        " ",
        b.Strong(matrix.title(cause)),
        " ",
        b.Code(cause.symptom),
        f" in {b.plural(len(cause.cases), 'case')}{shared}",
    )
    return b.Fold(summary, inner, open=is_open, status=status)


def overview(report: Report) -> b.Table:
    """One row for each subject on which something ran, the failing ones first."""
    rows = [(s, tally(results)) for s, results in matrix.subjects(report)]
    return b.Table(
        ["", "operator", "worst error / bound", "pass", "fail", "known", "did not run"],
        [
            [
                status_mark(total.status),
                b.Code(matrix.title(subject)),
                "" if total.error is None else f"{_against_bound(total)} {subject.unit}",
                *(f"{total.counts[status]:,}" for status in ("pass", "fail", "known")),
                matrix.not_run(total),
            ]
            for subject, total in sorted(rows, key=lambda row: row[1].status != "fail")
            if total.ran
        ],
    )


def absent(report: Report) -> list[b.Block]:
    """The subjects on which nothing ran, by backend."""
    idle = [results[0] for _, results in matrix.subjects(report) if not tally(results).ran]
    lines: list[b.Line] = [
        (status_mark(status), f" on {backend}: {', '.join(result.op for result in results)}")
        for (status, backend), results in group_by(idle, lambda r: (r.status, r.backend)).items()
    ]
    return [b.Items(lines)] if lines else []


def subject_details(subject: Subject, results: Sequence[Result]) -> list[b.Block]:
    """The cells of one subject, how they were measured, and what was left out."""
    checks = [check for check in CHECKS if any(result.check == check for result in results)]
    beside = subject.backend != "torch" or subject.impl is not None
    rows: list[list[b.Line]] = []
    for key, members in matrix.rows(results).items():
        cells = group_by(members, lambda result: result.check)
        lines = [_cell(tally(cells[c]), c, beside) if c in cells else "" for c in checks]
        rows.append([*key, *lines, matrix.spans(tally(members).ranks)])
    notes: list[b.Line] = [
        (status_mark(status), f" ({count:,}): ", b.Code(reason))
        for status, count, reason in matrix.left_out(results)
    ]
    notes += [
        ("Loaded ", b.Code(path), " with SHA-256 ", b.Code(digest))
        for path, digest in subject.binaries.items()
    ]
    return [
        b.Paragraph(_method(subject, results), muted=True),
        b.Table(["dtype", "device", "mode", *checks, "ranks"], rows),
        b.Items(notes),
    ]


def _method(subject: Subject, results: Sequence[Result]) -> str:
    static = subject.static and any(result.ran and result.mode == "static" for result in results)
    parts = [
        subject.version,
        subject.bounds and f"{subject.bounds} bounds",
        subject.unit and f"worst error / bound in {subject.unit}",
        f"static is {subject.static}" if static else "",
    ]
    return "; ".join(filter(None, parts))


def _against_bound(cell: Tally) -> str:
    return f"{number(cell.error)} / {number(cell.bound)}"


def _cell(cell: Tally, check: str, beside: bool) -> b.Line:
    words = []
    if cell.status in ("fail", "known"):
        words.append(f"{cell.counts[cell.status]} of {cell.ran}")
    if cell.error is not None and check != "invalid":
        second = cell.torch_error if beside else None
        words.append(
            _against_bound(cell) + ("" if second is None else f" (torch {number(second)})")
        )
    return status_mark(cell.status), f" {', '.join(words)}".rstrip()


def environment(values: Mapping[str, str]) -> list[b.Block]:
    rows: list[list[b.Line]] = [[name, b.Code(value)] for name, value in values.items()]
    return [b.Fold("Environment", [b.Table(["name", "value"], rows)])] if rows else []
