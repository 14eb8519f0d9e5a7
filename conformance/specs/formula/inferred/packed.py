"""Finds the integer arrays that describe sequences which are packed along an axis."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from opcheck.conformance.cases.structures.scene import Limit, Place, Structure
from opcheck.conformance.cases.structures.sequences import FORMS, SameSegments, Segments
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.formula.inferred.limits import Planter


def is_ascending(x: Array) -> bool:
    return bool(x.ndim and (np.diff(x) >= 0).all())


class PackedInference:
    def __init__(self, planter: Planter, arrays: Collection[int]) -> None:
        self._planter, self._usual, self._shapes = planter, planter.usual, planter.shapes
        self._values = {i: x for i in arrays if (x := planter.entries(i)).size}
        self._found: dict[int, Structure] = {}
        self._sizes: dict[int, Array] = {}
        self._kept: set[int] = set()
        self._joined: set[Place] = set()

    def _left(self) -> Iterator[int]:
        """Tables first: the limit of a sequence's length is found through its table."""
        order = sorted(self._values, key=lambda i: -min(self._values[i].ndim, 2))
        return (i for i in order if i not in self._found)

    def _add(self, kind: Any, own: int, limit: Limit, **fields: Any) -> None:
        self._found[own] = kind(own=own, limit=limit, dtype=self._planter.dtype(own), **fields)

    def _tables(self, i: int) -> list[int]:
        """The arrays that may list the pages of the sequences whose lengths this one has."""
        rows = self._shapes[i]
        return [j for j, x in self._values.items() if x.ndim == 2 and x.shape[:1] == rows]

    def find_packed(self) -> None:
        for find in (self._sliced_in_pairs, self._sliced_alone, self._packed):
            for i in self._left():
                if self._values[i].ndim == 1:
                    find(i)

    def _readings(self, i: int) -> Iterator[tuple[str, Array, Array]]:
        """The starts and sizes that the array would stand for, in each form."""
        x = self._values[i]
        if len(x) > 1 and x[0] == 0 and is_ascending(x):
            yield "offsets", x[:-1], np.diff(x)
        if x.min() >= 0:
            yield "sizes", np.cumsum(x) - x, x
        if len(x) > 1 and x[0] > 0 and is_ascending(x):
            yield "ends", np.append(0, x[:-1]), np.diff(x, prepend=0)
        for length in sorted(self._usual.addressed) if len(x) > 1 and x[0] == 0 else ():
            if is_ascending(x) and length > x[-1]:
                yield "starts", x, np.diff(x, append=length)

    def _sliced_axis(self, i: int, starts: Array, sizes: Array) -> Place | None:
        """The axis from which the formula took just these slices."""
        spans = {(a, a + n) for a, n in zip(starts.tolist(), sizes.tolist(), strict=True) if n > 0}
        for length in sorted(self._usual.addressed) if spans and sizes.min() >= 0 else ():
            if all((*span, length) in self._usual.slices for span in spans) and (
                axis := self._axis_for(i, length)
            ):
                return axis
        return None

    def _axis_for(self, i: int, length: int) -> Place | None:
        axes = self._planter.axes_of_length(length, but=i)
        return axes[0] if axes else None

    def _is_padded(self, i: int, axis: Place) -> bool:
        """Whether each entry has a row of its own, as in (batch, tokens, width)."""
        return len(self._values[i]) in self._shapes[axis[0]][: axis[1]]

    def _sliced_alone(self, i: int) -> None:
        # Starts look like offsets, but for their last sequence.
        for form, starts, sizes in sorted(self._readings(i), key=lambda one: one[0] != "starts"):
            axis = self._sliced_axis(i, starts, sizes)
            if axis and (np.count_nonzero(sizes) > 1 or self._is_one_sequence(i, form, axis)):
                return self._segments(i, form, starts, sizes, axis)
        return None

    def _is_one_sequence(self, i: int, form: str, axis: Place) -> bool:
        fills = self._values[i].sum() == self._shapes[axis[0]][axis[1]]
        return form == "offsets" or (form == "sizes" and fills and not self._is_padded(i, axis))

    def _sliced_in_pairs(self, i: int) -> None:
        starts = self._values[i]
        for j in (j for j in self._left() if j != i and self._values[j].shape == starts.shape):
            for form, sizes in (("sizes", self._values[j]), ("ends", self._values[j] - starts)):
                axis = self._sliced_axis(i, starts, sizes)
                if axis and (
                    starts.any() or self._moves_start(i, int(sizes[0]) + (form == "sizes"))
                ):
                    self._segments(i, "starts", starts, sizes, axis)
                    return self._add(SameSegments, j, Limit((axis,)), of=i, form=form)
        return None

    def _moves_start(self, i: int, stop: int) -> bool:
        """Any length gives a slice from 0, so starts that are all 0 have to be tried."""
        return any(span[:2] == (1, stop) for span in self._planter.run({i: 1}).slices)

    def _packed(self, i: int) -> None:
        """For a formula with no loop, whose slices tell nothing."""
        for form, starts, sizes in self._readings(i):
            end = int(starts[-1] + sizes[-1])
            axis = self._axis_for(i, end) if end > 1 else None
            if axis and self._is_packed(i, form, axis):
                self._joined.add(axis)
                return self._segments(i, form, starts, sizes, axis)
        return None

    def _is_packed(self, i: int, form: str, axis: Place) -> bool:
        x, planter, uses = self._values[i], self._planter, self._usual.uses[i]
        end, addressed = self._shapes[axis[0]][axis[1]], self._usual.addressed
        if form == "sizes":
            if self._is_padded(i, axis) or end not in addressed:
                return False
            longer = x + (np.arange(len(x)) == x.argmin())
            moved = longer - (np.arange(len(x)) == x.argmax())
            is_summed = "cumsum" in uses or not planter.is_within({i: longer})
            return is_summed and planter.is_within({i: moved})
        needs_order = end in addressed and not planter.is_within({i: x[::-1]})
        if form == "starts":
            return needs_order and planter.is_within({i: np.append(x[:-1], end)})
        beyond = planter.run({i: np.append(x[:-1], end + 1)})
        if beyond.stays_within(self._usual) and not beyond.has_results_of(self._usual):
            return False
        # Indices, lengths and positions may be sorted too, and end at some length by chance.
        picked = {*self._usual.picks_from[i], *addressed.intersection([end + 1])}
        may_pick = any(planter.axes_of_length(n, but=i) for n in picked if n > end)
        is_other = (
            may_pick or self._is_padded(i, axis) or end < len(x) or i in self._usual.in_results
        )
        may_be_ends = end in addressed and not self._tables(i)
        return needs_order or (not is_other and (form == "offsets" or may_be_ends))

    def _segments(self, i: int, form: str, starts: Array, sizes: Array, axis: Place) -> None:
        has_gaps = not np.array_equal(starts, np.cumsum(sizes) - sizes)
        fills = not has_gaps and sizes.sum() == self._shapes[axis[0]][axis[1]]
        self._add(Segments, i, Limit((axis,)), form=form, fills=fills, has_gaps=has_gaps)
        self._sizes[i] = sizes
        for j in self._left():
            same = (
                f for f, of in FORMS.items() if np.array_equal(of(starts, sizes), self._flat(j))
            )
            has_table = self._tables(j) and np.array_equal(sizes, self._values[j])
            if not has_table and (other := next(same, None)):
                self._add(SameSegments, j, Limit((axis,)), of=i, form=other)
                self._sizes[j] = sizes
                self._joined |= {axis, (i, 0)}

    def _flat(self, i: int) -> Array:
        x = self._values[i]
        return x[0] if x.ndim == 2 and len(x) == 1 else x
