"""JAX's version of each dense operator."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from opcheck.conformance.backends.base import OperatorSource
from opcheck.conformance.backends.conventions import Limit, defines, either, only, under
from opcheck.conformance.model import Call, Dtype, is_inexact


def one_triangle(solve: Any, x: Any, UPLO: str) -> Any:
    # By default JAX averages the two triangles, whatever UPLO says: see symmetrize_input in
    # https://docs.jax.dev/en/latest/_autosummary/jax.numpy.linalg.eigh.html. There are two ways
    # round that, and each value of UPLO takes one, so that both of its paths are judged.
    if UPLO != "L" or x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        return solve(x, UPLO=UPLO, symmetrize_input=False)
    lower = jnp.tri(x.shape[-1], dtype=bool)
    return solve(jnp.where(lower, x, x.conj().swapaxes(-1, -2)))


def eigh(x: Any, *, UPLO: str = "L") -> Any:
    return one_triangle(jnp.linalg.eigh, x, UPLO)


def eigvalsh(x: Any, *, UPLO: str = "L") -> Any:
    return one_triangle(jnp.linalg.eigvalsh, x, UPLO)


def attention(
    q: Any, k: Any, v: Any, attn_mask: Any, enable_gqa: bool = False, **params: Any
) -> Any:
    # JAX has the positions before the heads, and always lets heads be grouped.
    if attn_mask is not None:
        params["mask" if attn_mask.dtype == bool else "bias"] = attn_mask
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    return jax.nn.dot_product_attention(q, k, v, **params).swapaxes(1, 2)


def for_each(sizes: Any, x: Any) -> tuple[int, ...]:
    return sizes if isinstance(sizes, tuple) else (sizes,) * (x.ndim - 2)


def convolution(
    x: Any,
    weight: Any,
    bias: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    y = jax.lax.conv_general_dilated(
        x,
        weight,
        for_each(stride, x),
        "SAME" if padding == "same" else [(n, n) for n in for_each(padding, x)],
        rhs_dilation=for_each(dilation, x),
        feature_group_count=groups,
        precision="highest",
    )
    return y if bias is None else y + bias.reshape(-1, *[1] * (x.ndim - 2))


def transposed_convolution(
    x: Any,
    weight: Any,
    bias: Any,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
) -> Any:
    # JAX's padding is that of the convolution which computes the result.
    settings = (for_each(sizes, x) for sizes in (padding, output_padding, dilation))
    ends = [
        (gap * (taps - 1) - pad, gap * (taps - 1) - pad + extra)
        for taps, pad, extra, gap in zip(weight.shape[2:], *settings, strict=True)
    ]
    axes = "HW"[: x.ndim - 2]
    y = jax.lax.conv_transpose(
        x,
        weight,
        for_each(stride, x),
        ends,
        for_each(dilation, x),
        (f"NC{axes}", f"OI{axes}", f"NC{axes}"),
        transpose_kernel=True,
        precision="highest",
    )
    return y if bias is None else y + bias.reshape(-1, *[1] * (x.ndim - 2))


def max_pool(x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0) -> Any:
    sizes, steps = ((1, 1, *for_each(n, x)) for n in (kernel_size, stride or kernel_size))
    ends = [(n, n) for n in (0, 0, *for_each(padding, x))]
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, sizes, steps, ends)


def interpolate(x: Any, size: Any = None, scale_factor: Any = None, mode: str = "nearest") -> Any:
    shape = (*x.shape[:2], *(size or (n * scale_factor for n in x.shape[2:])))
    return jax.image.resize(x, shape, mode.removesuffix("-exact"), antialias=False)


def pad(x: Any, pad: Any, mode: str = "constant", value: float | None = None) -> Any:
    ends = [(0, 0)] * (x.ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    if mode == "constant":
        return jax.lax.pad(x, jnp.array(value or 0, x.dtype), [(*pair, 0) for pair in ends])
    return jnp.pad(x, ends, {"replicate": "edge", "circular": "wrap"}.get(mode, mode))


def with_indices(scan: Any, x: Any, dim: int) -> Any:
    # JAX gives the values alone. Their indices are those of the latest entries that equal them.
    axis = dim + x.ndim * (dim < 0)
    values, places = scan(x, axis), jax.lax.broadcasted_iota("int64", x.shape, axis)
    return values, jax.lax.cummax(places * ((x == values) | (x != x)), axis)


def running_maximum(x: Any, dim: int) -> Any:
    return with_indices(jax.lax.cummax, x, dim)


def running_minimum(x: Any, dim: int) -> Any:
    return with_indices(jax.lax.cummin, x, dim)


def sort(x: Any, dim: int = -1, descending: bool = False, stable: bool = False) -> Any:
    return tuple(f(x, dim, stable=stable, descending=descending) for f in (jnp.sort, jnp.argsort))


def topk(x: Any, k: int, dim: int = -1, sorted: bool = True) -> Any:
    values, indices = jax.lax.top_k(x, k, axis=dim)
    return values, indices.astype("int64")


def searchsorted(sequence: Any, x: Any, out_int32: bool = False, right: bool = False) -> Any:
    places = jnp.searchsorted(sequence, x, "right" if right else "left")
    return places.astype("int32" if out_int32 else "int64")


def gather(x: Any, index: Any, dim: int) -> Any:
    corner = [slice(None if dim in (a, a - x.ndim) else n) for a, n in enumerate(index.shape)]
    return jnp.take_along_axis(x[*corner], index, dim)


def scatter_add(x: Any, index: Any, src: Any, dim: int) -> Any:
    places = list(jnp.indices(index.shape, sparse=True))
    places[dim] = index
    return x.at[*places].add(src)


def index_add(x: Any, index: Any, source: Any, dim: int) -> Any:
    places = [slice(None)] * x.ndim
    places[dim] = index
    return x.at[*places].add(source)


def lu_factor(a: Any) -> Any:
    lu, pivots = jax.scipy.linalg.lu_factor(a)
    return lu, pivots + 1  # JAX counts them from 0.


def solve_triangular(
    a: Any, b: Any, upper: bool, left: bool = True, unitriangular: bool = False
) -> Any:
    batch = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])  # lax leaves that to its caller.
    a, b = (jnp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b))
    return jax.lax.linalg.triangular_solve(
        a, b, left_side=left, lower=not upper, unit_diagonal=unitriangular
    )


def _normal_limit(call: Call) -> str | None:
    # https://docs.jax.dev/en/latest/_autosummary/jax.scipy.special.ndtr.html, and its neighbours.
    if call.dtype in ("float16", "bfloat16"):
        return "JAX's normal distribution takes float32 and float64 alone"
    return None


def _reciprocal_limit(call: Call) -> str | None:
    """The gradient of x·log(y) takes 1/y first, which for a huge y is subnormal."""
    with np.errstate(invalid="ignore"):
        y = call.case.arrays[1].astype(np.float64)
    is_flushed = np.isfinite(y) & (y > 1 / Dtype.of(call.dtype).tiny)
    if call.cell.has_backward and is_flushed.any():
        return "JAX flushes subnormals to zero"
    return None


def _product_limit(call: Call) -> str | None:
    x, dim = call.case.arrays[0].astype(np.float64), call.params["dim"]
    if call.cell.check == "invalid":
        return None
    with np.errstate(all="ignore"):
        sizes = np.abs(np.cumprod(x, dim))
    is_flushed = (sizes > 0) & (sizes < Dtype.of(call.dtype).tiny) & (call.dtype != "float16")
    return "JAX flushes subnormals to zero" if is_flushed.any() else None


def _attention_limit(call: Call) -> str | None:
    keys, values = call.case.arrays[1:3]
    if call.cell.check != "invalid" and keys.shape != values.shape:
        return "JAX wants values as wide as the keys"
    return None


OPERATORS: dict[str, OperatorSource] = {
    # On a GPU the default precision is TensorFloat-32's: see jax.lax.Precision in
    # https://docs.jax.dev/en/latest/jax.lax.html.
    "matmul": 'lambda a, b: jnp.matmul(a, b, precision="highest")',
    "softmax": "jax.nn.softmax",
    "logsumexp": "lambda x, axis=None, keepdim=False: jax.nn.logsumexp(x, axis, keepdims=keepdim)",
    "vander": "jnp.vander",
    "isin": "jnp.isin",
    "ormqr": "jax.lax.linalg.ormqr",
    "eigh": eigh,
    "eigvalsh": eigvalsh,
    "i0": "jax.scipy.special.i0",
    "i0e": "jax.scipy.special.i0e",
    "i1": "jax.scipy.special.i1",
    "i1e": "jax.scipy.special.i1e",
    "erf": "jax.scipy.special.erf",
    "erfc": "jax.scipy.special.erfc",
    "erfcx": "jax.scipy.special.erfcx",
    "erfinv": "jax.scipy.special.erfinv",
    "ndtr": "jax.scipy.special.ndtr",
    "ndtri": "jax.scipy.special.ndtri",
    "log_ndtr": "jax.scipy.special.log_ndtr",
    "digamma": "jax.scipy.special.digamma",
    "logit": "jax.scipy.special.logit",
    "entr": "jax.scipy.special.entr",
    "xlogy": "jax.scipy.special.xlogy",
    "xlog1py": "jax.scipy.special.xlog1py",
    "lgamma": "jax.scipy.special.gammaln",
    "gammaln": "jax.scipy.special.gammaln",
    "expm1": "jnp.expm1",
    "log1p": "jnp.log1p",
    "sinc": "jnp.sinc",
    "sinh": "jnp.sinh",
    "cosh": "jnp.cosh",
    "tanh": "jnp.tanh",
    "asinh": "jnp.asinh",
    "acosh": "jnp.acosh",
    "atanh": "jnp.atanh",
    "logaddexp": "jnp.logaddexp",
    "hypot": "jnp.hypot",
    "atan2": "jnp.atan2",
    "sigmoid": "jax.nn.sigmoid",
    "log_sigmoid": "jax.nn.log_sigmoid",
    "softplus": "jax.nn.softplus",
    "silu": "jax.nn.silu",
    "mish": "jax.nn.mish",
    # The default is the tanh form: https://docs.jax.dev/en/latest/_autosummary/jax.nn.gelu.html
    "gelu": "lambda x: jax.nn.gelu(x, approximate=False)",
    **under("jnp", "exp exp2 log log2 log10 sqrt reciprocal square sin cos tan asin acos atan abs"),
    **under("jnp", "floor ceil trunc round pow maximum minimum add floor_divide remainder fmod"),
    "rsqrt": "jax.lax.rsqrt",
    "neg": "jnp.negative",
    "mul": "jnp.multiply",
    "sub": "jnp.subtract",
    "div": "jnp.divide",
    "clamp": "jnp.clip",
    **under("jax.nn", "relu relu6 selu elu celu leaky_relu"),
    "hardsigmoid": "jax.nn.hard_sigmoid",
    "hardswish": "jax.nn.hard_swish",
    "hardtanh": "jax.nn.hard_tanh",
    "softsign": "jax.nn.soft_sign",
    # Its default algorithm is documented to cancel.
    "layer_norm": "lambda x, weight, bias, eps=1e-5: "
    'jax.nn.standardize(x, epsilon=eps, algorithm="stable")',
    "scaled_dot_product_attention": attention,
    "embedding": "lambda x, weight: jnp.take(weight, x, 0)",
    "glu": "lambda x, dim=-1: jax.nn.glu(x, dim)",
    "log_softmax": "lambda x, dim: jax.nn.log_softmax(x, dim)",
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), convolution),
    **dict.fromkeys(("conv_transpose1d", "conv_transpose2d"), transposed_convolution),
    **dict.fromkeys(("max_pool1d", "max_pool2d"), max_pool),
    "interpolate": interpolate,
    "pad": pad,
    **{
        name: f"lambda x, dim=None, keepdim=False: jnp.{name}(x, dim, keepdims=keepdim)"
        for name in (
            "sum",
            "mean",
            "nansum",
            "prod",
            "amax",
            "amin",
            "argmax",
            "argmin",
            "any",
            "all",
        )
    },
    **{
        name: f"lambda x, dim=None, correction=1, keepdim=False: "
        f"jnp.{name}(x, dim, ddof=correction, keepdims=keepdim)"
        for name in ("var", "std")
    },
    "vector_norm": "lambda x, ord=2, dim=None, keepdim=False: "
    "jnp.linalg.vector_norm(x, ord=ord, axis=dim, keepdims=keepdim)",
    # jnp.median averages the two middle entries, and jnp.quantile gives no index.
    "median": 'lambda x: jnp.quantile(x, 0.5, method="lower")',
    "cumsum": "lambda x, dim: jnp.cumsum(x, dim)",
    "cumprod": "lambda x, dim: jnp.cumprod(x, dim)",
    "logcumsumexp": "lambda x, dim: jax.lax.cumlogsumexp(x, dim + x.ndim * (dim < 0))",
    "cummax": running_maximum,
    "cummin": running_minimum,
    "sort": sort,
    "argsort": "lambda x, dim=-1, stable=False, **k: jnp.argsort(x, dim, stable=stable, **k)",
    "topk": topk,
    "searchsorted": searchsorted,
    "gather": gather,
    "scatter_add": scatter_add,
    "index_select": "lambda x, index, dim: jnp.take(x, index, dim)",
    "index_add": index_add,
    "where": "jnp.where",
    "masked_fill": "lambda x, mask, value: jnp.where(mask, value, x)",
    "tril": "lambda x, diagonal=0: jnp.tril(x, diagonal)",
    "triu": "lambda x, diagonal=0: jnp.triu(x, diagonal)",
    "roll": "lambda x, shifts, dims=None: jnp.roll(x, shifts, dims)",
    "flip": "lambda x, dims: jnp.flip(x, dims)",
    "cat": "lambda *tensors, dim=0: jnp.concatenate(tensors, dim)",
    "bmm": 'lambda a, b: jax.lax.batch_matmul(a, b, precision="highest")',
    **under("jnp.linalg", "qr cholesky svd svdvals solve inv det slogdet"),
    "lu_factor": lu_factor,
    "solve_triangular": solve_triangular,
    "householder_product": "jax.lax.linalg.householder_product",
    "matrix_exp": "jax.scipy.linalg.expm",
    **{
        name: f"lambda x, dim=-1, **k: jnp.fft.{name}(x, axis=dim, **k)"
        for name in ("fft", "ifft", "rfft", "irfft")
    },
}
# https://docs.jax.dev/en/latest/notebooks/Common_Gotchas_in_JAX.html#out-of-bounds-indexing
_NO_RANGE_CHECK = defines("an index is past the end", "an index is past the last row")
_NO_SINGULAR_CHECK = defines("the matrix is singular")  # The result is NaN or infinite.

LIMITS: dict[str, Limit] = {
    **dict.fromkeys(("ndtr", "ndtri", "log_ndtr"), _normal_limit),
    **dict.fromkeys(("xlogy", "xlog1py"), _reciprocal_limit),
    **dict.fromkeys(("add", "sub"), only(alpha=[1])),
    **dict.fromkeys(("prod", "cumprod"), _product_limit),
    "celu": defines("alpha is 0"),
    "div": only(rounding_mode=[None]),
    "hardtanh": only(min_val=[-1], max_val=[1]),
    "layer_norm": only(without=["weight", "bias"]),
    "scaled_dot_product_attention": _attention_limit,
    "embedding": either(only(padding_idx=[None]), _NO_RANGE_CHECK),
    **dict.fromkeys(("conv_transpose1d", "conv_transpose2d"), only(groups=[1])),
    **dict.fromkeys(
        ("max_pool1d", "max_pool2d"),
        either(
            only(dilation=[1], ceil_mode=[False], return_indices=[False]),
            defines("the window is too large"),
        ),
    ),
    # Its "nearest" is torch's "nearest-exact", and its cubic is a softer one.
    "interpolate": only(
        mode=["nearest-exact", "linear", "bilinear", "trilinear", "smooth"], align_corners=[None]
    ),
    "pad": defines("a reflection is wider than the input"),
    "median": either(
        only(dim=[None]),
        lambda call: None if is_inexact(call.dtype) else "jnp.quantile returns floats",
    ),
    "topk": only(largest=[True]),
    "searchsorted": lambda call: "JAX takes one sequence" if call.case.arrays[0].ndim > 1 else None,
    **dict.fromkeys(("gather", "scatter_add", "index_select"), _NO_RANGE_CHECK),
    "index_add": either(only(alpha=[1]), _NO_RANGE_CHECK),
    "solve": either(only(left=[True]), _NO_SINGULAR_CHECK),
    **dict.fromkeys(("cholesky", "inv"), _NO_SINGULAR_CHECK),
}
