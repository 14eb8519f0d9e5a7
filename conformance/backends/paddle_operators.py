"""Paddle's version of each dense operator."""

from collections.abc import Callable

from opcheck.conformance.backends.base import Offer
from opcheck.conformance.calls import Call

OPERATORS: dict[str, Offer] = {
    "ormqr": "paddle.linalg.ormqr",
    "eigh": "paddle.linalg.eigh",
    "eigvalsh": "paddle.linalg.eigvalsh",
    "i0": "paddle.i0",
    "i0e": "paddle.i0e",
    "i1": "paddle.i1",
    "i1e": "paddle.i1e",
}
LIMITS: dict[str, Callable[[Call], str | None]] = {}
