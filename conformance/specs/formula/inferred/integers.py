"""Infers what each integer argument is, from its values and from how the formula uses it."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import combinations, permutations

import numpy as np
from torch import Tensor

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.structures.indices import BlockTable, Indices, SlotColumns, Slots
from opcheck.conformance.cases.structures.scene import (
    Integers,
    Limit,
    Longest,
    NoRoom,
    Place,
    Scene,
)
from opcheck.conformance.cases.structures.sequences import Lengths, Segments, Sequences
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.formula.formula import Formula
from opcheck.conformance.specs.formula.inferred.limits import Boundary, Planter
from opcheck.conformance.specs.formula.inferred.packed import PackedInference, is_ascending
from opcheck.conformance.specs.formula.watching import Record

_TELLING = 4  # Fewer entries than this are sorted, or a permutation, by chance too often.


@dataclass(frozen=True)
class Inferred:
    integers: Integers = field(default_factory=Integers)
    usual: Record | None = None
    kept: frozenset[int] = frozenset()
    """The arrays that steer the formula in a way that is not understood."""
    pinned: frozenset[Place] = frozenset()
    """The axes that those depend on."""
    joined: frozenset[Place] = frozenset()
    """Limits that the formula does not enforce, so that a trial at other shapes proves nothing."""
    lists: tuple[str, ...] = ()
    """The parameters that are Python's lists of lengths or offsets. They are kept too."""


def inferred(formula: Formula, tensors: Sequence[Tensor], arrays: Collection[int]) -> Inferred:
    """`arrays` are the integer ones to look into."""
    lists = {
        name: set(value) - {0}
        for name, value in formula.params.items()
        if isinstance(value, list | tuple) and {type(x) for x in value} == {int}
    }
    if not (arrays or lists) or (planter := Planter(formula, tensors)).usual.results is None:
        return Inferred()
    cuts = {n for start, stop, _ in planter.usual.slices for n in (start, stop, stop - start)}
    if lengths := tuple(name for name, values in lists.items() if values and values <= cuts):
        pinned = planter.axes_behind(arrays, [len(formula.params[name]) for name in lengths])
        return Inferred(
            Integers(), planter.usual, frozenset(arrays), frozenset(pinned), lists=lengths
        )
    return _Inference(planter, arrays).result()


def _is_distinct(x: Array, is_real: Array, axis: int | None) -> bool:
    entries = np.where(is_real, x, -1 - np.arange(x.size).reshape(x.shape))
    return bool((np.diff(np.sort(entries, axis), axis=axis or 0) != 0).all())


class _Inference(PackedInference):
    """Goes on to the arrays in which each entry has the same limit, and relates them all."""

    def result(self) -> Inferred:
        self.find_packed()
        for i in self._left():
            if self._planter.ignores(i):  # It is for the kernel alone, and may describe anything.
                self._kept.add(i)
            elif boundary := self._planter.boundary(i):
                self._bounded(i, boundary)
            elif i in self._usual.in_fused_steps:  # Not all of torch's check their indices.
                self._kept.add(i)
        self._relate_sequences()
        self._find_slots()
        return self._finished()

    def _bounded(self, i: int, boundary: Boundary) -> None:
        x = self._values[i]
        tables = [j for j in self._tables(i) if isinstance(self._found.get(j), Indices)]
        paged = [
            (j, Limit(((j, 1), place)))
            for j in tables
            for array, first in self._found[j].limit.axes[:1]
            for place in (
                (array, axis) for axis in range(len(self._shapes[array])) if axis != first
            )
        ] + [(j, Limit(((j, 1),))) for j in tables]
        limit, is_length = self._planter.limit_of(i, boundary, [limit for _, limit in paged])
        if limit is None:
            self._kept.add(i)
        elif not is_length:
            self._indices(i, limit, boundary)
        elif x.min() < 0 or x.max() > boundary.top:
            self._kept.add(i)
        else:
            self._sizes[i] = x.ravel()
            table = next((j for j, one in paged if one.axes == limit.axes), None)
            page = Limit(limit.axes[1:], len(limit.axes) == 1) if table is not None else None
            self._add(Lengths, i, limit, page=page)
            if table is not None and page:
                self._table(table, i, page)
        if limit and not boundary.is_enforced:
            self._joined.update(limit.axes)

    def _indices(self, i: int, limit: Limit, boundary: Boundary) -> None:
        x, below = self._values[i], boundary.top + 1
        is_real = (x >= 0) & (x < below)
        sentinels = np.unique(x[~is_real]).tolist()
        if len(sentinels) > 2:
            # They count from the end, as Python's indices do; or they are not understood.
            return self._kept.add(i)
        is_gathered = bool({"gather", "embedding"} & self._usual.uses[i])
        is_ranking = x.ndim > 1 and _is_distinct(x, is_real, -1)
        is_telling = x.size > _TELLING and 1 < len(np.unique(x)) < x.size
        self._add(
            Indices,
            i,
            limit,
            sentinels=tuple(value for value in sentinels if value != below),
            singled_out=tuple(self._planter.sentinels(i, boundary) - set(sentinels)),
            pads_with_limit=below in sentinels,
            pads_at_end=bool(sentinels) and x.ndim > 1 and is_ascending(~is_real * 1),
            distinct_along=x.ndim - 1 if is_ranking and not is_gathered else None,
            is_sorted=is_telling and x.ndim == 1 and is_ascending(x[is_real]),
        )
        # A length is probed at its limit, where the table's padding would be read.
        self._planter.assume(i, np.where(is_real, x, 0) if x.ndim == 2 else x)
        return None

    def _table(self, i: int, lengths: int, page: Limit) -> None:
        x, more = self._values[i], -self._found[lengths].limit.more
        tokens = np.arange(x.shape[1]) * page.at(self._shapes)
        rest = np.unique(x[tokens >= self._values[lengths][:, None] + more]).tolist()
        below = self._found[i].limit.at(self._shapes)
        is_padding = len(rest) == 1 and (rest[0] <= 0 or (x == rest[0]).sum() > 1)
        self._add(
            BlockTable,
            i,
            self._found[i].limit,
            lengths=lengths,
            page=page,
            more_tokens=more,
            padding=min(rest[0], 0) if is_padding and rest[0] < below else None,
            may_share=not self._planter.writes_to(self._found[i].limit),
        )

    def _relate_sequences(self) -> None:
        """There are no more queries than keys, unless the example has more."""
        sequences = {i: one for i, one in self._found.items() if isinstance(one, Sequences)}
        ordered: set[int] = set()
        for i, j in permutations(sequences, 2):
            short, long = self._found[i], self._found[j]
            assert isinstance(short, Sequences)
            assert isinstance(long, Sequences)
            if self._sizes[i].shape != self._sizes[j].shape:
                continue
            if isinstance(short, Segments) and short.limit.axes[0][0] in self._values:
                if isinstance(long, Lengths):  # Offsets into a list of pages, and the last pages.
                    self._found[i], self._found[j] = (replace(x, least=1) for x in (short, long))
            elif isinstance(long, Segments) and long.limit.axes[0][0] in self._values:
                continue
            elif (self._sizes[i] <= self._sizes[j]).all() and not {i, j} & ordered:
                if isinstance(short, Segments):
                    self._found[i] = replace(short, room=long.limit)
                elif isinstance(long, Segments):
                    continue
                self._found[j] = replace(long, longer_than=i)
                ordered |= {i, j}

    def _find_slots(self) -> None:
        """Indices are distinct if equal ones would write to one place, or if they are an order."""
        indices = {i: one for i, one in self._found.items() if isinstance(one, Indices)}
        for i, one in indices.items():
            x, below = self._values[i], one.limit.at(self._shapes)
            is_real = (x >= 0) & (x < below)
            is_order = x.size == below > _TELLING and bool(is_real.all())
            collides = self._planter.collides([i])
            if (
                _is_distinct(x, is_real, None)
                and (is_order or collides)
                and (x.ndim < 2 or collides)
            ):
                plain = vars(replace(one, distinct_along=None, is_sorted=False))
                self._found[i] = Slots(**plain, spares_zero=not (x == 0).any())
                self._joined.update(one.limit.axes * is_order)
            elif collides:
                axes = (a for a in reversed(range(x.ndim)) if _is_distinct(x, is_real, a))
                self._found[i] = replace(one, distinct_along=next(axes, None))
        for i, j in combinations(indices, 2):
            x, y = self._values[i], self._values[j]
            is_pair = x.shape == y.shape and not any(self._found[k].is_layout for k in (i, j))
            is_pair = is_pair and len({*zip(x.flat, y.flat, strict=True)}) == x.size
            if is_pair and self._planter.collides([i, j]):
                self._found[i] = Slots(**vars(indices[i]), columns=indices[j].limit)
                self._add(SlotColumns, j, indices[j].limit, of=i)

    def _holds(self) -> bool:
        """Whether the formula takes the integers that would be drawn, at the example's shapes."""
        integers = Integers(self._found, self._followers())
        for seed in range(3) if self._found else ():
            scene = Scene(integers, Draw("float64", str(seed)), self._shapes)
            with suppress(NoRoom):
                drawn = {i: scene.array(i) for i in self._found}
                if self._planter.run(drawn, params=scene.params).stays_within(self._usual):
                    return True
        return not self._found

    def _finished(self) -> Inferred:
        found, kept = self._found, self._kept
        kinds = set(map(type, found.values()))
        # Slots that follow from a table, or lengths that add up with others, are valid only so.
        if kept or {Slots, BlockTable} <= kinds or not self._holds():
            kept |= found.keys()
        found = {i: one for i, one in found.items() if i not in kept}
        followers = {name: one for name, one in self._followers().items() if one.array in found}
        pinned = self._planter.axes_behind(kept) if kept else set()
        integers, joined = Integers(found, followers), frozenset(self._joined)
        return Inferred(integers, self._usual, frozenset(kept), frozenset(pinned), joined)

    def _followers(self) -> dict[str, Longest]:
        found: dict[str, Longest] = {}
        for name, value in self._planter.formula.params.items():
            if type(value) is not int or not re.search("max|longest", name.lower()):
                continue
            longest = {i: int(x.max()) for i, x in self._sizes.items() if x.max() <= value}
            taken = {one.array for one in found.values()}
            if longest:
                i = max(longest, key=lambda i: (longest[i], i not in taken))
                found[name] = Longest(i, least=value * (longest[i] < value))
        return found
