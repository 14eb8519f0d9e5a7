"""Solutions and inverses, judged by their residuals; and determinants."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from opcheck.conformance.bounds.residuals import norm, residual, within_norm
from opcheck.conformance.bounds.wide import to_long_double
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import Case, Dtype, Expected, Measure, Output
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.operators.linalg import matrix_exact as exact
from opcheck.conformance.specs.matrix.builder import HARD, by_residuals, matrix_operator, through
from opcheck.conformance.specs.matrix.families import Matrices

_REGULAR: dict[str, Any] = {
    "families": f"{HARD} small_pivots",
    "invalid": "not_square not_a_matrix no_inverse",
}


def _with_sides(draw: Draw, a: Array, params: Mapping[str, Any]) -> tuple[Array, Array]:
    n = a.shape[-1]
    return a, draw.values((*a.shape[:-2], *((n, 2) if params.get("left", True) else (2, n))))


def _on_the_left(case: Case, a: Array, *others: Array) -> list[Array]:
    """The system as A·X = B with matrices, and with only those entries of A that are read."""
    if "upper" in case.params:
        strict = np.triu(a, 1) if case.params["upper"] else np.tril(a, -1)
        a = strict + np.eye(a.shape[-1]) * (1 if case.params["unitriangular"] else a)
    if case.arrays[1].ndim == 1:
        return [a, *(x[..., None] for x in others)]
    return [x if case.params["left"] else x.mT for x in (a, *others)]


def _solution_measures(case: Case, *arrays: Array) -> Iterator[Measure]:
    a, b, x = _on_the_left(case, *arrays)
    dtype = case.arrays[0].dtype.name
    yield residual("solution", a @ x - b, norm(a) * norm(x), dtype, "It does not solve the system.")


def _solution(case: Case, a: Array, b: Array) -> list[Array]:
    x = exact.solved(*_on_the_left(case, a, b))
    return [x[..., 0] if case.arrays[1].ndim == 1 else x if case.params["left"] else x.mT]


def _like_the_sides(case: Case) -> list[Output]:
    a, b = case.arrays
    return [Output((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]), a.dtype.name)]


_OF_SYSTEMS: dict[str, Any] = {
    "arguments": ("A", "B"),
    "outputs": _like_the_sides,
    "reference": by_residuals(_solution_measures),
    "gradient": through(_solution, "A", "B"),
}
# No columns; and an empty batch in one argument, beside a batch of 1 or none in the other.
_EMPTY_SIDES = (
    *(((3, 3), (3, 0)), ((2, 3, 3), (2, 3, 0))),
    *(((0, 3, 3), (1, 3, 2)), ((1, 3, 3), (0, 3, 2)), ((0, 3, 3), (3, 2)), ((3, 3), (0, 3, 2))),
)
_SYSTEMS = Matrices(arrays=_with_sides, calls=[{"left": False}], empty_sides=_EMPTY_SIDES)


def other_sides(draw: Draw) -> Iterator[Case]:
    """A vector, many columns, and batches that broadcast."""
    for left, right in (((4, 4), (4,)), ((4, 4), (4, 37)), ((2, 1, 3, 3), (1, 2, 3, 2))):
        arrays = (_SYSTEMS.matrix(draw, left), draw.values(right))
        yield Case(arrays, grad=not draw.is_complex)


def _triangle(draw: Draw, a: Array, params: Mapping[str, Any]) -> tuple[Array, Array]:
    """The other triangle keeps its entries, which must not be read."""
    largest = np.maximum(np.abs(a.real), np.abs(a.imag)).max(-1, keepdims=True, initial=0)
    return _with_sides(draw, np.where(np.eye(a.shape[-1], dtype=bool), -2 * largest, a), params)


solve = matrix_operator(
    "solve",
    "The solution of A·X = B",
    _SYSTEMS,
    **_REGULAR,
    **_OF_SYSTEMS,
    params={"left": True},
    more=[other_sides],
)
solve_triangular = matrix_operator(
    "solve_triangular",
    "The solution of A·X = B, for one triangle of A",
    Matrices(
        arrays=_triangle,
        params={"upper": True},
        calls=[{"upper": False}, {"left": False}, {"unitriangular": True, "upper": False}],
        empty_sides=_EMPTY_SIDES,
    ),
    families="graded scales",
    **_OF_SYSTEMS,
    params={"left": True, "unitriangular": False},
)


def _inverse_measures(case: Case, a: Array, x: Array) -> Iterator[Measure]:
    """A stable method makes the residual small on one side, and need not on both."""
    identity, size, dtype = np.eye(a.shape[-1]), norm(a) * norm(x), case.arrays[0].dtype.name
    note = "Its product with the input is not the identity."
    sides = (residual("inverse", p - identity, size, dtype, note) for p in (a @ x, x @ a))
    yield min(sides, key=lambda measure: measure.error)


inv = matrix_operator(
    "inv",
    "The inverse",
    Matrices(),
    **_REGULAR,
    reference=by_residuals(_inverse_measures),
    gradient=through(lambda _, a: [exact.solved(a, np.eye(a.shape[-1]))]),
)


def _sizes(a: Array) -> Array:
    """The singular values, which only set the scale of a bound."""
    return to_long_double(np.linalg.svd(a.astype(np.complex128), compute_uv=False))


def _det_reference(case: Case) -> list[Expected]:
    """A change of eps·‖A‖ moves it by that times the product of all values but the least."""
    (a,), sizes = case.arrays, _sizes(case.arrays[0])
    scale = sizes.max(-1, initial=0) * sizes[..., :-1].prod(-1)
    return [within_norm("output", exact.determinant(to_long_double(a)), scale, a.shape[-1])]


def _slogdet_reference(case: Case) -> list[Expected]:
    (a,), sizes = case.arrays, _sizes(case.arrays[0])
    value, n = exact.determinant(to_long_double(a)), a.shape[-1]
    condition = sizes.max(-1, initial=0) / sizes.min(-1, initial=np.inf)
    sign = within_norm("sign", np.sign(value), condition if a.dtype.kind == "c" else 1, n)
    scale = condition + np.abs(np.log(sizes)).sum(-1) / max(n, 1)
    # Where rounding could make the matrix singular, both are free, save for a column of zeros.
    is_free = ~(condition * n * Dtype.of(a.dtype.name).eps < 0.1) & (
        np.abs(a).max(-2, initial=0) > 0
    ).all(-1)
    size = np.where(is_free & (value == 0), 1, np.abs(value))  # No bound reaches from −inf.
    found = [sign, within_norm("logarithm", np.log(size), scale, n)]
    return [
        replace(
            one,
            scale=np.where(is_free, np.inf, np.where(value == 0, 1, one.scale)),
            lenient=is_free,
        )
        for one in found
    ]


def _log_size(_: Case, a: Array) -> list[Any]:
    value = exact.determinant(a)
    return [None, np.log(value * np.sign(value.real))]


det = matrix_operator(
    "det",
    "The determinant",
    Matrices(),
    families="ill_conditioned clustered graded small_pivots singular",
    outputs=lambda case: [Output(case.arrays[0].shape[:-2], case.arrays[0].dtype.name)],
    reference=_det_reference,
    gradient=through(lambda _, a: [exact.determinant(a)]),
)
slogdet = matrix_operator(
    "slogdet",
    "The sign of the determinant, and the logarithm of its size",
    Matrices(),
    families=f"{HARD} small_pivots singular",
    outputs=lambda case: [
        Output(case.arrays[0].shape[:-2], kind(case.arrays[0].dtype.name))
        for kind in (str, lambda name: Dtype.of(name).part)
    ],
    reference=_slogdet_reference,
    gradient=through(
        _log_size,
        weights=lambda case, draw: (
            None,
            draw.cast(draw.uniform(case.arrays[0].shape[:-2], 0.5, 1)),
        ),
    ),
)
