"""Primitives as the steps that real kernels take for them. The rest come from torch's own table."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from opcheck.conformance.bounds.rounding.rules.estimate import COMPOSITES, rule

composite = partial(rule, table=COMPOSITES)


def _wide(x: Tensor) -> Tensor:
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


@composite("addmm baddbmm addmv")
def _product_plus(
    bias: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    product = (torch.mv if b.ndim == 1 else torch.mm if b.ndim == 2 else torch.bmm)(a, b)
    product = product if alpha == 1 else product * alpha
    return product if beta == 0 else product + (bias if beta == 1 else bias * beta)


@composite("mean")
def _mean(x: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    total = _wide(x.to(dtype or x.dtype)).sum(dim, keepdim)
    return (total / (x.numel() / max(total.numel(), 1))).to(dtype or x.dtype)


@composite("var_mean")
def _var_mean(
    x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    mean = _wide(x).mean(dim, True)
    centred = _wide(x) - mean
    total = (centred * centred).sum(dim, keepdim)
    count = x.numel() / max(total.numel(), 1) - (1 if correction is None else correction)
    return (total / max(count, 0)).to(x.dtype), mean.reshape(total.shape).to(x.dtype)


@composite("var")
def _var(x: Tensor, dim: Any = None, **options: Any) -> Tensor:
    return _var_mean(x, dim, **options)[0]


@composite("_softmax")
def _softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    """torch's table has the same steps, and takes half a second to import what checks them."""
    terms = _wide(x.contiguous())
    terms = (terms - terms.amax(dim, True) if x.numel() else terms).exp()
    return (terms / terms.sum(dim, True)).to(terms.dtype if half_to_float else x.dtype)


@composite("_softmax_backward_data")
def _softmax_backward(g: Tensor, y: Tensor, dim: int, dtype: Any) -> Tensor:
    g, y = _wide(g), _wide(y)
    terms = g * y
    return (terms - y * terms.sum(dim, True)).to(dtype).contiguous()


@composite("masked_fill")
def _masked_fill(x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return torch.where(
        mask, value.to(x.dtype) if isinstance(value, Tensor) else x.new_full((), value), x
    )


@composite("fill")
def _fill(x: Tensor, value: Any) -> Tensor:
    return _copy(x, value) if isinstance(value, Tensor) else torch.full_like(x, value)


@composite("zero")
def _zero(x: Tensor) -> Tensor:
    return torch.zeros_like(x)


@composite("_efficientzerotensor")
def _zeros(size: Any, **options: Any) -> Tensor:
    return torch.zeros(size, **options)


@composite("put")
def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return x.flatten().index_put((index.flatten(),), source.flatten(), accumulate).view(x.shape)


@composite("masked_scatter_backward")
def _masked_scatter_backward(g: Tensor, mask: Tensor, sizes: Any) -> Tensor:
    taken = g.masked_select(mask)
    return torch.nn.functional.pad(taken, (0, math.prod(sizes) - len(taken))).view(sizes)


@composite("lerp")
def _lerp(start: Tensor, end: Tensor, weight: Any) -> Tensor:
    weight = _wide(weight) if isinstance(weight, Tensor) else weight
    return (_wide(start) * (1 - weight) + _wide(end) * weight).to(start.dtype)


@composite("adaptive_max_pool2d adaptive_max_pool3d")
def _adaptive_max_pool(x: Tensor, sizes: Any) -> tuple[Tensor, Tensor]:
    places, rank = torch.zeros((1, 1), dtype=torch.int64), len(sizes)
    for length, size in zip(x.shape[-rank:], sizes, strict=True):
        edges = torch.arange(size + 1)[:, None] * length
        first, last = edges[:-1] // size, (edges[1:] - 1) // size
        window = (first + torch.arange(-(-length // size) + 1)).minimum(last)
        places = (places[:, None, :, None] * length + window[:, None]).flatten(2).flatten(0, 1)
    values, chosen = x.flatten(-rank)[..., places].max(-1)
    indices = places.expand(*chosen.shape, -1).gather(-1, chosen[..., None])
    return values.unflatten(-1, sizes), indices.view(*x.shape[:-rank], *sizes)


def _max_pool_backward(rank: int, g: Tensor, x: Tensor, *rest: Any) -> Tensor:
    total = _wide(x).new_zeros(x.shape).flatten(-rank)
    total = total.scatter_add(-1, rest[-1].flatten(-rank), _wide(g).flatten(-rank))
    return total.view(x.shape).to(x.dtype)


for _rank in (2, 3):
    composite(f"max_pool{_rank}d_with_indices_backward adaptive_max_pool{_rank}d_backward")(
        partial(_max_pool_backward, _rank)
    )


@composite("bincount")
def _bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    terms = torch.ones_like(x, dtype=torch.int64) if weights is None else weights
    length = max(int(x.max()) + 1 if len(x) else 0, minlength)
    return terms.new_zeros(length).index_add(0, x.long(), terms)


@composite("frexp")
def _frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    is_plain = (x != 0) & (x.abs() < math.inf)
    exponent = torch.where(is_plain, x.double().abs().log2().floor() + 1, 0)
    return (x.double() * (-exponent).exp2()).to(x.dtype), exponent.int()


@composite("copy")
def _copy(x: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return source.to(x.dtype).expand_as(x).clone()


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """As fused kernels compute it: wide scores, and 16-bit factors in each product of matrices."""
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    if scale is None:  # At a width of 0 each score is an empty sum, whatever its scale.
        scale = max(query.shape[-1], 1) ** -0.5
    scores = _wide(query) @ _wide(key).mT * scale
    if scores.requires_grad:
        scores.register_hook(lambda gradient: gradient.to(key.dtype).to(gradient.dtype))
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None:
        is_flags = attn_mask.dtype == torch.bool
        scores = scores.masked_fill(~attn_mask, -math.inf) if is_flags else scores + attn_mask
    weights = torch.ops.aten._safe_softmax(scores, -1).to(value.dtype)
    return torch.nn.functional.dropout(weights, dropout_p) @ value
