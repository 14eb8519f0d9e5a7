"""What a variation is: all that opcheck knows of one way to put a case to a kernel."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from opcheck.conformance.engine.calls import blame, reading
from opcheck.conformance.engine.calls.script import Script
from opcheck.conformance.engine.calls.single import Kernel
from opcheck.conformance.engine.random import seeding
from opcheck.conformance.engine.variations.bases import Base
from opcheck.conformance.model import (
    Call,
    Case,
    Contract,
    Fault,
    Layout,
    Level,
    Notice,
    Outcome,
    Problem,
)

MOST_ARGUMENTS = 8  # Those that get variations of their own.
CALLS_IN_A_SEQUENCE = 3  # At most.
FORWARD, GRAD = ("forward",), ("grad",)
_VARIES = Notice("two calls on one input gave different bits, which --deterministic would fail")


@dataclass(frozen=True, kw_only=True)
class Variation:
    """By itself it is the plain call."""

    family: ClassVar[str] = ""
    needs_strides: ClassVar[bool] = True
    fits_sparse: ClassVar[bool] = False
    changes_cotangents: ClassVar[bool] = False
    comes_last: ClassVar[bool] = False
    """Whether it waits for the results of the others."""
    may_wait: ClassVar[bool] = True
    """Whether opcheck may wait for the GPU during a call, as the search for a fallback does."""
    largest_base: ClassVar[int] = 2**15
    """How many entries its case may have, unless the kernel takes no smaller ones."""
    poisoned: ClassVar[tuple[str, ...]] = ()
    """Further regions of memory that it poisons."""

    name: str = ""
    checks: tuple[str, ...] = (*FORWARD, *GRAD)
    level: Level = "quick"
    traits: tuple[str, ...] = ()
    when: str = ""
    """What sets a wrong value here apart from one in a plain call, as the end of a sentence."""
    hint: str = ""
    """A sentence on the likely fault, for any failure here."""
    layout: Layout = "contiguous"
    """Of the array that it is about."""
    is_new_input: bool = False
    """Whether the spec must first admit what it makes of a case."""
    may_refuse: bool = False
    """Whether any exception declines it."""
    is_vast: bool = False
    """Whether it takes gigabytes."""

    # Choosing its case.

    def is_under(self, contract: Contract) -> bool:
        return True

    def is_wanted(self, dtype: str, passed: "Passed") -> bool:
        return passed.has_strides or not self.needs_strides

    @property
    def needs_intact_inputs(self) -> bool:
        """Whether it makes no sense for a kernel that uses its inputs as scratch."""
        return False

    def is_settled_by(self, failed: "Variation") -> bool:
        """With `comes_last`: whether it would only show that one's fault again."""
        return False

    def prefers(self, base: Base) -> float:
        return 0

    def applied(self, base: Base) -> "tuple[Variation, Case] | None":
        """Itself with what it learns from the case, and its own case. None if that does not fit."""
        return self, base.changed({})

    def rehearsal(self) -> "Variation | None":
        """What the kernel must pass first, for it to apply to a case."""
        return None

    def control(self) -> "Variation | None":
        """If it changes values too: what gives the kernel those values, and changes no more."""
        return None

    # Running it.

    def on(self, call: Call) -> Call:
        return call

    def for_second_reference(self) -> "Variation":
        return PLAIN

    def for_model(self) -> "Variation":
        """What puts the same arrays to a formula, on the CPU."""
        return self

    def patience(self, call: Call) -> int:
        """How many times the limit for one call it may take."""
        return CALLS_IN_A_SEQUENCE if call.contract.deterministic else 1

    def perform(self, kernel: Kernel, call: Call) -> Outcome:
        """In the kernel's worker."""
        is_repeated = call.contract.deterministic and call.cell.check != "invalid"
        return called_twice(kernel, call) if is_repeated else kernel.call(call)

    # Explaining a failure.

    def shapes(self, case: Case) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(map(int, x.shape)) for x in case.arrays)

    def params(self, case: Case) -> Mapping[str, Any]:
        return case.params

    def size(self, case: Case) -> int:
        return case.size

    def quoted_size(self, case: Case) -> int:
        """How many entries its script holds."""
        return case.size

    def explained(
        self,
        problems: Sequence[Problem],
        call: Call,
        outcome: Outcome,
        attempt: Callable[[Call], Outcome] | None,
    ) -> Sequence[Problem]:
        """Wrong values, with the stray memory that they come from. `attempt` repeats a call."""
        region = attempt and blame.region_read(call, self.poisoned, outcome, attempt)
        named = [blame.blamed(problem, region) if region else problem for problem in problems]
        return list({problem.symptom: problem for problem in reversed(named)}.values())[::-1]

    def shrunk(
        self, case: Case, fails: "Callable[[Variation], object]"
    ) -> "tuple[Variation, str] | None":
        """Where it makes the size itself: the smallest that fails, and a sentence on that."""
        return None

    def source(self, script: Script) -> tuple[list[str], list[str]]:
        """The lines that build the inputs, and those that make the calls."""
        return script.inputs(), script.passes()


PLAIN = Variation()


@dataclass(frozen=True)
class Passed:
    """What one subject has passed on one device."""

    device: str
    dtypes: Sequence[str]
    level: Level
    has_strides: bool
    most_entries: int
    can_reserve: bool
    """Whether the gaps of a view take no memory there."""

    @property
    def usual_dtype(self) -> str:
        return "float32" if "float32" in self.dtypes else self.dtypes[0]


def called_twice(kernel: Kernel, call: Call) -> Outcome:
    first = kernel.call(call)
    if first.outputs is None or first.device_fault:
        return first
    second = kernel.call(call)
    if (name := reading.first_difference(call, first, second)) is None:
        return first if first.problems else second
    if seeding.drew_otherwise(call, first, second):
        return replace(second, notices=(seeding.UNSEEDED,))
    if not call.contract.deterministic:
        return replace(second, notices=(_VARIES,))
    message = f"the {name} of a second call on the same input has other bits"
    problem = Problem(Fault("nondeterministic", name), message)
    return replace(second, problems=(*second.problems, problem))
