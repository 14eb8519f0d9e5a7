"""Compares many calls of a kernel with many runs of its formula, on one case."""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from opcheck.conformance.bounds.chance import tails
from opcheck.conformance.bounds.chance.samples import Runs as Samples
from opcheck.conformance.bounds.contracts import for_entries
from opcheck.conformance.bounds.rounding.mirrors import as_parts
from opcheck.conformance.bounds.rounding.rules.estimate import Estimate
from opcheck.conformance.bounds.rounding.sampled.unruled import NeedsSampling
from opcheck.conformance.bounds.rounding.variances import BACKWARD_MARGIN, MARGIN
from opcheck.conformance.model import Case, Dtype, is_inexact
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.tensors import dtype_name, to_tensor
from opcheck.conformance.model.randomness import CALLS, FALSE_ALARM, Comparison, Finding, Repeats
from opcheck.conformance.specs.formula.formula import Formula, pull_back
from opcheck.conformance.specs.formula.random.draws import Draws
from opcheck.conformance.specs.formula.random.given import gradient_names, output_names
from opcheck.conformance.specs.formula.runs import Method, Runs

_PILOTS = 64
_LEAST_SHARE = 2.0**-7  # See `Sampler`.
_MOST_GAUGED = 2**13  # Entries. Seeking the resolution takes longer than the tests.
_OTHER_DRAW = (
    "the gradients do not predict how the outputs change with the inputs under the same seed: they"
    " are off by {:.3g}, and the formula's by {:.3g}. The backward pass may not use the forward"
    " pass's draw"
)


def _flat(x: Tensor) -> Array:
    return np.asarray(as_parts(x.detach()).double().numpy(force=True).ravel())


def _rows(calls: Sequence[Sequence[Array]]) -> list[Array]:
    """For each result, a row of real numbers for each call."""
    return [np.stack([_flat(to_tensor(x)) for x in one]) for one in zip(*calls, strict=True)]


class Sample:
    """The formula's runs on one case: its outputs, or with cotangents its gradients."""

    def __init__(self, formula: Formula, case: Case, cotangents: Sequence[Any]) -> None:
        self._formula, self._case = formula, replace(case, grad=bool(cotangents))
        self._seeds = [None if x is None else to_tensor(x) for x in cotangents]
        self._first = zlib.crc32(b"".join(x.tobytes() for x in case.present().arrays)) << 16
        self._method = Method()

    def _drawing(self, number: int) -> Formula:
        return replace(self._formula, draws=Draws(self._first + number, is_coarse=True))

    def _derivatives(self, results: Sequence[Tensor], tensors: Sequence[Any]) -> list[Tensor]:
        return pull_back(results, self._formula.leaves(tensors), self._seeds)

    def _plain(self, number: int) -> list[Tensor]:
        tensors = self._formula.tensors(self._case.arrays, gradients=self._case.grad)
        results = self._drawing(number)(tensors, self._case.params)
        return self._derivatives(results, tensors) if self._seeds else results

    def _estimated(self, formula: Formula) -> list[Estimate]:
        try:
            runs = Runs(formula, self._case, self._method)
            return runs.backward(self._seeds, self._derivatives) if self._seeds else runs.forward()
        except NeedsSampling:
            self._method = Method(_LEAST_SHARE)
            return self._estimated(formula)

    def _allowed(self, x: Estimate, dtype: str) -> Array:
        if not is_inexact(dtype):
            reach = np.floor(_flat(x.reach) + 1e-6)
            return (
                reach if x.rivals is None else np.fmax(reach, (x.rivals != x.value).any(0).ravel())
            )
        margin = (BACKWARD_MARGIN if self._seeds else MARGIN) * (1 + (dtype == "float64"))
        allowed = np.nan_to_num(margin * np.sqrt(_flat(x.variances)), nan=math.inf, posinf=math.inf)
        further = for_entries(x.value.numpy(), Dtype.of(dtype).part)
        return np.asarray(allowed if further is None else allowed + further.ravel())

    @cached_property
    def results(self) -> list[Samples]:
        forms = [(tuple(y.shape), dtype_name(y)) for y in self._plain(CALLS)]
        pilots = zip(*(map(_flat, self._plain(CALLS + i)) for i in range(_PILOTS)), strict=True)
        runs = [
            [
                (_flat(x.value), self._allowed(x, form[1]))
                for x, form in zip(some, forms, strict=True)
            ]
            for some in (self._estimated(self._drawing(i)) for i in range(CALLS))
        ]
        return [
            Samples(
                shape + (2,) * dtype.startswith("complex"),
                not is_inexact(dtype),
                np.stack(pilot),
                *map(np.stack, zip(*own, strict=True)),
            )
            for (shape, dtype), pilot, *own in zip(forms, pilots, *runs, strict=True)
        ]

    def compared(self, repeats: Repeats) -> Comparison:
        formula, case = self._formula, self._case
        got = _rows(repeats.gradients or repeats.outputs)
        names = gradient_names(formula, case) if self._seeds else output_names(formula, len(got))
        chance = FALSE_ALARM / 2 / (len(got) + 1)
        findings, resolutions = list(self._of_backward(repeats, got, chance)), {}
        for name, runs, own in zip(names, self.results, got, strict=True):
            if own.size and (fault := runs.fault(own, chance)):
                findings.append(Finding(fault[0], name, fault[1]))
            elif own.size and (own.shape[1] <= _MOST_GAUGED or case.is_typical):
                resolutions[name] = runs.resolution(own, chance)
        return Comparison(tuple(findings), resolutions)

    def _of_backward(self, repeats: Repeats, got: list[Array], chance: float) -> Iterator[Finding]:
        """Under one seed, the gradient gives the difference between the outputs on two inputs.

        The formula's own runs tell how well, since the step is not small.
        """
        if not repeats.nudged:
            return
        case, count = self._case, len(repeats.nudged)
        present = [i for i in self._formula.differentiated if case.arrays[i] is not None]
        up, down = (
            _rows([[case.nudged[0][i] for i in present]]),
            _rows([[case.nudged[1][i] for i in present]]),
        )
        steps = [(x - y)[0] for x, y in zip(up, down, strict=True)]
        weights = [None if x is None else _flat(x) for x in self._seeds]

        def weighed(outputs: Sequence[Array], power: int = 1) -> Any:
            pairs = zip(outputs, weights, strict=True)
            return sum(y**power @ w**power for y, w in pairs if w is not None)

        def predicted(gradients: Sequence[Array], power: int = 1) -> Any:
            return sum(g[:count] ** power @ d**power for g, d in zip(gradients, steps, strict=True))

        up, down = (_rows([pair[side] for pair in repeats.nudged]) for side in (0, 1))
        ours = np.abs(weighed(up) - weighed(down) - predicted([x[::2] for x in got]))
        changes, noise = np.zeros(count), predicted([x.allowed for x in self.results], 2)
        for sign, arrays in zip((1, -1), case.nudged, strict=True):
            nudged = Sample(self._formula, replace(case, arrays=arrays), ())
            for i in range(count):
                # Near a threshold both inputs get the same flag, whichever that is.
                found = nudged._estimated(replace(self._formula, draws=Draws(self._first + i)))
                typed = zip(found, case.outputs, strict=True)
                changes[i] += sign * weighed([_flat(x.value) for x in found])
                noise[i] += weighed([nudged._allowed(x, form.dtype) for x, form in typed], 2)
        theirs = np.abs(changes - predicted([x.exact for x in self.results])) + np.sqrt(noise)
        ours, theirs = (np.nan_to_num(x, nan=math.inf) for x in (ours, theirs))
        if tails.of_larger(ours, theirs) < math.log(chance):
            message = _OTHER_DRAW.format(np.median(ours), np.median(theirs))
            yield Finding("other-draw", "gradients", message)
