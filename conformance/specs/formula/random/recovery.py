"""Works out from a kernel's outputs what it drew, so that the formula can be run with the same.

A draw is recovered if some entry of an output depends on it alone, and it is a flag or an index.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from opcheck.conformance.bounds.chance.flags import Flags
from opcheck.conformance.bounds.contracts import for_entries
from opcheck.conformance.model import Case, Dtype, Expected, is_inexact
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.randomness import FALSE_ALARM, Finding, Recovery
from opcheck.conformance.specs.formula.formula import Formula
from opcheck.conformance.specs.formula.random.draws import Draws
from opcheck.conformance.specs.formula.random.given import Given, outputs_with
from opcheck.conformance.specs.formula.random.lineage import MANY, Choice, Lineage, Site
from opcheck.conformance.specs.formula.reference import output_names


@dataclass(frozen=True)
class _Sides:
    """For each origin, what the entries that depend on it say."""

    is_low: Array
    is_open: Array
    """Whether either side explains them."""
    is_telling: Array
    """Whether no result is within the bounds of both sides."""
    are_explained: bool


class Traced:
    """A formula on one case, with the origins of its outputs' entries."""

    def __init__(self, formula: Formula, case: Case) -> None:
        self.formula, self.case, self.lineage = formula, case, Lineage()
        tensors = formula.tensors(case.arrays)
        with torch.no_grad(), self.lineage.following():
            results = formula(tensors, case.params)
        self.origins: list[Array] = [self.lineage.of_result(y).numpy() for y in results]

    @property
    def is_random(self) -> bool:
        return any(x.any() for x in self.origins)

    @cached_property
    def _seen(self) -> Array:
        """For each origin, whether an entry of an output has it."""
        seen = np.zeros(self.lineage.count, bool)
        for origins in self.origins:
            seen[np.abs(origins)] = True
        return seen

    @cached_property
    def binary(self) -> list[Site]:
        sites = (site for site in self.lineage.sites if site.is_binary)
        return [site for site in sites if self._seen[site.span].any()]

    @cached_property
    def is_whole(self) -> bool:
        """Whether every draw is recovered, and so every output and gradient follows."""
        lineage = self.lineage
        chosen = {one.number for one in lineage.choices if self._seen[one.span].all()}
        return (
            not (lineage.has_escaped or lineage.has_hidden_choice)
            and all(site.is_binary and self._seen[site.span].all() for site in lineage.sites)
            and all(one.number in chosen for one in lineage.choices)
        )

    @cached_property
    def free(self) -> tuple[Array, ...]:
        """For each output, the entries that depend on a draw which is not recovered."""
        is_free = np.zeros(self.lineage.count, bool)
        is_free[-MANY] = not self.is_whole
        for site in self.lineage.sites:
            is_free[site.span] = not site.is_binary
        return tuple(np.asarray(is_free[np.abs(origins)]) for origins in self.origins)

    @cached_property
    def _untested(self) -> frozenset[str]:
        is_tested = np.zeros(self.lineage.count, bool)
        is_tested[0] = True
        for site in self.binary:
            is_tested[site.span] = site.rate is not None
        is_tested[-MANY] = self.is_whole and is_tested[2:].all()
        named = zip(output_names(self.formula, len(self.origins)), self.origins, strict=True)
        return frozenset(name for name, x in named if not is_tested[np.abs(x)].all())

    def recovered(self, outputs: Sequence[Array]) -> Recovery:
        draws, findings = Draws(picks=self._picks(outputs)), list[Finding]()
        draws = replace(draws, products=frozenset(self.lineage.products))
        if self.binary:
            sides = self._sides(outputs)
            is_low = {site.number: _of(site, sides.is_low) for site in self.binary}
            doubts = {s.number: x for s in self.binary if (x := _of(s, sides.is_open)).any()}
            draws = replace(draws, is_low=is_low, doubts=doubts)
            findings = self._findings(sides) if sides.are_explained else []
        has_joint = any((x == MANY).any() for x in self.origins)
        return Recovery(
            Given(draws, self.free, self.is_whole, has_joint), tuple(findings), self._untested
        )

    def _picks(self, outputs: Sequence[Array]) -> dict[int, Tensor]:
        if not self.lineage.choices:
            return {}
        shown = np.zeros(self.lineage.count, np.int64)
        for origins, got in zip(self.origins, outputs, strict=True):
            shown[-origins[origins < MANY]] = got[origins < MANY]
        picks: dict[int, Tensor] = {}
        for one in self.lineage.choices:
            found = _places(one, torch.from_numpy(shown[one.span])).reshape(one.shape)
            is_seen = torch.from_numpy(self._seen[one.span]).reshape(one.shape)
            picks[one.number] = found.where(is_seen, picks.get(one.number, 0))
        return picks

    @cached_property
    def _ends(self) -> list[list[Expected]]:
        """With all the flags at the low end, and all at the high one."""
        case = replace(self.case, is_typical=False, grad=False)
        ends = ({site.number: is_low for site in self.binary} for is_low in (True, False))
        return [outputs_with(self.formula, case, Draws(is_low=end)) for end in ends]

    def _sides(self, outputs: Sequence[Array]) -> _Sides:
        count = self.lineage.count
        misses, distances, apart = np.zeros((2, count)), np.zeros((2, count)), np.zeros(count)
        for origins, is_free, got, *ends in zip(
            self.origins, self.free, outputs, *self._ends, strict=True
        ):
            if not (is_used := (origins > 0) & ~is_free).any():
                continue
            numbers, reaches = origins[is_used], [_reach(end, got) for end in ends]
            for side, (end, reach) in enumerate(zip(ends, reaches, strict=True)):
                gaps = np.nan_to_num(
                    np.abs(got.astype(end.exact.dtype) - 1.0 * end.exact), nan=1e300
                )
                misses[side] += np.bincount(numbers, ~_fits(end, reach, got)[is_used], count)
                distances[side] += np.bincount(numbers, gaps[is_used], count)
            is_apart = np.abs(1.0 * ends[0].exact - ends[1].exact) > sum(reaches)
            for end in ends:
                is_apart &= np.isfinite(end.exact) & (True if end.lenient is None else ~end.lenient)
                is_apart &= True if end.rivals is None else (end.rivals == end.exact).all(0)
            apart += np.bincount(numbers, is_apart[is_used], count)
        is_low = np.where(
            misses[0] == misses[1], distances[0] <= distances[1], misses[0] < misses[1]
        )
        return _Sides(is_low, misses.max(0) == 0, apart > 0, not misses.min(0).any())

    def _findings(self, sides: _Sides) -> list[Finding]:
        """The sites of a loop count as one."""
        rated = sorted(
            ((site.rate, site.slack, site) for site in self.binary if site.rate is not None),
            key=lambda one: one[:2],
        )
        groups = [(key, [x[2] for x in some]) for key, some in groupby(rated, lambda one: one[:2])]
        found = []
        for (rate, slack), sites in groups:
            is_low, is_known = (
                np.concatenate([x[site.span] for site in sites])
                for x in (sides.is_low, sides.is_telling)
            )
            shape = sites[0].shape if len(sites) == 1 else (-1,)
            flags = Flags(is_low.reshape(shape), is_known.reshape(shape), rate, slack)
            if fault := flags.fault(FALSE_ALARM / 2 / len(groups)):
                span = sites[0].span
                named = zip(self._ends[0], self.origins, strict=True)
                what = next(y.what for y, x in named if ((span.start <= x) & (x < span.stop)).any())
                found.append(Finding(fault[0], what, fault[1]))
        return found


def _of(site: Site, by_origin: Array) -> Tensor:
    return torch.from_numpy(by_origin[site.span].reshape(site.shape))


def _places(choice: Choice, values: Tensor) -> Tensor:
    """The indices that give these values. One that its table lacks may have tied with the last."""
    if choice.table is None:
        return values
    matches = choice.table == values[:, None]
    return matches.byte().argmax(-1).where(matches.any(-1), choice.table.shape[-1] - 1)


def _reach(end: Expected, got: Array) -> Array:
    """With what the contract adds, and the rounding of a result that may have another dtype."""
    if not is_inexact(got.dtype.name):
        return np.asarray(end.standard)
    further, dtype = for_entries(end.exact, got.dtype.name), Dtype.of(got.dtype.name)
    rounding = np.nan_to_num(np.abs(end.exact), posinf=0) * dtype.eps / 2 + dtype.smallest_subnormal
    return np.asarray(np.maximum(end.standard, rounding) + (0 if further is None else further))


def _fits(end: Expected, reach: Array, got: Array) -> Array:
    wide = 1.0 * got.astype(end.exact.dtype)
    is_finite = np.isfinite(wide)
    fits = (end.exact.astype(got.dtype) == got) | (np.isnan(wide) & np.isnan(end.exact))
    fits = fits | (is_finite & (reach == math.inf))
    for value in (end.exact, *(() if end.rivals is None else end.rivals)):
        fits = fits | (is_finite & (np.abs(wide - value) <= reach))
    return np.asarray(fits if end.lenient is None else fits | (end.lenient & ~is_finite))
