"""What an operator declares. A spec states the mathematics, and knows no framework."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, TypeAlias

from opcheck.conformance.axes import Level
from opcheck.conformance.draw import Draw
from opcheck.conformance.layouts import Layout, fitting


@dataclass(frozen=True, eq=False)
class Case:
    """One input of an operator."""

    arrays: tuple[Any, ...]
    """NumPy arrays or `Sparse` values, in the order of the signature."""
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

    def layouts(self) -> tuple[Layout, ...]:
        given = self.layout if isinstance(self.layout, tuple) else (self.layout,) * len(self.arrays)
        return tuple(fitting(one, x.ndim) for one, x in zip(given, self.arrays, strict=True))


Family: TypeAlias = Callable[[Draw], Iterable[Case]]
"""A generator of cases. Its name, with hyphens for underscores, is part of each case's id."""


@dataclass(frozen=True)
class Output:
    """The shape and dtype that an output must have."""

    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Bound:
    """The largest error that passes: from a sound textbook kernel, and from one of ours."""

    standard: float
    tight: float


@dataclass(frozen=True)
class Measure:
    """One error of one result. It fails unless `error` is at most the bound, so NaN fails."""

    what: str
    """What was measured, such as "output" or "gradient of tau". Failures are grouped by it."""
    error: float
    bound: Bound
    _: KW_ONLY
    index: tuple[int, ...] | None = None
    """Where the worst entry is."""
    got: complex | None = None
    exact: complex | None = None
    at: Mapping[str, complex] = field(default_factory=dict)
    """The input entries behind the worst entry, by argument, where there are such."""
    note: str = ""
    """A sentence that helps the reader of a failure."""
    profile: Sequence[tuple[float, float]] = ()
    """A few dozen (input, error) points, for a plot."""


Judge: TypeAlias = Callable[..., Iterable[Measure]]
"""Holds an exact reference. Takes the outputs (or gradients) by position, and measures them."""


@dataclass(frozen=True, kw_only=True)
class Gradient:
    """An operator's vector-Jacobian product: the gradient of Re Σ conj(cotangent)·output."""

    reference: Callable[[Case, tuple[Any, ...]], Judge]
    """Takes the case and its weights. The judge takes one gradient for each argument."""
    weights: Callable[[Case, Draw], tuple[Any, ...]] | None = None
    """Draws one weight array (or None) for each output. By default: ±[0.5, 1) everywhere."""
    cotangents: Callable[[tuple[Any, ...], tuple[Any, ...]], tuple[Any, ...]] | None = None
    """Turns the weights and the subject's outputs into cotangents, for a loss that is not linear.
    By default the weights are the cotangents. An output whose cotangent is None is left out."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Spec:
    """An operator: what it computes, on which inputs to try it, and how to measure its error."""

    name: str
    summary: str = ""
    arguments: tuple[str, ...]
    """The names of the arrays, which go by position."""
    params: Mapping[str, Any] = field(default_factory=dict)
    """The keyword parameters, with their defaults."""
    dtypes: tuple[str, ...]
    families: tuple[Family, ...]
    outputs: Callable[[Case], Sequence[Output]]
    reference: Callable[[Case], Judge]
    """Computes the exact result, once for all backends and modes. The judge sees only outputs
    whose shapes and dtypes are right."""
    unit: str = "eps"
    """What its errors count."""
    gradient: Gradient | None = None
    invalid: tuple[Family, ...] = ()
    """Families of inputs that must be refused."""
    traits: Callable[[Case], Iterable[str]] | None = None
    """Words that tell its valid cases apart, such as "square", for describing what fails."""
    shrink: Callable[[Case, tuple[int, ...] | None], Iterable[Case]] | None = None
    """Valid cases that are simpler than a failing one, boldest first. It is given the index of
    the worst entry, where there is one."""

    @property
    def signature(self) -> str:
        keywords = [f"{name}={default!r}" for name, default in self.params.items()]
        parts = [*self.arguments, *(["*", *keywords] if keywords else [])]
        return f"{self.name}({', '.join(parts)})"

    def filled(self, case: Case) -> Case:
        """The case with every parameter that it leaves out at its default."""
        return replace(case, params={**self.params, **case.params})


def family_name(family: Family) -> str:
    return family.__name__.strip("_").replace("_", "-")
