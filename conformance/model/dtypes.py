"""What opcheck knows of each dtype. Its name is the same in NumPy and in every framework."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal


@dataclass(frozen=True)
class Dtype:
    """The limits are Python numbers, so that arithmetic on them does not happen in the dtype.

    Those of a complex dtype are its parts'.
    """

    name: str
    kind: Literal["float", "complex", "integer", "bool"]
    bits: int
    """Of one entry, or of each part of a complex one."""
    precision: int = 0
    """Bits of the significand, the hidden one included."""

    @staticmethod
    def of(name: str) -> "Dtype":
        return KNOWN_DTYPES[name]

    @property
    def part(self) -> str:
        """The dtype of its real part."""
        return f"float{self.bits}" if self.kind == "complex" else self.name

    @cached_property
    def eps(self) -> float:
        return 2.0 ** (1 - self.precision)

    @cached_property
    def tiny(self) -> float:
        """The least normal number."""
        return 2.0 ** (2 - (1 << self.bits - self.precision - 1))

    @cached_property
    def max(self) -> float:
        return 2 / self.tiny * (2 - self.eps)

    @cached_property
    def smallest_subnormal(self) -> float:
        return self.tiny * self.eps

    @property
    def signalling_nan(self) -> int:
        """Its bits. Arithmetic quiets it, so even `x[i] *= 2` out of bounds leaves a trace."""
        return (1 << self.bits - 1) - (1 << self.precision - 1) + 1


KNOWN_DTYPES = {
    dtype.name: dtype
    for dtype in (
        Dtype("float16", "float", 16, 11),
        Dtype("bfloat16", "float", 16, 8),
        Dtype("float32", "float", 32, 24),
        Dtype("float64", "float", 64, 53),
        Dtype("complex64", "complex", 32, 24),
        Dtype("complex128", "complex", 64, 53),
        *(Dtype(f"{u}int{bits}", "integer", bits) for u in ("", "u") for bits in (8, 16, 32, 64)),
        Dtype("bool", "bool", 8),
    )
}
FLOATS = tuple(name for name, dtype in KNOWN_DTYPES.items() if dtype.kind == "float")
COMPLEXES = tuple(name for name, dtype in KNOWN_DTYPES.items() if dtype.kind == "complex")
INTEGERS = ("int32", "int64")
DTYPES = (*FLOATS, *COMPLEXES, *INTEGERS, "bool")
"""Those that a run can name. An argument may have any that is known."""


def is_inexact(dtype: str) -> bool:
    return dtype in FLOATS or dtype in COMPLEXES
