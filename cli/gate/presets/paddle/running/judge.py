"""Judges one of Paddle's functions, and fails only what is worse than at the base."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache

from opcheck.cli.gate.kernels.judging import Judged, RunOptions, request_of, with_impl
from opcheck.cli.gate.presets.paddle.running.packages import Packages
from opcheck.cli.gate.review import Review, some
from opcheck.cli.gate.settings import Kernel
from opcheck.conformance.diff import case_of, with_old_faults
from opcheck.conformance.engine import Request, Side
from opcheck.conformance.model import Report, Result, Spec, UsageError, why_unchecked
from opcheck.conformance.runner import run
from opcheck.conformance.triage import Baseline
from opcheck.conformance.workers import Impl, Imports, Watch
from opcheck.reports.blocks import plural
from opcheck.reports.gate_result import PRECISION_QUESTION, StepStatus


class NoSpec(Exception):
    """Why a function cannot be judged at all."""


@dataclass
class Verdict:
    judged: Judged
    status: StepStatus
    remark: str = ""
    """What the step's summary adds to its counts."""
    lines: list[str] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)


@dataclass
class Judge:
    """For one function. Its methods raise `UsageError` where the head does not run."""

    review: Review
    packages: Packages
    options: RunOptions
    kernel: Kernel
    watch: Watch
    is_new: bool
    _old_faults: dict[object, list[str]] = field(default_factory=dict)
    """The symptoms of each case that has none but old ones."""

    def by_its_spec(self) -> Verdict:
        request = self._request(self.review.specs[self.kernel.op])
        report = self._run(request, self._at_base(request))
        return self._verdict(request, [report], "fail" if report.failures else "pass")

    def as_api(self, may_differ: bool) -> Verdict:
        """Against itself, and against the base. Raises `NoSpec`."""
        base = self.packages.base
        old = None if isinstance(base, str) or self.is_new else self._api(base)
        new = self._api(self.packages.head)
        if isinstance(new, str) and not isinstance(old, Request):
            raise NoSpec(new)
        requests = [request for request in (new, old) if isinstance(request, Request)]
        at_base = self._at_base(requests[-1])
        own = None if isinstance(new, str) else self._run(new, at_base)
        if own is not None and not isinstance(old, Request):
            if not own.failures or self.is_new or at_base():
                return self._verdict(requests[0], [own], "fail" if own.failures else "pass")
            remark = "with no base to run, it is not known whether these failures are new"
            return self._verdict(requests[0], [own], "review", remark)

        held = self._run(requests[-1], at_base, own)
        reports = [report for report in (own, held) if report and report.failures] or [own or held]
        is_broken = bool(own and own.failures) or not all(map(_only_differs, held.failures))
        status: StepStatus = "fail" if is_broken or held.failures else "pass"
        remark = ""
        if differing := sum(map(_only_differs, held.failures)):
            remark = f"{plural(differing, 'case')} differ from the base by more than rounding"
            remark += f", and {PRECISION_QUESTION} is answered 是" * may_differ
            status = "review" if may_differ and not is_broken else status
        verdict = self._verdict(requests[-1], reports, status, remark)
        if held.failures:
            verdict.lines.append("The base's function in float64 gives the exact values here.")
        if isinstance(new, str):
            verdict.lines.append(f"Only the base's examples ran: {new}")
        return verdict

    def _api(self, imports: Imports) -> Request | str:
        from opcheck.conformance import api_spec

        try:
            return self._request(api_spec(self.kernel.op, imports=imports))
        except UsageError as error:
            return str(error)

    def _request(self, spec: Spec) -> Request:
        kernel, listed = self.kernel, dict(self.kernel.listed)
        if kept := tuple(name for name in listed.pop("dtypes", ()) if name in spec.dtypes):
            listed["dtypes"] = kept
        if kernel.is_api:  # Most of Paddle's functions have a branch for each mode.
            listed.setdefault("modes", ("eager", "static"))
        entry = replace(kernel, op=spec.name, listed=listed)
        request = request_of(entry, {spec.name: spec}, self.review.head, self.options)
        request = with_impl(request, Impl.of(kernel.impl) if kernel.impl else None)
        # With no catalogue, torch is not run beside it.
        return replace(request, imports=self.packages.head, catalogue=())

    def _at_base(self, request: Request) -> Callable[[], Report | None]:
        """The base's report, which is needed only once the head fails a case."""

        @cache
        def report() -> Report | None:
            base, kept = self.packages.base, list[Report]()
            if isinstance(base, str) or self.is_new:
                return None

            def keep(report: Report) -> Report:
                kept.append(report)
                return replace(report, results=())  # So that nothing is shrunk.

            try:
                theirs = replace(request, imports=base, fail_fast=False)
                run(theirs, progress=self.options.progress, review=keep)
            except UsageError as error:
                self.packages.why_no_base.append(str(error))
                return None
            return kept[0]

        return report

    def _run(
        self, request: Request, at_base: Callable[[], Report | None], own: Report | None = None
    ) -> Report:
        """`own` is the head's report against itself, if this run holds it to the base."""

        def reviewed(report: Report) -> Report:
            if self.review.baseline:
                report = self.review.baseline.review(report)
            if report.failures and (base := at_base()):
                report = with_old_faults(report, base)
                report = _without_settled(report, own, base) if own else report
            elif report.failures:
                report = replace(_shipped().review(report), stale=report.stale)
            return replace(report, results=tuple(map(self._without_old, report.results)))

        if request.fail_fast:
            at_base()  # Its reviews come from several threads.
        watched = replace(request, imports=replace(self.packages.head, watch=self.watch))
        return run(watched, progress=self.options.progress, review=reviewed)

    def _without_old(self, result: Result) -> Result:
        """Old faults are counted, and neither shrunk nor listed."""
        if result.status == "known":
            self._old_faults[result.id] = [problem.symptom for problem in result.problems]
            return replace(result, problems=(), witness=None)
        return replace(result, problems=tuple(p for p in result.problems if not p.known))

    def _verdict(
        self, request: Request, reports: list[Report], status: StepStatus, remark: str = ""
    ) -> Verdict:
        base, op, impl = self.packages.base, request.specs[0].name, request.impl
        head = Side(op, "paddle", impl, self.packages.head)
        sides = base if isinstance(base, str) else (replace(head, imports=base), head)
        if status == "pass" and not any(r.measured for r in reports[0].results):
            status, remark = "skip", why_unchecked(reports[0]) or "no case left an entry to measure"
        judged = Judged(request, reports[0], self.packages.code, status == "pass", sides)
        return Verdict(judged, status, remark, list(self._old_line()), reports)

    def _old_line(self) -> Iterable[str]:
        if self._old_faults:
            symptoms = sorted({text for texts in self._old_faults.values() for text in texts})
            count = plural(len(self._old_faults), "case")
            yield f"Old faults, not held against this change, fail {count}: {some(symptoms)}."


@cache
def _shipped() -> Baseline:
    return Baseline.shipped("paddle")


def _only_differs(result: Result) -> bool:
    return all(p.fault.is_of_values or p.fault.kind in ("shape", "dtype") for p in result.problems)


def _without_settled(held: Report, own: Report, base: Report) -> Report:
    """Less the failures that `own` shows too, and those of the cases that the change has mended.

    Where the base disagrees with itself and the head does not, the base is no reference.
    """
    status = {case_of(result): result.status for result in own.results}
    broken = {case_of(result) for result in base.failures}

    def is_settled(result: Result) -> bool:
        now = status.get(case_of(result))
        return now == "fail" or (now == "pass" and case_of(result) in broken)

    kept = (r for r in held.results if r.status != "fail" or not is_settled(r))
    return replace(held, results=tuple(kept))
