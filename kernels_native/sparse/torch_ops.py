"""The sparse operators as `torch.library` operators, which take and return sparse tensors."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opcheck.kernels_native.common.torch_library import define_operator, from_numpy, to_numpy
from opcheck.kernels_native.common.torch_transforms import Derivatives
from opcheck.kernels_native.sparse import cpu, cuda
from opcheck.kernels_native.sparse.cpu import checked_axes, kept_axes, result_shape
from opcheck.kernels_native.sparse.entries import (
    Entries,
    Vector,
    from_coordinates,
    from_pointers,
    grid,
    naming,
)
from opcheck.kernels_native.sparse.tensors import (
    checked_keepdim,
    index_tensors,
    on_pattern_of,
    stored_values,
)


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


def _isnan_cpu(x: Tensor) -> Tensor:
    with naming("sparse_isnan"):
        marks = cpu.isnan(_entries_of(x))
    return on_pattern_of(x, from_numpy(marks.reshape(stored_values(x).shape)))


def _isnan_fake(x: Tensor) -> Tensor:
    return torch.empty_like(x, dtype=torch.bool)


def _reduce_cpu(
    kind: str, x: Tensor, axis: Sequence[int], keepdim: bool, dense_output: bool
) -> Tensor:
    axes = checked_axes(kind, axis, tuple(x.shape))
    with naming(f"sparse_{kind}"):
        result = cpu.reduce(kind, _entries_of(x), axes, keepdim, dense_output)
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
        values = cpu.gradient(kind, _entries_of(x), kept, incoming)
    gradient = on_pattern_of(x, from_numpy(values.reshape(stored_values(x).shape)))
    return gradient.coalesce() if x.layout == torch.sparse_coo else gradient


def _backward_fake(_cotangent: Tensor, x: Tensor, _kind: str, _axis: Sequence[int]) -> Tensor:
    return torch.empty_like(x)


def _tangent_on_any_device(
    change: Tensor, x: Tensor, kind: str, axis: Sequence[int], keepdim: bool, dense_output: bool
) -> Tensor:
    """How a reduction moves with x: the change on its pattern, weighted as the gradient is."""
    # The gradient of a sum over no axis is the cotangent, read on the pattern.
    moved = _backward(change, x, "sum", [])
    if kind != "sum":
        result = REDUCTIONS[kind](x, axis, keepdim, False)
        if result.is_sparse:
            ones = on_pattern_of(result, torch.ones_like(stored_values(result)))
        else:
            ones = torch.ones_like(result)
        shares = stored_values(_backward(ones, x, kind, axis))
        # An entry with no share adds nothing, even if its change is not finite.
        moved = on_pattern_of(moved, (shares * stored_values(moved)).masked_fill(shares == 0, 0))
    return REDUCTIONS["sum"](moved, axis, keepdim, dense_output)


def _save(ctx: Any, inputs: Sequence[Any], _output: Tensor) -> list[Tensor]:
    x, ctx.axis, _keepdim, _dense_output = inputs
    return [x]


def _save_for_gradient(ctx: Any, inputs: Sequence[Any], _output: Tensor) -> list[Tensor]:
    cotangent, x, ctx.kind, ctx.axis = inputs
    ctx.form = cotangent.ndim == x.ndim, cotangent.layout == torch.strided
    return [x]


def _save_for_tangent(ctx: Any, inputs: Sequence[Any], _output: Tensor) -> list[Tensor]:
    change, x, ctx.kind, ctx.axis = inputs[:4]
    ctx.is_dense = change.layout == torch.strided
    return [x]


# A reduction is piecewise linear, so its gradient and its tangent are each other's derivatives, and
# neither changes with x.
def _gradient_backward(ctx: Any, saved: Sequence[Tensor], change: Tensor) -> list[Tensor]:
    return [_tangent(change, *saved, ctx.kind, ctx.axis, *ctx.form)]


def _tangent_backward(ctx: Any, saved: Sequence[Tensor], cotangent: Tensor) -> list[Tensor]:
    gradient = _backward(cotangent, *saved, ctx.kind, ctx.axis)
    return [gradient.to_dense() if ctx.is_dense else gradient]


def _define_reduction(kind: str) -> Any:
    def backward(ctx: Any, saved: Sequence[Tensor], cotangent: Tensor) -> list[Tensor]:
        return [_backward(cotangent, *saved, kind, ctx.axis)]

    return define_operator(
        f"sparse_{kind}(Tensor x, int[] axis, bool keepdim, bool dense_output) -> Tensor",
        cpu=functools.partial(_reduce_cpu, kind),
        cuda=functools.partial(cuda.reduce, kind),
        fake=functools.partial(_reduce_fake, kind),
        derivatives=None if kind == "any" else Derivatives(_save, backward),
        sparse=True,
        direct=functools.partial(_reduce_cpu, kind),
    )


isnan = define_operator(
    "sparse_isnan(Tensor x) -> Tensor",
    cpu=_isnan_cpu,
    cuda=cuda.isnan,
    fake=_isnan_fake,
    sparse=True,
    direct=_isnan_cpu,
)
_backward = define_operator(
    "sparse_reduce_backward(Tensor cotangent, Tensor x, str kind, int[] axis) -> Tensor",
    cpu=_backward_cpu,
    cuda=cuda.backward,
    fake=_backward_fake,
    derivatives=Derivatives(_save_for_gradient, _gradient_backward),
    sparse=True,
)
_tangent = define_operator(
    "sparse_reduce_tangent(Tensor change, Tensor x, str kind, int[] axis, bool keepdim,"
    " bool dense_output) -> Tensor",
    cpu=_tangent_on_any_device,
    cuda=_tangent_on_any_device,
    fake=lambda _change, x, kind, *options: _reduce_fake(kind, x, *options),
    derivatives=Derivatives(_save_for_tangent, _tangent_backward),
    sparse=True,
)
REDUCTIONS = {kind: _define_reduction(kind) for kind in ("sum", "any", "max", "min")}
