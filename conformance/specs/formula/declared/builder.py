"""`operator`: a spec from a declaration. torch is imported once a case is drawn or judged."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from opcheck.conformance.bounds.selection import Selection
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import FLOATS, SHARE_OF_ALLOWED, Case, Family, Gradient, Spec
from opcheck.conformance.specs.formula.declared.declaration import Declaration
from opcheck.conformance.specs.formula.declared.drop_in import DropIn

_FAMILIES = """example both_signs scales offsets outliers constant_rows small_integers integers
    indices masks non_finite parameters larger_parameters empty lengths remainders tiles aligned
    long_axes large"""
_ALWAYS_INVALID: dict[str, dict[str, Mapping[str, Any]]] = {
    "dim": {"there is no such axis": {"dim": 9}},
    "reduction": {"there is no such reduction": {"reduction": "total"}},
}


@dataclass(frozen=True, kw_only=True, eq=False)
class DropInSpec(Spec):
    """A spec whose kernels have the signature of torch's function."""

    header: str

    @property
    def signature(self) -> str:
        return self.header


def header_of(name: str, parameters: Sequence[inspect.Parameter]) -> str:
    parts = (p.name if p.default is p.empty else f"{p.name}={p.default!r}" for p in parameters)
    return f"{name}({', '.join(parts)})"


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
        )
        return replace(_spec(declaration, tuple(dtypes)), promotes=promotes)

    return spec_of


def _unknown(case: Case, weights: tuple[Any, ...]) -> None:
    return None


def _spec(declaration: Declaration, dtypes: tuple[str, ...]) -> Spec:
    function, parameters = declaration.function, declaration.parameters
    name = function.__name__.removesuffix("_")  # `sum_` leaves Python's `sum` in reach.
    required = [p.name for p in parameters if p.default is p.empty]
    adapter = DropIn(required, declaration.members, declaration.derived)
    later = _Later(declaration, adapter)
    gradients = partial(later.reference, "gradients")
    return DropInSpec(
        name=name,
        header=header_of(name, parameters),
        summary=(function.__doc__ or "").partition("\n")[0].removesuffix("."),
        arguments=declaration.roles,
        params={
            p.name: p.default for p in parameters if p.name not in (*required, *declaration.members)
        },
        dtypes=dtypes,
        families=tuple(map(later.family, _FAMILIES.split())),
        invalid=(later.family("invalid_calls"),) if declaration.invalid else (),
        outputs=partial(later.cases, "outputs"),
        reference=partial(later.reference, "outputs"),
        unit=SHARE_OF_ALLOWED,
        gradient=Gradient(
            reference=gradients,
            weights=partial(later.reference, "weights"),
            second=_unknown if declaration.selects else gradients,
        )
        if any(role.has_gradient for role in declaration.roles)
        else None,
        axes=partial(later.cases, "axes"),
        at_shapes=partial(later.cases, "asked"),
        adapter=adapter,
        reference_needs="torch",
    )


@dataclass(frozen=True, eq=False)
class _Later:
    """Stands in for the parts of a spec that need torch."""

    declaration: Declaration
    adapter: DropIn

    def reference(self, method: str, *arguments: Any) -> Any:
        from opcheck.conformance.specs.formula.declared.references import references_of

        return getattr(references_of(self.declaration, self.adapter), method)(*arguments)

    def cases(self, method: str, *arguments: Any) -> Any:
        from opcheck.conformance.specs.formula.declared.families import families_of

        return getattr(families_of(self.declaration, self.adapter), method)(*arguments)

    def family(self, name: str) -> Family:
        def cases(draw: Draw) -> Iterator[Case]:
            yield from self.cases("drawn", name, draw)

        cases.__name__ = name
        return cases
