"""A comparison of two runs as a document."""

from opcheck.reports import blocks as b
from opcheck.reports.comparison import KINDS, Change, Comparison, Kind
from opcheck.reports.views.matrix import title

_WORDS: dict[Kind, tuple[str, b.Tone]] = {
    "broke": ("broke", "bad"),
    "stopped": ("stopped running", "bad"),
    "less_accurate": ("lost accuracy", "warning"),
    "mended": ("mended", "good"),
    "started": ("began to run", "good"),
    "more_accurate": ("gained accuracy", "good"),
}


def _fold(change: Change) -> b.Fold:
    word, tone = _WORDS[change.kind]
    subject = title(change)
    count = f" in {b.plural(len(change.cases), 'case')}"
    return b.Fold(
        (b.Mark(word, tone), " ", b.Strong(subject), " ", b.Code(change.what), count),
        [
            b.Paragraph(change.where, muted=True),
            b.Items([("before: ", b.Code(change.before)), ("now: ", b.Code(change.after))]),
            b.Listing(change.replay, "sh"),
        ],
        open=tone != "good",
        status="fail" if tone == "bad" else "pass",
    )


def document(comparison: Comparison, medium: b.Medium) -> b.Document:
    counts = [f"{n:,} {_WORDS[kind][0]}" for kind, n in comparison.summary.items() if n]
    notes: list[b.Line] = [
        (f"{name}: ", b.Code(old or "absent"), " → ", b.Code(new or "absent"))
        for name, (old, new) in comparison.environment.items()
    ]
    for count, side in ((comparison.only_old, "old"), (comparison.only_new, "new")):
        if count:
            notes.append(f"Not compared: {b.plural(count, 'case')} that only the {side} run has.")
    blocks: list[b.Block] = [b.Items(notes)]
    for kind in KINDS:
        if folds := [_fold(change) for change in comparison.changes if change.kind == kind]:
            blocks += [b.Heading(_WORDS[kind][0].capitalize()), *folds]
    return b.Document(
        title=comparison.title,
        verdict=b.Mark("PASS", "good") if comparison.ok else b.Mark("FAIL", "bad"),
        summary=f"{', '.join(counts) or 'no change'} ({b.plural(comparison.compared, 'case')})",
        blocks=[*blocks, b.BLANK] if medium == "terminal" else blocks,
    )
