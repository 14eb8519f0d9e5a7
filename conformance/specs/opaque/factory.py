"""From a plan to a case: values that the function takes, and the outputs that it must give."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from opcheck.conformance.bounds.wide import to_double
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import Argument, Case, Dtype, Output, is_inexact
from opcheck.conformance.specs.opaque.calling.example import Example, Spelling
from opcheck.conformance.specs.opaque.calling.function import Crashed, Trial
from opcheck.conformance.specs.opaque.finding import shapes, values
from opcheck.conformance.specs.opaque.finding.explorer import Explorer
from opcheck.conformance.specs.opaque.finding.plans import Plan
from opcheck.conformance.specs.opaque.reference import Recipe

Freedom = Literal["", "signs", "order"]
"""Eigenvectors may have any sign or phase, so their squared sizes are judged. Where they may come
in any order too, the sums of those are."""

_SCALES = {"large": 2.0**6, "small": 2.0**-10}
_OF_A_DTYPE = re.compile(r"(?i)data ?type|dtype|not implemented for|is not registered")


@dataclass(frozen=True, eq=False)
class CaseFactory:
    explorer: Explorer
    roles: Sequence[Argument]
    takes_out: bool = False
    is_in_place: bool = False
    freedom: Freedom = ""

    def case(self, plan: Plan, draw: Draw) -> Case | None:
        """None if the function takes no such input."""
        differentiated = {role.name for role in self.roles if role.has_gradient}
        has_leaves = self.explorer.is_own_reference and is_inexact(draw.dtype)
        leaves = [name for name in plan.example.arrays if name in differentiated and has_leaves]
        if (found := self._valued(plan, draw, leaves)) is None:
            return None
        example, exact = found
        own = self._own(plan, example, exact)
        if plan.emptied:
            if (empty := self._emptied(plan, example, exact, own)) is None:
                return None
            example, exact, own = empty
        if self.is_in_place and own.error and exact.outputs[:1] != self._written(example, exact):
            return None  # The result does not fit into the array.
        return self._made(plan, example, exact, own)

    def _written(self, example: Example, exact: Trial) -> tuple[Output, ...]:
        names = [role.name for role in self.roles if role.written and role.name in example.arrays]
        return tuple(
            Output(example.arrays[name].shape, y.dtype)
            for name, y in zip(names, exact.outputs, strict=False)
        )

    def _valued(
        self, plan: Plan, draw: Draw, leaves: Sequence[str]
    ) -> tuple[Example, Trial] | None:
        if plan.values == "given" and (given := values.converted(plan.example, draw.dtype)):
            trial = self.explorer.exact(given, leaves=leaves)
            if not (trial.error or trial.varies):
                return given, trial
        if not plan.is_claimed:
            return self.explorer.first_valid(_candidates(plan, draw), leaves=leaves)
        example = values.redrawn(plan.example, draw, "range")
        trial = self.explorer.exact(example, leaves=leaves)
        trial = self.explorer.trial(example, Spelling()) if trial.error else trial
        # It will raise before any shape is looked at.
        unknown = Trial(error=trial.error, outputs=(Output((), draw.dtype),))
        return example, unknown if trial.error else trial

    def _own(self, plan: Plan, example: Example, exact: Trial) -> Trial:
        """The call as it is judged, which tells the dtypes of its results."""
        is_wide = all(Dtype.of(example.arrays[x].dtype.name).bits >= 64 for x in example.tested)
        if self.explorer.is_own_reference:
            is_same = is_wide and plan.spelling == self.explorer.reference
            own = exact if is_same else self.explorer.trial(example, plan.spelling)
            if not own.error and len(own.outputs) == len(exact.outputs):
                return own
        else:
            own = exact
        lead = Dtype.of(example.lead.dtype.name)
        narrow = {"float64": lead.part, "complex128": "complex64" if lead.bits < 64 else ""}
        narrow = narrow if is_inexact(lead.name) else {}
        outputs = (replace(y, dtype=narrow.get(y.dtype) or y.dtype) for y in exact.outputs)
        return replace(exact, outputs=tuple(outputs), error=own.error, written=None)

    def _emptied(
        self, plan: Plan, example: Example, exact: Trial, own: Trial
    ) -> tuple[Example, Trial, Trial] | None:
        """A framework must take an empty batch. Any other empty input it may refuse."""
        assert plan.emptied is not None
        empty = shapes.resized(example, plan.emptied.places, 0)
        if own.error:
            return None
        if plan.emptied.carried and self.explorer.is_own_reference:
            return empty, shapes.emptied(exact, plan.emptied), replace(own, written=None)
        found = self.explorer.exact(empty)
        if found.has_crashed:
            return empty, exact, replace(own, written=None)
        if found.error or len(found.outputs) != len(exact.outputs):
            return None
        return empty, replace(found, recorded=exact.recorded), replace(own, written=None)

    def _made(self, plan: Plan, example: Example, exact: Trial, own: Trial) -> Case:
        roles = [role for role in self.roles if role.name in example.arrays]
        order, places = [role.name for role in roles], list(example.arrays)
        pairs = zip(exact.outputs, own.outputs, strict=True)
        outputs = [Output(y.shape, z.dtype) for y, z in pairs]
        picks = exact.picks
        if self.freedom == "order" or (self.freedom and len(outputs) > 1):
            rank = -1 if self.freedom == "order" else None
            step = ".abs().square()" + ".sum(-1)" * bool(rank)  # A square has no kink at 0.
            paths = [f"[{i}]" for i in range(len(outputs))] if len(outputs) > 1 else [""]
            picks = tuple(path + step for path in paths)
            outputs = [Output(y.shape[:rank], Dtype.of(y.dtype).part) for y in outputs]
        seeded = exact.recorded
        if not self.explorer.is_own_reference:
            seeded = tuple(is_inexact(y.dtype) for y in outputs)
        is_mirrored = self.explorer.reference != Spelling()
        for role in (role for role in roles if role.written):
            x = example.arrays[role.name]
            now = (own.written or {}).get(places.index(role.name), Output(x.shape, x.dtype.name))
            outputs.append(outputs[0] if is_mirrored else now)
        recipe = Recipe(
            form=example.form(order, picks, self.explorer.reference),
            params=example.params,
            tested=tuple(map(order.index, example.tested)),
            widest=example.widest,
            written=tuple(i for i, role in enumerate(roles) if role.written),
            is_mirrored=is_mirrored,
            seeded=seeded,
        )
        is_plain = plan.spelling == Spelling()
        form = replace(
            example.form(order, picks, plan.spelling),
            takes_out=self.takes_out and is_plain and picks is None and "out" not in example.params,
            is_eager_only=plan.is_eager_only or self.is_in_place or not is_plain,
        )
        is_refused = own.error and _OF_A_DTYPE.search(own.error)
        return Case(
            tuple(example.arrays.get(role.name) for role in self.roles),
            example.params,
            level=plan.level,
            grad=any(seeded) and not exact.lost and any(role.has_gradient for role in roles),
            traits=plan.traits,
            may_refuse=bool(plan.may_refuse or is_refused),
            outputs=tuple(outputs),
            made_from=recipe,
            form=form,
        )

    def admit(self, case: Case) -> Case | None:
        """The engine has changed its layouts, and perhaps its values."""
        recipe: Recipe = case.made_from
        arguments = recipe.form, recipe.widened(case), recipe.params
        try:
            trial = self.explorer.place.call(self.explorer.function.trial, *arguments)
        except Crashed:
            return None
        old, new = ([y.shape for y in outputs] for outputs in (case.outputs, trial.outputs))
        is_valid = not (trial.error or trial.lost or trial.varies) and old[: len(new)] == new
        return case if is_valid and len(old) == len(new) + len(recipe.written) else None


def _candidates(plan: Plan, draw: Draw) -> Iterator[Example]:
    start: values.Reach = "range" if plan.values in ("range", "given") else "signed"
    for example in values.ladder(plan.example, draw, start):
        names = [name for name in example.tested if not example.kinds[name].is_pinned]
        if plan.values in ("signed", "range", "given"):
            yield example
        elif names and not any(example.kinds[name].structure for name in names):
            arrays = {name: example.arrays[name] for name in names}
            new: Any
            for name, x in list(arrays.items())[: 1 if plan.values != "whole" else None]:
                if plan.values in _SCALES:
                    new = to_double(x) * _SCALES[plan.values]
                elif plan.values == "whole":
                    new = np.round(to_double(x))
                else:
                    new = np.where(np.arange(x.size).reshape(x.shape) % 4 == 1, 0, to_double(x))
                arrays[name] = np.asarray(new).astype(x.dtype)
            yield example.with_arrays(arrays)
