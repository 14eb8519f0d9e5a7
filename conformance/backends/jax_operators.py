"""JAX's version of each dense operator."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from opcheck.conformance.backends.base import Offer
from opcheck.conformance.calls import Call
from opcheck.conformance.dtypes import limits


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


def _normal_limit(call: Call) -> str | None:
    # https://docs.jax.dev/en/latest/_autosummary/jax.scipy.special.ndtr.html, and its neighbours.
    if call.dtype in ("float16", "bfloat16"):
        return "JAX's normal distribution takes float32 and float64 alone"
    return None


def _reciprocal_limit(call: Call) -> str | None:
    """The gradient of x·log(y) takes 1/y first, which for a huge y is subnormal."""
    with np.errstate(invalid="ignore"):
        y = call.case.arrays[1].astype(np.float64)
    is_flushed = np.isfinite(y) & (y > 1 / limits(call.dtype).tiny)
    if call.cell.check == "grad" and is_flushed.any():
        return "JAX flushes subnormals to zero"
    return None


OPERATORS: dict[str, Offer] = {
    # On a GPU the default precision is TensorFloat-32's: see jax.lax.Precision in
    # https://docs.jax.dev/en/latest/jax.lax.html.
    "matmul": 'lambda a, b: jnp.matmul(a, b, precision="highest")',
    "softmax": "jax.nn.softmax",
    "logsumexp": "lambda x, axis=None, keepdim=False: jax.nn.logsumexp(x, axis, keepdims=keepdim)",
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
}
LIMITS: dict[str, Callable[[Call], str | None]] = {
    **dict.fromkeys(("ndtr", "ndtri", "log_ndtr"), _normal_limit),
    **dict.fromkeys(("xlogy", "xlog1py"), _reciprocal_limit),
}
