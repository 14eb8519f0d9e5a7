"""How much a run could have noticed, and what it left out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Strictness:
    """How closely one case holds one output or gradient."""

    what: str
    entries: int = 0
    free: int = 0
    torch_outside: int = 0
    is_gauged: bool = False
    """Whether its resolution was sought, as it is on ordinary input."""
    resolution: float | None = None
    lost_at: str = ""


@dataclass(frozen=True, kw_only=True)
class Resolution:
    """The least relative error in an output or gradient that would fail an ordinary case."""

    op: str
    backend: str
    impl: str | None = None
    dtype: str
    check: str
    what: str
    resolution: float | None
    """0 where it is held exactly, and None where it is zero, which has no relative error."""
    lost_at: str = ""
    dropped: bool = False
    """Whether every ordinary case was dropped."""

    @property
    def is_lost(self) -> bool:
        """Whether zeros would have passed."""
        return self.resolution is not None and self.resolution >= 1


@dataclass(frozen=True, kw_only=True)
class Coverage:
    declined: int = 0
    dropped: int = 0
    """The cases that opcheck gave up, since it has no reference for them."""
    entries: int = 0
    free_entries: int = 0
    free: float = field(init=False)
    """The share of the entries at which any number passes."""
    torch_outside: int = 0
    """The entries at which torch's own run of the formula breaks the bound."""
    resolution: Mapping[str, float | None] = field(init=False)
    """For each output and gradient by name, the coarsest among `outputs`."""
    outputs: tuple[Resolution, ...] = ()

    def __post_init__(self) -> None:
        coarsest: dict[str, float | None] = {}
        for one in self.outputs:
            known = (x for x in (coarsest.get(one.what), one.resolution) if x is not None)
            coarsest[one.what] = max(known, default=None)
        object.__setattr__(self, "resolution", coarsest)
        object.__setattr__(self, "free", self.free_entries / max(self.entries, 1))

    @property
    def coarsest(self) -> Resolution | None:
        known = (one for one in self.outputs if one.resolution is not None)
        return max(known, key=lambda one: one.resolution or 0.0, default=None)

    @property
    def lost(self) -> tuple[Resolution, ...]:
        return tuple(one for one in self.outputs if one.is_lost)

    def with_more(self, others: Iterable["Coverage"]) -> "Coverage":
        parts = [self, *others]
        counts = ("declined", "dropped", "entries", "free_entries", "torch_outside")
        sums: dict[str, Any] = {name: sum(getattr(x, name) for x in parts) for name in counts}
        return Coverage(
            **sums,
            outputs=tuple(dict.fromkeys(one for part in parts for one in part.outputs)),
        )
