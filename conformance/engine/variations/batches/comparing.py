"""Puts batches of a pool's rows to a kernel, and compares the bits of each row between them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from opcheck.conformance import toolchains
from opcheck.conformance.backends.base import as_tuple
from opcheck.conformance.backends.quoting import Function
from opcheck.conformance.cases.batches.cuts import SCATTERED, Batching, Cut
from opcheck.conformance.engine.calls import reading
from opcheck.conformance.engine.calls.single import Kernel
from opcheck.conformance.model import Call, Outcome, Output
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.toolchains import observation

# The other families report these, and none keeps a row's bits from being read.
_HARMLESS = ("shape", "dtype", "alias", "mutation", "global-state")


class Halted(Exception):
    """The kernel failed on a batch, in another way than by its bits."""

    def __init__(self, outcome: Outcome, rows: Array) -> None:
        super().__init__()
        self.outcome, self.rows = outcome, rows


class Compared(NamedTuple):
    """A result whose entries belong to rows."""

    name: str
    cut: Cut
    is_gradient: bool
    number: int


@dataclass(frozen=True)
class Batch:
    rows: Array
    values: Sequence[Array]
    """One for each result that is compared."""


def bits(x: Array) -> Array:
    """Of any dtype, so that -0 differs from 0. Each part of a complex number stands by itself."""
    return np.ascontiguousarray(x).view(f"u{min(x.itemsize, 8)}")


def _stand_ins(batching: Batching) -> list[int]:
    """An output that no row owns may have any shape in a batch, so another takes its place."""
    first = next(o for o, cut in enumerate(batching.outputs) if cut)
    return [o if cut else first for o, cut in enumerate(batching.outputs)]


def _with_stand_ins(function: Function, batching: Batching) -> Function:
    def replaced(*arrays: Any, **params: Any) -> Any:
        results, places = as_tuple(function(*arrays, **params)), _stand_ins(batching)
        return tuple(results[o] for o in places) if len(results) == len(places) else results

    return function if all(batching.outputs) else replaced


def call_on(call: Call, batching: Batching, rows: Array) -> Call:
    """From the call on the whole pool."""
    arrays, cuts = call.case.arrays, batching.outputs
    taken = batching.taken(arrays, rows)
    outputs = tuple(
        Output(batching.shape(call.outputs[o].shape, cuts[o], arrays, rows), call.outputs[o].dtype)
        for o in _stand_ins(batching)
    )
    cotangents = tuple(
        None if c is None or cut in (None, SCATTERED) else batching.part(c, cut, arrays, rows)
        for c, cut in zip(call.cotangents, cuts, strict=False)
    )
    case = replace(
        call.case,
        arrays=tuple(taken),
        params={
            k: v
            for k, v in batching.params(call.case.params, taken).items()
            if k in call.case.params
        },
        outputs=outputs if call.case.outputs else (),
    )
    return replace(call, case=case, outputs=outputs, cotangents=cotangents)


def compared_in(call: Call, batching: Batching) -> list[Compared]:
    """The gradient of an argument that the rows share sums over them, and is left out."""
    outputs = zip(reading.output_names(call), batching.outputs, strict=True)
    gradients = zip(reading.gradient_names(call), call.differentiated, strict=True)
    return [Compared(name, cut, False, i) for i, (name, cut) in enumerate(outputs) if cut] + [
        Compared(name, batching.sliced[array], True, i)
        for i, (name, array) in enumerate(gradients if call.cell.has_backward else ())
        if array in batching.sliced
    ]


class Batches:
    """Makes the calls. It keeps the first bits that each row had."""

    def __init__(self, kernel: Kernel, call: Call, batching: Batching) -> None:
        self._kernel = replace(kernel, function=_with_stand_ins(kernel.function, batching))
        self.call, self.batching = call, batching
        named = zip(reading.output_names(call), batching.outputs, strict=True)
        self.left_out = [name for name, cut in named if cut is None]
        self.arrays, self.compared = call.case.arrays, compared_in(call, batching)
        self.refusal: Outcome | None = None
        """Of the last batch that the kernel did not run."""
        self.steps = 0.0
        """Those that an interpreter has taken."""
        self._seen: list[Array] = []
        """The rows of each batch that was noted."""
        self._first: dict[int, tuple[Array, Array]] = {}
        """For each result: its first bits, and which of those batches gave them."""

    def run(self, rows: Sequence[int] | Array) -> Batch | None:
        """None if the kernel does not take it. Raises `Halted`."""
        rows = self.batching.arranged(rows)
        outer = observation.current()

        def counted(call: Call) -> Outcome:
            try:
                return self._kernel.call(call)
            finally:
                self.steps += observation.current().steps

        # Each call is watched by itself, since an interpreter's limits are those of one call.
        outcome = toolchains.observed(call_on(self.call, self.batching, rows), counted)
        outer.interpreter = outer.interpreter or outcome.interpreter
        outer.has_gpu_code |= outcome.has_gpu_code
        outer.steps += outcome.counts_steps
        problems = tuple(
            p for p in outcome.problems if outcome.outputs is None or p.fault.kind not in _HARMLESS
        )
        if problems or outcome.raised:
            raise Halted(replace(outcome, outputs=None, gradients=None, problems=problems), rows)
        if outcome.outputs is None or (self.call.cell.has_backward and outcome.gradients is None):
            self.refusal = replace(outcome, outputs=None, problems=())
            return None
        results = outcome.outputs, outcome.gradients or ()
        return Batch(rows, [np.asarray(results[c.is_gradient][c.number]) for c in self.compared])

    def before(self, result: Compared) -> Array:
        """What a scattered result held before the call."""
        written = [x for role, x in zip(self.call.roles, self.arrays, strict=True) if role.written]
        return np.asarray(written[result.number - len(self.call.outputs)])

    def conflicts(self, batch: Batch) -> Iterator[tuple[Array, Array]]:
        """Notes a batch. Gives the rows that may have other bits than before, with that batch's."""
        self._seen.append(batch.rows)
        for i, (result, value) in enumerate(zip(self.compared, batch.values, strict=True)):
            if result.cut == SCATTERED:
                lines = bits(value).reshape(value.size, -1)
                index = np.flatnonzero(
                    (lines != bits(self.before(result)).reshape(lines.shape)).any(1)
                )
                lines, length = lines[index], value.size
            else:
                index = self.batching.index(result.cut, self.arrays, batch.rows)
                lines = bits(np.moveaxis(value, result.cut.axis, 0)).reshape(len(index), -1)
                every = np.arange(self.batching.count(self.arrays))
                length = len(self.batching.index(result.cut, self.arrays, every))
            if i not in self._first:
                self._first[i] = (
                    np.zeros((length, lines.shape[1]), lines.dtype),
                    np.full(length, -1),
                )
            first, givers = self._first[i]
            # Under --allow result-dtype, another dtype is other bits.
            is_alike = (first.dtype, first.shape[1]) == (lines.dtype, lines.shape[1])
            if is_alike and (is_new := givers[index] < 0).any():
                first[index[is_new]], givers[index[is_new]] = lines[is_new], len(self._seen) - 1
            differs = (first[index] != lines).any(1) if is_alike else givers[index] >= 0
            for entry in np.flatnonzero(differs)[:1]:
                earlier = self._seen[givers[index[entry]]]
                if result.cut == SCATTERED:
                    yield np.intersect1d(batch.rows, earlier), earlier
                else:
                    place = self.batching.owners(result.cut, self.arrays, batch.rows)[entry]
                    yield batch.rows[place : place + 1], earlier

    def of_row(self, batch: Batch, result: int, place: int) -> Array:
        """The part of a result that belongs to the row at this place. A scattered one is whole."""
        cut, value = self.compared[result].cut, batch.values[result]
        if cut == SCATTERED:
            return value
        return np.take(value, self.span(batch.rows, cut, place), cut.axis)

    def span(self, rows: Array, cut: Cut, place: int) -> Array:
        return np.flatnonzero(self.batching.owners(cut, self.arrays, rows) == place)
