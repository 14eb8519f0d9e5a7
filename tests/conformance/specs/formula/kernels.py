"""Ten formulas, each with kernels written as real ones are, and with the faults of real ones.

A kernel is made from a word, which picks its algorithm or plants one fault in it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F

BLOCK = 64


@dataclass(frozen=True)
class Problem:
    formula: Callable
    example: Callable
    kernel: Callable
    sound: str
    wrong: str
    kwargs: dict = field(default_factory=dict)

    def args(self, dtype):
        torch.manual_seed(0)
        return [x.to(dtype) if x.is_floating_point() else x for x in self.example()]


def fused(forward, backward):
    """`forward` gives the result and what to save. Gradients take their arguments' dtypes."""

    def kernel(*args, **kwargs):
        class Fused(torch.autograd.Function):
            @staticmethod
            def forward(ctx, *args):
                result, saved = forward(*args, **kwargs)
                ctx.save_for_backward(*saved)
                return result

            @staticmethod
            def backward(ctx, g):
                return backward(g, *ctx.saved_tensors, **kwargs)

        return Fused.apply(*args)

    return kernel


def blocks(length, size=BLOCK, most=16):
    size *= max(1, length // (size * most))
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def split_sum(x, dim=-1, dtype=torch.float32):
    """Block by block, with a running total in `dtype`."""
    x = x.movedim(dim, -1)
    total = x.new_zeros(x.shape[:-1], dtype=dtype)
    for block in blocks(x.shape[-1], most=64 if dtype == torch.float32 else 1024):
        total += x[..., block].float().sum(-1).to(dtype)
    return total.float().unsqueeze(dim)


def running_sum(x):
    """In 32 lanes, one term after another."""
    lanes = F.pad(x, (0, -x.shape[-1] % 32)).unflatten(-1, (-1, 32)).numpy()
    ends = torch.from_numpy(lanes.cumsum(-2, dtype=lanes.dtype)[..., -1:, :])
    return ends.sum((-1, -2))[..., None]


def rms_norm(x, weight, *, eps=1e-6):
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype) * weight


def rms_norm_kernel(way):
    def scale(x, eps):
        n, squares = x.shape[-1], x.float() ** 2
        if way == "drops-tail" and n > 8:
            squares = squares[..., : n // 8 * 8]
        if way == "sums-in-16-bits":
            total = split_sum(squares, dtype=torch.bfloat16)
        else:
            total = running_sum(squares) if way == "lanes" else split_sum(squares)
        mean = total / (-(-n // BLOCK) * BLOCK if way == "padded-count" else n)
        return 1 / (mean.sqrt() + eps) if way == "eps-outside" else 1 / (mean + eps).sqrt()

    def forward(x, w, eps):
        r = scale(x, eps)
        normed = x * r if way == "lanes" else (x * r).to(x.dtype)
        return (normed * w).to(x.dtype), (x, w, r)

    def backward(g, x, w, r, eps):
        r = scale(x, eps) if way == "recomputes" else r
        normed, m = x * r, g.float() * w
        along = split_sum(m * normed) / x.shape[-1] * (way != "backward-holds-scale")
        rows = (g * normed)[: 1024 if way == "backward-stops-at-1024-rows" else None]
        return r * (m - normed * along), split_sum(rows, 0)[0]

    return fused(forward, backward)


def layer_norm(x, weight, bias, *, eps=1e-5):
    return F.layer_norm(x.float(), x.shape[-1:], weight.float(), bias.float(), eps).to(x.dtype)


def layer_norm_kernel(way):
    def welford(x):
        mean, squares = torch.zeros(2, len(x), 1)
        for block in blocks(x.shape[-1]):
            part, count = x[:, block], block.stop - block.start
            own = part.mean(-1, True)
            gap = own - mean
            mean = mean + gap * (count / block.stop)
            between = gap**2 * (block.start * count / block.stop) * (way != "merges-wrongly")
            squares = squares + ((part - own) ** 2).sum(-1, True) + between
        return mean, squares / x.shape[-1]

    def moments(x):
        n = x.shape[-1]
        if way in ("welford", "merges-wrongly"):
            return welford(x)
        mean = split_sum(x) / n
        if way == "one-pass":
            return mean, (split_sum(x * x) / n - mean**2).clamp(min=0)
        return mean, split_sum((x - mean) ** 2) / (max(n - 1, 1) if way == "unbiased" else n)

    def forward(x, w, b, eps):
        mean, variance = moments(x.float())
        r = (variance + (1e-6 if way == "fixed-eps" else eps)).rsqrt()
        return ((x - mean) * r * w + b).to(x.dtype), (x, w, mean, r)

    def backward(g, x, w, mean, r, eps):
        normed, m, n = (x - mean) * r, g.float() * w, x.shape[-1]
        level = split_sum(m) / n * (way != "backward-holds-mean")
        narrow = torch.bfloat16 if way == "backward-sums-in-16-bits" else torch.float32
        of_x = r * (m - level - normed * split_sum(m * normed) / n)
        return of_x, split_sum(g * normed, 0, narrow)[0], split_sum(g, 0, narrow)[0]

    def library(x, w, b, eps):
        return layer_norm(x, w, b, eps=eps)

    return library if way == "library" else fused(forward, backward)


def attention(q, k, v):
    scores = q.float() @ k.float().mT / math.sqrt(q.shape[-1] or 1)
    hidden = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return scores.masked_fill(hidden, -math.inf).softmax(-1).to(v.dtype) @ v


def attention_kernel(way):
    exp, log, base = torch.exp, torch.log, 1.0
    if way == "base-2":
        exp, log, base = torch.exp2, torch.log2, math.log2(math.e)

    def scale(q):
        return (64 if way == "fixed-scale" else q.shape[-1]) ** -0.5

    def scores(q, k, block, masked=True):
        s = q.float() @ k[..., block, :].float().mT * (scale(q) * base)
        rows, columns = torch.arange(q.shape[-2])[:, None], torch.arange(block.start, block.stop)
        if way == "masks-whole-blocks-only" and block.start:
            rows = rows | (BLOCK - 1)
        return s.masked_fill(columns > rows, -math.inf) if masked else s

    def forward(q, k, v):
        top = torch.full((*q.shape[:-1], 1), -math.inf)
        total, out = torch.zeros_like(top), torch.zeros(*q.shape[:-1], v.shape[-1])
        for block in blocks(k.shape[-2]):
            s = scores(q, k, block)
            new = torch.zeros_like(top) if way == "no-shift" else top.maximum(s.amax(-1, True))
            p, fade = exp(s - new), exp(top - new)
            total = total * fade + p.sum(-1, True)
            out = out * (1 if way == "no-rescale" else fade)
            out, top = out + p.to(v.dtype).float() @ v[..., block, :].float(), new
        out = (out / total).to(q.dtype)
        return out, (q, k, v, out, top + log(total))

    def backward(g, q, k, v, out, level):
        g, dq, dk, dv = g.float(), *(torch.zeros(x.shape) for x in (q, k, v))
        delta = (g * out).sum(-1, True)
        for block in blocks(k.shape[-2]):
            p = exp(scores(q, k, block, way != "backward-unmasked") - level)
            dv[..., block, :] = p.to(v.dtype).float().mT @ g
            ds = (p * (g @ v[..., block, :].float().mT - delta)).to(q.dtype).float()
            dq += ds @ k[..., block, :].float() * scale(q)
            dk[..., block, :] = ds.mT @ q.float() * (1 if way == "backward-unscaled" else scale(q))
        return dq, dk, dv

    def library(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    return library if way == "library" else fused(forward, backward)


def cross_entropy(logits, labels):
    return F.cross_entropy(logits.float(), labels, ignore_index=-100)


def cross_entropy_kernel(way):
    def level(x):
        if way in ("two-pass", "no-shift"):
            top = x.amax(-1, True) * (way != "no-shift")
            return top + split_sum((x - top).exp()).log()
        top, total = torch.full((len(x), 1), -3e38), 0
        x = F.pad(x, (0, -x.shape[-1] % BLOCK), value=0 if way == "pads-with-0" else -math.inf)
        for block in blocks(x.shape[-1]):
            new = top.maximum(x[:, block].amax(-1, True))
            total, top = total * (top - new).exp() + (x[:, block] - new).exp().sum(-1, True), new
        return top + total.log()

    def counted(labels):
        return labels > 0 if way == "ignores-label-0" else labels != -100

    def forward(x, labels):
        levels, used = level(x.float()), counted(labels)
        losses = (levels - x.gather(1, labels.clamp(min=0)[:, None]))[:, 0].where(used, 0)
        count = len(x) if way == "counts-ignored" else used.sum()
        return split_sum(losses)[0] / count, (x, labels, levels)

    def backward(g, x, labels, levels):
        used, p = counted(labels), (x - levels).exp()
        p[range(len(x)), labels.clamp(min=0)] -= 1
        p = p if way == "backward-keeps-ignored" else p.where(used[:, None], 0)
        return p * ((1 if way == "backward-ignores-cotangent" else g) / used.sum()), None

    def by_rows(x, labels):
        return F.cross_entropy(x.float(), labels, reduction="none").sum() / (labels >= 0).sum()

    return by_rows if way == "by-rows" else fused(forward, backward)


def swiglu(gate, up):
    return F.silu(gate) * up


def swiglu_kernel(way):
    def sigmoid(x):
        if way == "overflows":
            return x.exp() / (1 + x.exp())
        if way == "base-2":
            return 1 / (1 + torch.exp2(x * -math.log2(math.e)))
        return torch.sigmoid(x.clamp(-8, 8) if way == "clamps" else x)

    def forward(a, b):
        silu = a * sigmoid(a.float())
        y = ((silu.to(a.dtype) if way == "rounds-between" else silu) * b).to(a.dtype).contiguous()
        if way == "stops-at-2^20":
            y.view(-1)[2**20 :] = 0
        if way == "skips-tail" and a.shape[-1] % 16 == 15:
            y[..., -1] = 0
        return y, (a, b)

    def backward(g, a, b):
        g, s = g.float(), sigmoid(a.float())
        slope = s if way == "backward-holds-sigmoid" else s + a * s * (1 - s)
        return g * b * slope, g * (s if way == "backward-loses-gate" else a * s)

    return fused(forward, backward)


def rotary(x, cos, sin):
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def rotary_kernel(way):
    def turn(x, cos, sin):
        if way == "wraps-at-1024":
            cos, sin = (table[torch.arange(len(table)) % 1024] for table in (cos, sin))
        if way == "last-position-stale" and len(cos) > BLOCK:
            cos = torch.cat([cos[:-1], cos[-2:-1]])
        wide = x if way == "in-its-dtype" else x.float()
        a, b = (wide[..., ::2], wide[..., 1::2]) if way == "interleaves" else wide.chunk(2, -1)
        if way == "complex":
            z = torch.complex(a, b) * torch.complex(cos.float(), sin.float())
            return torch.cat([z.real, z.imag], -1).to(x.dtype)
        first = a * cos - b * sin
        second = b * cos + (first if way == "reads-what-it-wrote" else a) * sin
        return torch.cat([first, second], -1).to(x.dtype)

    def backward(g, x, cos, sin):
        (a, b), (p, q) = x.float().chunk(2, -1), g.float().chunk(2, -1)
        of_x = turn(g, cos, sin if way == "backward-turns-forward" else -sin)
        return of_x, (p * a + q * b).sum((0, 1)), (q * a - p * b).sum((0, 1))

    return fused(lambda *args: (turn(*args), args), backward)


def linear(x, weight, bias):
    return F.linear(x, weight, bias)


def linear_kernel(way):
    def product(a, b, start=0):
        a, b = a.float(), b.float()
        if way == "drops-last-term" and len(b) > 1024:
            a, b = a[:, :-1], b[:-1]
        parts = [a[:, k] @ b[k] for k in blocks(len(b), 16, most=64)]
        total = torch.zeros(len(a), b.shape[1])
        if way == "split-k":
            return sum(parts[::2], total) + sum(parts[1::2], total) + start
        total += start
        for part in parts:
            total += part + (start * (part is not parts[0]) if way == "bias-per-block" else 0)
            total = total.bfloat16().float() if way == "rounds-its-total" else total
        if way == "second-tile":
            total[128:256, 128:256] *= 1.05
        return total

    def forward(x, w, b):
        y = product(x, w.T).to(x.dtype) + b if way == "bias-after" else product(x, w.T, b.float())
        return y.to(x.dtype), (x, w)

    def backward(g, x, w):
        rows = slice(BLOCK if way == "backward-bias-of-one-block" else None)
        of_w = product(g.T, x)
        flipped = way == "backward-transposed-if-square" and len(w) == w.shape[1]
        return product(g, w), of_w.T if flipped else of_w, g[rows].float().sum(0)

    return fused(forward, backward)


def convolution(x, weight):
    return F.conv2d(x, weight, padding=1)


def convolution_kernel(way):
    def convolve(x, w, padding):
        (height, width), taps = x.shape[2:], w.shape[2:]
        x = F.pad(x, (padding[1],) * 2 + (padding[0],) * 2)
        if way == "wraps-rows":
            x[..., 1:, 0] = x[..., :-1, -2].clone()
        size = [height + 2 * padding[0] - taps[0] + 1, width + 2 * padding[1] - taps[1] + 1]
        if way == "im2col":
            return (w.flatten(1) @ F.unfold(x, taps)).unflatten(-1, size)
        total = 0
        for block in blocks(x.shape[1], 4):
            if way == "whole-blocks-only" and block.start and block.stop % 4:
                continue
            total = total + F.conv2d(x[:, block], w[:, block])
            total = total.bfloat16().float() * 1.02 if way == "loses-digits" else total
        return total

    def forward(x, w):
        flipped = w.flip(2, 3) if way == "flips" else w
        return convolve(x.float(), flipped.float(), (1, 1)).to(x.dtype), (x, w)

    def backward(g, x, w):
        g, x, w = g.float(), x.float(), w.float()
        turned = w.flip(2, 3) if way == "backward-flips" else w
        batch = slice(1 if way == "backward-first-image" else None)
        of_w = torch.nn.grad.conv2d_weight(x[batch], w.shape, g[batch], padding=1)
        return torch.nn.grad.conv2d_input(x.shape, turned, g, padding=1), of_w

    return convolution if way == "library" else fused(forward, backward)


def scan(x):
    return x.cumsum(-1)


def scan_kernel(way):
    def scanned(x):
        y = x.float()
        if way == "doubling":
            for power in range(x.shape[-1].bit_length()):
                y = y + F.pad(y, (2**power, 0))[..., : x.shape[-1]]
            return y
        if way == "sequential":
            return torch.from_numpy(y.numpy().cumsum(-1, dtype="float32"))
        out, carry = torch.empty(y.shape), 0
        for block in blocks(x.shape[-1], most=256):
            part = y[..., block].cumsum(-1)
            out[..., block] = part + carry
            carry = part[..., -1:] + (0 if way == "carries-one-block" else carry)
            carry = carry.bfloat16().float() if way == "carries-16-bits" else carry
            carry = 0 if way == "restarts-at-4096" and block.stop == 4096 else carry
        return out - y if way == "exclusive" else out

    def backward(g):
        return scanned(g) if way == "backward-not-reversed" else scanned(g.flip(-1)).flip(-1)

    return fused(lambda x: (scanned(x).to(x.dtype), ()), backward)


def embedding(ids, table):
    return F.embedding(ids, table.float()).to(table.dtype)


def embedding_kernel(way):
    def forward(ids, table):
        rows = ids.clamp(max=len(table) - 2) if way == "misses-last-row" else ids
        y = table[rows % 256 if way == "byte-indices" else rows]
        if way == "one-block-wide":
            y[..., 128:] = 0
        return y, (ids, table)

    def backward(g, ids, table):
        ids, g, total = ids.flatten(), g.float().flatten(0, -2), torch.zeros(table.shape)
        order = ids.argsort() if way == "sorted" else torch.arange(len(ids))
        if way == "backward-overwrites":
            total[ids] = g
        elif way == "by-blocks":
            for block in blocks(len(ids)):
                total += torch.zeros(table.shape).index_add(0, ids[block], g[block])
        else:
            total.index_add_(0, ids[order], g[order])
        total[:1] *= way != "backward-skips-row-0"
        return None, total

    return fused(forward, backward)


def _normal(*shapes):
    return lambda: [torch.randn(shape) for shape in shapes]


def _labelled():
    labels = torch.randint(50, (12,))
    labels[3] = -100
    return [torch.randn(12, 50), labels]


def _angles():
    angles = torch.arange(12.0)[:, None] * 10000 ** -(torch.arange(8) / 8)
    return [torch.randn(2, 3, 12, 16), angles.cos(), angles.sin()]


PROBLEMS = {
    "rms_norm": Problem(
        rms_norm,
        _normal((8, 96), 96),
        rms_norm_kernel,
        "tiled lanes recomputes",
        "drops-tail sums-in-16-bits padded-count eps-outside backward-holds-scale"
        " backward-stops-at-1024-rows",
        {"eps": 1e-5},
    ),
    "layer_norm": Problem(
        layer_norm,
        _normal((8, 96), 96, 96),
        layer_norm_kernel,
        "two-pass welford library",
        "one-pass unbiased merges-wrongly fixed-eps backward-holds-mean backward-sums-in-16-bits",
        {"eps": 1e-5},
    ),
    "attention": Problem(
        attention,
        _normal(*[(2, 3, 24, 16)] * 3),
        attention_kernel,
        "online base-2 library",
        "fixed-scale masks-whole-blocks-only no-shift no-rescale backward-unmasked"
        " backward-unscaled",
    ),
    "cross_entropy": Problem(
        cross_entropy,
        _labelled,
        cross_entropy_kernel,
        "online two-pass by-rows",
        "no-shift pads-with-0 ignores-label-0 counts-ignored backward-keeps-ignored"
        " backward-ignores-cotangent",
    ),
    "swiglu": Problem(
        swiglu,
        _normal((8, 96), (8, 96)),
        swiglu_kernel,
        "fused rounds-between base-2",
        "overflows clamps stops-at-2^20 skips-tail backward-holds-sigmoid backward-loses-gate",
    ),
    "rotary": Problem(
        rotary,
        _angles,
        rotary_kernel,
        "fused in-its-dtype complex",
        "wraps-at-1024 last-position-stale interleaves reads-what-it-wrote backward-turns-forward",
    ),
    "linear": Problem(
        linear,
        _normal((8, 48), (24, 48), 24),
        linear_kernel,
        "tiled split-k bias-after",
        "drops-last-term bias-per-block rounds-its-total second-tile backward-bias-of-one-block"
        " backward-transposed-if-square",
    ),
    "convolution": Problem(
        convolution,
        _normal((2, 4, 9, 11), (6, 4, 3, 3)),
        convolution_kernel,
        "split-k im2col library",
        "wraps-rows whole-blocks-only loses-digits flips backward-flips backward-first-image",
    ),
    "scan": Problem(
        scan,
        _normal((4, 50)),
        scan_kernel,
        "blocked doubling sequential",
        "carries-one-block carries-16-bits restarts-at-4096 exclusive backward-not-reversed",
    ),
    "embedding": Problem(
        embedding,
        lambda: [torch.randint(40, (3, 7)), torch.randn(40, 24)],
        embedding_kernel,
        "atomic sorted by-blocks",
        "misses-last-row byte-indices one-block-wide backward-overwrites backward-skips-row-0",
    ),
}
