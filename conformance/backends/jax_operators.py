"""JAX's version of each dense operator."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from opcheck.conformance.backends.base import Offer
from opcheck.conformance.calls import Call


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
}
LIMITS: dict[str, Callable[[Call], str | None]] = {}
