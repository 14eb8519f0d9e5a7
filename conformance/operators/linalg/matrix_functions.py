"""matrix_exp and householder_product: matrices that are unique, judged against their norms."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from opcheck.conformance.bounds.residuals import norm, within_norm
from opcheck.conformance.bounds.wide import to_long_double
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.spectra import adjoint
from opcheck.conformance.model import Case, Expected
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.operators.linalg.matrix_exact import exponential
from opcheck.conformance.specs.matrix.builder import matrix_operator, through
from opcheck.conformance.specs.matrix.families import Matrices

_SQUARE = Matrices()


def _exp_reference(case: Case) -> list[Expected]:
    """A change E moves exp(A) by at most ‖E‖·exp(μ), with μ the top eigenvalue of (A + Aᴴ)/2."""
    (a,) = case.arrays
    wide = a.astype(np.complex128)
    growth = np.exp(np.linalg.eigvalsh((wide + adjoint(wide)) / 2).max(-1, initial=-np.inf))
    size = np.linalg.svd(wide, compute_uv=False).max(-1, initial=1)
    scale = (growth * size)[..., None, None]
    return [within_norm("output", exponential(to_long_double(a)), scale, a.shape[-1] ** 0.5)]


def norms(draw: Draw) -> Iterator[Case]:
    """Kernels choose a polynomial by the norm, and some another way for a batch."""
    for exponent in (-30, -20, *range(-12, 5)):
        for shape in ((3, 3), (3, 4, 4)):
            yield _SQUARE.case(draw, _SQUARE.matrix(draw, shape) * 2.0**exponent)


def structured(draw: Draw) -> Iterator[Case]:
    """Zero, a fast rotation, a steep decay, a nilpotent matrix, and a batch of unlike norms."""
    a = _SQUARE.matrix(draw, (3, 4, 4))
    unlike = a * np.array([2.0**-12, 1, 8])[:, None, None]
    for matrix in (0 * a, 32 * (a - adjoint(a)), a - 16 * np.eye(4), 4 * np.triu(a, 1), unlike):
        yield _SQUARE.case(draw, matrix)


matrix_exp = matrix_operator(
    "matrix_exp",
    "The exponential of a matrix",
    _SQUARE,
    families="",
    reference=_exp_reference,
    gradient=through(lambda _, a: [exponential(a)]),
    more=[norms, structured],
)


def _vectors(a: Array) -> Array:
    return np.asarray(np.tril(a, -1) + np.eye(*a.shape[-2:]))


def _with_taus(draw: Draw, a: Array, _: Mapping[str, Any]) -> tuple[Array, Array]:
    """Those that make reflections, as geqrf's do."""
    squares = _vectors(a).real ** 2 + _vectors(a).imag ** 2
    return a, draw.cast(2 / np.add.accumulate(squares, -2)[..., -1, :] if a.size else a.sum(-2))


def _reflected(case: Case, a: Array, tau: Array) -> list[Array]:
    v, q = _vectors(a), np.zeros_like(a) + np.eye(*a.shape[-2:])
    rows = adjoint(v) if case.arrays[0].dtype.kind == "c" else v.mT
    for k in reversed(range(tau.shape[-1])):
        q = q - tau[..., k, None, None] * v[..., k, None] * (rows[..., None, k, :] @ q)
    return [q]


def _product_reference(case: Case) -> list[Expected]:
    (q,) = _reflected(case, *map(to_long_double, case.arrays))
    scale = np.maximum(norm(q) / max(q.shape[-2], 1) ** 0.5, 1)[..., None, None]
    return [within_norm("output", q, scale, q.shape[-2] ** 0.5)]


def other_taus(draw: Draw) -> Iterator[Case]:
    """Fewer than there are columns, none that reflects, and zeros."""
    a = _SQUARE.matrix(draw, (3, 4, 4))
    for tau in (_with_taus(draw, a, {})[1][:, :2].copy(), draw.values((3, 4), 0.25), 0 * a[:, 0]):
        yield Case((a, tau), grad=not draw.is_complex)


householder_product = matrix_operator(
    "householder_product",
    "The first columns of a product of Householder reflections",
    Matrices(arrays=_with_taus, oblong=((2, 5, 3), (4, 1), (40, 17)), empty_sides=[((3, 2), (0,))]),
    families="",
    invalid="not_a_matrix",
    arguments=("A", "tau"),
    reference=_product_reference,
    gradient=through(_reflected, "A", "tau"),
    more=[other_taus],
)
