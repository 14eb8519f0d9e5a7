"""The gate's steps for kernels: the build, conformance, and the claims of the RFC."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opcheck import rfc_lint
from opcheck.cli.claims import with_claims
from opcheck.cli.documents import read_document
from opcheck.cli.gate.build import build
from opcheck.cli.gate.cells import gaps
from opcheck.cli.gate.patterns import is_compiled, is_projects_own, matching
from opcheck.cli.gate.review import Found, Review, count, some
from opcheck.cli.gate.selection import Due
from opcheck.cli.gate.settings import Kernel
from opcheck.cli.gate.speed import SpeedCheck
from opcheck.cli.output import InputError
from opcheck.conformance.api import why_unchecked
from opcheck.conformance.errors import UsageError
from opcheck.conformance.implementation import Impl
from opcheck.conformance.registry import find_spec
from opcheck.conformance.request import Request
from opcheck.conformance.results import Report
from opcheck.conformance.runner import Progress, run
from opcheck.conformance.spec import Spec
from opcheck.conformance.workers import process
from opcheck.reports import matrix
from opcheck.reports.gate import Step, StepStatus

_STALE = 'so a stale binary would be judged. Add `build = "COMMAND"` to its entry'


@dataclass(frozen=True)
class KernelCheck:
    review: Review
    found: Found
    progress: Progress
    jobs: int | None
    timeout: float | None

    def check_all(self, due: Sequence[Due]) -> None:
        """Each build runs once, just before its kernels: the next may overwrite what it made."""
        with SpeedCheck(self.review, self.found, self.progress) as speed:
            for number, command in enumerate(dict.fromkeys(item.kernel.build for item in due)):
                built = command is None or self._build(command)
                if command and number:
                    process.stop_all()  # The fork servers hold the libraries from before the build.
                for item in due:
                    if item.kernel.build == command:
                        speed.check(item, self._check(item, built))

    def _build(self, command: str) -> bool:
        self.progress("building", 0, 0)
        failure = build(command, Path.cwd())
        step = Step(kind="build", title=f"build ({command})", status="pass", summary="built")
        if failure:
            step = replace(step, status="fail", summary=f"failed: {failure.how}", log=failure.log)
        self.found.steps.append(step)
        return failure is None

    def _check(self, due: Due, built: bool) -> Report | None:
        """Adds the kernel's steps. Returns its report if it conforms."""
        kernel = due.kernel

        def conclude(status: StepStatus, summary: str, *details: str) -> None:
            lines = (*details, f"Checked because {'; '.join(due.reasons)}.")
            self.found.steps.append(
                Step(kind="kernel", title=kernel.title, status=status, summary=summary, lines=lines)
            )

        if not built:
            conclude("fail", "not judged, since its build failed")
            return None
        if not kernel.build and (sources := list(filter(is_compiled, due.changed))):
            conclude("error", f"{some(sources)} changed and nothing builds it, {_STALE}")
            return None
        claims = self._read_claims(kernel)
        try:
            request = self._request(kernel, claims or [])
        except UsageError as error:
            conclude("error", str(error))
            return None
        baseline = self.review.baseline
        try:
            request = replace(request, impl=Impl.of(kernel.impl) if kernel.impl else None)
            report = run(
                request, progress=self.progress, review=baseline.review if baseline else None
            )
        except UsageError as error:
            conclude("fail", str(error))
            return None
        binaries = report.subjects[0].binaries
        loaded = [f"Loaded {self._shown(path)} (sha256 {binaries[path]})" for path in binaries]
        if not kernel.build and (sources := self._unbuilt_sources(binaries)):
            conclude("error", f"it loads compiled code, {some(sources)} changed, {_STALE}", *loaded)
            return None

        missing, unchecked = gaps(kernel.listed, report.results), _why_unchecked(kernel, report)
        status: StepStatus = "fail" if report.failures or missing else "pass"
        summary = matrix.counts_line(report) + "; listed cells did not run" * bool(missing)
        if unchecked and status == "pass":
            status, summary = "error", unchecked
        conclude(status, summary, *missing, *loaded)
        self.found.notices += self._doubts(due, report)
        if kernel.rfc and claims is not None:
            report = with_claims(report, claims, kernel.rfc, request.specs[0])
            self._record_claims(kernel, report)
        self.found.reports.append(report)
        return report if status == "pass" else None

    def _request(self, kernel: Kernel, claims: Sequence[rfc_lint.Claim]) -> Request:
        spec = find_spec(kernel.op, self.review.specs)
        axes = _axes(kernel, claims, spec)
        # The replay commands repeat a choice of bounds, so the default one is left unsaid.
        is_default = kernel.impl is not None and kernel.bounds == "standard"
        return Request(
            specs=[spec],
            backends=[kernel.backend],
            dtypes=axes.get("dtypes", ()),
            devices=axes.get("devices", ()),
            modes=axes.get("modes", ()),
            checks=axes.get("checks", ()),
            level=kernel.level,
            bounds=None if is_default else kernel.bounds,
            jobs=self.jobs,
            timeout=self.timeout,
            spec_files=[self.review.local(file) for file in self.review.head.specs],
            require_devices=False,
        )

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
        tally = [f"{n} {matrix.CLAIM_WORDS[word].lower()}" for word, n in counts.most_common()]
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

    def _doubts(self, due: Due, report: Report) -> Iterator[str]:
        title, binaries = due.kernel.title, report.subjects[0].binaries
        declined = [
            result
            for result in report.results
            if result.status == "unsupported" and result.message.startswith("NotImplementedError")
        ]
        if declined:
            dtypes = ", ".join(dict.fromkeys(result.dtype for result in declined))
            cases = count(len(declined), "case")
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


def _axes(kernel: Kernel, claims: Sequence[rfc_lint.Claim], spec: Spec) -> dict[str, list[str]]:
    """What the entry lists and what the RFC claims: a short list must not excuse a promise."""
    axes = {axis: list(values) for axis, values in kernel.listed.items()}
    if kernel.level == "quick" and any(claim.value == "static" for claim in claims):
        axes.setdefault("modes", ["eager"])
    for claim in claims:
        axis, value = f"{claim.kind}s", claim.value
        if claim.kind == "backward":
            axis, value = "checks", "grad"
        if axis in axes and (claim.kind != "dtype" or value in spec.dtypes):
            axes[axis].append(value)
    return axes


def _why_unchecked(kernel: Kernel, report: Report) -> str | None:
    """A kernel that refuses everything passes the invalid cases, and has computed nothing."""
    if kernel.listed.get("checks") != ("invalid",):
        report = replace(report, results=tuple(r for r in report.results if r.check != "invalid"))
    return why_unchecked(report)
