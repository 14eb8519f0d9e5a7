"""Primitives that make entries or move them, and compute nothing."""

import math
from typing import Any

import torch
from torch import Tensor

from opcheck.conformance.bounds.rounding.rules import rivals
from opcheck.conformance.bounds.rounding.rules.estimate import Estimate, Step, each, rule
from opcheck.conformance.bounds.rounding.rules.pointwise import of_constants
from opcheck.conformance.bounds.rounding.variances import MARGIN

_READING = "index _unsafe_index index_select gather take embedding"
MOVING = f"""{_READING} clone cat stack flip roll repeat tril triu constant_pad_nd reflection_pad1d
    reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
    slice_scatter select_scatter diagonal_scatter slice_backward select_backward diagonal_backward
    scatter index_copy masked_select masked_scatter im2col diag_embed pixel_shuffle pixel_unshuffle
    upsample_nearest1d upsample_nearest2d upsample_nearest3d"""
MAKING = """zeros ones full arange linspace eye scalar_tensor zeros_like ones_like full_like
    new_zeros new_ones new_full"""


def data_of(step: Step) -> dict[str, Any]:
    """The arguments that hold numbers, as against indices and shapes."""
    return {name: x for name, x in step.arguments.items() if name in rivals.DATA}


def _on(step: Step, part: Any, value: float = 0) -> Tensor:
    """The primitive on a part of each entry's estimate, with `value` for a constant one."""
    given = {name: each(x, part) for name, x in data_of(step).items()}
    return step.call(**given, **({"value": value} if "value" in step.arguments else {}))


@rule(MOVING)
def move(step: Step) -> Estimate:
    value = step.call()
    constants = step.rounded_constants if "value" in step.arguments else {}
    if not constants and all(x.variance is None for x in step.estimates):
        return Estimate(value)
    variance = _on(step, lambda x: x.variances)
    if constants:
        variance = variance + of_constants(value, step.call(**constants))
    others, unlisted = rivals.other_indices(step)
    if others and step.name not in _READING.split():
        return Estimate(value, with_doubtful_targets(step, variance))
    is_free = _moved(step, unlisted) if unlisted else torch.zeros((), dtype=torch.bool)
    if not value.is_floating_point():
        return _with_rivals(step, value, others, is_free | variance.isinf()) or Estimate(
            value, _with_jumps(value, variance, others, is_free).variance
        )
    if not (others or constants) and any(x.rivals is not None for x in step.estimates):
        listed = _with_rivals(step, value, others, variance.isinf())
        return listed or Estimate(value, variance)
    return _with_jumps(value, variance, others, is_free)


def _with_jumps(value: Tensor, variance: Tensor, others: list[Step], is_free: Tensor) -> Estimate:
    """An entry that is read at a doubtful index may be what any rival of that index reads."""
    if not others:
        return Estimate(value, variance)
    jump = torch.zeros_like(variance)
    for other in others:
        read = other.call()
        jump = jump.maximum((read.double() - value.double()).abs().masked_fill(read == value, 0))
        variance = variance.maximum(_on(other, lambda x: x.variances))
    variance = torch.where(jump > 0, (jump / MARGIN + variance.sqrt()).square(), variance)
    return Estimate(value, variance.masked_fill(is_free, math.inf), when_reused=jump.square())


def _with_rivals(step: Step, value: Tensor, others: list[Step], is_free: Tensor) -> Estimate | None:
    """None if their rivals are not listed."""
    data: list[Estimate] = []
    each(list(data_of(step).values()), data.append)
    if not all(map(rivals.is_listed, data)):
        return None
    count = max((len(x.rivals) for x in data if x.rivals is not None), default=0)
    if others and (count + 1) * (len(others) + 1) > rivals.most_rivals(value.numel()) + 1:
        return None

    def layer(k: int, x: Estimate) -> Tensor:
        return x.value if x.rivals is None or not 0 <= k < len(x.rivals) else x.rivals[k]

    found = [
        _on(one, lambda x, k=k: layer(k, x), step.arguments.get("value", 0))
        for one in (step, *others)
        for k in range(-1, count)
    ]
    spans = None
    if any(x.spans is not None for x in data):
        spans = _on(step, lambda x: torch.zeros_like(x.variances) if x.spans is None else x.spans)
    return rivals.among(value, torch.stack(found[1:] or found), is_free, spans)


def _moved(step: Step, other: Step) -> Tensor:
    """The entries of the result that other indices change, for data in general."""

    def unlike(x: Estimate) -> Tensor:
        generator = torch.Generator().manual_seed(x.value.numel())
        return 1 + torch.rand(x.value.shape, generator=generator, dtype=torch.float64, device="cpu")

    return _on(step, unlike) != _on(other, unlike)


def with_doubtful_targets(step: Step, variance: Tensor) -> Tensor:
    """Where an entry may be written to another place, both places may hold it or lack it."""
    others, unlisted = rivals.other_indices(step)
    if not others:
        return variance
    constant = float(step.arguments.get("value", 0)) ** 2

    def squares(one: Step) -> Tensor:
        return _on(one, lambda x: x.real.square() + x.variances, constant).abs()

    is_touched, size = torch.zeros(variance.shape, dtype=torch.bool), torch.zeros_like(variance)
    for other in others:
        is_touched, size = is_touched | _moved(step, other), size.maximum(squares(other))
    size += squares(step) + (step["self"].real.square() if "self" in step.arguments else 0)
    variance = torch.where(is_touched, variance + size / 4, variance)
    if unlisted is None:
        return variance
    is_free = _moved(step, unlisted)
    is_free = is_free.any(step["dim"], True) if "dim" in step.arguments else is_free.any()
    return variance.masked_fill(is_free, math.inf)


@rule(MAKING)
def constant(step: Step) -> Estimate:
    value = step.call(dtype=torch.float64)
    is_exact = value.to(getattr(torch, step.dtype)).double() == value
    return Estimate(value) if is_exact.all() else step.rounded(value, None)
