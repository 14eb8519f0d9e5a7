"""The gate's result in the parts that its Markdown and its page share."""

from collections.abc import Sequence

from opcheck.reports import blocks as b
from opcheck.reports.gate import GateResult, SpeedRatio, Step

_STEPS: dict[str, b.Mark] = {
    "pass": b.Mark("pass", "good"),
    "fail": b.Mark("FAIL", "bad"),
    "error": b.Mark("ERROR", "bad"),
    "skip": b.Mark("skipped", "muted"),
}
_SPEEDS: dict[str, b.Tone] = {"ok": "good", "unclear": "warning", "slower": "bad"}


def document(result: GateResult, blocks: Sequence[b.Block]) -> b.Document:
    return b.Document(
        title="opcheck gate",
        verdict=b.Mark(result.verdict, "good" if result.ok else "bad"),
        summary=result.summary,
        blocks=blocks,
    )


def opening(result: GateResult) -> list[b.Block]:
    """What a reviewer must see without unfolding anything."""
    notices: list[b.Line] = [(b.Mark("Notice", "warning"), " ", text) for text in result.notices]
    steps = sorted(result.steps, key=lambda step: not step.failed)
    rows: list[list[b.Line]] = [[_STEPS[s.status], s.title, s.summary] for s in steps]
    return [b.Items(notices), b.Table(["", "step", "result"], rows)]


def step_folds(result: GateResult, *, failed: bool) -> list[b.Block]:
    return [_step(s) for s in result.steps if s.failed == failed and (s.lines or s.log)]


def _step(step: Step) -> b.Fold:
    inner: list[b.Block] = [b.Items(step.lines), *([b.Listing(step.log)] if step.log else [])]
    return b.Fold((_STEPS[step.status], " ", step.title), inner, open=step.failed)


def findings(result: GateResult) -> list[b.Block]:
    rows: list[list[b.Line]] = [
        [
            b.Mark(finding.severity, "bad" if finding.severity == "error" else "warning"),
            b.Code(f"{finding.path}:{finding.line}"),
            finding.message,
            finding.rule,
        ]
        for finding in sorted(result.findings, key=lambda finding: finding.severity != "error")
    ]
    table = b.Table(["", "where", "what", "rule"], rows)
    return [b.Fold(b.plural(len(rows), "finding"), [table], open=True)] if rows else []


def _speed(speed: SpeedRatio) -> list[b.Line]:
    def change(ratio: float) -> str:
        return f"{ratio - 1:+.1%}"

    return [
        b.Mark(speed.status, _SPEEDS[speed.status]),
        b.Code(speed.kernel),
        speed.workload,
        b.Ratio(change(speed.ratio), 1 / speed.ratio if speed.ratio else 0.0),
        f"{change(speed.low)} to {change(speed.high)}",
        change(speed.limit),
    ]


def speeds(result: GateResult) -> list[b.Block]:
    head = ["", "kernel", "workload", "time against the base", "confidence interval", "limit"]
    table = b.Table(head, [_speed(speed) for speed in result.speeds])
    return [b.Fold("Speed", [table], open=True)] if result.speeds else []


def changed(result: GateResult) -> list[b.Block]:
    commits = ("From ", b.Code(result.merge_base[:12]), " to ", b.Code(result.head[:12]))
    files = b.Items([b.Code(path) for path in result.changed])
    return [
        b.Fold(f"{b.plural(len(result.changed), 'file')} changed", [b.Paragraph(commits), files])
    ]
