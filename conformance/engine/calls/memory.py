"""The memory that one call is given, and what must be the same in it afterwards."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcheck.conformance.backends.base import Backend
from opcheck.conformance.cases.memory import at_most, mallopt
from opcheck.conformance.model import (
    COTANGENT,
    NEW_MEMORY,
    BadResult,
    Call,
    Fault,
    Layout,
    Problem,
    fitting,
)
from opcheck.conformance.model.arrays import layouts
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.sparse import Value, identical
from opcheck.conformance.model.spec import FAR_AXES

_M_PERTURB = -6  # In glibc's malloc.h.
_MOST_WORK: Any = 10**5  # Steps of the search for an entry that two arrays share.
_FILLERS = {"nan": 0xFF, "large": layouts.LARGE_BYTE, "zero": 0}


@contextmanager
def _malloc_filling(byte: int) -> Iterator[None]:
    mallopt(_M_PERTURB, 0x100 | byte ^ 0xFF)  # It fills with the low byte's complement.
    try:
        yield
    finally:
        mallopt(_M_PERTURB, 0)


@dataclass(frozen=True)
class _Guarded:
    name: str
    placement: layouts.Placement
    read: Callable[[], Array]


class Memory:
    """Makes a call's arrays, each between guard zones where the backend has strides."""

    def __init__(self, backend: Backend, call: Call) -> None:
        self._backend, self._call, self._device = backend, call, call.cell.device
        self._is_bare = not backend.has_strides or call.is_sparse or call.cell.mode != "eager"
        self._guarded: list[_Guarded] = []
        self._unchanged: list[tuple[str, Any, Value]] = []
        self._overruns: list[str] = []

    def add(self, name: str, value: Any, layout: Layout, *, written: bool = False) -> Any:
        poison, backend = self._call.poison_of(name), self._backend
        if self._is_bare or poison is None or not value.size:
            array = backend.to_framework(value, layout, self._device)
            before = None if written else self.snapshot(array)
        else:
            placement = layouts.place(value, backend.possible(layout), poison, len(self._guarded))
            array, read = backend.view_of(placement, self._device)
            self._guarded += [_Guarded(name, placement, read)] * (placement.poison is not None)
            before = None if written else value
        if before is not None:
            self._unchanged.append((name, array, before))
        return array

    def inputs(self) -> list[Any]:
        call = self._call
        given = zip(call.roles, call.case.arrays, call.layouts, strict=True)
        return [self.add(r.name, x, how, written=call.may_write(r)) for r, x, how in given]

    def cotangents(self, values: Sequence[Any], layout: Layout) -> list[Any]:
        if not self._backend.has_strides or self._call.is_sparse:
            return list(values)
        may_write = self._call.contract.may_write_cotangent
        return [
            c if c is None else self.add(COTANGENT, c, fitting(layout, c.ndim), written=may_write)
            for c in (c if c is None else np.asarray(c) for c in values)
        ]

    def release(self, array: Any) -> None:
        """Let the kernel write to an input."""
        self._unchanged = [item for item in self._unchanged if item[1] is not array]

    def aliases(self, inputs: Sequence[Any], outputs: Mapping[str, Any]) -> list[Problem]:
        """One problem for each pair of an output, and an input or an earlier one, that overlap."""
        call, footprint = self._call, self._backend.footprint
        roles = zip(call.roles, inputs, strict=True)
        others = {
            f"its argument {role.name}": footprint(x)
            for role, x in roles
            if role.written or not call.may_write(role)
        }
        problems = []
        for name, own in zip(outputs, map(footprint, outputs.values()), strict=True):
            for other in (other for other, place in others.items() if _overlap(own, place)):
                fault = Fault("alias", name, other)
                why = "so a write to one changes the other. It should have memory of its own"
                problems.append(Problem(fault, f"{fault.symptom}, {why}"))
            others[f"the {name}"] = own
        return problems

    def snapshot(self, array: Any) -> Value | None:
        try:
            return self._backend.to_value(array, self._device)
        except BadResult:
            return None  # An invalid input may be malformed on purpose.

    def differs(self, array: Any, before: Value) -> bool:
        now = self.snapshot(array)
        return now is None or not identical(now, before)

    @contextmanager
    def poisoning(self) -> Iterator[None]:
        """Within it, what the kernel allocates and does not write holds poison."""
        call, poison = self._call, self._call.poison_of(NEW_MEMORY)
        if call.case.is_far_apart:
            # Poison would touch every page of an array that has the view's strides.
            with at_most(self._less_than_a_span()):
                yield
            return
        if self._is_bare or poison is None:
            yield
            return
        forms = [(o.shape, o.dtype) for o in call.outputs]
        forms += [(x.shape, x.dtype.name) for x in call.case.arrays if call.cell.check != "forward"]
        sizes = {math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in forms}
        self._backend.poison_caches(sizes - {0}, _FILLERS[poison], self._device)
        with (
            _malloc_filling(_FILLERS[poison]),
            self._backend.guarding_allocations(call, self._overruns),
        ):
            yield

    def _less_than_a_span(self) -> int | None:
        """The bytes that a kernel may allocate beside a view whose span is only reserved."""
        if self._device != "cpu" or not (self._backend.shares_buffers and layouts.can_reserve()):
            return None
        given = zip(self._call.case.arrays, self._call.case.layouts(), strict=True)
        return int(0.9 * layouts.FAR * min(x.itemsize for x, how in given if how in FAR_AXES))

    def damage(self) -> list[Problem]:
        """One problem for each array that was changed, and for each that was written around."""
        problems = {
            Fault("mutation", name): f"{name} was changed by the call"
            for name, array, before in self._unchanged
            if self.differs(array, before)
        }
        for guarded in self._guarded:
            if (strays := guarded.placement.strays(guarded.read())).size:
                problems[Fault("stray-write", guarded.name)] = _stray_writes(guarded, strays)
        for sentence in self._overruns[:1]:
            problems[Fault("stray-write", "an array that it allocated")] = sentence
        return [Problem(fault, text) for fault, text in problems.items()]


def _overlap(one: Array | None, other: Array | None) -> bool:
    """Slices of one buffer that have no entry in common do not."""
    if one is None or other is None:
        return False
    try:
        return np.shares_memory(one, other, max_work=_MOST_WORK)
    except np.exceptions.TooHardError:
        return False


def _stray_writes(guarded: _Guarded, strays: Array) -> str:
    placement, first = guarded.placement, int(strays[0])
    reaches = [(n - 1) * s for n, s in zip(placement.shape, placement.strides, strict=True)]
    low, high = sum(min(n, 0) for n in reaches), sum(max(n, 0) for n in reaches)
    where = "between its entries"
    if not low <= first <= high:
        where = f"{low - first:,} before it" if first < low else f"{first - high:,} past its end"
    count = "1 place" if strays.size == 1 else f"{strays.size:,} places"
    return f"it wrote to {count} outside {guarded.name} {placement.shape}, the first {where}"
