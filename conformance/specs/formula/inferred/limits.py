"""Plants other integers in the example, to find how far each argument's may go, and why."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from opcheck.conformance.cases.shrinking import least_failing
from opcheck.conformance.cases.structures.scene import Limit, Place
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.tensors import dtype_name
from opcheck.conformance.specs.formula.formula import Formula
from opcheck.conformance.specs.formula.shapes.trials import wrapped
from opcheck.conformance.specs.formula.watching import Record, watch

_MOST_SLOTS = 2**22  # A product of two axes that is larger is not taken for a limit.
_MOST_CONFIRMED = 6
_WRITES = frozenset(["index_put", "index_put_impl", "index_copy", "scatter"])


@dataclass(frozen=True)
class Boundary:
    top: int
    """The greatest value that the formula has a use for. It is -1 if no other array will do."""
    sign: Literal["raises", "overruns", "matches nothing", "changes nothing"]
    """What the formula does with the next."""
    is_enforced: bool = True
    """Whether `Record.stays_within` tells."""


class Planter:
    def __init__(self, formula: Formula, tensors: Sequence[Tensor]) -> None:
        self.formula, self._tensors = formula, [x.cpu() for x in tensors]
        self.shapes = [tuple(x.shape) for x in tensors]
        self.usual = watch(formula, self._tensors)

    def entries(self, i: int) -> Array:
        return np.asarray(self._tensors[i].numpy(), np.int64)

    def dtype(self, i: int) -> str:
        return dtype_name(self._tensors[i])

    def assume(self, i: int, entries: Array) -> None:
        """Later probes have these in place of the example's."""
        self._tensors[i] = torch.from_numpy(entries).to(self._tensors[i].dtype)

    def run(
        self,
        planted: Mapping[int, Any],
        tensors: Sequence[Tensor] = (),
        params: Mapping[str, Any] | None = None,
    ) -> Record:
        given = list(tensors or self._tensors)
        for i, entries in planted.items():
            filled = np.array(np.broadcast_to(entries, given[i].shape))
            given[i] = torch.from_numpy(filled).to(given[i].dtype)
        return watch(self.formula, given, params, most_steps=64 * self.usual.steps + 4096)

    def is_within(self, planted: Mapping[int, Any], tensors: Sequence[Tensor] = ()) -> bool:
        return self.run(planted, tensors).stays_within(self.usual)

    # How far the values go.

    def boundary(self, i: int) -> Boundary | None:
        """None if the formula has a use for any value: they are numbers, or counts."""
        x, most = self.entries(i), int(np.iinfo(self.dtype(i)).max)
        is_bits = {"bitwise", "shift by"} & self.usual.uses[i] and not self.usual.picks_from[i]
        if is_bits and (not self.usual.addressed or self.is_within({i: most})):
            return None
        plain = np.sort(x[x >= 0])
        starts = dict.fromkeys([*plain[[len(plain) // 2, 0] * bool(len(plain))].tolist(), 0, 1])
        if (low := next((v for v in starts if self.is_within({i: v})), None)) is None:
            return Boundary(-1, "raises")
        far = min(2 * max(self._longest, int(x.max())) + 2, most)
        while low < far:
            high = min(2 * low + 1, far)
            if (record := self.run({i: high})).is_too_long:
                return None
            if not record.stays_within(self.usual):
                return self._between(i, low, high)
            low = high
        if lengths := self.usual.picks_from[i]:  # Its dtype ends before the axis does.
            return Boundary(min(lengths) - 1, "raises") if min(lengths) > most else None
        return self._saturation(i, far)

    @cached_property
    def _longest(self) -> int:
        lengths = sorted(n for shape in self.shapes for n in shape)
        return max([*lengths, *self.usual.addressed, min(math.prod(lengths[-2:]), _MOST_SLOTS)])

    def _between(self, i: int, low: int, high: int) -> Boundary:
        beyond = least_failing(low, high, lambda value: not self.is_within({i: value}))
        if (record := self.run({i: beyond})).has_matched:
            return Boundary(beyond - 1, "matches nothing")
        is_overrun = record.results is not None or record.overruns > self.usual.overruns
        return Boundary(beyond - 1, "overruns" if is_overrun else "raises")

    def _saturation(self, i: int, far: int) -> Boundary | None:
        """As with `ids == e` in a loop, from some value on all give one result."""
        beyond = self.run({i: far})

        def is_beyond(value: int) -> bool:
            return self.run({i: value}).has_results_of(beyond)

        if far < 3 or not is_beyond(far - 1) or is_beyond(0) or is_beyond(1):
            return None
        first = least_failing(1, far - 1, is_beyond)
        matched = {value for name, value in self.usual.compared[i] if name == "eq"}
        if not (first in self.usual.addressed or matched >= set(range(first))):
            return None
        if self.dtype(i) == "uint8" or is_beyond(-1):
            return Boundary(first - 1, "matches nothing", is_enforced=False)
        return Boundary(first, "changes nothing", is_enforced=False)

    def ignores(self, i: int) -> bool:
        if self.usual.uses[i] - {"local_scalar_dense", "to_copy"}:
            return False
        others = (0, -1, self.entries(i) + 1)
        return all(self.run({i: other}).has_results_of(self.usual) for other in others)

    # Which axes that is due to.

    def axes_of_length(self, length: int, but: int) -> list[Place]:
        """The likeliest to be a limit first."""
        places = [
            (i, axis)
            for i, shape in enumerate(self.shapes)
            for axis, n in enumerate(shape)
            if n == length and i != but
        ]
        return sorted(places, key=lambda place: self._unlikelihood(but, Limit((place,))))

    def _unlikelihood(self, own: int, limit: Limit) -> tuple[int, ...]:
        array, axis = limit.axes[0]
        lengths = {self.shapes[i][a] for i, a in limit.axes}
        return (
            not (self._tensors[array].is_floating_point() or self._tensors[array].is_complex()),
            not self.usual.places.issuperset(limit.axes),
            not (self.usual.addressed >= lengths or limit.at(self.shapes) in self.usual.addressed),
            len(limit.axes),
            self.shapes[array][: axis + 1] == self.shapes[own][: axis + 1],  # A common batch.
            self.shapes[array][axis + 1 :] == (),
            axis,
        )

    def limit_of(
        self, i: int, boundary: Boundary, paged: Sequence[Limit]
    ) -> tuple[Limit | None, bool]:
        """The limit, and whether the entries are lengths, which may reach it, or indices."""
        top, sign = boundary.top, boundary.sign
        found: list[tuple[Limit, bool]] = []
        for less in (0, 1) if sign != "matches nothing" else ():
            fitting = (one for one in paged if one.at(self.shapes) == top + less)
            found += [(Limit(one.axes, -less), True) for one in fitting]
        lengths = [(one, True) for one in self._limits(i, top)]
        indices = [(one, False) for one in self._limits(i, top + 1)]
        if sign == "raises":
            found += sorted(indices + lengths, key=lambda pair: self._unlikelihood(i, pair[0])[:3])
        elif sign == "matches nothing":
            found += indices
        else:
            found += [*lengths, *((Limit(one.axes, -1), True) for one, _ in indices)]
        if not found:
            is_constant = top > 0 and sign in ("raises", "matches nothing")
            return Limit(more=top + 1) if is_constant else None, False
        if len({self._form(*pair) for pair in found}) == 1:
            return found[0]
        firsts = {self._form(*pair): pair for pair in reversed(found)}
        tried = [pair for pair in found if pair in firsts.values()][:_MOST_CONFIRMED]
        return next((pair for pair in tried if self._moves_with(i, *pair, boundary)), found[0])

    def _form(self, limit: Limit, is_length: bool) -> tuple[Any, ...]:
        return *sorted(self.shapes[i][axis] for i, axis in limit.axes), limit.more, is_length

    def _limits(self, own: int, value: int) -> list[Limit]:
        products = (
            Limit(((i, a), (i, b)))
            for i, shape in enumerate(self.shapes)
            for a, b in itertools.combinations(range(len(shape)), 2)
            if i != own and shape[a] * shape[b] == value and shape[b] > 1
        )
        singles = (Limit((place,)) for place in self.axes_of_length(value, but=own))
        return (
            sorted([*singles, *products], key=partial(self._unlikelihood, own)) if value > 0 else []
        )

    def _moves_with(self, i: int, limit: Limit, is_length: bool, boundary: Boundary) -> bool:
        """Whether the boundary follows when one of the limit's axes grows."""
        inputs = len(self.formula.convention.inputs)
        for length in {self.shapes[array][axis] for array, axis in limit.axes}:
            shapes = [tuple(n + (n == length) for n in shape) for shape in self.shapes[:inputs]]
            shapes += self.shapes[inputs:]
            top = limit.at(shapes) - (not is_length)
            tensors = list(map(wrapped, self._tensors, shapes))
            last, beyond = (self.run({i: value}, tensors) for value in (top, top + 1))
            if top > boundary.top and last.stays_within(self.usual):
                if boundary.is_enforced and not beyond.stays_within(self.usual):
                    return True
                before = self.run({i: top - is_length}, tensors)
                if not boundary.is_enforced and not before.has_results_of(beyond):
                    return True
        return False

    def axes_behind(self, arrays: Collection[int], more: Collection[int] = ()) -> set[Place]:
        """All those that these integers may have been made for."""
        lengths = {*self.usual.addressed, *more}
        for x in (x for x in map(self.entries, arrays) if x.size):
            lengths |= {*x.shape, int(x.max()), int(x.max()) + 1, int(x.sum())}
            lengths |= {int(x.prod(-1).sum()), len(x) - 1} if x.ndim else set()
        pairs = (p for shape in self.shapes for p in itertools.combinations(shape, 2))
        lengths.update(*[pair for pair in pairs if math.prod(pair) in self.usual.addressed])
        return {place for n in lengths for place in self.axes_of_length(n, but=-1)}

    # What else the formula asks of them.

    def sentinels(self, i: int, boundary: Boundary) -> set[int]:
        """The values out of range that the formula goes out of its way to handle."""
        found = set()
        for name, value in self.usual.compared[i]:
            if name in ("eq", "ne") and value < 0:
                found.add(int(value))
            elif (name, value) in {("lt", 0), ("ge", 0), ("le", -1), ("gt", -1)}:
                found.add(-1)
        named = (v for k, v in self.formula.params.items() if "ignore" in k or "pad" in k)
        found |= {value for value in named if type(value) is int and value < 0}
        if not found and boundary.sign == "raises" and self._skips_negatives(i, boundary.top):
            found.add(-1)
        is_signed = self.dtype(i) != "uint8"
        return {value for value in found if is_signed and self._takes_some(i, value)}

    def _takes_some(self, i: int, value: int) -> bool:
        x = self.entries(i).copy()
        x.flat[-1] = value
        return self.is_within({i: x})

    def _skips_negatives(self, i: int, top: int) -> bool:
        """A comparison in Python leaves no record. But then -1 does not count from the end."""
        one = self.run({i: -1})
        if one.results is None or one.has_results_of(self.run({i: top})):
            return False
        two = self.run({i: -2})
        return two.has_results_of(one) or two.has_results_of(self.run({i: top - 1}))

    def collides(self, arrays: Sequence[int]) -> bool:
        """Whether equal entries make the formula write twice to one place."""
        # One of the example's, since the formula may skip a 0 as padding.
        found = {i: self.entries(i)[self.entries(i) > 0] for i in arrays}
        planted = {i: x.min() if x.size else 0 for i, x in found.items()}
        if math.prod(self.shapes[arrays[0]]) > 1:
            return self.run(planted).collisions > self.usual.collisions
        shapes = [(2, *shape[1:]) if shape[:1] == (1,) else shape for shape in self.shapes]
        twice = self.run(planted, list(map(wrapped, self._tensors, shapes)))
        return twice.collisions > 2 * self.usual.collisions

    def writes_to(self, limit: Limit) -> bool:
        is_written = any(array in self.formula.written for array, _ in limit.axes)
        return is_written or bool(_WRITES & self.usual.operators)
