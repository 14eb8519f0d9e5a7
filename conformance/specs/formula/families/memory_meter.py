"""Tells from a plain run of a formula how much memory its reference will take."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# Bytes, fitted to the peaks of norms, attention and products. Each result is kept for the backward
# pass, twice and with its estimates, and the rule for a step has several float64 arrays under way.
_FOR_EACH_ENTRY, _FOR_THE_LARGEST = 52, 64
_STEPS_IN_ATTENTION = 6


class MemoryMeter(TorchDispatchMode):  # type: ignore[misc]
    """Raises `MemoryError` before the step that would take the estimate past `most` bytes."""

    def __init__(self, most: float, given: Sequence[int], *, keeps_graph: bool) -> None:
        super().__init__()
        self._most, self._keeps_graph = most, keeps_graph
        self._total, self._largest = sum(given), max(given, default=0)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    @property
    def estimate(self) -> int:
        return _FOR_EACH_ENTRY * self._total * self._keeps_graph + _FOR_THE_LARGEST * self._largest

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.is_view:
            return op(*args, **(kwargs or {}))
        name, foreseen = op.overloadpacket.__name__, _foreseen(op, args)
        self._add(foreseen, _STEPS_IN_ATTENTION if "attention" in name else 1)
        result = op(*args, **(kwargs or {}))
        made = sum(x.numel() for x in tree_leaves(result) if isinstance(x, Tensor))
        self._add(made, made > foreseen)
        return result

    def _add(self, entries: int, times: int) -> None:
        self._total, self._largest = self._total + entries * times, max(self._largest, entries)
        if self.estimate > self._most:
            raise MemoryError


def _foreseen(op: Any, args: Any) -> int:
    """The size of a result, for the steps that can make one far larger than their operands."""
    name, shapes = op.overloadpacket.__name__, [x.shape for x in args if isinstance(x, Tensor)]
    if name in ("mm", "bmm", "addmm", "baddbmm"):
        return int(math.prod(shapes[-2][:-1]) * shapes[-1][-1])
    if "attention" in name or "cdist" in name:
        return int(math.prod(shapes[0][:-1]) * shapes[1][-2])
    if torch.Tag.pointwise in op.tags or name in ("clone", "_to_copy", "masked_fill"):
        return math.prod(np.broadcast_shapes(*shapes))
    sizes = [x for x in args if isinstance(x, list) and all(type(n) is int for n in x)]
    is_made = name.removeprefix("new_") in ("zeros", "ones", "full", "empty", "repeat") and sizes
    return math.prod([*sizes[0], *(shapes[0] if name == "repeat" else ())]) if is_made else 0
