"""For each kernel: its plain torch formula, one example, and what its launcher allocates."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from binding import as_forward, as_function
from torch import Tensor

F32, BF16, FP8 = torch.float32, torch.bfloat16, torch.float8_e4m3fn


@dataclass(frozen=True)
class Problem:
    formula: Callable[..., Any]
    dtype: torch.dtype
    example: Callable[[Callable[..., Tensor]], list[Tensor]]
    """From `torch.randn` or `torch.rand`."""
    allocate: Callable[..., list[Tensor]]
    params: dict[str, float] = field(default_factory=dict)
    has_backward: bool = True

    def kernel(self, library: Path) -> Callable[..., Any]:
        return (as_function if self.has_backward else as_forward)(library, self.allocate)

    def args(self, seed: int = 0, draw: Callable[..., Tensor] = torch.randn) -> list[Tensor]:
        torch.manual_seed(seed)
        return [x.to(self.dtype) if x.dtype == F32 else x for x in self.example(draw)]


def rms_norm(x: Tensor, weight: Tensor, *, eps: float) -> Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype) * weight


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    scores = q.float() @ k.float().mT / math.sqrt(q.shape[-1])
    hidden = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return scores.masked_fill(hidden, -math.inf).softmax(-1).to(v.dtype) @ v


def rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def causal_conv(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.conv1d(F.pad(x, (weight.shape[1] - 1, 0)), weight[:, None], bias, groups=len(weight))


def cosine(a: Tensor, b: Tensor, *, eps: float) -> Tensor:
    return (a * b).sum(-1) * ((a * a).sum(-1) + eps).rsqrt() * ((b * b).sum(-1) + eps).rsqrt()


def binary_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(-1)


def kl_div(x: Tensor, target: Tensor) -> Tensor:
    return F.kl_div(x.float(), target.float(), reduction="batchmean", log_target=True)


def quantise_rows(x: Tensor, *, eps: float) -> tuple[Tensor, Tensor]:
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=eps) / 448
    return (x.float() / scale).clamp(-448, 448).to(FP8), scale


def mxfp4(x: Tensor) -> tuple[Tensor, Tensor]:
    blocks = x.float().unflatten(1, (x.shape[1] // 32, 32))
    exponents = (blocks.abs().amax(-1, keepdim=True).log2().floor() - 2).clamp(-126, 127)
    scaled = (blocks / exponents.exp2()).flatten(1)
    edges = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0])
    codes = (torch.bucketize(scaled.abs(), edges) + 8 * (scaled < 0)).to(torch.uint8)
    return codes[:, ::2] | codes[:, 1::2] << 4, (exponents[..., 0] + 127).to(torch.uint8)


def block_scaled(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor) -> Tensor:
    n, k = b.shape
    left = a.float() * a_scales.repeat_interleave(128, 1)[:, :k]
    right = b.float() * b_scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[:n, :k]
    return left @ right.T


def int4_linear(x: Tensor, packed: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
    codes = torch.stack([packed & 15, packed >> 4], -1).flatten(1).float()
    weight = (codes - zeros.repeat_interleave(32, 1)) * scales.repeat_interleave(32, 1)
    return x @ weight.T


def paged_decode(q: Tensor, keys: Tensor, values: Tensor, table: Tensor, lengths: Tensor) -> Tensor:
    out = torch.zeros_like(q)
    for row, length in enumerate(lengths.tolist()):
        pages = table[row, : -(-length // keys.shape[1])]
        k, v = (cache[pages].flatten(0, 1)[:length] for cache in (keys, values))
        out[row] = (k @ q[row] / math.sqrt(q.shape[1])).softmax(0) @ v
    return out


def _block_scaled(draw: Callable[..., Tensor]) -> list[Tensor]:
    a, b = ((draw(n, 512) * 100).clamp(-448, 448).to(FP8) for n in (32, 256))
    return [a, b, (torch.rand(32, 4) + 0.5) / 100, (torch.rand(2, 4) + 0.5) / 100]


def _int4(draw: Callable[..., Tensor]) -> list[Tensor]:
    packed, zeros = (torch.randint(n, (64, k), dtype=torch.uint8) for n, k in ((256, 128), (16, 8)))
    return [draw(32, 256), packed, (torch.rand(64, 8) + 0.5) / 100, zeros]


def _paged(draw: Callable[..., Tensor]) -> list[Tensor]:
    table, lengths = torch.randperm(24)[:20].view(4, 5), torch.tensor([80, 33, 7, 50])
    return [draw(4, 64), draw(24, 16, 64), draw(24, 16, 64), table, lengths]


def _shaped(*shapes: int | tuple[int, ...]) -> Callable[..., list[Tensor]]:
    return lambda draw: [draw(shape) for shape in shapes]


def _labelled(draw: Callable[..., Tensor]) -> list[Tensor]:
    labels = torch.randint(512, (32,))
    labels[3] = -100
    return [draw(32, 512), labels]


def _angles(draw: Callable[..., Tensor]) -> list[Tensor]:
    angles = torch.arange(128.0)[:, None] * 10000 ** -(torch.arange(32) / 32)
    return [draw(4, 128, 64), angles.cos(), angles.sin()]


def _like_first(x: Tensor, *_: Tensor) -> list[Tensor]:
    return [x.new_empty(x.shape)]


def _wide(count: int, *shape: int) -> list[Tensor]:
    return [torch.empty(shape) for _ in range(count)]


def _for_attention(q: Tensor, k: Tensor, v: Tensor) -> list[Tensor]:
    assert q.shape == k.shape == v.shape
    return _like_first(q) + _wide(1, *q.shape) + _wide(1, *q.shape[:2])


ROWS = (32, 512)
PROBLEMS = {
    "attention": Problem(
        attention,
        BF16,
        _shaped(*[(2, 128, 64)] * 3),
        _for_attention,
    ),
    "avg_pool": Problem(
        lambda x: F.avg_pool2d(x, 3, 2, 1),
        F32,
        _shaped((8, 32, 64)),
        lambda x: _wide(1, len(x), (x.shape[1] + 1) // 2, (x.shape[2] + 1) // 2),
    ),
    "bias_gelu": Problem(
        lambda x, bias: F.gelu(x + bias, approximate="tanh"), F32, _shaped(ROWS, 512), _like_first
    ),
    "binary_cross_entropy": Problem(
        binary_cross_entropy,
        F32,
        lambda draw: [draw(ROWS), torch.rand(ROWS)],
        lambda x, _: _wide(1, len(x)),
    ),
    "causal_conv": Problem(causal_conv, F32, _shaped((2, 16, 128), (16, 4), 16), _like_first),
    "cosine": Problem(
        cosine, F32, _shaped(ROWS, ROWS), lambda a, _: _wide(3, len(a)), {"eps": 1e-8}
    ),
    "cross_entropy": Problem(
        lambda logits, labels: F.cross_entropy(logits, labels),
        F32,
        _labelled,
        lambda x, _: _wide(1) + _wide(1, len(x)),
    ),
    "cumsum": Problem(lambda x: x.cumsum(-1), BF16, _shaped(ROWS), _like_first),
    "embedding": Problem(
        lambda ids, table: F.embedding(ids, table) * math.sqrt(table.shape[1]),
        F32,
        lambda draw: [torch.randint(256, (4, 32)), draw(256, 64)],
        lambda ids, table: _wide(1, *ids.shape, table.shape[1]),
    ),
    "group_norm": Problem(
        lambda x, weight, *, eps: F.group_norm(x, 4, weight, None, eps),
        BF16,
        _shaped((2, 16, 256), 16),
        lambda x, _: _like_first(x) + _wide(2, len(x) * 4),
        {"eps": 1e-5},
    ),
    "huber": Problem(
        lambda x, target, *, delta: F.huber_loss(x, target, delta=delta),
        F32,
        _shaped(ROWS, ROWS),
        lambda *_: _wide(1),
        {"delta": 1.0},
    ),
    "kl_div": Problem(
        kl_div,
        BF16,
        lambda draw: [draw(ROWS).log_softmax(-1) for _ in range(2)],
        lambda *_: _wide(1),
    ),
    "layer_norm": Problem(
        lambda x, weight, bias, *, eps: F.layer_norm(x, x.shape[-1:], weight, bias, eps),
        F32,
        _shaped(ROWS, 512, 512),
        lambda x, *_: _like_first(x) + _wide(2, len(x)),
        {"eps": 1e-5},
    ),
    "linear": Problem(
        lambda x, weight, bias: F.linear(x, weight, bias),
        BF16,
        _shaped((32, 256), (64, 256), 64),
        lambda x, weight, _: [x.new_empty(len(x), len(weight))],
    ),
    "log_softmax": Problem(lambda x: x.log_softmax(-1), F32, _shaped(ROWS), _like_first),
    "matmul": Problem(
        lambda a, b: torch.bmm(a, b),
        F32,
        _shaped((2, 32, 512), (2, 512, 64)),
        lambda a, b: _wide(1, *a.shape[:2], b.shape[2]),
    ),
    "rms_norm": Problem(
        rms_norm,
        BF16,
        _shaped(ROWS, 512),
        lambda x, _: _like_first(x) + _wide(1, len(x)),
        {"eps": 1e-5},
    ),
    "rotary": Problem(rotary, BF16, _angles, _like_first),
    "softmax": Problem(lambda x: x.softmax(-1), BF16, _shaped(ROWS), _like_first),
    "swiglu": Problem(lambda gate, up: F.silu(gate) * up, BF16, _shaped(ROWS, ROWS), _like_first),
    "variance": Problem(
        lambda x: x.var(0), F32, _shaped((256, 64)), lambda x: _wide(2, x.shape[1])
    ),
}
SET_ASIDE = sorted(PROBLEMS)[2::3]
PROBLEMS |= {
    name: Problem(*parts, has_backward=False)
    for name, parts in {
        "block_scaled": (
            block_scaled,
            F32,
            _block_scaled,
            lambda a, b, *_: _wide(1, len(a), len(b)),
        ),
        "int4_linear": (int4_linear, F32, _int4, lambda x, w, *_: _wide(1, len(x), len(w))),
        "mxfp4": (
            mxfp4,
            BF16,
            _shaped(ROWS),
            lambda x: [torch.empty(len(x), x.shape[1] // n, dtype=torch.uint8) for n in (2, 32)],
        ),
        "paged_decode": (paged_decode, F32, _paged, _like_first),
        "quantise_rows": (
            quantise_rows,
            BF16,
            _shaped(ROWS),
            lambda x: [torch.empty(x.shape, dtype=FP8), *_wide(1, len(x), 1)],
            {"eps": 1e-10},
        ),
    }.items()
}
