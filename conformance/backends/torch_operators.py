"""PyTorch's version of each dense operator."""

from collections.abc import Callable
from typing import Any

from opcheck.conformance.backends.base import Offer
from opcheck.conformance.calls import Call


def logsumexp(x: Any, *, axis: Any = None, keepdim: bool = False) -> Any:
    # torch wants the axes named, and lets axis 0 stand for those of a scalar.
    return x.logsumexp(tuple(range(max(x.ndim, 1))) if axis is None else axis, keepdim)


OPERATORS: dict[str, Offer] = {
    "matmul": "torch.matmul",
    "softmax": "lambda x, axis=-1: torch.softmax(x, axis)",
    "logsumexp": logsumexp,
    "ormqr": "torch.ormqr",
    "eigh": "torch.linalg.eigh",
    "eigvalsh": "torch.linalg.eigvalsh",
    "i0": "torch.special.i0",
    "i0e": "torch.special.i0e",
    "i1": "torch.special.i1",
    "i1e": "torch.special.i1e",
}
LIMITS: dict[str, Callable[[Call], str | None]] = {}
