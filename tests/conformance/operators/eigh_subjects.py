"""NumPy implementations of eigh: some correct, some with a bug that a casual test would miss."""

import numpy as np
import scipy.linalg


def _hermitian(x, uplo):
    if x.ndim < 2 or x.shape[-1] != x.shape[-2] or uplo not in ("L", "U"):
        raise ValueError("expected square matrices, and UPLO 'L' or 'U'")
    below = np.tri(x.shape[-1], dtype=bool)
    a = np.where(below if uplo == "L" else below.T, x, x.conj().mT)
    if not np.isfinite(a).all():
        raise np.linalg.LinAlgError("the matrix is not finite")
    return a


def _each(solve, a):
    w, v = np.empty(a.shape[:-1], a.real.dtype), np.empty(a.shape, a.dtype)
    for index in np.ndindex(a.shape[:-2]) if a.size else ():
        w[index], v[index] = solve(a[index])
    return w, v


def correct(x, *, UPLO="L"):
    return np.linalg.eigh(_hermitian(x, UPLO))


def correct_by_qr_with_other_phases(x, *, UPLO="L"):
    w, v = _each(lambda a: scipy.linalg.eigh(a, lower=False, driver="ev"), _hermitian(x, UPLO))
    return w, v * np.resize([-1, 1j if v.dtype.kind == "c" else 1], w.shape[-1]).astype(v.dtype)


def correct_with_nan_for_nan(x, *, UPLO="L"):
    def solve(a):
        try:
            w, v = np.linalg.eigh(-_hermitian(a, UPLO))
        except np.linalg.LinAlgError:
            return np.nan, np.nan
        return -w[::-1], v[:, ::-1]

    _hermitian(np.zeros_like(x), UPLO)
    return _each(solve, x)


def averages_the_triangles(x, *, UPLO="L"):
    _hermitian(x, UPLO)
    return correct(x / 2 + x.conj().mT / 2)


def masks_by_multiplying(x, *, UPLO="L"):
    _hermitian(x, UPLO)
    mask = np.tri(x.shape[-1], k=-1, dtype=x.dtype)
    strict = x * (mask if UPLO == "L" else mask.T)
    return correct(strict + strict.conj().mT + x * np.eye(x.shape[-1], dtype=x.dtype))


def forgets_to_conjugate_the_upper_triangle(x, *, UPLO="L"):
    return correct(x.mT) if UPLO == "U" else correct(x, UPLO=UPLO)


def takes_any_other_letter_for_upper(x, *, UPLO="L"):
    return correct(x, UPLO="L" if UPLO == "L" else "U")


def leaves_diagonal_matrices_unsorted(x, *, UPLO="L"):
    def solve(a):
        is_diagonal = not np.tril(a, -1).any()
        return (a.diagonal().real, np.eye(len(a))) if is_diagonal else np.linalg.eigh(a)

    return _each(solve, _hermitian(x, UPLO))


def has_an_absolute_tolerance(x, *, UPLO="L"):
    a = _hermitian(x, UPLO)
    return correct(np.where(np.abs(a) < 1e-20, 0, a))


def drops_entries_below_the_root_of_eps(x, *, UPLO="L"):
    a = _hermitian(x, UPLO)
    largest = np.abs(a).max((-1, -2), keepdims=True, initial=0)
    return correct(np.where(np.abs(a) < np.finfo(a.dtype).eps ** 0.5 * largest, 0, a))


def scales_by_the_whole_batch(x, *, UPLO="L"):
    a = _hermitian(x, UPLO)
    scale = np.abs(a).max(initial=1)
    w, v = correct(a / scale)
    return w * scale, v


def symmetrises_what_is_symmetric(x, *, UPLO="L"):
    a = _hermitian(x, UPLO)
    return correct((a + a.conj().mT) / 2)


def finds_each_vector_alone_at_order_3(x, *, UPLO="L"):
    a = _hermitian(x, UPLO)
    w, v = np.linalg.eigh(a)
    if a.shape[-1] == 3:
        # Nothing keeps the vectors of a cluster orthogonal.
        shifted = a[..., None, :, :] / 2 - w[..., None, None] / 2 * np.eye(3, dtype=a.dtype)
        v = np.linalg.svd(shifted)[2][..., -1, :].conj().mT
    return w, v


def skips_the_tail_of_a_long_batch(x, *, UPLO="L"):
    w, v = correct(x, UPLO=UPLO)
    if x.ndim == 3 and len(x) > 16:
        w[len(x) // 16 * 16 :] = 0
    return w, v


def ignores_strides(x, *, UPLO="L"):
    _hermitian(x, UPLO)
    return correct(x.ravel("K").reshape(x.shape), UPLO=UPLO)


def turns_nan_into_numbers(x, *, UPLO="L"):
    return correct(np.nan_to_num(x, posinf=np.inf, neginf=-np.inf), UPLO=UPLO)
