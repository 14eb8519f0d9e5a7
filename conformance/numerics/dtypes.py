"""Facts about dtypes, bfloat16 included, which NumPy alone does not know."""

from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from opcheck.conformance.model import is_inexact

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Limits:
    """`finfo` as Python numbers, so that arithmetic on them does not happen in the dtype."""

    eps: float
    tiny: float
    max: float
    smallest_subnormal: float
    precision: int  # Bits of the significand, the hidden one included.


def real_dtype(dtype: str) -> str:
    return {"complex64": "float32", "complex128": "float64"}.get(dtype, dtype)


@cache
def limits(dtype: str) -> Limits:
    """The limits of a floating dtype, or of a complex one's parts."""
    info = ml_dtypes.finfo(np.dtype(real_dtype(dtype)))
    values = (info.eps, info.tiny, info.max, info.smallest_subnormal)
    eps, tiny, largest, subnormal = map(float, values)
    return Limits(eps, tiny, largest, subnormal, int(info.nmant) + 1)


def has_subnormal(array: Array) -> bool:
    if not is_inexact(array.dtype.name):
        return False
    tiny = limits(array.dtype.name).tiny
    parts = (array.real, array.imag) if array.dtype.kind == "c" else (array,)
    with np.errstate(invalid="ignore"):
        sizes = (np.abs(part.astype(np.float64)) for part in parts)
        return any(np.any((size > 0) & (size < tiny)) for size in sizes)
