"""What each of torch's operators does with the values that it is given.

One that is not listed computes, so a new operator of torch's is a fallback until it is.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Literal

import torch

from opcheck.conformance.model.arrays.tensors import tensors_in

Deed = Literal["views", "allocates", "copies", "picks", "reduces", "computes"]

# An operator's name stands for its in-place form too.
_NAMES: dict[Deed, str] = {
    # A truth value or a single number goes to Python, where the arithmetic is the kernel's own.
    "views": """_unsafe_view _reshape_alias unsafe_split unsafe_split_with_sizes set resize
        resize_as record_stream is_pinned is_same_size is_set_to is_coalesced _coalesced _nnz
        sparse_dim dense_dim _local_scalar_dense is_nonzero equal allclose _assert_async
        _assert_tensor_metadata""",
    "allocates": """empty empty_like empty_strided empty_permuted new_empty new_empty_strided
        zeros zeros_like new_zeros ones ones_like new_ones full full_like new_full rand_like
        randn_like randint_like""",
    "copies": """clone copy _to_copy _copy_from _pin_memory lift_fresh_copy fill zero cat stack
        repeat complex constant_pad_nd slice_scatter select_scatter diagonal_scatter
        as_strided_scatter slice_backward select_backward _foreach_copy _foreach_zero _to_dense
        _sparse_coo_tensor_with_dims_and_tensors sparse_compressed_tensor""",
    "picks": """index _unsafe_index index_select gather take embedding masked_select masked_fill
        masked_scatter where tril triu scatter put index_put _index_put_impl index_copy index_fill
        flip roll rot90 diag_embed im2col pixel_shuffle pixel_unshuffle channel_shuffle
        reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d
        replication_pad3d""",
    "reduces": "sum mean amax amin max min any all",
}
_DEEDS = {name: deed for deed, names in _NAMES.items() for name in names.split()}
_COMBINING = ("accumulate", "reduce")  # With one of these, a scatter adds up.


def name_of(op: Any) -> str:
    return str(getattr(op, "overloadpacket", op))


def deed_of(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Deed:
    deed = _listed(op)
    if deed == "picks" and any(map(named(op, args, kwargs).get, _COMBINING)):
        return "computes"
    return deed


@cache
def _listed(op: Any) -> Deed:
    if not isinstance(op, torch._ops.OpOverload):
        return "computes"
    if op.is_view or torch.Tag.inplace_view in op.tags or op.namespace in ("prim", "profiler"):
        return "views"
    if torch.Tag.view_copy in op.tags:
        return "copies"
    return _DEEDS.get(op.overloadpacket.__name__.removesuffix("_"), "computes")


def named(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {**dict(zip((one.name for one in op._schema.arguments), args, strict=False)), **kwargs}


def operands(
    op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], list[Any]]:
    """The tensors that it reads, and those that it writes to."""
    if not isinstance(op, torch._ops.OpOverload):
        return tensors_in([args, kwargs]), []
    given, schema = named(op, args, kwargs), op._schema.arguments
    read = [given.get(one.name) for one in schema if not one.is_out]
    written = [given.get(one.name) for one in schema if one.alias_info and one.alias_info.is_write]
    return tensors_in(read), tensors_in(written)
