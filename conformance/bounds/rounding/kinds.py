"""Sorts torch's primitives by how the shadow has to take them."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from opcheck.conformance.bounds.rounding.rules import COMPOSITES, RULES

IMPLICIT = torch._C.DispatchKey.CompositeImplicitAutograd
TAKING_MASKS = ("index", "index_put", "_index_put_impl", "masked_select", "masked_scatter")


def needs_sampling(op: Any, args: Any) -> bool:
    """As far as can be told without running it."""
    name = op.overloadpacket.__name__
    has_rule = name in RULES or name in COMPOSITES or torch.Tag.pointwise in op.tags
    is_complex = any(isinstance(x, Tensor) and x.is_complex() for x in args)
    is_known = has_rule or op in decomposition_table or kind_of(op) not in ("computes", "shapes")
    return is_complex or not is_known


@cache
def kind_of(op: Any) -> str:
    name = op.overloadpacket.__name__
    if torch.Tag.nondeterministic_seeded in op.tags:
        return "random"
    if op.namespace == "prims":
        return "prim"
    if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), IMPLICIT) and name not in RULES:
        return "implicit"  # Autograd expands these, but not the steps that we take below it.
    if (
        op.is_view
        or torch.Tag.inplace_view in op.tags
        or name in ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "lift_fresh")
    ):
        return "view"
    if name.startswith(("empty", "new_empty")):
        return "empty"
    if name == "_local_scalar_dense":
        return "scalar"
    if op._schema.is_mutable and "batch_norm" not in name:
        return "mutates"
    is_dynamic = torch.Tag.dynamic_output_shape in op.tags and name != "bincount"
    return "shapes" if is_dynamic or name in TAKING_MASKS else "computes"
