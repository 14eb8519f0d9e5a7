"""Gives a pool the rows that show a difference best.

Another order of addition moves a float32 sum by a unit in its last place, if at all. A norm's
result in 16 bits hides that in all but about one row in a thousand. So the model is run on many
rows, with each of its sums nudged up and then down, and the pool gets those whose bits change.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from opcheck.conformance import backends
from opcheck.conformance.cases.batches.calling import Calling
from opcheck.conformance.cases.batches.cuts import SCATTERED, Batching
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import Case, is_inexact
from opcheck.conformance.model.arrays.entries import Array

_NUDGE = 2.0**-23
_SCALES = (64, 1 / 64)  # Of a pool's last rows, for a kernel that looks at the batch's extremes.
_MOST_ROUNDS, _MOST_ENTRIES, _MOST_COST = 96, 2**24, 2**30
_LARGEST_OUTLIER = 256
_ORIGINALS = 16  # The rows of which shuffled copies are made.
_HALVES = ("float16", "bfloat16")


@dataclass(frozen=True)
class Pool:
    calling: Calling
    batching: Batching
    case: Case
    """With its outputs, and without its absent arguments."""

    @cached_property
    def _count(self) -> int:
        return self.batching.count(self.case.arrays)

    @cached_property
    def _free(self) -> list[int]:
        arrays = self.case.arrays
        sliced = (i for i in self.batching.sliced if is_inexact(arrays[i].dtype.name))
        return [i for i in sliced if self.calling.is_free(i)]

    def _entries(self, array: int, rows: Array) -> tuple[Any, ...]:
        cut = self.batching.sliced[array]
        return *[slice(None)] * cut.axis, self.batching.index(cut, self.case.arrays, rows)

    def _if_finite(self, changed: list[Array], arrays: Sequence[Array]) -> list[Array]:
        with suppress(Exception):
            before, after = (self.calling.results(x, self.case.params) for x in (arrays, changed))
            if all(map(np.array_equal, map(np.isfinite, before), map(np.isfinite, after))):
                return changed
        return list(arrays)

    @cached_property
    def is_narrow(self) -> bool:
        """Whether a result has 16 bits or fewer."""
        forms = zip(self.case.outputs, self.batching.outputs, strict=True)
        return any(cut and np.dtype(form.dtype).itemsize <= 2 for form, cut in forms)

    def with_cancelling(self, arrays: Sequence[Array], draw: Draw) -> list[Array]:
        """A plain sum of 16-bit numbers is nearly exact in float32, in any order. Not so where it
        has two vast terms that cancel, so a few rows get such along one of their axes."""
        if not (self._free and self.is_narrow and arrays[self._free[0]].itemsize > 1):
            return list(arrays)
        changed, i = list(arrays), self._free[0]
        changed[i] = x = arrays[i].copy()
        cut, vast = self.batching.sliced[i], 2.0 ** (14 if x.dtype.name == "float16" else 20)
        axes = [axis for axis in range(x.ndim) if cut.packing or axis != cut.axis]
        for turn, row in enumerate(range(2, self._count - len(_SCALES), 8) if axes else ()):
            part = x[where := self._entries(i, np.array([row]))]
            lines = np.moveaxis(part, axes[turn % len(axes)], 0)
            if len(lines) > 2:
                first, second = draw.permutation(len(lines))[:2]
                lines[first], lines[second] = vast, -vast
                x[where] = part
        return self._if_finite(changed, arrays)

    def with_extremes(self, arrays: Sequence[Array]) -> list[Array]:
        """With a large row and a small one."""
        if not self._free or self._count <= 2 * len(_SCALES):
            return list(arrays)
        changed, i = list(arrays), self._free[0]
        changed[i] = x = arrays[i].copy()
        with np.errstate(over="ignore"):
            for row, scale in enumerate(_SCALES, self._count - len(_SCALES)):
                x[self._entries(i, np.array([row]))] *= x.dtype.type(scale)
        return self._if_finite(changed, arrays)

    def _with_outliers(self, draw: Draw) -> list[Array]:
        """About two entries of each vector outweigh the rest. Every addition to one of those rounds
        as coarsely as the total does, where among equal terms only the last few do."""
        arrays, i = list(self.case.arrays), self._free[0]
        arrays[i] = x = arrays[i].copy()
        length = x.shape[-1] if self.batching.sliced[i].axis < x.ndim - 1 else x.shape[0]
        places = draw.integers(2 * x.size // max(length, 8), 0, x.size)
        with np.errstate(over="ignore"):
            x.reshape(-1)[places] *= x.dtype.type(
                min(4 << length.bit_length() // 2, _LARGEST_OUTLIER)
            )
        return self._if_finite(arrays, self.case.arrays)

    def with_telling_rows(self, draw: Draw, cost: float) -> tuple[list[Array], Array]:
        """The arrays, and which of their rows are telling."""
        arrays, is_telling = [x.copy() for x in self.case.arrays], np.zeros(self._count, bool)
        if not self._free:
            return arrays, is_telling
        outliers = self._with_outliers(draw)
        odd = self._entries(self._free[0], np.arange(1, self._count, 2))
        arrays[self._free[0]][odd] = outliers[self._free[0]][odd]
        if not (self.is_narrow and backends.is_installed("torch")):
            return arrays, is_telling
        # A row that has integers of its own, such as a length, keeps its place.
        is_movable = not self.batching.packings and set(self._free) == self.batching.sliced.keys()
        entries = sum(arrays[i].size for i in self._free)
        rounds = max(int(min(_MOST_ROUNDS, _MOST_ENTRIES / entries, _MOST_COST / cost)), 1)

        def adopt(trial: Sequence[Array], rounds_once: bool, most: int) -> Array | None:
            if (changes := self._changing(trial, rounds_once=rounds_once)) is None:
                return None
            found = np.flatnonzero(changes if is_movable else changes & ~is_telling)
            found = found[: min(most, int((~is_telling).sum()))]
            places = np.flatnonzero(~is_telling)[: len(found)] if is_movable else found
            for i in self._free:
                arrays[i][self._entries(i, places)] = trial[i][self._entries(i, found)]
            is_telling[places] = True
            return places

        # A kernel may round only at the end, or where its formula does.
        for rounds_once in (True, False):
            own, sought = np.zeros(0, int), max(self._count * 3 // 8, 1)
            if is_shuffled := is_movable and not rounds_once:
                sought = min(sought, _ORIGINALS)
            for turn in range(rounds):
                trial = list(outliers if turn % 3 < 2 else self.case.arrays)
                for i in self._free:  # Other rows of the same entries cost less than new ones.
                    trial[i] = np.roll(trial[i], int(draw.integers((), 0, trial[i].size)))
                if (places := adopt(trial, rounds_once, max(sought // 3, 1))) is None:
                    break
                if len(own := np.append(own, places)) >= sought:
                    break
            if len(own) and is_shuffled:
                adopt(self._shuffled(arrays, own, draw), rounds_once, self._count)
        return arrays, is_telling

    def _shuffled(self, arrays: Sequence[Array], rows: Array, draw: Draw) -> list[Array]:
        """Copies of these rows, each with its last axis in another order. A copy has the same exact
        sum, which is still beside a boundary, and other rounding errors."""
        trial = self.batching.taken(arrays, np.resize(rows, self._count))
        for row in range(self._count):
            orders: dict[int, Array] = {}
            for i in (i for i in self._free if self.batching.sliced[i].axis < trial[i].ndim - 1):
                where, length = self._entries(i, np.array([row])), trial[i].shape[-1]
                order = orders.setdefault(length, draw.permutation(length))
                trial[i][where] = trial[i][where][..., order]
        return trial

    def _changing(self, arrays: Sequence[Array], *, rounds_once: bool) -> Array | None:
        """For each row, whether a nudge changes it. None if the model has no sum to nudge."""
        from opcheck.conformance.engine.variations.batches.nudging import Nudged

        if rounds_once:
            arrays = [x.astype(np.float32) if x.dtype.name in _HALVES else x for x in arrays]
        sides = []
        for factor in (1 + _NUDGE, 1 - _NUDGE):
            try:
                with Nudged(factor) as nudged:
                    results = self.calling.results(arrays, self.case.params)
            except Exception:
                return None
            if not nudged.sums:
                return None
            pairs = zip(results, self.case.outputs, strict=True)
            with np.errstate(all="ignore"):
                sides.append([y.astype(form.dtype, copy=False) for y, form in pairs])
        changes = np.zeros(self._count, bool)
        for up, down, cut in zip(*sides, self.batching.outputs, strict=True):
            if cut and cut != SCATTERED and up.itemsize <= 2:
                differs = up.view(f"u{up.itemsize}") != down.view(f"u{up.itemsize}")
                lines = np.moveaxis(differs, cut.axis, 0).reshape(up.shape[cut.axis], -1).any(1)
                owners = self.batching.owners(cut, arrays, np.arange(self._count))
                changes[owners[lines[: len(owners)]]] = True
        return changes
