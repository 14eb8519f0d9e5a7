"""Between NumPy's arrays and torch's tensors, for formulas and for the torch backend alike."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from opcheck.conformance.model.arrays.entries import NOT_IN_NUMPY, Array

FLOAT4 = "float4_e2m1fn_x2"
"""NumPy has no dtype that packs two numbers into a byte, so these count as uint8."""


def to_tensor(array: Array, device: str = "cpu") -> Any:
    array = np.array(array, order="C")
    if (name := array.dtype.name) in NOT_IN_NUMPY:
        bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
        return bits.view(getattr(torch, name)).to(device)
    return torch.from_numpy(array).to(device)


def to_array(tensor: Any) -> Array:
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    if tensor.dtype == torch.bfloat16 or is_narrow(tensor.dtype):
        bits = tensor.view(torch.int16 if tensor.element_size() == 2 else torch.uint8)
        return np.array(bits.numpy(force=True).view(dtype_name(tensor)), order="C")
    # Autograd may give a tensor of zeros that has no memory, as for the second derivative of abs.
    return np.array(tensor.numpy(force=True), order="C")


def dtype_name(tensor: Tensor) -> str:
    return _name_of(tensor.dtype)


@cache
def _name_of(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.").replace(FLOAT4, "uint8")


def tensors_in(given: Any) -> list[Tensor]:
    return [x for x in tree_leaves(given) if isinstance(x, Tensor)]


def is_integer(x: Any) -> bool:
    return isinstance(x, Tensor) and not (
        x.is_floating_point() or x.is_complex() or x.dtype == torch.bool
    )


def is_narrow(dtype: Any) -> bool:
    """Whether it is float8 or float4, on which torch has few functions."""
    return bool(dtype.is_floating_point and dtype.itemsize == 1)


def is_float4(tensor: Tensor) -> bool:
    return str(tensor.dtype).endswith(FLOAT4)


def as_bytes(tensor: Tensor) -> Tensor:
    """A narrow tensor's codes; any other as it is."""
    return tensor.view(torch.uint8) if is_narrow(tensor.dtype) else tensor


def computable(tensor: Tensor) -> Tensor:
    """float8 as float32; any other as it is."""
    return tensor.float() if is_narrow(tensor.dtype) else tensor


def gradients_of(
    seeded: Sequence[tuple[Tensor, Tensor]],
    leaves: Sequence[Tensor],
    *,
    retain_graph: bool = False,
    create_graph: bool = False,
) -> Sequence[Tensor | None]:
    """From (output, cotangent). It is `torch.autograd.grad`, less its half second of imports."""
    if not seeded:
        return [None] * len(leaves)
    outputs, seeds = zip(*seeded, strict=True)
    found: Sequence[Tensor | None] = torch.autograd.graph._engine_run_backward(
        outputs, seeds, retain_graph, create_graph, tuple(leaves), True, accumulate_grad=False
    )
    return found
