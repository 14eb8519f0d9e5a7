"""Primitives that make entries or move them, and compute nothing."""

import math
from typing import Any

import torch
from torch import Tensor

from opcheck.conformance.bounds.rounding.rules.estimate import Estimate, NoBound, Step, each, rule

_DATA = ("self", "src", "source", "values", "tensors", "grad", "grad_output", "grad_in", "weight")


def data_of(step: Step) -> dict[str, Any]:
    """The arguments that hold numbers, as against indices and shapes."""
    return {name: x for name, x in step.arguments.items() if name in _DATA}


@rule(
    """clone cat stack flip roll repeat tril triu index _unsafe_index index_select gather take
    embedding constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d slice_scatter select_scatter
    diagonal_scatter slice_backward select_backward diagonal_backward scatter index_copy
    masked_select masked_scatter im2col diag_embed pixel_shuffle pixel_unshuffle
    upsample_nearest1d upsample_nearest2d upsample_nearest3d"""
)
def move(step: Step) -> Estimate:
    if "reduce" in step.arguments:
        raise NoBound(f"opcheck has no error rule for {step.op}")
    errors = {name: each(x, lambda one: one.variances) for name, x in data_of(step).items()}
    if "value" in step.arguments:
        errors["value"] = 0
    return Estimate(step.call(), with_doubtful_indices(step, step.call(**errors)))


def with_doubtful_indices(step: Step, variance: Tensor) -> Tensor:
    """Where rounding could change an index, as in a tie, the entries in its reach are free."""
    doubts: list[Tensor] = []
    for name in step.arguments.keys() - set(_DATA):
        each(step[name], lambda index: doubts.append(index.variances > 0))
    if not any(doubt.any() for doubt in doubts):
        return variance
    if step.name == "gather":
        return variance.masked_fill(doubts[0], math.inf)
    if step.name in ("scatter", "scatter_add") and "src" in step.arguments:
        others = [n for axis, n in enumerate(variance.shape) if axis != step["dim"] % variance.ndim]
        anywhere = doubts[0].any(step["dim"], keepdim=True)
        if list(anywhere.squeeze(step["dim"]).shape) == others:
            return variance.masked_fill(anywhere, math.inf)
    return torch.full_like(variance, math.inf)


@rule(
    """zeros ones full arange linspace eye scalar_tensor zeros_like ones_like full_like
    new_zeros new_ones new_full"""
)
def constant(step: Step) -> Estimate:
    value = step.call(dtype=torch.float64)
    is_exact = value.to(getattr(torch, step.dtype)).double() == value
    return Estimate(value) if is_exact.all() else step.rounded(value, None)


@rule("empty empty_like empty_strided new_empty new_empty_strided empty_permuted")
def uninitialised(step: Step) -> Estimate:
    return Estimate(step.call(dtype=torch.float64).zero_())
