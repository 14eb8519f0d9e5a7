"""Arrays in arithmetic wider than any dtype under test, for references that are array formulas."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import mpmath
import numpy as np

from opcheck.conformance.dtypes import Array

# Errors are measured against a norm, so cancellation costs no digits that count, and a fixed
# precision settles them.
_PRECISION = 192
_MPMATH_OPERATIONS = 200
_LONG_DOUBLE_IS_WIDER = np.finfo(np.longdouble).nmant >= 63


class Widen(Protocol):
    def __call__(self, array: Array, /) -> Array: ...


def to_mpmath(array: Array) -> Array:
    """The same numbers, exactly, as an object array of mpmath values."""
    kind = np.complex128 if array.dtype.kind == "c" else np.float64
    wide = np.empty(array.size, object)
    wide[:] = [mpmath.mpmathify(number) for number in array.astype(kind).ravel().tolist()]
    return wide.reshape(array.shape)


def to_long_double(array: Array) -> Array:
    if array.dtype.kind == "c":
        return array.astype(np.clongdouble)
    return array.astype(np.float64).astype(np.longdouble)


@contextmanager
def wide_arithmetic(operations: int) -> Iterator[Widen]:
    """Gives the function that widens arrays for a formula of about this many operations.

    mpmath takes the small ones. On large ones long double stands in, where it has at least 11
    bits more than float64: its own error is then 1/2048 of that of a float64 kernel.
    """
    stand_in = _LONG_DOUBLE_IS_WIDER and operations > _MPMATH_OPERATIONS
    with mpmath.workprec(_PRECISION), np.errstate(all="ignore"):
        yield to_long_double if stand_in else to_mpmath


def magnitudes(wide: Array) -> Array:
    """The absolute values of a wide array, as float64."""
    with np.errstate(all="ignore"):
        return np.asarray(np.abs(wide)).astype(np.float64)


def difference(got: Array, exact: Array) -> Array:
    """|got - exact| as float64, subtracted in the arithmetic of `exact`. NaN counts as infinite."""
    widen = to_mpmath if exact.dtype == object else to_long_double
    with mpmath.workprec(_PRECISION), np.errstate(all="ignore"):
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
