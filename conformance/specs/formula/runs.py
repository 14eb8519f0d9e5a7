"""A formula on one case, with its shadow: once, and again where a doubt leaves the tensors."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import torch
from torch import Tensor

from opcheck.conformance.bounds.rounding.codes.formats import numbers_of
from opcheck.conformance.bounds.rounding.codes.scales import Choices, Scales
from opcheck.conformance.bounds.rounding.escapes import Endless, Escapes
from opcheck.conformance.bounds.rounding.rules.estimate import Estimate, NoBound
from opcheck.conformance.bounds.rounding.sampled.sampling import Sampler
from opcheck.conformance.bounds.rounding.shadow import Shadow
from opcheck.conformance.model import Case, Dtype, Undecided, is_inexact
from opcheck.conformance.model.arrays.tensors import dtype_name, is_narrow
from opcheck.conformance.specs.formula.formula import Formula

Derivatives: TypeAlias = Callable[[Sequence[Tensor], Sequence[Tensor | None]], list[Tensor]]
"""From a formula's outputs and its arguments."""


@dataclass(frozen=True)
class Method:
    least: float | None = None
    """With a number, errors are sampled. See `Sampler`."""
    underflow: float = 0.0
    """The further error of an input that is subnormal."""
    choices: Choices | None = None
    """How its scales are to be decided."""


def widest_of(case: Case) -> str:
    names = (x.dtype.name for x in case.arrays if x is not None)
    parts = {Dtype.of(name).part for name in names if is_inexact(name)}
    return "float64" if parts == {"float64"} else "float32"


class _Run:
    def __init__(self, formula: Formula, case: Case, method: Method, escapes: Escapes) -> None:
        sampler = None if method.least is None else Sampler(method.least)
        scales = Scales(method.choices or Choices()) if formula.roles else None
        self.shadow = Shadow(case.contract, sampler, escapes, scales)
        self._widest = widest_of(case)
        self.tensors = formula.tensors(case.arrays, gradients=case.grad)
        for tensor in filter(lambda x: x is not None, self.tensors):
            self.shadow.disturb(tensor, self._widest, method.underflow)
        with self.shadow.running(backward=False):
            self.outputs = formula(self.tensors, case.params)

    def forward(self) -> list[Estimate]:
        pairs = zip(map(self.shadow.read, self.outputs), self.outputs, strict=True)
        return [numbers_of(x, y.dtype) if is_narrow(y.dtype) else x for x, y in pairs]

    def backward(self, seeds: Sequence[Tensor | None], derivatives: Derivatives) -> list[Estimate]:
        self.shadow.reseed(1)  # The errors must not depend on which checks came before.
        for seed in filter(lambda x: x is not None, seeds):
            self.shadow.disturb(seed, self._widest)
        with self.shadow.running(backward=True):
            found = derivatives(self.outputs, self.tensors)
        return list(map(self.shadow.read, found))


class Runs:
    def __init__(self, formula: Formula, case: Case, method: Method) -> None:
        self._main, self._others = _Run(formula, case, method, Escapes()), []
        self.shadow, self.outputs = self._main.shadow, self._main.outputs
        for escapes in self.shadow.escapes.reruns:
            try:
                with suppress(Endless):
                    self._others.append(_Run(formula, case, method, escapes))
            except (NoBound, Undecided, MemoryError):
                raise
            except Exception:
                if not escapes.are_flags:  # Or it was the formula's own check, which torch passes.
                    raise Undecided("rounding decides whether the formula raises") from None
        if any(_forms(other.outputs) != _forms(self._main.outputs) for other in self._others):
            raise Undecided("rounding decides the shape of the result")

    @property
    def forms(self) -> list[Any]:
        return _forms(self._main.outputs)

    def forward(self) -> list[Estimate]:
        return self._merged(_Run.forward)

    def backward(self, seeds: Sequence[Tensor | None], derivatives: Derivatives) -> list[Estimate]:
        return self._merged(lambda run: run.backward(seeds, derivatives))

    def _merged(self, estimates: Callable[[_Run], list[Estimate]]) -> list[Estimate]:
        every = zip(estimates(self._main), *map(estimates, self._others), strict=True)
        return [_spanning(x, others) if others else x for x, *others in every]


def _forms(tensors: Sequence[Tensor]) -> list[Any]:
    return [(tuple(x.shape), dtype_name(x)) for x in tensors]


def _spanning(x: Estimate, others: Sequence[Estimate]) -> Estimate:
    gaps = torch.stack([(y.real - x.real).masked_fill(y.value == x.value, 0) for y in others])
    variances = torch.stack([y.variances for y in (x, *others)]).amax(0)
    more = (gaps.square().amax(0) / 4).nan_to_num(torch.inf, torch.inf)
    # The runs know nothing of these differences, so they cannot judge the entries together.
    runs = x.runs if bool((more <= variances / 4).all()) else None
    return replace(
        x,
        distinct_along=None,
        variance=variances + more,
        runs=runs,
        rivals=x.rivals if not more.any() else None,
    )
