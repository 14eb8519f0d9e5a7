"""PyTorch's version of each dense operator."""

from typing import Any

import torch
from torch.optim.adam import adam

from opcheck.conformance.backends.base import OperatorSource
from opcheck.conformance.backends.conventions import Limit, under
from opcheck.conformance.model import Call


def logsumexp(x: Any, *, axis: Any = None, keepdim: bool = False) -> Any:
    # torch wants the axes named, and lets axis 0 stand for those of a scalar.
    return x.logsumexp(tuple(range(max(x.ndim, 1))) if axis is None else axis, keepdim)


def layer_norm(x: Any, weight: Any, bias: Any, **params: Any) -> Any:
    shape = x.shape[-1:] if weight is None else weight.shape
    return torch.nn.functional.layer_norm(x, shape, weight, bias, **params)


def rms_norm(x: Any, weight: Any, **params: Any) -> Any:
    shape = x.shape[-1:] if weight is None else weight.shape
    return torch.nn.functional.rms_norm(x, shape, weight, **params)


def rotary_embedding(x: Any, positions: Any, base: float = 1e4, interleaved: bool = False) -> Any:
    # torch's function takes tables of cosines and sines, which its caller makes.
    half = x.shape[-1] // 2
    speeds = base ** (-torch.arange(half, dtype=torch.float64, device=x.device) / half)
    angles = (positions[:, None] * speeds).expand(len(x), -1, -1)
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    return torch.onnx.ops.rotary_embedding(x, cos, sin, interleaved=interleaved)


def adam_step(
    param: Any, grad: Any, exp_avg: Any, exp_avg_sq: Any, step: int, **given: Any
) -> None:
    options = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.0, **given}
    steps = [torch.tensor(step - 1.0)]  # It counts the step itself.
    options = {"maximize": False, "amsgrad": False, **options}
    adam([param], [grad], [exp_avg], [exp_avg_sq], [], steps, **options)


_F = "torch.nn.functional"
OPERATORS: dict[str, OperatorSource] = {
    "matmul": "torch.matmul",
    "softmax": "lambda x, axis=-1: torch.softmax(x, axis)",
    "logsumexp": logsumexp,
    "cdist": "torch.cdist",
    "vander": "torch.vander",
    "isin": "torch.isin",
    "ormqr": "torch.ormqr",
    "eigh": "torch.linalg.eigh",
    "eigvalsh": "torch.linalg.eigvalsh",
    "i0": "torch.special.i0",
    "i0e": "torch.special.i0e",
    "i1": "torch.special.i1",
    "i1e": "torch.special.i1e",
    "erf": "torch.special.erf",
    "erfc": "torch.special.erfc",
    "erfcx": "torch.special.erfcx",
    "erfinv": "torch.special.erfinv",
    "ndtr": "torch.special.ndtr",
    "ndtri": "torch.special.ndtri",
    "log_ndtr": "torch.special.log_ndtr",
    "digamma": "torch.special.digamma",
    "logit": "torch.special.logit",
    "entr": "torch.special.entr",
    "xlogy": "torch.special.xlogy",
    "xlog1py": "torch.special.xlog1py",
    "lgamma": "torch.lgamma",
    "gammaln": "torch.special.gammaln",
    "expm1": "torch.expm1",
    "log1p": "torch.log1p",
    "sinc": "torch.sinc",
    "sinh": "torch.sinh",
    "cosh": "torch.cosh",
    "tanh": "torch.tanh",
    "asinh": "torch.asinh",
    "acosh": "torch.acosh",
    "atanh": "torch.atanh",
    "sigmoid": "torch.sigmoid",
    "logaddexp": "torch.logaddexp",
    "hypot": "torch.hypot",
    "atan2": "torch.atan2",
    "gelu": "torch.nn.functional.gelu",
    "silu": "torch.nn.functional.silu",
    "mish": "torch.nn.functional.mish",
    "log_sigmoid": "torch.nn.functional.logsigmoid",
    # By default it returns x from 20 on, which float64 can tell from softplus up to 34: see
    # https://docs.pytorch.org/docs/stable/generated/torch.nn.Softplus.html
    "softplus": "lambda x: torch.nn.functional.softplus(x, threshold=40)",
    **under("torch", "exp exp2 log log2 log10 sqrt rsqrt reciprocal square sin cos tan asin acos"),
    **under("torch", "atan abs neg floor ceil trunc round mul pow maximum minimum clamp add sub"),
    **under("torch", "div floor_divide remainder fmod lerp"),
    **under(_F, "relu relu6 selu hardsigmoid hardswish softsign tanhshrink elu celu leaky_relu"),
    **under(_F, "hardtanh softshrink hardshrink"),
    "layer_norm": layer_norm,
    "rms_norm": rms_norm,
    "group_norm": f"lambda x, w, b, **k: {_F}.group_norm(x, weight=w, bias=b, **k)",
    "instance_norm": f"lambda x, w, b, **k: {_F}.instance_norm(x, weight=w, bias=b, **k)",
    **under(_F, "batch_norm normalize"),
    "rotary_embedding": rotary_embedding,
    "adam_step": adam_step,
    **under(_F, "scaled_dot_product_attention linear embedding glu log_softmax pixel_shuffle"),
    **under(_F, "conv1d conv2d conv3d conv_transpose1d conv_transpose2d interpolate pad"),
    **under(_F, "max_pool1d max_pool2d avg_pool1d avg_pool2d"),
    **under(_F, "adaptive_avg_pool2d adaptive_max_pool2d"),
    **under(_F, "cross_entropy nll_loss binary_cross_entropy kl_div cosine_similarity"),
    **under(_F, "mse_loss l1_loss smooth_l1_loss huber_loss"),
    "binary_cross_entropy_with_logits": (
        f"lambda x, y, w, p, **k: {_F}.binary_cross_entropy_with_logits(x, y, w, pos_weight=p, **k)"
    ),
    **under("torch", "sum mean nansum prod var std cumsum cumprod logcumsumexp amax amin argmax"),
    **under("torch", "argmin median cummax cummin any all sort argsort topk searchsorted where"),
    **under("torch", "masked_fill tril triu roll flip bmm addmm"),
    "gather": "lambda x, index, dim: torch.gather(x, dim, index)",
    "scatter_add": "lambda x, index, src, dim: torch.scatter_add(x, dim, index, src)",
    "index_select": "lambda x, index, dim: torch.index_select(x, dim, index)",
    "index_add": "lambda x, index, source, dim, **k: torch.index_add(x, dim, index, source, **k)",
    "cat": "lambda *tensors, **k: torch.cat(tensors, **k)",
    **under("torch.linalg", "vector_norm qr cholesky svd svdvals lu_factor solve solve_triangular"),
    **under("torch.linalg", "inv det slogdet householder_product matrix_exp"),
    **under("torch.fft", "fft ifft rfft irfft"),
}


def _rotary_limit(call: Call) -> str | None:
    if call.cell.mode == "static":
        return "torch.compile is told to skip torch.onnx"
    return "it has no backward pass" if call.cell.has_backward else None


def _adam_limit(call: Call) -> str | None:
    return "it reads its step into Python" if call.cell.mode == "static" else None


LIMITS: dict[str, Limit] = {"rotary_embedding": _rotary_limit, "adam_step": _adam_limit}
