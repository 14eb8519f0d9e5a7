"""Paddle's version of each operator. This module imports no Paddle: the gate reads it too."""

from typing import Any

import numpy as np

from opcheck.conformance.backends.base import OperatorSource
from opcheck.conformance.backends.conventions import Limit, defines, only, under
from opcheck.conformance.model import Call, LazyModule

paddle: Any = LazyModule("paddle")


def layer_norm(x: Any, weight: Any, bias: Any, eps: float = 1e-5) -> Any:
    shape = x.shape[-1:] if weight is None else weight.shape
    flat = [None if z is None else z.flatten() for z in (weight, bias)]
    return paddle.nn.functional.layer_norm(x, shape, *flat, eps)


def rms_norm(x: Any, weight: Any, eps: float) -> Any:
    shape = x.shape[-1:] if weight is None else weight.shape
    return paddle.nn.functional.rms_norm(x, shape, weight, eps)


def batch_norm(
    x: Any,
    mean: Any,
    variance: Any,
    *affine: Any,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    # Paddle's momentum is the share of the old value, and its running variance is the biased one.
    kept, count = (1 - momentum) * variance, x.size // max(x.shape[1], 1)
    biased = variance.clone()  # The backward pass keeps it.
    y = paddle.nn.functional.batch_norm(x, mean, biased, *affine, training, 1 - momentum, eps)
    if training and count:
        paddle.assign(biased + (biased - kept) / (count - 1), variance)
    return y


def attention(
    q: Any, k: Any, v: Any, attn_mask: Any, enable_gqa: bool = False, **params: Any
) -> Any:
    # Paddle has the positions before the heads.
    q, k, v = (x.transpose([0, 2, 1, 3]) for x in (q, k, v))
    y = paddle.nn.functional.scaled_dot_product_attention(
        q, k, v, attn_mask, enable_gqa=enable_gqa, **params
    )
    return y.transpose([0, 2, 1, 3])


def max_pool(
    pool: Any, x: Any, dilation: int = 1, return_indices: bool = False, **params: Any
) -> Any:
    found = pool(x, return_mask=return_indices, **params)
    return (found[0], found[1].astype("int64")) if return_indices else found


def max_pool1d(x: Any, **params: Any) -> Any:
    return max_pool(paddle.nn.functional.max_pool1d, x, **params)


def max_pool2d(x: Any, **params: Any) -> Any:
    return max_pool(paddle.nn.functional.max_pool2d, x, **params)


def adaptive_max_pool2d(x: Any, **params: Any) -> Any:
    return max_pool(paddle.nn.functional.adaptive_max_pool2d, x, **params)


def pad(x: Any, pad: Any, mode: str = "constant", value: float | None = None) -> Any:
    if mode == "constant":
        pad = [*pad, *[0] * (2 * x.ndim - len(pad))]
    return paddle.nn.functional.pad(x, list(pad), mode, value or 0.0, pad_from_left_axis=False)


def cross_entropy(x: Any, target: Any, weight: Any, **params: Any) -> Any:
    # Paddle has the classes last.
    if target.ndim == x.ndim:
        losses = paddle.nn.functional.cross_entropy(x, target, weight, soft_label=True, **params)
        return losses.squeeze(-1) if losses.ndim == 2 else losses
    ignored = params.get("ignore_index", -100)
    if ignored < 0 and not params.get("label_smoothing"):
        # It documents that a negative ignore_index ignores nothing.
        params["ignore_index"] = 2**30
        target = paddle.where(target == ignored, paddle.full_like(target, 2**30), target)
    return paddle.nn.functional.cross_entropy(x.moveaxis(1, -1), target, weight, **params)


_F = "paddle.nn.functional"
_ALONG_AN_AXIS = """sum mean nansum prod var cumsum cumprod logcumsumexp amax amin argmax argmin
    cummax cummin any all"""
OPERATORS: dict[str, OperatorSource] = {
    "matmul": "paddle.matmul",
    "softmax": "paddle.nn.functional.softmax",
    "logsumexp": "paddle.logsumexp",
    "cdist": "paddle.cdist",
    "vander": "lambda x, N=None, increasing=False: paddle.vander(x, N, increasing)",
    "isin": "paddle.isin",
    "ormqr": "paddle.linalg.ormqr",
    "eigh": "paddle.linalg.eigh",
    "eigvalsh": "paddle.linalg.eigvalsh",
    "i0": "paddle.i0",
    "i0e": "paddle.i0e",
    "i1": "paddle.i1",
    "i1e": "paddle.i1e",
    "erf": "paddle.erf",
    "erfinv": "paddle.erfinv",
    "lgamma": "paddle.lgamma",
    "gammaln": "paddle.gammaln",
    "digamma": "paddle.digamma",
    "logit": "paddle.logit",
    "expm1": "paddle.expm1",
    "log1p": "paddle.log1p",
    "sinc": "paddle.sinc",
    "sinh": "paddle.sinh",
    "cosh": "paddle.cosh",
    "tanh": "paddle.tanh",
    "asinh": "paddle.asinh",
    "acosh": "paddle.acosh",
    "atanh": "paddle.atanh",
    "logaddexp": "paddle.logaddexp",
    "hypot": "paddle.hypot",
    "atan2": "paddle.atan2",
    "sigmoid": "paddle.nn.functional.sigmoid",
    "log_sigmoid": "paddle.nn.functional.log_sigmoid",
    "gelu": "paddle.nn.functional.gelu",
    "silu": "paddle.nn.functional.silu",
    "mish": "paddle.nn.functional.mish",
    # By default it returns x from 20 on, which float64 can tell from softplus up to 34: see
    # https://www.paddlepaddle.org.cn/documentation/docs/en/api/paddle/nn/functional/softplus_en.html
    "softplus": "lambda x: paddle.nn.functional.softplus(x, threshold=40)",
    **under("paddle", "exp log log2 log10 sqrt rsqrt reciprocal square sin cos tan asin acos atan"),
    **under("paddle", "abs neg floor ceil trunc round pow maximum minimum add floor_divide"),
    **under("paddle", "remainder lerp"),
    "mul": "paddle.multiply",
    "sub": "paddle.subtract",
    "div": "paddle.divide",
    "clamp": "paddle.clip",
    **under(_F, "relu relu6 selu hardswish softsign tanhshrink elu celu leaky_relu"),
    # Its default slope is 1/6 to seven digits.
    "hardsigmoid": f"lambda x: {_F}.hardsigmoid(x, slope=1 / 6)",
    "hardtanh": f"lambda x, min_val=-1.0, max_val=1.0: {_F}.hardtanh(x, min_val, max_val)",
    "softshrink": f"lambda x, lambd=0.5: {_F}.softshrink(x, lambd)",
    "hardshrink": f"lambda x, lambd=0.5: {_F}.hardshrink(x, lambd)",
    "layer_norm": layer_norm,
    "rms_norm": rms_norm,
    "group_norm": f"lambda x, w, b, num_groups, eps=1e-5: "
    f"{_F}.group_norm(x, num_groups, eps, w, b)",
    "instance_norm": f"lambda x, w, b, **k: {_F}.instance_norm(x, weight=w, bias=b, **k)",
    "batch_norm": batch_norm,
    "normalize": f"lambda x, p=2.0, dim=1, eps=1e-12: {_F}.normalize(x, p, dim, eps)",
    "scaled_dot_product_attention": attention,
    "linear": f"lambda x, weight, bias: {_F}.linear(x, weight.T, bias)",
    **under(_F, "embedding pixel_shuffle conv1d conv2d conv3d adaptive_avg_pool2d"),
    "glu": f"lambda x, dim=-1: {_F}.glu(x, dim)",
    "log_softmax": f"lambda x, dim: {_F}.log_softmax(x, dim)",
    "conv_transpose1d": f"{_F}.conv1d_transpose",
    "conv_transpose2d": f"{_F}.conv2d_transpose",
    "max_pool1d": max_pool1d,
    "max_pool2d": max_pool2d,
    "adaptive_max_pool2d": adaptive_max_pool2d,
    **{
        name: f"lambda x, count_include_pad=True, **k: "
        f"{_F}.{name}(x, exclusive=not count_include_pad, **k)"
        for name in ("avg_pool1d", "avg_pool2d")
    },
    "interpolate": f"{_F}.interpolate",
    "pad": pad,
    "cross_entropy": cross_entropy,
    **under(_F, "nll_loss binary_cross_entropy kl_div mse_loss l1_loss"),
    "binary_cross_entropy_with_logits": (
        f"lambda x, y, w, p, **k: {_F}.binary_cross_entropy_with_logits(x, y, w, pos_weight=p, **k)"
    ),
    "smooth_l1_loss": f"lambda x, y, beta=1.0, **k: "
    f"{_F}.smooth_l1_loss(x, y, delta=beta, is_huber=False, **k)",
    "huber_loss": f"{_F}.smooth_l1_loss",
    "cosine_similarity": f"lambda x, y, dim=1, **k: {_F}.cosine_similarity(x, y, dim, **k)",
    **{
        name: f"lambda x, dim=None, **k: paddle.{name}(x, dim, **k)"
        for name in _ALONG_AN_AXIS.split()
    },
    "std": "lambda x, dim=None, correction=1, keepdim=False: "
    "paddle.std(x, dim, correction == 1, keepdim)",
    "median": 'lambda x, dim=None, **k: paddle.median(x, dim, mode="min", **k)',
    "vector_norm": "lambda x, ord=2, dim=None, **k: paddle.linalg.vector_norm(x, ord, dim, **k)",
    "sort": "lambda x, **k: tuple(paddle.compat.sort(x, **k))",
    "argsort": "lambda x, dim=-1, **k: paddle.argsort(x, dim, **k)",
    "topk": "lambda x, k, dim=-1, **more: paddle.topk(x, k, dim, **more)",
    **under("paddle", "searchsorted where masked_fill tril triu bmm addmm"),
    "gather": "lambda x, index, dim: paddle.take_along_axis(x, index, dim, broadcast=False)",
    "scatter_add": "lambda x, index, src, dim: paddle.scatter_add(x, dim, index, src)",
    "index_select": "lambda x, index, dim: paddle.index_select(x, index, dim)",
    "index_add": "lambda x, index, source, dim, **k: paddle.index_add(x, index, dim, source, **k)",
    "roll": "lambda x, shifts, dims=None: paddle.roll(x, shifts, dims)",
    "flip": "lambda x, dims: paddle.flip(x, dims)",
    "cat": "lambda *tensors, dim=0: paddle.concat(tensors, dim)",
    **under("paddle.linalg", "qr cholesky svdvals solve inv det householder_product matrix_exp"),
    "svd": "lambda a, full_matrices=True: paddle.linalg.svd(a, full_matrices)",
    "lu_factor": "paddle.linalg.lu",
    "solve_triangular": "paddle.linalg.triangular_solve",
    "slogdet": "lambda a: tuple(paddle.compat.slogdet(a))",
    **{
        name: f'lambda x, n=None, dim=-1, norm="backward": paddle.fft.{name}(x, n, dim, norm)'
        for name in ("fft", "ifft", "rfft", "irfft")
    },
}
SPARSE_OPERATORS: dict[str, OperatorSource] = {
    "sparse_isnan": "paddle.sparse.isnan",
    "sparse_sum": "paddle.sparse.sum",
}


def _logsumexp_limit(call: Call) -> str | None:
    # https://www.paddlepaddle.org.cn/documentation/docs/en/api/paddle/logsumexp_en.html
    return "paddle.logsumexp documents no rank above 4" if call.case.arrays[0].ndim > 4 else None


def _cosine_limit(call: Call) -> str | None:
    """torch holds each norm above eps, and Paddle their product."""
    x, y = (array.astype(np.float64) for array in call.case.arrays)
    if call.cell.check == "invalid" or not x.size:
        return None
    least = min(np.sqrt((z * z).sum(call.params["dim"])).min() for z in (x, y))
    return "Paddle puts eps to another use" if least < call.params["eps"] ** 0.5 else None


def _smoothing_limit(call: Call) -> str | None:
    """Smoothed labels are soft ones, for which Paddle documents other rules."""
    is_ignored = call.case.arrays[1] == call.params["ignore_index"]
    if call.params["label_smoothing"] and (is_ignored.any() or "weight" in call.arguments):
        return "when Paddle smooths, it ignores no label, and weighs whole rows"
    return None


LIMITS: dict[str, Limit] = {
    "cross_entropy": _smoothing_limit,
    "huber_loss": defines("delta is negative"),
    "smooth_l1_loss": defines("beta is negative"),
    "logsumexp": _logsumexp_limit,
    "rms_norm": lambda call: "Paddle has no eps=None" if call.params["eps"] is None else None,
    **dict.fromkeys(("max_pool1d", "max_pool2d"), only(dilation=[1])),
    "interpolate": only(mode=["nearest", "linear", "bilinear", "bicubic", "trilinear", "smooth"]),
    "cosine_similarity": _cosine_limit,
    "matrix_exp": lambda call: "Paddle takes real matrices" if "complex" in call.traits else None,
    "embedding": only(padding_idx=[None]),  # Paddle documents zeros for that row.
    "pad": lambda call: "Paddle does not cut" if min(call.params["pad"]) < 0 else None,
    "std": only(correction=[0, 1]),
    "solve_triangular": only(left=[True]),
}
