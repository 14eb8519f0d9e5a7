"""Identities that any kernel may use, although they lose more than the formula's own steps."""

import math
from dataclasses import replace
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from opcheck.conformance.bounds.rounding.rules.estimate import Estimate, Step
from opcheck.conformance.bounds.rounding.variances import of_rounding, unit
from opcheck.conformance.model import Dtype

_MOST_FACTORS = 3


def factors_of(a: Estimate, b: Estimate) -> tuple[Tensor, ...]:
    both = (*(a.factors or [a.value]), *(b.factors or [b.value]))
    return both if len(both) <= _MOST_FACTORS else (a.value, b.value)


def in_any_order(step: Step, a: Estimate, b: Estimate, total: Estimate) -> Estimate:
    """(p + q) + r may be p + (q + r). Wider inputs are granted that rounding from the start."""
    if Dtype.of(step.dtype).bits > 16 or total.variance is None:
        return total
    if a.terms or b.terms:
        squares = sum(term.double().square() for x in (a, b) for term in x.terms or [x.value])
        cancelled = (squares - total.real.square()).nan_to_num_(0, 0).clamp_(min=0)
        more = cancelled.mul_(unit(step.dtype) ** 2).masked_fill_(total.variance == 0, 0)
        total = replace(total, variance=total.variance + more)
    return replace(total, terms=(a.value, b.value))


def of_lerp(step: Step, a: Estimate, b: Estimate) -> Tensor | None:
    """w·p + (1 − w)·q may be computed as w·(p − q) + q, and either weight as 1 less the other."""
    for i, first in enumerate(a.factors):
        for j, second in enumerate(b.factors):
            if _add_up_to_one(first, second):
                for weight in (first, second):
                    step.notes.recomputed[_key(weight)] = weight, 2 * unit(step.dtype) ** 2
                p, q = (
                    reduce(torch.mul, (f.double() for n, f in enumerate(x.factors) if n != place))
                    for x, place in ((a, i), (b, j))
                )
                step.notes.has_lerp_of_infinity |= bool((gap := p - q).isinf().any())
                return 2 * of_rounding(gap.square().nan_to_num(0, 0), step.dtype)
    return None


def _add_up_to_one(first: Tensor, second: Tensor) -> bool:
    if first.shape != second.shape or not first.numel() or not first.is_floating_point():
        return False
    corner = (0,) * first.ndim
    if not math.isclose(first[corner].item() + second[corner].item(), 1, abs_tol=1e-6):
        return False
    return bool(((first + second - 1).abs() < 1e-6).all())


def note_logistic(step: Step, a: Estimate, b: Estimate, total: Estimate) -> None:
    """A backward pass may take eˣ as (1 + eˣ) − 1. That is how y·(1 − y) comes about."""
    for term, other in ((a, b), (b, a)):
        if term.is_exponential and other.variance is None and term.value.shape == total.value.shape:
            lost = 2 * of_rounding(total.real.square().nan_to_num(0, 0), step.dtype)
            step.notes.recomputed[_key(term.value)] = term.value, lost


def as_recomputed(step: Step, x: Estimate) -> Estimate:
    """A factor in the backward pass, with the error that those identities give it."""
    recomputed = step.notes.recomputed
    if not (step.backward and recomputed) or (key := _key(x.value)) not in recomputed:
        return x
    noted, more = recomputed[key]
    return replace(x, variance=x.variances + more) if noted.shape == x.value.shape else x


def _key(value: Tensor) -> Any:
    """Autograd keeps a number by its value, and a tensor by its memory."""
    return value.data_ptr() if value.ndim else f"{value.item():.12g}"
