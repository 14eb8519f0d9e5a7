"""Eigenvalues and eigenvectors of real symmetric and complex Hermitian matrices."""

from opcheck.kernels_native.common.arguments import Array, is_tensor, library_of, readable, wrong
from opcheck.kernels_native.eigh import cpu
from opcheck.kernels_native.eigh.cpu import check_matrices


def eigh(x: Array, *, UPLO: str = "L") -> tuple[Array, Array]:
    """The eigenvalues `w` (..., n), ascending, and eigenvectors `v` (..., n, n) of `x` (..., n, n).

    Only the lower ("L") or upper ("U") triangle is read, and only the real part of the diagonal.
    The vectors are the columns of `v`, each with an arbitrary sign or phase.

    Raises `numpy.linalg.LinAlgError`, naming the batch index, if that triangle is not finite.
    """
    lower = _is_lower("eigh", UPLO)
    if is_tensor(x):
        from opcheck.kernels_native.eigh import torch_ops

        values, vectors = torch_ops.eigh(x, lower)
        return values, vectors
    library = library_of("eigh", x=x)
    check_matrices("eigh", x)
    if library == "paddle":
        from opcheck.kernels_native.common import paddle_tensors

        values, vectors = paddle_tensors.apply(
            "eigh",
            lambda x: cpu.eigh(x, lower),
            lambda w, v, grad_w, grad_v: [cpu.backward(w, v, grad_w, grad_v, lower)],
            x,
            saves_outputs=True,
        )
        return values, vectors
    return cpu.eigh(readable(x), lower)


def eigvalsh(x: Array, *, UPLO: str = "L") -> Array:
    """The eigenvalues that `eigh` gives, without the cost of the vectors."""
    lower = _is_lower("eigvalsh", UPLO)
    if is_tensor(x):
        from opcheck.kernels_native.eigh import torch_ops

        return torch_ops.eigvalsh(x, lower)
    library = library_of("eigvalsh", x=x)
    check_matrices("eigvalsh", x)
    if library == "paddle":
        from opcheck.kernels_native.common import paddle_tensors

        return paddle_tensors.apply(
            "eigvalsh",
            lambda x: [cpu.eigvalsh(x, lower)],
            lambda x, grad_w: [cpu.backward(*cpu.eigh(x, lower), grad_w, None, lower)],
            x,
        )[0]
    return cpu.eigvalsh(readable(x), lower)


def _is_lower(op: str, uplo: object) -> bool:
    if not isinstance(uplo, str):
        raise TypeError(wrong(op, "UPLO", f"has type {type(uplo).__name__}", "'L' or 'U'"))
    # NumPy and torch take either case.
    if uplo not in ("L", "U", "l", "u"):
        raise ValueError(wrong(op, "UPLO", f"is {uplo!r}", "'L' or 'U'"))
    return uplo in ("L", "l")
