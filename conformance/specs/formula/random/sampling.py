"""Runs a random formula many times on one case, each time with its rounding bound."""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from opcheck.conformance.bounds.chance.nudges import Misses, Nudge, flat, weighed
from opcheck.conformance.bounds.chance.repeats import FormulaRuns, rows
from opcheck.conformance.bounds.chance.samples import Sample
from opcheck.conformance.bounds.contracts import for_entries
from opcheck.conformance.bounds.rounding.rules.estimate import Estimate
from opcheck.conformance.bounds.rounding.sampled.unruled import NeedsSampling
from opcheck.conformance.bounds.rounding.variances import BACKWARD_MARGIN, MARGIN
from opcheck.conformance.model import Case, Dtype, is_inexact
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.tensors import to_array, to_tensor
from opcheck.conformance.model.randomness import CALLS, NUDGED_CALLS
from opcheck.conformance.specs.formula.formula import Formula, pull_back
from opcheck.conformance.specs.formula.random.draws import Draws
from opcheck.conformance.specs.formula.random.given import gradient_names
from opcheck.conformance.specs.formula.random.recovery import Traced
from opcheck.conformance.specs.formula.reference import output_names
from opcheck.conformance.specs.formula.runs import Method, Runs

_PILOTS = 64
_LEAST_SHARE = 2.0**-7  # See `Sampler`.
_BIAS = 0.25  # Of the error that an entry is allowed: what all may be off by, the same way.
_MOST_GAUGED = 2**13  # Entries.


def formula_runs(formula: Formula, case: Case, cotangents: Sequence[Any]) -> FormulaRuns:
    """Of its outputs, or with cotangents of its gradients."""
    first = zlib.crc32(b"".join(x.tobytes() for x in case.present().arrays)) << 16
    runner = _Runner(formula, case, cotangents)
    pilots = [runner.plain(Draws(first + CALLS + i)) for i in range(_PILOTS)]
    sites = Traced(formula, case).lineage.sites
    rounded = frozenset(site.number for site in sites if not (site.is_uniform and site.cuts))
    draws = [Draws(first + i, rounded=rounded) for i in range(CALLS)]
    exact, allowed = map(rows, zip(*map(runner.once, draws), strict=True))
    if slacks := {site.number: site.slack for site in sites if site.number not in rounded}:
        allowed = list(map(np.add, allowed, runner.moved_by(draws, slacks)))
    samples = [
        Sample(y.shape + (2,) * (y.dtype.kind == "c"), not is_inexact(y.dtype.name), *arrays)
        for y, *arrays in zip(pilots[0], rows(pilots), exact, allowed, strict=True)
    ]
    names = gradient_names(formula, case) if cotangents else output_names(formula, len(samples))
    return FormulaRuns(
        dict(zip(names, samples, strict=True)),
        is_gauged=case.is_typical or sum(y.size for y in pilots[0]) <= _MOST_GAUGED,
        misses=_misses(formula, case, cotangents, first) if cotangents and case.nudge else None,
    )


def _misses(formula: Formula, case: Case, cotangents: Sequence[Any], first: int) -> Misses:
    places = [i for i in formula.differentiated if case.arrays[i] is not None]
    nudge, sizes = Nudge([case.arrays[i] for i in places], case.nudge), []
    backward = _Runner(formula, case, cotangents)
    for k in range(NUDGED_CALLS):
        # A draw near its threshold falls on the same side for all three inputs: none is in doubt.
        draws, other = Draws(first + 2 * k), backward.plain(Draws(first + 2 * k + 1))
        own, allowed = backward.once(draws)
        steps = nudge.steps(own, other)
        miss, noise = weighed(own, steps), weighed(allowed, steps, 2)
        for sign, moved in zip((1, -1), nudge.inputs(own, other), strict=True):
            arrays = dict(enumerate(case.arrays)) | dict(zip(places, moved, strict=True))
            forward = _Runner(formula, replace(case, arrays=tuple(arrays.values())), ())
            outputs, theirs = forward.once(draws)
            miss -= sign * weighed(outputs, cotangents)
            noise += weighed(theirs, cotangents, 2)
        # The errors add up as independent ones, but for a bias and where they steer the step.
        leaning = [
            flat(a) * np.where(np.abs(flat(g) - flat(h)) <= 2 * flat(a), 1, _BIAS)
            for g, h, a in zip(own, other, allowed, strict=True)
        ]
        sizes.append(abs(miss) + math.sqrt(noise) + weighed(leaning, list(map(np.abs, steps))))
    return Misses(nudge, cotangents, np.nan_to_num(sizes, nan=math.inf))


class _Runner:
    def __init__(self, formula: Formula, case: Case, cotangents: Sequence[Any]) -> None:
        self._formula, self._case = formula, replace(case, grad=bool(cotangents))
        self._seeds = [None if x is None else to_tensor(x) for x in cotangents]
        self._method = Method()

    def _derivatives(self, results: Sequence[Tensor], tensors: Sequence[Any]) -> list[Tensor]:
        return pull_back(results, self._formula.leaves(tensors), self._seeds)

    def plain(self, draws: Draws) -> list[Array]:
        tensors = self._formula.tensors(self._case.arrays, gradients=self._case.grad)
        results = replace(self._formula, draws=draws)(tensors, self._case.params)
        return list(map(to_array, self._derivatives(results, tensors) if self._seeds else results))

    def once(self, draws: Draws) -> tuple[list[Array], list[Array]]:
        """The exact results, and the errors that their entries are allowed."""
        estimates, dtypes = self._estimated(draws)
        return [x.value.numpy() for x in estimates], list(map(self._allowed, estimates, dtypes))

    def moved_by(self, draws: Sequence[Draws], slacks: Mapping[int, float]) -> list[Array]:
        """How far each entry moves, if the thresholds of these sites do by so much."""

        def shifted(sign: int) -> list[Array]:
            shifts = {site: sign * slack for site, slack in slacks.items()}
            return rows([self.plain(replace(one, shifts=shifts)) for one in draws])

        return [
            np.nan_to_num(np.maximum(np.abs(up - x), np.abs(down - x)), posinf=math.inf)
            for down, x, up in zip(*map(shifted, (-1, 0, 1)), strict=True)
        ]

    def _estimated(self, draws: Draws) -> tuple[list[Estimate], list[str]]:
        formula, arrays = replace(self._formula, draws=draws), self._case.arrays
        try:
            runs = Runs(formula, self._case, self._method)
            if not self._seeds:
                return runs.forward(), [dtype for _, dtype in runs.forms]
            dtypes = [arrays[i].dtype.name for i in formula.differentiated if arrays[i] is not None]
            return runs.backward(self._seeds, self._derivatives), dtypes
        except NeedsSampling:
            self._method = Method(_LEAST_SHARE)
            return self._estimated(draws)

    def _allowed(self, x: Estimate, dtype: str) -> Array:
        if not is_inexact(dtype):
            return np.asarray(1.0 * (x.variances > 0).numpy() * np.ceil(x.reach.numpy()))
        margin = (BACKWARD_MARGIN if self._seeds else MARGIN) * (1 + (dtype == "float64"))
        allowed = np.nan_to_num(margin * x.variances.sqrt().numpy(), nan=math.inf, posinf=math.inf)
        further = for_entries(x.value.numpy(), Dtype.of(dtype).part)
        return np.asarray(allowed if further is None else allowed + further)
