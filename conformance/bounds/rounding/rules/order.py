"""Maxima and sorting. Where two entries are within each other's reach, either may come first."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from opcheck.conformance.bounds.rounding.rules.estimate import Estimate, Step, rule
from opcheck.conformance.bounds.rounding.rules.pointwise import function, moved
from opcheck.conformance.bounds.rounding.variances import of_sum


@rule("amax amin")
def extreme(step: Step) -> Estimate:
    value = step.call()
    return Estimate(value, moved(step, value, step.call, ["self"]))


@rule("max min median argmax argmin sort topk kthvalue cummax cummin")
def ranked(step: Step) -> Estimate | list[Estimate]:
    if "other" in step.arguments:
        return function(replace(step, op=getattr(torch.ops.aten, f"{step.name}imum").default))
    x, result = step["self"], step.call()
    if step.name in ("argmax", "argmin"):
        return Estimate(result, _doubt(step, x, result))
    if isinstance(result, Tensor):
        return extreme(step)
    values, indices = result
    variance = moved(step, values, lambda self: step.call(self=self)[0], ["self"])
    return [Estimate(values, variance), Estimate(indices, _doubt(step, x, indices))]


def _doubt(step: Step, x: Estimate, indices: Tensor) -> Tensor:
    """1 where the entry that an index names has a rival."""
    dim, value, reach = (
        step.arguments.get("dim", -1 if step.name[:3] != "arg" else None),
        x.real,
        x.reach,
    )
    if dim is None or not value.ndim:
        dim, value, reach = 0, value.flatten(), reach.flatten()
    ordered, order = value.movedim(dim, -1).sort()
    reach = reach.movedim(dim, -1).gather(-1, order)
    close = ~(ordered.diff() > reach[..., 1:] + reach[..., :-1])
    rival = torch.nn.functional.pad(close, (1, 0)) | torch.nn.functional.pad(close, (0, 1))
    rival = torch.empty_like(rival).scatter_(-1, order, rival).movedim(-1, dim)
    kept = (
        indices
        if indices.ndim == rival.ndim
        else indices.flatten()
        if rival.ndim == 1
        else indices.unsqueeze(dim)
    )
    return rival.gather(dim, kept).reshape(indices.shape).double()


@rule("any all")
def quantifier(step: Step) -> Estimate:
    x = step["self"]
    doubt = x.real.abs() < x.reach if x.value.is_floating_point() else x.variances > 0
    return Estimate(
        step.call(),
        step.call(self=doubt if step.name == "any" else ~doubt).ne(step.name == "all").double(),
    )


@rule("max_pool2d_with_indices max_pool3d_with_indices")
def max_pool(step: Step) -> list[Estimate]:
    values, indices = step.call()
    variance = moved(step, values, lambda self: step.call(self=self)[0], ["self"])
    doubt = _rivals(step, values).flatten(values.ndim).sum(-1) > 1
    return [Estimate(values, variance), Estimate(indices, doubt.double())]


@rule("max_pool2d_with_indices_backward max_pool3d_with_indices_backward")
def max_pool_backward(step: Step) -> Estimate:
    g, x, doubt = step["grad_output"], step["self"], step["indices"].variances > 0
    total, squares = step.call(), step.call(grad_output=g.real.square())
    count, inherited = (
        step.call(grad_output=part) for part in (torch.ones_like(g.real), g.variances)
    )
    variance = of_sum(total, squares, count, inherited, step.dtype)
    if doubt.any():
        rank = 3 if "3d" in step.name else 2
        places = torch.arange(x.value.numel(), dtype=torch.float64).view(x.value.shape)
        values = (
            x.real.flatten(-rank).gather(-1, step["indices"].value.flatten(-rank)).view(doubt.shape)
        )
        shape = (*doubt.shape, *[1] * rank)
        open_ = _rivals(step, values) & doubt.view(shape)
        shares = (g.real.square() + g.variances).view(shape).expand(open_.shape)[open_]
        targets = _windows(step, places, 0, doubt.shape)[open_].long()
        variance = variance.flatten().index_add(0, targets, shares).view(total.shape)
    return step.rounded(total, variance)


def _rivals(step: Step, maxima: Tensor) -> Tensor:
    """For each window, the entries that rounding could make its maximum."""
    x, rank = step["self"], 3 if "3d" in step.name else 2
    floor = _windows(step, x.real - x.reach, -math.inf, maxima.shape).amax(
        tuple(range(-rank, 0)), keepdim=True
    )
    return _windows(step, x.real + x.reach, math.nan, maxima.shape) >= floor


def _windows(step: Step, x: Tensor, fill: float, pooled: Sequence[int]) -> Tensor:
    """Of shape (*pooled, *kernel_size)."""
    rank = 3 if "3d" in step.name else 2

    def setting(name: str, default: Sequence[int]) -> list[int]:
        given = list(step.arguments.get(name) or default)
        return given * (rank // len(given))

    sizes = setting("kernel_size", ())
    strides, pads, gaps = (
        setting("stride", sizes),
        setting("padding", [0]),
        setting("dilation", [1]),
    )
    # With ceil_mode the last window may start up to a stride later.
    margins = [
        n
        for pad, stride in zip(pads[::-1], strides[::-1], strict=True)
        for n in (pad, pad + stride)
    ]
    x = torch.nn.functional.pad(x, margins, value=fill)
    for axis, size, stride, gap in zip(
        range(len(pooled) - rank, len(pooled)), sizes, strides, gaps, strict=True
    ):
        x = x.unfold(axis, gap * (size - 1) + 1, stride)[..., ::gap].narrow(axis, 0, pooled[axis])
    return x
