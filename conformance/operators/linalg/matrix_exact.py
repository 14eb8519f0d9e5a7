"""Textbook algorithms on batches of matrices in long double.

None takes a conjugate or an absolute value of what it returns, so each is analytic. A step of
i·h in one entry then gives h times the derivative in the imaginary part, with no cancellation.
"""

import math

import numpy as np

from opcheck.conformance.bounds.residuals import norm
from opcheck.conformance.bounds.wide import narrow, to_long_double
from opcheck.conformance.cases.spectra import adjoint
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.operators.linalg.eigh_exact import Matrices

_TAYLOR_TERMS = 18


def eliminated(a: Array) -> tuple[Array, Array]:
    """L and U in one array, by partial pivoting, and the row that each step took."""
    *batch, m, n = a.shape
    lu, every = a.reshape(math.prod(batch), m, n).copy(), np.arange(math.prod(batch))
    pivots = np.zeros((len(lu), min(m, n)), np.int64)
    for k in range(min(m, n)):
        pivots[:, k] = best = k + np.abs(lu[:, k:, k]).argmax(-1)
        lu[every, k], lu[every, best] = lu[every, best], lu[every, k]
        lu[:, k + 1 :, k] /= np.where(lu[:, k, k] == 0, 1, lu[:, k, k])[:, None]
        lu[:, k + 1 :, k + 1 :] -= lu[:, k + 1 :, k, None] * lu[:, None, k, k + 1 :]
    return lu.reshape(a.shape), pivots.reshape(*batch, min(m, n))


def determinant(a: Array) -> Array:
    lu, pivots = eliminated(a)
    signs = np.where(pivots == np.arange(a.shape[-1]), 1, -1)
    return np.asarray((np.linalg.diagonal(lu) * signs).prod(-1))


def solved(a: Array, b: Array) -> Array:
    n, batch = a.shape[-1], np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    sides = [np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b)]
    upper = eliminated(np.concatenate(sides, -1))[0]
    x = upper[..., n:].copy()
    for k in reversed(range(n)):
        x[..., k, :] /= upper[..., k, k, None]
        x[..., :k, :] -= upper[..., :k, k, None] * x[..., None, k, :]
    return x


def lower_root(a: Array) -> Array:
    """L with L·Lᵀ = a."""
    root = a.copy()
    for k in range(a.shape[-1]):
        root[..., k:, k] /= np.sqrt(root[..., k, k, None])
        root[..., k + 1 :, k + 1 :] -= root[..., k + 1 :, k, None] * root[..., None, k + 1 :, k]
    return np.tril(root)


def exponential(a: Array) -> Array:
    halvings = max(int(np.frexp(float(norm(a).max(initial=0)))[1]) + 2, 0)
    small, total = a / 2**halvings, np.zeros_like(a) + np.eye(a.shape[-1])
    for k in range(_TAYLOR_TERMS, 0, -1):
        total = np.eye(a.shape[-1]) + small @ total / k
    for _ in range(halvings):
        total = total @ total
    return np.asarray(total)


def singular_values(a: Array) -> Array:
    """uᴴ·A·v for vectors found in double precision, whose errors enter only as their squares."""
    u, _, vh = np.linalg.svd(a.astype(np.result_type(a, np.float64)), full_matrices=False)
    u, v = to_long_double(u), to_long_double(adjoint(vh))
    lengths = np.sqrt((np.abs(u) ** 2).sum(-2) * (np.abs(v) ** 2).sum(-2))
    return np.sort(np.abs((u.conj() * (to_long_double(a) @ v)).sum(-2)) / lengths)[..., ::-1]


def singular_triples(a: Array) -> tuple[Array, Array, Array]:
    """U, the values and V, from the eigenpairs of [[0, A], [Aᴴ, 0]]. Only simple values that are
    not zero have their vectors right."""
    *batch, m, n = a.shape
    doubled, count = np.zeros((*batch, m + n, m + n), a.dtype), min(m, n)
    doubled[..., m:, :m] = adjoint(a)
    matrices = Matrices(doubled, lower=True)
    values, vectors = (_as_long_double(x) for x in matrices.decomposition)
    values = (values.real * matrices.scale[:, None])[:, ::-1][:, :count].reshape(*batch, count)
    vectors = vectors[..., ::-1][..., :count].reshape(*batch, m + n, count) * np.sqrt(
        np.longdouble(2)
    )
    return vectors[..., :m, :], values, vectors[..., m:, :]


def _as_long_double(x: Array) -> Array:
    if x.dtype != object:
        return x
    head = np.array([narrow(number) for number in x.flat]).reshape(x.shape)
    tail = np.array([narrow(rest) for rest in (x - head).flat]).reshape(x.shape)
    return np.asarray(to_long_double(head) + tail)
