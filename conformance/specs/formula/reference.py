"""A formula's exact outputs and gradients on one case, and the error allowed to each entry."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opcheck.conformance.bounds.rounding.shadow import Shadow
from opcheck.conformance.bounds.rounding.variances import BACKWARD_MARGIN, MARGIN
from opcheck.conformance.model import FLOATS, Case, Expected
from opcheck.conformance.model.arrays.tensors import dtype_name, to_tensor
from opcheck.conformance.specs.formula.families.factory import NON_FINITE
from opcheck.conformance.specs.formula.formula import Formula, pull_back
from opcheck.conformance.specs.formula.host import cpu_by_default

# Where torch's own run of the formula uses more than this share of an allowance, the model has
# missed something in how torch computes. No kernel should fail for being as good as that.
_OWN_SHARE = 0.5
_MOST_WIDENING = 32.0


class _Run:
    """The formula on one case, run once with its shadow and once as the user would."""

    def __init__(self, formula: Formula, case: Case) -> None:
        self.formula, self.case, self.shadow = formula, case, Shadow(case.contract)
        self.plain = formula.tensors(case.arrays, gradients=case.grad)
        self.own = formula(self.plain, case.params)
        self.tensors = formula.tensors(case.arrays, gradients=case.grad)
        floats = [dtype_name(x) for x in self.tensors if x is not None and x.is_floating_point()]
        self.widest = "float64" if floats and set(floats) == {"float64"} else "float32"
        for tensor in filter(lambda x: x is not None, self.tensors):
            self.shadow.disturb(tensor, self.widest)
        with self.shadow.running(backward=False):
            self.outputs = formula(self.tensors, case.params)

    def expected(self, what: str, result: Tensor, own: Tensor, margin: float) -> Expected:
        estimate, dtype = self.shadow.read(result), dtype_name(result)
        exact, doubt = estimate.value.detach(), estimate.variances
        if dtype not in FLOATS:
            allowed = torch.zeros(exact.shape, dtype=torch.float64).masked_fill(doubt > 0, math.inf)
            return Expected.within(what, exact.numpy(), allowed.numpy())
        # In float64 the reference is no more accurate than the kernel, so it takes an equal share.
        allowed = doubt.sqrt().mul_(margin * (2 if self.widest == "float64" else 1))
        own = own.detach().double()
        gap = (own - exact).abs_().nan_to_num_(0, 0)
        if gap.numel() and (share := float((gap / allowed).nan_to_num_(0, 0).max())) > _OWN_SHARE:
            allowed = torch.maximum(allowed * min(share / _OWN_SHARE, _MOST_WIDENING), 2 * gap)
        lenient = ~(own + exact).isfinite()
        # Where the formula overflows and exact arithmetic does not, any answer is right.
        unsure = lenient if margin > MARGIN else lenient & (own.isfinite() | exact.isfinite())
        allowed = allowed.masked_fill_(unsure, math.inf)
        if margin > MARGIN or NON_FINITE in self.case.traits:
            lenient |= allowed.isinf()
        else:
            lenient = unsure
        return Expected.within(what, exact.numpy(), allowed.numpy(), lenient=lenient.numpy())


@lru_cache(maxsize=1)
def _run(formula: Formula, case: Case) -> _Run:
    """The gradient check goes on from the forward one."""
    return _Run(formula, case)


@cpu_by_default()
def outputs(formula: Formula, case: Case) -> list[Expected]:
    run = _run(formula, case)
    names = (
        ["output"] if len(run.outputs) == 1 else [f"output {i}" for i in range(len(run.outputs))]
    )
    found = [
        run.expected(*parts, MARGIN) for parts in zip(names, run.outputs, run.own, strict=True)
    ]
    return _spreading(formula, case, found) if NON_FINITE in case.traits else found


@cpu_by_default()
def gradients(formula: Formula, case: Case, cotangents: tuple[Any, ...]) -> list[Expected]:
    """Cotangents beyond those of the outputs are the gradients' own, for a second derivative."""
    run = _run(formula, case)
    seeds = [None if x is None else to_tensor(x) for x in cotangents]
    first, second = seeds[: len(run.outputs)], seeds[len(run.outputs) :]

    def derivatives(results: Sequence[Tensor], tensors: Sequence[Tensor | None]) -> list[Tensor]:
        leaves = formula.leaves(tensors)
        found = pull_back(results, leaves, first, again=bool(second))
        return pull_back(found, leaves, second) if second else found

    kind = "second derivative" if second else "gradient"
    shapes = {
        f"{kind} of {formula.convention.arrays[i]}": case.arrays[i].shape
        for i in formula.differentiated
        if case.arrays[i] is not None
    }
    for seed in filter(lambda x: x is not None, seeds):
        run.shadow.disturb(seed, run.widest)
    try:
        own = derivatives(run.own, run.plain)
        with run.shadow.running(backward=True):
            exact = derivatives(run.outputs, run.tensors)
    except Exception:
        if all(x.size for x in case.present().arrays):
            raise
        # Some of torch's backward passes divide by a length of 0. Then nothing is asked.
        free = {name: np.ones(shape, bool) for name, shape in shapes.items()}
        return [Expected.within(name, 0.0 * x, math.inf, lenient=x) for name, x in free.items()]
    return [run.expected(*parts, BACKWARD_MARGIN) for parts in zip(shapes, exact, own, strict=True)]


def _spreading(formula: Formula, case: Case, found: Sequence[Expected]) -> list[Expected]:
    """A NaN or an infinity must reach the outputs that depend on it, and no others.

    Where the formula spreads it only through a factor of zero, a kernel that skips the product is
    right too. And an output that an infinity drives to a limit may be NaN on the way there.
    """

    def with_finite(replacement: float) -> list[Tensor]:
        tensors = formula.tensors(case.arrays)
        filled = [
            x.nan_to_num(*[replacement] * 3) if x is not None and x.is_floating_point() else x
            for x in tensors
        ]
        return formula(filled, case.params)

    results = []
    for one, high, low in zip(found, with_finite(8.0), with_finite(-8.0), strict=True):
        if one.lenient is not None:
            depends, special = (high != low).numpy(), ~np.isfinite(one.exact)
            allowed = np.where(special & ~depends, np.inf, one.standard)
            one = Expected.within(one.what, one.exact, allowed, lenient=one.lenient | depends)
        results.append(one)
    return results
