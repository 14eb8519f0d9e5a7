"""The dense operators on CUDA tensors. The kernels take one batch axis, with any strides."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from opcheck.kernels_native import _bessel, _eigh, _ormqr
from opcheck.kernels_native._arguments import check_dtype, wrong
from opcheck.kernels_native._cuda_launch import launch
from opcheck.kernels_native._eigh_cpu import raise_failure

_STATUSES = {1: "non-finite", 2: "unconverged", 3: "phase"}  # `Status` in csrc/cuda/kernels.h


def _batched(tensor: Tensor, rank: int = 2) -> Tensor:
    """With one batch axis: a view, unless the batch axes' strides cannot be joined."""
    return tensor.reshape(math.prod(tensor.shape[:-rank]), *tensor.shape[-rank:])


def _require_like(op: str, name: str, tensor: Tensor, shape: Any, dtype: Any) -> None:
    """The kernels trust shapes, and anyone can call a gradient's operator directly."""
    if tensor.shape != shape or tensor.dtype != dtype:
        found = f"has shape {tuple(tensor.shape)} and dtype {tensor.dtype}"
        raise ValueError(wrong(op, name, found, f"{tuple(shape)} and {dtype}"))


def _bessel_function(name: str, x: Tensor, cotangent: Tensor | None = None) -> Tensor:
    check_dtype(name, "x", x, _bessel.DTYPES)
    if cotangent is not None:
        _require_like(name, "cotangent", cotangent, x.shape, x.dtype)
        cotangent = cotangent.contiguous().view(-1)
    out = x.new_empty(x.shape)
    launch("bessel", name, x.contiguous().view(-1), cotangent, out.view(-1))
    return out


def _as_columns(matrices: Tensor, left: bool) -> Tensor:
    return _batched(matrices) if left else _batched(matrices).mT


def _ormqr_forward(
    input: Tensor, tau: Tensor, other: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    _ormqr.check_arrays(input, tau, other, left)
    out = other.new_empty(other.shape)
    inputs = _batched(input), _batched(tau, 1), _as_columns(other, left)
    launch("ormqr", *inputs, left, transpose, _as_columns(out, left))
    return out


def _ormqr_backward(
    cotangent: Tensor, input: Tensor, tau: Tensor, other: Tensor, left: bool, transpose: bool
) -> tuple[Tensor, ...]:
    _ormqr.check_arrays(input, tau, other, left)
    _require_like("ormqr", "cotangent", cotangent, other.shape, other.dtype)

    def flat(input: Tensor, tau: Tensor, other: Tensor) -> tuple[Tensor, ...]:
        return _batched(input), _batched(tau, 1), _as_columns(other, left)

    gradients = tuple(tensor.new_zeros(tensor.shape) for tensor in (input, tau, other))
    inputs = _as_columns(cotangent, left), *flat(input, tau, other)
    launch("ormqr_backward", *inputs, left, transpose, *flat(*gradients))
    return gradients


def _new_statuses(matrices: Tensor) -> Tensor:
    return matrices.new_zeros(math.prod(matrices.shape[:-2]), dtype=torch.int32)


def _raise_first_failure(op: str, statuses: Tensor, shape: Any, lower: bool) -> None:
    """This waits for the kernel, as torch's own eigh does."""
    if len(failed := statuses.nonzero()):
        position = int(failed[0])
        raise_failure(op, (_STATUSES[int(statuses[position])], position, 0), tuple(shape), lower)


def _decompose(op: str, x: Tensor, lower: bool) -> Tensor | tuple[Tensor, Tensor]:
    _eigh.check_matrices(op, x)
    values, statuses = x.new_empty(x.shape[:-1], dtype=x.dtype.to_real()), _new_statuses(x)
    rows = x.new_empty(x.shape) if op == "eigh" else None  # Each vector is contiguous.
    vectors = None if rows is None else _batched(rows).mT
    launch("eigh", _batched(x), lower, _batched(values, 1), vectors, statuses)
    _raise_first_failure(op, statuses, x.shape, lower)
    return values if rows is None else (values, rows.mT)


def _eigh_backward(
    values: Tensor, vectors: Tensor, grad_values: Tensor, grad_vectors: Tensor | None, lower: bool
) -> Tensor:
    _eigh.check_matrices("eigh", vectors)
    for name, tensor in (("values", values), ("grad_values", grad_values)):
        _require_like("eigh", name, tensor, vectors.shape[:-1], vectors.dtype.to_real())
    if grad_vectors is not None:
        _require_like("eigh", "grad_vectors", grad_vectors, vectors.shape, vectors.dtype)
        grad_vectors = _batched(grad_vectors)
    gradient, statuses = vectors.new_empty(vectors.shape), _new_statuses(vectors)
    inputs = _batched(values, 1), _batched(vectors), _batched(grad_values, 1), grad_vectors
    launch("eigh_backward", *inputs, lower, _batched(gradient), statuses)
    _raise_first_failure("eigh", statuses, vectors.shape, lower)
    return gradient


OPERATORS: dict[str, Callable[..., Any]] = {
    "ormqr": _ormqr_forward,
    "ormqr_backward": _ormqr_backward,
    "eigh": partial(_decompose, "eigh"),
    "eigvalsh": partial(_decompose, "eigvalsh"),
    "eigh_backward": _eigh_backward,
    **{
        name + suffix: partial(_bessel_function, name)
        for name in _bessel.__all__
        for suffix in ("", "_backward")
    },
}
