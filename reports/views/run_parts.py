"""A run in the parts that a comment and a page share."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from opcheck.conformance.model import Cause, Report, Result, Subject, advice, resolution_text
from opcheck.reports import blocks as b
from opcheck.reports.views import matrix
from opcheck.reports.views.matrix import Tally, describe_input, group_by, number, tally

_WORDS = {"fail": "FAIL"}
_MOST_RESOLUTIONS = 24


def status_mark(status: str) -> b.Mark:
    return b.Mark(_WORDS.get(status, status), b.TONES[status])


def remarks(report: Report) -> list[b.Block]:
    stale: list[b.Line] = [
        (b.Mark("No longer fails", "warning"), ", so its baseline entry can go: ", b.Code(entry))
        for entry in report.stale
    ]
    lines = [*(b.Mark(gap, "bad") for gap in report.unchecked), *stale, *report.notes]
    return [b.Items(lines)] if lines else []


def resolutions(report: Report) -> list[b.Block]:
    """The coarsest first."""
    outputs = sorted(report.coverage.outputs, key=lambda one: -(one.resolution or 0))
    rows: list[list[b.Line]] = [
        [b.Code(f"{x.op} · {x.impl or x.backend}"), x.dtype, b.Code(x.what), resolution_text(x)]
        for x in outputs[:_MOST_RESOLUTIONS]
    ]
    table = b.Table(["of", "dtype", "result", "resolution"], rows)
    summary = "The least relative error that would have been noticed on ordinary input"
    summary += f": the coarsest {len(rows)} of {len(outputs):,}" * (len(rows) < len(outputs))
    return [b.Fold(summary, [table], open=bool(report.coverage.lost))] if rows else []


def claims(report: Report) -> list[b.Block]:
    rows: list[list[b.Line]] = [
        [
            matrix.claim_mark(claim),
            b.Code(f"{claim.path}:{claim.line}"),
            claim.title,
            claim.impl or claim.backend,
            claim.message,
        ]
        for claim in sorted(report.claims, key=lambda c: list(matrix.CLAIM_TONES).index(c.status))
    ]
    counts = Counter(matrix.CLAIM_WORDS[claim.status] for claim in report.claims)
    summary = f"The RFC's claims: {', '.join(f'{n} {word}' for word, n in counts.items())}"
    table = b.Table(["", "where", "claim", "of", "evidence"], rows)
    return [b.Fold(summary, [table], open=bool(report.broken_claims))] if rows else []


def cause_folds(
    report: Report,
    *,
    known: bool,
    scripts: bool = True,
    picture: Callable[[Cause], list[b.Block]] = lambda _: [],
) -> list[b.Fold]:
    causes = [cause for cause in matrix.causes(report) if cause.known == known]
    return [
        _cause(report, cause, scripts, cause is causes[0] and not known, picture(cause))
        for cause in causes
    ]


def _cause(
    report: Report, cause: Cause, with_script: bool, is_open: bool, picture: Sequence[b.Block]
) -> b.Fold:
    status = "known" if cause.known else "fail"
    inner: list[b.Block] = [
        b.Items([("also ", b.Code(symptom)) for symptom in cause.also]),
        b.Paragraph(("Input: ", b.Code(describe_input(cause.witness)))),
        b.Paragraph(("Result: ", b.Code(cause.witness.message))),
        *(b.Paragraph(("At: ", b.Code(where))) for where in matrix.design_place(report, cause)),
        b.Items([b.Code(line) for line in advice(cause)]),
        *picture,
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
        f" in {b.plural(len(cause.cases), 'case')}{shared} ",
        b.Mark(cause.severity, "muted"),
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
        matrix.table(subject, results, _cell),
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
