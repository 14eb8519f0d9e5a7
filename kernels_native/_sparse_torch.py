"""The sparse operators as `torch.library` operators, which take and return sparse tensors."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opcheck.kernels_native import _sparse_reduce
from opcheck.kernels_native._sparse import checked_axes
from opcheck.kernels_native._sparse_entries import (
    Entries,
    Vector,
    from_coordinates,
    from_pointers,
    grid,
    naming,
)
from opcheck.kernels_native._sparse_reduce import kept_axes, result_shape
from opcheck.kernels_native._torch import define_operator, from_numpy, refuse_tangents, to_numpy


def isnan(x: Tensor) -> Tensor:
    return _isnan(x)


def reduce(kind: str, x: Tensor, axes: list[int], keepdim: bool, dense_output: bool) -> Tensor:
    refuse_tangents(f"sparse_{kind}", x)
    return _reductions[kind](x, axes, keepdim, dense_output)


def index_tensors(x: Tensor) -> tuple[Tensor, ...]:
    if x.layout == torch.sparse_coo:
        return (x._indices(),)
    if x.layout == torch.sparse_csr:
        return x.crow_indices(), x.col_indices()
    return x.ccol_indices(), x.row_indices()


def stored_values(x: Tensor) -> Tensor:
    return x._values() if x.layout == torch.sparse_coo else x.detach().values()


def _entries_of(x: Tensor) -> Entries:
    indices, values = [to_numpy(index) for index in index_tensors(x)], to_numpy(stored_values(x))
    if x.layout != torch.sparse_coo:
        pointers, inner = indices
        return from_pointers(x.shape, pointers, inner, values, by_rows=x.layout == torch.sparse_csr)
    if not x.dense_dim():
        return from_coordinates(x.shape, list(indices[0]), values)
    # Each element of a stored block becomes an entry.
    block, *within = grid(values.shape, None)
    return from_coordinates(x.shape, [*indices[0][:, block], *within], values.ravel())


def on_pattern_of(x: Tensor, values: Tensor) -> Tensor:
    """A tensor with a copy of the indices of x: an operator's output may not alias its input."""
    indices = [index.clone() for index in index_tensors(x)]
    if x.layout == torch.sparse_coo:
        return torch.sparse_coo_tensor(
            *indices, values, x.shape, is_coalesced=x.is_coalesced(), check_invariants=False
        )
    return torch.sparse_compressed_tensor(
        *indices, values, x.shape, layout=x.layout, device=x.device, check_invariants=False
    )


def _isnan_cpu(x: Tensor) -> Tensor:
    with naming("sparse_isnan"):
        marks = _sparse_reduce.isnan(_entries_of(x))
    return on_pattern_of(x, from_numpy(marks.reshape(stored_values(x).shape)))


def _isnan_fake(x: Tensor) -> Tensor:
    return torch.empty_like(x, dtype=torch.bool)


def _reduce_cpu(
    kind: str, x: Tensor, axis: Sequence[int], keepdim: bool, dense_output: bool
) -> Tensor:
    axes = checked_axes(kind, axis, tuple(x.shape))
    with naming(f"sparse_{kind}"):
        result = _sparse_reduce.reduce(kind, _entries_of(x), axes, keepdim, dense_output)
    if not isinstance(result, Entries):
        return from_numpy(result)
    indices = from_numpy(np.stack(result.indices, dtype=np.int64))
    return torch.sparse_coo_tensor(
        indices, from_numpy(result.values), result.shape, is_coalesced=True, check_invariants=False
    )


def _reduce_fake(
    kind: str, x: Tensor, axis: Sequence[int], keepdim: bool, dense_output: bool
) -> Tensor:
    shape = result_shape(x.shape, checked_axes(kind, axis, tuple(x.shape)), keepdim)
    counts = kind == "sum" and not (x.dtype.is_floating_point or x.dtype.is_complex)
    dtype = torch.bool if kind == "any" else torch.int64 if counts else x.dtype
    if dense_output or not shape:
        return torch.empty(shape, dtype=dtype, device=x.device)
    # While tracing, torch gives every sparse tensor no entries.
    indices = torch.empty((len(shape), 0), dtype=torch.int64, device=x.device)
    values = torch.empty(0, dtype=dtype, device=x.device)
    return torch.sparse_coo_tensor(
        indices, values, shape, is_coalesced=True, check_invariants=False
    )


def checked_keepdim(kind: str, cotangent: Tensor, x: Tensor, axes: Sequence[int]) -> bool:
    """Whether the reduction kept its axes. Refuses a cotangent that fits neither result."""
    keepdim: bool = cotangent.ndim == x.ndim
    if cotangent.shape != result_shape(x.shape, axes, keepdim):
        raise ValueError(f"sparse_{kind}: the cotangent does not have the shape of the result")
    return keepdim


def _backward_cpu(cotangent: Tensor, x: Tensor, kind: str, axis: Sequence[int]) -> Tensor:
    axes = checked_axes(kind, axis, tuple(x.shape))
    kept = kept_axes(x.ndim, axes)
    keepdim = checked_keepdim(kind, cotangent, x, axes)
    incoming: Vector | Entries
    with naming(f"sparse_{kind}"):
        if cotangent.layout == torch.strided:
            incoming = to_numpy(cotangent).squeeze(tuple(axes) if keepdim else ())
        else:
            incoming = _entries_of(cotangent).onto(kept if keepdim else range(cotangent.ndim))
        values = _sparse_reduce.gradient(kind, _entries_of(x), kept, incoming)
    gradient = on_pattern_of(x, from_numpy(values.reshape(stored_values(x).shape)))
    return gradient.coalesce() if x.layout == torch.sparse_coo else gradient


def _backward_fake(_cotangent: Tensor, x: Tensor, _kind: str, _axis: Sequence[int]) -> Tensor:
    return torch.empty_like(x)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, ctx.axis, _keepdim, _dense_output = inputs
    ctx.save_for_backward(x)


def _define_reduction(kind: str) -> Any:
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        return _backward(cotangent, *ctx.saved_tensors, kind, ctx.axis), None, None, None

    return define_operator(
        f"sparse_{kind}(Tensor x, int[] axis, bool keepdim, bool dense_output) -> Tensor",
        cpu=functools.partial(_reduce_cpu, kind),
        fake=functools.partial(_reduce_fake, kind),
        backward=None if kind == "any" else backward,
        setup_context=None if kind == "any" else _save,
        sparse=True,
    )


_isnan = define_operator(
    "sparse_isnan(Tensor x) -> Tensor", cpu=_isnan_cpu, fake=_isnan_fake, sparse=True
)
_backward = define_operator(
    "sparse_reduce_backward(Tensor cotangent, Tensor x, str kind, int[] axis) -> Tensor",
    cpu=_backward_cpu,
    fake=_backward_fake,
    sparse=True,
)
_reductions = {kind: _define_reduction(kind) for kind in ("sum", "any", "max", "min")}
