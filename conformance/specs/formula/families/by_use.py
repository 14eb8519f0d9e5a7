"""The families of values that follow from what the formula does with an argument."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.structures.indices import Indices
from opcheck.conformance.model import Case, Family, is_inexact
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.formula.families.values import ValueFamilies
from opcheck.conformance.specs.formula.watching import Record, watch

_ARITHMETIC = frozenset(["mul", "remainder", "fmod", "floor_divide", "pow", "mm", "bmm"])
_EXPONENTIALS = ("softmax", "logsumexp", "attention")
_WIDE_BITS = (62, 55, 40, 31, 27, 20, 15, 10, 6)
_MOST_CONSTANTS = 4
_LARGE_FACTOR = 1e10  # A float32 product's rounding error is then too large for exp.


@dataclass(frozen=True)
class FamiliesByUse:
    values: ValueFamilies
    numbers: Collection[int]
    """The integer arrays that are neither structured nor kept."""

    def all(self) -> tuple[Family, ...]:
        return self.integer_values, self.singled_out, self.large_factors

    def _watched(self, case: Case) -> Record:
        formula = self.values.factory.formula
        return watch(formula, formula.tensors(case.arrays), case.params)

    @cached_property
    def _record(self) -> Record:
        factory = self.values.factory
        dtype = factory.dtype
        case = next(factory.case(Draw(dtype, ""), self.values.small), None)
        record = Record() if case is None else self._watched(case)
        # A spec is sent to workers, and neither tensors nor places in code can go with it.
        record.results, record.overruns, record.by_site = None, set(), {}
        return record

    def integer_values(self, draw: Draw) -> Iterator[Case]:
        samplers, free = self.values.factory.samplers, dict[int, bool]()
        for i in self.numbers:
            x, uses = samplers[i].example, self._record.uses[i]
            is_flags = x.size > 1 and 0 <= x.min() <= x.max() <= 1
            if not x.size or is_flags or "shift by" in uses:
                continue
            is_data = i in self._record.in_results and "repeat_interleave" not in uses
            if "bitwise" in uses or (x.itemsize < 4 and x.size > 1):
                free[i] = True
            elif is_data or uses & _ARITHMETIC or x.min() < 0:
                free[i] = False
            elif "local_scalar_dense" not in uses or x.size == 1:
                yield from self._counts(draw, i)
        if free:
            yield from self._wide(draw, free)

    def _counts(self, draw: Draw, i: int) -> Iterator[Case]:
        """As a step or a position: the least that the example suggests, and larger ones."""
        x = self.values.factory.samplers[i].example
        least, most = min(int(x.min()), 1), int(np.iinfo(x.dtype).max)
        for top in (least, min(2 * int(x.max()) + 3, most), min(4099, most)):

            def fill(x: Array, _: object, top: int = top) -> Array:
                return draw.integers(x.shape, least if x.size > 1 else top, top + 1)

            cases = list(self.values.changed(draw, [i], fill))
            if top > least and any(map(self._has_grown, cases)):
                return
            yield from cases

    def _has_grown(self, case: Case) -> bool:
        """Integers that lengthen a loop or a result are sizes, whose limits are not known."""
        record, usual = self._watched(case), self._record
        return record.steps > usual.steps or record.largest > usual.largest

    def _wide(self, draw: Draw, takes_all_bits: dict[int, bool]) -> Iterator[Case]:
        """Of both signs, and as large as they can be before the formula's own integers overflow."""

        def of_bits(bits: int, is_signed: bool = True) -> list[Case]:
            def fill(entries: list[Array]) -> None:
                for i, is_bits in takes_all_bits.items():
                    limits = np.iinfo(entries[i].dtype)
                    size = 2 ** (64 if is_bits and bits > _WIDE_BITS[0] else min(bits, 62))
                    low, high = max(-size * is_signed, limits.min), min(size, limits.max)
                    x = draw.integers(entries[i].shape, low // 2, high // 2 + 1) * 2
                    x = np.clip(x + draw.integers(x.shape, 0, 2), low, high)
                    if x.size > 3:
                        x.flat[draw.permutation(x.size)[:2]] = low, high
                    # It may be a divisor.
                    has_zero = (entries[i] == 0).any() or is_bits
                    entries[i] = np.asarray(x if has_zero else np.where(x == 0, 1, x))

            quiet = Draw(draw.dtype, str(draw.integers((), 0, 2**62)))
            cases = self.values.factory.case(quiet, self.values.small, fill)
            is_hash = self._record.has_overflowed
            return [c for c in cases if is_hash or not self._watched(c).has_overflowed]

        if any(any(map(self._has_grown, of_bits(bits, False))) for bits in range(4, 21, 4)):
            return
        yield from of_bits(3)
        if any(takes_all_bits.values()):
            yield from of_bits(64)
        for is_signed in (True, False):
            found = filter(None, (of_bits(bits, is_signed) for bits in _WIDE_BITS))
            yield from next(found, [])

    def singled_out(self, draw: Draw) -> Iterator[Case]:
        """What the formula tests an argument for, as `s == inf` does."""
        by_value: dict[str, list[int]] = {}
        for i, compared in sorted(self._record.compared.items()):
            equal = sorted({repr(value) for name, value in compared if name in ("eq", "ne")})
            for value in equal if len(equal) <= _MOST_CONSTANTS else ():
                if self._may_hold(i, float(value)):
                    by_value.setdefault(value, []).append(i)
        for value, arrays in by_value.items():
            groups = [*([i] for i in arrays), *[arrays] * (len(arrays) > 1)]
            for some, share in itertools.product(groups, (0.3, 1.0)):
                yield from self._planted(draw, some, float(value), share)

    def _may_hold(self, i: int, value: float) -> bool:
        factory = self.values.factory
        sampler, structure = factory.samplers[i], factory.dimensions.integers.structures.get(i)
        if is_inexact(sampler.example.dtype.name):
            return sampler.is_free
        if i in self.numbers:
            limits = np.iinfo(sampler.example.dtype)
            return bool(limits.min <= value <= limits.max and value % 1 == 0)
        # The sentinels of slots and the like come with their structure.
        is_plain = isinstance(structure, Indices) and not sampler.role.is_layout
        return is_plain and value == 0

    def _planted(
        self, draw: Draw, some: Sequence[int], value: float, share: float
    ) -> Iterator[Case]:
        def plant(entries: list[Array]) -> None:
            places = {entries[i].shape: draw.uniform(entries[i].shape, 0, 1) for i in some}
            for i in some:
                chance = places[entries[i].shape]
                is_chosen = (chance < share) | (chance == chance.min(initial=1))
                entries[i] = np.where(
                    is_chosen, np.array(value).astype(entries[i].dtype), entries[i]
                )

        names = " and ".join(self.values.factory.samplers[i].role.name for i in some)
        # At a value that is singled out the formula jumps, and has no derivative.
        yield from self.values.factory.case(
            draw, self.values.small, plant, traits=(f"{value:g} in {names}",), grad=False
        )

    def has_softmax(self) -> bool:
        names = self._record.operators
        has_shift = "exp" in names and not names.isdisjoint(("amax", "max", "maximum"))
        return has_shift or any(word in name for word in _EXPONENTIALS for name in names)

    def large_factors(self, draw: Draw) -> Iterator[Case]:
        """A softmax is finite at any scale, unless its maximum is rounded and its terms are not."""
        if not self.has_softmax() or draw.limits.max < _LARGE_FACTOR**2:
            return
        first, params = self.values.free[:1], self.values.factory.formula.params
        yield from self.values.changed(
            draw, first, lambda x, s: x * (_LARGE_FACTOR / s.scale), grad=False
        )
        for name in (k for k, v in params.items() if isinstance(v, float) and "scal" in k.lower()):
            yield from self.values.factory.case(
                draw, self.values.small, params={name: _LARGE_FACTOR}, grad=False
            )
