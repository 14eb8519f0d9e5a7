"""A sparse array that belongs to no framework."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from opcheck.conformance.model.arrays.entries import Array

Format = Literal["coo", "csr"]


@dataclass(frozen=True, eq=False)
class Sparse:
    """COO or CSR, exactly as stored: unsorted, duplicate and zero entries stay.

    COO has `indices` of shape (rank, entries). CSR has the columns in `indices`, and one `indptr`
    that runs over the rows of all batch members in turn.
    """

    format: Format
    shape: tuple[int, ...]
    values: Array
    indices: Array
    indptr: Array | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of stored entries."""
        return self.values.size

    @classmethod
    def from_coordinates(
        cls, format: Format, shape: tuple[int, ...], coordinates: Array, values: Array
    ) -> "Sparse":
        """From indices of shape (rank, entries). CSR keeps the order within each row."""
        if format == "coo":
            return cls("coo", shape, values, coordinates)
        rows = flat_index(coordinates[:-1], shape[:-1])
        order = np.argsort(rows, kind="stable")
        indptr = np.searchsorted(rows[order], np.arange(math.prod(shape[:-1]) + 1))
        columns = coordinates[-1, order]
        return cls("csr", shape, values[order], columns, indptr.astype(columns.dtype))

    def coordinates(self) -> Array:
        """The indices of the entries, of shape (rank, entries), in either format."""
        if self.indptr is None:
            return self.indices
        rows = np.repeat(np.arange(self.indptr.size - 1), np.diff(self.indptr))
        outer = np.unravel_index(rows, [max(size, 1) for size in self.shape[:-1]])
        return np.stack([*outer, self.indices]).astype(self.indices.dtype)

    def places(self) -> Array:
        """Where each entry lies in the flattened dense array."""
        return flat_index(self.coordinates(), self.shape)

    def is_canonical(self) -> bool:
        """Whether the entries are sorted, with no duplicates."""
        return bool(np.all(np.diff(self.places()) > 0))

    def merged(self) -> "Sparse":
        """Sorted, with duplicates added in the dtype, in the order of storage. Zeros stay."""
        _, firsts, groups = np.unique(self.places(), return_index=True, return_inverse=True)
        values = np.zeros(firsts.size, self.dtype)
        with np.errstate(all="ignore"):
            np.add.at(values, groups, self.values)
        return self.from_coordinates(self.format, self.shape, self.coordinates()[:, firsts], values)

    def to_dense(self) -> Array:
        """The dense array that this one means."""
        dense = np.zeros(math.prod(self.shape), self.dtype)
        with np.errstate(all="ignore"):
            np.add.at(dense, self.places(), self.values)
        return dense.reshape(self.shape)


Value = Array | Sparse


def flat_index(coordinates: Array, shape: tuple[int, ...]) -> Array:
    """Places in a flattened array, from indices of shape (rank, entries)."""
    places = np.zeros(coordinates.shape[1], np.int64)
    for index, size in zip(coordinates, shape, strict=True):
        places = places * size + index
    return places


def dense_form(value: Value) -> Array:
    return value.to_dense() if isinstance(value, Sparse) else value


def stored_arrays(value: Value) -> tuple[Array, ...]:
    """The dense arrays that hold a value, its numbers first."""
    if not isinstance(value, Sparse):
        return (value,)
    return (value.values, value.indices, *([] if value.indptr is None else [value.indptr]))


def identical(first: Value, second: Value) -> bool:
    """Whether two values hold the same bits, so that NaN equals NaN and -0 differs from 0."""

    ones, others = stored_arrays(first), stored_arrays(second)
    forms = [[(x.dtype, x.shape) for x in arrays] for arrays in (ones, others)]
    return (
        first.shape == second.shape and forms[0] == forms[1] and all(map(_same_bits, ones, others))
    )


def _same_bits(one: Array, other: Array) -> bool:
    if one.nbytes < 2**16 or one.itemsize > 8:
        return one.tobytes() == other.tobytes()
    return bool((one.view(f"u{one.itemsize}") == other.view(f"u{one.itemsize}")).all())
