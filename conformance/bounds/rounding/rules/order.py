"""Maxima and sorting. Where two entries are within each other's reach, either may come first."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from opcheck.conformance.bounds.rounding.rules.estimate import Estimate, Step, rule
from opcheck.conformance.bounds.rounding.rules.pointwise import function, moved
from opcheck.conformance.bounds.rounding.rules.rivals import among, most_rivals, packed


@rule("amax amin")
def extreme(step: Step) -> Estimate:
    value = step.call()
    return Estimate(value, moved(step, value, step.call, ["self"]))


RANKING = (
    "max",
    "min",
    "median",
    "argmax",
    "argmin",
    "sort",
    "topk",
    "kthvalue",
    "cummax",
    "cummin",
)


@rule(" ".join(RANKING))
def ranked(step: Step) -> Estimate | list[Estimate]:
    if "other" in step.arguments:
        return function(replace(step, op=getattr(torch.ops.aten, f"{step.name}imum").default))
    result = step.call()
    if step.name in ("argmax", "argmin"):
        return _with_rivals(step, result)
    if isinstance(result, Tensor):
        return extreme(step)
    values, indices = result
    variance = moved(step, values, lambda self: step.call(self=self)[0], ["self"])
    axis = step.arguments.get("dim", -1) if step.name in ("sort", "topk") and indices.ndim else None
    return [Estimate(values, variance), replace(_with_rivals(step, indices), distinct_along=axis)]


def _with_rivals(step: Step, indices: Tensor) -> Estimate:
    """Each index may name any entry that rounding or a tie could bring to its place."""
    x = step["self"]
    if not indices.numel() or (x.is_given and step.arguments.get("stable")):
        return Estimate(indices)
    dim = step.arguments.get("dim", None if step.name.startswith("arg") else -1)
    is_flat = dim is None or not x.value.ndim

    def rows(t: Tensor) -> Tensor:
        if is_flat:
            return t.reshape(1, -1)
        t = t.movedim(dim, -1) if t.ndim == x.value.ndim else t[..., None]
        return t.reshape(-1, t.shape[-1])

    ordered, order = rows(x.value).contiguous().sort()
    ordered = ordered.long() if ordered.dtype == torch.bool else ordered
    low = high = ordered.nan_to_num(math.inf, math.inf, -math.inf) if order.numel() else ordered
    if not x.is_given:
        reach = rows(x.reach).gather(1, order).masked_fill(low.isinf(), 0)
        low, high = low - reach, high + reach
    highest, lowest = high.cummax(1).values, low.flip(1).cummin(1).values.flip(1)
    if not (highest[:, :-1] >= lowest[:, 1:]).any():
        return Estimate(indices)
    chosen = rows(indices)
    rank = order.argsort().gather(1, chosen)
    floor = torch.minimum(low, low.sort().values).gather(1, rank)
    ceiling = torch.maximum(high, high.sort().values).gather(1, rank)
    first = torch.searchsorted(highest, floor)
    last = torch.searchsorted(lowest, ceiling, right=True) - 1
    count = min(int((last - first).max()) + 1, most_rivals(indices.numel()))
    ranks = (first + torch.arange(count)[:, None, None]).minimum(last)

    def at(t: Tensor) -> Tensor:
        return t.expand(count, -1, -1).gather(2, ranks)

    is_rival = (at(high) >= floor) & (at(low) <= ceiling) & (at(order) != chosen)
    is_rival[1:] &= ranks[1:] != ranks[:-1]
    if step.name.startswith("cum"):
        is_rival &= at(order) <= torch.arange(chosen.shape[1])

    def unrowed(t: Tensor) -> Tensor:
        if is_flat or indices.ndim < x.value.ndim:
            return t.reshape(len(t), *indices.shape)
        return t.reshape(len(t), *indices.movedim(dim, -1).shape).movedim(
            -1, dim % indices.ndim + 1
        )

    has_more = unrowed((last - first >= count)[None])[0]
    return among(indices, unrowed(packed(chosen, at(order), is_rival)), has_more)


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
    rank, x = 3 if "3d" in step.name else 2, step["self"].value
    is_rival = _rivals(step, values).flatten(values.ndim).movedim(-1, 0)
    if not (is_rival.sum(0) > 1).any():
        return [Estimate(values, variance), Estimate(indices)]
    places = torch.arange(math.prod(x.shape[-rank:]), dtype=torch.float64).view(x.shape[-rank:])
    places = _windows(step, places.expand(x.shape), 0, values.shape).flatten(values.ndim)
    places = places.movedim(-1, 0).long()
    rivals = packed(indices, places, is_rival & (places != indices))
    return [Estimate(values, variance), among(indices, rivals)]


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
