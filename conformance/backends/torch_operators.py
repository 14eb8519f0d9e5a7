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
    "erf": "torch.special.erf",
    "erfc": "torch.special.erfc",
    "erfcx": "torch.special.erfcx",
    "erfinv": "torch.special.erfinv",
    "ndtr": "torch.special.ndtr",
    "ndtri": "torch.special.ndtri",
    "log_ndtr": "torch.special.log_ndtr",
    "digamma": "torch.special.digamma",
    "logit": "torch.special.logit",
    "entr": "torch.special.entr",
    "xlogy": "torch.special.xlogy",
    "xlog1py": "torch.special.xlog1py",
    "lgamma": "torch.lgamma",
    "expm1": "torch.expm1",
    "log1p": "torch.log1p",
    "sinc": "torch.sinc",
    "sinh": "torch.sinh",
    "cosh": "torch.cosh",
    "tanh": "torch.tanh",
    "asinh": "torch.asinh",
    "acosh": "torch.acosh",
    "atanh": "torch.atanh",
    "sigmoid": "torch.sigmoid",
    "logaddexp": "torch.logaddexp",
    "hypot": "torch.hypot",
    "atan2": "torch.atan2",
    "gelu": "torch.nn.functional.gelu",
    "silu": "torch.nn.functional.silu",
    "mish": "torch.nn.functional.mish",
    "log_sigmoid": "torch.nn.functional.logsigmoid",
    # By default it returns x from 20 on, which float64 can tell from softplus up to 34: see
    # https://docs.pytorch.org/docs/stable/generated/torch.nn.Softplus.html
    "softplus": "lambda x: torch.nn.functional.softplus(x, threshold=40)",
}
LIMITS: dict[str, Callable[[Call], str | None]] = {}
