"""For each kernel: its plain torch formula, one example, and what its launcher allocates."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

F32, BF16 = torch.float32, torch.bfloat16


@dataclass(frozen=True)
class Problem:
    formula: Callable[..., Tensor]
    dtype: torch.dtype
    example: Callable[[Callable[..., Tensor]], list[Tensor]]
    """From `torch.randn` or `torch.rand`."""
    allocate: Callable[..., list[Tensor]]
    params: dict[str, float] = field(default_factory=dict)

    def args(self, seed: int = 0, draw: Callable[..., Tensor] = torch.randn) -> list[Tensor]:
        torch.manual_seed(seed)
        return [x.to(self.dtype) if x.is_floating_point() else x for x in self.example(draw)]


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


ROWS = (32, 512)
PROBLEMS = {
    "attention": Problem(
        attention,
        BF16,
        _shaped(*[(2, 128, 64)] * 3),
        lambda q, *_: _like_first(q) + _wide(1, *q.shape) + _wide(1, *q.shape[:2]),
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
