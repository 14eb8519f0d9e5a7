"""Paddle's version of each dense operator."""

from collections.abc import Callable

from opcheck.conformance.backends.base import Offer
from opcheck.conformance.calls import Call

OPERATORS: dict[str, Offer] = {
    "matmul": "paddle.matmul",
    "softmax": "paddle.nn.functional.softmax",
    "logsumexp": "paddle.logsumexp",
    "ormqr": "paddle.linalg.ormqr",
    "eigh": "paddle.linalg.eigh",
    "eigvalsh": "paddle.linalg.eigvalsh",
    "i0": "paddle.i0",
    "i0e": "paddle.i0e",
    "i1": "paddle.i1",
    "i1e": "paddle.i1e",
}


def _logsumexp_limit(call: Call) -> str | None:
    # https://www.paddlepaddle.org.cn/documentation/docs/en/api/paddle/logsumexp_en.html
    return "paddle.logsumexp documents no rank above 4" if call.case.arrays[0].ndim > 4 else None


LIMITS: dict[str, Callable[[Call], str | None]] = {"logsumexp": _logsumexp_limit}
