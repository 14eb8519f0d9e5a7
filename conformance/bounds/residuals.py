"""The error model of factorisations and solvers: residuals, in the units of LAPACK's own tests."""

import math
from typing import Any

import numpy as np

from opcheck.conformance.bounds.contracts import for_residuals
from opcheck.conformance.model import Bound, Dtype, Expected, Measure
from opcheck.conformance.model.arrays.entries import Array

BOUND = Bound(standard=60, tight=10)


def norm(a: Array) -> Array:
    """The 1-norm of each matrix."""
    return np.asarray(np.abs(a).sum(-2).max(-1, initial=0))


def residual(what: str, gap: Array, size: Array | float, dtype: str, note: str) -> Measure:
    """The worst matrix's ‖gap‖₁ in units of order·size·eps, as LAPACK's own tests count it."""
    facts = Dtype.of(dtype)
    errors = norm(gap) / (max(gap.shape[-2:]) * np.maximum(size, facts.tiny) * facts.eps)
    errors = np.where(np.isnan(errors), np.inf, errors)
    worst = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
    bound = for_residuals(BOUND, max(gap.shape[-2:]), dtype)
    return Measure(what, float(errors[worst]), bound, index=worst, note=note)


def orthonormal(what: str, columns: Array, dtype: str) -> Measure:
    gap = columns.conj().mT @ columns - np.eye(columns.shape[-1])
    size = columns.shape[-2] / columns.shape[-1]
    return residual(
        f"orthogonality of {what}", gap, size, dtype, "Its vectors are not orthonormal."
    )


def holds(what: str, is_right: Array, note: str) -> Measure:
    """A property of each entry that has no tolerance."""
    if is_right.all():
        return Measure(what, 0.0, BOUND)
    first = tuple(map(int, np.argwhere(~is_right)[0]))
    return Measure(what, math.inf, BOUND, index=first, note=note)


def within_norm(what: str, exact: Array, scale: Any, order: float, **options: Any) -> Expected:
    """Each entry may be off by a multiple of order·scale·eps."""
    standard, tight = (bound * max(order, 1) for bound in (BOUND.standard, BOUND.tight))
    return Expected(what, exact, scale=scale, standard=standard, tight=tight, **options)
