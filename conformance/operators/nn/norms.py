"""Normalisations. Their statistics are taken in float32 at least, and in two passes."""

from __future__ import annotations

from collections.abc import Sequence

from opcheck.conformance.specs.formula.declared.builder import operator
from opcheck.conformance.specs.formula.declared.declaration import Entries
from opcheck.conformance.specs.formula.declared.steps import Tensor, norm, require, torch, wide

_ROW_SHAPE = "tuple(input.shape[-1:] if weight is None else weight.shape)"
_PLAIN = {"weight": None, "bias": None}
_SHORT_WEIGHT = {"the weight has another length": {"weight": "g", "bias": "g"}}


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    mean = wide(x).mean(list(axes), keepdim=True)
    centred = wide(x) - mean
    return mean, (centred * centred).mean(list(axes), keepdim=True)


def _standardised(x: Tensor, mean: Tensor, variance: Tensor, eps: float) -> Tensor:
    return ((wide(x) - mean) * (variance + eps).rsqrt()).to(x.dtype)


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, axes_after: int = 0) -> Tensor:
    widen = (..., *[None] * axes_after)
    x = x if weight is None else x * weight[widen]
    return x if bias is None else x + bias[widen]


@operator(
    input="m n", weight="n", bias="n", derived={"normalized_shape": _ROW_SHAPE},
    calls=[
        _PLAIN, {"bias": None}, {"weight": None}, {"eps": 0.01}, {"input": "b m n"}, {"input": "n"},
        {"input": "b m n", "weight": "m n", "bias": "m n"},
    ],
    invalid=_SHORT_WEIGHT,
)  # fmt: skip
def layer_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor = None, bias: Tensor = None,
    eps: float = 1e-5,
) -> Tensor:  # fmt: skip
    """Each row less its mean, over its standard deviation."""
    moments = _moments(input, range(-len(normalized_shape), 0))
    return _affine(_standardised(input, *moments, eps), weight, bias)


@operator(
    input="m n", weight="n", eps=1e-6, derived={"normalized_shape": _ROW_SHAPE},
    calls=[
        {"weight": None}, {"eps": None}, {"eps": 0.01}, {"input": "b m n"}, {"input": "n"},
        {"input": "b m n", "weight": "m n"},
    ],
    invalid={"the weight has another length": {"weight": "g"}},
)  # fmt: skip
def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor = None, eps: float | None = None
) -> Tensor:
    """Each row over its root mean square."""
    x = wide(input)
    square = (x * x).mean(list(range(-len(normalized_shape), 0)), keepdim=True)
    eps = torch.finfo(x.dtype).eps if eps is None else eps
    return _affine((x * (square + eps).rsqrt()).to(input.dtype), weight, None)


@operator(
    input="b 2c n", num_groups=2, weight="2c", bias="2c",
    calls=[
        _PLAIN, {"bias": None}, {"eps": 0.01}, {"num_groups": 1}, {"input": "b 2c h w"},
        {"input": "b 2c"}, {"input": "b 6 n", "num_groups": 6, "weight": "6", "bias": "6"},
    ],
    invalid={"the groups do not divide the channels": {"num_groups": 3}, **_SHORT_WEIGHT},
)  # fmt: skip
def group_norm(
    input: Tensor, num_groups: int, weight: Tensor = None, bias: Tensor = None, eps: float = 1e-5
) -> Tensor:
    """Standardises each group of channels in each sample."""
    require(input.numel() != num_groups)
    groups = input.flatten(1).unflatten(1, (num_groups, -1))
    standard = _standardised(groups, *_moments(groups, [-1]), eps).reshape(input.shape)
    return _affine(standard, weight, bias, input.ndim - 2)


def _no_entries(input: Tensor, weight: Tensor = None, bias: Tensor = None, **_: object) -> Tensor:
    return _affine(input.clone(), weight, bias, input.ndim - 2)


def _no_samples(
    input: Tensor, mean: Tensor, variance: Tensor, **rest: Tensor
) -> tuple[Tensor, ...]:
    """With nothing seen, the running statistics stay."""
    return _no_entries(input, **rest), mean.clone(), variance.clone()


@operator(
    input="b c n", weight="c", bias="c",
    calls=[_PLAIN, {"eps": 0.01}, {"input": "b c h w"}, {"input": "g c b h w"}],
    invalid=_SHORT_WEIGHT, on_empty=_no_entries,
)  # fmt: skip
def instance_norm(
    input: Tensor, weight: Tensor = None, bias: Tensor = None, eps: float = 1e-5
) -> Tensor:
    """Standardises each channel of each sample."""
    require(input.shape[2:].numel() > 1)
    moments = _moments(input, range(2, input.ndim))
    return _affine(_standardised(input, *moments, eps), weight, bias, input.ndim - 2)


@operator(
    input="b c n", running_mean="c", running_var=Entries("c", "positive"), weight="c", bias="c",
    training=True, written=["running_mean", "running_var"],
    calls=[
        {"training": False}, _PLAIN, {"momentum": 0.25}, {"eps": 0.01}, {"input": "n c"},
        {"input": "b c h w"}, {"input": "b c h w", "training": False, "eps": 0.01},
    ],
    invalid=_SHORT_WEIGHT, on_empty=_no_samples,
)  # fmt: skip
def batch_norm(
    input: Tensor, running_mean: Tensor, running_var: Tensor, weight: Tensor = None,
    bias: Tensor = None, training: bool = False, momentum: float = 0.1, eps: float = 1e-5,
) -> tuple[Tensor, ...]:  # fmt: skip
    """Standardises each channel over the batch, and updates the running statistics."""
    running = [running_mean.clone(), running_var.clone()]
    mean, variance = (x.reshape(-1, *[1] * (input.ndim - 2)) for x in running)
    if training:
        count = input.numel() // input.shape[1]
        mean, variance = _moments(input, [0, *range(2, input.ndim)])
        seen = (mean.detach(), variance.detach() * (count / (count - 1)))
        running = [
            old * (1 - momentum) + (new.flatten() * momentum).to(old.dtype)
            for old, new in zip(running, seen, strict=True)
        ]
    return _affine(
        _standardised(input, mean, variance, eps), weight, bias, input.ndim - 2
    ), *running


@operator(
    input="m n",
    calls=[{"p": 1.0}, {"p": 3.0}, {"dim": 0}, {"eps": 0.5}, {"input": "b m n", "dim": -1}],
)
def normalize(input: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Tensor:
    """Each vector over its norm."""
    return input / norm(input, p, dim, keepdim=True).clamp(min=eps)
