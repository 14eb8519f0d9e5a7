"""Simpler versions of a failing elementwise case."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opcheck.conformance.model import Case
from opcheck.conformance.model.arrays.entries import Array


def shrink(case: Case, index: tuple[int, ...] | None) -> Iterator[Case]:
    """The worst entry alone, then halves, then fewer digits."""
    if len({array.shape for array in case.arrays}) > 1:
        yield replace(case, arrays=tuple(map(np.array, np.broadcast_arrays(*case.arrays))))
        return
    shape, size = case.arrays[0].shape, case.arrays[0].size

    def part(key: tuple[int | slice, ...]) -> Case:
        return replace(case, arrays=tuple(np.array(array[key]) for array in case.arrays))

    if size > 1:
        worst = index or (0,) * len(shape)
        yield part((*worst[:-1], slice(worst[-1], worst[-1] + 1)))
        # A kernel's vector loop may be wrong where its scalar tail is right.
        for length in (n for n in (8, 16, 32) if n < size):
            yield replace(
                case, arrays=tuple(np.full(length, x[worst], x.dtype) for x in case.arrays)
            )
    if len(shape) > 1:
        yield replace(case, arrays=tuple(array.ravel() for array in case.arrays))
    for axis, length in enumerate(shape):
        for half in (slice(length // 2), slice(length // 2, None)) if length > 1 else ():
            yield part((*[slice(None)] * axis, half))
    if 0 < size <= 32:
        for digits in (1, 2, 3, 5):
            arrays = tuple(_rounded(array, digits) for array in case.arrays)
            if all(
                new.tobytes() == old.tobytes() for new, old in zip(arrays, case.arrays, strict=True)
            ):
                break
            yield replace(case, arrays=arrays)


def _rounded(array: Array, digits: int) -> Array:
    values = [float(f"{x:.{digits}g}") for x in array.astype(np.float64).ravel().tolist()]
    with np.errstate(over="ignore"):
        rounded = np.array(values).astype(array.dtype).reshape(array.shape)
    return np.where(np.isfinite(rounded), rounded, array)
