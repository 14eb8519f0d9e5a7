"""The stored entries of a sparse array, whatever its format and library, and their merging."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from opcheck.kernels_native import _native
from opcheck.kernels_native.common.arguments import readable

Vector = NDArray[Any]

NARROW_FLOATS = (np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16))


class MalformedError(ValueError):
    """The arrays of a sparse value contradict each other. The text completes "x ..."."""


@contextlib.contextmanager
def naming(op: str) -> Iterator[None]:
    """Name the operator and the argument in a complaint about the structure of x."""
    try:
        yield
    except (MalformedError, IndexError) as error:
        raise ValueError(f"{op}: x {error}") from None


@dataclasses.dataclass(frozen=True)
class Entries:
    """Values with an index array for each axis; in any order, perhaps with duplicates.

    The `compressed` axis of a matrix has pointers in place of indices. Pointers have been checked;
    the kernels check indices as they read them, and raise IndexError.
    """

    shape: tuple[int, ...]
    indices: tuple[Vector, ...]
    values: Vector
    compressed: int | None = None

    def axes(self, kept: Collection[int] = ()) -> tuple[tuple[Vector, int, bool, bool], ...]:
        """The pattern as the kernels take it."""
        return tuple(
            (index, size, axis == self.compressed, axis in kept)
            for axis, (index, size) in enumerate(zip(self.indices, self.shape, strict=True))
        )

    def is_canonical(self) -> bool:
        """Whether the entries are sorted and distinct. No library's flag is trusted for this."""
        return bool(_native.sparse_is_canonical(self.values.size, self.axes()))

    def coordinates(self, axis: int) -> Vector:
        """Each entry's index on an axis."""
        index = self.indices[axis]
        return _expand(index) if axis == self.compressed else index

    def onto(self, axes: Sequence[int]) -> "Entries":
        """The same values, placed by their indices on these axes alone."""
        shape = tuple(self.shape[axis] for axis in axes)
        return Entries(shape, tuple(self.coordinates(axis) for axis in axes), self.values)

    def expanded(self) -> "Entries":
        return self.onto(range(len(self.shape)))

    def take(self, chosen: Vector) -> "Entries":
        indices = tuple(index[chosen] for index in self.expanded().indices)
        return Entries(self.shape, indices, self.values[chosen])

    def with_values(self, values: Vector) -> "Entries":
        return Entries(self.shape, self.indices, values, self.compressed)

    def offsets(self) -> Vector:
        """Each entry's place in the flattened dense array."""
        offsets = np.zeros(self.values.size, np.int64)
        for axis, size in enumerate(self.shape):
            offsets *= size
            offsets += self.coordinates(axis)
        return offsets

    def labels(self, *, ascending: bool) -> tuple[Vector, Vector]:
        """A label for each entry, shared by those at one position; and each label's first entry.

        Labels follow the order of the positions if `ascending`, else that of first occurrence.
        """
        labels, firsts = np.empty(self.values.size, np.int64), np.empty(self.values.size, np.int64)
        distinct = _native.sparse_label(self.expanded().axes(), ascending, labels, firsts)
        return labels, firsts[:distinct]

    def outputs(self, kept: Collection[int]) -> int:
        """How many outputs a reduction has that keeps these axes."""
        return math.prod(self.shape[axis] for axis in kept)


def from_coordinates(shape: Sequence[int], indices: Sequence[Vector], values: Vector) -> Entries:
    """The entries of a COO array."""
    values = _contiguous(values)
    if len(indices) != len(shape):
        raise MalformedError(f"has {len(indices)} index arrays; expected one for each of {shape}")
    for index in indices:
        _check_one_index_each(index, values, rank=1)
    return Entries(tuple(shape), tuple(map(_index_array, indices)), values)


def from_pointers(
    shape: Sequence[int], pointers: Vector, indices: Vector, values: Vector, *, by_rows: bool
) -> Entries:
    """The entries of a CSR or CSC array. In a batch, each of the arrays has the batch axes too."""
    shape = tuple(shape)
    pointers, indices, values = _index_array(pointers), _index_array(indices), _contiguous(values)
    batch = shape[:-2]
    _check_one_index_each(indices, values, rank=len(batch) + 1)
    if values.shape[:-1] != batch:
        raise MalformedError(f"has values of shape {values.shape}; expected the batch axes {batch}")
    slices = 1 if len(shape) == 1 else shape[-2 if by_rows else -1]
    _check_pointers(pointers, (*batch, slices + 1), values.shape[-1])
    if len(shape) == 1:
        return Entries(shape, (indices,), values)
    if not batch:
        both = (pointers, indices) if by_rows else (indices, pointers)
        return Entries(shape, both, values, compressed=0 if by_rows else 1)
    lengths = np.diff(pointers).ravel()
    *outer, within = (np.repeat(index, lengths) for index in grid((*batch, slices), None))
    inner = (within, indices.ravel()) if by_rows else (indices.ravel(), within)
    return Entries(shape, (*outer, *inner), values.ravel())


def grid(shape: Sequence[int], offsets: Vector | None) -> tuple[Vector, ...]:
    """The indices of these places in a flattened array, or of all its places."""
    rest = np.arange(math.prod(shape)) if offsets is None else offsets
    indices = []
    for size in reversed(shape[1:]):
        rest, index = np.divmod(rest, max(size, 1))
        indices.append(index)
    return (rest, *reversed(indices)) if shape else ()


def _expand(pointers: Vector) -> Vector:
    slices = pointers.size - 1
    numbers = np.arange(slices, dtype=np.int32 if slices < 2**31 else np.int64)
    return np.repeat(numbers, np.diff(pointers))


def _contiguous(array: Vector) -> Vector:
    return np.asarray(readable(array), order="C")


def _index_array(index: Vector) -> Vector:
    index = _contiguous(index)
    if index.dtype.kind != "i" or index.itemsize < 4:
        raise MalformedError(f"has indices of dtype {index.dtype}; expected int32 or int64")
    return index


def _check_one_index_each(index: Vector, values: Vector, rank: int) -> None:
    if np.shape(index) != values.shape or values.ndim != rank:
        raise MalformedError(
            f"has indices of shape {np.shape(index)} and values of shape {values.shape}; "
            f"expected one index for each value, in arrays of rank {rank}"
        )


def _check_pointers(pointers: Vector, shape: tuple[int, ...], count: int) -> None:
    if pointers.shape != shape:
        raise MalformedError(f"has an indptr of shape {pointers.shape}; expected {shape}")
    if pointers.ndim == 1 and _native.sparse_are_pointers(pointers, count):
        return
    for end, verb, expected in ((0, "starts", 0), (-1, "ends", count)):
        wrong = pointers[..., end] != expected
        if wrong.any():
            reason = ", the number of stored entries" if end else ""
            found = pointers[..., end][wrong][0]
            raise MalformedError(
                f"has an indptr that {verb} at {found}; expected {expected}{reason}"
            )
    falls = pointers[..., 1:] < pointers[..., :-1]
    if falls.any():
        place = np.argwhere(falls)[0]
        raise MalformedError(
            f"has an indptr that falls from {pointers[tuple(place)]} to "
            f"{pointers[..., 1:][tuple(place)]} after position {place.tolist()}; "
            "expected it never to decrease"
        )


def by_parts(
    function: Callable[[Vector], tuple[Vector, Vector]], values: Vector
) -> tuple[Vector, Vector]:
    """Apply a linear kernel for real values to these, which may be complex.

    The kernel returns its results, and something that depends on the pattern alone.
    """
    if values.dtype.kind != "c":
        return function(values)
    real, extra = function(np.ascontiguousarray(values.real))
    results = real.astype(values.dtype)
    results.imag = function(np.ascontiguousarray(values.imag))[0]
    return results, extra


def fold(
    name: str, entries: Entries, kept: Collection[int], terms: int = 0
) -> tuple[Vector, Vector]:
    """Fold the values at each position of the kept axes by "add" (in the dtype), "max" or "min".

    A position with fewer than `terms` values takes in a zero too. Also returns how many each had.
    """
    values, dtype = entries.values, entries.values.dtype
    if dtype in NARROW_FLOATS:
        name, values = f"add_{dtype}" if name == "add" else name, values.astype(np.float32)
    elif dtype == np.bool_:
        name, values = "max" if name == "add" else name, values.view(np.uint8)
    terms = min(terms, values.size + 1)  # Any larger number means the same, and may not fit.

    def fold_real(part: Vector) -> tuple[Vector, Vector]:
        outputs = entries.outputs(kept)
        results, counts = np.empty(outputs, part.dtype), np.empty(outputs, np.int64)
        _native.sparse_fold(name, part, entries.axes(kept), terms, results, counts)
        return results, counts

    results, counts = by_parts(fold_real, values)
    return results.astype(dtype, copy=False), counts


@dataclasses.dataclass(frozen=True)
class Merged:
    """Entries without duplicates. Unless nothing had to be merged, `labels` gives the new entry of
    each old one, and `firsts` the first old entry of each new one."""

    entries: Entries
    labels: Vector | None = None
    firsts: Vector | None = None


def merge(entries: Entries) -> Merged:
    """Add up duplicates in their dtype, in the order of storage, as making the array dense does."""
    if entries.is_canonical():
        return Merged(entries)
    expanded = entries.expanded()
    labels, firsts = expanded.labels(ascending=False)
    if firsts.size == labels.size:
        return Merged(entries)
    values, _ = fold("add", Entries((firsts.size,), (labels,), entries.values), kept=(0,))
    indices = tuple(index[firsts] for index in expanded.indices)
    return Merged(Entries(entries.shape, indices, values), labels, firsts)
