"""The gate's result as a document."""

import posixpath
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from opcheck.conformance.model import Report, SpeedRatio
from opcheck.reports import blocks as b
from opcheck.reports.gate_result import GateResult, Step
from opcheck.reports.views import located, run_comment, run_page, run_parts, run_terminal, run_tests
from opcheck.reports.views.bench import duration
from opcheck.reports.views.matrix import without_unavailable

_STEPS: dict[str, b.Mark] = {
    "pass": b.Mark("pass", "good"),
    "fail": b.Mark("FAIL", "bad"),
    "error": b.Mark("ERROR", "bad"),
    "review": b.Mark("REVIEW", "warning"),
    "skip": b.Mark("skipped", "muted"),
}
_VERDICTS: dict[str, b.Tone] = {"PASS": "good", "REVIEW": "warning"}
_NO_RUN = Report(seed=0, level="")
_SPEEDS: dict[str, b.Tone] = {"ok": "good", "unclear": "warning", "slower": "bad"}


def document(result: GateResult, medium: b.Medium) -> b.Document:
    views: dict[b.Medium, Callable[[GateResult], Iterable[b.Block]]] = {
        "terminal": _terminal,
        "comment": _comment,
        "page": _page,
        "tests": _tests,
        "annotations": lambda result: [_annotations(result)],
    }
    return b.Document(
        title="" if medium == "terminal" else "opcheck gate",
        verdict=b.Mark(result.verdict, _VERDICTS[result.verdict] if result.ok else "bad"),
        summary=result.summary,
        blocks=list(views[medium](result)),
    )


def _annotations(result: GateResult) -> b.Annotations:
    """Hosts count paths from the repository's root, and a description is no file of it."""
    found = located.of_gate(result)
    findings, failures, warnings = [], [*found.failures], [*found.warnings]
    for finding in found.findings:
        if finding.rule.startswith("pr-"):
            text = f"PR description, line {finding.line}: {finding.message} [{finding.rule}]"
            (failures if finding.severity == "error" else warnings).append(text)
        elif finding.rule == "kernel-wrong":
            path = posixpath.normpath(posixpath.join(result.folder, finding.path))
            findings.append(replace(finding, path=path))
        else:
            findings.append(finding)
    if result.strict:
        failures += result.loosenings
        warnings = [text for text in warnings if text not in result.loosenings]
    return replace(found, findings=findings, failures=failures, warnings=warnings)


def _comment(result: GateResult) -> list[b.Block]:
    """A reviewer has no use for the builds that went well, or for the devices that CI lacks."""
    run = without_unavailable(result.report or _NO_RUN)
    steps = tuple(step for step in result.steps if (step.kind, step.status) != ("build", "pass"))
    result = replace(result, steps=steps)
    return [
        *_opening(result),
        *run_parts.remarks(run),
        *_step_folds(result, failed=True),
        *run_comment.failures(run),
        *_findings(result),
        *run_parts.claims(run),
        *_speeds(result),
        *_step_folds(result, failed=False),
        *_changed(result),
        *run_comment.details(run),
    ]


def _page(result: GateResult) -> list[b.Block]:
    return [
        b.Heading("Steps"),
        *_opening(result),
        *_step_folds(result, failed=True),
        *_findings(result),
        *_speeds(result),
        *_step_folds(result, failed=False),
        *(run_page.sections(result.report) if result.report else ()),
        b.Heading("About this change"),
        *_changed(result),
        *run_parts.environment((result.report or _NO_RUN).environment),
    ]


def _tests(result: GateResult) -> list[b.Suite]:
    """A test for each step and each error, and then the kernels' own."""
    outcomes: dict[str, b.TestOutcome] = {
        "fail": "failure",
        "error": "error",
        "skip": "skipped",
        "review": "skipped",
    }
    tests = [
        b.TestCase(
            s.title,
            outcomes.get(s.status),
            s.summary,
            "\n".join([*s.lines, s.log]).strip(),
            f"gate.{s.kind}",
        )
        for s in result.steps
    ]
    tests += [
        b.TestCase(f"{f.path}:{f.line}:{f.column}", "failure", f.message, b.finding_line(f), f.rule)
        for f in result.findings
        if f.severity == "error"
    ]
    if result.loosenings:
        outcome: b.TestOutcome = "failure" if result.strict else "skipped"
        tests.append(b.TestCase("loosening", outcome, result.summary, "\n".join(result.loosenings)))
    # Readers take a file with no test in it for a broken job.
    tests = tests or [b.TestCase("gate", "skipped", result.summary)]
    facts = {"base": result.base, "merge_base": result.merge_base, "head": result.head}
    facts |= {f"notice {n}": notice for n, notice in enumerate(result.notices, 1)}
    return [b.Suite("gate", tests, facts), *run_tests.suites(result.report or _NO_RUN)]


def _terminal(result: GateResult) -> Iterator[b.Block]:
    """The details first. Lines are left whole, so that paths, hashes and commands can be copied."""
    line = partial(b.Paragraph, fit="whole")
    yield from run_terminal.blocks(result.report or _NO_RUN)
    # The claims stand in the report already.
    if findings := [f for f in result.findings if f.rule != "claim-broken"]:
        yield from [*(line(b.finding_line(finding)) for finding in findings), b.BLANK]
    for step in result.steps:
        word = {"pass": "ok", "skip": "skip"}.get(step.status, step.status.upper())
        yield line(
            (replace(_STEPS[step.status], text=f"{word:5} "), f"{step.title}: {step.summary}")
        )
        yield from (line(text, muted=not step.failed, indent=8) for text in step.lines)
        yield from (line(f"| {row.expandtabs()}", indent=8) for row in step.log.splitlines())
        for speed in result.speeds:
            if step.kind == "speed" and step.title.endswith(f" {speed.kernel}"):
                times = f"{duration(speed.base_seconds)} to {duration(speed.head_seconds)}"
                ratio = f"{speed.ratio:.2f} ({speed.low:.2f} to {speed.high:.2f})"
                status = b.Mark(speed.status, _SPEEDS[speed.status])
                yield line((f"{speed.workload}: {times}, {ratio}, ", status), indent=8)
    for notice in result.notices:
        yield line(
            (b.Mark("LOOSER " if notice in result.loosenings else "NOTE  ", "warning"), notice)
        )
    yield b.BLANK


def _opening(result: GateResult) -> list[b.Block]:
    """What a reviewer must see without unfolding anything."""
    notices: list[b.Line] = [
        (b.Mark("Asks less" if text in result.loosenings else "Notice", "warning"), " ", text)
        for text in result.notices
    ]
    steps = sorted(result.steps, key=lambda step: not step.failed)
    rows: list[list[b.Line]] = [[_STEPS[s.status], s.title, s.summary] for s in steps]
    return [b.Items(notices), b.Table(["", "step", "result"], rows)]


def _step_folds(result: GateResult, *, failed: bool) -> list[b.Block]:
    return [_step(s) for s in result.steps if s.failed == failed and (s.lines or s.log)]


def _step(step: Step) -> b.Fold:
    inner: list[b.Block] = [b.Items(step.lines), *([b.Listing(step.log)] if step.log else [])]
    return b.Fold((_STEPS[step.status], " ", step.title), inner, open=step.failed)


def _findings(result: GateResult) -> list[b.Block]:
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


def _speeds(result: GateResult) -> list[b.Block]:
    head = ["", "kernel", "workload", "time against the base", "confidence interval", "limit"]
    table = b.Table(head, [_speed(speed) for speed in result.speeds])
    return [b.Fold("Speed", [table], open=True)] if result.speeds else []


def _changed(result: GateResult) -> list[b.Block]:
    commits = ("From ", b.Code(result.merge_base[:12]), " to ", b.Code(result.head[:12]))
    files = b.Items([b.Code(path) for path in result.changed])
    return [
        b.Fold(f"{b.plural(len(result.changed), 'file')} changed", [b.Paragraph(commits), files])
    ]
