"""The reference of a random formula, given what is known of a kernel's draws."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from torch import Tensor

from opcheck.conformance.bounds.wide import to_double
from opcheck.conformance.model import Case, Dtype, Expected, is_inexact
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.tensors import to_array, to_tensor
from opcheck.conformance.specs.formula import reference
from opcheck.conformance.specs.formula.families.factory import NON_FINITE
from opcheck.conformance.specs.formula.formula import Formula, pull_back
from opcheck.conformance.specs.formula.host import cpu_by_default
from opcheck.conformance.specs.formula.random.draws import Draws

_HEADROOM = 64  # Another draw may make a result so many times larger.


@dataclass(frozen=True, eq=False)
class Given:
    draws: Draws
    free: tuple[Array, ...]
    """For each output, the entries that depend on a draw which is not known."""
    is_whole: bool
    has_joint: bool
    """Whether some entry depends on several draws, and so on those in doubt."""

    @cpu_by_default()
    def outputs(self, formula: Formula, case: Case) -> list[Expected]:
        found: Sequence[Expected | None] = [None] * len(self.free)
        if not all(x.all() for x in self.free) or not any(x.size for x in self.free):
            is_sure = self.draws.doubts and not self.has_joint
            draws = replace(self.draws, doubts={}) if is_sure else self.draws
            found = outputs_with(formula, case, draws)
        if not any(x.any() for x in self.free):
            return list(filter(None, found))
        names = reference.output_names(formula, len(self.free))
        anything = _anything(formula, case, names, lambda results, _: results)
        return list(map(_freed, found, anything, self.free))

    @cpu_by_default()
    def gradients(self, formula: Formula, case: Case, cotangents: Sequence[Any]) -> list[Expected]:
        if self.is_whole:
            return reference.gradients(_with(formula, self.draws), _marked(case), tuple(cotangents))
        seeds = [None if x is None else to_tensor(x) for x in cotangents]
        count = len(self.free)

        def derivatives(results: list[Tensor], leaves: list[Tensor]) -> list[Tensor]:
            found = pull_back(results, leaves, seeds[:count], again=len(seeds) > count)
            return pull_back(found, leaves, seeds[count:]) if len(seeds) > count else found

        kind = "second derivative" if len(seeds) > count else "gradient"
        return _anything(formula, case, gradient_names(formula, case, kind), derivatives)


def gradient_names(formula: Formula, case: Case, kind: str = "gradient") -> list[str]:
    present = (i for i in formula.differentiated if case.arrays[i] is not None)
    return [f"{kind} of {formula.convention.arrays[i]}" for i in present]


def outputs_with(formula: Formula, case: Case, draws: Draws) -> list[Expected]:
    found = reference.outputs(_with(formula, draws), _marked(case))
    if _is_finite(case) or not any(map(np.any, map(_is_unheld, found))):
        return found
    # A NaN that is dropped may stay, or give way to just what any dropped number does.
    try:
        high, low = (outputs_with(formula, _filled(case, x), draws) for x in (8.0, -8.0))
    except Exception:  # The formula takes no such number there.
        return found
    return list(map(_as_if_finite, found, high, low))


def _is_unheld(one: Expected) -> Array:
    return np.asarray(np.isinf(one.standard) & ~np.isfinite(one.exact))


def _filled(case: Case, number: float) -> Case:
    return replace(case, arrays=reference.made_finite(case, number), traits=(), is_typical=False)


def _as_if_finite(one: Expected, high: Expected, low: Expected) -> Expected:
    is_held = _is_unheld(one) & (high.exact == low.exact)
    if one.lenient is None or not is_held.any():
        return one
    allowed = np.where(is_held, high.standard, one.standard)
    exact, lenient = np.where(is_held, high.exact, one.exact), one.lenient | is_held
    return replace(one, exact=exact, standard=allowed, tight=allowed, lenient=lenient)


@lru_cache(maxsize=1)
def _with(formula: Formula, draws: Draws) -> Formula:
    """The same object again, so that a gradient's reference goes on from the outputs'."""
    return replace(formula, draws=draws)


def _is_finite(case: Case) -> bool:
    return all(np.isfinite(x).all() for x in case.present().arrays)


@lru_cache(maxsize=1)
def _marked(case: Case) -> Case:
    """Under another draw a mask's -inf may be multiplied by 0, which a kernel need not do."""
    is_plain = NON_FINITE in case.traits or _is_finite(case)
    return case if is_plain else replace(case, traits=(*case.traits, NON_FINITE))


def _anything(
    formula: Formula,
    case: Case,
    names: Sequence[str],
    results_of: Callable[[list[Tensor], list[Tensor]], list[Tensor]],
) -> list[Expected]:
    """Any finite number passes; and any at all, where some draw may give one that is not."""

    def run(draws: Draws) -> list[Array]:
        tensors = formula.tensors(case.arrays, gradients=case.grad)
        results = replace(formula, draws=draws)(tensors, case.params)
        return list(map(to_array, results_of(results, formula.leaves(tensors))))

    runs, is_finite = [run(Draws())], _is_finite(case)
    for is_low in (True, False):
        with suppress(Exception):  # As `multinomial` raises on a row that is all dropped.
            runs.append(run(Draws(all_low=is_low)))
    found = []
    for name, values in zip(names, zip(*runs, strict=True), strict=True):
        lenient = None
        if is_inexact(dtype := values[0].dtype.name):
            most = Dtype.of(dtype).max / _HEADROOM
            is_tame = len(runs) == 3 and all((np.abs(to_double(x)) < most).all() for x in values)
            lenient = np.full(values[0].shape, not (is_finite and is_tame))
        exact = to_double(values[0]) if lenient is not None else values[0]
        found.append(Expected.within(name, exact, np.full(exact.shape, math.inf), lenient=lenient))
    return found


def _freed(known: Expected | None, anything: Expected, is_free: Array) -> Expected:
    if known is None or (is_free.size and is_free.all()):
        return anything
    if not is_free.any():
        return known
    return replace(
        known,
        standard=np.where(is_free, math.inf, known.standard),
        tight=np.where(is_free, math.inf, known.tight),
        lenient=None
        if known.lenient is None
        else np.where(is_free, anything.lenient, known.lenient),
        joint=None,
        distinct_along=None,
    )
