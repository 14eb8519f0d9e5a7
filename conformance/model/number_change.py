"""How the results of two implementations differ on the same inputs."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class NumberChange:
    """One dtype, device and check. A result is one entry of an output or of a gradient."""

    kernel: str
    dtype: str
    device: str
    check: str
    results: int = 0
    """How many both sides gave."""
    differing: int = 0
    most_ulps: float = 0.0
    """The largest gap between two finite results, in steps of their dtype."""
    most_relative: float = 0.0
    """The largest gap, as a share of the largest finite entry of its array."""
    non_finite: int = 0
    """The differing results that are NaN or infinite on a side."""
    nearer: int = 0
    further: int = 0
    """With `nearer`: where the exact value of a differing result is known, which way it moved."""
    error_before: float | None = None
    error_after: float | None = None
    """The worst error in the cases that differ, as `opcheck run` measures it."""
    unit: str = ""
    gained: int = 0
    lost: int = 0
    """With `gained`: the cases on which only one side gives a result."""
    unsteady: bool = False
    """Whether the old side differs from itself, so that a difference shows nothing."""
    example: str = ""

    @property
    def changed(self) -> bool:
        return self.differing > 0 and not self.unsteady
