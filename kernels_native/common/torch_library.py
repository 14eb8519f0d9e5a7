"""Registers kernels as `torch.library` operators, in the namespace `torch.ops.opcheck`.

Only a family's `torch_ops.py` imports this module, and the family's public function imports
that one in its body, once it has been given a tensor. torch.compile carries out an import statement
for real instead of tracing it, so registration works even if the first call is being compiled.
It imports the module and not a name from it, which would cost each call 0.3 µs more.
"""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray

from opcheck.kernels_native.common.arguments import readable
from opcheck.kernels_native.common.torch_direct import with_short_way
from opcheck.kernels_native.common.torch_transforms import (
    Derivatives,
    autograd_kernel,
    batching_rule,
    recorder,
)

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
    cuda: Callable[..., Any],
    fake: Callable[..., Any],
    derivatives: Derivatives | None = None,
    sparse: bool = False,
    direct: Callable[..., Any] | None = None,
    check: Callable[..., None] | None = None,
) -> Any:
    """Define an operator from a schema such as "i0(Tensor x) -> Tensor", and return it.

    `cpu` and `cuda` compute on tensors; `fake` returns empty ones of the same shapes and strides.
    Without `derivatives`, differentiating the operator raises. With `sparse` it takes sparse
    tensors. Otherwise its tensors all have the same leading batch axes, and has a vmap rule.
    With `direct`, what is returned tries that first; `with_short_way` explains it, and `check`.
    """
    name = schema.partition("(")[0]
    _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    operator = getattr(torch.ops.opcheck, name).default
    for layout in ("Sparse", "SparseCsr") if sparse else ("",):
        _library.impl(name, cpu, f"{layout}CPU")
        _library.impl(name, cuda, f"{layout}CUDA")
    torch.library.register_fake(operator, fake, lib=_library)
    record = recorder(operator, derivatives)
    _library.impl(name, autograd_kernel(operator, record), "Autograd", with_keyset=True)
    if not sparse:
        torch.library.register_vmap(operator, batching_rule(operator), lib=_library)
    return with_short_way(operator, direct, record, check) if direct else operator
