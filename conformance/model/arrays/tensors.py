"""Between NumPy's arrays and torch's tensors, for formulas and for the torch backend alike."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch import Tensor

from opcheck.conformance.model.arrays.entries import Array


def to_tensor(array: Array, device: str = "cpu") -> Any:
    array = np.array(array, order="C")
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).to(device)
    return torch.from_numpy(array).to(device)


def to_array(tensor: Any) -> Array:
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    if tensor.dtype == torch.bfloat16:
        bits = tensor.view(torch.int16).numpy(force=True)
        return np.array(bits.view(ml_dtypes.bfloat16), order="C")
    # Autograd may give a tensor of zeros that has no memory, as for the second derivative of abs.
    return np.array(tensor.numpy(force=True), order="C")


def dtype_name(tensor: Tensor) -> str:
    return _name_of(tensor.dtype)


@cache
def _name_of(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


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
