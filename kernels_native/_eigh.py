"""Eigenvalues and eigenvectors of real symmetric and complex Hermitian matrices."""

from opcheck.kernels_native import _eigh_cpu
from opcheck.kernels_native._arguments import (
    LAPACK_DTYPES,
    Array,
    are_tensors,
    check_dtype,
    readable,
    wrong,
)

__all__ = ["eigh", "eigvalsh"]


def eigh(x: Array, *, UPLO: str = "L") -> tuple[Array, Array]:
    """The eigenvalues `w` (..., n), ascending, and eigenvectors `v` (..., n, n) of `x` (..., n, n).

    Only the lower ("L") or upper ("U") triangle is read, and only the real part of the diagonal.
    The vectors are the columns of `v`, each with an arbitrary sign or phase.

    Raises `numpy.linalg.LinAlgError`, naming the batch index, if that triangle is not finite.
    """
    tensor, lower = are_tensors("eigh", x=x), _check("eigh", x, UPLO)
    if tensor:
        from opcheck.kernels_native import _eigh_torch

        return _eigh_torch.eigh(x, lower)
    return _eigh_cpu.eigh(readable(x), lower)


def eigvalsh(x: Array, *, UPLO: str = "L") -> Array:
    """The eigenvalues that `eigh` gives, without the cost of the vectors."""
    tensor, lower = are_tensors("eigvalsh", x=x), _check("eigvalsh", x, UPLO)
    if tensor:
        from opcheck.kernels_native import _eigh_torch

        return _eigh_torch.eigvalsh(x, lower)
    return _eigh_cpu.eigvalsh(readable(x), lower)


def check_matrices(op: str, x: Array) -> None:
    check_dtype(op, "x", x, LAPACK_DTYPES)
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(wrong(op, "x", f"has shape {tuple(x.shape)}", "(..., n, n)"))


def _check(op: str, x: Array, uplo: object) -> bool:
    """Refuse wrong arguments, and say whether the lower triangle is the one to read."""
    check_matrices(op, x)
    if not isinstance(uplo, str):
        raise TypeError(wrong(op, "UPLO", f"has type {type(uplo).__name__}", "'L' or 'U'"))
    # NumPy and torch take either case.
    if uplo not in ("L", "U", "l", "u"):
        raise ValueError(wrong(op, "UPLO", f"is {uplo!r}", "'L' or 'U'"))
    return uplo in ("L", "l")
