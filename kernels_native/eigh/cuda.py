"""eigh on CUDA tensors. The kernels take one batch axis, with any strides."""

import math
from typing import Any

import torch
from torch import Tensor

from opcheck.kernels_native.common.cuda_launch import batched, launch, require_like
from opcheck.kernels_native.eigh.cpu import check_matrices, raise_failure

_STATUSES = {1: "non-finite", 2: "unconverged", 3: "phase"}  # `Status` in csrc/cuda/kernels.h


def _new_statuses(matrices: Tensor) -> Tensor:
    return matrices.new_zeros(math.prod(matrices.shape[:-2]), dtype=torch.int32)


def _raise_first_failure(op: str, statuses: Tensor, shape: Any, lower: bool) -> None:
    """This waits for the kernel, as torch's own eigh does."""
    if len(failed := statuses.nonzero()):
        position = int(failed[0])
        raise_failure(op, (_STATUSES[int(statuses[position])], position, 0), tuple(shape), lower)


def decompose(op: str, x: Tensor, lower: bool) -> Tensor | tuple[Tensor, Tensor]:
    check_matrices(op, x)
    values, statuses = x.new_empty(x.shape[:-1], dtype=x.dtype.to_real()), _new_statuses(x)
    rows = x.new_empty(x.shape) if op == "eigh" else None  # Each vector is contiguous.
    vectors = None if rows is None else batched(rows).mT
    launch("eigh", batched(x), lower, batched(values, 1), vectors, statuses)
    _raise_first_failure(op, statuses, x.shape, lower)
    return values if rows is None else (values, rows.mT)


def backward(
    values: Tensor, vectors: Tensor, grad_values: Tensor, grad_vectors: Tensor | None, lower: bool
) -> Tensor:
    check_matrices("eigh", vectors)
    for name, tensor in (("values", values), ("grad_values", grad_values)):
        require_like("eigh", name, tensor, vectors.shape[:-1], vectors.dtype.to_real())
    if grad_vectors is not None:
        require_like("eigh", "grad_vectors", grad_vectors, vectors.shape, vectors.dtype)
        grad_vectors = batched(grad_vectors)
    gradient, statuses = vectors.new_empty(vectors.shape), _new_statuses(vectors)
    inputs = batched(values, 1), batched(vectors), batched(grad_values, 1), grad_vectors
    launch("eigh_backward", *inputs, lower, batched(gradient), statuses)
    _raise_first_failure("eigh", statuses, vectors.shape, lower)
    return gradient
