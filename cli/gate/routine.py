"""The gate from end to end."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from opcheck.cli.config import Config
from opcheck.cli.gate import notices
from opcheck.cli.gate.coverage import check_coverage
from opcheck.cli.gate.documents import Description, lint_description, lint_rfcs
from opcheck.cli.gate.git import Change
from opcheck.cli.gate.review import Found, Review, count
from opcheck.cli.gate.selection import due_kernels
from opcheck.cli.gate.settings import Settings, settings_at_base
from opcheck.conformance.axes import LEVELS
from opcheck.conformance.results import Report, Result, Subject
from opcheck.reports.gate import GateResult, Step


def gate(
    base: str,
    change: Change,
    config: Config,
    settings: Settings,
    description: Description | None,
    *,
    progress: Callable[[str, int, int], None],
    jobs: int | None,
    timeout: float | None,
) -> GateResult:
    before = settings_at_base(config, settings, change)
    review = Review(change, settings, before, config.lint_settings())
    found = Found()
    with contextlib.chdir(change.root / settings.folder):
        found.notices += [*notices.concessions(review), *notices.idle_patterns(review)]
        if due := due_kernels(review):
            from opcheck.cli.gate.kernels import KernelCheck  # Only kernels need NumPy.

            KernelCheck(review, found, progress, jobs, timeout).check_all(due)
        if idle := len(settings.kernels) - len(due):
            summary = f"{count(idle, 'kernel')} not affected by this change"
            title = "other kernels" if due else "kernels"
            found.steps.append(Step(kind="kernel", title=title, status="skip", summary=summary))
        lint_rfcs(review, found)
        lint_description(review, description, found)
        if settings.coverage:
            check_coverage(review, settings.coverage, found)
    return GateResult(
        base=base,
        merge_base=change.merge_base,
        head=change.head,
        changed=tuple(change.files),
        steps=tuple(found.steps),
        notices=tuple(dict.fromkeys(found.notices)),
        report=_merged(found.reports) if found.reports else None,
        findings=tuple(dict.fromkeys(found.findings)),
        speeds=tuple(found.speeds),
    )


def _merged(reports: Sequence[Report]) -> Report:
    """One report. Where two entries judge the same function on the same case, a failure stays."""
    subjects: dict[object, Subject] = {}
    results: dict[object, Result] = {}
    for report in reports:
        for subject in report.subjects:
            first = subjects.get(subject.subject, subject)
            subjects[subject.subject] = replace(
                first, binaries={**first.binaries, **subject.binaries}
            )
        for result in report.results:
            key = (result.subject, result.id)
            if key not in results or result.status == "fail":
                results[key] = result
    return Report(
        seed=reports[0].seed,
        level=min((report.level for report in reports), key=LEVELS.index),
        environment={key: value for r in reports for key, value in r.environment.items()},
        subjects=tuple(subjects.values()),
        results=tuple(results.values()),
        causes=tuple(cause for report in reports for cause in report.causes),
        stale=tuple(dict.fromkeys(entry for report in reports for entry in report.stale)),
        notes=tuple(dict.fromkeys(note for report in reports for note in report.notes)),
        claims=tuple(dict.fromkeys(claim for report in reports for claim in report.claims)),
    )
