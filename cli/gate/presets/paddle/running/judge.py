"""Judges one of Paddle's functions, and fails only what is worse than at the base."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from opcheck.cli.gate.kernels.judging import Judged, RunOptions, request_of, with_impl
from opcheck.cli.gate.presets.paddle.running.packages import Packages
from opcheck.cli.gate.review import Review, some
from opcheck.cli.gate.settings import Kernel
from opcheck.conformance.diff import case_of, is_damage, with_old_faults
from opcheck.conformance.engine import Request, Side
from opcheck.conformance.model import DRAWS, Report, Result, Spec, UsageError, why_unchecked
from opcheck.conformance.runner import run
from opcheck.conformance.triage import Baseline
from opcheck.conformance.workers import Impl, Imports, Watch
from opcheck.reports.blocks import plural
from opcheck.reports.gate_result import PRECISION_QUESTION, StepStatus

_API_TIMEOUT = 5.0  # Its examples take milliseconds, and a damaged heap now and then hangs.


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
    loosenings: list[str] = field(default_factory=list)


@dataclass
class Judge:
    """For one function. Its methods raise `UsageError` where the head does not run."""

    review: Review
    packages: Packages
    base: Imports | str
    """Or why it cannot be run."""
    options: RunOptions
    kernel: Kernel
    watch: Watch
    is_new: bool
    _old_faults: dict[object, list[str]] = field(default_factory=dict)
    """The symptoms of each case that has none but old ones."""
    _base_reports: dict[Spec, Report | None] = field(default_factory=dict)

    def by_its_spec(self) -> Verdict:
        request = self._request(self.review.specs[self.kernel.op])
        report = self._run(request, [request])
        return self._verdict(request, [report], "fail" if report.failures else "pass")

    def as_api(self, may_differ: bool) -> Verdict:
        """Against itself, and against the base. Raises `NoSpec`."""
        base = self.base
        old = None if isinstance(base, str) or self.is_new else self._api(base)
        new = self._api(self.packages.head)
        if isinstance(old, Request):
            return self._held_to_base(old, new, may_differ)
        if isinstance(new, str):
            raise NoSpec(new)
        own = self._run(new, [new])
        if own.failures and not (self.is_new or self._at_base(new)):
            remark = "with no base to run, it is not known whether these failures are new"
            return self._verdict(new, [own], "review", remark)
        verdict = self._verdict(new, [own], "fail" if own.failures else "pass")
        if old and verdict.status == "pass":
            has_stopped_drawing = DRAWS in old and not may_differ
            verdict.status = "fail" if has_stopped_drawing else "review"
            verdict.remark = "it is judged only against itself"
            if DRAWS in old:
                verdict.remark = "the base draws random numbers, and the head draws none"
        verdict.lines += [f"Its values are not held to the base's: {old}"] if old else []
        return verdict

    def _held_to_base(self, old: Request, new: Request | str, may_differ: bool) -> Verdict:
        own = None
        if isinstance(new, Request):
            # Graphs take most of the time, and the base's cases have them all.
            if new.specs[0].signature == old.specs[0].signature and "eager" in new.modes:
                new = replace(new, modes=["eager"])
            own = self._run(new, [old, new])
        held = self._run(old, [old], own)
        reports = [report for report in (own, held) if report and report.failures] or [held]
        is_broken = bool(own and own.failures) or not all(map(_only_differs, held.failures))
        status: StepStatus = "fail" if is_broken or held.failures else "pass"
        remark = ""
        if differing := sum(map(_only_differs, held.failures)):
            remark = (
                f"it differs from the base by more than rounding in {plural(differing, 'case')}"
            )
            remark += f", and {PRECISION_QUESTION} is answered 是" * may_differ
            status = "review" if may_differ and not is_broken else status
        lost = self._lost(old, held)
        if lost and not any(result.measured for result in held.results):
            status, remark = "fail", f"it declines all that the base takes: {lost[0].message}"
        verdict = self._verdict(old, reports, status, remark)
        if lost:
            dtypes = ", ".join(dict.fromkeys(result.dtype for result in lost))
            cases = f"{plural(len(lost), 'case')} in {dtypes}"
            verdict.loosenings.append(f"{self.kernel.title} declines {cases} that the base takes.")
        if held.failures:
            verdict.lines.append(
                "The reference here is the base's function. `opcheck replay` has only the head's."
            )
        if isinstance(new, str):
            verdict.lines.append(f"Only the base's examples ran: {new}")
        return verdict

    def _lost(self, request: Request, report: Report) -> list[Result]:
        """The cases that the head does not take, and the base passes."""
        idle = [r for r in report.results if r.status == "unsupported" and not r.dropped]
        base = self._at_base(request) if idle else None
        passed = {case_of(r) for r in base.results if r.status == "pass"} if base else set()
        return [result for result in idle if case_of(result) in passed]

    def _api(self, imports: Imports) -> Request | str:
        from opcheck.conformance.apis import api_spec, without_graphs

        try:
            spec = api_spec(self.kernel.op, imports=imports)
            # Paddle's bfloat16 graphs damage the heap, so either side crashes by chance.
            return self._request(without_graphs(spec, "bfloat16"))
        except UsageError as error:
            return str(error)

    def _request(self, spec: Spec) -> Request:
        kernel, listed = self.kernel, dict(self.kernel.listed)
        if kept := tuple(name for name in listed.pop("dtypes", ()) if name in spec.dtypes):
            listed["dtypes"] = kept
        if kernel.is_api:  # Most of Paddle's functions have a branch for each mode.
            listed.setdefault("modes", ("eager", "static"))
        entry = replace(kernel, op=spec.name, listed=listed)
        timeout = self.options.timeout or (_API_TIMEOUT if kernel.is_api else None)
        options = replace(self.options, timeout=timeout)
        request = request_of(entry, {spec.name: spec}, self.review.head, options)
        request = with_impl(request, Impl.of(kernel.impl) if kernel.impl else None)
        # With no catalogue, torch is not run beside it. Both sides share cases and references.
        return replace(request, imports=self.packages.head, catalogue=(), keeps_suites=True)

    def _at_base(self, request: Request) -> Report | None:
        """The base's report on the same cases."""
        base, spec = self.base, request.specs[0]
        if isinstance(base, str) or self.is_new or spec in self._base_reports:
            return self._base_reports.get(spec)
        self._base_reports[spec] = None

        def keep(report: Report) -> Report:
            self._base_reports[spec] = report
            return replace(report, results=())  # So that nothing is shrunk.

        try:
            theirs = replace(request, imports=base, fail_fast=False)
            run(theirs, progress=self.options.progress, review=keep)
        except UsageError as error:
            self.packages.why_no_base.append(str(error))
        return self._base_reports[spec]

    def _run(
        self, request: Request, precedents: Sequence[Request], own: Report | None = None
    ) -> Report:
        """The base is put to the `precedents` only while the head has failures to explain.

        `own` is the head's report against itself, if this run holds it to the base.
        """

        def reviewed(report: Report) -> Report:
            if self.review.baseline:
                report = self.review.baseline.review(report)
            for precedent in precedents:
                if report.failures and (base := self._at_base(precedent)):
                    report = with_old_faults(report, base)
                    report = _without_settled(report, own, base) if own else report
            faults = [p.fault for r in report.failures for p in r.problems if not p.known]
            if faults and all(map(is_damage, faults)) and not request.fail_fast:
                self._base_reports.pop(request.specs[0], None)  # It may have been lucky.
                base = self._at_base(request)
                report = with_old_faults(report, base) if base else report
            if report.failures and not any(self._base_reports.values()):
                report = replace(_shipped().review(report), stale=report.stale)
            return replace(report, results=tuple(map(self._without_old, report.results)))

        for precedent in precedents if request.fail_fast else ():
            self._at_base(precedent)  # Its reviews come from several threads.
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
        base, op, impl = self.base, request.specs[0].name, request.impl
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
