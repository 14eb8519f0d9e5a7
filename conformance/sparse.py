"""A sparse array that belongs to no framework."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from opcheck.conformance.dtypes import Array


@dataclass(frozen=True, eq=False)
class Sparse:
    """COO or CSR, exactly as stored: unsorted, duplicate and zero entries stay.

    COO has `indices` of shape (rank, entries). CSR has the columns in `indices`, and one `indptr`
    that runs over the rows of all batch members in turn.
    """

    format: Literal["coo", "csr"]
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


Value = Array | Sparse


def stored_arrays(value: Value) -> tuple[Array, ...]:
    """The dense arrays that hold a value, its numbers first."""
    if not isinstance(value, Sparse):
        return (value,)
    return (value.values, value.indices, *([] if value.indptr is None else [value.indptr]))


def identical(first: Value, second: Value) -> bool:
    """Whether two values hold the same bits, so that NaN equals NaN and -0 differs from 0."""

    def bits(value: Value) -> list[object]:
        return [(array.dtype, array.shape, array.tobytes()) for array in stored_arrays(value)]

    return first.shape == second.shape and bits(first) == bits(second)
