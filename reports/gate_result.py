"""What the gate found. These plain values are all that its reports know of it."""

from dataclasses import dataclass
from typing import Literal

from opcheck.conformance.model import CheckedClaim, NumberChange, Report, SpeedRatio
from opcheck.rfc_lint import Finding

PRECISION_QUESTION = "是否引起精度变化"
"""Paddle's form for a pull request asks this: does it change the numbers?"""

StepKind = Literal[
    "build", "kernel", "rules", "claims", "numbers", "speed", "rfc", "pr", "coverage", "submodule",
    "preset",
]  # fmt: skip
StepStatus = Literal["pass", "fail", "error", "review", "skip"]
"""`error` is a step that was due and could not be done; `skip` is one that was not due; `review`
is one that a person must decide, as where it passes only because the change asks less."""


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
    loosenings: tuple[str, ...] = ()
    """Those of the notices which say that the change asks less."""
    unchecked: tuple[str, ...] = ()
    """The operators and files that a preset found changed, and that nothing checks in full."""
    strict: bool = False
    """Whether a loosening makes the exit status 1."""
    folder: str = "."
    """That of the settings, from which the report's `impl` files are named."""
    report: Report | None = None
    """The conformance results of all the kernels that ran."""
    findings: tuple[Finding, ...] = ()
    """All that has a place in a file: lint findings, broken claims and uncovered lines."""
    speeds: tuple[SpeedRatio, ...] = ()
    numbers: tuple[NumberChange, ...] = ()

    @property
    def claims(self) -> tuple[CheckedClaim, ...]:
        return self.report.claims if self.report else ()

    @property
    def ok(self) -> bool:
        return self.exit_status == 0

    @property
    def exit_status(self) -> int:
        """1 where a step found a fault, or else 2 where one could not be done."""
        statuses = {step.status for step in self.steps}
        if "fail" in statuses or (self.strict and self.loosenings):
            return 1
        return 2 if "error" in statuses else 0

    @property
    def verdict(self) -> str:
        if any(step.failed for step in self.steps):
            return "FAIL"
        is_open = any(step.status == "review" for step in self.steps)
        return "REVIEW" if self.loosenings or self.unchecked or is_open else "PASS"

    @property
    def summary(self) -> str:
        """The line that follows the verdict."""
        done = [step for step in self.steps if step.status != "skip"]
        # Comparing numbers is a measurement, unless it contradicts the author.
        done = [step for step in done if step.kind != "numbers" or step.failed]
        failed = sum(step.failed for step in done)
        files = f"{len(self.changed)} file{'s' * (len(self.changed) != 1)} changed"
        more = f" and {len(self.unchecked) - 1} more" * (len(self.unchecked) > 1)
        gap = "".join(f"not checked in full: {first}{more}; " for first in self.unchecked[:1])
        files = f"{gap}{files}"
        if self.verdict == "REVIEW" and self.loosenings:
            ways = f"{len(self.loosenings)} way{'s' * (len(self.loosenings) != 1)}"
            refused = ", which is not allowed here" * self.strict
            return (
                f"the change asks less than its base in {ways}{refused}; {files} since {self.base}"
            )
        if not failed and (open_ := [step.title for step in done if step.status == "review"]):
            others = f" and {len(open_) - 1} more" * (len(open_) > 1)
            return f"a person must decide on {open_[0]}{others}; {files} since {self.base}"
        if not failed and gap:
            return f"{files} since {self.base}"
        if not done:
            return f"nothing to check: {files} since {self.base}, and no kernel or RFC is affected"
        if not failed and all(step.kind == "pr" for step in done):
            return f"{files} since {self.base}, and no kernel or RFC is affected"
        steps = f"{len(done)} step{'s' * (len(done) != 1)}"
        outcome = f"{failed} of {steps} failed" if failed else f"{steps} passed"
        return f"{outcome}{self._terms}; {files} since {self.base}"

    @property
    def _terms(self) -> str:
        """What the kernels were let off."""
        run = self.report or Report(seed=0, level="")
        contracts = dict.fromkeys(" ".join(s.contract) for s in run.subjects if s.contract)
        declined = sum(result.declined for result in run.results)
        terms = [f"{declined} case{'s' * (declined > 1)} declined"] * bool(declined)
        return "".join(f", with {term}" for term in [*terms, *contracts])
