"""Losses. Targets and weights of classes get no gradient."""

from __future__ import annotations

from typing import Any

import numpy as np

from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.formula.declared.builder import operator
from opcheck.conformance.specs.formula.declared.declaration import Entries, between, index
from opcheck.conformance.specs.formula.declared.steps import (
    Tensor,
    constant,
    log_shares,
    norm,
    numbers,
    torch,
    wide,
)

_REDUCTIONS = [{"reduction": "none"}, {"reduction": "sum"}]
_WEIGHT = Entries("n", "positive")
_LABELS = index("m", "n", -100)
_BY_CLASS: list[dict[str, Any]] = [
    *_REDUCTIONS,
    {"weight": _WEIGHT},
    {"weight": _WEIGHT, "reduction": "none"},
    {"target": index("m", "n", 0), "ignore_index": 0},
    {"input": "b n m", "target": index("b m", "n", -100)},
    {"input": "b n g m", "target": index("b g m", "n", -100), "weight": _WEIGHT},
]
_BAD_LABELS = {
    "a label is past the last class": {"target": index("m", "n", 37)},
    "there are fewer labels than rows": {"target": index("g", "n")},
    "the weight has another length": {"weight": Entries("g", "positive")},
}
_SHARES = between("m n", 0, 1)
_OTHER_SHAPE = {"the shapes do not broadcast": {"target": between("m k", 0, 1)}}


def _reduced(losses: Tensor, reduction: str, count: Tensor | None = None) -> Tensor:
    if reduction == "none":
        return losses
    total = wide(losses).sum()
    divisor = losses.numel() if count is None else count
    return (total if reduction == "sum" else total / divisor).to(losses.dtype)


def _by_label(
    logs: Tensor, target: Tensor, weight: Tensor, ignored: int, reduction: str, smoothing: float = 0
) -> Tensor:
    """`logs` has its classes last."""
    counts = target != ignored
    labels = target * counts
    weight = logs.new_ones(logs.shape[-1]) if weight is None else weight
    losses = -logs.gather(-1, labels[..., None])[..., 0] * weight[labels]
    if smoothing:
        losses = losses * (1 - smoothing) - (logs * weight).mean(-1) * smoothing
    count = wide(torch.where(counts, weight[labels], 0)).sum().to(logs.dtype)
    return _reduced(torch.where(counts, losses, 0), reduction, count)


def _summing_to_one(x: Array) -> Array:
    shares = x.astype(np.float64)
    return np.asarray(shares / shares.sum(1, keepdims=True))


_SOFT = between("m n", 0.01, 1, then=_summing_to_one)


@operator(
    input="m n", target=_LABELS, constants=["weight"], invalid=_BAD_LABELS,
    calls=[
        *_BY_CLASS, {"label_smoothing": 0.2}, {"label_smoothing": 0.2, "weight": _WEIGHT},
        {"target": _SOFT}, {"target": _SOFT, "label_smoothing": 0.2, "reduction": "none"},
    ],
)  # fmt: skip
def cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor = None, ignore_index: int = -100,
    reduction: str = "mean", label_smoothing: float = 0.0,
) -> Tensor:  # fmt: skip
    """The loss of logits against labels, or against probabilities."""
    logs = log_shares(input, 1).movedim(1, -1)
    if not target.is_floating_point():
        return _by_label(logs, target, weight, ignore_index, reduction, label_smoothing)
    shares = target * (1 - label_smoothing) + label_smoothing / input.shape[1]
    return _reduced(-(logs * shares).sum(-1), reduction)


@operator(input="m n", target=_LABELS, constants=["weight"], calls=_BY_CLASS, invalid=_BAD_LABELS)
def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor = None, ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """The loss of log-probabilities against labels."""
    return _by_label(input.movedim(1, -1), target, weight, ignore_index, reduction)


_FLAGS = between("m n", 0, 1, then=np.rint)


@operator(
    input=between("m n", 0.01, 0.99), target=_SHARES, constants=["target", "weight"],
    calls=[
        *_REDUCTIONS, {"weight": _WEIGHT}, {"target": _FLAGS},
        {"input": between("m n", 1e-4, 1e-3), "reduction": "none"},
        {"input": _FLAGS, "reduction": "none", "grad": False},
    ],
    invalid={"an input is above 1": {"input": between("m n", 1.5, 2)}, **_OTHER_SHAPE},
)  # fmt: skip
def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor = None, reduction: str = "mean"
) -> Tensor:
    """The loss of probabilities against targets. Its logarithms stop at -100."""
    yes, no = (
        torch.where(constant(numbers(input) == end), -100, p.log())
        for p, end in ((input, 0), (1 - input, 1))
    )
    losses = -(target * yes + (1 - target) * no)
    return _reduced(losses if weight is None else losses * weight, reduction)


@operator(
    input="m n", target=_SHARES, constants=["target", "weight", "pos_weight"], invalid=_OTHER_SHAPE,
    calls=[*_REDUCTIONS, {"weight": _WEIGHT}, {"pos_weight": _WEIGHT}, {"target": _FLAGS}],
)  # fmt: skip
def binary_cross_entropy_with_logits(
    input: Tensor, target: Tensor, weight: Tensor = None, reduction: str = "mean",
    pos_weight: Tensor = None,
) -> Tensor:  # fmt: skip
    """The loss of logits against targets, each on its own."""
    # With the sign as a constant there is no kink at 0, where the loss itself has none.
    size = input * constant(np.where(numbers(input) < 0, -1, 1), input)
    softplus = (size - input) / 2 + (-size).exp().log1p()
    factor = 1 if pos_weight is None else 1 + (pos_weight - 1) * target
    losses = (1 - target) * input + factor * softplus
    return _reduced(losses if weight is None else losses * weight, reduction)


@operator(
    input="m n", target=between("m n", 0.001, 1), constants=["target"], invalid=_OTHER_SHAPE,
    calls=[
        *_REDUCTIONS, {"reduction": "batchmean"}, {"target": _FLAGS},
        {"target": between("m n", -6, 0), "log_target": True},
    ],
)  # fmt: skip
def kl_div(
    input: Tensor, target: Tensor, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """The divergence of log-probabilities from a target distribution."""
    shares = target.exp() if log_target else target
    logs = target if log_target else torch.where(constant(numbers(target) > 0), target, 1).log()
    count = len(input) if reduction == "batchmean" else None
    return _reduced(shares * logs - shares * input, reduction, count)


_OF_DIFFERENCES = [*_REDUCTIONS, {"input": "b m n", "target": "b m n"}, {"input": "", "target": ""}]


@operator(input="m n", target="m n", calls=_OF_DIFFERENCES, invalid=_OTHER_SHAPE)
def mse_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """The squared difference."""
    gap = input - target
    return _reduced(gap * gap, reduction)


@operator(input="m n", target="m n", calls=_OF_DIFFERENCES, invalid=_OTHER_SHAPE)
def l1_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """The absolute difference."""
    return _reduced((input - target).abs(), reduction)


def _huber(gap: Tensor, delta: float) -> Tensor:
    inner = gap.clamp(-delta, delta)
    return torch.where(gap.abs() < delta, inner * inner / 2, delta * (gap.abs() - delta / 2))


@operator(
    input="m n", target="m n", calls=[*_OF_DIFFERENCES, {"beta": 0.25}, {"beta": 2.5}],
    invalid={"beta is negative": {"beta": -1.0}, **_OTHER_SHAPE},
)  # fmt: skip
def smooth_l1_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """The absolute difference, with a parabola within beta of 0."""
    return _reduced(_huber(input - target, beta) / beta, reduction)


@operator(
    input="m n", target="m n", calls=[*_OF_DIFFERENCES, {"delta": 0.25}, {"delta": 2.5}],
    invalid={"delta is negative": {"delta": -1.0}, **_OTHER_SHAPE},
)  # fmt: skip
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0
) -> Tensor:
    """Half the squared difference, which grows linearly beyond delta."""
    return _reduced(_huber(input - target, delta), reduction)


@operator(
    x1="m n", x2="m n", invalid={"the shapes do not broadcast": {"x2": "m k"}},
    calls=[{"dim": 0}, {"eps": 0.5}, {"x2": "1 n"}, {"x1": "b m n", "x2": "b m n", "dim": -1}],
)  # fmt: skip
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between two vectors."""
    first, second = (x / norm(x, 2, dim, keepdim=True).clamp(min=eps) for x in (x1, x2))
    return (first * second).sum(dim)
