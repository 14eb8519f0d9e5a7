"""A formula with the ways to call it: all that its spec asks of torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opcheck.conformance.bounds import selection
from opcheck.conformance.bounds.selection import Selection
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.structures.scene import Shape
from opcheck.conformance.model import Axis, Case, Output, Reference, is_inexact
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.tensors import to_array
from opcheck.conformance.model.randomness import REPEATED
from opcheck.conformance.specs.formula import reference
from opcheck.conformance.specs.formula.families.factory import CaseFactory
from opcheck.conformance.specs.formula.families.pools import FormulaCalling
from opcheck.conformance.specs.formula.families.shapes import ShapeFamilies
from opcheck.conformance.specs.formula.formula import Formula


@dataclass(frozen=True)
class FormulaOperator:
    formula: Formula
    factories: Sequence[CaseFactory]
    """One for each call that the catalogue declares, or the one of a user's example."""
    is_exact: bool = False
    """Whether the results are copies or counts, which have no rounding."""
    selects: Selection | None = None

    def outputs(self, case: Case) -> Sequence[Output]:
        return [Output(y.shape, y.dtype.name) for y in self._plain(case)]

    def _plain(self, case: Case) -> list[Array]:
        return [to_array(y) for y in self.formula(self.formula.tensors(case.arrays), case.params)]

    def reference(self, case: Case, got: Sequence[Array] = ()) -> Reference:
        if case.draws is not None:
            return list(case.draws.outputs(self.formula, case))
        if self.selects:
            return self.selects.judge(case, self._plain(case))
        is_rounded = any(is_inexact(x.dtype.name) for x in case.present().arrays)
        if self.is_exact or not (is_rounded or self.formula.is_users):
            found = self._plain(case)
            names = ["output"] if len(found) == 1 else [f"output {i}" for i in range(len(found))]
            return list(map(selection.exactly, names, found))
        return reference.outputs(self.formula, case, got)

    def gradients(self, case: Case, cotangents: tuple[Any, ...]) -> Reference:
        if case.draws is not None:
            return list(case.draws.gradients(self.formula, case, cotangents))
        expected = reference.gradients(self.formula, case, cotangents)
        return (
            selection.shared_among_equals(case.arrays[0], expected[0]) if self.selects else expected
        )

    def second(self, case: Case, cotangents: tuple[Any, ...]) -> Reference | None:
        return None if self.selects else self.gradients(case, cotangents)

    def axes(self, case: Case) -> list[Axis]:
        if REPEATED in case.traits:  # Each cut would take many calls, and tell less.
            return []
        return next((f.axes(case) for f in self.factories if f.could_make(case)), [])

    def callings(self) -> list[FormulaCalling]:
        """A user's two factories make one call, and the last varies the most axes."""
        factories = self.factories[-1:] if self.formula.is_users else self.factories
        return list(map(FormulaCalling, factories))

    def asked(self, shapes: Mapping[str, Shape], draw: Draw) -> list[Case]:
        """By the first call that has such shapes."""
        for factory in self.factories:
            fits = shapes.keys() <= set(factory.formula.convention.arrays) and factory.takes(
                draw.dtype
            )
            if fits and (cases := list(ShapeFamilies(factory).asked(shapes, draw))):
                return list(map(factory.finished, cases))
        return []
