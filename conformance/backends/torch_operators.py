"""PyTorch's version of each dense operator."""

from collections.abc import Callable

from opcheck.conformance.backends.base import Offer
from opcheck.conformance.calls import Call

OPERATORS: dict[str, Offer] = {
    "ormqr": "torch.ormqr",
    "eigh": "torch.linalg.eigh",
    "eigvalsh": "torch.linalg.eigvalsh",
    "i0": "torch.special.i0",
    "i0e": "torch.special.i0e",
    "i1": "torch.special.i1",
    "i1e": "torch.special.i1e",
}
LIMITS: dict[str, Callable[[Call], str | None]] = {}
