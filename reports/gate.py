"""What the gate found. These plain values are all that its reports know of it."""

from dataclasses import dataclass
from typing import Literal

from opcheck.conformance.results import CheckedClaim, Report
from opcheck.rfc_lint import Finding

StepKind = Literal["build", "kernel", "claims", "rfc", "pr", "coverage", "speed"]
StepStatus = Literal["pass", "fail", "error", "skip"]
"""`error` is a step that was due and could not be done; `skip` is one that was not due."""
SpeedStatus = Literal["slower", "unclear", "ok"]


@dataclass(frozen=True, kw_only=True)
class Step:
    """One part of the reviewer's routine. Any of its texts may hold a user's words."""

    kind: StepKind
    title: str
    status: StepStatus
    summary: str
    lines: tuple[str, ...] = ()
    """Details, such as why it ran and which binary was loaded."""
    log: str = ""
    """The end of a failed command's output."""

    @property
    def failed(self) -> bool:
        return self.status in ("fail", "error")


@dataclass(frozen=True, kw_only=True)
class SpeedRatio:
    """The head's time over the base's, on one input: 1.3 is 30% slower."""

    kernel: str
    workload: str
    ratio: float
    low: float
    high: float
    """With `low`, the confidence interval of the ratio."""
    limit: float
    """The largest ratio that is accepted, such as 1.05."""
    base_seconds: float
    head_seconds: float
    rounds: int

    @property
    def status(self) -> SpeedStatus:
        """Only "slower" fails: the whole interval lies above the limit."""
        return "slower" if self.low > self.limit else "unclear" if self.high > self.limit else "ok"


@dataclass(frozen=True, kw_only=True)
class GateResult:
    """Everything that one `opcheck gate` found."""

    base: str
    """The ref as the user gave it."""
    merge_base: str
    head: str
    changed: tuple[str, ...] = ()
    """Paths from the repository's root, as are those of the findings and claims."""
    steps: tuple[Step, ...] = ()
    notices: tuple[str, ...] = ()
    """What a reviewer must see though it fails nothing: the change asks less, or accepts more."""
    report: Report | None = None
    """The conformance results of all the kernels that ran."""
    findings: tuple[Finding, ...] = ()
    """All that has a place in a file: lint findings, broken claims and uncovered lines."""
    speeds: tuple[SpeedRatio, ...] = ()

    @property
    def claims(self) -> tuple[CheckedClaim, ...]:
        return self.report.claims if self.report else ()

    @property
    def ok(self) -> bool:
        return not any(step.failed for step in self.steps)

    @property
    def exit_status(self) -> int:
        """1 where a step found a fault, or else 2 where one could not be done."""
        statuses = {step.status for step in self.steps}
        return 1 if "fail" in statuses else 2 if "error" in statuses else 0

    @property
    def verdict(self) -> str:
        return "PASS" if self.ok else "FAIL"

    @property
    def summary(self) -> str:
        """The line that follows the verdict."""
        done = [step for step in self.steps if step.status != "skip"]
        failed = sum(step.failed for step in done)
        files = f"{len(self.changed)} file{'s' * (len(self.changed) != 1)} changed"
        if not done:
            return f"nothing to check: {files} since {self.base}, and no kernel or RFC is affected"
        if not failed and all(step.kind == "pr" for step in done):
            return f"{files} since {self.base}, and no kernel or RFC is affected"
        steps = f"{len(done)} step{'s' * (len(done) != 1)}"
        outcome = f"{failed} of {steps} failed" if failed else f"{steps} passed"
        return f"{outcome}; {files} since {self.base}"
