"""The families of a formula that try values and parameters, on small shapes."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.structures.indices import Indices
from opcheck.conformance.model import Case, Dtype, Family, is_inexact
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.formula.builder import SMALL_COTANGENT
from opcheck.conformance.specs.formula.families.factory import (
    LARGE,
    MEDIUM,
    NON_FINITE,
    SMALL,
    CaseFactory,
)
from opcheck.conformance.specs.formula.families.samplers import ArgumentSampler, is_finite_on
from opcheck.conformance.specs.formula.shapes.dimensions import Lengths

_MOST_VARIED = 4  # Arguments, each of which gets cases of its own.
_MASKED_LENGTH, _UNEVEN_LENGTH, _MANY_ROWS = 387, 37, 256


@dataclass(frozen=True)
class ValueFamilies:
    factory: CaseFactory
    choices: Mapping[str, Sequence[Any]]
    """Further values of the parameters."""

    def all(self) -> tuple[Family, ...]:
        return (
            *(
                self.example,
                self.both_signs,
                self.many_rows,
                self.scales,
                self.offsets,
                self.outliers,
                self.constant_rows,
            ),
            *(
                self.small_integers,
                self.indices,
                self.masks,
                self.non_finite,
                self.parameters,
                self.absent,
                self.uneven_extremes,
            ),
            *[self.strong_decays] * bool(self._decays),
        )

    @cached_property
    def small(self) -> Lengths:
        """Small ones; or the example's, if the formula takes none of our values at those."""
        factory, dimensions = self.factory, self.factory.dimensions
        lengths = dimensions.fitted({}, SMALL + 2 * dimensions.cost([0] * len(factory.example)))
        if not factory.formula.is_users or lengths == factory.example:
            return lengths
        dtype = factory.dtype
        is_kept = dimensions.cost(factory.example) > LARGE
        return (
            lengths if is_kept or any(factory.case(Draw(dtype, ""), lengths)) else factory.example
        )

    @property
    def free(self) -> list[int]:
        return [i for i, sampler in enumerate(self.factory.samplers) if sampler.is_free]

    def changed(
        self,
        draw: Draw,
        arrays: Iterable[int],
        change: Callable[..., Any],
        **options: Any,
    ) -> Iterator[Case]:
        def apply(entries: list[Array]) -> None:
            for i in arrays:
                entries[i] = np.array(
                    np.broadcast_to(change(entries[i], self.factory.samplers[i]), entries[i].shape)
                )

        return self.factory.case(draw, self.small, apply, **options)

    def example(self, draw: Draw) -> Iterator[Case]:
        arrays = [sampler.cast(sampler.example, draw.dtype) for sampler in self.factory.samplers]
        is_finite = self.factory.checked(arrays) is not None
        traits = () if is_finite else (NON_FINITE,)
        yield from filter(
            None, [self.factory.checked(arrays, static=True, traits=traits, is_typical=True)]
        )

    def both_signs(self, draw: Draw) -> Iterator[Case]:
        yield from self.factory.case(draw, self.small, is_typical=True)
        if (
            self.small != self.factory.example
            and self.factory.dimensions.cost(self.factory.example) <= LARGE
        ):
            yield from self.factory.case(draw, self.factory.example)
        yield from self.changed(draw, self.free, lambda x, sampler: x / sampler.scale)
        yield from self.changed(draw, self.free[:1], lambda x, _: _negative(x))

    @property
    def _decays(self) -> list[int]:
        return [i for i, sampler in enumerate(self.factory.samplers) if sampler.is_negative]

    def strong_decays(self, draw: Draw) -> Iterator[Case]:
        """Logarithms whose sum over a part of a chunk is past what `exp` can undo in float32."""
        dimensions = self.factory.dimensions

        def strong(entries: list[Array]) -> None:
            for i in self._decays:
                entries[i] = draw.uniform(entries[i].shape, -6, -4)

        for number, one in enumerate(dimensions.all):
            if any(array in self._decays for array, _ in one.places):
                lengths = dimensions.fitted({number: _UNEVEN_LENGTH}, SMALL)
                yield from self.factory.case(draw, lengths, strong)

    def many_rows(self, draw: Draw) -> Iterator[Case]:
        """One rounded scale moves a whole row, so in 16 bits a bias shows only over many rows."""
        dimensions = self.factory.dimensions
        outer = [n for n in range(len(dimensions.all)) if dimensions.depth(n)]
        if outer and is_inexact(draw.dtype) and Dtype.of(draw.dtype).bits == 16:
            lengths = dimensions.fitted({max(outer, key=dimensions.depth): _MANY_ROWS}, 4 * SMALL)
            if dimensions.cost(lengths) <= MEDIUM:
                yield from self.factory.case(draw, lengths, is_typical=True)

    def scales(self, draw: Draw) -> Iterator[Case]:
        def scaled(arrays: Sequence[int], factor: float, **options: Any) -> Iterator[Case]:
            return self.changed(
                draw, arrays, lambda x, sampler: x * (factor / sampler.scale), **options
            )

        for i in self.free[:_MOST_VARIED]:
            for factor in (2.0**-9, 2.0**3, 2.0**7):
                yield from scaled([i], factor)
        if self.free and is_inexact(draw.dtype):
            yield from scaled(self.free, 2.0**-5)
            for factor in (2.0**-20, 2.0**12, 2.0**20) if draw.dtype != "float16" else ():
                yield from scaled(self.free[:1], factor)
            if draw.limits.part != "float64":  # The square of its error would underflow.
                yield from scaled(self.free[:1], draw.limits.tiny / 4, grad=False)
        if self.factory.formula.differentiated:  # As after a mean over a batch.
            yield from self.factory.case(draw, self.small, traits=(SMALL_COTANGENT,))

    def offsets(self, draw: Draw) -> Iterator[Case]:
        """One argument at a time, far from zero beside its spread."""
        if self.free:
            for i in self.free[:_MOST_VARIED]:
                far = 2.0 ** min(
                    Dtype.of(
                        self.factory.samplers[i].cast(np.zeros(0), draw.dtype).dtype.name
                    ).precision
                    - 3,
                    12,
                )
                for offset in (far, -far, 4.0) if i == self.free[0] else (far,):
                    yield from self.changed(
                        draw, [i], lambda x, s, offset=offset: x / s.scale + offset
                    )
            yield from self.changed(draw, self.free[:1], lambda x, s: 4 * x / s.scale + 200)
            # Below the numbers that kernels take for -inf.
            yield from self.changed(draw, self.free[:1], lambda x, s: 16 * x / s.scale - 6e4)

    def outliers(self, draw: Draw) -> Iterator[Case]:
        def few(x: Array, sampler: ArgumentSampler) -> Array:
            return np.where(draw.uniform(x.shape, 0, 1) < 1 / 32, 64 * x, x)

        def uneven_rows(x: Array, sampler: ArgumentSampler) -> Array:
            return np.asarray(x * np.ldexp(1.0, draw.integers((*x.shape[:-1], 1)[: x.ndim], -8, 4)))

        for i in self.free[:_MOST_VARIED]:
            yield from self.changed(draw, [i], few)
            yield from self.changed(draw, [i], uneven_rows)

    def constant_rows(self, draw: Draw) -> Iterator[Case]:
        for factor in (1, 0, 100) if self.free else ():
            yield from self.changed(
                draw, self.free[:1], lambda x, _, by=factor: by * (x[..., :1] if x.ndim else x)
            )
        for i in self.free[1:_MOST_VARIED]:
            yield from self.changed(
                draw, [i], lambda x, _: np.where(draw.uniform(x.shape) < 0, 0.0, x)
            )

        def nearly_constant(x: Array, sampler: ArgumentSampler) -> Array:
            """The least spread that 16 bits can hold, which E[x²] − E[x]² loses even in float32."""
            rows = np.array(np.broadcast_to(100 + 8 * x[..., :1] / sampler.scale, x.shape))
            rows[..., -1:] += 0.5
            return rows

        if self.free and self.factory.samplers[self.free[0]].example.ndim:
            yield from self.changed(draw, self.free[:1], nearly_constant)

    def uneven_extremes(self, draw: Draw) -> Iterator[Case]:
        """What a kernel puts in masked lanes shows only where there are such lanes."""
        dimensions = self.factory.dimensions
        inner = [n for n in range(len(dimensions.all)) if dimensions.depth(n) == 0]
        lengths = dimensions.fitted(dict.fromkeys(inner, _UNEVEN_LENGTH), SMALL)
        if not (inner and self.free) or dimensions.cost(lengths) > MEDIUM:
            return

        def change(factor: float, offset: float, entries: list[Array]) -> None:
            for i in self.free:
                entries[i] = entries[i] / self.factory.samplers[i].scale
            entries[self.free[0]] = entries[self.free[0]] * factor + offset

        for factor, offset in ((1, 0), (16, -6e4), (4, 200), (2.0**-14, 0)):
            yield from self.factory.case(draw, lengths, partial(change, factor, offset))

    def small_integers(self, draw: Draw) -> Iterator[Case]:
        """Their sums are exact, and they tie, and they sit on the kinks at 0 and 1."""
        for most in (1, 3) if self.free else ():
            yield from self.changed(
                draw,
                self.free,
                lambda x, s, n=most: s.in_parts(
                    lambda: draw.integers(x.shape, -n if s.kind == "real" else 1, n + 1) * 1.0
                ),
            )

    def indices(self, draw: Draw) -> Iterator[Case]:
        for i, sampler in enumerate(self.factory.samplers):
            structure = self.factory.dimensions.integers.structures.get(i)
            if isinstance(structure, Indices) and not sampler.role.is_layout:
                pads = structure.sentinels
                yield from self.changed(
                    draw, [i], lambda x, _, s=pads: np.where(np.isin(x, s), 0, x).max(initial=0)
                )
                yield from self.changed(draw, [i], lambda x, _: 0)
                for sentinel in pads:
                    yield from self.changed(
                        draw,
                        [i],
                        lambda x, _, s=sentinel: np.where(draw.uniform(x.shape) < 0, s, x),
                    )
                    yield from self.changed(draw, [i], lambda x, _, s=sentinel: s)
            elif sampler.kind == "mask":
                yield from self.changed(draw, [i], lambda x, _: True)
                yield from self.changed(draw, [i], lambda x, _: False)

    def masks(self, draw: Draw) -> Iterator[Case]:
        """Whole blocks of -inf, or of False, in which a running maximum starts or ends."""
        dimensions, samplers = self.factory.dimensions, self.factory.samplers
        additive = [
            i
            for i, s in enumerate(samplers)
            if s.kind == "mask"
            or (
                s.kind == "example"
                and is_inexact(s.example.dtype.name)
                and np.any(s.example.real < -1e4)
            )
        ]
        # What is to be quantised has no masked entries.
        logits = () if self.factory.formula.roles.makes_codes else self.free[:1]
        for i in (*logits, *additive):
            if not samplers[i].example.ndim or samplers[i].is_complex:
                continue
            last = (i, samplers[i].example.ndim - 1, 1)
            wanted = {n: _MASKED_LENGTH for n, d in enumerate(dimensions.all) if last in d.axes}
            lengths = dimensions.fitted(wanted, SMALL)
            lengths = lengths if dimensions.cost(lengths) <= MEDIUM * 2 else self.small
            for start, end in ((0, 2), (1, 3), (1, 2)):

                def mask(
                    entries: list[Array], i: int = i, start: int = start, end: int = end
                ) -> None:
                    length = entries[i].shape[-1]
                    if not entries[i].size:
                        return
                    rows = entries[i].reshape(-1, length)
                    rows[
                        int(draw.integers((), 0, len(rows))),
                        start * length // 3 : end * length // 3,
                    ] = False if rows.dtype == bool else -np.inf

                # A label may point into the block, so another row gets its turn.
                tries = (
                    case
                    for _ in range(6)
                    for case in self.factory.case(draw, lengths, mask, traits=("masked",))
                    if not self._is_in_unused_row(case, i)
                )
                yield from itertools.islice(tries, 1)

    def _is_in_unused_row(self, case: Case, i: int) -> bool:
        """An infinite query is no mask, though the result is finite if its sequence is empty."""
        samplers = self.factory.samplers
        if not (samplers[i].is_free and any(sampler.role.is_layout for sampler in samplers)):
            return False
        arrays = list(case.arrays)
        arrays[i] = np.where(np.isinf(arrays[i]), np.nan, arrays[i]).astype(arrays[i].dtype)
        return is_finite_on(self.factory.formula, arrays, case.params)

    def non_finite(self, draw: Draw) -> Iterator[Case]:
        """In one place that counts: a kernel may well multiply an ignored entry by zero."""
        for i, special in itertools.product(self.free[:_MOST_VARIED], (np.nan, np.inf, -np.inf)):
            for case in self.factory.case(draw, self.small, traits=(NON_FINITE,), grad=False):
                for place in (
                    draw.integers(8, 0, max(case.arrays[i].size, 1)) if case.arrays[i].size else ()
                ):
                    arrays = [x.copy() for x in case.arrays]
                    arrays[i].flat[place] = np.nan
                    if not is_finite_on(self.factory.formula, arrays, case.params):
                        # Kernels differ on whether a NaN in one part spreads to the other.
                        is_whole = self.factory.samplers[i].is_complex and np.isnan(special)
                        arrays[i].flat[place] = complex(special, special) if is_whole else special
                        yield from self.factory.altered(case, arrays)
                        break

    def parameters(self, draw: Draw) -> Iterator[Case]:
        for name, choices in self.choices.items():
            for choice in choices:
                yield from self.factory.case(draw, self.small, params={name: choice})
                if isinstance(choice, float):  # An epsilon shows only beside small values.
                    yield from self.changed(
                        draw, self.free[:1], lambda x, s: x / s.scale / 512, params={name: choice}
                    )

    def absent(self, draw: Draw) -> Iterator[Case]:
        for i, sampler in enumerate(self.factory.samplers):
            for case in self.factory.case(draw, self.small) if sampler.role.optional else ():
                yield from self.factory.altered(
                    case, [*case.arrays[:i], None, *case.arrays[i + 1 :]]
                )


def _negative(x: Array) -> Array:
    """In each part."""
    return np.asarray(-np.abs(x.real) - 1j * np.abs(x.imag) if x.dtype.kind == "c" else -np.abs(x))
