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
    "erf": "paddle.erf",
    "erfinv": "paddle.erfinv",
    "lgamma": "paddle.lgamma",
    "digamma": "paddle.digamma",
    "logit": "paddle.logit",
    "expm1": "paddle.expm1",
    "log1p": "paddle.log1p",
    "sinc": "paddle.sinc",
    "sinh": "paddle.sinh",
    "cosh": "paddle.cosh",
    "tanh": "paddle.tanh",
    "asinh": "paddle.asinh",
    "acosh": "paddle.acosh",
    "atanh": "paddle.atanh",
    "logaddexp": "paddle.logaddexp",
    "hypot": "paddle.hypot",
    "atan2": "paddle.atan2",
    "sigmoid": "paddle.nn.functional.sigmoid",
    "log_sigmoid": "paddle.nn.functional.log_sigmoid",
    "gelu": "paddle.nn.functional.gelu",
    "silu": "paddle.nn.functional.silu",
    "mish": "paddle.nn.functional.mish",
    # By default it returns x from 20 on, which float64 can tell from softplus up to 34: see
    # https://www.paddlepaddle.org.cn/documentation/docs/en/api/paddle/nn/functional/softplus_en.html
    "softplus": "lambda x: paddle.nn.functional.softplus(x, threshold=40)",
}


def _logsumexp_limit(call: Call) -> str | None:
    # https://www.paddlepaddle.org.cn/documentation/docs/en/api/paddle/logsumexp_en.html
    return "paddle.logsumexp documents no rank above 4" if call.case.arrays[0].ndim > 4 else None


LIMITS: dict[str, Callable[[Call], str | None]] = {"logsumexp": _logsumexp_limit}
