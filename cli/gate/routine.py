"""The gate from end to end."""

import contextlib
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from opcheck import rfc_lint
from opcheck.cli.config import Config
from opcheck.cli.gate.checkout import checkout_first
from opcheck.cli.gate.git import Change
from opcheck.cli.gate.kernels.build import pip_into
from opcheck.cli.gate.loosening.settings import concessions, idle_patterns
from opcheck.cli.gate.review import Found, Review
from opcheck.cli.gate.selection.affected import affected_kernels, changed_code
from opcheck.cli.gate.selection.designs import design_kernels
from opcheck.cli.gate.selection.submodules import check_submodules
from opcheck.cli.gate.settings import Settings, settings_at_base
from opcheck.cli.gate.steps.coverage import check_coverage
from opcheck.cli.gate.steps.documents import Description, lint_description, lint_rfcs
from opcheck.conformance.model import LEVELS, Report, Result, Subject, gravest_first
from opcheck.reports.blocks import plural
from opcheck.reports.gate_result import GateResult, Step


@contextlib.contextmanager
def with_files(change: Change) -> Iterator[tuple[Change, Mapping[str, str]]]:
    """The change with its head on disk, and the variables for its builds.

    A commit that is not the working tree is copied, and nothing of it is installed for good.
    """
    if change.is_working_tree:
        yield change, {}
        return
    with tempfile.TemporaryDirectory(prefix="opcheck-head-", ignore_cleanup_errors=True) as scratch:
        root, site = Path(scratch).resolve() / "tree", Path(scratch).resolve() / "site"
        site.mkdir()
        sys.path.insert(0, str(site))
        try:
            yield change.copied_to(root), pip_into(site)
        finally:
            sys.path.remove(str(site))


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
    strict: bool,
    build_environ: Mapping[str, str],
) -> GateResult:
    before = settings_at_base(config, settings, change)
    review = Review(change, settings, before, config.lint_settings(), build_environ)
    found = Found()
    with (
        contextlib.chdir(change.root / settings.folder),
        checkout_first(review, review.needs_of_specs),
    ):
        found.loosenings += concessions(review)
        found.notices += idle_patterns(review)
        check_submodules(review, found)
        due = affected_kernels(review)
        preset = None
        if settings.preset:
            from opcheck.cli.gate.presets.paddle.preset import PaddlePreset

            preset = PaddlePreset(review, settings.preset, found)
            due = preset.affected(due)
        idle = sum(all(item.kernel is not kernel for item in due) for kernel in settings.kernels)
        due += design_kernels(review, due, found)
        removed = [
            old for old, new in review.pairs if old and not new and any(changed_code(review, old))
        ]
        if due or removed:
            # Only kernels need NumPy.
            from opcheck.cli.gate.kernels.check import KernelCheck
            from opcheck.cli.gate.kernels.judging import RunOptions

            answer = rfc_lint.precision_answer(description.text) if description else None
            options = RunOptions(progress, jobs, timeout)
            KernelCheck(review, found, options, answer, preset).check_all(due, removed)
        if preset:
            preset.conclude()
        if idle:
            summary = f"{plural(idle, 'kernel')} not affected by this change"
            title = "other kernels" if due else "kernels"
            found.steps.append(Step(kind="kernel", title=title, status="skip", summary=summary))
        lint_rfcs(review, found)
        lint_description(review, description, base, found)
        if settings.coverage:
            check_coverage(review, settings.coverage, found)
    return GateResult(
        base=base,
        merge_base=change.merge_base,
        head=change.head,
        changed=tuple(change.files),
        steps=tuple(found.steps),
        notices=tuple(dict.fromkeys([*found.loosenings, *found.notices])),
        loosenings=tuple(dict.fromkeys(found.loosenings)),
        unchecked=tuple(found.unchecked),
        strict=strict or settings.strict or before.strict,
        folder=settings.folder,
        report=_merged(found.reports) if found.reports else None,
        findings=tuple(dict.fromkeys(found.findings)),
        speeds=tuple(found.speeds),
        numbers=tuple(found.numbers),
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
        causes=gravest_first(cause for report in reports for cause in report.causes),
        coverage=reports[0].coverage.with_more(report.coverage for report in reports[1:]),
        stale=tuple(dict.fromkeys(entry for report in reports for entry in report.stale)),
        notes=tuple(dict.fromkeys(note for report in reports for note in report.notes)),
        layers=tuple(layer for report in reports for layer in report.layers),
        layer_caveats=tuple(dict.fromkeys(x for report in reports for x in report.layer_caveats)),
        claims=tuple(dict.fromkeys(claim for report in reports for claim in report.claims)),
    )
