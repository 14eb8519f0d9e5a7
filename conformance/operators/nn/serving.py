"""What a model server or a trainer runs on ragged batches, paged caches and optimizer state."""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np

from opcheck.conformance.specs.formula.declared.builder import operator
from opcheck.conformance.specs.formula.declared.declaration import Entries
from opcheck.conformance.specs.formula.declared.steps import Tensor, constant, require, torch, wide


def _attention(
    query: Tensor, key: Tensor, value: Tensor, scale: float | None, seen: Tensor
) -> Tensor:
    """Of one sequence, over (tokens, heads, width). Heads of the query share those of the keys."""
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = wide(query).transpose(0, 1) @ wide(key).permute(1, 2, 0)
    scores = scores * (query.shape[-1] ** -0.5 if scale is None else scale)
    if scores.requires_grad:  # Their gradient is a factor of the next product, and so has 16 bits.
        scores.register_hook(lambda gradient: gradient.to(key.dtype).to(gradient.dtype))
    scores = scores if seen is None else scores.masked_fill(~seen, -math.inf)
    return (scores.softmax(-1).to(value.dtype) @ value.transpose(0, 1)).transpose(0, 1)


_KEYS_OFFSETS = Entries("g", "offsets", into="n", beside="cu_seqlens_q")
_LONGER_KEYS = {"key": "n b e", "value": "n b e", "cu_seqlens_k": _KEYS_OFFSETS}
_MATRICES = {"param": "m n", "grad": "m n", "exp_avg": "m n"}


@operator(
    query="s b e", key="s b e", value="s b e", cu_seqlens_q=Entries("g", "offsets", into="s"),
    cu_seqlens_k=Entries("g", "offsets", into="s", beside="cu_seqlens_q"), is_causal=True,
    calls=[
        {"is_causal": False}, {"scale": 0.5}, {"query": "s 2b e"}, _LONGER_KEYS,
        {**_LONGER_KEYS, "is_causal": False},
    ],
    derived={
        "max_seqlen_q": "max(cu_seqlens_q.diff().tolist(), default=0)",
        "max_seqlen_k": "max(cu_seqlens_k.diff().tolist(), default=0)",
    },
)  # fmt: skip
def varlen_attention(
    query: Tensor, key: Tensor, value: Tensor, cu_seqlens_q: Tensor, cu_seqlens_k: Tensor,
    is_causal: bool = False, scale: float | None = None,
) -> Tensor:  # fmt: skip
    """Attention within packed sequences. A causal mask lets the last query see the last key."""
    spans = zip(pairwise(cu_seqlens_q.tolist()), pairwise(cu_seqlens_k.tolist()), strict=True)
    parts = []
    for (first, last), (start, end) in spans:
        rows, keys = last - first, end - start
        seen = constant(np.tri(rows, keys, keys - rows, dtype=bool)) if is_causal else None
        parts.append(_attention(query[first:last], key[start:end], value[start:end], scale, seen))
    return torch.cat(parts)


@operator(
    query="g b e", key_cache="p o b e", value_cache="p o b e",
    block_table=Entries("g c", "pages", into="p", beside="seq_lens"),
    seq_lens=Entries("g", "lengths", into="c o"),
    constants=["query", "key_cache", "value_cache"],
    calls=[{"scale": 0.5}, {"query": "g 2b e"}, {"window": 1}, {"window": 6}],
)  # fmt: skip
def paged_attention(
    query: Tensor, key_cache: Tensor, value_cache: Tensor, block_table: Tensor, seq_lens: Tensor,
    scale: float | None = None, window: int | None = None,
) -> Tensor:  # fmt: skip
    """One query for each sequence, over a cache of (pages, slots, heads, width).

    With a `window` it sees only so many of the last tokens.
    """
    page, rows = key_cache.shape[1], []
    for row, pages, length in zip(query, block_table, seq_lens.tolist(), strict=True):
        places = torch.arange(max(length - (window or length), 0), length)
        key, value = (x[pages[places // page], places % page] for x in (key_cache, value_cache))
        rows.append(_attention(row[None], key, value, scale, None))
    return torch.cat(rows)


@operator(
    key="m b e", value="m b e", key_cache="p o b e", value_cache="p o b e",
    slot_mapping=Entries("m", "slots", into="p o", sentinels=(-1,)),
    written=["key_cache", "value_cache"], constants=["key", "value"], exact=True,
    calls=[{"value": "m b d", "value_cache": "p o b d"}],
)  # fmt: skip
def cache_write(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_mapping: Tensor
) -> tuple[Tensor, ...]:
    """Puts each token's key and value into its slot of a paged cache. A slot of -1 is padding."""
    is_real = slot_mapping >= 0
    return tuple(
        cache.flatten(0, 1).index_copy(0, slot_mapping[is_real], new[is_real]).view(cache.shape)
        for new, cache in ((key, key_cache), (value, value_cache))
    )


@operator(
    logits="m e", k=2,
    calls=[{"k": 1}, {"k": 8}, {"renormalize": True}, {"k": 3, "renormalize": True}],
    invalid={"there are fewer experts than k": {"k": 17}},
)  # fmt: skip
def topk_routing(logits: Tensor, k: int, renormalize: bool = False) -> tuple[Tensor, Tensor]:
    """Each token's k largest softmax weights over the experts, descending, and their indices."""
    require(logits.shape[-1] >= k)
    weights, ids = wide(logits).softmax(-1).topk(k)
    weights = weights / weights.sum(-1, keepdim=True) if renormalize else weights
    return weights.to(logits.dtype), ids


@operator(
    param="n", grad="n", exp_avg="n", exp_avg_sq=Entries("n", "positive"), step=3, lr=0.25,
    written=["param", "exp_avg", "exp_avg_sq"], constants=["grad"],
    calls=[
        {"step": 1}, {"step": 100_000}, {"lr": 1e-3}, {"eps": 0.125}, {"beta1": 0.5, "beta2": 0.95},
        {"weight_decay": 0.125}, {"weight_decay": 0.125, "decoupled_weight_decay": True},
        {"weight_decay": 0.125, "maximize": True},
        {"weight_decay": 0.125, "maximize": True, "decoupled_weight_decay": True},
        {**_MATRICES, "exp_avg_sq": Entries("m n", "positive")},
    ],
)  # fmt: skip
def adam_step(
    param: Tensor, grad: Tensor, exp_avg: Tensor, exp_avg_sq: Tensor, step: int, lr: float = 1e-3,
    beta1: float = 0.9, beta2: float = 0.999, eps: float = 1e-8, weight_decay: float = 0.0,
    decoupled_weight_decay: bool = False, maximize: bool = False,
) -> tuple[Tensor, ...]:  # fmt: skip
    """Step number `step`, from 1, of torch's Adam or AdamW, in place."""
    grad = -grad if maximize else grad
    if weight_decay and decoupled_weight_decay:
        param = param * (1 - lr * weight_decay)
    elif weight_decay:
        grad = grad + weight_decay * param
    mean = beta1 * exp_avg + (1 - beta1) * grad
    square = beta2 * exp_avg_sq + (1 - beta2) * grad * grad
    size = square.sqrt() / math.sqrt(1 - beta2**step) + eps
    return param - lr / (1 - beta1**step) * mean / size, mean, square
