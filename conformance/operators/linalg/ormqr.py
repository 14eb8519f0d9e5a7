"""ormqr: the product of a matrix with Q, which is given as Householder reflectors."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opcheck.conformance.model import Case, Gradient, Output, Spec
from opcheck.conformance.operators.linalg import ormqr_cases, ormqr_exact


def _outputs(case: Case) -> list[Output]:
    other = case.arrays[2]
    return [Output(other.shape, other.dtype.name)]


def _traits(case: Case) -> Iterator[str]:
    order, columns = case.arrays[0].shape[-2:]
    yield "square input" if order == columns else "input not square"
    if order != columns:
        yield "tall input" if order > columns else "wide input"
    if case.arrays[0].ndim > 2:
        yield "batched"


def _shrink(case: Case, _: tuple[int, ...] | None) -> Iterator[Case]:
    input, tau, other = case.arrays
    left = case.params["left"]
    order, columns = input.shape[-2:]

    def part(batch: tuple[slice | int, ...], rows: slice, keep: int, width: slice) -> Case:
        """A block of whole reflectors is again a valid input, though maybe not unitary."""
        reflectors = input[batch][..., rows, rows.start : keep]
        count = min(reflectors.shape[-2:])
        matrix = other[batch][..., rows, width] if left else other[batch][..., width, rows]
        scales = tau[batch][..., rows.start or 0 :][..., :count]
        return replace(case, arrays=(reflectors, scales, matrix))

    whole = slice(None)
    if input.ndim > 2:
        members = input.shape[0]
        for index in dict.fromkeys([0, members - 1] if members else []):
            yield part((index,), whole, columns, whole)
        if members > 1:
            yield part((slice(members // 2),), whole, columns, whole)
            yield part((slice(members // 2, None),), whole, columns, whole)
    for smaller in dict.fromkeys([1, 2, order // 2, order - 1]):
        if 0 < smaller < order:
            yield part((), slice(order - smaller, None), columns, whole)
            yield part((), slice(smaller), min(columns, smaller), whole)
    width = other.shape[-1 if left else -2]
    for fewer in dict.fromkeys([1, width // 2, width - 1]):
        if 0 < fewer < width:
            yield part((), whole, columns, slice(fewer))
    for fewer in dict.fromkeys([1, columns // 2, columns - 1]):
        if 0 < fewer < columns:
            yield part((), whole, fewer, whole)
    rounded = tuple(np.round(4 * array) / 4 for array in case.arrays)
    pairs = zip(rounded, case.arrays, strict=True)
    if not all(np.array_equal(new, old, equal_nan=True) for new, old in pairs):
        yield replace(case, arrays=rounded)


ormqr = Spec(
    name="ormqr",
    summary="Multiplies by the Q of a QR factorisation, given as reflectors",
    arguments=("input", "tau", "other"),
    params={"left": True, "transpose": False},
    dtypes=("float32", "float64", "complex64", "complex128"),
    families=ormqr_cases.FAMILIES,
    invalid=ormqr_cases.INVALID,
    outputs=_outputs,
    reference=ormqr_exact.reference,
    unit="n·eps",
    gradient=Gradient(reference=ormqr_exact.gradient_reference, second=ormqr_exact.second),
    traits=_traits,
    shrink=_shrink,
)
