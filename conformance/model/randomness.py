"""What the engine may ask of a formula that draws random numbers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

REPEATED = "repeated-calls"
"""The family whose cases are put to a kernel many times."""
NO_DRAWS = "no-draws"
"""The family whose parameters leave nothing to chance."""
CALLS, NUDGED_CALLS = 128, 32
FALSE_ALARM = 1e-12
"""The most that one check's tests of frequencies may fail a sound kernel with."""

SeedKind = Literal["seed", "offset", "generator"]
_NAMES: dict[SeedKind, str] = {
    "offset": r"(\w+_)?(philox|rng|seed|random)_offsets?",
    "seed": r"(\w+_)?seeds?(_?\d|_tensor|_ptr)?",
    "generator": r"(\w+_)?generator|gen_?",
}


def seed_kind(name: str) -> SeedKind | None:
    """What an argument of this name gives to a random function, if it is its source of draws."""
    return next((kind for kind, form in _NAMES.items() if re.fullmatch(form, name.lower())), None)


@dataclass(frozen=True)
class Finding:
    """A fault that no one entry shows."""

    kind: Literal["frequency", "dependence", "same-draw", "other-draw"]
    what: str
    message: str


@dataclass(frozen=True)
class Recovery:
    """What a kernel's outputs tell of the numbers that it drew."""

    draws: Any
    """For `Case.draws`."""
    findings: tuple[Finding, ...]
    untested: frozenset[str]
    """The outputs whose frequencies one call does not test."""


@dataclass(frozen=True)
class Comparison:
    """Of many calls of a kernel with as many runs of its formula."""

    findings: tuple[Finding, ...]
    resolutions: dict[str, float | None]
    """For each output or gradient that has entries."""


@dataclass(frozen=True)
class Repeats:
    """A kernel's results on one case. Calls 2k and 2k + 1 had no seeding between them."""

    outputs: Sequence[tuple[Any, ...]]
    gradients: Sequence[tuple[Any, ...]] = ()
    nudged: Sequence[tuple[tuple[Any, ...], tuple[Any, ...]]] = ()
    """For some calls 2k: their outputs under the same seed, on two nearby inputs."""


class ManyRuns(Protocol):
    """Of a formula on one case. They are data, and serve every kernel."""

    @property
    def arrays(self) -> list[Any]: ...

    def compared(self, repeats: Repeats) -> Comparison: ...


class Randomness(Protocol):
    @property
    def seeds(self) -> dict[str, SeedKind]:
        """The formula's own arguments that give it its draws."""

    def recovered(self, case: Any, outputs: Sequence[Any]) -> Recovery | None:
        """None where the draws have no effect on the case."""

    def many_runs(
        self, case: Any, differentiated: Sequence[int], cotangents: Sequence[Any]
    ) -> ManyRuns:
        """Of the gradients, if there are cotangents; else of the outputs."""
