"""The steps of random formulas. Each has a plain form, a sound twin and a wrong one.

A step takes the current matrix `a`, an earlier one `b`, a square weight `w` and a row `g`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

Form = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


class Step(NamedTuple):
    plain: Form
    twin: Form
    wrong: Form
    is_sum: bool = False
    """Whether the twin adds up in another order, as against using other algebra."""


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _mean(x: Tensor) -> Tensor:
    """Its two halves apart, from the end."""
    halves = _wide(x).flip(-1).tensor_split(2, -1)
    return (sum(half.sum(-1, True) for half in halves) / x.shape[-1]).to(x.dtype)


def _product(a: Tensor, b: Tensor) -> Tensor:
    parts = zip(_wide(a).tensor_split(3, -1), _wide(b).tensor_split(3, -2), strict=True)
    return sum((x @ y for x, y in parts), torch.zeros(())).to(a.dtype)


def _by_doubling(x: Tensor) -> Tensor:
    total, length = _wide(x), x.shape[-1]
    for shift in (2**n for n in range(length.bit_length())):
        total = total + F.pad(total, (shift, 0))[..., :length]
    return total.to(x.dtype)


def _scale(x: Tensor) -> Any:
    return max(x.shape[-1], 1) ** -0.5


def _softmax(x: Tensor) -> Tensor:
    terms = (_wide(x) - _wide(x).amax(-1, True).detach()).exp()
    return (terms * terms.flip(-1).sum(-1, True).reciprocal()).to(x.dtype)


def _gelu(x: Tensor) -> Tensor:
    return x / 2 * (1 + (x * 0.5**0.5).erf())


def _top(a: Tensor, k: int) -> Tensor:
    return a.topk(min(k, a.shape[-1])).indices


def _kept(a: Tensor, indices: Tensor) -> Tensor:
    return torch.zeros_like(a).scatter(-1, indices, a.gather(-1, indices))


def _rms(a: Tensor, mean: Callable[[Tensor], Tensor] = lambda x: x.mean(-1, True)) -> Tensor:
    return (mean(a * a) + 0.01).sqrt()


STEPS = {
    "add": Step(
        lambda a, b, w, g: (a + b) * 0.7,
        lambda a, b, w, g: b.add(a).div(1 / 0.7),
        lambda a, b, w, g: (a + 0.9 * b) * 0.7,
    ),
    "gate": Step(
        lambda a, b, w, g: a * b.tanh() * g,
        lambda a, b, w, g: (g * a) * b.tanh(),
        lambda a, b, w, g: a * b.clamp(-1, 1) * g,
    ),
    "bias": Step(
        lambda a, b, w, g: a + g,
        lambda a, b, w, g: torch.sub(g, a, alpha=-1),
        lambda a, b, w, g: a + F.pad(g[:-1], (0, min(len(g), 1))),
    ),
    "lerp": Step(
        lambda a, b, w, g: a * 0.9 + b * 0.1,
        lambda a, b, w, g: (a - b) * 0.9 + b,
        lambda a, b, w, g: a * 0.9 + b * 0.11,
    ),
    "silu": Step(
        lambda a, b, w, g: a * a.sigmoid(),
        lambda a, b, w, g: F.silu(a),
        lambda a, b, w, g: F.gelu(a),
    ),
    "logistic": Step(
        lambda a, b, w, g: 3 / (1 + (-a.clamp(-30, 30)).exp()) - 1,
        lambda a, b, w, g: 3 * a.clamp(-30, 30).sigmoid() - 1,
        lambda a, b, w, g: 3 * F.hardsigmoid(a) - 1,
    ),
    "gelu": Step(
        lambda a, b, w, g: F.gelu(a),
        lambda a, b, w, g: _gelu(_wide(a)).to(a.dtype),
        lambda a, b, w, g: F.gelu(a, approximate="tanh"),
    ),
    "sine": Step(
        lambda a, b, w, g: a.sin() + b.cos() / 3,
        lambda a, b, w, g: b.cos() * (1 / 3) + a.sin(),
        lambda a, b, w, g: a.sin() * 1.001 + b.cos() / 3,
    ),
    "divide": Step(
        lambda a, b, w, g: a / (0.5 + b.abs()),
        lambda a, b, w, g: a * (0.5 + b.abs()).reciprocal(),
        lambda a, b, w, g: a / (0.51 + b.abs()),
    ),
    "rms": Step(
        lambda a, b, w, g: a / _rms(a),
        lambda a, b, w, g: a * _rms(a, _mean).reciprocal(),
        lambda a, b, w, g: a / _rms(a) * 1.02,
        is_sum=True,
    ),
    "centre": Step(
        lambda a, b, w, g: a - a.mean(-1, True),
        lambda a, b, w, g: a - _mean(a),
        lambda a, b, w, g: a - a[..., 1:].sum(-1, True) * _scale(a) ** 2,
        is_sum=True,
    ),
    "linear": Step(
        lambda a, b, w, g: a @ w * _scale(a),
        lambda a, b, w, g: _product(a, w) * _scale(a),
        lambda a, b, w, g: a[..., :-1] @ w[:-1] * _scale(a),
        is_sum=True,
    ),
    "attend": Step(
        lambda a, b, w, g: a + (a @ b.mT * _scale(a) ** 2).softmax(-1) @ b,
        lambda a, b, w, g: a + _product(_softmax(_product(a, b.mT) * _scale(a) ** 2), b),
        lambda a, b, w, g: a + (a @ b.mT * _scale(a) ** 2).softmax(-2) @ b,
        is_sum=True,
    ),
    "scan": Step(
        lambda a, b, w, g: a.cumsum(-1) * _scale(a),
        lambda a, b, w, g: _by_doubling(a) * _scale(a),
        lambda a, b, w, g: (a.cumsum(-1) - a) * _scale(a),
        is_sum=True,
    ),
    "relu": Step(
        lambda a, b, w, g: a.relu() - 0.3 * b,
        lambda a, b, w, g: a.clamp(min=0) - b * 0.3,
        lambda a, b, w, g: F.leaky_relu(a) - 0.3 * b,
    ),
    "threshold": Step(
        lambda a, b, w, g: torch.where(a > 0.3, a, b),
        lambda a, b, w, g: b.where(~(_wide(a) / 0.3 > 1), a),
        lambda a, b, w, g: torch.where(a > 0.4, a, b),
    ),
    "quantise": Step(
        lambda a, b, w, g: a + ((b * 3).round() / 3).detach(),
        lambda a, b, w, g: a + ((3 * b).round() * (1 / 3)).detach(),
        lambda a, b, w, g: a + ((b * 3).floor() / 3).detach(),
    ),
    "peak": Step(
        lambda a, b, w, g: 2 * a / (a.abs().amax(-1, True) + 0.1),
        lambda a, b, w, g: a * (2 / (a.abs().max(-1, True).values + 0.1)),
        lambda a, b, w, g: 2 * a / (a.amax(-1, True).abs() + 0.1),
    ),
    "pick": Step(
        lambda a, b, w, g: a + b.gather(-1, a.argmax(-1, True)),
        lambda a, b, w, g: a + b.flip(-1).gather(-1, a.flip(-1).argmax(-1, True)),
        lambda a, b, w, g: a + b.gather(-1, a.abs().argmax(-1, True)),
    ),
    "route": Step(
        lambda a, b, w, g: a + _kept(b, _top(a, 2)),
        lambda a, b, w, g: a + _kept(b.flip(-1), _top(a.flip(-1), 2)).flip(-1),
        lambda a, b, w, g: a + _kept(b, _top(a, 3)),
    ),
    "order": Step(
        lambda a, b, w, g: a[..., g.argsort()],
        lambda a, b, w, g: a.index_select(-1, (-g).argsort(descending=True)),
        lambda a, b, w, g: a[..., g.argsort().argsort()],
    ),
}
