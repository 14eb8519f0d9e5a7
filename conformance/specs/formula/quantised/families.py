"""The families of a formula that quantises: every code, and blocks of awkward values."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import FLOAT8S, Case, Dtype, Family
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.formula.families.factory import LARGE, MEDIUM, NON_FINITE
from opcheck.conformance.specs.formula.families.values import ValueFamilies
from opcheck.conformance.specs.formula.quantised.samplers import Codes, Scale
from opcheck.conformance.specs.formula.shapes.dimensions import Lengths

_WIDTHS = (16, 32, 128, 2**30)  # Of a block. The last is a whole row.
_LONG, _ROWS = 2 * 128 + 37, 9
_MOST_VARIED = 4
# Powers of two, either way. The first leaves a product of two codes room in float32.
_SPREADS = (96, 40, 12, 5)


@dataclass(frozen=True)
class QuantisedFamilies:
    values: ValueFamilies

    def all(self) -> tuple[Family, ...]:
        return (self.codes, self.blocks) if self.values.factory.formula.roles else ()

    @cached_property
    def _lengths(self) -> Lengths:
        """Two blocks and a part of one, on each axis that has blocks."""
        factory, dimensions = self.values.factory, self.values.factory.dimensions
        inner = [n for n, d in enumerate(dimensions.all) if d.blocks or not dimensions.depth(n)]
        outer = {n: _ROWS for n in range(len(dimensions.all)) if dimensions.depth(n) == 1}
        for some in (inner, inner[:1]) if not dimensions.is_of_function else ():
            lengths = dimensions.fitted(outer | dict.fromkeys(some, _LONG), MEDIUM)
            if dimensions.cost(lengths) <= LARGE / 4 and any(
                factory.case(Draw(factory.dtype, ""), lengths)
            ):
                return lengths
        return self.values.small

    def _with(
        self, draw: Draw, i: int, fill: Callable[[Array], Array], **options: Any
    ) -> Iterator[Case]:
        def change(entries: list[Array]) -> None:
            entries[i] = np.asarray(fill(entries[i])) if entries[i].size else entries[i]

        return self.values.factory.case(draw, self._lengths, change, grad=False, **options)

    def codes(self, draw: Draw) -> Iterator[Case]:
        factory = self.values.factory
        for i, sampler in enumerate(factory.samplers):
            if sampler.role.is_layout or sampler.kind in ("range", "example", "structure"):
                continue
            float8 = getattr(sampler, "held_as", "") or sampler.example.dtype.name
            if isinstance(sampler, Scale):
                yield from self._scales(draw, i, sampler, float8)
            elif float8 in FLOAT8S:
                yield from self._float8(draw, i, float8)
            elif isinstance(sampler, Codes):
                low, high = map(int, sampler.ends)
                few = [[low], [high], [low, high], [max(low, 0)]]
                for some in [range(low, high + 1)] * (high - low < 2**16) + few:
                    yield from self._with(draw, i, partial(_each, draw, np.array(some)))

    def _held(self, i: int, codes: Array) -> Array:
        example = self.values.factory.samplers[i].example
        return (
            codes.astype(np.float64) if example.dtype == codes.dtype else codes.view(example.dtype)
        )

    def _float8(self, draw: Draw, i: int, dtype: str) -> Iterator[Case]:
        """All codes together; and those of one size alone, which others would drown in a sum."""
        every, limits = np.arange(256, dtype=np.uint8).view(dtype), Dtype.of(dtype)
        sizes = np.abs(every.astype(np.float64))
        edges = [0, limits.tiny, 2**-2, 2**3, limits.max / 2, limits.max, np.inf]
        bands = [(0, np.inf), *itertools.pairwise(edges)]
        for some in (every[(low <= sizes) & (sizes < high)] for low, high in bands):
            yield from self._with(draw, i, partial(_each, draw, self._held(i, some)))
        if self.values.factory.samplers[i].is_free or self.values.factory.samplers[i].role.written:
            return  # `non-finite` has it.
        nan = self._held(i, every[np.isnan(sizes)])[0]

        def with_nan(x: Array) -> Array:
            return np.where(np.arange(x.size).reshape(x.shape) == x.size // 2, nan, x)

        yield from self._with(draw, i, with_nan, traits=(NON_FINITE,))

    def _scales(self, draw: Draw, i: int, sampler: Scale, dtype: str) -> Iterator[Case]:
        low, high = map(int, sampler.ends)

        def between(first: int, last: int) -> list[Case]:
            quiet = Draw(draw.dtype, str(draw.integers((), 0, 2**62)))
            return list(
                self._with(quiet, i, lambda x: sampler.between(quiet, x.shape, first, last))
            )

        yield from between(low - 8, high - 8)
        yield from between(low + 4, high + 4)
        if dtype in FLOAT8S and Dtype.of(dtype).precision > 1:
            every = np.arange(1, 128, dtype=np.uint8).view(dtype)
            every = self._held(i, every[np.isfinite(every)])
            yield from self._with(draw, i, partial(_each, draw, every))
            yield from self._with(draw, i, partial(_each, draw, every[:7]))
        elif sampler.example.size > 1:
            spreads = _SPREADS if dtype in FLOAT8S else _SPREADS[-1:]
            yield from next(filter(None, (between(low - n, high + n) for n in spreads)), [])

    def blocks(self, draw: Draw) -> Iterator[Case]:
        factory = self.values.factory
        roles, samplers = factory.formula.roles, factory.samplers
        inputs = [
            i for i in self.values.free if samplers[i].example.ndim and not samplers[i].is_complex
        ]
        inputs.sort(key=lambda i: (samplers[i].role.written, samplers[i].example.ndim < 2))
        inputs = [i for i in inputs if roles.makes_codes or i in roles.codes][:_MOST_VARIED]
        for i in (
            i for i in inputs if samplers[i].example.ndim >= samplers[inputs[0]].example.ndim
        ):
            most = Dtype.of(samplers[i].cast(np.zeros(0), draw.dtype).dtype.name).max
            for name, change in _CHANGES.items():

                def fill(x: Array, change: _Change = change, most: float = most) -> Array:
                    rows = change(draw, x.reshape(-1, x.shape[-1]))
                    return np.clip(rows, -most, most).reshape(x.shape)

                yield from self._with(draw, i, fill, traits=(name,))


def _each(draw: Draw, options: Array, x: Array) -> Array:
    """Each as often as the others, in any order."""
    turns = np.resize(options[draw.permutation(len(options))], x.size)
    return turns[draw.permutation(x.size)].reshape(x.shape)


def _by_block(draw: Draw, shape: Sequence[int], low: int, high: int) -> Array:
    """An integer for each block. The rows take the widths in turn."""
    rows, columns = np.indices(shape)
    blocks = columns // np.array(_WIDTHS)[rows % len(_WIDTHS)]
    return np.asarray(draw.integers(shape, low, high)[rows, blocks])


def _zeros(draw: Draw, x: Array) -> Array:
    return np.where(_by_block(draw, x.shape, 0, 3) == 0, 0.0, x)


def _zero_corner(draw: Draw, x: Array) -> Array:
    """A whole row; and a block that is as high as it is wide."""
    x[-1], x[:128, : min(128, x.shape[1] // 2)] = 0, 0
    return x


def _outliers(exponent: int, draw: Draw, x: Array) -> Array:
    """One in each block, at its first or last place as often as within it."""
    rows, columns = np.indices(x.shape)
    widths = np.minimum(np.array(_WIDTHS)[rows % len(_WIDTHS)], x.shape[1])
    places = np.clip(_by_block(draw, x.shape, 0, 2**20) % (3 * widths) - widths, 0, widths - 1)
    size = np.abs(x).max() * 2.0**exponent * draw.uniform(x.shape, 0.5, 1)
    return np.where(columns % widths == places, np.copysign(size, x), x)


def _uneven(draw: Draw, x: Array) -> Array:
    return np.asarray(np.ldexp(x, _by_block(draw, x.shape, -6, 7)))


def _below_a_power(draw: Draw, x: Array) -> Array:
    """A scale that is a power of two leaves these above the greatest code."""
    return np.asarray(
        np.ldexp(np.copysign(draw.uniform(x.shape, 0.7, 1), x), np.frexp(np.abs(x).max())[1])
    )


def _every_size(draw: Draw, x: Array) -> Array:
    """From far below the least code to far above the greatest, under a scale that is given."""
    return np.asarray(np.ldexp(x, draw.integers(x.shape, -20, 21)))


def _on_a_grid(draw: Draw, x: Array) -> Array:
    """Five bits: codes, and the ties between them."""
    fractions, exponents = np.frexp(x)
    return np.asarray(np.ldexp(np.round(fractions * 32) / 32, exponents))


def _small_end(draw: Draw, x: Array) -> Array:
    """Padding, or the next row's start, then changes the scale of the last block."""
    x[:, max(x.shape[1] - 1, 0) // 128 * 128 :] *= 2.0**-9
    return x


_Change = Callable[[Draw, Array], Array]
_CHANGES: dict[str, _Change] = {
    "blocks of zeros": _zeros,
    "a row of zeros": _zero_corner,
    "an outlier in each block": partial(_outliers, 5),
    "a far outlier in each block": partial(_outliers, 14),
    "blocks of unlike sizes": _uneven,
    "just below a power of two": _below_a_power,
    "values of every size": _every_size,
    "ties between codes": _on_a_grid,
    "a small last block": _small_end,
}
