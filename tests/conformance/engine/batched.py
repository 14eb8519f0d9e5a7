"""Formulas, and kernels for them that are batch-invariant unless they are given a fault."""

from itertools import pairwise

import torch
import torch.nn.functional as F


def randn(*shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(sum(shape) + len(shape))
    return torch.randn(shape, generator=generator).to(dtype)


def block_sum(x, threads):
    """Over the last axis, as a block does: each thread adds its entries, and a tree the threads."""
    x = sum(
        F.pad(x, (0, -x.shape[-1] % threads if x.shape[-1] else threads))
        .unflatten(-1, (-1, threads))
        .unbind(-2)
    )
    while x.shape[-1] > 1:
        x = x[..., : x.shape[-1] // 2] + x[..., x.shape[-1] // 2 :]
    return x


def tree_sum(x):
    return block_sum(x, 1 << max(x.shape[-1] - 1, 0).bit_length())


def split_sum(x, splits):
    return sum(tree_sum(part) for part in x.tensor_split(splits, -1))


def rms_norm(x, weight):
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * weight


def blocked_rms_norm(x, weight, threads_for=lambda rows: 1024):
    wide = x.float()
    total = block_sum(wide * wide, threads_for(x.shape[:-1].numel()))
    return (wide / (total / x.shape[-1] + 1e-6).sqrt()).to(x.dtype) * weight


def tuned_rms_norm(x, weight):
    """vllm#48391: from 256 tokens on, a block has fewer threads."""
    return blocked_rms_norm(x, weight, lambda rows: 1024 if rows < 256 else 256)


def product(a, b, splits=1):
    return split_sum(a.float()[:, None] * b.float().T, splits)[..., 0].to(a.dtype)


def segment_sums(x, offsets, max_len):
    return torch.stack([x[a:b].sum(0) for a, b in pairwise(offsets.tolist())])


def split_segment_sums(x, offsets, max_len, splits_for=lambda own, longest: 1 + own // 64):
    parts = [x[a:b].T for a, b in pairwise(offsets.tolist())]
    return torch.stack([split_sum(p, splits_for(p.shape[1], max_len))[:, 0] for p in parts])


def paged_sums(q, cache, table, lengths):
    pages = zip(q, table, lengths.tolist(), strict=True)
    return torch.stack([row * cache[own].flatten(0, 1)[:n].sum(0) for row, own, n in pages])


def split_paged_sums(q, cache, table, lengths, splits_for=lambda own, longest: 1 + own // 64):
    longest, rows = int(lengths.max()), []
    for row, own, n in zip(q, table, lengths.tolist(), strict=True):
        tokens = cache[own].flatten(0, 1)[:n].T
        rows.append(row * split_sum(tokens, splits_for(n, longest))[:, 0])
    return torch.stack(rows)


def cache_sums(x, cache, slots):
    cache[slots] = x.sum(-1)


def split_cache_sums(x, cache, slots, splits_for=lambda rows: 2):
    cache[slots] = split_sum(x, splits_for(len(x)))[..., 0]


def get_inputs():
    return randn(4, 1024), randn(1024)
