"""Who is judged on one operator, in which cells; and from a case to a call."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from opcheck.conformance.bounds import result_dtypes
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.engine.request import SPEC_TIMEOUT
from opcheck.conformance.engine.suite.cotangents import draw_cotangents
from opcheck.conformance.engine.suite.planned import PlannedCase
from opcheck.conformance.engine.suite.store import Store
from opcheck.conformance.engine.variations.variation import Variation
from opcheck.conformance.model import Call, Cell, Contract, Level, Output, Skip, Spec, spec_error
from opcheck.conformance.model.deadline import time_limit
from opcheck.conformance.workers.implementation import Impl
from opcheck.conformance.workers.parcel import Parcel
from opcheck.conformance.workers.trees import Imports


@dataclass(frozen=True, kw_only=True)
class SubjectPlan:
    """A function under test, with the cells in which it is to be judged."""

    backend: str
    impl: Impl | None = None
    imports: Imports | None = None
    bounds: str = "standard"
    cells: tuple[Cell, ...]
    skips: Mapping[Cell, Skip] = field(default_factory=dict)
    has_strides: bool = False
    can_reserve: bool = False
    compiler_level: Level = "standard"

    @property
    def label(self) -> str | None:
        return self.impl.label if self.impl else None


@dataclass(frozen=True, kw_only=True)
class OperatorTask:
    """All that is needed to judge cases of one operator, in any process."""

    spec: Parcel
    loss: Parcel | None = None
    candidates: tuple[SubjectPlan, ...]
    second: SubjectPlan | None = None
    """The second reference, where it has this operator."""
    level: Level = "standard"
    timeout: float | None = None
    spec_timeout: float = SPEC_TIMEOUT
    needs_backward: bool = False
    needs_second: bool = False
    contract: Contract = field(default_factory=Contract)
    store: Store | None = None
    """Where its cotangents and references are kept for the next kernel."""

    def narrowed(self, backend: str, cells: tuple[Cell, ...]) -> Self:
        """The task for one subject alone, in these cells."""
        subject = next(c for c in self.candidates if c.backend == backend)
        return replace(self, candidates=(replace(subject, cells=cells),), second=None)

    def kept(self, planned: PlannedCase, what: Hashable) -> Any:
        return self.store.values.get((planned.key, what)) if self.store else None

    def keep(
        self, planned: PlannedCase, what: Hashable, value: object, arrays: Iterable[Any]
    ) -> None:
        if self.store and planned.key is not None:
            self.store.put((planned.key, what), value, arrays)

    def call(
        self,
        subject: SubjectPlan,
        cell: Cell,
        planned: PlannedCase,
        cotangents: tuple[Any, ...] = (),
    ) -> Call:
        """`cotangents` are those of an earlier call in the same check, if there was one."""
        spec: Spec = self.spec.load()
        filled, is_second = spec.filled(planned.case), subject is self.second
        if (described := self.kept(planned, cell.check)) is None:
            described = self._described(spec, planned, cell, cotangents)
        is_named = self.needs_second if cell.check == "grad2" else self.needs_backward
        # Any function is a formula to a kernel that is not that function itself.
        is_against_opaque = spec.opaque is not None and subject.impl is not None
        case = planned.case.present()
        if is_against_opaque and planned.family not in ("example", "calls"):
            case = replace(case, may_refuse=True)
        call = Call(
            op=spec.name,
            roles=tuple(r for r, x in zip(spec.roles, filled.arrays, strict=True) if x is not None),
            absent=tuple(i for i, x in enumerate(filled.arrays) if x is None and not case.form),
            backend=subject.backend,
            impl=subject.impl,
            is_against_formula=spec.formula is not None or is_against_opaque,
            cell=cell,
            gpu=spec.gpu,
            level=self.level,
            compiler_level=subject.compiler_level,
            dtype=planned.dtype,
            case=case,
            params=filled.params,
            traits=planned.traits,
            outputs=described[0],
            cotangents=cotangents or self._for_any_result(described[1]),
            loss=self.loss,
            defaults=spec.params,
            contract=Contract() if is_second else self.contract,
            needs_backward=is_named or subject.impl is None,
            poison=None if is_second else planned.poison,
        )
        if spec.randomness is not None:
            key = f"{spec.name}/{planned.dtype}/{planned.family}/{planned.index}/{planned.seed}"
            seed = int(Draw(planned.dtype, key).integers((), 0, 2**32))
            call = replace(call, seed=seed, seeds=spec.randomness.seeds)
        return self.variation_for(subject, planned).on(call)

    def variation_for(self, subject: SubjectPlan, planned: PlannedCase) -> Variation:
        own = planned.variation
        return own.for_second_reference() if subject is self.second else own

    def _for_any_result(self, cotangents: tuple[Any, ...]) -> tuple[Any, ...]:
        """A cotangent takes its result's dtype, which must not round it."""
        if not self.contract.may_change_dtype:
            return cotangents
        return tuple(c if c is None else result_dtypes.exact_in_all(c) for c in cotangents)

    def _described(
        self, spec: Spec, planned: PlannedCase, cell: Cell, cotangents: tuple[Any, ...]
    ) -> tuple[tuple[Output, ...], tuple[Any, ...]]:
        case = spec.filled(planned.case)
        try:
            with time_limit(self.spec_timeout, "it"):
                outputs = tuple(case.outputs or spec.outputs(case)) if planned.valid else ()
                if cell.has_backward and not cotangents:
                    cotangents = draw_cotangents(spec, planned, outputs, cell.check == "grad2")
        except Exception as error:
            raise spec_error(spec.name, "to describe its outputs", error) from error
        self.keep(planned, cell.check, (outputs, cotangents), cotangents)
        return outputs, cotangents
