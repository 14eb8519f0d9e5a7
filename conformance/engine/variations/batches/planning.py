"""Finds an operator's batch, and makes the pools of rows on which it is checked.

A case's id ends in CALL:AXIS:ROWS: which of the operator's calls it is, which of that one's batch
axes, and what its rows are like.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from opcheck.conformance.cases.batches.axes import NoBatch, batch_axes, is_inner, name_of
from opcheck.conformance.cases.batches.calling import LONG, ODD, Calling, Wish
from opcheck.conformance.cases.batches.cuts import SCATTERED, Batching
from opcheck.conformance.cases.batches.independence import Model
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.structures.scene import Place
from opcheck.conformance.engine.suite.drawing import first_case
from opcheck.conformance.engine.suite.planned import PlannedCase
from opcheck.conformance.engine.variations.batches.declared import SpecCalling
from opcheck.conformance.engine.variations.batches.rebatched import FAMILY, Rebatched, Unbatched
from opcheck.conformance.engine.variations.batches.telling import Pool
from opcheck.conformance.engine.variations.variation import FORWARD, GRAD, Variation
from opcheck.conformance.model import Case, Level, Notice, Spec, UsageError, is_inexact, summarize

_EXAMPLE = "example"
# For each kind of rows: the lengths of an axis within a row, and which axis that is.
_ROWS = {_EXAMPLE: ((), 0), "long": (LONG, 0), "odd": (ODD, 0), "long-second": (LONG, 1)}
_FIRST_KINDS = (_EXAMPLE, "long")
# Of the largest batch: its rows, the entries that they do not share, and those that it computes.
_MOST_ROWS, _MOST_ENTRIES, _MOST_COST = 8193, 2**22 + 2**16, 2**29
_LEAST_REACH = 9
_TELLING = (64, 256)  # The rows that meet every size: for wide results, and for those of 16 bits.


@dataclass(frozen=True)
class _Found:
    small: Case
    axes: Sequence[Batching]
    independent: frozenset[Place]


@dataclass(frozen=True)
class _Planner:
    """For one call of an operator."""

    spec: Spec
    calling: Calling
    number: int
    dtype: str
    seed: int
    made: set[object] = field(default_factory=set)
    """The axes and shapes of its pools so far."""

    def _draw(self, what: str) -> Draw:
        key = f"{self.spec.name}/{self.dtype}/{FAMILY}/{self.seed}/{self.number}/{what}"
        return Draw(self.dtype, key)

    @cached_property
    def found(self) -> _Found | str:
        """Or why there is no batch."""
        reasons = []
        # Small integers fit a pattern by chance, so a second draw has to bear the first out.
        cases = (self.calling.small(self._draw(what)) for what in ("small", "small again"))
        for small, again in zip(*cases, strict=False):
            try:
                model, second = (Model(self.spec, self.calling, x) for x in (small, again))
            except Exception as error:
                reasons.append(f"opcheck cannot compute its rows ({summarize(error)})")
                continue
            every = [b for b in model.batchings() if second.confirmed(b)]
            try:
                axes = batch_axes(model, every)
            except NoBatch as error:
                reasons.append(str(error))
                continue
            return _Found(small, axes, frozenset(p for b in every for p in b.places(packed=False)))
        return next(iter(reasons), "it has no dense case of several rows")

    def _planned(self, variation: Variation, case: Case) -> PlannedCase:
        case = replace(case, may_refuse=self.spec.formula is not None, may_raise=False)
        plain = PlannedCase(
            dtype=self.dtype,
            family=FAMILY,
            index=variation.name,
            seed=self.seed,
            case=case,
            roles=self.spec.roles,
            valid=True,
            traits=(),
            static=False,
        )
        return replace(plain, variation=variation, origin=plain).with_case(self.spec, case)

    def unbatched(self, reason: str, notices: tuple[Notice, ...] = ()) -> Iterator[PlannedCase]:
        variation = Unbatched(name=f"{self.number}:0:none", reason=reason, notices=notices)
        if first := first_case(self.spec, self.dtype):
            yield self._planned(variation, replace(first.case, layout="contiguous"))

    def pool(self, axis: int, kind: str) -> PlannedCase | None:
        if isinstance(found := self.found, str) or axis >= len(found.axes):
            return None
        before = {place for one in found.axes[:axis] for place in one.places(packed=False)}
        wish = Wish(found.axes[axis], found.independent, before, *_ROWS[kind])
        draw = self._draw(f"{axis}/{kind}")
        if (drawn := self.calling.pool(found.small, wish, draw)) is None:
            return None
        case, cost = drawn
        if (form := (axis, *(x.shape for x in case.present().arrays))) in self.made:
            return None
        self.made.add(form)
        try:
            model = Model(self.spec, self.calling, case)
        except Exception:
            return None
        # Rows that are independent in a small batch need not be so in a large one.
        if (batching := model.confirmed(wish.batching)) is None:
            return None
        outputs = tuple(case.outputs or self.spec.outputs(self.spec.filled(case)))
        pool = Pool(self.calling, batching, replace(case.present(), outputs=outputs))
        arrays, is_telling = pool.with_telling_rows(draw, cost)
        is_real = batching.has_tokens(arrays)
        rows = tuple(int(row) for row in np.argsort(~is_telling, kind="stable") if is_real[row])
        if len(rows) < 2:
            return None
        entries = sum(arrays[i].size for i in batching.sliced)
        most = int(len(is_real) * min(_MOST_ENTRIES / entries, _MOST_COST / cost))
        most = min(max(most, _LEAST_REACH), _MOST_ROWS)
        name = name_of(batching, [role.name for role in model.roles])
        doubt = Notice(f"its first axis is no batch, so {name} was taken for the batch")
        variation = Rebatched(
            name=f"{self.number}:{axis}:{kind}",
            checks=(*FORWARD, *GRAD * self._has_row_gradients(model, batching, case)),
            batching=batching,
            axis=name,
            rows=rows,
            most=model.reach(batching, most) if batching.may_repeat else len(rows),
            example_rows=self._example_rows(batching) if kind == _EXAMPLE else 0,
            telling=_TELLING[pool.is_narrow],
            notices=(doubt,) * (is_inner(batching) and not axis),
        )
        changed = iter(pool.with_extremes(pool.with_cancelling(arrays, draw)))
        spread = tuple(x if x is None else next(changed) for x in case.arrays)
        planned = self._planned(variation, replace(case, arrays=spread))
        traits = (t for t in planned.traits if t.partition("=")[0] not in batching.followers)
        return replace(planned, traits=tuple(traits))

    def _has_row_gradients(self, model: Model, batching: Batching, case: Case) -> bool:
        gradient = self.spec.gradient
        if gradient is None or gradient.cotangents or not case.grad or not is_inexact(self.dtype):
            return False
        pairs = zip(model.whole, batching.outputs, strict=True)
        seeded = [y for y, cut in pairs if cut not in (None, SCATTERED)]
        is_seeded = any(y.dtype.kind not in "iub" for y in seeded)
        return is_seeded and any(model.roles[i].has_gradient for i in batching.sliced)

    def _example_rows(self, batching: Batching) -> int:
        example = first_case(self.spec, self.dtype) if self.spec.formula else None
        return max(batching.count(example.case.present().arrays), 1) if example else 1


def _planners(spec: Spec, dtype: str, seed: int) -> list[_Planner]:
    callings = spec.callings() if spec.callings else [SpecCalling(spec)]
    return [_Planner(spec, calling, i, dtype, seed) for i, calling in enumerate(callings)]


def pools(spec: Spec, dtype: str, seed: int, level: Level) -> Iterator[PlannedCase]:
    """The first call that has a batch gets every kind of rows, and the others their example's."""
    planners, has_any = _planners(spec, dtype, seed), False
    for planner in planners:
        if has_any and level == "quick":
            break
        if isinstance(found := planner.found, str) or (planner.number and is_inner(found.axes[0])):
            continue
        kinds = (_EXAMPLE,) if has_any else _FIRST_KINDS if level == "quick" else tuple(_ROWS)
        for axis in range(len(found.axes)):
            made = (planner.pool(axis, kind) for kind in kinds if not axis or kind in _FIRST_KINDS)
            for planned in filter(None, made):
                has_any = True
                yield planned
    if isinstance(reason := planners[0].found, str):
        notice = Notice(f"its usual call was not checked for batch invariance, since {reason}")
        yield from planners[0].unbatched(reason, (notice,) * has_any)
    elif not has_any:
        reason = "its rows are independent in a small batch, and in no larger one that opcheck made"
        yield from planners[0].unbatched(reason)


def find(spec: Spec, dtype: str, index: str, seed: int) -> PlannedCase:
    """Rebuild a pool from the last part of its id."""
    planners = {str(planner.number): planner for planner in _planners(spec, dtype, seed)}
    call, _, rest = index.partition(":")
    if planner := planners.get(call):
        if isinstance(found := planner.found, str):
            raise UsageError(f"nothing was checked: {found}")
        known = {
            f"{axis}:{kind}": (axis, kind) for axis in range(len(found.axes)) for kind in _ROWS
        }
        if rest in known and (planned := planner.pool(*known[rest])):
            return planned
    raise UsageError(f"the {dtype} family '{FAMILY}' of {spec.name} has no case {index}")
