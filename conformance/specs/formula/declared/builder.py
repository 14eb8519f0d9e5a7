"""`operator`: a spec from a declaration. torch is imported once a case is drawn or judged."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from opcheck.conformance.bounds.selection import Selection
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import FLOATS, Case, Family, Spec
from opcheck.conformance.specs.formula.builder import cotangent_scale, spec_of_formula
from opcheck.conformance.specs.formula.declared.declaration import Declaration

_FAMILIES = """example both_signs many_rows scales offsets outliers constant_rows small_integers
    integers indices masks non_finite parameters larger_parameters empty lengths remainders tiles
    aligned long_axes large empty_axes empty_operands"""
_OF_LAYOUTS = ("ragged", "unread")
_ALWAYS_INVALID: dict[str, dict[str, Mapping[str, Any]]] = {
    "dim": {"there is no such axis": {"dim": 9}},
    "reduction": {"there is no such reduction": {"reduction": "total"}},
}


def operator(
    *,
    calls: Sequence[Mapping[str, Any]] = (),
    invalid: Mapping[str, Mapping[str, Any]] | None = None,
    dtypes: Sequence[str] = FLOATS,
    exact: bool = False,
    selects: Selection | None = None,
    constants: Sequence[str] = (),
    written: Sequence[str] = (),
    derived: Mapping[str, str] | None = None,
    promotes: bool = False,
    on_empty: Callable[..., Any] | None = None,
    **first: Any,
) -> Callable[[Callable[..., Any]], Spec]:
    """Makes a spec of a formula that has torch's signature, and never calls what it judges.

    first: the arrays and parameters of the call that gets every family of values and shapes.
    calls: further calls, each as its changes to the first. "grad": False leaves the gradient out.
    invalid: likewise for calls that must raise, each under the reason.
    exact: whether the results are copies or counts, which have no rounding.
    selects: given where the results are picked by their order, so that ties leave a choice.
    constants: the floating arrays that get no gradient.
    written: the arrays that a kernel updates. The formula returns their new values last.
    derived: parameters that follow from the arrays, as Python expressions.
    promotes: whether mixed dtypes give the dtype of their sum. Layers have rules of their own.
    on_empty: stands in where the first array has no entries, if the formula's steps need some.
    """

    def spec_of(function: Callable[..., Any]) -> Spec:
        parameters = inspect.signature(function).parameters
        refused = dict(invalid or {})
        for name, more in _ALWAYS_INVALID.items():
            refused |= more if name in parameters else {}
        declaration = Declaration(
            function=function,
            first=first,
            calls=calls,
            invalid=refused,
            exact=exact,
            selects=selects,
            constants=constants,
            written=written,
            derived=derived or {},
            on_empty=on_empty,
        )
        return _spec(declaration, tuple(dtypes), promotes)

    return spec_of


def _spec(declaration: Declaration, dtypes: tuple[str, ...], promotes: bool) -> Spec:
    function, parameters = declaration.function, declaration.parameters
    name = function.__name__.removesuffix("_")  # `sum_` leaves Python's `sum` in reach.
    header = (p.name if p.default is p.empty else f"{p.name}={p.default!r}" for p in parameters)
    given = (*declaration.convention.positional, *declaration.members)

    def with_torch(step: str, *arguments: Any) -> Any:
        from opcheck.conformance.specs.formula.declared import families

        return getattr(families, step)(declaration, *arguments)

    def family(name: str) -> Family:
        def cases(draw: Draw) -> Iterator[Case]:
            yield from with_torch("drawn", name, draw)

        cases.__name__ = name
        return cases

    return spec_of_formula(
        partial(with_torch, "operator_of"),
        _cotangents,
        name=name,
        header=f"{name}({', '.join(header)})",
        summary=(function.__doc__ or "").partition("\n")[0].removesuffix("."),
        arguments=declaration.roles,
        params={p.name: p.default for p in parameters if p.name not in given},
        dtypes=dtypes,
        families=tuple(map(family, [*_FAMILIES.split(), *_OF_LAYOUTS * declaration.is_ragged])),
        invalid=(family("invalid_calls"),) if declaration.invalid else (),
        promotes=promotes,
        adapter=declaration.convention,
    )


def _cotangents(case: Case, draw: Draw) -> tuple[Any, ...]:
    """The first output alone has a gradient: the others are indices, or running statistics."""
    first, *others = case.outputs
    sizes, signs = draw.uniform(first.shape, 0.5, 1), draw.uniform(first.shape)
    sizes = sizes * cotangent_scale(case, first.dtype)
    return (np.asarray(np.copysign(sizes, signs)).astype(first.dtype), *[None] * len(others))
