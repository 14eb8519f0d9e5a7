"""Judges the head's code by the base's entry, spec and baseline, where the change alters those."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

from opcheck.cli.gate.checkout import own_packages
from opcheck.cli.gate.comparison.base_copy import BaseCopy, Incomparable
from opcheck.cli.gate.kernels.build import build
from opcheck.cli.gate.kernels.cells import gaps
from opcheck.cli.gate.kernels.judging import Judged, RunOptions, request_of, with_impl
from opcheck.cli.gate.loosening import spec as spec_changes
from opcheck.cli.gate.patterns import is_compiled
from opcheck.cli.gate.review import Found, Review
from opcheck.cli.gate.selection.affected import AffectedKernel, changed_code
from opcheck.cli.gate.settings import Kernel
from opcheck.conformance.engine import Request
from opcheck.conformance.model import Report, UsageError
from opcheck.conformance.operators import is_built_in
from opcheck.conformance.registry import load_specs
from opcheck.conformance.runner import run
from opcheck.conformance.workers import Impl, Imports, stop_all
from opcheck.reports import views
from opcheck.reports.blocks import plural
from opcheck.reports.gate_result import Step

_MOST_CAUSES = 3


@dataclass(frozen=True)
class _Run:
    request: Request
    report: Report
    outline: spec_changes.Outline | None


@dataclass(frozen=True)
class BaseRules:
    review: Review
    found: Found
    options: RunOptions
    copy: BaseCopy

    def check(self, due: AffectedKernel, judged: Judged) -> None:
        """For a kernel that passes by the head's rules."""
        before, kernel = due.before, due.kernel
        if before is None:
            return
        impl, is_retargeted = judged.request.impl, False
        if before.impl != kernel.impl and any(changed_code(self.review, before)):
            # The entry may have been pointed away from a function that is still in use.
            with contextlib.suppress(UsageError):
                impl, is_retargeted = self._impl(before), True
        if not (due.respecified or is_retargeted or before.demands != kernel.demands):
            return
        try:
            try:
                old = self._judge(before, impl, judged.request if due.respecified else None)
            except Incomparable:
                if not is_retargeted:
                    raise
                # It was renamed.
                old = self._judge(
                    before, judged.request.impl, judged.request if due.respecified else None
                )
        except Incomparable as problem:
            self._skip(before, problem)
            self.found.loosenings.append(
                f"The rules of {kernel.title} changed, and the base's could not be run: {problem}"
            )
            return
        self._record(before, old.report)
        self.found.loosenings += [
            f"This change narrows {kernel.title}: {what}."
            for what in _left_out(before, kernel, old.report)
        ]
        if old.outline is not None:
            looser = list(spec_changes.narrower(old.outline, spec_changes.outline(judged.request)))
            if before.demands == kernel.demands and not is_retargeted:
                looser += spec_changes.wider_bounds(old.report, judged.report)
            if is_built_in(old.request.specs[0]) and not is_built_in(judged.request.specs[0]):
                looser.insert(0, "it takes the place of opcheck's own")
            self.found.loosenings += [
                f"The spec of {kernel.op} asks less: {how}." for how in looser
            ]

    def check_removed(self, before: Kernel) -> None:
        """For an entry that is gone, though its code changed."""
        try:
            try:
                impl = self._impl(before)
            except UsageError as error:
                raise Incomparable("skip", str(error)) from None
            if before.build:
                folder = self.review.change.root / self.review.base.folder
                failure = build(
                    before.build, folder, before.build_timeout, self.review.build_environ
                )
                stop_all()
                if failure:
                    raise Incomparable("skip", f"its build failed: {failure.how}", failure.log)
            elif any(map(is_compiled, changed_code(self.review, before)[0])):
                raise Incomparable("skip", "its compiled sources changed, and nothing builds them")
            self._record(before, self._judge(before, impl, None).report)
        except Incomparable as problem:
            self._skip(before, problem)

    def _impl(self, before: Kernel) -> Impl | None:
        """The head's version of the function that the base's entry names."""
        folder = self.review.change.root / self.review.base.folder
        with contextlib.chdir(folder if folder.is_dir() else "."):
            return Impl.of(before.impl) if before.impl else None

    def _judge(self, before: Kernel, impl: Impl | None, to_outline: Request | None) -> _Run:
        review, baseline = self.review, self.review.base_baseline
        head = Imports.here()  # The kernel's. Specs and their references import the base's.
        try:
            with _imports_of_base(review, self.copy, before).instead_of_the_heads():
                specs = load_specs(self.copy.tree.root / file for file in review.base.specs)
                request = with_impl(request_of(before, specs, review.base, self.options), impl)
                request = replace(request, imports=head, fail_fast=False)
                marks = baseline.review if baseline else None
                report = run(request, progress=self.options.progress, review=marks)
                outline = spec_changes.outline(to_outline, request.specs[0]) if to_outline else None
                return _Run(request, report, outline)
        except UsageError as error:
            raise Incomparable("skip", str(error)) from None

    def _skip(self, before: Kernel, problem: Incomparable) -> None:
        step = Step(kind="rules", title=_title(before), status="skip", summary=str(problem))
        self.found.steps.append(replace(step, log=problem.log))

    def _record(self, before: Kernel, report: Report) -> None:
        missing = gaps(before.listed, report.results)
        if not missing and not any(result.measured for result in report.results):
            missing = ["nothing was checked"]
        causes = [
            f"{c.symptom}: {c.witness.message.removeprefix(f'{c.fault.target}: ')}"
            for c in report.causes
            if not c.known
        ]
        step = Step(
            kind="rules", title=_title(before), status="pass", summary=views.counts_line(report)
        )
        if report.failures or missing:
            step = replace(step, status="review", lines=(*causes[:_MOST_CAUSES], *missing))
            how = (
                f"fails {plural(len(report.failures), 'case')}"
                if report.failures
                else "falls short"
            )
            self.found.loosenings.append(f"By the base's rules, {before.title} {how}.")
        self.found.steps.append(step)


def _left_out(before: Kernel, kernel: Kernel, old: Report) -> Iterator[str]:
    """A first list asks less only if it lacks something that the backend could have run."""
    obstacles = old.subjects[0].obstacles
    tried = [r for r in old.results if r.status != "unsupported" or r.message not in obstacles]
    for axis, listed in kernel.listed.items():
        values = dict.fromkeys(getattr(result, axis.removesuffix("s")) for result in tried)
        if axis not in before.listed and (lost := [x for x in values if x not in listed]):
            yield f"`{axis}` lists only {', '.join(listed)}, and leaves out {', '.join(lost)}"


def _title(before: Kernel) -> str:
    return f"{before.title} by the base's rules"


def _imports_of_base(review: Review, copy: BaseCopy, before: Kernel) -> Imports:
    needs = (
        review.needs_of_formula(before) if before.formula else review.graph.needs(review.base.specs)
    )
    first = own_packages(review, needs, before).values()
    return Imports(copy.folder, (*map(str, first), *sys.path), copy.tree)
