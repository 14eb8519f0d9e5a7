"""What a run found. These plain values are all that the reports know of the engine."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from opcheck.conformance.model.axes import STATUSES, Status
from opcheck.conformance.model.case_id import CaseId
from opcheck.conformance.model.coverage import Coverage, Strictness
from opcheck.conformance.model.fault import Fault
from opcheck.conformance.model.races import ProgramOrder
from opcheck.conformance.model.reference import Extent, Notice
from opcheck.conformance.model.severity import SEVERITIES, Severity

ClaimStatus = Literal["met", "broken", "unchecked"]
LAYERS = "layers"
"""The family of the results on a module's layers. Their number is the layer's path."""
WHOLE_MODEL = "whole-model"
"""The family of a model's result on its example, where it is otherwise judged layer by layer."""


@dataclass(frozen=True, kw_only=True)
class OfSubject:
    """What names the function under test. `impl` is None for the backend's own."""

    op: str
    backend: str
    impl: str | None = None

    @property
    def subject(self) -> tuple[str, str, str | None]:
        return self.op, self.backend, self.impl

    @property
    def naming(self) -> dict[str, Any]:
        """These fields, for another record about the same subject."""
        return {"op": self.op, "backend": self.backend, "impl": self.impl}


@dataclass(frozen=True)
class Problem:
    """One thing that was wrong with one call."""

    symptom: str = field(init=False)
    fault: Fault
    message: str
    _: KW_ONLY
    error: float | None = None
    bound: float | None = None
    index: tuple[int, ...] | None = None
    got: str | None = None
    exact: str | None = None
    relative: float | None = None
    """How far off that entry is, as a share of its own size or of its neighbours'."""
    at: tuple[float, ...] = ()
    """The sizes of the input entries behind it, where there are such."""
    extent: Extent | None = None
    form: str | None = None
    """A wrong shape or dtype and the right one, as in "(1, 3) for (3,)"."""
    line: int | None = None
    """Where an exception left the code of a design document."""
    order: ProgramOrder | None = None
    """The order of programs that shows a race, unless the rising one does."""
    known: bool = False
    """Whether the baseline accepts it."""
    evidence: Any = field(default=None, compare=False, repr=False)
    """What its variation needs to write a script. It is not stored."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "symptom", self.fault.symptom)


@dataclass(frozen=True, kw_only=True)
class Witness:
    """An input that fails, with its exact values, and what came of it."""

    id: str
    """The case that it is, or was shrunk from."""
    inputs: Mapping[str, Any] | None
    """Each argument as JSON values. None for a large input, which the id and the seed rebuild."""
    params: Mapping[str, Any]
    message: str
    got: str | None = None
    exact: str | None = None
    line: int | None = None
    script: str | None = None
    """A stand-alone reproduction."""
    forms: str = ""
    """The dtype, shape and strides of each argument, in words."""
    integers: str = ""
    """The values of the small integer and boolean arguments, which often are the whole story."""


@dataclass(frozen=True, kw_only=True)
class Result(OfSubject):
    """The verdict on one case, in one cell of the matrix."""

    id: str = field(init=False)
    dtype: str
    device: str
    mode: str
    check: str
    family: str
    number: str
    """The last part of its id."""
    variation: str = ""
    """If it is another case that is tried again in some other way: the name of that way."""
    shapes: tuple[tuple[int, ...], ...] = ()
    params: Mapping[str, Any] = field(default_factory=dict)
    traits: tuple[str, ...] = ()
    status: Status
    error: float | None = None
    bound: float | None = None
    torch_error: float | None = None
    message: str = ""
    declined: bool = False
    """Whether the function itself said that it does not take this case."""
    dropped: bool = False
    """Whether opcheck gave the case up, since it has no reference for it."""
    vacuous: bool = False
    """Whether the case was empty, or passed with no entry compared."""
    interpreter: str = ""
    """What ran the kernel in place of its compiler and its device."""
    notices: tuple[Notice, ...] = ()
    problems: tuple[Problem, ...] = ()
    witness: Witness | None = None
    profile: tuple[tuple[float, float], ...] = ()
    """(input, error) points, for a plot."""
    strictness: tuple[Strictness, ...] = field(default=(), compare=False, repr=False)
    """What a report's coverage is added up from. It is not stored."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "id", str(self.case_id))

    @property
    def case_id(self) -> CaseId:
        cell = self.device, self.mode, self.check
        return CaseId(self.op, self.backend, self.dtype, *cell, self.family, self.number)

    @property
    def ran(self) -> bool:
        return self.status in ("pass", "fail", "known")

    @property
    def measured(self) -> bool:
        """Whether it shows anything of the values that the function computes."""
        return self.ran and self.check != "invalid" and not self.vacuous

    @property
    def rank(self) -> int:
        return max(map(len, self.shapes), default=0)


@dataclass(frozen=True, kw_only=True)
class Cause(OfSubject):
    """Failures that seem to come from one fault, and what their cases have in common."""

    faults: tuple[Fault, ...]
    symptom: str = field(init=False)
    also: tuple[str, ...] = field(init=False)
    """Further symptoms that seem to come from the same fault."""
    severity: Severity = "ordinary"
    description: str
    traits: tuple[str, ...] = ()
    """The traits that set its cases apart from those that pass."""
    known: bool = False
    cases: tuple[str, ...]
    error: float | None = None
    """The worst error among its cases."""
    witness: Witness
    unshrunk: str = ""
    """Which entries were wrong in the case before it was shrunk."""
    threshold: str = ""
    """The size from which it shows, as in "fails from 4,097 columns of x"."""
    remedy: str = ""
    """The options under which its cases pass."""
    layer: str | None = None
    """In a module: the path of the first layer that shows it. "" is the module's own code."""
    layer_witness: Witness | None = None
    """That layer's own input, where `witness` is the whole module's."""
    parts: tuple[Any, ...] = field(default=(), compare=False, repr=False)
    """The causes that one remedy made into this one. They are not stored."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "symptom", self.fault.symptom)
        object.__setattr__(self, "also", tuple(fault.symptom for fault in self.faults[1:]))

    @property
    def fault(self) -> Fault:
        return self.faults[0]


def gravest_first(causes: Iterable[Cause]) -> tuple[Cause, ...]:
    """Those that a baseline accepts come last."""
    return tuple(sorted(causes, key=lambda cause: (cause.known, SEVERITIES.index(cause.severity))))


@dataclass(frozen=True, kw_only=True)
class Layer(OfSubject):
    """One call of one submodule, judged by itself on the input that the formula's got."""

    path: str
    kind: str
    """The formula's class."""
    call: int = 1
    status: Status
    forward: float | None = None
    """Its worst error, as a share of the bound. So is `backward`."""
    backward: float | None = None
    resolution: float | None = None
    note: str = ""
    """Why it was not judged by itself, or what was left out."""

    @property
    def title(self) -> str:
        return (self.path or "(the model)") + f"#{self.call}" * (self.call > 1)


def layer_name(path: str) -> str:
    return f"layer {path}" if path else "the model's own code"


def pattern_of(path: str) -> str:
    """What the layers of a stack have in common, as in `layers.*.mlp`."""
    return ".".join("*" if part.isdecimal() else part for part in path.split("."))


@dataclass(frozen=True, kw_only=True)
class Subject(OfSubject):
    """One implementation of one operator, as it was judged."""

    impl_file: str | None = None
    impl_line: int | None = None
    """Where a design document defines the function."""
    bounds: str
    unit: str
    version: str = ""
    """The backend's framework and its version."""
    static: str = ""
    """How graphs were captured."""
    binaries: Mapping[str, str] = field(default_factory=dict)
    """The compiled libraries that it loaded, each with its SHA-256."""
    replay: tuple[str, ...] = ()
    """The options that `opcheck replay` needs beside a case's id."""
    contract: tuple[str, ...] = ()
    """What the user said that it promises, as options."""
    is_own_reference: bool = False
    """Whether it was held to its own float64 result, so that a pass shows only consistency."""
    obstacles: tuple[str, ...] = ()
    """Why the backend runs no function at all in some cells, as their results say it."""


@dataclass(frozen=True, kw_only=True)
class CheckedClaim(OfSubject):
    """One promise of an RFC's test plan, at its place there, and whether a subject keeps it."""

    path: str
    line: int
    column: int
    kind: str
    """dtype, device, mode, rank or backward."""
    value: str
    status: ClaimStatus
    """People read "unchecked" as "not checkable here"."""
    message: str

    @property
    def title(self) -> str:
        return self.kind if self.kind == self.value else f"{self.kind} {self.value}"


@dataclass(frozen=True, kw_only=True)
class Report:
    """Everything that one run found."""

    seed: int
    level: str
    environment: Mapping[str, str] = field(default_factory=dict)
    subjects: tuple[Subject, ...] = ()
    results: tuple[Result, ...] = ()
    causes: tuple[Cause, ...] = ()
    stale: tuple[str, ...] = ()
    """The entries of the baseline whose cases ran and no longer fail."""
    notes: tuple[str, ...] = ()
    claims: tuple[CheckedClaim, ...] = ()
    unchecked: tuple[str, ...] = ()
    """A sentence for each thing that was asked for, and on which nothing was measured."""
    coverage: Coverage = field(default_factory=Coverage)
    layers: tuple[Layer, ...] = ()
    """In the order in which their calls end."""
    layer_caveats: tuple[str, ...] = ()
    """Those of the notes that say what the layers' verdicts leave open."""

    @property
    def summary(self) -> dict[str, int]:
        counts = Counter(result.status for result in self.results)
        return {status: counts[status] for status in STATUSES}

    @property
    def failures(self) -> tuple[Result, ...]:
        return tuple(result for result in self.results if result.status == "fail")

    @property
    def broken_claims(self) -> tuple[CheckedClaim, ...]:
        return tuple(claim for claim in self.claims if claim.status == "broken")

    @property
    def ok(self) -> bool:
        """Whether all that was asked for ran, nothing new failed, and no claim broke."""
        checked = any(result.ran for result in self.results) and not self.unchecked
        return checked and not self.failures and not self.broken_claims


def why_unchecked(report: Report, ops: Sequence[str] = ()) -> str | None:
    """The message for a run that left out something asked for, or one of `ops`, or everything."""
    if report.unchecked:
        return "\n".join(report.unchecked)
    for op in ops or [None]:  # type: ignore[list-item]
        results = [result for result in report.results if op in (None, result.op)]
        if not any(result.ran for result in results):
            return f"nothing was checked{f' for {op}' if op else ''}: {reasons_of(results)}"
    return None


def reasons_of(results: Sequence[Result]) -> str:
    """Why these results show nothing. The function's own words come first."""
    idle = sorted((r for r in results if not r.ran), key=lambda result: not result.declined)
    if reasons := list(dict.fromkeys(result.message for result in idle))[:3]:
        return "; ".join(reasons)
    if results:
        return "no case left an entry to measure"
    return "it has no case for this choice of dtypes and checks"
