"""Registers kernels as `torch.library` operators, in the namespace `torch.ops.opcheck`.

Only a family's `_FAMILY_torch.py` imports this module, and the family's public function imports
that one in its body, once it has been given a tensor. torch.compile carries out an import statement
for real instead of tracing it, so registration works even if the first call is being compiled.
"""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray
from torch.autograd import forward_ad

from opcheck.kernels_native import _cuda
from opcheck.kernels_native._arguments import readable

_library = torch.library.Library("opcheck", "FRAGMENT")


def to_numpy(tensor: torch.Tensor) -> NDArray[Any]:
    """A view of a CPU tensor, with the same strides."""
    if tensor.dtype == torch.bfloat16:
        return readable(tensor.resolve_neg().view(torch.int16).numpy().view(ml_dtypes.bfloat16))
    return readable(tensor.numpy(force=True))


def from_numpy(array: NDArray[Any]) -> torch.Tensor:
    """A tensor on the memory of a kernel's output."""
    if array.size == 0:
        # NumPy and torch give an empty array different strides, and compiled graphs check them.
        return torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), device="cpu")
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def define_operator(
    schema: str,
    *,
    cpu: Callable[..., Any],
    fake: Callable[..., Any],
    backward: Callable[..., Any] | None = None,
    setup_context: Callable[..., None] | None = None,
    sparse: bool = False,
) -> Any:
    """Define an operator from a schema such as "i0(Tensor x) -> Tensor", and return it.

    `cpu` computes on tensors, and `fake` returns empty tensors with the same shapes and strides.
    `backward` and `setup_context` are those of `torch.library.register_autograd`. Without them,
    differentiating the operator raises; that suits an operator that is itself a gradient.
    With `sparse` it takes sparse tensors in place of dense ones.
    """
    name = schema.partition("(")[0]
    _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    operator = getattr(torch.ops.opcheck, name).default
    for layout in ("Sparse", "SparseCsr") if sparse else ("",):
        _library.impl(name, cpu, f"{layout}CPU")
        _library.impl(name, _cuda.kernel_for(name), f"{layout}CUDA")
    torch.library.register_fake(operator, fake, lib=_library)

    def refuse(_context: object, *_gradients: object) -> None:
        raise NotImplementedError(f"opcheck::{name} has no derivative")

    torch.library.register_autograd(
        operator, backward or refuse, setup_context=setup_context, lib=_library
    )
    return operator


def refuse_tangents(op: str, *tensors: torch.Tensor) -> None:
    """Raise under forward-mode differentiation, where torch would give a derivative of zero."""
    if forward_ad._current_level < 0:
        return
    if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
        raise NotImplementedError(f"{op} has no forward-mode derivative; use reverse mode")
