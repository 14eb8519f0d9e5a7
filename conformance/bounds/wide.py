"""Arrays in arithmetic wider than any dtype under test, for references that are array formulas."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Protocol

import mpmath
import numpy as np

from opcheck.conformance.model import Dtype
from opcheck.conformance.model.arrays.entries import Array

# Errors are measured against a norm, so cancellation costs no digits that count, and a fixed
# precision settles them.
_PRECISION = 192
_MPMATH_OPERATIONS = 200
_PRODUCTS_WITHOUT_BLAS = 2**18
_LONG_DOUBLE_IS_WIDER = np.finfo(np.longdouble).nmant >= 63


class Widen(Protocol):
    def __call__(self, array: Array, /) -> Array: ...


def to_mpmath(array: Array) -> Array:
    """The same numbers, exactly, as an object array of mpmath values."""
    kind = np.complex128 if array.dtype.kind == "c" else np.float64
    wide = np.empty(array.size, object)
    wide[:] = [mpmath.mpmathify(number) for number in array.astype(kind).ravel().tolist()]
    return wide.reshape(array.shape)


def to_double(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def to_long_double(array: Array) -> Array:
    if array.dtype.kind == "c":
        return array.astype(np.clongdouble)
    return array.astype(np.float64).astype(np.longdouble)


@contextmanager
def wide_arithmetic(operations: int, dtype: str = "float64") -> Iterator[Widen]:
    """Gives the function that widens arrays for a formula of about this many operations.

    mpmath takes the small ones. On large ones long double stands in, where it has at least 11
    bits more than float64: its own error is then 1/2048 of that of a float64 kernel. For a
    narrower `dtype`, float64 does.
    """
    stand_in = _LONG_DOUBLE_IS_WIDER and operations > _MPMATH_OPERATIONS
    with mpmath.workprec(_PRECISION), np.errstate(all="ignore"):
        if operations > _MPMATH_OPERATIONS and Dtype.of(dtype).precision <= 24:
            yield to_double
        else:
            yield to_long_double if stand_in else to_mpmath


def wide_product(a: Array, b: Array) -> Array:
    """a @ b of wide arrays. Long double has no BLAS, so a large product is split for float64's."""
    is_large = a.size * b.shape[-1] > _PRODUCTS_WITHOUT_BLAS and a.shape[-1] <= 2**16
    if a.dtype not in (np.longdouble, np.clongdouble) or not is_large:
        return np.asarray(a @ b)
    a, b = to_double(a), to_double(b)
    left, right = _leading_bits(a, -1), _leading_bits(b, -2)
    rest = (a - left) @ b + left @ (b - right)
    return np.asarray(to_long_double(left @ right) + rest)


def _leading_bits(array: Array, axis: int) -> Array:
    """17 bits below each line's largest entry, so that 2¹⁷ products of them add up exactly."""
    step = np.ldexp(1.0, np.frexp(np.abs(array).max(axis, keepdims=True))[1] - 17)
    return np.asarray(np.round(array / step) * step)


def magnitudes(wide: Array) -> Array:
    """The absolute values of a wide array, as float64."""
    with np.errstate(all="ignore"):
        return np.asarray(np.abs(wide)).astype(np.float64)


def difference(got: Array, exact: Array) -> Array:
    """|got - exact| as float64, subtracted in the arithmetic of `exact`. NaN counts as infinite."""
    widen = to_mpmath if exact.dtype == object else to_long_double
    if exact.dtype in (np.float64, np.complex128):
        widen = to_double
    precise = mpmath.workprec(_PRECISION) if widen is to_mpmath else nullcontext()
    with precise, np.errstate(all="ignore"):
        gap = magnitudes(widen(got) - exact)
    return np.where(np.isnan(gap), np.inf, gap)


def narrow(number: Any) -> complex:
    """A number of any arithmetic as a Python bool, int, float or complex, for a message."""
    if isinstance(number, np.bool_ | np.integer):
        number = number.item()
    if isinstance(number, int):
        return number
    with np.errstate(all="ignore"):
        if isinstance(number, complex | np.complexfloating | mpmath.mpc):
            return complex(number)
        return float(number)
