"""`elementwise`: an operator's spec from its function in mpmath."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from opcheck.conformance.bounds.ulps import second, settle
from opcheck.conformance.bounds.ulps.function import Function, Interval
from opcheck.conformance.bounds.ulps.measures import Judges
from opcheck.conformance.bounds.ulps.meter import UlpMeter, Ulps
from opcheck.conformance.bounds.ulps.settle import Formula
from opcheck.conformance.cases.cuts import axes_of_first
from opcheck.conformance.model import FLOATS, Case, Gradient, Output, Spec, UsageError, unknown
from opcheck.conformance.specs.elementwise.shape_cases import Shapes, weights
from opcheck.conformance.specs.elementwise.shrinker import shrink
from opcheck.conformance.specs.elementwise.value_cases import Binary, Unary


@dataclass(frozen=True, kw_only=True, eq=False)
class ElementwiseSpec(Spec):
    """A spec that can also be asked about single points, as a sweep does."""

    function: Function
    ulps: Ulps

    def meter(self, check: str, dtype: str, bounds: str) -> UlpMeter:
        """What `run` measures with: the value, or in a grad check the first argument's gradient."""
        return UlpMeter(self.function, self.ulps, dtype, bounds, 0 if check == "grad" else None)


def elementwise(
    name: str,
    *,
    exact: Formula,
    derivative: Formula | Sequence[Formula] | None = None,
    domain: Interval | Sequence[Interval] = (-math.inf, math.inf),
    landmarks: Iterable[float] = (),
    bound: Ulps = Ulps(),  # noqa: B008
    arguments: Sequence[str] = ("x",),
    special: Callable[..., Any] | None = None,
    terms: Formula | None = None,
    derivative_terms: Formula | Sequence[Formula | None] | None = None,
    differentiable: bool = True,
    gated: bool = False,
    dtypes: Sequence[str] = FLOATS,
    summary: str = "",
) -> Spec:
    """The spec of a real function of one array, or of two that broadcast.

    exact: the function, from mpmath numbers to one. It may cancel, and need not handle NaN,
        infinities or poles: precision is raised, and limits are taken.
    derivative: likewise, one for each argument. By default it is derived from `exact`.
    domain: its ends, which belong to it; or one such pair for each argument. Outside lies NaN.
    landmarks: zeros, poles, kinks and branch points. Cases crowd around them on both sides.
    arguments: the names of the arrays.
    special: from the arguments as Python floats to the value that a convention fixes, or None.
    terms, derivative_terms: where the usual formula cancels, the size of what it adds up. The
        standard bound counts ULPs of that. For a derived derivative the default is `exact`.
    gated: whether it is x times a gate that fades as x falls, as silu is. The standard bound then
        lets the gate underflow, and allows NaN at −∞; a notice says so.
    """
    arguments = (arguments,) if isinstance(arguments, str) else tuple(arguments)
    count = len(arguments)
    if count not in (1, 2):
        raise UsageError(f"{name}: an elementwise operator has one argument or two, not {count}")
    if not isinstance(bound, Ulps):
        raise UsageError(f"{name}: `bound` is like Ulps(standard=32, tight=1), not {bound!r}")
    dtypes = (dtypes,) if isinstance(dtypes, str) else tuple(dtypes)
    for dtype in dtypes:
        if dtype not in FLOATS:
            raise unknown(f"dtype for the elementwise operator {name}:", dtype, FLOATS)
    for keyword, given in {"exact": exact, "special": special, "terms": terms}.items():
        if not callable(given) and (given is not None or keyword == "exact"):
            raise UsageError(f"{name}: `{keyword}` is a function, not {given!r}")
    slopes = _for_each(name, "derivative", derivative, count)
    sizes = _for_each(name, "derivative_terms", derivative_terms, count)
    derivatives = tuple(slope or settle.derived(exact, i) for i, slope in enumerate(slopes))
    function = Function(
        exact=exact,
        derivatives=derivatives if differentiable else (),
        domains=_domains(name, domain, count),
        landmarks=_landmarks(name, landmarks),
        special=special,
        terms=terms,
        gated=gated,
        # Backward passes reuse the result, as in 1 − tanh², and inherit its rounding.
        derivative_terms=tuple(
            size or (None if slope else exact) for size, slope in zip(sizes, slopes, strict=True)
        ),
    )
    judges, shapes = Judges(function, bound, arguments), Shapes(function)
    values = Unary(function) if count == 1 else Binary(function)
    gradient = Gradient(
        reference=judges.gradient,
        weights=weights,
        second=partial(second.reference, function, arguments),
    )
    return ElementwiseSpec(
        name=name,
        summary=summary,
        arguments=arguments,
        dtypes=dtypes,
        families=(*values.families(), *shapes.families()),
        invalid=(shapes.mismatched_shapes,) if count == 2 else (),
        outputs=_outputs,
        reference=judges.forward,
        unit="ULP",
        gradient=gradient if differentiable else None,
        shrink=shrink,
        in_place=True,
        axes=lambda case: axes_of_first(case, arguments[0]),
        at_shapes=lambda asked, draw: shapes.asked([asked.get(x) for x in arguments], draw),
        function=function,
        ulps=bound,
    )


def _outputs(case: Case) -> list[Output]:
    shape = np.broadcast_shapes(*(array.shape for array in case.arrays))
    return [Output(shape, case.arrays[0].dtype.name)]


def _for_each(name: str, keyword: str, given: Any, count: int) -> tuple[Formula | None, ...]:
    if given is None:
        return (None,) * count
    formulas = tuple(given) if isinstance(given, list | tuple) else (given,)
    if len(formulas) != count or not all(f is None or callable(f) for f in formulas):
        wanted = "a function" if count == 1 else "a pair of functions, one for each argument"
        raise UsageError(f"{name}: `{keyword}` is {wanted}, not {given!r}")
    return formulas


def _domains(name: str, given: Any, count: int) -> tuple[Interval, ...]:
    try:
        ends = np.broadcast_to(np.array(given, np.float64), (count, 2))
    except (TypeError, ValueError):
        ends = np.zeros((count, 2))
    if not np.all(ends[:, 0] < ends[:, 1]):
        raise UsageError(f"{name}: `domain` is (low, high) with low < high, not {given!r}")
    return tuple((low, high) for low, high in ends.tolist())


def _landmarks(name: str, given: Any) -> tuple[float, ...]:
    try:
        return tuple(float(mark) for mark in given)
    except (TypeError, ValueError):
        raise UsageError(f"{name}: `landmarks` is a list of numbers, not {given!r}") from None
