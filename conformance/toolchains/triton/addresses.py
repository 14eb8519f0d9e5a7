"""Holds each load and store to the memory of the tensors that the kernel was launched with.

The interpreter follows raw pointers, so a missing mask would otherwise damage the worker's heap.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from triton.runtime import interpreter

from opcheck.conformance.model import Fault, Problem
from opcheck.conformance.toolchains import observation

_spans: list[tuple[int, int]] = []
"""The first address of each argument's storage, and the one after its last."""


def _storages(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        for item in value:
            yield from _storages(item)
    elif hasattr(value, "untyped_storage"):
        yield value.untyped_storage()
    elif hasattr(value, "base"):  # A descriptor, or a tensor seen as another dtype.
        yield from _storages(value.base)


def _require_inside(verb: str, pointers: Any, mask: Any) -> None:
    addresses = pointers.data[mask.data.astype(bool, copy=False)]
    if not addresses.size or not _spans:
        return
    low, high = int(addresses.min()), int(addresses.max())
    if any(start <= low and high < end for start, end in _spans):
        return
    inside = np.any([(start <= addresses) & (addresses < end) for start, end in _spans], axis=0)
    if inside.all():
        return
    program = ", ".join(map(str, interpreter.interpreter_builder.grid_idx))
    message = f"{_place()}: program ({program}) {verb} memory that is in none of its tensors"
    observation.current().fail(Problem(Fault("stray-access", verb), message))


def _place() -> str:
    """The line of the kernel that is running."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals["__name__"].partition(".")[0] in ("triton", "opcheck"):
        frame = frame.f_back
    return f"{frame.f_code.co_name}, line {frame.f_lineno}"


def install() -> None:
    builder, executor = interpreter.interpreter_builder, interpreter.GridExecutor
    load, store = builder.create_masked_load, builder.create_masked_store
    update, to_pointer = builder.create_atomic_rmw, builder.create_int_to_ptr
    on_host = executor._init_args_hst

    def note_spans(self: Any, *given: Any) -> Any:
        args, kwargs = on_host(self, *given)
        storages = _storages([*args, *kwargs.values()])
        ends, sizes = observation.current().ends, {s.data_ptr(): s.nbytes() for s in storages}
        _spans[:] = [(start, start + ends.get(start, size)) for start, size in sizes.items()]
        return args, kwargs

    def checked_load(pointers: Any, mask: Any, *args: Any, **kwargs: Any) -> Any:
        _require_inside("reads", pointers, mask)
        return load(pointers, mask, *args, **kwargs)

    def checked_store(pointers: Any, values: Any, mask: Any, *args: Any) -> Any:
        _require_inside("writes", pointers, mask)
        return store(pointers, values, mask, *args)

    def checked_update(operation: Any, pointers: Any, values: Any, mask: Any, *args: Any) -> Any:
        _require_inside("writes", pointers, mask)
        return update(operation, pointers, values, mask, *args)

    def unchecked_from_now(*args: Any) -> Any:
        _spans.clear()  # A table of pointers leads to tensors that are no arguments.
        return to_pointer(*args)

    executor._init_args_hst = note_spans
    builder.create_masked_load, builder.create_masked_store = checked_load, checked_store
    builder.create_atomic_rmw, builder.create_int_to_ptr = checked_update, unchecked_from_now
