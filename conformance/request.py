"""What a run is asked to do, and the check that this makes sense."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from opcheck.conformance.axes import BOUNDS, CHECKS, DEVICES, DTYPES, LEVELS, MODES, Level
from opcheck.conformance.backends import BACKENDS
from opcheck.conformance.calls import Cell
from opcheck.conformance.errors import UsageError, unknown
from opcheck.conformance.implementation import Impl
from opcheck.conformance.spec import Spec


@dataclass(frozen=True, kw_only=True)
class Request:
    """An empty axis means all of it, and empty `backends` the default one."""

    specs: Sequence[Spec]
    backends: Sequence[str] = ()
    impl: Impl | None = None
    dtypes: Sequence[str] = ()
    devices: Sequence[str] = ()
    modes: Sequence[str] = ()
    checks: Sequence[str] = ()
    level: Level = "standard"
    bounds: str | None = None
    seed: int = 0
    jobs: int | None = None
    timeout: float | None = None
    spec_files: Sequence[str] = ()
    """Where the user's specs came from, for the replay commands in the report."""
    require_devices: bool = True
    """Whether a device in `devices` that cannot be used is an error."""

    def __post_init__(self) -> None:
        axes: list[tuple[str, Sequence[str], Sequence[str]]] = [
            ("backend", self.backends, list(BACKENDS)),
            ("dtype", self.dtypes, DTYPES),
            ("device", self.devices, DEVICES),
            ("mode", self.modes, MODES),
            ("check", self.checks, CHECKS),
            ("level", [self.level], LEVELS),
            ("bounds", [self.bounds] if self.bounds else [], BOUNDS),
        ]
        for axis, given, known in axes:
            for name in given:
                if name not in known:
                    raise unknown(axis, name, known)
        offered = [d for d in DTYPES if any(d in spec.dtypes for spec in self.specs)]
        for dtype in self.dtypes:
            if dtype not in offered:
                ops = ", ".join(spec.name for spec in self.specs)
                raise UsageError(
                    f"{dtype} is no dtype of {ops}. Choose from: {', '.join(offered)}."
                )
        if self.jobs is not None and self.jobs < 1:
            raise UsageError(f"jobs must be at least 1, not {self.jobs}")
        if self.timeout is not None and not (math.isfinite(self.timeout) and self.timeout > 0):
            raise UsageError(f"timeout must be a positive number of seconds, not {self.timeout}")

    @property
    def backend_names(self) -> list[str]:
        return list(dict.fromkeys(self.backends)) or ["scipy" if self.impl else "native"]

    @property
    def cells(self) -> tuple[Cell, ...]:
        modes = self.modes or (("eager",) if self.level == "quick" else MODES)
        return tuple(
            Cell(device, mode, check)
            for device, mode, check in product(DEVICES, MODES, CHECKS)
            if device in (self.devices or DEVICES)
            and mode in modes
            and check in (self.checks or CHECKS)
        )

    def dtypes_of(self, spec: Spec) -> list[str]:
        return [dtype for dtype in spec.dtypes if dtype in (self.dtypes or DTYPES)]

    def bounds_of(self, backend: str) -> str:
        return self.bounds or ("standard" if self.impl else BACKENDS[backend].bounds)
