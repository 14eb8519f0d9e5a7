"""The gate's steps for kernels: the build, conformance, and the claims of the RFC."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opcheck import rfc_lint
from opcheck.cli.documents import read_document
from opcheck.cli.gate.checkout import checkout_of
from opcheck.cli.gate.claims import with_claims
from opcheck.cli.gate.comparison.base_copy import BaseCopy, Pair
from opcheck.cli.gate.comparison.numbers import check_numbers
from opcheck.cli.gate.comparison.speed import check_speed
from opcheck.cli.gate.kernels.build import build
from opcheck.cli.gate.kernels.cells import gaps
from opcheck.cli.gate.kernels.judging import Judged, RunOptions, request_of, with_impl
from opcheck.cli.gate.kernels.loaded import WrongCopy, loaded_code
from opcheck.cli.gate.loosening.base_rules import BaseRules
from opcheck.cli.gate.patterns import is_compiled, matching
from opcheck.cli.gate.presets import Preset
from opcheck.cli.gate.review import Found, Review, some
from opcheck.cli.gate.selection.affected import AffectedKernel
from opcheck.cli.gate.settings import Kernel
from opcheck.cli.output import InputError
from opcheck.conformance.model import Report, UsageError, why_unchecked
from opcheck.conformance.runner import run
from opcheck.conformance.workers import Impl, is_projects_own, stop_all
from opcheck.reports import views
from opcheck.reports.blocks import plural
from opcheck.reports.gate_result import Step, StepStatus

_STALE = 'so a stale binary would be judged. Add `build = "COMMAND"` to its entry'


@dataclass(frozen=True)
class KernelCheck:
    review: Review
    found: Found
    options: RunOptions
    precision_answer: bool | None
    """Whether the pull request says that its numbers change."""
    preset: Preset | None = None

    def check_all(self, due: Sequence[AffectedKernel], removed: Sequence[Kernel]) -> None:
        """Each build runs once, just before its kernels: the next may overwrite what it made."""
        with BaseCopy(self.review, self.options.progress) as copy:
            rules = BaseRules(self.review, self.found, self.options, copy)
            for number, command in enumerate(dict.fromkeys(item.kernel.build for item in due)):
                items = [item for item in due if item.kernel.build == command]
                started = time.time()
                built = command is None or self._build(command, items)
                if command and number:
                    stop_all()  # The fork servers hold the libraries from before the build.
                for item in items:
                    with checkout_of(self.review, item.kernel):
                        if self.preset and item.kernel.is_mapped and built:
                            answer = self.precision_answer
                            judged = self.preset.judge(item, copy, started, self.options, answer)
                        else:
                            judged = self._check(item, started if built else None)
                        if judged and judged.conforms:
                            rules.check(item, judged)
                        if not item.is_design:
                            self._compare(Pair(copy, item, judged))
            for kernel in removed:
                with checkout_of(self.review, kernel):
                    rules.check_removed(kernel)

    def _compare(self, pair: Pair) -> None:
        head, kernel, progress = self.review.head, pair.due.kernel, self.options.progress
        # Such a function is held to its base already. Its last bits matter only against a 否.
        is_held = kernel.is_api and not (pair.conforms and self.precision_answer is False)
        if pair.judged and isinstance(pair.judged.sides, str):
            return  # The preset says once that there is no base.
        if head.numbers and kernel.numbers and not is_held:
            check_numbers(pair, self.precision_answer, self.found, progress)
        if head.slow_down is not None and kernel.speed:
            check_speed(pair, head.slow_down, self.found, progress)

    def _build(self, command: str, items: Sequence[AffectedKernel]) -> bool:
        self.options.progress("building", 0, 0)
        timeout = max(item.kernel.build_timeout for item in items)
        failure = build(command, Path.cwd(), timeout, self.review.build_environ)
        step = Step(kind="build", title=f"build ({command})", status="pass", summary="built")
        if failure:
            step = replace(step, status="fail", summary=f"failed: {failure.how}", log=failure.log)
        self.found.steps.append(step)
        return failure is None

    def _check(self, due: AffectedKernel, build_start: float | None) -> Judged | None:
        """Adds the kernel's steps. `build_start` is None if its build failed."""
        kernel = due.kernel

        def conclude(status: StepStatus, summary: str, *details: str) -> None:
            lines = (*details, f"Checked because {'; '.join(due.reasons)}.")
            self.found.steps.append(
                Step(kind="kernel", title=kernel.title, status=status, summary=summary, lines=lines)
            )

        if build_start is None:
            conclude("fail", "not judged, since its build failed")
            return None
        is_unbuilt = not kernel.build
        if is_unbuilt and (sources := list(filter(is_compiled, due.changed))):
            conclude("error", f"{some(sources)} changed and nothing builds it, {_STALE}")
            return None
        claims = self._read_claims(kernel)
        try:
            request = request_of(
                kernel, self.review.specs, self.review.head, self.options, claims or []
            )
        except UsageError as error:
            conclude("error", str(error))
            return None
        baseline = self.review.baseline
        try:
            request = with_impl(request, Impl.of(kernel.impl) if kernel.impl else None)
            code = loaded_code(self.review, due, request, build_start)
            report = run(
                request,
                progress=self.options.progress,
                review=baseline.review if baseline else None,
            )
        except WrongCopy as error:
            conclude("error", str(error))
            return None
        except UsageError as error:
            conclude("fail", str(error))
            return None
        binaries = report.subjects[0].binaries
        loaded = [f"Loaded {self._shown(path)} (sha256 {binaries[path]})" for path in binaries]
        loaded = [*code.lines, *loaded]
        if is_unbuilt and (sources := self._unbuilt_sources(binaries)):
            conclude("error", f"it loads compiled code, {some(sources)} changed, {_STALE}", *loaded)
            return None

        has_stopped = kernel.fail_fast and bool(report.failures)
        missing = [] if has_stopped else gaps(kernel.listed, report.results)
        unchecked = _why_unchecked(kernel, report)
        status: StepStatus = "fail" if report.failures or missing else "pass"
        summary = views.counts_line(views.without_unavailable(report))
        summary += "; listed cells did not run" * bool(missing)
        if unchecked and status == "pass":
            status, summary = "error", unchecked
        conclude(status, summary, *missing, *loaded)
        self.found.notices += self._doubts(due, report)
        if kernel.rfc and claims is not None and not has_stopped:
            report = with_claims(report, claims, kernel.rfc, request.specs[0])
            self._record_claims(kernel, report)
        self.found.reports.append(report)
        return Judged(request, report, code, conforms=status == "pass")

    def _read_claims(self, kernel: Kernel) -> list[rfc_lint.Claim] | None:
        if kernel.rfc is None:
            return None
        try:
            text = read_document(Path(self.review.local(kernel.rfc))).text
        except InputError as error:
            self.found.steps.append(
                Step(
                    kind="claims",
                    title=f"claims of {kernel.title}",
                    status="error",
                    summary=error.message,
                )
            )
            return None
        return rfc_lint.read_claims(text, template=self.review.lint.template)

    def _record_claims(self, kernel: Kernel, report: Report) -> None:
        counts = Counter(claim.status for claim in report.claims)
        status: StepStatus = "fail" if counts["broken"] else "pass" if counts["met"] else "skip"
        tally = [f"{n} {views.CLAIM_WORDS[word].lower()}" for word, n in counts.most_common()]
        summary = f"{kernel.rfc}: {', '.join(tally) or 'its test plan claims nothing'}"
        self.found.steps.append(
            Step(kind="claims", title=f"claims of {kernel.title}", status=status, summary=summary)
        )
        for claim in report.broken_claims:
            message = f"{kernel.title} breaks the claim of {claim.title}: {claim.message}"
            place = claim.path, claim.line, claim.column
            self.found.findings.append(rfc_lint.Finding(*place, "claim-broken", "error", message))

    def _shown(self, binary: str) -> str:
        return binary.removeprefix(f"{self.review.change.root}{os.sep}")

    def _unbuilt_sources(self, binaries: Iterable[str]) -> list[str]:
        """Changed sources that no entry lists, if one of the binaries is the project's own."""
        if not any(is_projects_own(Path(path), self.review.change.root) for path in binaries):
            return []
        changed = list(filter(is_compiled, self.review.change.files))
        listed = [path for kernel in self.review.head.kernels for path in kernel.paths]
        return sorted(set(changed) - set(matching(listed, changed)))

    def _doubts(self, due: AffectedKernel, report: Report) -> Iterator[str]:
        title, binaries = due.kernel.title, report.subjects[0].binaries
        declined = [result for result in report.results if result.declined]
        if declined:
            dtypes = ", ".join(dict.fromkeys(result.dtype for result in declined))
            cases = plural(len(declined), "case")
            yield f"{title} declines {cases} in {dtypes}, with {declined[0].message}"
        root = self.review.change.root
        sources = [path for path in due.changed if is_compiled(path) and (root / path).exists()]
        if sources and binaries:
            made = max(os.path.getmtime(path) for path in binaries)
            if newer := [path for path in sources if os.path.getmtime(root / path) > made]:
                yield (
                    f"Every binary that {title} loaded is older than {some(newer)}. "
                    "See that `build` makes the file that is loaded."
                )


def _why_unchecked(kernel: Kernel, report: Report) -> str | None:
    """A kernel that refuses everything passes the invalid cases, and has computed nothing."""
    if kernel.listed.get("checks") != ("invalid",):
        report = replace(report, results=tuple(r for r in report.results if r.check != "invalid"))
    return why_unchecked(report)
