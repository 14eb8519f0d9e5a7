"""What a sweep found. These plain values are all that the reports know of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from opcheck.conformance.model.results import OfSubject


@dataclass(frozen=True, kw_only=True)
class Point:
    """One input, with its error as mpmath measured it."""

    x: float
    got: float | None
    """None where the call gave no result."""
    exact: str
    error: float


@dataclass(frozen=True, kw_only=True)
class FailingRange:
    """Both ends fail, and `count` of the inputs tried from `low` to `high` do."""

    low: float
    high: float
    count: int
    worst: float
    solid: bool
    """Whether every input tried in it fails."""


@dataclass(frozen=True, kw_only=True)
class Bin:
    """The errors above those of the bin before, and at most `up_to`."""

    up_to: float
    count: int


@dataclass(frozen=True, kw_only=True)
class SweepResult(OfSubject):
    dtype: str
    check: str
    device: str
    mode: str
    bounds: str
    bound: float
    method: Literal["exhaustive", "search"]
    low: float | None = None
    high: float | None = None
    checked: int
    failed: int
    unsupported: int = 0
    """Inputs that the backend declares that it cannot take. They are not among `checked`."""
    worst: Point | None = None
    worst_finite: Point | None = None
    """The largest error other than a wrong NaN, infinity or sign of zero."""
    histogram: tuple[Bin, ...] = ()
    ranges: tuple[FailingRange, ...] = ()
    profile: tuple[tuple[float, float], ...] = ()
    """(input, the largest error near it) in ascending order, for a plot."""
    stopped: str | None = None
    """Why the sweep ended early, if it did."""
    notes: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)

    @property
    def max_ulp(self) -> float | None:
        return self.worst.error if self.worst else None

    @property
    def max_finite_ulp(self) -> float | None:
        return self.worst_finite.error if self.worst_finite else None

    @property
    def ok(self) -> bool:
        return self.checked > 0 and not self.failed
