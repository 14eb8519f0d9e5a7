"""The gate's step for coverage: how many of the changed lines the project's tests ran."""

import os
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from opcheck.cli.gate.patterns import HEADERS, is_compiled, matching
from opcheck.cli.gate.review import Found, Review, some
from opcheck.cli.gate.settings import Coverage
from opcheck.cli.output import InputError
from opcheck.reports.blocks import plural
from opcheck.reports.gate_result import Step, StepStatus
from opcheck.rfc_lint import Finding, Severity

_COMMENTS = (b"#", b"//", b"/*", b"* ", b"*/")


def check_coverage(review: Review, settings: Coverage, found: Found) -> None:
    def conclude(status: StepStatus, summary: str, *lines: str) -> None:
        found.steps.append(
            Step(kind="coverage", title="coverage", status=status, summary=summary, lines=lines)
        )

    if not review.change.is_working_tree:
        conclude("skip", "the reports measure the working tree, and another state is judged")
        found.notices.append("Coverage is unchecked, since the working tree is not what is judged.")
        return
    try:
        changed = _changed_code(review, settings)
    except InputError as error:
        conclude("error", error.message)
        return
    if not changed:
        conclude("skip", "no line of Python or C++ changed")
        return
    # A file that the tests never loaded is in no report, and must not pass for that.
    expected = settings.paths or [path for kernel in review.head.kernels for path in kernel.sources]
    counted: dict[str, set[int]] = {}
    missed: dict[str, set[int]] = {}
    absent, ignored = [], []
    try:
        readers = [_reader(review.local(report)) for report in settings.reports]
        for path, lines in changed.items():
            measured, covered = _measure(readers, path)
            if not measured and matching(expected, [path]) and not path.lower().endswith(HEADERS):
                measured = _code_lines(review.change.root / path)
                absent.append(path)
            elif not measured:
                ignored.append(path)
            counted[path], missed[path] = lines & measured, (lines & measured) - covered
    except InputError as error:
        conclude("error", error.message)
        return
    details = [f"In no report, so counted as not run: {some(absent, 10)}"] * bool(absent)
    details += [f"In no report, and not counted: {some(ignored, 10)}"] * bool(ignored)
    total = sum(map(len, counted.values()))
    if not total:
        conclude("skip", "the reports measure none of the changed lines", *details)
        return
    run = total - sum(map(len, missed.values()))
    enough = 100 * run >= settings.minimum * total
    percent = 1000 * run // total / 10  # Rounded down, so that 89.99 does not read as 90.
    share = f"{percent:g}%, minimum {settings.minimum:g}%"
    summary = f"{run} of {plural(total, 'changed line')} covered ({share})"
    conclude("pass" if enough else "fail", summary, *details)
    for path, lines in missed.items():
        found.findings += _findings(path, lines, "warning" if enough else "error")
    newest = max(os.path.getmtime(review.local(report)) for report in settings.reports)
    if later := [p for p in counted if counted[p] and os.path.getmtime(review.local(p)) > newest]:
        found.notices.append(f"The coverage reports are older than {some(later)}.")


def _changed_code(review: Review, settings: Coverage) -> dict[str, set[int]]:
    change = review.change
    sources = [p for p in change.files if p.endswith(".py") or is_compiled(p)]
    sources = matching(settings.paths or ["."], sources)
    excluded = set(matching(settings.exclude, sources))
    kept = (p for p in sources if p not in excluded and (change.root / p).is_file())
    return {path: lines for path in kept if (lines := change.lines(path))}


def _reader(report: str) -> Any:
    """diff-cover's reader of one report. Its paths count from the working directory."""
    from diff_cover.git_path import GitPathTool
    from diff_cover.violationsreporters import violations_reporter as readers

    GitPathTool.set_cwd(os.getcwd())
    try:
        data = Path(report).read_bytes()
        if b"end_of_record" in data:
            lcov = readers.LcovCoverageReporter
            return lcov([lcov.parse(report)])
        tree = ElementTree.fromstring(data)
    except OSError as error:
        remedy = "Run the tests with coverage before the gate"
        raise InputError(f"cannot read {report}: {error.strerror}. {remedy}") from None
    except (ValueError, LookupError, ElementTree.ParseError) as error:
        raise InputError(f"{report} is neither Cobertura XML nor LCOV: {error}".strip()) from None
    if tree.tag != "coverage":
        raise InputError(f"{report} is not Cobertura XML: it opens with <{tree.tag}>")
    return readers.XmlCoverageReporter([tree])


def _measure(readers: Sequence[Any], path: str) -> tuple[set[int], set[int]]:
    """The lines that any report measures, and those that any report saw run."""
    measured: set[int] = set()
    covered: set[int] = set()
    for reader in readers:
        try:
            lines = set(reader.measured_lines(path))
            covered |= lines - {violation.line for violation in reader.violations(path)}
        except (TypeError, ValueError) as error:
            raise InputError(f"a coverage report is damaged at {path}: {error}") from None
        measured |= lines
    return measured, covered


def _code_lines(file: Path) -> set[int]:
    lines = (line.strip() for line in file.read_bytes().split(b"\n"))
    return {n for n, line in enumerate(lines, 1) if line and not line.startswith(_COMMENTS)}


def _findings(path: str, lines: set[int], severity: Severity) -> Iterator[Finding]:
    for _, stretch in groupby(enumerate(sorted(lines)), key=lambda pair: pair[1] - pair[0]):
        first, *rest = (line for _, line in stretch)
        what = f"the changed lines {first}-{rest[-1]}" if rest else "this changed line"
        yield Finding(path, first, 1, "line-uncovered", severity, f"no test runs {what}")
