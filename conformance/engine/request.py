"""What a run is asked to do, and the check that this makes sense."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

from opcheck.conformance.backends import BACKENDS
from opcheck.conformance.engine.suite.store import Store, store_of
from opcheck.conformance.files.limits import LONGEST_TIMEOUT, MOST_JOBS
from opcheck.conformance.model import (
    BOUNDS,
    CHECKS,
    DEVICES,
    DTYPES,
    LEVELS,
    MODES,
    USUAL_CHECKS,
    Cell,
    Contract,
    Level,
    Spec,
    UsageError,
    unknown,
)
from opcheck.conformance.workers.implementation import Impl
from opcheck.conformance.workers.trees import Imports

SPEC_TIMEOUT = 300.0
_SHORTEST_SPEC_TIMEOUT = 20.0


@dataclass(frozen=True, kw_only=True)
class Request:
    """An empty axis means all of it, and empty `backends` the default one."""

    specs: Sequence[Spec]
    companions: Sequence[Spec] = ()
    """Further specs that nobody named, so that nothing is missing if they have no case."""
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
    contract: Contract = field(default_factory=Contract)
    shapes: Sequence[Mapping[str, tuple[int, ...]]] = ()
    """Further cases, each given by some arguments' shapes."""
    catalogue: Sequence[Spec] = ()
    """opcheck's own specs. Only for these does a framework's operator mean the same."""
    require_devices: bool = True
    """Whether a named device, dtype, mode or check that never runs is an error."""
    require_operators: bool = True
    """Whether something must be measured for each spec, and not just for one of them."""
    needs_backward: bool = False
    """Whether an `impl` that has no backward pass fails, where it would be unsupported."""
    names_static: bool = False
    """Whether the user named static mode, and so asked for the real compiler."""
    fail_fast: bool = False
    keeps_suites: bool = False
    """Whether another kernel may be judged against these specs in this process."""
    imports: Imports | None = None
    """Where the kernel's modules come from, if not from where this process takes them."""
    notes: tuple[str, ...] = ()
    unchecked: tuple[str, ...] = ()
    """What was asked for, and is known beforehand to have no case."""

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
        for spec in self.specs if self.backends and not self.impl else ():
            if spec.own_framework not in ("", *self.backends):
                raise UsageError(f"{spec.name} is {spec.own_framework}'s own, so drop --backend")
        for device in () if self.devices else set(self.default_devices).difference(DEVICES):
            raise UsageError(
                f"the example is on {device}, and opcheck runs only on cpu and cuda."
                " Name one of these to judge the kernel there."
            )
        offered = [d for d in DTYPES if any(d in spec.dtypes for spec in self.specs)]
        for dtype in self.dtypes:
            if dtype not in offered:
                ops = ", ".join(spec.name for spec in self.specs)
                raise UsageError(
                    f"{dtype} is no dtype of {ops}. Choose from: {', '.join(offered)}."
                )
        if self.jobs is not None and self.jobs < 1:
            raise UsageError(f"jobs must be at least 1, not {self.jobs}")
        if self.jobs is not None and self.jobs > MOST_JOBS:
            raise UsageError(f"jobs must be at most {MOST_JOBS}, not {self.jobs}")
        if self.timeout is not None and not 0 < self.timeout <= LONGEST_TIMEOUT:
            wanted = f"a positive number of seconds, at most {LONGEST_TIMEOUT:,}"
            raise UsageError(f"timeout must be {wanted}, not {self.timeout}")

    def require_watchable(self, backend: str) -> None:
        """A kernel must not pass for lack of a way to see its fallback."""
        if not self.contract.forbids_fallback:
            return
        if self.impl is None:
            raise UsageError("--forbid fallback is about a kernel of yours: name it with --impl")
        if backend != "torch":
            raise UsageError(
                "--forbid fallback can watch only a kernel that takes torch's tensors, and the"
                f" backend is {backend}. Name the backend torch, or drop the option."
            )

    def spec_timeout(self, spec: Spec) -> float:
        """For one reference. A short `timeout` shortens it only for the user's own specs."""
        shortest = SPEC_TIMEOUT if spec in self.catalogue else _SHORTEST_SPEC_TIMEOUT
        return SPEC_TIMEOUT if self.timeout is None else max(shortest, 10 * self.timeout)

    def store_of(self, spec: Spec) -> Store | None:
        choices = self.level, self.seed, repr(self.shapes)
        return store_of(spec, choices) if self.keeps_suites else None

    def _default(self, axis: str) -> tuple[str, ...]:
        """What the specs have for an axis that is left empty, if they agree."""
        wished = {spec.defaults.get(axis, ()) for spec in self.specs}
        return wished.pop() if len(wished) == 1 else ()

    @property
    def default_devices(self) -> tuple[str, ...]:
        """For a formula, that of its example."""
        return self._default("devices")

    @property
    def backend_names(self) -> list[str]:
        wished = self._default("backends")
        if self.impl and self.impl.design:
            wished = ()  # It shows what it is written for, whatever its formula is written in.
        elif self.impl and wished not in ((), ("torch",)):
            pass  # The example is made of that framework's tensors.
        elif wished and self.impl:
            wished = self.impl.foreign_backends or wished
        elif self.impl and any(spec.opaque for spec in self.specs):
            wished = tuple(sorted(self.impl.libraries & {"jax", "paddle", "torch"}))[-1:]
        return list(dict.fromkeys(self.backends or wished)) or [
            self.impl.default_backend if self.impl else "native"
        ]

    @property
    def frameworks(self) -> list[str]:
        return [BACKENDS[name].framework for name in self.backend_names]

    @property
    def cells(self) -> tuple[Cell, ...]:
        modes = (
            self.modes or self._default("modes") or (("eager",) if self.level == "quick" else MODES)
        )
        return tuple(
            Cell(device, mode, check)
            for device, mode, check in product(DEVICES, MODES, CHECKS)
            if device in (self.devices or self.default_devices or DEVICES)
            and mode in modes
            and check in (self.checks or (CHECKS if self.level == "deep" else USUAL_CHECKS))
            and (mode == "eager" or check in USUAL_CHECKS)
        )

    def dtypes_of(self, spec: Spec) -> list[str]:
        return [
            dtype
            for dtype in spec.dtypes
            if dtype in (self.dtypes or spec.defaults.get("dtypes", DTYPES))
        ]

    def compiler_level(self, backend: str) -> Level:
        is_asked = self.names_static and BACKENDS[backend].compiles_on_request
        return "deep" if is_asked else self.level

    def bounds_of(self, backend: str) -> str:
        return self.bounds or ("standard" if self.impl else BACKENDS[backend].bounds)
