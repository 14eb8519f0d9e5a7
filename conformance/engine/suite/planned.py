"""A case with its place in the spec."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from opcheck.conformance.cases.traits import traits_of
from opcheck.conformance.engine.variations.variation import PLAIN, Variation
from opcheck.conformance.model import (
    Argument,
    Case,
    CaseId,
    Cell,
    Contract,
    Poison,
    Spec,
    is_inexact,
)
from opcheck.conformance.model.arrays.entries import oddities
from opcheck.conformance.model.arrays.sparse import Sparse, stored_arrays

_LARGEST_SECOND = 2**12  # Entries of a case whose second derivatives are judged.


@dataclass(frozen=True, kw_only=True, eq=False)
class PlannedCase:
    dtype: str
    family: str
    index: str
    seed: int
    case: Case
    roles: Sequence[Argument]
    valid: bool
    traits: tuple[str, ...]
    static: bool = True
    poison: Poison = "nan"
    variation: Variation = PLAIN
    origin: "PlannedCase | None" = None
    """For a variation: the case that it was made from."""
    key: Hashable = None
    """Equal for the cases of a suite that have the same references. None for one made later."""
    order: tuple[int, ...] = ()
    """Its place in a report, among those of its dtype."""
    is_ordinary: bool = False
    """Whether a run's resolution is measured on it."""
    is_probed: bool = False
    """Whether that is done even if the reference is a judge, which takes further calls of it."""

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        """Of the arrays that are present, as the kernel gets them."""
        return self.variation.shapes(self.case.present())

    @property
    def size(self) -> int:
        return self.variation.size(self.case)

    def id_in(self, op: str, backend: str, cell: Cell) -> CaseId:
        place = cell.device, cell.mode, cell.check
        return CaseId(op, backend, self.dtype, *place, self.family, self.index)

    def checks(self, spec: Spec) -> tuple[str, ...]:
        if not self.valid:
            return ("invalid",)
        if self.origin:
            return self.variation.checks
        if spec.gradient is None or not self.case.grad or not is_inexact(self.dtype):
            return ("forward",)
        is_dense = not any(isinstance(x, Sparse) for x in self.case.arrays)
        has_second = is_dense and "empty" not in self.traits and self.size <= _LARGEST_SECOND
        return ("forward", "grad", "grad2") if has_second else ("forward", "grad")

    def cells(self, spec: Spec, offered: Sequence[Cell]) -> list[Cell]:
        checks = self.checks(spec)
        return [c for c in offered if c.check in checks and (self.static or c.mode == "eager")]

    def with_case(self, spec: Spec, case: Case) -> Self:
        traits = traits_of(spec, case, self.dtype, valid=self.valid)
        traits = (*traits, *self.variation.traits)
        return replace(self, case=case, traits=traits, key=None, is_ordinary=False, is_probed=False)

    def is_assumed_away(self, contract: Contract) -> bool:
        """Whether the kernel has said that it is never given such an input."""
        case = self.case.present()
        layouts = {*case.layouts(), self.variation.layout}
        if "contiguous" in contract.assume and layouts - {"contiguous", "offset"}:
            return True
        if not contract.assume.isdisjoint((self.origin or self).case.ruled_out_by):
            return True
        return not contract.assume.isdisjoint(("finite", "non-empty")) and any(
            ("non-empty" if oddity == "empty" else "finite") in contract.assume
            for role, value in zip(self.roles, self.case.arrays, strict=True)
            if value is not None
            for oddity in oddities(stored_arrays(value)[0]) - role.usual_oddities
        )
