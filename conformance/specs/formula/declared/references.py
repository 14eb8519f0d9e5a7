"""The exact results of a declared operator."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from opcheck.conformance.bounds import selection
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import Case, Reference, is_inexact
from opcheck.conformance.specs.formula import reference
from opcheck.conformance.specs.formula.convention import Convention
from opcheck.conformance.specs.formula.declared.declaration import Declaration
from opcheck.conformance.specs.formula.declared.drop_in import DropIn
from opcheck.conformance.specs.formula.families.factory import cotangent_scale
from opcheck.conformance.specs.formula.formula import Formula, to_array


@dataclass(frozen=True)
class References:
    declaration: Declaration
    formula: Formula

    def outputs(self, case: Case) -> Reference:
        selects = self.declaration.selects
        is_rounded = any(is_inexact(x.dtype.name) for x in case.present().arrays)
        if is_rounded and not (self.declaration.exact or selects):
            return reference.outputs(self.formula, case)
        exact = [to_array(y) for y in self.formula(self.formula.tensors(case.arrays), case.params)]
        if selects:
            return selects.judge(case, exact)
        return [selection.exactly("output", exact[0], case)]

    def gradients(self, case: Case, weights: tuple[Any, ...]) -> Reference:
        expected = reference.gradients(self.formula, case, weights)
        if self.declaration.selects:
            return selection.shared_among_equals(case.arrays[0], expected[0])
        return expected

    def weights(self, case: Case, draw: Draw) -> tuple[Any, ...]:
        """The first output alone has a gradient: the others are indices, or running statistics."""
        first, *others = case.outputs
        sizes, signs = draw.uniform(first.shape, 0.5, 1), draw.uniform(first.shape)
        sizes = sizes * cotangent_scale(case, first.dtype)
        return (np.asarray(np.copysign(sizes, signs)).astype(first.dtype), *[None] * len(others))


@cache
def references_of(declaration: Declaration, adapter: DropIn) -> References:
    names = tuple(role.name for role in declaration.roles)
    formula = Formula(
        adapter.adapt(declaration.function),
        Convention(names, names),
        {},
        differentiated=tuple(i for i, role in enumerate(declaration.roles) if role.has_gradient),
    )
    return References(declaration, formula)
