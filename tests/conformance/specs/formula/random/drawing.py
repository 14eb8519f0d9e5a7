"""Random kernels in plain torch: for each formula two sound ones and at least five wrong."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F


def R(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape) + len(shape)))


@dataclass(frozen=True)
class Problem:
    formula: Callable
    example: tuple
    sound: tuple[Callable, Callable]
    kernel: Callable
    """It takes the name of a fault."""
    faults: dict[str, str]
    """Each with the kind of `Fault` that it should show."""

    def wrong(self, fault):
        return partial(self.kernel, fault=fault)


def kept(shape, p, fault=None):
    count = math.prod(shape)
    with torch.random.fork_rng([], enabled=fault == "never advances"):
        u = torch.rand(count, generator=torch.Generator() if fault == "one seed" else None)
    if fault and fault.startswith("tiles of"):
        u = u[torch.arange(count) % int(fault.split()[-1])]
    elif fault == "one row":
        u = u[torch.arange(count) % max(shape[-1], 1)]
    elif fault == "tail" and count > 64:
        u[count - count % 64 :] = 1
    return u.view(shape) >= (0.88 * p if fault == "rate" else p)


class Masked(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, p, fault):
        ctx.keep, ctx.p, ctx.fault = kept(x.shape, p, fault), p, fault
        return torch.where(ctx.keep, x if fault == "no rescaling" else x / (1 - p), 0)

    @staticmethod
    def backward(ctx, g):
        keep = kept(g.shape, ctx.p) if ctx.fault == "new mask" else ctx.keep
        return g * keep / (1 - ctx.p), None, None


# Dropout.


def dropout(x, p):
    return F.dropout(x, p)


def saved_mask(x, p, fault=None):
    return Masked.apply(x, p, fault)


def own_seed(x, p, seed):
    bits = np.random.Generator(np.random.Philox(seed)).integers(0, 2**16, tuple(x.shape))
    return (x.float() * torch.as_tensor(bits >= round(p * 2**16)) * (1 / (1 - p))).to(x.dtype)


DROPOUT_FAULTS = {
    "rate": "frequency",
    "no rescaling": "value",
    "tiles of 128": "dependence",
    "tiles of 4096": "dependence",
    "one row": "dependence",
    "one seed": "same-draw",
    "never advances": "same-draw",
    "new mask": "value",
    "tail": "frequency",
}


# Top-p sampling.


def top_p(logits, p, temperature):
    ordered, tokens = (logits.float() / temperature).softmax(-1).sort(descending=True)
    ordered = ordered.masked_fill(ordered.cumsum(-1) - ordered > p, 0)
    return tokens.gather(-1, torch.multinomial(ordered, 1)).squeeze(-1)


def nucleus(logits, p, temperature, fault=None):
    """Each token's weight, in float64. Those that tie with the last one kept are kept too."""
    weights = (logits.double() / (1 if fault == "no temperature" else temperature)).softmax(-1)
    ordered = weights.sort(descending=True).values
    count = (ordered.cumsum(-1) - ordered <= p).sum(-1, keepdim=True)
    count = count + (fault == "one more") - 1 * (fault == "one fewer")
    return weights * (weights >= ordered.gather(-1, count.clamp(1, logits.shape[-1]) - 1))


def inverse_cdf(logits, p, temperature, fault=None):
    weights = nucleus(logits, p, temperature, fault)
    if fault == "never the last":
        weights[..., -1] *= 1e-30
    elif fault == "tail" and (length := logits.shape[-1]) > 128:
        weights[..., length - length % 128 :] *= 1e-30
    with torch.random.fork_rng([], enabled=fault == "never advances"):
        u = 1 - torch.rand((*logits.shape[:-1], 1), dtype=torch.float64)
    u = u.flatten()[:1] if fault == "one draw for all rows" else u
    cdf = weights.cumsum(-1)
    return (cdf < u * cdf[..., -1:]).sum(-1)


def race(logits, p, temperature, generator=None):
    weights = nucleus(logits, p, temperature)
    return (weights / torch.empty_like(weights).exponential_(generator=generator)).argmax(-1)


TOP_P_FAULTS = {
    "never the last": "frequency",
    "one more": "value",
    "one fewer": "frequency",
    "no temperature": "value",
    "one draw for all rows": "dependence",
    "never advances": "same-draw",
    "tail": "same-draw",
}


# Attention with dropout, whose mask no result shows.


def attention(q, k, v, dropout_p):
    return F.scaled_dot_product_attention(q, k, v, dropout_p=dropout_p)


def attention_by_steps(q, k, v, dropout_p, fault=None):
    weights = (q.float() @ k.float().mT / math.sqrt(max(q.shape[-1], 1))).softmax(-1)
    if fault == "one head":
        weights = weights * kept(weights.shape[-2:], dropout_p) / (1 - dropout_p)
    else:
        weights = Masked.apply(weights, dropout_p, fault)
    return (weights @ v.float()).to(q.dtype)


ATTENTION_FAULTS = {
    "rate": "frequency",
    "no rescaling": "frequency",
    "one row": "dependence",
    "one head": "dependence",
    "never advances": "same-draw",
    "new mask": "other-draw",
}


# Dropout, a residual and a layer norm.


def dropout_add_norm(x, residual, weight, bias, p):
    return F.layer_norm(F.dropout(x, p) + residual, weight.shape, weight, bias)


def norm_by_steps(x, residual, weight, bias, p, fault=None):
    z = Masked.apply(x.float(), p, fault) + residual.float()
    z = z - z.mean(-1, keepdim=True)
    return (z * torch.rsqrt(z.square().mean(-1, keepdim=True) + 1e-5) * weight + bias).to(x.dtype)


NORM_FAULTS = {
    "rate": "frequency",
    "no rescaling": "frequency",
    "one row": "dependence",
    "tiles of 1024": "dependence",
    "never advances": "same-draw",
    "new mask": "other-draw",
}

PROBLEMS = {
    "dropout": Problem(
        dropout, (R(16, 96), 0.25), (saved_mask, own_seed), saved_mask, DROPOUT_FAULTS
    ),
    "top-p": Problem(top_p, (R(8, 50), 0.8, 0.7), (inverse_cdf, race), inverse_cdf, TOP_P_FAULTS),
    "attention": Problem(
        attention,
        (R(2, 2, 12, 16), R(2, 2, 12, 16).flip(2), R(2, 2, 12, 16).flip(3), 0.25),
        (attention, attention_by_steps),
        attention_by_steps,
        ATTENTION_FAULTS,
    ),
    "norm": Problem(
        dropout_add_norm,
        (R(8, 64), R(8, 64).flip(0), R(64), R(64).flip(0), 0.25),
        (dropout_add_norm, norm_by_steps),
        norm_by_steps,
        NORM_FAULTS,
    ),
}
