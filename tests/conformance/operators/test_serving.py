"""The catalogue's operators on ragged batches, paged caches and optimizer state."""

import math
from dataclasses import replace
from functools import partial
from itertools import pairwise

import pytest

from opcheck.conformance import check
from opcheck.conformance.operators import built_in

torch = pytest.importorskip("torch")


def attend(q, k, v, scale, hidden=None):
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1).double() for x in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q.double(), k) * (scale or q.shape[-1] ** -0.5)
    scores = scores if hidden is None else scores.masked_fill(hidden, -math.inf)
    return torch.einsum("hqk,khd->qhd", scores.softmax(-1), v).to(q.dtype)


def varlen(q, k, v, cu_q, cu_k, max_seqlen_q, is_causal=False, scale=None, *, wrong):
    parts = []
    for (a, b), (c, d) in zip(pairwise(cu_q.tolist()), pairwise(cu_k.tolist()), strict=True):
        assert b - a <= max_seqlen_q
        shift = 0 if wrong else (d - c) - (b - a)
        hidden = torch.arange(d - c) > torch.arange(b - a)[:, None] + shift
        parts.append(attend(q[a:b], k[c:d], v[c:d], scale, hidden if is_causal else None))
    return torch.cat(parts)


def paged(q, k_cache, v_cache, table, lengths, scale=None, window=None, *, wrong):
    rows = []
    for i, n in enumerate(lengths.tolist()):
        k, v = (cache[table[i]].flatten(0, 1)[:n] for cache in (k_cache, v_cache))
        first = max(n - (window or n), 0)
        kept = slice(0 if wrong else first, n)
        rows.append(attend(q[i : i + 1], k[kept], v[kept], scale, torch.arange(n)[kept] < first))
    return torch.cat(rows)


def write(key, value, key_cache, value_cache, slots, *, wrong):
    for i, slot in enumerate(slots.tolist()):
        for new, cache in ((key, key_cache), (value, value_cache)):
            if slot >= 0 or (wrong and cache is value_cache):
                cache[divmod(slot, cache.shape[1])] = new[i]


def route(logits, k, renormalize=False, *, wrong):
    top, ids = (wide := logits.double()).topk(k)
    total = (top if renormalize and not wrong else wide).logsumexp(-1, True)
    return (top - total).exp().to(logits.dtype), ids


def adam(p, g, m, v, step, lr=1e-3, beta1=0.9, beta2=0.999, eps=1e-8, *, wrong):
    m.lerp_(g, 1 - beta1)
    v.lerp_(g * g, 1 - beta2)
    corrected = v / (1 - beta2**step)
    p -= (
        lr * m / (1 - beta1**step) / ((corrected + eps).sqrt() if wrong else corrected.sqrt() + eps)
    )


KERNELS = {
    "varlen_attention": (varlen, "parameters"),
    "paged_attention": (paged, "unread"),
    "cache_write": (write, "ragged"),
    "topk_routing": (route, "parameters"),
    "adam_step": (adam, "parameters"),
}


@pytest.mark.parametrize("op", KERNELS)
def test_a_sound_kernel_passes_and_its_wrong_twin_fails(op):
    spec, (kernel, family) = built_in()[op], KERNELS[op]
    families = tuple(f for f in spec.families if f.__name__ in ("example", family))
    spec = replace(spec, families=families, invalid=(), axes=None)
    options = {"backend": "torch", "dtypes": "float32", "checks": "forward", "level": "quick"}
    assert check(spec, partial(kernel, wrong=False), jobs=1, **options).ok
    report = check(spec, partial(kernel, wrong=True), jobs=1, **options)
    assert family in {result.family for result in report.failures}
