"""What the catalogue's formulas are written with. Importing it does not import torch."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from opcheck.conformance.model import LazyModule
from opcheck.conformance.model.arrays.entries import Array

Tensor: TypeAlias = Any
Axes: TypeAlias = int | Sequence[int] | None


torch: Any = LazyModule("torch")
scans: Any = LazyModule("opcheck.conformance.bounds.rounding.rules.scans")


def require(condition: object) -> None:
    """Drops a case whose shapes torch's function does not take."""
    if not condition:
        raise ValueError("the operator does not take these shapes")


def wide(x: Tensor) -> Tensor:
    """For the steps that a sound 16-bit kernel takes in float32."""
    return x.float() if x.is_floating_point() and x.element_size() == 2 else x


def numbers(x: Tensor) -> Array:
    """The entries of an argument, for a choice that NumPy makes."""
    return np.asarray((x.detach().double() if x.is_floating_point() else x).numpy())


def constant(array: Any, like: Tensor | None = None) -> Tensor:
    tensor = torch.from_numpy(np.array(array, order="C"))
    return tensor if like is None else tensor.to(like.dtype)


def rearranged(move: Callable[..., Array], *tensors: Tensor) -> Tensor:
    """The entries of the tensors, placed as a NumPy function places those of like arrays."""
    places, start = [], 0
    for x in tensors:
        places.append(np.arange(start, start + x.numel()).reshape(x.shape))
        start += x.numel()
    flat = [x.reshape(-1) for x in tensors]
    pool, chosen = torch.cat(flat) if len(flat) > 1 else flat[0], np.asarray(move(*places))
    return pool[constant(chosen.ravel())].reshape(chosen.shape)


def along(reduce: Callable[[Tensor], Tensor], x: Tensor, dim: Axes, keepdim: bool = False) -> Any:
    """A reduction over `dim`, from one over the last axis. That may give a tuple."""
    given = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    axes = [axis % x.ndim for axis in given] if x.ndim else []
    others = [axis for axis in range(x.ndim) if axis not in axes]
    shape = [x.shape[axis] for axis in others]
    lines = x.permute([*others, *axes]).reshape([*shape, math.prod(x.shape[a] for a in axes)])
    shape = [1 if axis in axes else n for axis, n in enumerate(x.shape)] if keepdim else shape
    found = reduce(lines)
    return (
        tuple(y.reshape(shape) for y in found) if isinstance(found, tuple) else found.reshape(shape)
    )


def on_lines(scan: Callable[[Tensor], Any], x: Tensor, dim: int) -> Any:
    """A function of each line along `dim`, from one of each row. That may give a tuple."""
    found = scan(x.movedim(dim, -1))
    if isinstance(found, tuple):
        return tuple(y.movedim(-1, dim) for y in found)
    return found.movedim(-1, dim)


def picked(rows: Tensor, indices: Array) -> tuple[Tensor, Tensor]:
    """The entries of each row at these indices, and the indices."""
    return rows.gather(-1, constant(indices)), constant(indices)


def norm(x: Tensor, order: float, dim: Axes, keepdim: bool = False) -> Tensor:
    def of_rows(rows: Tensor) -> Tensor:
        if order == 2:
            return (rows * rows).sum(-1).sqrt()
        if math.isinf(order):
            return rows.abs().amax(-1) if order > 0 else rows.abs().amin(-1)
        return rows.abs().sum(-1) if order == 1 else (rows.abs() ** order).sum(-1) ** (1 / order)

    return along(of_rows, wide(x), dim, keepdim).to(x.dtype)


def log_shares(x: Tensor, dim: int) -> Tensor:
    """The logarithm of softmax. The shift is a constant, since the result does not depend on it."""
    shifted = x - constant(numbers(x).max(dim, keepdims=True), x)
    return shifted - wide(shifted.exp()).sum(dim, keepdim=True).log().to(x.dtype)
