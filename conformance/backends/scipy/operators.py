"""SciPy's version of each dense operator."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from opcheck.conformance.backends.base import OperatorSource
from opcheck.conformance.model import Call


def ormqr(input: Any, tau: Any, other: Any, *, left: bool = True, transpose: bool = False) -> Any:
    # SciPy has only LAPACK's routine: one matrix a call, and one column for each reflector.
    is_complex = other.dtype.kind == "c"
    routine = scipy.linalg.get_lapack_funcs("unmqr" if is_complex else "ormqr", (other,))
    side, trans = "L" if left else "R", ("C" if is_complex else "T") if transpose else "N"
    result = np.empty_like(other)
    for i in np.ndindex(other.shape[:-2]):
        work = 64 * max(other.shape[-2:]) + 4160
        reflectors = input[i][:, : tau.shape[-1]]
        result[i], _, info = routine(side, trans, reflectors, tau[i], other[i], work)
        if info:
            raise ValueError(f"LAPACK refused argument {-info}")
    return result


def _ormqr_limit(call: Call) -> str | None:
    if call.cell.check == "invalid":
        return "SciPy has only the bare LAPACK routine, which is not given invalid shapes"
    if any(0 in array.shape[-2:] for array in (call.case.arrays[0], call.case.arrays[2])):
        return "SciPy's wrapper of LAPACK takes no empty matrix"
    return None


def eigh(x: Any, *, UPLO: str = "L", vectors: bool = True) -> Any:
    # By default SciPy refuses NaN even in the triangle that it does not read, as check_finite in
    # https://docs.scipy.org/doc/scipy/reference/generated/scipy.linalg.eigh.html says. Its default
    # driver is MRRR, for which LAPACK's own tests allow more; "evd" is what the others use.
    lower = {"L": True, "U": False}[UPLO]
    return scipy.linalg.eigh(
        x, lower=lower, eigvals_only=not vectors, check_finite=False, driver="evd"
    )


def eigvalsh(x: Any, *, UPLO: str = "L") -> Any:
    return eigh(x, UPLO=UPLO, vectors=False)


def _eigh_limit(call: Call) -> str | None:
    if call.params["UPLO"] not in ("L", "U"):
        return "SciPy takes a flag in place of UPLO"
    if 0 in call.case.arrays[0].shape[:-2]:
        return "SciPy takes no batch of size zero"
    return None


def _special_limit(call: Call) -> str | None:
    if call.dtype in ("float16", "bfloat16"):
        return "SciPy's special functions have no 16-bit loops"
    return None


def _bfloat16_limit(call: Call) -> str | None:
    return "bfloat16 is no dtype of NumPy's own" if call.dtype == "bfloat16" else None


def logsumexp(x: Any, *, axis: Any = None, keepdim: bool = False) -> Any:
    return scipy.special.logsumexp(x, axis, keepdims=keepdim)


def cdist(x1: Any, x2: Any, *, p: float = 2.0, compute_mode: str = "") -> Any:
    # SciPy has one method, computes in float64, and gives the share of the entries that differ.
    if p == 0:
        return np.rint(scipy.spatial.distance.cdist(x1, x2, "hamming") * x1.shape[1]).astype(
            x1.dtype
        )
    return scipy.spatial.distance.cdist(x1, x2, "minkowski", p=p).astype(x1.dtype)


def _cdist_limit(call: Call) -> str | None:
    return "SciPy's cdist takes no batch" if any(x.ndim > 2 for x in call.case.arrays) else None


_SPECIAL: dict[str, OperatorSource] = {
    "i0": "scipy.special.i0",
    "i0e": "scipy.special.i0e",
    "i1": "scipy.special.i1",
    "i1e": "scipy.special.i1e",
    "erf": "scipy.special.erf",
    "erfc": "scipy.special.erfc",
    "erfcx": "scipy.special.erfcx",
    "erfinv": "scipy.special.erfinv",
    "ndtr": "scipy.special.ndtr",
    "ndtri": "scipy.special.ndtri",
    "log_ndtr": "scipy.special.log_ndtr",
    "digamma": "scipy.special.digamma",
    "expm1": "scipy.special.expm1",
    "log1p": "scipy.special.log1p",
    "logit": "scipy.special.logit",
    "entr": "scipy.special.entr",
    "softplus": "scipy.special.softplus",
    "xlogy": "scipy.special.xlogy",
    "xlog1py": "scipy.special.xlog1py",
    "lgamma": "scipy.special.gammaln",
    "gammaln": "scipy.special.gammaln",
    "sigmoid": "scipy.special.expit",
    "log_sigmoid": "scipy.special.log_expit",
}
_NUMPY: dict[str, OperatorSource] = {
    "sinc": "np.sinc",
    "sinh": "np.sinh",
    "cosh": "np.cosh",
    "tanh": "np.tanh",
    "asinh": "np.asinh",
    "acosh": "np.acosh",
    "atanh": "np.atanh",
    "logaddexp": "np.logaddexp",
    "hypot": "np.hypot",
    "atan2": "np.atan2",
}
OPERATORS: dict[str, OperatorSource] = {
    "ormqr": ormqr,
    "eigh": eigh,
    "eigvalsh": eigvalsh,
    "cdist": cdist,
    **_SPECIAL,
    **_NUMPY,
}
LIMITS: dict[str, Callable[[Call], str | None]] = {
    "ormqr": _ormqr_limit,
    "eigh": _eigh_limit,
    "eigvalsh": _eigh_limit,
    "cdist": _cdist_limit,
    **dict.fromkeys(_SPECIAL, _special_limit),
    **dict.fromkeys(_NUMPY, _bfloat16_limit),
}

_ARRAY_FORMULAS: dict[str, OperatorSource] = {
    "matmul": "np.matmul",
    "softmax": "lambda x, axis=-1: scipy.special.softmax(x, axis)",
    "logsumexp": logsumexp,
    "isin": "np.isin",
    # NumPy's result has at least the 64 bits of its default integer.
    "vander": "lambda x, **params: np.vander(x, **params).astype(x.dtype)",
}
OPERATORS |= _ARRAY_FORMULAS
LIMITS |= dict.fromkeys(_ARRAY_FORMULAS, _bfloat16_limit)
