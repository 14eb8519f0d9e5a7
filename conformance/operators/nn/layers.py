"""Attention, and the layers that act on rows."""

from __future__ import annotations

import math

import numpy as np

from opcheck.conformance.specs.formula.declared.builder import operator
from opcheck.conformance.specs.formula.declared.declaration import Entries, index, mask
from opcheck.conformance.specs.formula.declared.steps import (
    Tensor,
    constant,
    log_shares,
    numbers,
    rearranged,
    torch,
    wide,
)

_SQUARE = {"key": "g b l e", "value": "g b l e"}


@operator(
    query="g b l e", key="g b s e", value="g b s e",
    calls=[
        {"is_causal": True, **_SQUARE}, {"is_causal": True}, {"scale": 0.5}, {"value": "g b s d"},
        {"attn_mask": mask("l s")}, {"attn_mask": mask("g 1 1 s")},
        {"attn_mask": Entries("g b l s", "bias")}, {"query": "g 2b l e", "enable_gqa": True},
        {"query": "g 2b l e", "enable_gqa": True, "is_causal": True, **_SQUARE},
        {"query": "g b 1 e"},
    ],
    invalid={
        "the keys have another width": {"key": "g b s d"},
        "there are more keys than values": {"value": "g b l e"},
        "the mask has another shape": {"attn_mask": mask("l l")},
    },
)  # fmt: skip
def scaled_dot_product_attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor = None, is_causal: bool = False,
    scale: float | None = None, enable_gqa: bool = False,
) -> Tensor:  # fmt: skip
    """Attention over (batch, heads, positions, width), with masks and grouped heads."""
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = wide(query) @ wide(key).mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if scores.requires_grad:  # Their gradient is a factor of the next product, and so has 16 bits.
        scores.register_hook(lambda gradient: gradient.to(key.dtype).to(gradient.dtype))
    allowed = constant(np.tri(*scores.shape[-2:], dtype=bool)) if is_causal else attn_mask
    if allowed is not None:
        is_flags = allowed.dtype == torch.bool
        scores = scores.masked_fill(~allowed, -math.inf) if is_flags else scores + allowed
    return scores.softmax(-1).to(value.dtype) @ value


@operator(
    input="m k", weight="n k", bias="n",
    calls=[{"bias": None}, {"input": "k"}, {"input": "b m k"}, {"input": "g b m k", "bias": None}],
    invalid={"the widths differ": {"weight": "n m"}, "the bias has another length": {"bias": "m"}},
)  # fmt: skip
def linear(input: Tensor, weight: Tensor, bias: Tensor = None) -> Tensor:
    """input·weightᵀ + bias."""
    return input @ weight.mT if bias is None else input @ weight.mT + bias


@operator(
    input=index("m", "k"), weight="k n", exact=True,
    calls=[{"input": index("b m", "k")}, {"padding_idx": 0}, {"padding_idx": -1}],
    invalid={
        "an index is past the last row": {"input": index("m", "k", 13)},
        "padding_idx is past the last row": {"padding_idx": 13},
    },
)  # fmt: skip
def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """The rows of a table. That at padding_idx gets no gradient."""
    rows = weight[input]
    if padding_idx is None:
        return rows
    return torch.where((input == padding_idx % len(weight))[..., None], rows.detach(), rows)


@operator(
    input="m 2n", calls=[{"input": "2m n", "dim": 0}, {"input": "b 2m n", "dim": 1}],
    invalid={"the length is odd": {"input": "m n"}},
)  # fmt: skip
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half, times the sigmoid of the second."""
    first, second = input.chunk(2, dim)
    return first * second.sigmoid()


@operator(input="m n", dim=-1, calls=[{"dim": 0}, {"input": "b m n", "dim": 1}, {"input": "n"}])
def log_softmax(input: Tensor, dim: int) -> Tensor:
    """The logarithm of softmax."""
    return log_shares(input, dim)


@operator(
    input="g b l 2e", positions=Entries("l", "integers", ends=(0, 4096)),
    calls=[
        {"interleaved": True}, {"base": 500000.0},
        {"positions": Entries("l", "integers", ends=(0, 8))},
        {"positions": Entries("l", "integers", ends=(0, 131072))},
    ],
    invalid={"the width is odd": {"input": "g b l n"}},
)  # fmt: skip
def rotary_embedding(
    input: Tensor, positions: Tensor, base: float = 10000.0, interleaved: bool = False
) -> Tensor:
    """Turns pair i of each row by position·base^(-2i/width). The angles need float32."""
    half, kind = input.shape[-1] // 2, wide(input).dtype
    speeds = (torch.arange(half, dtype=kind) * (-math.log(base) / half)).exp()
    angles = constant(numbers(positions).astype(np.float64)[:, None]).to(kind) * speeds
    cos, sin = angles.cos().to(input.dtype), angles.sin().to(input.dtype)
    axis, pairs = (-1, (half, 2)) if interleaved else (-2, (2, half))
    x, y = input.unflatten(-1, pairs).unbind(axis)
    return torch.stack([x * cos - y * sin, x * sin + y * cos], axis).flatten(-2)


@operator(
    input="b 4c h w", upscale_factor=2, exact=True,
    calls=[{"input": "b 9c h w", "upscale_factor": 3}, {"upscale_factor": 1}],
    invalid={"the channels are no multiple of the factor's square": {"upscale_factor": 3}},
)  # fmt: skip
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Spreads groups of channels over blocks of pixels."""
    (b, c, h, w), r = input.shape, upscale_factor
    blocks, shape = (b, c // r**2, r, r, h, w), (b, c // r**2, h * r, w * r)
    return rearranged(lambda p: p.reshape(blocks).transpose(0, 1, 4, 2, 5, 3).reshape(shape), input)
