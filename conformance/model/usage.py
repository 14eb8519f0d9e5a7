"""How a kernel is called on a case: what lies around its arrays, and which calls go with it."""

from dataclasses import dataclass
from typing import Literal

from opcheck.conformance.model.spec import Layout

Poison = Literal["nan", "large", "zero"]
Steps = Literal[
    "once", "twice", "other-call", "refilled", "second-backward", "some-gradients", "out", "tiled",
    "late-inputs", "busy-default-stream",
]  # fmt: skip
ON_A_SIDE_STREAM: tuple[Steps, ...] = ("late-inputs", "busy-default-stream")

# With the arguments' names, these name the regions of memory that are poisoned.
COTANGENT, OUT, NEW_MEMORY = "cotangent", "out", "new memory"


@dataclass(frozen=True, kw_only=True)
class Usage:
    """The default is one call, on bare arrays."""

    steps: Steps = "once"
    poison: Poison | None = None
    """What fills the memory around the arrays, and the memory that the kernel allocates."""
    clean: frozenset[str] = frozenset()
    """The regions that hold zeros instead, for finding out which of them a kernel reads."""
    arguments: tuple[str, ...] = ()
    """Those that the steps are about: that need a gradient, are tiled, or are also `out`."""
    same: tuple[str, ...] = ()
    """Two arguments that get one array."""
    cotangent: Layout = "contiguous"
    constant_axes: tuple[int, ...] | None = ()
    """The axes along which the cotangent is constant, as after a sum. None stands for all."""
    out: Layout = "contiguous"
    length: int = 0
    """The length to which the first axis is tiled."""
    narrowed: tuple[str, str] | None = None
    """An argument, and the narrower dtype in which it is passed."""
    traits: tuple[str, ...] = ()
    when: str = ""
    """What sets a wrong value here apart from one in a plain call, as the end of a sentence."""

    def poison_of(self, region: str) -> Poison | None:
        return "zero" if region in self.clean else self.poison
