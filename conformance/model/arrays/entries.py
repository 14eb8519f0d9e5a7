"""The entries of NumPy's arrays, bfloat16 and float8 included, and their neighbours in a dtype."""

from typing import Any, TypeAlias

import ml_dtypes  # noqa: F401  # It teaches NumPy their names.
import numpy as np
from numpy.typing import ArrayLike, NDArray

from opcheck.conformance.model import FLOAT8S, is_inexact
from opcheck.conformance.model.dtypes import Dtype

Array: TypeAlias = NDArray[Any]
NOT_IN_NUMPY = ("bfloat16", *FLOAT8S)


def has_subnormal(array: Array) -> bool:
    """Those of float8 do not count: they are normal in the dtypes that compute with them."""
    if not is_inexact(array.dtype.name) or array.itemsize == 1:
        return False
    tiny = Dtype.of(array.dtype.name).tiny
    parts = (array.real, array.imag) if array.dtype.kind == "c" else (array,)
    with np.errstate(invalid="ignore"):
        sizes = (np.abs(part.astype(np.float64)) for part in parts)
        return any(np.any((size > 0) & (size < tiny)) for size in sizes)


def oddities(array: Array) -> frozenset[str]:
    """Which of "empty", "nan", "inf" and "-inf" it is or holds."""
    if not array.size:
        return frozenset(["empty"])
    with np.errstate(invalid="ignore"):
        odd = array[~np.isfinite(array)].astype(np.complex128).view(np.float64)
    return frozenset(map(str, np.unique(odd[~np.isfinite(odd)])))


def ordinals(values: ArrayLike, dtype: str) -> Array:
    """Numbers the dtype's values in order, with both zeros at 0."""
    with np.errstate(over="ignore"):
        array = np.asarray(values, np.float64).astype(dtype)
    sizes = np.abs(array).view(f"i{array.itemsize}").astype(np.int64)
    return np.asarray(np.where(np.signbit(array), -sizes, sizes))


def from_ordinals(numbers: ArrayLike, dtype: str) -> Array:
    """As float64. Numbers beyond the range give the largest finite value."""
    sizes = np.minimum(np.abs(numbers), ordinals(Dtype.of(dtype).max, dtype))
    values = sizes.astype(f"i{np.dtype(dtype).itemsize}").view(dtype).astype(np.float64)
    return np.asarray(np.copysign(values, numbers))


def converted(array: Array, dtype: str) -> Array:
    """As `astype`, which warns of a lost imaginary part."""
    return (array if np.dtype(dtype).kind == "c" else array.real).astype(dtype)
