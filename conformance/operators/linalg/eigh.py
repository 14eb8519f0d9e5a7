"""eigh and eigvalsh: eigenvalues, and eigenvectors, of Hermitian matrices given by one triangle."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opcheck.conformance.cases.spectra import hermitian
from opcheck.conformance.model import Case, Dtype, Output, Spec
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.operators.linalg import eigh_cases, eigh_forward, eigh_gradient
from opcheck.conformance.operators.linalg.eigh_exact import reads_lower


def _values(case: Case) -> list[Output]:
    (x,) = case.arrays
    return [Output(x.shape[:-1], Dtype.of(x.dtype.name).part)]


def _values_and_vectors(case: Case) -> list[Output]:
    (x,) = case.arrays
    return [*_values(case), Output(x.shape, x.dtype.name)]


def _traits(case: Case) -> Iterator[str]:
    (x,) = case.arrays
    a, n = hermitian(x, reads_lower(case)), x.shape[-1]
    yield "order up to 3" if n <= 3 else "order above 3"
    if x.ndim > 2:
        yield "batched"
    if not np.array_equal(a, x, equal_nan=True):
        yield "rubbish in the other triangle"
    if not np.isfinite(a).all():
        yield "NaN entry" if np.isnan(a).any() else "infinite entry"
    elif a.size:
        largest, eps = float(np.abs(a).max()), Dtype.of(x.dtype.name).eps
        if largest > 1 / (16 * eps):
            yield "large norm"
        elif 0 < largest < 16 * eps:
            yield "small norm"


def _simpler_arrays(x: Array, lower: bool, index: tuple[int, ...] | None) -> Iterator[Array]:
    rank, n = x.ndim - 2, x.shape[-1]
    if rank and x.size:
        yield x[index[:rank] if index and len(index) >= rank else (0,) * rank]
        yield x[0]
    for axis, length in enumerate(x.shape[:-2]):
        for part in (range(length // 2), range(length // 2, length)) if length > 1 else ():
            yield x.take(part, axis)
    # A principal submatrix is Hermitian too, and keeps its triangles.
    for size in sorted({1, 2, 3, n // 2, n - 1}):
        if 0 < size < n:
            yield x[..., :size, :size]
            yield x[..., -size:, -size:]
    yield hermitian(x, lower) + 0
    yield x.real.astype(x.dtype)
    yield _rounded(x)


def _rounded(x: Array) -> Array:
    """Each matrix with its entries cut to two bits or so of the largest."""
    parts = np.stack([x.real, x.imag]).astype(np.float64)
    largest = np.abs(parts).max((0, -1, -2), initial=0, where=np.isfinite(parts), keepdims=True)
    step = np.ldexp(1.0, np.frexp(largest)[1] - 3)
    real, imaginary = np.trunc(parts / step) * step + 0
    rounded = real.astype(x.dtype)
    if x.dtype.kind == "c":
        rounded.imag = imaginary
    return np.asarray(rounded)


def _shrink(case: Case, index: tuple[int, ...] | None) -> Iterator[Case]:
    (x,) = case.arrays
    for simpler in _simpler_arrays(x, reads_lower(case), index):
        if not np.array_equal(simpler, x, equal_nan=True):
            # An exception is a right answer only while what excused it is still there.
            finite = np.isfinite(hermitian(simpler, reads_lower(case))).all()
            excused = case.may_raise and (not finite or case.params["UPLO"].islower())
            yield replace(case, arrays=(np.ascontiguousarray(simpler),), may_raise=excused)


eigh = Spec(
    name="eigh",
    summary="eigenvalues and eigenvectors of Hermitian matrices",
    arguments=("x",),
    params={"UPLO": "L"},
    dtypes=("float32", "float64", "complex64", "complex128"),
    families=eigh_cases.FAMILIES,
    invalid=eigh_cases.INVALID,
    outputs=_values_and_vectors,
    reference=eigh_forward.reference,
    gradient=eigh_gradient.OF_BOTH,
    traits=_traits,
    shrink=_shrink,
)

eigvalsh = replace(
    eigh,
    name="eigvalsh",
    summary="eigenvalues of Hermitian matrices",
    outputs=_values,
    gradient=eigh_gradient.OF_VALUES,
)
