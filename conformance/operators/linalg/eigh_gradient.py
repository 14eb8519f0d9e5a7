"""The loss whose gradient is checked, and that gradient. docs/bounds-eigh.md derives the bound.

The cotangent of eigenvalue w is p(w / max|w|), for a random quadratic p. So equal eigenvalues get
equal cotangents, and the gradient exists however they cluster. Where the eigenvalues lie apart by
construction, the loss also has the term Σ weight·|V|², which no phase of a vector changes.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from opcheck.conformance.bounds.contracts import for_residuals
from opcheck.conformance.bounds.residuals import BOUND
from opcheck.conformance.bounds.wide import difference, magnitudes, narrow
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.spectra import adjoint
from opcheck.conformance.model import Case, Dtype, Expected, Gradient, Judge, Measure
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.operators.linalg.eigh_cases import DISTINCT
from opcheck.conformance.operators.linalg.eigh_exact import Matrices, matrices_of, norm, reads_lower

_WHAT = "gradient of x"


def value_weights(case: Case, draw: Draw) -> tuple[Array]:
    """The three coefficients of p for each matrix, away from zero."""
    parts = draw.uniform((*case.arrays[0].shape[:-2], 3), -0.5, 0.5)
    return (parts + np.copysign(0.5, parts),)


def value_and_vector_weights(case: Case, draw: Draw) -> tuple[Array, Array | None]:
    (coefficients,) = value_weights(case, draw)
    return coefficients, draw.uniform(case.arrays[0].shape) if DISTINCT in case.traits else None


def cotangents(weights: tuple[Any, ...], outputs: tuple[Any, ...]) -> tuple[Any, ...]:
    w = outputs[0]
    t = w.astype(np.float64)
    t /= np.abs(t).max(-1, keepdims=True, initial=Dtype.of(w.dtype.name).tiny)
    for_values = _quadratic(weights[0], t).astype(w.dtype)
    if len(outputs) == 1:
        return (for_values,)
    v = outputs[1]
    return for_values, None if weights[1] is None else (2 * weights[1] * v).astype(v.dtype)


def _quadratic(coefficients: Array, t: Array) -> Array:
    return np.asarray(
        coefficients[..., :1] + t * (coefficients[..., 1:2] + t * coefficients[..., 2:])
    )


def exact_gradient(
    matrices: Matrices, coefficients: Array, vector_weights: Array | None, lower: bool
) -> Array:
    """V·K·Vᴴ, folded onto the triangle that is read, in wide arithmetic."""
    n, (w, v) = matrices.n, matrices.decomposition
    with matrices.arithmetic() as widen:
        largest = np.maximum(np.abs(w).max(-1), widen(matrices.tiny))
        inner = _quadratic(widen(coefficients), w / largest[:, None])[:, None] * widen(np.eye(n))
        if vector_weights is not None:
            m = adjoint(v) @ (widen(vector_weights) * v)
            gaps = (w[:, None, :] - w[:, :, None]) * widen(matrices.scale)[:, None, None]
            inner = inner + (m - adjoint(m)) / np.where(gaps == 0, 1, gaps)
        # An entry of the triangle stands for its mirror image too.
        fold = 2 * np.tri(n, k=-1) + np.eye(n)
        return np.asarray(v @ inner @ adjoint(v) * widen(fold if lower else fold.T))


def _sensitivity(matrices: Matrices, coefficients: Array, vector_weights: Array | None) -> Array:
    """How far the gradient moves when the matrix and the vectors are off by a relative 1."""
    largest = np.maximum(magnitudes(matrices.decomposition[0]).max(-1), matrices.tiny)
    constant, linear, square = np.abs(coefficients).T
    total = constant + linear + square + (linear + 2 * square) * matrices.norm / largest
    if vector_weights is not None:
        gap = matrices.gap
        size = 2 * np.abs(vector_weights).max((1, 2)) / (gap * matrices.scale)
        total = total + size * (1 + matrices.norm / gap)
    return np.asarray(2 * total)


def has_distinct_eigenvalues(matrices: Matrices) -> Array:
    """Whether no kernel within the forward bound could find two eigenvalues equal."""
    return np.asarray(matrices.gap > 2 * BOUND.standard * matrices.unit)


def reference(case: Case, weights: tuple[Any, ...]) -> Judge:
    if case.arrays[0].size == 0:
        return lambda _gradient: ()
    matrices = matrices_of(case)
    coefficients, vector_weights = weights[0].reshape(-1, 3), None
    defined = matrices.finite
    if len(weights) > 1 and weights[1] is not None:
        vector_weights = weights[1].reshape(matrices.a.shape)
        # Shrinking a case can make its eigenvalues meet, and then any answer is right.
        defined = defined & has_distinct_eigenvalues(matrices)
    exact = exact_gradient(matrices, coefficients, vector_weights, reads_lower(case))
    unit = matrices.n * matrices.limits.eps * _sensitivity(matrices, coefficients, vector_weights)

    def judge(gradient: Array) -> Iterator[Measure]:
        got = gradient.reshape(matrices.a.shape)
        for position in np.flatnonzero(matrices.has_nan & ~np.isnan(got).any((1, 2))):
            index = matrices.index(position, 0, 0)
            yield Measure(
                _WHAT, math.inf, BOUND, index=index, got=got[position, 0, 0], exact=math.nan
            )
        distance = difference(got, exact)
        errors = np.where(defined, norm(distance) / unit, 0)
        worst = int(errors.argmax())
        row, column = map(int, np.unravel_index(distance[worst].argmax(), distance.shape[1:]))
        mirrored = np.abs(got[worst] - adjoint(got[worst])).max() < distance[worst].max() / 100
        yield Measure(
            _WHAT,
            errors[worst],
            for_residuals(BOUND, matrices.n, got.dtype.name),
            index=matrices.index(worst, row, column),
            got=got[worst, row, column],
            exact=narrow(exact[worst, row, column]),
            note="It is symmetric, but only one triangle is read."
            if mirrored and row != column
            else "",
        )

    return judge


def _second_weights(outputs: int, case: Case, draw: Draw) -> tuple[Any, ...]:
    """The eigenvalues alone are weighted. A Hermitian direction means one thing to all backends."""
    half = draw.values(case.arrays[0].shape, 0.5)
    return *value_weights(case, draw), *[None] * (outputs - 1), half + adjoint(half)


def second(case: Case, weights: tuple[Any, ...]) -> list[Expected] | None:
    """Along D the gradient V·diag(c)·Vᴴ changes by V·(F ∘ VᴴDV)·Vᴴ, with F = Δc/Δw."""
    (x,), matrices = case.arrays, matrices_of(case)
    is_moderate = (abs(np.log2(matrices.scale)) < 16).all()
    if DISTINCT not in case.traits or not (is_moderate and matrices.finite.all()):
        return None
    if not has_distinct_eigenvalues(matrices).all():
        return None
    n, (w, v), coefficients = matrices.n, matrices.decomposition, weights[0].reshape(-1, 3)
    with matrices.arithmetic() as widen:
        c = _quadratic(widen(coefficients), w / np.abs(w).max(-1)[:, None])
        gaps = (w[:, None, :] - w[:, :, None]) * widen(matrices.scale)[:, None, None]
        slopes = (c[:, None, :] - c[:, :, None]) / np.where(gaps == 0, 1, gaps)
        inner = slopes * (adjoint(v) @ widen(weights[-1].reshape(matrices.a.shape)) @ v)
        fold = 2 * np.tri(n, k=-1) + np.eye(n)
        exact = v @ inner @ adjoint(v) * widen(fold if reads_lower(case) else fold.T)
    # The cotangents' rounding is divided by a gap, and the vectors' error by another.
    gap = matrices.gap * matrices.scale
    size = _sensitivity(matrices, coefficients, None) / gap * (1 + matrices.norm / matrices.gap)
    allowed = BOUND.tight * n * matrices.limits.eps * size[:, None, None] * np.ones((n, n))
    return [
        Expected.within("second derivative of x", exact.reshape(x.shape), allowed.reshape(x.shape))
    ]


_gradient = partial(Gradient, reference=reference, cotangents=cotangents, second=second)
OF_VALUES = _gradient(weights=value_weights, second_weights=partial(_second_weights, 1))
OF_BOTH = _gradient(weights=value_and_vector_weights, second_weights=partial(_second_weights, 2))
