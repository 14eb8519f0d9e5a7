"""Runs torch code as if its sums had been added up in another order."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_SUMS = """sum mean var var_mean std std_mean linalg_vector_norm cumsum logsumexp _softmax
    _safe_softmax _log_softmax mm bmm mv dot addmm addmv baddbmm convolution native_layer_norm
    native_group_norm _fused_rms_norm _scaled_dot_product_flash_attention_for_cpu"""
_NAMES = frozenset(_SUMS.split())


class Nudged(TorchDispatchMode):  # type: ignore[misc]
    """Each sum is taken in float64, multiplied by a factor, and rounded to its own dtype."""

    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor, self.sums = factor, 0

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        is_sum = op.overloadpacket.__name__ in _NAMES and "out" not in kwargs
        first = tree_leaves(args)[0] if is_sum else None
        if not isinstance(first, torch.Tensor) or not first.is_floating_point():
            return op(*args, **kwargs)
        self.sums += 1
        dtype = kwargs.pop("dtype", None) or first.dtype
        args, kwargs = tree_map_only(
            torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, (args, kwargs)
        )
        return tree_map_only(
            torch.Tensor, lambda y: (y * self.factor).to(dtype), op(*args, **kwargs)
        )
