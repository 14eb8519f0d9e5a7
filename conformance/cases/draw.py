"""Random inputs that come out the same, bit for bit, on every machine."""

import hashlib
import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from opcheck.conformance.model import COMPLEXES, Dtype, Level
from opcheck.conformance.model.arrays.entries import Array

T = TypeVar("T")
Shape = int | Sequence[int]


class Draw:
    """What a family draws its inputs from: the dtype under test, and a seeded stream.

    Only PCG64's raw output is used, since NumPy does not promise that its distributions stay the
    same. A family keeps to +, -, *, /, sqrt and ldexp on real arrays: the last bits of BLAS, libm
    and NumPy's complex product vary with the processor.
    """

    def __init__(self, dtype: str, key: str) -> None:
        self.dtype = dtype
        self.dropped: dict[object, Level] = {}
        """The level of each case that the family gave up, by a key that its retries share."""
        self._bits = np.random.PCG64(int.from_bytes(hashlib.sha256(key.encode()).digest()))

    @property
    def is_complex(self) -> bool:
        return self.dtype in COMPLEXES

    @property
    def limits(self) -> Dtype:
        return Dtype.of(self.dtype)

    def _raw(self, shape: Shape) -> Array:
        shape = (shape,) if isinstance(shape, int) else tuple(shape)
        return np.asarray(self._bits.random_raw(math.prod(shape))).reshape(shape)

    def uniform(self, shape: Shape, low: float = -1.0, high: float = 1.0) -> Array:
        """float64 values in [low, high)."""
        unit = (self._raw(shape) >> np.uint64(11)) * 2.0**-53
        return np.asarray(low + (high - low) * unit)

    def integers(self, shape: Shape, low: int, high: int) -> Array:
        """int64 values in [low, high)."""
        return np.asarray((self._raw(shape) % np.uint64(high - low)).astype(np.int64) + low)

    def choice(self, options: Sequence[T]) -> T:
        return options[int(self.integers((), 0, len(options)))]

    def permutation(self, count: int) -> Array:
        return np.argsort(self._raw(count), kind="stable")

    def cast(self, real: ArrayLike, imaginary: ArrayLike = 0.0) -> Array:
        """Round to the dtype under test. A real dtype drops `imaginary`."""
        with np.errstate(over="ignore", invalid="ignore"):
            array: Array = np.array(real).astype(self.dtype)
            if self.is_complex:
                array.imag += np.asarray(imaginary)
        return array

    def values(self, shape: Shape, scale: ArrayLike = 1.0) -> Array:
        """An array of the dtype under test, each part of it uniform in ±scale."""
        factor = np.asarray(scale)
        real = self.uniform(shape) * factor
        return self.cast(real, self.uniform(shape) * factor) if self.is_complex else self.cast(real)
