"""The entries of a sparse CUDA tensor: checked, sorted, and cut into segments for the kernels.

Sorting and index arithmetic are torch's, on the device. Its stable sort fixes the order of the
values, and so the bits of their sums.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from opcheck.kernels_native.common.cuda_launch import launch
from opcheck.kernels_native.sparse.entries import MalformedError
from opcheck.kernels_native.sparse.tensors import index_tensors, stored_values


def unravel(offsets: Tensor, shape: Sequence[int]) -> Tensor:
    """(rank, count) indices of places in a flattened array."""
    rows = []
    for size in reversed(shape):
        rows.append(offsets % max(size, 1))
        offsets = offsets // max(size, 1)
    return torch.stack(rows[::-1]) if rows else offsets.new_empty((0, len(offsets)))


def entries_of(x: Tensor) -> tuple[Tensor, Tensor]:
    """The (rank, count) int64 indices and the values, in the order of storage."""
    values = stored_values(x)
    if x.layout == torch.sparse_coo:
        # Each element of a stored block becomes an entry.
        places = unravel(torch.arange(values.numel(), device=x.device), values.shape)
        indices = torch.cat([index_tensors(x)[0][:, places[0]], places[1:]])
    else:
        indices = _expand(x, values)
    sizes = indices.new_tensor(tuple(x.shape))[:, None]
    if len(outside := ((indices < 0) | (indices >= sizes)).nonzero()):
        axis, entry = outside[0].tolist()
        found = f"has index {int(indices[axis, entry])} on axis {axis}"
        raise MalformedError(f"{found}; expected 0 to {x.shape[axis] - 1}")
    return indices, values.reshape(-1)


def _expand(x: Tensor, values: Tensor) -> Tensor:
    pointers, inner = (index.long() for index in index_tensors(x))
    by_rows = x.layout == torch.sparse_csr
    slices = (*x.shape[:-2], x.shape[-2 if by_rows else -1])
    if inner.shape != values.shape or values.shape[:-1] != slices[:-1] or not values.ndim:
        raise MalformedError("has indices and values whose shapes do not match its own")
    if pointers.shape != (*slices[:-1], slices[-1] + 1):
        raise MalformedError(f"has an indptr of shape {tuple(pointers.shape)}, for {slices} slices")
    lengths, count = pointers.diff(), values.shape[-1]
    # A negative pointer could make a difference wrap round, and so pass for a length.
    broken = (pointers < 0).any() | (lengths < 0).any()
    if broken | (pointers[..., 0] != 0).any() | (pointers[..., -1] != count).any():
        raise MalformedError(f"has a broken indptr; expected it to rise from 0 to {count}")
    numbers = torch.repeat_interleave(lengths.reshape(-1), output_size=values.numel())
    *batch, outer = unravel(numbers, slices)
    pair = (outer, inner.reshape(-1))
    return torch.stack([*batch, *(pair if by_rows else pair[::-1])])


def ascending(indices: Tensor, shape: Sequence[int]) -> Tensor:
    """The stable order of the columns of `indices`. Axes share a key as far as 63 bits go."""
    order = torch.arange(indices.shape[1], device=indices.device)
    end = len(shape)
    while end > 0:
        start = end - 1
        while start > 0 and math.prod(shape[start - 1 : end]) < 2**63:
            start -= 1
        key = indices[start]
        for axis in range(start + 1, end):
            key = key * shape[axis] + indices[axis]
        order, end = order[key[order].argsort(stable=True)], start
    return order


@dataclass(frozen=True)
class Segments:
    """The runs of equal columns in sorted indices."""

    starts: Tensor  # One more than there are segments.
    labels: Tensor  # For each column, its segment.

    @classmethod
    def of(cls, indices: Tensor) -> "Segments":
        count = indices.shape[1]
        edges = indices.new_ones(count + 1, dtype=torch.bool)
        edges[1:count] = (indices[:, 1:] != indices[:, :-1]).any(0)
        return cls(edges.nonzero()[:, 0], edges[:count].cumsum(0) - 1)

    @property
    def firsts(self) -> Tensor:
        return self.starts[:-1]

    def fold(self, kind: str, values: Tensor) -> Tensor:
        out = values.new_empty(len(self.firsts))
        parts = [(values, out)]
        if values.is_complex():
            values = values.resolve_conj()
            parts = [(values.real, out.real), (values.imag, out.imag)]
        for part, result in parts:
            launch("fold_segments", kind, part, self.starts, result)
        return out


@dataclass(frozen=True)
class Merged:
    """Distinct entries, sorted by the given axes. Duplicates were added in the order of storage."""

    indices: Tensor
    values: Tensor
    order: Tensor  # From sorted entries to stored ones.
    duplicates: Segments

    @classmethod
    def of(cls, indices: Tensor, values: Tensor, shape: Sequence[int]) -> "Merged":
        order = ascending(indices, shape)
        indices = indices[:, order]
        duplicates = Segments.of(indices)
        sums = duplicates.fold("max" if values.dtype == torch.bool else "add", values[order])
        return cls(indices[:, duplicates.firsts], sums, order, duplicates)
