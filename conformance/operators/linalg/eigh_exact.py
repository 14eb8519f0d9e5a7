"""The exact eigendecomposition of the Hermitian matrices that an input stands for."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cached_property, lru_cache
from typing import SupportsInt

import mpmath
import numpy as np

from opcheck.conformance.bounds.wide import Widen, magnitudes, wide_arithmetic
from opcheck.conformance.cases.spectra import adjoint, hermitian
from opcheck.conformance.model import Case, Dtype
from opcheck.conformance.model.arrays.entries import Array

_MAX_SWEEPS = 100


def reads_lower(case: Case) -> bool:
    return case.params["UPLO"] in ("L", "l")


def norm(sizes: Array) -> Array:
    """The 1-norm of each matrix, from the absolute values of its entries."""
    return np.asarray(sizes.sum(-2).max(-1))


class Matrices:
    """A case's matrices as one flat batch, each divided by a power of two near its largest entry.

    Every measure is a ratio to a norm, so the scaling changes none, and nothing overflows.
    A matrix that is not finite is replaced by zeros.
    """

    def __init__(self, x: Array, lower: bool) -> None:
        self.batch, self.n = x.shape[:-2], x.shape[-1]
        self.limits = Dtype.of(x.dtype.name)
        a = hermitian(x, lower).reshape(-1, self.n, self.n).astype(np.result_type(x, np.float64))
        self.has_nan = np.isnan(a).any((1, 2))
        self.finite = np.isfinite(a).all((1, 2))
        a[~self.finite] = 0
        largest = np.maximum(np.abs(a.real), np.abs(a.imag)).max((1, 2), initial=self.limits.tiny)
        self.scale = np.ldexp(1.0, np.frexp(largest)[1] - 1)
        self.a = a * (1 / self.scale)[:, None, None]
        self.tiny = self.limits.tiny / self.scale
        self.norm = np.maximum(norm(np.abs(self.a)), self.tiny)

    @property
    def unit(self) -> Array:
        """n·‖A‖₁·eps, the size of a backward error of 1."""
        return np.asarray(self.n * self.limits.eps * self.norm)

    def arithmetic(self) -> AbstractContextManager[Widen]:
        return wide_arithmetic(4 * self.a.size * self.n)

    @cached_property
    def decomposition(self) -> tuple[Array, Array]:
        """Ascending eigenvalues and their vectors, in wide arithmetic."""
        with self.arithmetic() as widen:
            a = widen(self.a)
            return by_mpmath(a) if a.dtype == object else by_jacobi(a)

    @property
    def gap(self) -> Array:
        """The least distance between two eigenvalues of each matrix."""
        with self.arithmetic():
            return np.asarray(magnitudes(np.diff(self.decomposition[0])).min(-1, initial=math.inf))

    def index(self, position: SupportsInt, *within: SupportsInt) -> tuple[int, ...]:
        """An index into an output, from a position in the flat batch."""
        return (*map(int, np.unravel_index(int(position), self.batch)), *map(int, within))


def matrices_of(case: Case) -> Matrices:
    (x,) = case.arrays
    return _cached(x.tobytes(), x.dtype.name, x.shape, reads_lower(case))


@lru_cache(maxsize=1)  # The forward and gradient checks of a case share one decomposition.
def _cached(data: bytes, dtype: str, shape: tuple[int, ...], lower: bool) -> Matrices:
    return Matrices(np.frombuffer(data, dtype).reshape(shape), lower)


def by_mpmath(a: Array) -> tuple[Array, Array]:
    values, vectors = np.empty(a.shape[:-1], object), np.empty(a.shape, object)
    for position, matrix in enumerate(a):
        w, v = mpmath.eigh(mpmath.matrix(matrix.tolist()))
        values[position], vectors[position] = list(w), v.tolist()
    return values, vectors


def by_jacobi(a: Array) -> tuple[Array, Array]:
    """Jacobi's method in the dtype of `a`, for matrices whose largest entry is about 1."""
    n, eps = a.shape[-1], np.finfo(a.dtype).eps
    negligible = eps / 4 * np.abs(a).max((1, 2))[:, None]
    # Rotating the rows of [A | I] builds the adjoint of V beside A.
    rows = np.concatenate([a, np.broadcast_to(np.eye(n), a.shape)], axis=-1)
    a = rows[..., :n]
    for _ in range(_MAX_SWEEPS):
        settled = True
        for p, q in _disjoint_pairs(n):
            entry = a[:, p, q]
            size = np.abs(entry)
            needed = size > negligible
            if not needed.any():
                continue
            settled = False
            half_gap = (a[:, q, q] - a[:, p, p]).real / 2
            pivot = half_gap + np.copysign(np.sqrt(half_gap**2 + size**2), half_gap)
            tangent = np.where(needed, entry / np.where(needed, pivot, 1), 0)[..., None]
            cosine = 1 / np.sqrt(1 + np.abs(tangent) ** 2)
            sine = tangent * cosine
            _rotate_rows(rows, p, q, cosine, sine)
            _rotate_rows(a.swapaxes(-1, -2), p, q, cosine, np.conj(sine))
            a[:, p, q] = a[:, q, p] = 0
        if settled:
            values = np.diagonal(a, axis1=1, axis2=2).real
            order = np.argsort(values)
            ordered = np.take_along_axis(rows[..., n:], order[..., None], axis=1)
            return np.take_along_axis(values, order, axis=1), adjoint(ordered)
    raise ArithmeticError(f"Jacobi's method did not settle in {_MAX_SWEEPS} sweeps")


def _disjoint_pairs(n: int) -> Iterator[tuple[Array, Array]]:
    """Every pair of rows once, in rounds that use no row twice."""
    rows = np.arange(n)
    for total in range(n):
        partners = (total - rows) % n
        yield rows[rows < partners], partners[rows < partners]


def _rotate_rows(matrices: Array, p: Array, q: Array, cosine: Array, sine: Array) -> None:
    first, second = matrices[:, p], matrices[:, q]
    matrices[:, p] = cosine * first - sine * second
    matrices[:, q] = cosine * second + np.conj(sine) * first
