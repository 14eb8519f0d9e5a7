"""Calls the C++ kernels of eigh on checked NumPy arrays, and words their failures."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from opcheck.kernels_native import _native
from opcheck.kernels_native.common.arguments import LAPACK_DTYPES, Array, check_dtype, wrong

_REASONS = {
    "non-finite": "has NaN or infinity in its {triangle} triangle",
    "unconverged": "did not converge",
    "phase": "has no gradient: the loss depends on the phase of an eigenvector, which is arbitrary",
}


def eigh(x: NDArray[Any], lower: bool) -> tuple[NDArray[Any], NDArray[Any]]:
    values, rows = _empty_values(x), np.empty(x.shape, x.dtype)
    raise_failure("eigh", _native.eigh(x, lower, values, rows), x.shape, lower)
    # The kernel writes each vector contiguously, as LAPACK does.
    return values, rows.swapaxes(-1, -2)


def eigvalsh(x: NDArray[Any], lower: bool) -> NDArray[Any]:
    values = _empty_values(x)
    raise_failure("eigvalsh", _native.eigh(x, lower, values, None), x.shape, lower)
    return values


def backward(
    values: NDArray[Any],
    vectors: NDArray[Any],
    grad_values: NDArray[Any],
    grad_vectors: NDArray[Any] | None,
    lower: bool,
) -> NDArray[Any]:
    grad_x = np.empty(vectors.shape, vectors.dtype)
    failure = _native.eigh_backward(values, vectors, grad_values, grad_vectors, lower, grad_x)
    raise_failure("eigh", failure, vectors.shape, lower)
    return grad_x


def raise_failure(
    op: str, failure: tuple[str, int, int] | None, shape: tuple[int, ...], lower: bool
) -> None:
    """Raise what a kernel reported: a reason, a position in the flat batch, and LAPACK's status."""
    if failure is None:
        return
    reason, position, info = failure
    subject = "x"
    if len(shape) > 2:
        index = tuple(int(i) for i in np.unravel_index(position, shape[:-2]))
        subject = f"the matrix at batch index {index[0] if len(index) == 1 else index} of x"
    problem = _REASONS[reason].format(triangle="lower" if lower else "upper")
    status = f" (LAPACK returned info = {info})" if info else ""
    raise np.linalg.LinAlgError(f"{op}: {subject} {problem}{status}")


def _empty_values(x: NDArray[Any]) -> NDArray[Any]:
    return np.empty(x.shape[:-1], x.real.dtype)


def check_matrices(op: str, x: Array) -> None:
    check_dtype(op, "x", x, LAPACK_DTYPES)
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(wrong(op, "x", f"has shape {tuple(x.shape)}", "(..., n, n)"))
