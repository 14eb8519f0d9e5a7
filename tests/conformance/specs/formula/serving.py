"""Kernels of a model server, in plain torch: for each formula two sound ones and five wrong."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import torch
import torch.nn.functional as F

T = torch.tensor


def R(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape) + len(shape)))


@dataclass(frozen=True)
class Problem:
    formula: Callable
    example: tuple
    """Every wrong kernel is right on it."""
    inputs: Callable
    sound: tuple[Callable, Callable]
    kernel: Callable
    """It takes the name of a fault."""
    faults: tuple[str, ...]

    def wrong(self, fault):
        return partial(self.kernel, fault=fault)


def offsets_of(lengths):
    return F.pad(lengths.cumsum(0), (1, 0)).int()


def sequence_numbers(offsets):
    return torch.repeat_interleave(offsets.diff().long())


# Causal attention over packed sequences.


def varlen_attention(q, k, v, cu_seqlens, max_seqlen):
    out = torch.zeros_like(q)
    for start, end in pairwise(cu_seqlens.tolist()):
        scores = torch.einsum("qhd,khd->hqk", q[start:end], k[start:end]) * q.shape[-1] ** -0.5
        seen = torch.ones(end - start, end - start, dtype=torch.bool).tril()
        weights = scores.masked_fill(~seen, -math.inf).softmax(-1)
        out[start:end] = torch.einsum("hqk,khd->qhd", weights, v[start:end])
    return out


def masked_attention(q, k, v, cu_seqlens, max_seqlen):
    """Each sequence is padded to the longest."""
    places = torch.arange(max_seqlen)
    is_real = places < cu_seqlens.diff()[:, None]
    rows = (cu_seqlens[:-1, None] + places).clamp(max=len(q) - 1)
    q, k, v = (
        x[rows].where(is_real[..., None, None], 0).transpose(1, 2).double() for x in (q, k, v)
    )
    scores = (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(places > places[:, None], -math.inf)
    return (scores.softmax(-1) @ v).transpose(1, 2)[is_real].float()


def blocked_attention(q, k, v, cu_seqlens, max_seqlen, fault=""):
    out, block = torch.zeros_like(q), 16
    offsets = cu_seqlens.tolist()[: 17 if fault == "has a grid of 16 sequences" else None]
    for start, end in pairwise(offsets):
        n = min(end - start, max_seqlen)
        if n == 0 and fault == "stops at an empty sequence":
            break
        if n == 0 or (n == 1 and fault == "skips one token"):
            continue
        for first in range(0, n, block):
            last = min(first + block, n)
            if fault == "drops a full last block" and last == n and n % block == 0:
                continue
            begin = first if fault == "forgets earlier blocks" else 0
            keys = slice(start + begin, start + last)
            rows = slice(start + first, start + last)
            scores = q[rows].transpose(0, 1) @ k[keys].permute(1, 2, 0) / math.sqrt(q.shape[-1])
            hidden = torch.arange(begin, last) > torch.arange(first, last)[:, None]
            weights = scores.masked_fill(hidden, -math.inf).softmax(-1)
            out[rows] = (weights @ v[keys].transpose(0, 1)).transpose(0, 1)
    return out


def attention_inputs(sequences=3, longest=20, heads=2):
    lengths = torch.randint(0, longest + 1, (sequences,))
    q, k, v = torch.randn(3, int(lengths.sum()), heads, 8)
    return q, k, v, offsets_of(lengths), int(lengths.max())


# h = a·h + x along each sequence, from a state of its own.


def varlen_scan(x, gate, initial, cu_seqlens):
    out, final = torch.zeros_like(x), initial.clone()
    for i, (start, end) in enumerate(pairwise(cu_seqlens.tolist())):
        h = initial[i]
        for t in range(start, end):
            out[t] = h = gate[t].sigmoid() * h + x[t]
        final[i] = h
    return out, final


def scan_in_step(x, gate, initial, cu_seqlens):
    """All the sequences advance together."""
    out, h, lengths = torch.zeros_like(x), initial + 0, cu_seqlens.diff()
    for t in range(int(lengths.max())):
        alive = (lengths > t).nonzero()[:, 0]
        rows = cu_seqlens[alive].long() + t
        h = h.index_copy(0, alive, torch.addcmul(x[rows], gate[rows].sigmoid(), h[alive]))
        out = out.index_copy(0, rows, h[alive])
    return out, h


def chunked_scan(x, gate, initial, cu_seqlens, fault=""):
    rows, finals, chunk, a = [], [], 8, gate.sigmoid()
    for i, (start, end) in enumerate(pairwise(cu_seqlens.tolist())):
        h = initial[i]
        if start == end and fault == "loses an empty sequence's state":
            h = h * 0
        if end - start == 1 and fault == "ignores the state for one token":
            h = h * 0
        if start == end and finals and fault == "repeats the last state after an empty one":
            h = finals[-1]
        for t in range(start, end):
            if t - start == 2 * chunk and fault == "loses the carry of the second chunk":
                h = h * 0
            rows.append(h := a[t] * h + x[t])
        is_whole = end > start and (end - start) % chunk == 0
        finals.append(rows[-2] if is_whole and fault == "ends early in a full chunk" else h)
    return torch.stack(rows) if rows else x + 0, torch.stack(finals)


def scan_inputs(sequences=3, longest=12, width=4):
    lengths = torch.randint(0, longest + 1, (sequences,))
    x, gate = torch.randn(2, int(lengths.sum()), width)
    return x, gate, torch.randn(sequences, width), offsets_of(lengths)


# One query for each sequence, over a paged cache.


def paged_decode(q, k_cache, v_cache, block_table, seq_lens):
    out, page = torch.zeros_like(q), k_cache.shape[1]
    for i, n in enumerate(seq_lens.tolist()):
        pages = block_table[i, : -(-n // page)]
        k, v = (cache[pages].flatten(0, 1)[:n] for cache in (k_cache, v_cache))
        weights = (torch.einsum("hd,khd->hk", q[i], k) * q.shape[-1] ** -0.5).softmax(-1)
        out[i] = torch.einsum("hk,khd->hd", weights, v)
    return out


def gathered_decode(q, k_cache, v_cache, block_table, seq_lens):
    is_real = torch.arange(block_table.shape[1] * k_cache.shape[1]) < seq_lens[:, None]
    k, v = (
        cache[block_table].flatten(1, 2).where(is_real[..., None, None], 0).double()
        for cache in (k_cache, v_cache)
    )
    scores = torch.einsum("bhd,bkhd->bhk", q.double(), k) / math.sqrt(q.shape[-1])
    is_seen = (is_real | (seq_lens == 0)[:, None])[:, None]
    return torch.einsum("bhk,bkhd->bhd", scores.where(is_seen, -math.inf).softmax(-1), v).float()


def decode_by_pages(q, k_cache, v_cache, block_table, seq_lens, fault=""):
    rows, page = [], k_cache.shape[1]
    for i, n in enumerate(seq_lens.tolist()):
        count = -(-n // page)
        if n == 0:
            rows.append(q[i].where(T(False), 0) / (fault != "divides by an empty sum"))
            continue
        pages = block_table[i, :count].long()
        if fault == "takes pages to be consecutive":
            pages = (pages[0] + torch.arange(count)) % len(k_cache)
        if fault == "drops a full last page" and n % page == 0 and count > 1:
            n -= page
        if fault == "reads a stale slot for one token" and n == 1:
            n = min(2, page)
        k, v = k_cache[pages].flatten(0, 1), v_cache[pages].flatten(0, 1)
        scores = (q[i] * k[:n]).sum(-1) / math.sqrt(q.shape[-1])
        terms = (scores - scores.amax(0).detach()).exp()
        if fault == "weighs stale slots by zero":
            terms, n = F.pad(terms, (0, 0, 0, len(v) - n)), len(v)
        rows.append((terms[..., None] * v[:n]).sum(0) / terms.sum(0)[:, None])
    return torch.stack(rows)


def decode_inputs(sequences=3, pages_each=3, page=4, heads=2):
    count = sequences * pages_each
    table = torch.randperm(count + 2)[:count].view(sequences, pages_each).int()
    lengths = torch.randint(0, pages_each * page + 1, (sequences,)).int()
    return (
        torch.randn(sequences, heads, 8),
        *torch.randn(2, count + 2, page, heads, 8),
        table,
        lengths,
    )


# New keys go to their slots of a paged cache. Slot -1 is padding.


def cache_write(key, cache, slots):
    for i, slot in enumerate(slots.tolist()):
        if slot >= 0:
            cache[slot // cache.shape[1], slot % cache.shape[1]] = key[i]


def write_backward(key, cache, slots):
    for i in reversed(range(len(slots))):
        if slots[i] >= 0:
            cache[divmod(int(slots[i]), cache.shape[1])] = key[i]


def write_at_once(key, cache, slots, fault=""):
    page, is_real = cache.shape[1], slots >= 0
    if fault == "writes padding when all is padding":
        is_real |= ~is_real.any()
    if fault == "skips slot 0":
        is_real &= slots > 0
    if fault == "stops at padding":
        is_real = is_real.cummin(0).values
    if fault == "misses the end of the last page":
        is_real &= slots < len(cache) * page - 1
    if fault == "takes a page to have 4 slots":
        page = min(page, 4)
    cache[slots[is_real] // cache.shape[1], slots[is_real] % page] = key[is_real]


def write_inputs(tokens=6, pages=5, page=4):
    slots = torch.randperm(pages * page)[:tokens].view(tokens)
    slots = slots.masked_fill(torch.rand(tokens) < 0.3, -1)
    return torch.randn(tokens, 2, 8), torch.randn(pages, page, 2, 8), slots


# Each token goes through its chosen experts.


def moe(x, w1, w2, topk_weights, topk_ids):
    out = torch.zeros_like(x)
    for e in range(len(w1)):
        tokens, ranks = torch.where(topk_ids == e)
        y = F.silu(x[tokens] @ w1[e].T) @ w2[e].T
        out.index_add_(0, tokens, y * topk_weights[tokens, ranks, None])
    return out


def moe_by_token(x, w1, w2, topk_weights, topk_ids):
    hidden = F.silu(torch.einsum("td,tknd->tkn", x, w1[topk_ids]))
    return (torch.einsum("tkn,tkdn->tkd", hidden, w2[topk_ids]) * topk_weights[..., None]).sum(1)


def sorted_moe(x, w1, w2, topk_weights, topk_ids, fault=""):
    ids, k = topk_ids.flatten().long(), topk_ids.shape[1]
    counts = torch.bincount(ids, minlength=len(w1)).tolist()
    if fault == "numbers only the busy experts":
        counts = [count for count in counts if count]
    order, start, out = ids.argsort(stable=True), 0, torch.zeros_like(x)
    for e, count in enumerate(counts):
        if count == 0 and fault == "stops at an idle expert":
            break
        rows, start = order[start : start + count], start + count
        if fault == "has room for 64 tokens":
            rows = rows[:64]
        if fault == "skips an expert with one token" and count == 1:
            continue
        tokens = rows // (2 if fault == "takes k to be 2" and k > 2 else k) % len(x)
        y = F.silu(F.linear(x[tokens], w1[e]))
        out = out.index_add(0, tokens, F.linear(y, w2[e]) * topk_weights.flatten()[rows, None])
    return out


def moe_inputs(tokens=6, experts=4, k=2):
    weights, ids = torch.randn(tokens, experts).softmax(-1).topk(k)
    w1, w2 = torch.randn(experts, 5, 8), torch.randn(experts, 8, 5)
    return torch.randn(tokens, 8), w1, w2, weights, ids


# AdamW.


def adam(p, g, m, v, step, lr=0.01, beta1=0.9, beta2=0.999, eps=1e-8, decay=0.0, maximize=False):
    g = -g if maximize else g
    m.mul_(beta1).add_(g, alpha=1 - beta1)
    v.mul_(beta2).addcmul_(g, g, value=1 - beta2)
    t = step.item()
    p.mul_(1 - lr * decay).sub_(lr * (m / (1 - beta1**t)) / ((v / (1 - beta2**t)).sqrt() + eps))


def adam_in_float64(p, g, m, v, step, **options):
    wide = [x.double() for x in (p, g, m, v)]
    adam(*wide, step, **options)
    for i, x in ((0, p), (2, m), (3, v)):
        x.copy_(wide[i])


def fused_adam(
    p, g, m, v, step, lr=0.01, beta1=0.9, beta2=0.999, eps=1e-8, decay=0.0, maximize=False, fault=""
):
    t, sign = int(step), -1 if maximize else 1
    if fault == "has a table of 100 steps":
        t = min(t, 100)
    if fault == "does not correct the first step" and t == 1:
        t = 10**6
    m.copy_(beta1 * m + (1 - beta1) * sign * g)
    v.copy_(beta2 * v + (1 - beta2) * g * g)
    first, second = 1 - beta1**t, math.sqrt(1 - beta2**t)
    root = (v.sqrt() + eps) / second if fault == "corrects eps too" else v.sqrt() / second + eps
    decay *= sign if fault == "turns the decay round with the gradient" else 1
    new = p * (1 - lr * decay) - lr / first * m / root
    if fault == "leaves a tail":
        new[len(p) - len(p) % 4 :] = p[len(p) - len(p) % 4 :]
    p.copy_(new)


def adam_inputs(entries=24, steps=200):
    return *torch.randn(3, entries), torch.rand(entries), torch.randint(1, steps + 1, ())


PROBLEMS = {
    "varlen attention": Problem(
        varlen_attention,
        (R(14, 2, 8), R(14, 2, 8).flip(0), R(14, 2, 8).flip(2), T([0, 3, 9, 14]).int(), 6),
        attention_inputs,
        (masked_attention, blocked_attention),
        blocked_attention,
        (
            "stops at an empty sequence",
            "skips one token",
            "has a grid of 16 sequences",
            "drops a full last block",
            "forgets earlier blocks",
        ),
    ),
    "varlen scan": Problem(
        varlen_scan,
        (R(12, 4), R(12, 4).flip(0), R(3, 4), T([0, 3, 7, 12]).int()),
        scan_inputs,
        (scan_in_step, chunked_scan),
        chunked_scan,
        (
            "loses an empty sequence's state",
            "ignores the state for one token",
            "repeats the last state after an empty one",
            "loses the carry of the second chunk",
            "ends early in a full chunk",
        ),
    ),
    "paged decoding": Problem(
        paged_decode,
        (
            *(R(2, 2, 8), R(7, 4, 2, 8), R(7, 4, 2, 8).flip(0)),
            *(T([[4, 5, 6], [1, 2, 0]]).int(), T([10, 7]).int()),
        ),
        decode_inputs,
        (gathered_decode, decode_by_pages),
        decode_by_pages,
        (
            "divides by an empty sum",
            "takes pages to be consecutive",
            "drops a full last page",
            "reads a stale slot for one token",
            "weighs stale slots by zero",
        ),
    ),
    "cache write": Problem(
        cache_write,
        (R(4, 2, 8), R(5, 4, 2, 8), T([17, 2, 9, -1])),
        write_inputs,
        (write_backward, write_at_once),
        write_at_once,
        (
            "writes padding when all is padding",
            "skips slot 0",
            "stops at padding",
            "misses the end of the last page",
            "takes a page to have 4 slots",
        ),
    ),
    "fused MoE": Problem(
        moe,
        (
            *(R(6, 8), R(4, 5, 8), R(4, 8, 5), R(6, 2).softmax(-1)),
            T([[0, 1], [2, 3], [1, 2], [3, 0], [0, 2], [1, 3]]),
        ),
        moe_inputs,
        (moe_by_token, sorted_moe),
        sorted_moe,
        (
            "numbers only the busy experts",
            "stops at an idle expert",
            "has room for 64 tokens",
            "skips an expert with one token",
            "takes k to be 2",
        ),
    ),
    "Adam": Problem(
        adam,
        (R(24), R(24).flip(0), R(24).roll(5), R(24).abs() + 0.1, T(3)),
        adam_inputs,
        (adam_in_float64, fused_adam),
        fused_adam,
        (
            "has a table of 100 steps",
            "does not correct the first step",
            "corrects eps too",
            "turns the decay round with the gradient",
            "leaves a tail",
        ),
    ),
}
