"""Which factors a kernel may round, because tensor cores take no wider ones.

A formula on 16-bit inputs often says `.float()` throughout. Its kernel still has to round
attention's probabilities, or a dequantised weight, before it can multiply them with a matrix.
"""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from opcheck.conformance.bounds.rounding.rules.estimate import Factors, Step

_HALVES = {torch.bfloat16: "bfloat16", torch.float16: "float16"}
_PRODUCTS = ("mm", "bmm")


class Origins:
    """Notes which tensors were computed from 16-bit ones. Rotary angles, for one, are not."""

    def __init__(self) -> None:
        self._halves: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        self._has_recurrence = False

    def _half_of(self, tensors: Sequence[Tensor]) -> Any:
        found = {x.dtype for x in tensors}
        if self._halves:
            found |= {self._halves.get(x.untyped_storage()) for x in tensors if _is_dense(x)}
        return next((half for half in _HALVES if half in found), None)

    def mark(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        wide = [x for x in results if x.dtype == torch.float32 and _is_dense(x)]
        if wide and (half := self._half_of(operands)):
            self._halves.update((x.untyped_storage(), half) for x in wide)

    def _is_chunked(self, tensors: Sequence[Tensor], step: Step) -> bool:
        """A recurrence adds outer products to a state, and multiplies that by a vector.

        Its kernel does a chunk of each as a product of matrices.
        """
        if any(x.variance is None for x in step.estimates) or min(x.ndim for x in tensors) < 2:
            return False
        first, second = (
            {axis for axis in (-1, -2) if x.shape[axis] == 1 or not x.stride(axis)} for x in tensors
        )
        self._has_recurrence |= bool(first and second and len(first | second) == 2)
        return self._has_recurrence and bool(first or second)

    def factors(self, name: str, tensors: Sequence[Tensor], step: Step) -> Factors | None:
        """For a step in float32 that tensor cores may do."""
        if len(tensors) != 2 or any(x.dtype != torch.float32 for x in tensors):
            return None
        if name == "mul" and "tf32" in step.contract.allow and self._is_chunked(tensors, step):
            half = self._half_of(tensors) or torch.float16  # Which has as many bits as TF32.
            return Factors(_HALVES[half], (True, True))
        if name not in _PRODUCTS or not (half := self._half_of(tensors)):
            return None
        left, right = (
            not (estimate.is_given or torch.equal(x.to(half).float(), x))
            for x, estimate in zip(tensors, step.estimates, strict=True)
        )
        return Factors(_HALVES[half], (left, right))


def _is_dense(x: Tensor) -> bool:
    return bool(x.layout == torch.strided and not x._is_zerotensor())
