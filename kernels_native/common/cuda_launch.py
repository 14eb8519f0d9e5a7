"""Hands torch tensors to a CUDA kernel: through DLPack, on the caller's device and stream."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from opcheck.kernels_native.common import cuda
from opcheck.kernels_native.common.arguments import wrong


@contextlib.contextmanager
def _selected(device: torch.device) -> Iterator[tuple[int, int]]:
    """Makes the device current, and gives its number and its current stream."""
    with torch.cuda.device(device):
        yield device.index, torch.cuda.current_stream(device).cuda_stream


def launch(kernel: str, *arguments: object) -> None:
    """Queue a function of csrc/cuda/kernels.h. It sees each tensor's own memory and strides."""
    tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
    device = tensors[0].device
    if stray := [tensor.device for tensor in tensors if tensor.device != device]:
        raise ValueError(f"{kernel}: a tensor is on {stray[0]}; expected all on {device}")
    scratch = []

    def allocate(size: int) -> int:
        # From torch's allocator, so that running out of memory is its usual exception.
        scratch.append(torch.empty(size, dtype=torch.uint8, device=device))
        return int(scratch[-1].data_ptr())

    def exported(tensor: Tensor) -> object:
        # DLPack cannot say that a conjugation or a negation is pending.
        return to_dlpack(tensor.detach().resolve_conj().resolve_neg())

    capsules = [exported(a) if isinstance(a, Tensor) else a for a in arguments]
    with _selected(device) as (number, stream):
        getattr(cuda.kernels(), kernel)((number, stream, allocate), *capsules)


def batched(tensor: Tensor, rank: int = 2) -> Tensor:
    """With one batch axis: a view, unless the batch axes' strides cannot be joined."""
    return tensor.reshape(math.prod(tensor.shape[:-rank]), *tensor.shape[-rank:])


def require_like(op: str, name: str, tensor: Tensor, shape: Any, dtype: Any) -> None:
    """The kernels trust shapes, and anyone can call a gradient's operator directly."""
    if tensor.shape != shape or tensor.dtype != dtype:
        found = f"has shape {tuple(tensor.shape)} and dtype {tensor.dtype}"
        raise ValueError(wrong(op, name, found, f"{tuple(shape)} and {dtype}"))
