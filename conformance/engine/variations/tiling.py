"""A large call that costs a small reference: a case is repeated along its first axis.

Each copy of the result should then be the case's own. The copy that lies furthest from it is sent
back, and judged as the case.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from opcheck.conformance.backends import gpu
from opcheck.conformance.backends.base import as_tuple
from opcheck.conformance.bounds.wide import to_double
from opcheck.conformance.cases.memory import at_most, available_bytes
from opcheck.conformance.cases.shrinking import least_failing
from opcheck.conformance.engine.calls import reading
from opcheck.conformance.engine.calls.script import Script
from opcheck.conformance.engine.calls.single import Kernel
from opcheck.conformance.engine.variations.bases import Base
from opcheck.conformance.engine.variations.variation import FORWARD, Passed, Variation
from opcheck.conformance.model import (
    Call,
    Case,
    Fault,
    Outcome,
    Output,
    Problem,
    Skip,
    Spec,
    axis_name,
)
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.layouts import tiled

_MANY_ENTRIES, _MANY_ROWS = 2**21, 4099
_VAST = 2**26  # Entries. Beyond these there is no room for copies, guard zones or a backward pass.
_VAST_PATIENCE = 20
_TRIAL_ENTRIES = 2**15
_ENTRIES_IN_A_PIECE = 2**22
_ALIKE = 0.05  # Copies further apart are not of a batch, even if a loose bound admits both.


@dataclass(frozen=True, kw_only=True)
class Tiled(Variation):
    family = "repeated-rows"
    is_new_input: bool = True
    entries: int
    """How many it aims at. The other fields follow from its case."""
    arguments: tuple[str, ...] = ()
    places: tuple[int, ...] = ()
    """Those of the tiled arguments, among the arrays that are present."""
    period: int = 0
    row: int = 0
    """The most entries that one index of the first axis stands for, in any array."""
    length: int = 0
    is_rehearsal: bool = False

    def is_wanted(self, dtype: str, passed: Passed) -> bool:
        """Size is costly, and a fault of size is seldom one dtype's alone."""
        if self.is_vast:
            return dtype == min(
                passed.dtypes, key=lambda d: (np.dtype(d).itemsize, d != "bfloat16")
            )
        is_chosen = passed.level == "deep" or dtype == passed.usual_dtype
        return is_chosen and passed.most_entries <= _MANY_ENTRIES

    def _fitted(self, base: Base) -> Self:
        lengths = {sum(output.shape[:1]) for output in base.outputs}
        period = lengths.pop() if len(lengths) == 1 else 0
        names = tuple(n for n, x in base.arrays.items() if x.shape[:1] == (period,))
        row = max(
            math.prod(x.shape[1:]) for x in (*map(base.arrays.__getitem__, names), *base.outputs)
        )
        places = tuple(map(list(base.arrays).index, names))
        return replace(self, arguments=names, places=places, period=period, row=row)

    def prefers(self, base: Base) -> float:
        """Vectors, or else long rows, of which fewer make up the size."""
        own = self._fitted(base)
        is_vector = all(x.shape == (own.period,) for x in (*base.arrays.values(), *base.outputs))
        return 1 if is_vector and own.period > 16 else -abs(math.log2(max(own.row, 1) / 512))

    def applied(self, base: Base) -> tuple[Variation, Case] | None:
        own = self._fitted(base)
        if own.period < 2 or not own.arguments or not 0 < own.row < 2048:
            return None
        length = max(self.entries // own.row + 3, _MANY_ROWS)
        # Of an opaque function it is known only that whole copies give whole copies.
        is_whole = self.is_vast or base.spec.opaque is not None
        return replace(own, length=length + -length % own.period * is_whole), base.changed({})

    def rehearsal(self) -> Variation:
        """Two copies show whether the operator treats its first axis as a batch at all."""
        return replace(self, length=2 * self.period, is_rehearsal=True)

    def for_model(self) -> Variation:
        return replace(self, length=min(self.length, _VAST // 8 // self.row))

    def patience(self, call: Call) -> int:
        return _VAST_PATIENCE if self.length * self.row > _VAST else 1

    def perform(self, kernel: Kernel, call: Call) -> Outcome:
        small, entries = kernel.call(call), self.length * self.row
        if small.outputs is None or small.problems or small.skip or small.raised:
            return small
        if (seconds := self._estimate(kernel, call)) > call.seconds / 2:
            reason = f"a call on {entries:,} entries would take it about {seconds:.0f} s"
            return Outcome(skip=Skip("unavailable", reason))
        if entries > _VAST:
            return self._in_pieces(kernel, call, small.outputs)
        if (large := kernel.call(self._grown(call, self.length))).outputs is None:
            return large
        outputs = [_furthest(x, [y]) for x, y in zip(small.outputs, large.outputs, strict=True)]
        if self.is_rehearsal and any(distance > _ALIKE for distance, *_ in outputs):
            return Outcome(skip=Skip("unsupported", "its first axis is no batch"))
        names = call.of_differentiated(call.arguments)
        # The gradient of an argument that is not tiled sums over the copies, and is not judged.
        gradients = [
            _furthest(x, [y]) if name in self.arguments else (0.0, 0, x)
            for name, x, y in zip(names, small.gradients or (), large.gradients or (), strict=False)
        ]
        return replace(
            large,
            outputs=tuple(copy for *_, copy in outputs),
            gradients=tuple(copy for *_, copy in gradients) or None,
            first_row=max([*outputs, *gradients], key=lambda found: found[0])[1],
        )

    def _grown(self, call: Call, length: int) -> Call:
        arrays = (tiled(x, length) if n in self.arguments else x for n, x in call.named.items())
        return replace(
            call.with_arrays(arrays),
            outputs=tuple(Output((length, *form.shape[1:]), form.dtype) for form in call.outputs),
            cotangents=tuple(c if c is None else tiled(c, length) for c in call.cotangents),
        )

    def _estimate(self, kernel: Kernel, call: Call) -> float:
        """In seconds. An interpreted kernel, or one that loops in Python, is slow and not hung."""
        trial = max(_TRIAL_ENTRIES, min(self.length * self.row // 512, _VAST // 16)) // self.row + 1
        if 4 * trial > self.length:
            return 0.0
        estimate = math.inf
        for _ in range(2):  # The first call at a size may compile.
            start = time.perf_counter()
            kernel.call(self._grown(call, trial))
            estimate = min(estimate, (time.perf_counter() - start) * self.length / trial)
            if estimate <= call.seconds / 2:
                break
        return estimate

    def _in_pieces(self, kernel: Kernel, call: Call, own: tuple[Array, ...]) -> Outcome:
        """The arrays are made by the framework, and the result is read in pieces."""
        backend, device, length = kernel.backend, call.cell.device, self.length
        copies = length // len(own[0])
        named = call.named.items()
        held = [*own, *(x for name, x in named if name in self.arguments)]
        needed, room = copies * sum(x.nbytes for x in held), available_bytes()
        lacking = Skip(
            "unavailable", f"its arrays take {needed / 2**30:.0f} GiB, and memory is short"
        )
        if device == "cpu" and 1.5 * needed > room:
            return Outcome(skip=lacking)

        def pieces(array: Any, period: int) -> Iterator[Array]:
            step = period * max(_ENTRIES_IN_A_PIECE // (period * self.row), 1)
            for start in range(0, length, step):
                yield np.asarray(backend.to_value(array[start : start + step], device))

        try:
            with at_most(int(0.9 * room) if device == "cpu" else None):
                arrays = [backend.to_framework(x, "contiguous", device) for _, x in named]
                for i, (name, x) in enumerate(named):
                    if name in self.arguments:
                        arrays[i] = backend.tile(arrays[i], (copies, *[1] * (x.ndim - 1)))
                returned = as_tuple(backend.bind(kernel.function, call)(*arrays))
                del arrays
                for name, y, x in zip(reading.output_names(call), returned, own, strict=True):
                    if (got := tuple(y.shape)) != (right := (length, *x.shape[1:])):
                        message = f"the {name} has shape {got}, expected {right}"
                        problem = Problem(Fault("shape", name), message)
                        return Outcome(problems=(problem,))
                found = [
                    _furthest(x, pieces(y, len(x))) for x, y in zip(own, returned, strict=True)
                ]
        except Exception as error:
            if gpu.is_out_of_memory(backend.explain(error)):
                return Outcome(skip=lacking)
            return kernel.explain(call, error)
        first_row = max(found, key=lambda one: one[0])[1]
        return Outcome(outputs=tuple(copy for *_, copy in found), first_row=first_row)

    def shapes(self, case: Case) -> tuple[tuple[int, ...], ...]:
        own = enumerate(super().shapes(case))
        return tuple((self.length, *shape[1:]) if i in self.places else shape for i, shape in own)

    def size(self, case: Case) -> int:
        return sum(map(math.prod, self.shapes(case.present())))

    def _rows(self, case: Case) -> str:
        return axis_name(0, case.present().arrays[self.places[0]].ndim, self.arguments[0])

    def explained(
        self, problems: Sequence[Problem], call: Call, outcome: Outcome, attempt: object
    ) -> Sequence[Problem]:
        repeated = f"The {self.length:,} {self._rows(call.case)} repeat {self.period}"
        place = f"{repeated}, and this is the copy that begins at {outcome.first_row:,}."
        return [
            replace(p, message=f"{p.message.rstrip('.')}. {place}", extent=None)
            if p.fault.is_of_values
            else p
            for p in problems
        ]

    def shrunk(self, case: Case, fails: Callable[[Variation], object]) -> tuple[Variation, str]:
        def fails_at(length: int) -> object:
            return fails(replace(self, length=length))

        most = min(self.length, _VAST * self.length // self.size(case))
        if most < self.length and not fails_at(most):
            return self, ""  # Each further step would take gigabytes.
        least = least_failing(2 * self.period, most, fails_at)
        is_steady = least < self.length and all(fails_at(least + more) for more in (1, 2))
        sentence = f"fails {'from' if is_steady else 'at'} {least:,} {self._rows(case)}"
        return replace(self, length=least), sentence

    def source(self, script: Script) -> tuple[list[str], list[str]]:
        rows = f"[np.arange({self.length}) % {self.period}]"
        return script.inputs(**dict.fromkeys(self.arguments, "{}" + rows)), script.passes(
            suffix=rows
        )


def _furthest(own: Array, pieces: Iterable[Array]) -> tuple[float, int, Array]:
    """The distance, first row and entries of the furthest copy. Pieces hold whole copies."""
    best, row, flat = (0.0, 0, own), 0, own.ravel()
    with np.errstate(all="ignore"):
        exact = to_double(flat)
        sizes = np.nan_to_num(np.abs(exact), posinf=0)
        sizes += sizes.mean() + 1e-300
        for piece in pieces:
            whole = np.concatenate([piece, own[len(piece) % len(own) or len(own) :]])
            copies = whole.reshape(-1, own.size)
            bits = copies.view(np.uint8)
            # A copy like the one before it says nothing new.
            news = np.flatnonzero(np.append(True, (bits[1:] != bits[:-1]).any(1)))
            gaps = np.abs(to_double(copies[news]) - exact) / sizes
            gaps = np.where(copies[news] == flat, 0, np.nan_to_num(gaps, nan=np.inf)).max(1)
            if gaps.max() > 2 * best[0]:
                first = int(news[np.argmax(gaps >= gaps.max() / 2)])
                copy = copies[first].reshape(own.shape).copy()
                best = (float(gaps.max()), row + first * len(own), copy)
            row += len(piece)
    return best


def variations_of(spec: Spec) -> Iterator[Variation]:
    if any(role.is_layout for role in spec.roles):  # Repeated offsets or slots are not valid.
        return
    if spec.formula is not None and spec.formula.has_blocks_of_rows:
        return
    if spec.randomness:  # Each copy has its own draws.
        return
    yield Tiled(name="large", entries=_MANY_ENTRIES, level="standard")
    yield Tiled(name="vast", entries=2**31, checks=FORWARD, level="deep", is_vast=True)
