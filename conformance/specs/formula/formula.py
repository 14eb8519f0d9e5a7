"""A formula that can be run on a case's arrays, in its own dtypes."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch import Tensor

from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.formula.convention import Convention
from opcheck.conformance.specs.formula.host import OnHost


def to_tensor(array: Array) -> Tensor:
    array = np.array(array, order="C")
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_array(tensor: Tensor) -> Array:
    tensor = tensor.detach().cpu().contiguous()
    if tensor.dtype == torch.bfloat16:
        return np.array(tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16))
    return np.array(tensor.numpy())


@dataclass(frozen=True, eq=False)
class Formula:
    function: Any
    convention: Convention
    params: Mapping[str, Any]
    """Those that the example passes."""
    written: tuple[int, ...] = ()
    """The arrays that it changes, whose new values count as further outputs."""
    differentiated: tuple[int, ...] = ()
    may_name_devices: bool = False
    """A user's may. The catalogue's do not, and are spared the cost of watching for it."""

    def __call__(
        self, tensors: Sequence[Tensor | None], params: Mapping[str, Any] | None = None
    ) -> list[Tensor]:
        home = "meta" if any(x is not None and x.is_meta for x in tensors) else "cpu"
        on_host = OnHost(home) if self.may_name_devices else nullcontext()
        with warnings.catch_warnings(action="ignore"), on_host:
            outputs = as_outputs(_adapted(self)(*tensors, **{**self.params, **(params or {})}))
        for output in outputs:
            if not isinstance(output, Tensor):
                raise TypeError(f"it returns {type(output).__name__}, where tensors are expected")
        return [*outputs, *(tensors[i] for i in self.written)]

    def tensors(
        self, arrays: Sequence[Array | None], *, gradients: bool = False
    ) -> list[Tensor | None]:
        tensors = [None if array is None else to_tensor(array) for array in arrays]
        for leaf in self.leaves(tensors) if gradients else ():
            leaf.requires_grad_()
        return tensors

    def leaves(self, tensors: Sequence[Tensor | None]) -> list[Tensor]:
        return [tensors[i] for i in self.differentiated if tensors[i] is not None]


def as_outputs(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple) else [result]


def pull_back(
    outputs: Sequence[Tensor],
    leaves: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    *,
    again: bool = False,
) -> list[Tensor]:
    """The gradients, zero for an unused leaf. With `again` they can be differentiated."""
    pairs = [
        (y, seed)
        for y, seed in zip(outputs, seeds, strict=True)
        if seed is not None and y.requires_grad
    ]
    if not pairs:
        return [torch.zeros_like(leaf) for leaf in leaves]
    ys, cotangents = zip(*pairs, strict=True)
    return list(
        torch.autograd.grad(
            ys, leaves, cotangents, retain_graph=True, create_graph=again, materialize_grads=True
        )
    )


@lru_cache(maxsize=16)
def _adapted(formula: Formula) -> Callable[..., Any]:
    return formula.convention.adapt(formula.function)
