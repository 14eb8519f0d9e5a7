"""What a result is held to, and the errors that come of the comparison."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Protocol, TypeAlias

SHARE_OF_ALLOWED = "× allowed"


@dataclass(frozen=True)
class Bound:
    """The largest error that passes: from a sound textbook kernel, and from one of ours."""

    standard: float
    tight: float


class JointBound(Protocol):
    """A bound on the entries' errors taken together."""

    @property
    def resolution(self) -> float:
        """The least share by which every entry must be off, for that to fail."""

    def excess(self, errors: Any) -> tuple[float, str]:
        """The share of the bound that these errors use, and a sentence on it."""


class Undecided(Exception):
    """A case has no one right answer, since rounding decides its shape or its course."""


@dataclass(frozen=True, eq=False)
class Expected:
    """One output or gradient as data: its exact entries, and the error that each is allowed.

    An entry's error is |got - exact| / (eps · |scale|). The scale and the bounds are numbers, or
    arrays that broadcast to `exact`.
    """

    what: str
    exact: Any
    _: KW_ONLY
    scale: Any
    standard: Any
    tight: Any
    entries: Any = None
    """For a sample of a large result: the flat indices of the entries that `exact` holds."""
    lenient: Any = None
    """A mask of the entries at which any NaN or infinity is right too."""
    rivals: Any = None
    """Other values that are as right as `exact`, stacked along a first axis."""
    low: Any = None
    high: Any = None
    """For codes: whatever lies between these two is as right as `exact`."""
    leads: bool = False
    """It is a scale. If a kernel gives another than `exact`, `Spec.following` has the reference."""
    distinct_along: int | None = None
    """An axis along which no two entries may be equal."""
    joint: JointBound | None = None
    lost_at: str = ""
    """The step of a formula from which the error allowed is as large as the values."""
    torch_outside: int = 0
    """The number of entries at which torch's own run of the formula breaks the bound."""

    @classmethod
    def within(cls, what: str, exact: Any, allowed: Any, *, lenient: Any = None) -> "Expected":
        """With the error allowed as it stands, and no scale. An error is then a share of that."""
        return cls(what, exact, scale=None, standard=allowed, tight=allowed, lenient=lenient)


@dataclass(frozen=True, kw_only=True)
class Extent:
    """How many entries of a result are wrong, and where they lie."""

    wrong: int
    judged: int
    shape: tuple[int, ...]
    first: tuple[int, ...]
    last: tuple[int, ...]
    """With `first`, the corners of the smallest box that holds them."""
    grid: tuple[str, ...] = ()
    """The result as a matrix whose columns are its last axis, cut into cells. Each cell is a digit:
    0 if none of its entries is wrong, and 9 if all are."""

    @property
    def sentence(self) -> str:
        """For instance "8 of 264 entries, in the last column"."""
        rank, places = len(self.shape), []
        for axis, (length, first, last) in enumerate(
            zip(self.shape, self.first, self.last, strict=True)
        ):
            noun = {1: "column" if rank > 1 else "place", 2: "row"}.get(
                rank - axis, f"axis-{axis} slice"
            )
            span = last - first + 1
            # A few scattered entries have a box too, which says nothing.
            if (
                span == length
                or (span > 0.9 * length and first != 1 and last != length - 2)
                or (span > 1 and self.wrong < 4)
            ):
                continue
            if span == 1:
                places.append(f"the last {noun}" if last == length - 1 else f"{noun} {first:,}")
            elif last == length - 1:
                places.append(f"{noun}s from {first:,}")
            else:
                places.append(f"{noun}s {first:,} to {last:,}")
        count = f"{self.wrong:,} of {self.judged:,} {'entry' if self.judged == 1 else 'entries'}"
        return f"{count}, in {' and '.join(places)}" if places else count


@dataclass(frozen=True)
class Notice:
    """What a reader should know of a result that passes, and the range of inputs that it is for."""

    text: str
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Measure:
    """One error of one result. It fails unless `error` is at most the bound, so NaN fails."""

    what: str
    """What was measured, such as "output" or "gradient of tau". Failures are grouped by it."""
    error: float
    bound: Bound
    _: KW_ONLY
    index: tuple[int, ...] | None = None
    """Where the worst entry is."""
    got: complex | None = None
    exact: complex | None = None
    at: Mapping[str, complex] = field(default_factory=dict)
    """The input entries behind the worst entry, by argument, where there are such."""
    note: str = ""
    """A sentence that helps the reader of a failure."""
    profile: Sequence[tuple[float, float]] = ()
    """A few dozen (input, error) points, for a plot."""
    extents: Mapping[str, Extent] = field(default_factory=dict)
    """For each setting of the bounds under which entries fail: their number and place."""
    allowed: float | None = None
    """The distance from `exact` that would pass, where `error` is a share of it."""
    notice: Notice | None = None


Judge: TypeAlias = Callable[..., Iterable[Measure]]
"""Holds an exact reference. Takes the outputs (or gradients) by position, and measures them."""

Reference: TypeAlias = Sequence[Expected] | Judge
"""An `Expected` for each output or gradient; or a judge, where a residual is what counts."""
