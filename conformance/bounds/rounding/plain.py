"""Has torch take attention and recurrent layers step by step, and not in one fused kernel."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from opcheck.conformance.bounds.rounding.rules.composites import attention


class _Plain(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.nn.functional.scaled_dot_product_attention:
            return attention(*args, **(kwargs or {}))
        if function is not torch.lstm:
            return function(*args, **(kwargs or {}))
        was_enabled, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, False
        try:
            return function(*args, **(kwargs or {}))
        finally:
            torch.backends.mkldnn.enabled = was_enabled


@contextmanager
def plain_steps() -> Iterator[None]:
    with sdpa_kernel(SDPBackend.MATH), _Plain():
        yield
