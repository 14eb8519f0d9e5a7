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
    limits: tuple[float, float] | None = None
    """`tiny` and `max`, for a format that spends its last exponent otherwise than IEEE 754."""
    nans: tuple[int, ...] = ()
    """The codes of NaN, for a format that has only a few."""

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
        return self.limits[0] if self.limits else 2.0 ** (2 - (1 << self.bits - self.precision - 1))

    @cached_property
    def max(self) -> float:
        return self.limits[1] if self.limits else 2 / self.tiny * (2 - self.eps)

    @cached_property
    def smallest_subnormal(self) -> float:
        return self.tiny * self.eps

    def nan_bits(self, salt: int) -> int:
        """Arithmetic quiets this one, so even `x[i] *= 2` out of bounds leaves a trace."""
        if self.nans:
            return self.nans[salt % len(self.nans)]
        return (1 << self.bits - 1) - (1 << self.precision - 1) + 1 + salt % 16


KNOWN_DTYPES = {
    dtype.name: dtype
    for dtype in (
        Dtype("float16", "float", 16, 11),
        Dtype("bfloat16", "float", 16, 8),
        Dtype("float32", "float", 32, 24),
        Dtype("float64", "float", 64, 53),
        Dtype("float8_e4m3fn", "float", 8, 4, (2.0**-6, 448.0), (0x7F, 0xFF)),
        Dtype("float8_e4m3fnuz", "float", 8, 4, (2.0**-7, 240.0), (0x80,)),
        Dtype("float8_e5m2", "float", 8, 3, None, (0x7D, 0x7E, 0xFD, 0xFE)),
        Dtype("float8_e5m2fnuz", "float", 8, 3, (2.0**-15, 57344.0), (0x80,)),
        Dtype("float8_e8m0fnu", "float", 8, 1, (2.0**-127, 2.0**127), (0xFF,)),
        Dtype("complex64", "complex", 32, 24),
        Dtype("complex128", "complex", 64, 53),
        *(Dtype(f"{u}int{bits}", "integer", bits) for u in ("", "u") for bits in (8, 16, 32, 64)),
        Dtype("bool", "bool", 8),
    )
}
FLOAT8S = tuple(name for name in KNOWN_DTYPES if name.startswith("float8"))
"""They are stored and converted, and have no arithmetic of their own."""
FLOATS = ("float16", "bfloat16", "float32", "float64")
COMPLEXES = tuple(name for name, dtype in KNOWN_DTYPES.items() if dtype.kind == "complex")
INTEGERS = ("int32", "int64")
SHORT_INTEGERS = ("int8", "uint8", "int16")
DTYPES = (*FLOATS, *COMPLEXES, *INTEGERS, "bool", *FLOAT8S, *SHORT_INTEGERS)
"""Those that a run can name. An argument may have any that is known."""
_INEXACT = frozenset([*FLOATS, *COMPLEXES, *FLOAT8S])


def is_inexact(dtype: str) -> bool:
    return dtype in _INEXACT


def has_arithmetic(dtype: str) -> bool:
    """Whether it is floating or complex, and wider than float8."""
    return dtype in FLOATS or dtype in COMPLEXES
