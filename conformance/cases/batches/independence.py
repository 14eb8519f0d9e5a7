"""Finds the ways to cut a case into rows, by trying each on the operator's model."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, product
from typing import TypeAlias

import numpy as np

from opcheck.conformance.bounds.wide import to_double
from opcheck.conformance.cases.batches.calling import Calling
from opcheck.conformance.cases.batches.cuts import (
    SCATTERED,
    Batching,
    Cut,
    Measure,
    Packing,
    described,
)
from opcheck.conformance.cases.structures.sequences import FORMS
from opcheck.conformance.model import Argument, Case, Spec
from opcheck.conformance.model.arrays.entries import Array

Options: TypeAlias = list[list[Cut | None]]
"""For each argument, the cuts to try."""

_MOST_TRIED = 128  # Of the ways to cut the arguments for one number of rows.
# The model runs in float64, but for the steps that name a dtype. Those in float32 may differ by so
# much of a typical entry between batches, and those in fewer bits round the other way now and then.
_NOISE, _STRAYS = 1e-4, 0.01


def is_integer(x: Array) -> bool:
    """Wide enough for an index. Narrower ones are data."""
    return x.dtype.kind in "iu" and x.itemsize >= 4


def _widened(x: Array) -> Array:
    """A dtype of 8 bits or fewer holds codes, which the formula may have to see as they are."""
    if x.dtype.kind in "iub" or x.itemsize < 2:
        return x
    return to_double(x)


def _differ(one: Array, other: Array) -> Array:
    if one.dtype.kind in "iub":
        return np.asarray(one != other)
    one, other = to_double(one), to_double(other)
    sizes = np.abs(other[np.isfinite(other)])
    margin = _NOISE * (np.median(sizes) if sizes.size else 0)
    return ~np.isclose(one, other, rtol=_NOISE, atol=margin, equal_nan=True)


def _agree(one: Array, other: Array) -> bool:
    """A formula may squeeze away the axis of a single row."""
    if one.squeeze().shape != other.squeeze().shape:
        return False
    return bool(_differ(one.reshape(other.shape), other).sum() <= _STRAYS * other.size)


class Model:
    """The operator on one case, and on batches of its rows. Making one raises if the model does."""

    def __init__(self, spec: Spec, calling: Calling, case: Case) -> None:
        pairs = zip(spec.roles, case.arrays, strict=True)
        self.roles: list[Argument] = [role for role, x in pairs if x is not None]
        self.calling, self.params = calling, case.params
        self.arrays = [_widened(x) for x in case.present().arrays]
        try:
            self.whole = calling.results(self.arrays, self.params)
        except Exception:
            self.arrays = list(case.present().arrays)
            self.whole = calling.results(self.arrays, self.params)
        written = [i for i, role in enumerate(self.roles) if role.written]
        self._written = dict(enumerate(written, len(self.whole) - len(written)))

    def batchings(self) -> list[Batching]:
        """Those under which some result of a row does not depend on the other rows."""
        return [
            found
            for options, is_grouped in (*self._by_packings(), *self._by_axes())
            for cuts in _combinations(options)
            if (found := self.confirmed(self._batching(cuts, is_grouped)))
        ]

    def _movable(self) -> list[tuple[int, Array]]:
        named = zip(self.roles, enumerate(self.arrays), strict=True)
        return [pair for role, pair in named if role.name not in self.calling.weights]

    def _along(self, length: int, packing: Packing | None = None) -> Options:
        options: Options = [[] for _ in self.arrays]
        for i, x in self._movable():
            options[i] = [Cut(axis, packing) for axis, n in enumerate(x.shape) if n == length]
        return options

    def _by_axes(self) -> Iterator[tuple[Options, bool]]:
        for length in sorted({n for _, x in self._movable() for n in x.shape if n > 1}):
            yield [[*cuts, None] for cuts in self._along(length)], False

    def _packings(self) -> Iterator[tuple[Packing, Array]]:
        lengths = {n for x in self.arrays for n in x.shape}
        for (i, x), form in product(self._movable(), FORMS):
            is_list = x.ndim and x.size == x.shape[-1] > 1 and x.dtype.kind in "iu"
            if form == "starts" or not is_list or x.min() < 0 or x.max() > max(lengths):
                continue
            sizes = Packing(i, form).sizes(self.arrays)
            is_valid = len(sizes) > 1 and sizes.min() >= 0 and sizes.sum() <= max(lengths)
            if is_valid and np.array_equal(described(form, sizes), x.ravel()):
                yield Packing(i, form), sizes

    def _by_packings(self) -> Iterator[tuple[Options, bool]]:
        """With sequences for rows; and with tokens, which the sequences only group."""
        packings = list(self._packings())
        for count in dict.fromkeys(len(sizes) for _, sizes in packings):
            options = self._along(count)
            for packing, sizes in (pair for pair in packings if len(pair[1]) == count):
                tokens, forms = self._tokens(packing, int(sizes.sum())), self._forms(packing, sizes)
                if not any(tokens) or any(self._is_told(cuts, packing) for cuts in options):
                    continue
                for i, cuts in enumerate(tokens):
                    if i == packing.array or not _describes(options[i]):
                        options[i] = forms[i] or [*cuts, *options[i]]
                if packing.form != "positions":
                    each = zip(forms, self._along(int(sizes.sum())), strict=True)
                    yield [own or [*cuts, None] for own, cuts in each], True
            if any(map(_describes, options)):
                yield [cuts if _describes(cuts) else [*cuts, None] for cuts in options], False

    def _tokens(self, packing: Packing, total: int) -> Options:
        if any(exact := self._along(total, packing)) or packing.form != "offsets":
            return exact
        # Offsets may leave the last tokens unused.
        return [[Cut(0, packing)] if x.ndim and len(x) > total else [] for x in self.arrays]

    def _forms(self, packing: Packing, sizes: Array) -> Options:
        """For each array that describes these sequences, how it does."""
        options: Options = [[] for _ in self.arrays]
        for (i, x), form in product(self._movable(), FORMS):
            if x.dtype.kind in "iu" and np.array_equal(described(form, sizes), x.ravel()):
                options[i] = options[i] or [Cut(0, packing, form)]
        return options

    def _is_told(self, cuts: Sequence[Cut | None], packing: Packing) -> bool:
        """Whether these already describe its sequences. Two arrays of offsets are two packings."""
        return any(
            cut
            and cut.form
            and cut.packing
            and (cut.packing.form != packing.form or cut.packing.array == packing.array)
            and np.array_equal(cut.packing.sizes(self.arrays), packing.sizes(self.arrays))
            for cut in cuts
        )

    def _batching(self, cuts: tuple[Cut | None, ...], is_grouped: bool) -> Batching:
        sliced = [i for i, cut in enumerate(cuts) if cut and not cut.form]
        lead = min(sliced, key=lambda i: (is_integer(self.arrays[i]), is_weight(self.roles[i])))
        return Batching(arguments=cuts, lead=lead, is_grouped=is_grouped)

    def confirmed(self, batching: Batching) -> Batching | None:
        """With what this case tells of it, if it holds here."""
        with suppress(Exception):  # Most ways to cut the arguments make no valid call.
            return self._confirmed(self._constrained(batching))
        return None

    def _constrained(self, batching: Batching) -> Batching:
        arrays, measures = self.arrays, batching.measures(self.arrays)
        followers: dict[str, Measure] = {}
        may_repeat = not any(self._is_scattered(batching, o) for o in self._written)
        for name, value in self.params.items():
            is_longest = bool(re.search("max|longest", name.lower()))
            is_derived = repr(value) != repr(self.calling.params.get(name, value))
            keys = [
                key
                for key, measure in measures.items()
                if type(value) is int and measure == value
                if is_derived or (is_longest and key[0] == "longest")
            ]
            if keys:
                followers[name] = min(keys, key=list(followers.values()).count)
            # It may be a size that we cannot work out, and which a part of the batch stays within.
            may_repeat &= bool(keys) or is_longest or not is_derived
        lists = [arrays[i] for i in batching.sliced if self.roles[i].is_layout]
        is_sorted = any(x.ndim == 1 and len(x) > 8 and (np.diff(x) >= 0).all() for x in lists)
        return replace(
            batching,
            followers=followers,
            may_repeat=may_repeat,
            is_ordered=batching.is_grouped or is_sorted,
        )

    def _is_scattered(self, batching: Batching, output: int) -> bool:
        """Whether it is an argument that the rows share, and change."""
        if (i := self._written.get(output)) is None or batching.arguments[i] is not None:
            return False
        return bool((self.whole[output] != self.arrays[i]).any())

    def on(self, batching: Batching, rows: Array) -> list[Array]:
        taken = batching.taken(self.arrays, rows)
        return self.calling.results(taken, batching.params(self.params, taken))

    def _confirmed(self, batching: Batching) -> Batching | None:
        packings = batching.packings
        if not (packings or batching.is_grouped) and _describes(batching.arguments):
            return None  # Its lengths add up to that of an axis by chance.
        options = [
            [SCATTERED]
            if self._is_scattered(batching, o)
            else [Cut(axis, packing) for axis in range(y.ndim) for packing in (*packings, None)]
            for o, y in enumerate(self.whole)
        ]
        options = [
            cuts if y.size and (y != y.flat[0]).any() else []
            for cuts, y in zip(options, self.whole, strict=True)
        ]
        real = np.flatnonzero(batching.has_tokens(self.arrays))
        repeats = [np.resize(real[1:], len(real))] * batching.may_repeat
        for chosen in (real[:0:-1], real[:1], real[-1:], *repeats):
            rows = batching.arranged(chosen)
            for o, y in enumerate(self.on(batching, rows)):
                options[o] = [c for c in options[o] if self._holds(batching, rows, o, c, y)]
            if not any(options):
                return None
        outputs = [next(iter(cuts), None) for cuts in options]
        if SCATTERED in outputs and self._collide(batching, outputs):
            outputs = [None if cut == SCATTERED else cut for cut in outputs]
        return replace(batching, outputs=tuple(outputs)) if any(outputs) else None

    def _holds(self, batching: Batching, rows: Array, output: int, cut: Cut, y: Array) -> bool:
        whole = self.whole[output]
        if cut == SCATTERED:
            is_touched = y != self.arrays[self._written[output]]
            return _agree(y[is_touched], whole[is_touched])
        length = whole.shape[cut.axis]
        if cut.packing:
            fits = length >= cut.packing.sizes(self.arrays).sum()
        else:
            fits = length == batching.count(self.arrays)
        return bool(fits) and _agree(y, batching.part(whole, cut, self.arrays, rows))

    def _collide(self, batching: Batching, outputs: Sequence[Cut | None]) -> bool:
        """Whether two rows write to one place. Their numbers then differ in some bit."""
        rows = np.arange(batching.count(self.arrays))
        for bit in range(int(rows[-1]).bit_length()):
            ones, others = (self.on(batching, rows[rows >> bit & 1 == half]) for half in (0, 1))
            for o in (o for o, cut in enumerate(outputs) if cut == SCATTERED):
                before = self.arrays[self._written[o]]
                if ((ones[o] != before) & (others[o] != before)).any():
                    return True
        return False

    def reach(self, batching: Batching, most: int) -> int:
        """The largest batch, up to `most` rows, that it takes and whose rows stay independent."""
        real = np.flatnonzero(batching.has_tokens(self.arrays))
        while most > len(real):
            rows = batching.arranged(np.resize(real, most))
            with suppress(Exception):
                results = enumerate(zip(batching.outputs, self.on(batching, rows), strict=True))
                if all(self._holds(batching, rows, o, cut, y) for o, (cut, y) in results if cut):
                    break
            most = max(most // 2, len(real))
        return most

    def ignores(self, array: int) -> bool:
        blanked = [np.zeros_like(x) if i == array else x for i, x in enumerate(self.arrays)]
        with suppress(Exception):
            results = self.calling.results(blanked, self.params)
            return bool(self.arrays[array].any()) and not any(
                _differ(*pair).any() for pair in zip(results, self.whole, strict=True)
            )
        return False


def _describes(cuts: Sequence[Cut | None]) -> bool:
    return any(cut and cut.form for cut in cuts)


def is_weight(role: Argument) -> bool:
    return bool(re.fullmatch(r"(w|.*weights?|bias|gamma|beta)_?\d*_?|w_\w+", role.name.lower()))


def _combinations(options: Options) -> Iterator[tuple[Cut | None, ...]]:
    """Where there are too many, those that cut the most arguments and those that cut the fewest."""
    most, fewest = (product(*(cuts[::step] for cuts in options)) for step in (1, -1))
    for cuts in dict.fromkeys([*islice(most, _MOST_TRIED), *islice(fewest, _MOST_TRIED)]):
        if any(cut and not cut.form for cut in cuts):
            yield cuts
