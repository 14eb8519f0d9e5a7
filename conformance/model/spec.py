"""What an operator declares. A spec states the mathematics, and knows no framework."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, Protocol, TypeAlias

from opcheck.conformance.model.axes import Level
from opcheck.conformance.model.contract import Contract
from opcheck.conformance.model.dtypes import DTYPES, INTEGERS, is_inexact
from opcheck.conformance.model.errors import UsageError, unknown
from opcheck.conformance.model.opaque import Form, Opaque
from opcheck.conformance.model.randomness import Randomness
from opcheck.conformance.model.reference import Reference

Layout = Literal[
    "contiguous",
    "transposed",
    "permuted",
    "strided",
    "reversed",
    "sliced",
    "offset",
    "expanded",
    "interleaved",
    "channels-last",
    "far-apart",
    "far-apart-1",
    "far-apart-2",
    "far-apart-3",
    "far-apart-last",
]
FAR_AXES: dict[Layout, int] = {
    "far-apart": 0,
    "far-apart-1": 1,
    "far-apart-2": 2,
    "far-apart-3": 3,
    "far-apart-last": -1,
}
"""The layouts in which offsets pass 2³¹, each with the axis along which they do."""
_LEAST_RANKS = {"transposed": 2, "permuted": 2, "sliced": 2, "interleaved": 3, "channels-last": 4}
_LEAST_RANKS |= {layout: axis + 1 for layout, axis in FAR_AXES.items() if axis > 0}


def fitting(layout: Layout, ndim: int) -> Layout:
    """`layout`, or "contiguous" where the array has too few axes for it."""
    return layout if ndim >= _LEAST_RANKS.get(layout, 1) else "contiguous"


@dataclass(frozen=True)
class Argument:
    """An array that an operator takes, and its role. A bare name stands for `Argument(name)`."""

    name: str
    dtype: str = "tested"
    """ "tested" for the dtype under test, "index", "mask", or the name of a fixed dtype."""
    _: KW_ONLY
    into: tuple[str, int] | None = None
    """For an index: the argument, and the axis of it, that it points into."""
    optional: bool = False
    """A case may have None in its place, which the function then gets."""
    differentiable: bool | None = None
    """By default it is, if it is floating and is not written to."""
    written: bool = False
    """The function may change it. Its new value is judged as a further output, after the others."""
    scratch: bool = False
    """The function may change it, and its new value is not judged."""
    sparse: bool = False
    is_layout: bool = False
    """Its integers are valid only together, as offsets and slots are. They count as a shape does:
    no variation changes them, and a kernel may decline them."""
    usual_layout: Layout = "contiguous"
    """That of a formula's example, such as a weight's that is stored by columns."""
    usual_oddities: frozenset[str] = frozenset()
    """Those of a formula's example, such as a mask's -inf. No assumption rules them out."""

    def laid_out(self, layout: Layout) -> Layout:
        """What a case's layout means for it. The usual one and "contiguous" change places."""
        if self.usual_layout != "contiguous" and layout in ("contiguous", "offset"):
            return self.usual_layout
        return "contiguous" if layout == self.usual_layout else layout

    def is_emptied(self, array: Any) -> bool:
        """Whether the array has no entries, though the example's has some."""
        return array is not None and 0 in array.shape and "empty" not in self.usual_oddities

    @property
    def may_change(self) -> bool:
        return self.written or self.scratch

    @property
    def has_gradient(self) -> bool:
        floating = self.dtype == "tested" or is_inexact(self.dtype)
        return floating and not self.written if self.differentiable is None else self.differentiable

    def takes(self, dtype: str) -> bool:
        """Whether an array of this dtype fits the role."""
        allowed = {"tested": (dtype,), "index": INTEGERS, "mask": ("bool",)}
        return dtype in allowed.get(self.dtype, (self.dtype,))


@dataclass(frozen=True)
class Output:
    """The shape and dtype that an output must have."""

    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True, eq=False)
class Case:
    """One input of an operator."""

    arrays: tuple[Any, ...]
    """NumPy arrays or `Sparse` values, in the order of the signature; None for an absent one."""
    params: Mapping[str, Any] = field(default_factory=dict)
    """The keyword arguments to pass. A spec's own functions get them with defaults filled in."""
    _: KW_ONLY
    layout: Layout | tuple[Layout, ...] = "contiguous"
    """How the dense arrays lie in memory: one layout for all, or one for each."""
    level: Level = "quick"
    """The lowest level that runs it. A family yields its "deep" cases last."""
    grad: bool = True
    """Whether the gradient is checked on it too."""
    static: bool = False
    """Always run it in static mode, which otherwise takes a sample below level "deep"."""
    may_raise: bool = False
    """Whether an exception is as right an answer as the exact result."""
    traits: tuple[str, ...] = ()
    """Words for what is special about it. "subnormal" marks a subnormal exact result."""
    may_refuse: bool = False
    """Whether an exception counts as declining the case: against a formula, a deliberate one."""
    is_typical: bool = False
    """Whether it is like a formula's example. Its entries are then judged together too."""
    ruled_out_by: tuple[str, ...] = ()
    """The assumptions under which it is not tried, beside those that its arrays show."""
    outputs: tuple[Output, ...] = ()
    """Given where they are known already, in place of `Spec.outputs`."""
    memory: int = 0
    """About how many bytes its reference takes to compute, where its size does not tell."""
    made_from: Any = None
    """What its spec needs to make a smaller case like it."""
    form: Form | None = None
    """How the function is called, if not with arrays by position and parameters by keyword."""
    nudge: float = 0.0
    """For a random formula: by what share its inputs may move, to test its gradients."""
    draws: Any = None
    """For a random formula's reference: what is known of the numbers that the kernel drew."""
    contract: Contract = field(default_factory=Contract)
    """Filled in for a spec's reference."""

    @property
    def size(self) -> int:
        return sum(int(x.size) for x in self.arrays if x is not None)

    def layouts(self) -> tuple[Layout, ...]:
        given = self.layout if isinstance(self.layout, tuple) else (self.layout,) * len(self.arrays)
        pairs = zip(given, self.arrays, strict=True)
        return tuple(fitting(one, 0 if x is None else x.ndim) for one, x in pairs)

    @property
    def is_far_apart(self) -> bool:
        return not FAR_AXES.keys().isdisjoint(self.layouts())

    def present(self) -> "Case":
        """The case without its absent arguments."""
        kept = [i for i, x in enumerate(self.arrays) if x is not None]
        if len(kept) == len(self.arrays):
            return self
        layouts = self.layouts()
        return replace(
            self, arrays=tuple(self.arrays[i] for i in kept), layout=tuple(layouts[i] for i in kept)
        )


Family: TypeAlias = Callable[[Any], Iterable[Case]]
"""From a `Draw` to cases. Its name, with hyphens for underscores, is part of each case's id."""


@dataclass(frozen=True, kw_only=True)
class Gradient:
    """An operator's vector-Jacobian product: the gradient of Re Σ conj(cotangent)·output."""

    reference: Callable[[Case, tuple[Any, ...]], Reference]
    """Takes the case and its weights. It covers each differentiable argument that is present."""
    weights: Callable[[Case, Any], tuple[Any, ...]] | None = None
    """Draws one weight array (or None) for each output. By default: ±[0.5, 1) everywhere."""
    cotangents: Callable[[tuple[Any, ...], tuple[Any, ...]], tuple[Any, ...]] | None = None
    """Turns the weights and the subject's outputs into cotangents, for a loss that is not linear.
    By default the weights are the cotangents. An output whose cotangent is None is left out."""
    second: Callable[[Case, tuple[Any, ...]], Reference | None] | None = None
    """As `reference`, for the gradient of Σ direction·gradient, or None where that is not known.
    The directions follow the weights. By default: differences of a `reference` that is data."""
    second_weights: Callable[[Case, Any], tuple[Any, ...]] | None = None
    """Draws those weights and directions, where random ones will not do."""


@dataclass(frozen=True)
class Axis:
    """A length of a case that can be cut down, so that a failure's threshold can be found."""

    name: str
    length: int
    cut: Callable[[int], Case | None]


def axis_name(axis: int, rank: int, argument: str) -> str:
    words = {1: "columns" if rank > 1 else "entries", 2: "rows"}
    return f"{words.get(rank - axis, f'entries on axis {axis}')} of {argument}"


class Adapter(Protocol):
    """For a spec whose kernels do not take arrays by position and parameters by keyword."""

    def adapt(self, kernel: Any) -> Callable[..., Any]: ...

    def source(self, kernel: Any, case: Case) -> str:
        """Lines that do the same to `f` in the script of that case."""


class UsersFormula(Protocol):
    @property
    def has_blocks_of_rows(self) -> bool:
        """Whether an argument has an entry for every so many rows of another."""

    def __call__(self, *tensors: Any, **params: Any) -> Any:
        """Runs it as a kernel, on torch's tensors."""

    def takes(self, argument: str, values: Any) -> bool:
        """Whether these values are known to be valid for that argument."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Spec:
    """An operator: what it computes, on which inputs to try it, and how to measure its error."""

    name: str
    summary: str = ""
    header: str = ""
    """Its signature, where that is not arrays by position and parameters by keyword."""
    arguments: tuple[str | Argument, ...]
    """The arrays, which go by position."""
    params: Mapping[str, Any] = field(default_factory=dict)
    """The keyword parameters, with their defaults."""
    dtypes: tuple[str, ...]
    families: tuple[Family, ...]
    outputs: Callable[[Case], Sequence[Output]]
    reference: Callable[[Case], Reference]
    """Computes the exact result, once for all backends and modes. Only outputs of the right shape
    and dtype are measured against it."""
    following: Callable[[Case, Sequence[Any]], Reference] | None = None
    """The reference for a kernel's outputs, given the scales among them. See `Expected.leads`."""
    unit: str = "eps"
    """What its errors count."""
    gradient: Gradient | None = None
    invalid: tuple[Family, ...] = ()
    """Families of inputs that must be refused."""
    for_gradients: Callable[["Spec"], "Spec"] | None = None
    """For a spec that tries its backward pass only once a run needs that. From the spec, it makes
    one less the gradients that it turns out to lack, with a note on each."""
    traits: Callable[[Case], Iterable[str]] | None = None
    """Words that tell its valid cases apart, such as "square", for describing what fails."""
    shrink: Callable[[Case, tuple[int, ...] | None], Iterable[Case]] | None = None
    """Valid cases that are simpler than a failing one, boldest first. It is given the index of
    the worst entry, where there is one."""
    axes: Callable[[Case], Sequence[Axis]] | None = None
    at_shapes: Callable[[Mapping[str, tuple[int, ...]], Any], Iterable[Case]] | None = None
    """For `--shape`: from some arguments' shapes and a `Draw` to a case, if it takes them."""
    admit: Callable[[Case], Case | None] | None = None
    """Sees a case whose values, layouts or dtypes the engine has changed, and returns it with its
    `outputs` and `may_refuse`; or None if it is no longer valid."""
    callings: Callable[[], Sequence[Any]] | None = None
    """For `--batch-invariant`: a formula's ways to be called, each as a `Calling`."""
    in_place: bool = False
    """Whether `out` may be the same memory as an input."""
    promotes: bool = True
    """Whether arguments of mixed dtypes should give the dtype that their sum has."""
    has_variations: bool = True
    adapter: Adapter | None = None
    formula: UsersFormula | None = None
    model: Any = None
    """For a module that is judged layer by layer, in place of cases: a `specs.modules.Model`."""
    opaque: Opaque | None = None
    randomness: Randomness | None = None
    reference_needs: str = "scipy"
    """The library that its reference computes with."""
    defaults: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The backends, dtypes, devices or modes of a run that names none."""
    gpu: int = 0
    """Which one "cuda" means."""
    notes: tuple[str, ...] = ()
    """What every report on it should say."""
    replay: tuple[str, ...] = ()
    """The options with which `opcheck replay` finds it."""

    @property
    def roles(self) -> tuple[Argument, ...]:
        return tuple(Argument(x) if isinstance(x, str) else x for x in self.arguments)

    @property
    def own_framework(self) -> str:
        """The framework whose function is its own reference here, if there is one."""
        return self.opaque.framework if self.opaque else ""

    @property
    def signature(self) -> str:
        keywords = [f"{name}={default!r}" for name, default in self.params.items()]
        parts = [*(role.name for role in self.roles), *(["*", *keywords] if keywords else [])]
        return self.header or f"{self.name}({', '.join(parts)})"

    def filled(self, case: Case) -> Case:
        """The case with every parameter that it leaves out at its default."""
        return replace(case, params={**self.params, **case.params})


def family_name(family: Family) -> str:
    return family.__name__.strip("_").replace("_", "-")


def validated(spec: Spec) -> Spec:
    """The spec, if ids can be made from it and it has something to run."""
    if not re.fullmatch(r"[\w.-]+", spec.name):
        raise UsageError(f"an operator's name is letters, digits and _ . -, not '{spec.name}'")
    for dtype in spec.dtypes:
        if dtype not in DTYPES:
            raise unknown(f"dtype in the spec of {spec.name}:", dtype, DTYPES)
    if not spec.dtypes or not spec.families:
        raise UsageError(f"the spec of {spec.name} needs at least one dtype and one family")
    arguments = [role.name for role in spec.roles]
    for role in spec.roles:
        if role.into and role.into[0] not in arguments:
            raise unknown(f"argument for {role.name} to point into:", role.into[0], arguments)
    names = Counter(map(family_name, (*spec.families, *spec.invalid)))
    if repeated := [name for name, count in names.items() if count > 1]:
        raise UsageError(f"the spec of {spec.name} has several families named '{repeated[0]}'")
    return spec
