"""Takes some rows of a case, in any order, as a case of their own.

A row is one index of an axis, or one sequence of a packed batch. Arrays are numbered among those
that are present.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from opcheck.conformance.cases.structures.scene import Place, Shape
from opcheck.conformance.cases.structures.sequences import FORMS
from opcheck.conformance.model.arrays.entries import Array

Measure: TypeAlias = tuple[str, object]
"""Something that a parameter may say of a batch, such as its longest sequence."""


@dataclass(frozen=True)
class Packing:
    """An integer array that tells the lengths of packed sequences, in one of `FORMS`."""

    array: int
    form: str

    def sizes(self, arrays: Sequence[Array]) -> Array:
        x = arrays[self.array].astype(np.int64).ravel()
        if self.form == "sequence numbers":
            return np.bincount(x)
        if self.form == "positions":
            return np.diff(np.flatnonzero(x == 0), append=len(x))
        return x if self.form == "sizes" else np.diff(np.append(0, x) if self.form == "ends" else x)


@dataclass(frozen=True)
class Cut:
    """How one array follows the rows. One that all rows share has None for its cut."""

    axis: int = 0
    packing: Packing | None = None
    """Given where a row has a run of entries along the axis, and not just one."""
    form: str = ""
    """Given where the array describes that packing, and so is written anew for each batch."""


SCATTERED = Cut(axis=-1)
"""Of an argument that all rows write to, each in places of its own, as they do to a cache."""


def described(form: str, sizes: Array) -> Array:
    return FORMS[form](np.cumsum(sizes) - sizes, sizes)


@dataclass(frozen=True, kw_only=True)
class Batching:
    arguments: tuple[Cut | None, ...]
    outputs: tuple[Cut | None, ...] = ()
    """None for one that belongs to no row, as a mean over the batch."""
    lead: int
    """The argument by which the rows are counted and named."""
    is_grouped: bool = False
    """Whether the rows are the tokens of a packing, as in a grouped product."""
    is_ordered: bool = False
    """Whether a batch must keep its rows in order."""
    may_repeat: bool = True
    followers: Mapping[str, Measure] = field(default_factory=dict)
    """The parameters that change with the batch."""

    @property
    def lead_cut(self) -> Cut:
        cut = self.arguments[self.lead]
        assert cut is not None
        return cut

    @property
    def sliced(self) -> dict[int, Cut]:
        return {i: cut for i, cut in enumerate(self.arguments) if cut and not cut.form}

    @property
    def packings(self) -> list[Packing]:
        """Those whose sequences are its rows."""
        return list(dict.fromkeys(cut.packing for cut in self.sliced.values() if cut.packing))

    def places(self, *, packed: bool) -> set[Place]:
        """The axes that count the rows; or, if `packed`, their tokens."""
        found = {(i, cut.axis) for i, cut in self.sliced.items() if bool(cut.packing) == packed}
        for i, cut in enumerate(self.arguments):
            if cut and cut.form and not self.is_grouped:
                found |= (
                    {(i, 0)} if (cut.form in ("sequence numbers", "positions")) == packed else set()
                )
        return found

    def count(self, arrays: Sequence[Array]) -> int:
        cut = self.lead_cut
        return len(cut.packing.sizes(arrays)) if cut.packing else arrays[self.lead].shape[cut.axis]

    def has_tokens(self, arrays: Sequence[Array]) -> Array:
        """For each row. An empty sequence has no bits, and a kernel may decline it."""
        sizes = [packing.sizes(arrays) for packing in self.packings]
        return np.asarray(np.all([np.ones(self.count(arrays)), *sizes], 0))

    def arranged(self, rows: Sequence[int] | Array) -> Array:
        return np.sort(rows) if self.is_ordered else np.asarray(rows)

    def index(self, cut: Cut, arrays: Sequence[Array], rows: Array) -> Array:
        """Of these rows' entries along the cut's axis."""
        if cut.packing is None:
            return rows
        sizes = cut.packing.sizes(arrays)
        starts = (np.cumsum(sizes) - sizes)[rows]
        return np.asarray(np.repeat(starts, sizes[rows]) + described("positions", sizes[rows]))

    def owners(self, cut: Cut, arrays: Sequence[Array], rows: Array) -> Array:
        """For each entry of `index`, the place of its row in the batch."""
        sizes = cut.packing.sizes(arrays)[rows] if cut.packing else 1
        return np.repeat(np.arange(len(rows)), sizes)

    def part(self, x: Array, cut: Cut | None, arrays: Sequence[Array], rows: Array) -> Array:
        if cut is None or cut == SCATTERED:
            return x
        if not (cut.form and cut.packing):
            return np.take(x, self.index(cut, arrays, rows), cut.axis)
        sizes = cut.packing.sizes(arrays)
        if self.is_grouped:
            sizes = np.bincount(described("sequence numbers", sizes)[rows], minlength=len(sizes))
        entries = described(cut.form, sizes if self.is_grouped else sizes[rows])
        return entries.astype(x.dtype).reshape(*x.shape[:-1], -1)

    def taken(self, arrays: Sequence[Array], rows: Array) -> list[Array]:
        pairs = zip(arrays, self.arguments, strict=True)
        return [self.part(x, cut, arrays, rows) for x, cut in pairs]

    def shape(self, shape: Shape, cut: Cut | None, arrays: Sequence[Array], rows: Array) -> Shape:
        if cut is None or cut == SCATTERED:
            return shape
        return (*shape[: cut.axis], len(self.index(cut, arrays, rows)), *shape[cut.axis + 1 :])

    def measures(self, arrays: Sequence[Array]) -> dict[Measure, int]:
        found: dict[Measure, int] = {}
        for packing in dict.fromkeys(cut.packing for cut in self.arguments if cut and cut.packing):
            found["longest", packing] = int(packing.sizes(arrays).max(initial=0))
            found["total", packing] = int(packing.sizes(arrays).sum())
        for i, cut in self.sliced.items():
            if arrays[i].dtype.kind in "iu" and arrays[i].ndim == 1 and not cut.packing:
                found["longest", i] = int(arrays[i].max(initial=0))
        return found | {("count", None): self.count(arrays)}

    def params(self, params: Mapping[str, Any], taken: Sequence[Array]) -> dict[str, Any]:
        measures = self.measures(taken) if self.followers else {}
        return {**params, **{name: measures[key] for name, key in self.followers.items()}}
