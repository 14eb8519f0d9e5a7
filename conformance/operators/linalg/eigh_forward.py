"""Measures eigenvalues and eigenvectors. docs/bounds-eigh.md derives the bounds."""

import math
from collections.abc import Iterator

import numpy as np

from opcheck.conformance.bounds.contracts import for_residuals
from opcheck.conformance.bounds.residuals import BOUND
from opcheck.conformance.bounds.wide import difference, narrow
from opcheck.conformance.cases.spectra import adjoint
from opcheck.conformance.model import Bound, Case, Judge, Measure
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.operators.linalg.eigh_exact import Matrices, matrices_of, norm

EXACT = Bound(standard=0, tight=0)


def reference(case: Case) -> Judge:
    if case.arrays[0].size == 0:
        return lambda *_outputs: ()
    matrices = matrices_of(case)

    def judge(w: Array, v: Array | None = None) -> Iterator[Measure]:
        w = w.reshape(-1, matrices.n).astype(np.float64)
        yield from _not_finite(matrices, w)
        yield from _eigenvalues(matrices, w)
        # Eigenvalues that are not numbers have failed already, and would fail the rest too.
        usable = matrices.finite & np.isfinite(w).all(-1)
        if v is not None and usable.any():
            yield from _eigenvectors(matrices, w, v.reshape(matrices.a.shape), usable)

    return judge


def _not_finite(matrices: Matrices, w: Array) -> Iterator[Measure]:
    noticed = np.where(matrices.has_nan, np.isnan(w).any(-1), ~np.isfinite(w).all(-1))
    for position in np.flatnonzero(~matrices.finite):
        if noticed[position]:
            yield Measure("eigenvalues", 0, BOUND)
            continue
        yield Measure(
            "eigenvalues",
            math.inf,
            BOUND,
            index=matrices.index(position, 0),
            got=w[position, 0],
            exact=math.nan,
            note="The triangle that is read is not finite: expected NaN or an error.",
        )


def _eigenvalues(matrices: Matrices, w: Array) -> Iterator[Measure]:
    if not matrices.finite.any():
        return
    descents = np.argwhere((w[:, 1:] < w[:, :-1]) & matrices.finite[:, None])
    if descents.size:
        position, j = descents[0]
        before, after = w[position, j : j + 2].tolist()
        note = f"{before!r} stands before {after!r}; the order must be ascending."
        yield Measure(
            "order of eigenvalues", math.inf, EXACT, index=matrices.index(position, j), note=note
        )

    # Sorting keeps a wrong order from counting as wrong values too.
    order, exact = np.argsort(w, kind="stable"), matrices.decomposition[0]
    w = np.take_along_axis(w, order, axis=1)
    errors = difference(w / matrices.scale[:, None], exact) / matrices.unit[:, None]
    errors[~matrices.finite] = -1
    position, j = np.unravel_index(errors.argmax(), errors.shape)
    yield Measure(
        "eigenvalues",
        errors[position, j],
        for_residuals(BOUND, matrices.n, w.dtype.name),
        index=matrices.index(position, order[position, j]),
        got=w[position, j],
        exact=narrow(exact[position, j]) * float(matrices.scale[position]),
    )


def _eigenvectors(matrices: Matrices, w: Array, v: Array, usable: Array) -> Iterator[Measure]:
    n = matrices.n
    broken = np.argwhere(~np.isfinite(v) & usable[:, None, None])
    if broken.size:
        index, got = matrices.index(*broken[0]), v[tuple(broken[0])]
        yield Measure("eigenvectors", math.inf, BOUND, index=index, got=got)
        return
    with matrices.arithmetic() as widen:
        wide = widen(v)
        rebuilt = (wide * widen(w / matrices.scale[:, None])[:, None]) @ adjoint(wide)
        gram = adjoint(wide) @ wide
    residual = norm(difference(matrices.a, rebuilt)) / matrices.unit
    skew = norm(difference(np.eye(n), gram)) / (n * matrices.limits.eps)
    for what, errors, note in [
        ("eigenvectors", residual, "V·diag(w)·Vᴴ is not the input."),
        ("orthogonality of eigenvectors", skew, "Vᴴ·V is not the identity."),
    ]:
        position = int(np.where(usable, errors, -1).argmax())
        yield Measure(
            what,
            errors[position],
            for_residuals(BOUND, n, v.dtype.name),
            index=matrices.index(position),
            note=note,
        )
