"""The messages between the runner and a worker."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, Self, TypeVar

from opcheck.conformance.model.axes import Level
from opcheck.conformance.model.case_id import Cell
from opcheck.conformance.model.contract import Contract
from opcheck.conformance.model.races import Conflict, ProgramOrder
from opcheck.conformance.model.randomness import Repeats, SeedKind
from opcheck.conformance.model.reference import Notice
from opcheck.conformance.model.results import Problem
from opcheck.conformance.model.spec import Argument, Case, Layout, Output

T = TypeVar("T")
Poison = Literal["nan", "large", "zero"]
# With the arguments' names, these name the regions of memory that are poisoned.
COTANGENT, OUT, NEW_MEMORY = "cotangent", "out", "new memory"


class Loadable(Hashable, Protocol):
    """A function that can be sent to a worker, and is rebuilt there."""

    def load(self) -> Any: ...


@dataclass(frozen=True)
class Skip:
    """Why something does not run."""

    status: Literal["unsupported", "unavailable"]
    reason: str
    declined: bool = False
    """Whether the function itself said so, and not its backend."""


@dataclass(frozen=True, kw_only=True)
class Call:
    """One function on one case, in one cell."""

    op: str
    roles: tuple[Argument, ...]
    """Those of the arrays in `case`, which holds none that is absent."""
    absent: tuple[int, ...] = ()
    """The positions at which the function gets None."""
    backend: str
    impl: Loadable | None = None
    is_against_formula: bool = False
    """Whether the spec is a user's formula."""
    cell: Cell
    gpu: int = 0
    """Which one "cuda" means."""
    level: Level = "standard"
    compiler_level: Level = "standard"
    """The level whose compiler static mode uses."""
    dtype: str
    case: Case
    params: Mapping[str, Any] = field(default_factory=dict)
    """The case's parameters with the defaults filled in, for a backend to look at."""
    traits: tuple[str, ...] = ()
    outputs: tuple[Output, ...] = ()
    cotangents: tuple[Any, ...] = ()
    """One for each output, or None. In a grad2 check a direction for each gradient follows."""
    loss: Loadable | None = None
    """The spec's `Gradient.cotangents`, which makes the real ones of these and the outputs."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    contract: Contract = field(default_factory=Contract)
    needs_backward: bool = True
    """Whether a function that has no backward pass fails the grad check, or declines it."""
    backward_passes: int = 1
    seed: int | None = None
    """For a random kernel's generators."""
    seeds: Mapping[str, SeedKind] = field(default_factory=dict)
    """The arguments that follow from it."""
    has_tensor_seeds: bool = False
    """Whether those that only the kernel takes are tensors."""
    is_twice: bool = False
    """Whether a second call follows, with no seeding between them."""
    as_if_tuned: bool = False
    """Whether an autotuner also runs its config beforehand, as tuning would."""
    order: ProgramOrder | None = None
    """In which an interpreter runs a kernel's programs, if not in the rising one."""
    compares_batches: bool = False
    """Whether its bits are held to those of calls on other batches."""
    poison: Poison | None = None
    """What fills the memory around the arrays, and the memory that the kernel allocates."""
    clean: frozenset[str] = frozenset()
    """The regions that hold zeros instead, for finding out which of them a kernel reads."""
    seconds: float = 30.0
    """About how long it may take."""

    def poison_of(self, region: str) -> Poison | None:
        return "zero" if region in self.clean else self.poison

    @property
    def layouts(self) -> tuple[Layout, ...]:
        """How the arrays lie in memory when the function gets them."""
        return tuple(map(Argument.laid_out, self.roles, self.case.layouts()))

    def may_write(self, role: Argument) -> bool:
        return role.may_change or self.contract.may_write_inputs

    def with_arrays(self, arrays: Iterable[Any]) -> Self:
        return replace(self, case=replace(self.case, arrays=tuple(arrays)))

    @property
    def named(self) -> dict[str, Any]:
        """The arrays, by their names."""
        return dict(zip(self.arguments, self.case.arrays, strict=True))

    @property
    def is_large(self) -> bool:
        """Whether an interpreter may need seconds for it."""
        return bool(sum(value.size for value in self.case.arrays) > 4096)

    @property
    def is_sparse(self) -> bool:
        return any(hasattr(value, "indices") for value in self.case.arrays)

    @property
    def arguments(self) -> list[str]:
        return [role.name for role in self.roles]

    @property
    def differentiated(self) -> list[int]:
        return [i for i, role in enumerate(self.roles) if role.has_gradient]

    def of_differentiated(self, items: Sequence[T]) -> list[T]:
        """From one item for each array to one for each gradient."""
        return [items[i] for i in self.differentiated]


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What came of a call, before any comparison with the exact result."""

    outputs: tuple[Any, ...] | None = None
    """Present only if they can be given the right shapes and dtypes; so are the gradients."""
    gradients: tuple[Any, ...] | None = None
    raised: Problem | None = None
    """The exception, which for an invalid input is the right answer."""
    problems: tuple[Problem, ...] = ()
    skip: Skip | None = None
    notices: tuple[Notice, ...] = ()
    next_call: "Outcome | None" = None
    """With `Call.is_twice`."""
    repeats: Repeats | None = None
    first_row: int = 0
    """Of a tiled call, which gives one copy of the case back: where that copy began."""
    compared: str = ""
    """Of calls whose results were held to each other, and to no reference: what they covered."""
    device_fault: bool = False
    """The device is unusable in this process from now on."""
    interpreter: str = ""
    """What ran the kernel in place of its compiler and its device."""
    counts_steps: bool = False
    """Whether that interpreter would have given up by itself on a case that is too large."""
    conflicts: tuple[Conflict, ...] = ()
    """Those that an interpreter saw between a kernel's programs, each with an order to try."""
    has_gpu_code: bool = False
    """Whether it launched a kernel of its own on the GPU, or tried to."""

    @property
    def complaint(self) -> str:
        """The words of the exception, whether or not it counts as a refusal."""
        return self.raised.message if self.raised else self.skip.reason if self.skip else ""


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a backend can do for one operator on this machine."""

    lacks: Skip | None = None
    skips: Mapping[Cell, Skip] = field(default_factory=dict)
    version: str = ""
    static: str = ""
    free_gpu_bytes: int | None = None
    has_strides: bool = False
    can_reserve: bool = False
    """Whether a view on the CPU may span gigabytes, and take only its entries' pages."""
    environment: Mapping[str, str] = field(default_factory=dict)
