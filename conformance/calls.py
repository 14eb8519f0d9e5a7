"""The messages between the runner and a worker."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from opcheck.conformance.axes import Level
from opcheck.conformance.implementation import Impl
from opcheck.conformance.results import Problem
from opcheck.conformance.sparse import Sparse, Value
from opcheck.conformance.spec import Case, Output
from opcheck.conformance.workers.shipping import Parcel


@dataclass(frozen=True)
class Cell:
    device: str
    mode: str
    check: str


@dataclass(frozen=True)
class Obstacle:
    """Why something does not run."""

    status: Literal["unsupported", "unavailable"]
    reason: str


@dataclass(frozen=True, kw_only=True)
class Call:
    """One function on one case, in one cell."""

    op: str
    arguments: tuple[str, ...]
    backend: str
    impl: Impl | None = None
    cell: Cell
    level: Level = "standard"
    dtype: str
    case: Case
    params: Mapping[str, Any] = field(default_factory=dict)
    """The case's parameters with the defaults filled in, for a backend to look at."""
    traits: tuple[str, ...] = ()
    outputs: tuple[Output, ...] = ()
    weights: tuple[Any, ...] = ()
    cotangents: Parcel | None = None

    @property
    def is_sparse(self) -> bool:
        return any(isinstance(value, Sparse) for value in self.case.arrays)


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What came of a call, before any comparison with the exact result."""

    outputs: tuple[Value, ...] | None = None
    """Present only if their shapes and dtypes are right; so are the gradients."""
    gradients: tuple[Value, ...] | None = None
    raised: Problem | None = None
    """The exception, which for an invalid input is the right answer."""
    problems: tuple[Problem, ...] = ()
    obstacle: Obstacle | None = None
    device_fault: bool = False
    """The device is unusable in this process from now on."""


@dataclass(frozen=True, kw_only=True)
class Offering:
    """What a backend can do for one operator on this machine."""

    lacks: Obstacle | None = None
    obstacles: Mapping[Cell, Obstacle] = field(default_factory=dict)
    version: str = ""
    static: str = ""
    environment: Mapping[str, str] = field(default_factory=dict)
