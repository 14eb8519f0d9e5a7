"""The sparse operators on CUDA tensors, with the meaning that they have on the CPU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from opcheck.kernels_native.common.cuda_launch import launch
from opcheck.kernels_native.sparse.cpu import checked_axes, kept_axes, result_shape
from opcheck.kernels_native.sparse.cuda_entries import Merged, Segments, ascending, entries_of
from opcheck.kernels_native.sparse.entries import naming
from opcheck.kernels_native.sparse.tensors import checked_keepdim, on_pattern_of, stored_values


def isnan(x: Tensor) -> Tensor:
    with naming("sparse_isnan"):
        merged = Merged.of(*entries_of(x), x.shape)
    distinct = torch.empty_like(merged.values, dtype=torch.bool)
    launch("mark_nans", merged.values, distinct)
    marks = distinct.new_empty(len(merged.order))
    marks[merged.order] = distinct[merged.duplicates.labels]
    return on_pattern_of(x, marks.reshape(stored_values(x).shape))


@dataclass(frozen=True)
class _Grouped:
    """A tensor's distinct entries, in one segment for each output that has any."""

    merged: Merged
    outputs: Segments
    positions: Tensor  # Of those outputs, on the kept axes.
    shape: tuple[int, ...]  # Of the kept axes.
    terms: int  # Of each output, absent zeros included.

    @classmethod
    def of(cls, kind: str, x: Tensor, axes: Sequence[int]) -> "_Grouped":
        kept = kept_axes(x.ndim, axes)
        with naming(f"sparse_{kind}"):
            indices, values = entries_of(x)
        arranged = [*kept, *axes]
        merged = Merged.of(indices[arranged], values, [x.shape[axis] for axis in arranged])
        outputs = Segments.of(merged.indices[: len(kept)])
        positions = merged.indices[: len(kept), outputs.firsts]
        shape, terms = tuple(x.shape[a] for a in kept), math.prod(x.shape[a] for a in axes)
        return cls(merged, outputs, positions, shape, terms)

    def reduced(self, kind: str) -> Tensor:
        values = self.merged.values
        if kind == "any":
            return self.outputs.fold("max", values != 0)
        if kind == "sum":
            counts = not (values.is_floating_point() or values.is_complex())
            return self.outputs.fold("sum", values.long() if counts else values)
        extremes = self.outputs.fold(kind, values)
        has_zero = self.outputs.starts.diff() < min(self.terms, len(values) + 1)
        loses_to_zero = extremes < 0 if kind == "max" else extremes > 0
        return extremes.masked_fill(has_zero & loses_to_zero, 0)


def _offsets(positions: Tensor, shape: Sequence[int]) -> Tensor:
    offsets = positions.new_zeros(positions.shape[1])
    for index, size in zip(positions, shape, strict=True):
        offsets = offsets * size + index
    return offsets


def reduce(kind: str, x: Tensor, axis: Sequence[int], keepdim: bool, dense_output: bool) -> Tensor:
    axes = checked_axes(kind, axis, tuple(x.shape))
    grouped = _Grouped.of(kind, x, axes)
    values, positions = grouped.reduced(kind), grouped.positions
    shape = result_shape(x.shape, axes, keepdim)
    if dense_output or not shape:
        dense = values.new_zeros(shape)
        dense.view(-1)[_offsets(positions, grouped.shape)] = values
        return dense
    if keepdim:
        positions = positions.new_zeros((x.ndim, len(values)))
        positions[list(kept_axes(x.ndim, axes))] = grouped.positions
    return torch.sparse_coo_tensor(
        positions, values, shape, is_coalesced=True, check_invariants=False
    )


def _at_outputs(grouped: _Grouped, cotangent: Tensor, kept: Sequence[int]) -> Tensor:
    """The cotangent's value at each output that has entries. `kept` are its own axes."""
    if cotangent.layout == torch.strided:
        return cotangent.reshape(-1)[_offsets(grouped.positions, grouped.shape)]
    indices, values = entries_of(cotangent)
    table = Merged.of(indices[list(kept)], values, grouped.shape)
    # Sorted together, an output and the cotangent's entry for it fall into one segment.
    both = torch.cat([table.indices, grouped.positions], 1)
    order = ascending(both, grouped.shape)
    labels = torch.empty_like(order)
    labels[order] = Segments.of(both[:, order]).labels
    found = values.new_zeros(len(labels))
    found[labels[: len(table.values)]] = table.values
    return found[labels[len(table.values) :]]


def _share_among_ties(kind: str, grouped: _Grouped, incoming: Tensor) -> Tensor:
    """Equal shares for all that reach the extreme, absent zeros included."""
    outputs, extremes = grouped.outputs, grouped.reduced(kind)
    wins = grouped.merged.values == extremes[outputs.labels]
    absent = float(min(grouped.terms, 2**1000)) - outputs.starts.diff().double()
    ties = outputs.fold("sum", wins.long()) + absent.masked_fill(extremes != 0, 0)
    shares = (incoming.double() / ties).to(incoming.dtype)[outputs.labels]
    return shares.masked_fill(~wins, 0).masked_fill(extremes.isnan()[outputs.labels], math.nan)


def backward(cotangent: Tensor, x: Tensor, kind: str, axis: Sequence[int]) -> Tensor:
    axes = checked_axes(kind, axis, tuple(x.shape))
    keepdim = checked_keepdim(kind, cotangent, x, axes)
    grouped = _Grouped.of(kind, x, axes)
    with naming(f"sparse_{kind}"):
        kept = kept_axes(x.ndim, axes) if keepdim else range(cotangent.ndim)
        incoming = _at_outputs(grouped, cotangent, kept)
    if kind == "sum":
        distinct = incoming[grouped.outputs.labels]
    else:
        distinct = _share_among_ties(kind, grouped, incoming)
    # The gradient's duplicates add up too, so all but the first hold zero.
    merged = grouped.merged
    values = distinct.new_zeros(len(merged.order))
    values[merged.order[merged.duplicates.firsts]] = distinct
    gradient = on_pattern_of(x, values.reshape(stored_values(x).shape))
    return gradient.coalesce() if x.layout == torch.sparse_coo else gradient
