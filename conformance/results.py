"""What a run found. These plain values are all that the reports know of the engine."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from opcheck.conformance.axes import STATUSES, Status

ClaimStatus = Literal["met", "broken", "unchecked"]


@dataclass(frozen=True, kw_only=True)
class Problem:
    """One thing that was wrong with one call."""

    symptom: str
    """The kind of fault, in words that are the same for every case that shows it."""
    message: str
    error: float | None = None
    bound: float | None = None
    index: tuple[int, ...] | None = None
    got: str | None = None
    exact: str | None = None
    known: bool = False
    """Whether the baseline accepts it."""


@dataclass(frozen=True, kw_only=True)
class Witness:
    """An input that fails, with its exact values, and what came of it."""

    id: str
    """The case that it is, or was shrunk from."""
    inputs: Mapping[str, Any] | None
    """Each argument as JSON values. None for a large input, which the id and the seed rebuild."""
    params: Mapping[str, Any]
    message: str
    got: str | None = None
    exact: str | None = None
    script: str | None = None
    """A stand-alone reproduction."""


@dataclass(frozen=True, kw_only=True)
class Result:
    """The verdict on one case, in one cell of the matrix."""

    id: str
    op: str
    backend: str
    impl: str | None = None
    dtype: str
    device: str
    mode: str
    check: str
    family: str
    shapes: tuple[tuple[int, ...], ...] = ()
    params: Mapping[str, Any] = field(default_factory=dict)
    traits: tuple[str, ...] = ()
    status: Status
    error: float | None = None
    bound: float | None = None
    torch_error: float | None = None
    message: str = ""
    problems: tuple[Problem, ...] = ()
    witness: Witness | None = None
    profile: tuple[tuple[float, float], ...] = ()
    """(input, error) points, for a plot."""

    @property
    def ran(self) -> bool:
        return self.status in ("pass", "fail", "known")

    @property
    def rank(self) -> int:
        return max(map(len, self.shapes), default=0)

    @property
    def subject(self) -> tuple[str, str, str | None]:
        return self.op, self.backend, self.impl


@dataclass(frozen=True, kw_only=True)
class Cause:
    """Failures that seem to come from one fault, and what their cases have in common."""

    op: str
    backend: str
    impl: str | None = None
    symptom: str
    also: tuple[str, ...] = ()
    """Further symptoms that seem to come from the same fault."""
    description: str
    traits: tuple[str, ...] = ()
    """The traits that set its cases apart from those that pass."""
    known: bool = False
    cases: tuple[str, ...]
    error: float | None = None
    """The worst error among its cases."""
    witness: Witness

    @property
    def subject(self) -> tuple[str, str, str | None]:
        return self.op, self.backend, self.impl


@dataclass(frozen=True, kw_only=True)
class Subject:
    """One implementation of one operator, as it was judged."""

    op: str
    backend: str
    impl: str | None = None
    impl_file: str | None = None
    bounds: str
    unit: str
    version: str = ""
    """The backend's framework and its version."""
    static: str = ""
    """How graphs were captured."""
    binaries: Mapping[str, str] = field(default_factory=dict)
    """The compiled libraries that it loaded, each with its SHA-256."""
    replay: tuple[str, ...] = ()
    """The options that `opcheck replay` needs beside a case's id."""
    obstacles: tuple[str, ...] = ()
    """Why the backend runs no function at all in some cells, as their results say it."""

    @property
    def subject(self) -> tuple[str, str, str | None]:
        return self.op, self.backend, self.impl


@dataclass(frozen=True, kw_only=True)
class CheckedClaim:
    """One promise of an RFC's test plan, at its place there, and whether a subject keeps it."""

    op: str
    backend: str
    impl: str | None = None
    path: str
    line: int
    column: int
    kind: str
    """dtype, device, mode, rank or backward."""
    value: str
    status: ClaimStatus
    """People read "unchecked" as "not checkable here"."""
    message: str

    @property
    def subject(self) -> tuple[str, str, str | None]:
        return self.op, self.backend, self.impl

    @property
    def title(self) -> str:
        return self.kind if self.kind == self.value else f"{self.kind} {self.value}"


@dataclass(frozen=True, kw_only=True)
class Report:
    """Everything that one run found."""

    seed: int
    level: str
    environment: Mapping[str, str] = field(default_factory=dict)
    subjects: tuple[Subject, ...] = ()
    results: tuple[Result, ...] = ()
    causes: tuple[Cause, ...] = ()
    stale: tuple[str, ...] = ()
    """The entries of the baseline whose cases ran and no longer fail."""
    notes: tuple[str, ...] = ()
    claims: tuple[CheckedClaim, ...] = ()

    @property
    def summary(self) -> dict[str, int]:
        counts = Counter(result.status for result in self.results)
        return {status: counts[status] for status in STATUSES}

    @property
    def failures(self) -> tuple[Result, ...]:
        return tuple(result for result in self.results if result.status == "fail")

    @property
    def broken_claims(self) -> tuple[CheckedClaim, ...]:
        return tuple(claim for claim in self.claims if claim.status == "broken")

    @property
    def ok(self) -> bool:
        """Whether something was checked, nothing failed beyond the baseline, and no claim broke."""
        checked = any(result.ran for result in self.results)
        return checked and not self.failures and not self.broken_claims
