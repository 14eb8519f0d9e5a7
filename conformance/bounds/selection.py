"""Judges operators that pick entries out. Among equal entries, any choice is right."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opcheck.conformance.bounds.compare import TWICE, compare, extent_of, repeated
from opcheck.conformance.model import Bound, Case, Dtype, Expected, Judge, Measure, is_inexact
from opcheck.conformance.model.arrays.entries import Array


def comparable(array: Array) -> Array:
    """NumPy does not order bfloat16, and float64 does not hold every integer."""
    return array.astype(np.float64) if is_inexact(array.dtype.name) else array


def exactly(what: str, exact: Array) -> Expected:
    """A result that is copied or counted, and so has no rounding."""
    return Expected.within(what, comparable(exact), 0.0)


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The outputs are values of the first array, or their indices along `dim`, or both."""

    values: bool = True
    distinct: bool = False
    running: bool = False
    """Whether each output sees only the entries up to its own place."""
    pooled_axes: int = 0
    """If not 0, the indices count through this many last axes together."""

    def judge(self, case: Case, exact: Sequence[Array]) -> Judge:
        def measures(*got: Array) -> Iterator[Measure]:
            if self.values:
                found, right = got[0], exact[0]
                if case.params.get("sorted") is False:
                    found, right = (
                        np.sort(comparable(x), case.params["dim"]).astype(x.dtype)
                        for x in (found, right)
                    )
                yield from compare(exactly("values", right), found)
            if len(exact) > self.values and exact[-1].size:
                yield self._indices(case, got, exact[-1])

        return measures

    def _indices(self, case: Case, got: Sequence[Array], exact: Array) -> Measure:
        for wrong, rule in self._violations(case, got, exact):
            if extent := extent_of(wrong):
                place = tuple(map(int, np.argwhere(wrong)[0]))
                return Measure(
                    "indices",
                    math.inf,
                    Bound(0, 0),
                    index=place,
                    got=int(got[-1][place]),
                    exact=int(exact[place]),
                    note=rule,
                    extents={"standard": extent, "tight": extent},
                )
        return Measure("indices", 0.0, Bound(0, 0))

    def _violations(
        self, case: Case, got: Sequence[Array], exact: Array
    ) -> Iterator[tuple[Array, str]]:
        """Each rule is tried only once those before it hold."""
        x, dim = np.atleast_1d(comparable(case.arrays[0])), case.params.get("dim")
        if self.pooled_axes:
            x, dim = x.reshape(*x.shape[: -self.pooled_axes], -1), -1
        elif dim is None:
            x, dim = x.ravel(), 0
        lines = [-1 if axis == dim % x.ndim else n for axis, n in enumerate(x.shape)]
        chosen = got[-1].reshape(lines)

        def named(indices: Array) -> Array:
            return np.take_along_axis(x, indices.reshape(lines), dim).reshape(exact.shape)

        yield (got[-1] < 0) | (got[-1] >= x.shape[dim]), "The index is out of range."
        found, right = named(chosen), comparable(got[0]) if self.values else named(exact)
        differs = (found != right) & ((found == found) | (right == right))
        yield differs, "The index names another value than the one that belongs here."
        if self.distinct:
            yield repeated(chosen, dim).reshape(exact.shape), TWICE
        if self.running:
            own = np.indices(chosen.shape)[dim]
            yield (chosen > own).reshape(exact.shape), "The index lies ahead of its own place."
        if case.params.get("stable"):
            yield got[-1] != exact, "A stable sort keeps equal entries in their order."


def shared_among_equals(x: Array, expected: Expected) -> Judge:
    """Equal entries of `x` may share a gradient in any way, so only its sum over them counts."""
    _, groups, counts = np.unique(comparable(x).ravel(), return_inverse=True, return_counts=True)
    is_tied = (counts[groups] > 1).reshape(x.shape)

    def total(entries: Array) -> Array:
        return np.bincount(groups, np.ravel(entries))[groups].reshape(x.shape)

    def measures(gradient: Array) -> list[Measure]:
        got = comparable(gradient)
        sizes = np.nan_to_num(np.abs(got), posinf=0) + np.abs(expected.exact)
        allowed = total(expected.standard + 2 * Dtype.of(x.dtype.name).eps * sizes)
        allowed = np.where(is_tied, allowed, expected.standard)
        pooled = replace(expected, exact=total(expected.exact), standard=allowed, tight=allowed)
        note = "Both numbers are sums over the entries that equal this one."
        return [
            replace(m, note=note) if is_tied[m.index] else m for m in compare(pooled, total(got))
        ]

    return measures
