"""Fresh codes and scales."""

import math
from dataclasses import dataclass, replace

import numpy as np

from opcheck.conformance.cases import values
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.structures.scene import Shape
from opcheck.conformance.model import FLOAT8S, Argument, Dtype, is_inexact
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.formula.families.samplers import ArgumentSampler
from opcheck.conformance.specs.formula.quantised.roles import Roles

_TELLING = 8  # Fewer scales than this are all powers of two by chance too often.
_E8M0 = "float8_e8m0fnu"


@dataclass(frozen=True, eq=False)
class Codes(ArgumentSampler):
    """Integers from one end to the other; or, as bytes, float8 numbers of the size `scale`."""

    held_as: str = ""

    def drawn(self, draw: Draw, shape: Shape) -> Array:
        if self.held_as:
            return self.holding(values.bell(draw, shape) * self.scale)
        low, high = map(int, self.ends)
        halves = draw.integers(shape, low // 2, high // 2 + 1)  # All of int64 is too many at once.
        entries = np.clip(2 * halves + draw.integers(shape, 0, 2), low, high)
        return np.asarray(entries).astype(self.example.dtype)

    def holding(self, numbers: Array) -> Array:
        most = Dtype.of(self.held_as).max
        return (
            np.asarray(np.clip(numbers, -most, most)).astype(self.held_as).view(self.example.dtype)
        )


@dataclass(frozen=True, eq=False)
class Scale(Codes):
    """Positive, with exponents from one end to the other."""

    is_power_of_two: bool = False

    def drawn(self, draw: Draw, shape: Shape) -> Array:
        return self.between(draw, shape, *map(int, self.ends))

    def between(self, draw: Draw, shape: Shape, low: int, high: int) -> Array:
        fractions = np.ones(shape) if self.is_power_of_two else draw.uniform(shape, 1, 2)
        numbers = np.asarray(np.ldexp(fractions, draw.integers(shape, low, high + 1)))
        return self.holding(numbers) if self.held_as else numbers

    def holding(self, numbers: Array) -> Array:
        return super().holding(np.maximum(numbers, Dtype.of(self.held_as).smallest_subnormal))

    def cast(self, entries: Array, tested: str) -> Array:
        if self.held_as:
            return np.asarray(entries).astype(self.example.dtype)
        limits = Dtype.of(tested if self.role.dtype == "tested" else self.example.dtype.name)
        within = np.clip(entries.astype(np.float64), limits.smallest_subnormal, limits.max)
        return super().cast(np.where(entries == 0, 0, within), tested)


def sampler_of(
    i: int, role: Argument, x: Array, roles: Roles, *, is_free: bool
) -> ArgumentSampler | None:
    """For codes or a scale. `is_free` says that it is no index, and steers nothing."""
    held_as = roles.held_as.get(i, "") if x.itemsize == 1 else ""
    if i in roles.scales and (is_free or is_inexact(x.dtype.name)):
        return _scale(role, x, held_as)
    if x.dtype.name in FLOAT8S:
        return ArgumentSampler(role, x, "real", _size(x))
    if i not in roles.codes or not is_free:
        return None
    if held_as:
        return Codes(role, x, "codes", _size(x.view(held_as)), held_as=held_as)
    ends = int(np.iinfo(x.dtype).min), int(np.iinfo(x.dtype).max)
    if i not in roles.packed and x.size:
        # There may be one 4-bit code in each byte.
        narrower = [(0, 15), (-8, 7)] if x.itemsize == 1 else []
        ends = next((e for e in narrower if e[0] <= x.min() and x.max() <= e[1]), ends)
    return Codes(role, x, "codes", ends=ends)


def _size(x: Array) -> float:
    """A power of two near the root mean square, of which three still fit the dtype."""
    numbers = x.astype(np.float64)
    numbers = numbers[np.isfinite(numbers)]
    size = math.sqrt(np.mean(numbers**2)) if numbers.any() else 1.0
    return 2.0 ** min(round(math.log2(size)), math.floor(math.log2(Dtype.of(x.dtype.name).max / 3)))


def _scale(role: Argument, x: Array, held_as: str) -> ArgumentSampler:
    if x.dtype == np.uint8 and not held_as:
        used = x[x > 0] if x.any() else x
        ends = max(int(used.min()) - 2, 1), min(int(used.max()) + 2, 254)
        # The bits of float8_e4m3fn, if they are that, end at 126.
        return Codes(
            role, x, "scale", ends=(ends[0], min(ends[1], 126) if x.max() < 127 else ends[1])
        )
    numbers = (x.view(held_as) if held_as else x).astype(np.float64)
    fractions, exponents = np.frexp(numbers[np.isfinite(numbers) & (numbers > 0)])
    low, high = (int(end(exponents)) - 1 if exponents.size else 0 for end in (np.min, np.max))
    is_power = _E8M0 in (held_as, x.dtype.name) or (
        x.size >= _TELLING and low < high and bool((fractions == 0.5).all())
    )
    # A block of zeros has a tiny scale, which is no model for the others.
    found = Scale(role, x, "scale", ends=(max(low, high - 6) - 1, high + is_power), held_as=held_as)
    return replace(found, is_power_of_two=is_power)
