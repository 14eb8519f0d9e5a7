"""Runs a random formula many times on one case, each time with its rounding bound."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from opcheck.conformance.bounds.chance.repeats import FormulaRuns, Nudge, flat, rows, weighed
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
from opcheck.conformance.specs.formula.random.given import gradient_names, output_names
from opcheck.conformance.specs.formula.runs import Method, Runs

_PILOTS = 64
_LEAST_SHARE = 2.0**-7  # See `Sampler`.
_MOST_GAUGED = 2**13  # Entries.


def formula_runs(formula: Formula, case: Case, cotangents: Sequence[Any]) -> FormulaRuns:
    """Of its outputs, or with cotangents of its gradients."""
    first = zlib.crc32(b"".join(x.tobytes() for x in case.present().arrays)) << 16
    runner = _Runner(formula, case, cotangents)
    pilots = [runner.plain(Draws(first + CALLS + i)) for i in range(_PILOTS)]
    runs = runner.bounded([Draws(first + i, is_coarse=True) for i in range(CALLS)])
    samples = [
        Sample(y.shape + (2,) * (y.dtype.kind == "c"), not is_inexact(y.dtype.name), *arrays)
        for y, *arrays in zip(pilots[0], rows(pilots), *runs, strict=True)
    ]
    names = gradient_names(formula, case) if cotangents else output_names(formula, len(samples))
    return FormulaRuns(
        dict(zip(names, samples, strict=True)),
        is_gauged=case.is_typical or sum(y.size for y in pilots[0]) <= _MOST_GAUGED,
        nudge=_nudge(formula, case, cotangents, first) if cotangents and case.nudged else None,
    )


def _nudge(formula: Formula, case: Case, cotangents: Sequence[Any], first: int) -> Nudge:
    # A draw near its threshold falls on the same side for all three inputs, so none is in doubt.
    draws = [Draws(first + i) for i in range(NUDGED_CALLS)]
    places = [i for i in formula.differentiated if case.arrays[i] is not None]
    steps = [flat(case.nudged[0][i]) - flat(case.nudged[1][i]) for i in places]
    weights = [None if x is None else flat(x) for x in cotangents]
    exact, allowed = _Runner(formula, case, cotangents).bounded(draws)
    misses, noise = weighed(exact, steps), weighed(allowed, steps, 2)
    for sign, arrays in zip((1, -1), case.nudged, strict=True):
        exact, allowed = _Runner(formula, replace(case, arrays=arrays), ()).bounded(draws)
        misses, noise = (
            misses - sign * weighed(exact, weights),
            noise + weighed(allowed, weights, 2),
        )
    return Nudge(steps, weights, np.nan_to_num(np.abs(misses) + np.sqrt(noise), nan=math.inf))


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

    def bounded(self, draws: Sequence[Draws]) -> tuple[list[Array], list[Array]]:
        """For each result, rows of exact entries and rows of the errors that they are allowed."""
        dtypes = [y.dtype.name for y in self.plain(draws[0])]
        exact, allowed = [], []
        for estimates in map(self._estimated, draws):
            exact.append([x.value.numpy() for x in estimates])
            allowed.append(list(map(self._allowed, estimates, dtypes)))
        return rows(exact), rows(allowed)

    def _estimated(self, draws: Draws) -> list[Estimate]:
        try:
            runs = Runs(replace(self._formula, draws=draws), self._case, self._method)
            return runs.backward(self._seeds, self._derivatives) if self._seeds else runs.forward()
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
