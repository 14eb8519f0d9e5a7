"""qr, cholesky, lu_factor and svd. Their factors are judged by what they multiply to."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opcheck.conformance.bounds.compare import compare
from opcheck.conformance.bounds.residuals import holds, norm, orthonormal, residual, within_norm
from opcheck.conformance.bounds.wide import to_long_double
from opcheck.conformance.cases.spectra import adjoint
from opcheck.conformance.model import Case, Dtype, Expected, Gradient, Judge, Measure, Output
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.operators.linalg import matrix_exact as exact
from opcheck.conformance.specs.matrix.builder import (
    HARD,
    by_residuals,
    expected_gradients,
    matrix_operator,
    through,
)
from opcheck.conformance.specs.matrix.families import Matrices

_OBLONG = ((2, 5, 3), (2, 3, 5), (4, 1), (1, 4), (40, 17))
_OF_ANY_MATRIX: dict[str, Any] = {
    "families": f"{HARD} small_pivots singular",
    "invalid": "not_a_matrix",
}


def _rebuilt(case: Case, a: Array, product: Array, formula: str) -> Measure:
    dtype = case.arrays[0].dtype.name
    return residual("factors", a - product, norm(a), dtype, f"{formula} is not the input.")


def _qr_outputs(case: Case) -> list[Output]:
    *batch, m, n = case.arrays[0].shape
    k, dtype = m if case.params["mode"] == "complete" else min(m, n), case.arrays[0].dtype.name
    return [Output((*batch, m, k), dtype), Output((*batch, k, n), dtype)]


def _qr_measures(case: Case, a: Array, q: Array, r: Array) -> Iterator[Measure]:
    yield holds("R", np.tril(r, -1) == 0, "R is not upper triangular.")
    yield orthonormal("Q", q, case.arrays[0].dtype.name)
    yield _rebuilt(case, a, q @ r, "Q·R")


def _positive_qr(_: Case, a: Array) -> tuple[Array, Array]:
    """The one whose R has a positive diagonal."""
    leading = a[..., : min(a.shape[-2:])]
    q = exact.solved(exact.lower_root(leading.mT @ leading), leading.mT).mT
    return q, q.mT @ a


def _as_if_positive(weights: tuple[Any, ...], outputs: tuple[Any, ...]) -> tuple[Any, ...]:
    signs = np.sign(np.linalg.diagonal(outputs[1]))
    return weights[0] * signs[..., None, :], weights[1] * signs[..., None]


qr = matrix_operator(
    "qr",
    "Orthonormal columns times an upper triangle",
    Matrices(
        oblong=_OBLONG,
        calls=[{"mode": "complete"}],
        has_gradient=lambda shape, params: not params or shape[-2] <= shape[-1],
    ),
    **_OF_ANY_MATRIX,
    params={"mode": "reduced"},
    outputs=_qr_outputs,
    reference=by_residuals(_qr_measures),
    gradient=through(_positive_qr, cotangents=_as_if_positive),
)


def _cholesky_measures(case: Case, a: Array, factor: Array) -> Iterator[Measure]:
    lower = adjoint(factor) if case.params["upper"] else factor
    diagonal = np.linalg.diagonal(lower)
    yield holds("triangle", np.triu(lower, 1) == 0, "The other triangle is not zero.")
    yield holds("diagonal", (diagonal.real > 0) & (diagonal.imag == 0), "It is not positive.")
    yield _rebuilt(case, a, lower @ adjoint(lower), "L·Lᴴ")


def _root(case: Case, a: Array) -> list[Array]:
    lower = exact.lower_root((a + a.mT) / 2)
    return [lower.mT if case.params["upper"] else lower]


def _cholesky_gradient(case: Case, weights: tuple[Any, ...]) -> Judge:
    """The input is symmetric, so only the symmetric part of its gradient is defined."""
    expected: Any = through(_root).reference(case, weights)
    return lambda gradient: compare(expected[0], (gradient + gradient.mT) / 2)


cholesky = matrix_operator(
    "cholesky",
    "The triangular root of a positive definite matrix",
    Matrices(definite=True, calls=[{"upper": True}]),
    families=HARD,
    invalid="not_square not_a_matrix no_inverse",
    params={"upper": False},
    reference=by_residuals(_cholesky_measures),
    gradient=Gradient(reference=_cholesky_gradient),
)


def _lu_outputs(case: Case) -> list[Output]:
    (a,) = case.arrays
    return [Output(a.shape, a.dtype.name), Output((*a.shape[:-2], min(a.shape[-2:])), "int32")]


def _lu_measures(case: Case, a: Array, lu: Array, pivots: Array) -> Iterator[Measure]:
    m, k = a.shape[-2], min(a.shape[-2:])
    is_in_range = (pivots > np.arange(k)) & (pivots <= m)
    yield holds("pivots", is_in_range, "Step i takes a row from i to the last, counted from 1.")
    if not is_in_range.all():
        return
    exchanged = a.copy()
    for *matrix, step in np.ndindex(pivots.shape):
        rows = [step, pivots[*matrix, step] - 1]
        exchanged[*matrix][rows] = exchanged[*matrix][rows[::-1]]
    lower = np.tril(lu, -1)[..., :k] + np.eye(m, k)
    # LAPACK picks a complex pivot by |re| + |im|, which allows √2.
    most = 1.42 if a.dtype.kind == "c" else 1.001
    yield holds("L", np.abs(lower) <= most, "It exceeds 1, so the pivot was not the largest entry.")
    yield _rebuilt(case, exchanged, lower @ np.triu(lu)[..., :k, :], "P·L·U")


lu_factor = matrix_operator(
    "lu_factor",
    "Elimination with partial pivoting: L and U in one matrix, and the pivots",
    Matrices(oblong=_OBLONG, may_refuse_singular=True),
    **_OF_ANY_MATRIX,
    outputs=_lu_outputs,
    reference=by_residuals(_lu_measures),
    gradient=through(lambda _, a: exact.eliminated(a)),
)


def _svd_outputs(case: Case) -> list[Output]:
    *batch, m, n = case.arrays[0].shape
    dtype, k = case.arrays[0].dtype.name, min(m, n)
    left, right = (m, n) if case.params.get("full_matrices") else (k, k)
    values = Output((*batch, k), Dtype.of(dtype).part)
    return [Output((*batch, m, left), dtype), values, Output((*batch, right, n), dtype)]


def _singular_values(case: Case) -> Expected:
    (a,) = case.arrays
    values = exact.singular_values(a)
    return within_norm("singular values", values, values[..., :1], max(a.shape[-2:]))


def _values_measures(case: Case, a: Array, values: Array) -> Iterator[Measure]:
    descends = np.diff(values, append=0) <= 0
    yield holds("order of singular values", descends, "They must descend, and not be negative.")
    yield from compare(
        _singular_values(case), values.astype(Dtype.of(case.arrays[0].dtype.name).part)
    )


def _svd_measures(case: Case, a: Array, u: Array, values: Array, vh: Array) -> Iterator[Measure]:
    k, dtype = values.shape[-1], case.arrays[0].dtype.name
    yield from _values_measures(case, a, values)
    yield orthonormal("U", u, dtype)
    yield orthonormal("Vh", adjoint(vh), dtype)
    yield _rebuilt(case, a, u[..., :k] * values[..., None, :] @ vh[..., :k, :], "U·diag(S)·Vh")


def _bases_alone(case: Case, _: Array, u: Array, __: Array, vh: Array) -> Iterator[Measure]:
    """A matrix of 3 rows and no columns still has a full U."""
    for what, basis in (("U", u), ("Vh", vh)):
        if basis.size:
            yield orthonormal(what, basis, case.arrays[0].dtype.name)


def _whatever_the_signs(weights: Sequence[Any], outputs: Sequence[Any]) -> tuple[Any, ...]:
    """The cotangents of Σ (a·u)(b·v) + w·s over the triples, which -u and -v leave the same."""
    (a, w, b), (u, _, vh) = weights, outputs
    return a * (b * vh).sum(-1)[..., None, :], w, b * (a * u).sum(-2)[..., None]


def _svd_gradient(case: Case, weights: tuple[Any, ...]) -> list[Expected]:
    u, s, v = exact.singular_triples(case.arrays[0])
    wide = [to_long_double(w) for w in weights]
    if len(weights) == 1:
        return expected_gradients(case, [u * wide[0][..., None, :] @ v.mT], ["A"])
    of_u, of_s, of_vh = _whatever_the_signs(wide, (u, s, v.mT))
    columns, rows, diagonal = s[..., None, :], s[..., None], np.eye(s.shape[-1])
    gaps = np.where(diagonal, np.inf, columns**2 - rows**2)
    turn_u, turn_v = u.mT @ of_u, v.mT @ of_vh.mT
    inner = ((turn_u - turn_u.mT) * columns + rows * (turn_v - turn_v.mT)) / gaps
    gradient = u @ (inner + diagonal * of_s[..., None]) @ v.mT
    # What lies outside the spans of U and V, for a matrix that is not square.
    gradient += (of_u - u @ turn_u) / columns @ v.mT + u @ ((of_vh - (v @ turn_v).mT) / rows)
    (expected,) = expected_gradients(case, [gradient], ["A"])
    return [replace(expected, scale=expected.scale * s.shape[-1])]  # The gaps are 1/order.


svd = matrix_operator(
    "svd",
    "The singular value decomposition",
    Matrices(
        oblong=_OBLONG,
        calls=[{"full_matrices": False}],
        has_gradient=lambda shape, params: bool(params),
    ),
    **_OF_ANY_MATRIX,
    params={"full_matrices": True},
    outputs=_svd_outputs,
    reference=by_residuals(_svd_measures, _bases_alone),
    gradient=Gradient(reference=_svd_gradient, cotangents=_whatever_the_signs),
)
svdvals = matrix_operator(
    "svdvals",
    "The singular values",
    Matrices(oblong=_OBLONG),
    **_OF_ANY_MATRIX,
    outputs=lambda case: _svd_outputs(case)[1:2],
    reference=by_residuals(_values_measures),
    gradient=Gradient(reference=_svd_gradient),
)
