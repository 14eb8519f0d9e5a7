"""What a benchmark found."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

NATIVE = "native"


@dataclass(frozen=True, kw_only=True)
class Timing:
    """One contender, on one workload, with one number of threads."""

    op: str
    dtype: str
    device: str
    size: int
    workload: str
    threads: int
    backend: str
    contender: str
    status: Literal["timed", "fail", "unsupported", "unavailable"]
    items: int
    item: str
    unit: str
    seconds_per_item: float | None = None
    """From the fastest call."""
    error: float | None = None
    message: str = ""

    @property
    def round_key(self) -> tuple[object, ...]:
        """Equal for the timings that were interleaved, and so may be compared."""
        return self.op, self.dtype, self.device, self.size, self.workload, self.threads


@dataclass(frozen=True)
class BenchResult:
    timings: tuple[Timing, ...]
    environment: Mapping[str, str]

    def ratio(self, timing: Timing) -> float | None:
        """Its time over the native kernel's in the same race: above 1 where native is faster."""
        native = next(
            (t for t in self.timings if t.round_key == timing.round_key and t.backend == NATIVE),
            None,
        )
        if native is None or not native.seconds_per_item or timing.seconds_per_item is None:
            return None
        return timing.seconds_per_item / native.seconds_per_item


SpeedStatus = Literal["slower", "unclear", "ok"]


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
