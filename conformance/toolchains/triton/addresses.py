"""Holds each load and store to the memory of the tensors that the kernel was launched with.

The interpreter follows raw pointers, so a missing mask would otherwise damage the worker's heap.
Each access is also passed on to the search for races.
"""

import dis
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType, SimpleNamespace
from typing import Any

import numpy as np
from triton.runtime import interpreter

from opcheck.conformance.model import Fault, Problem
from opcheck.conformance.toolchains import observation
from opcheck.conformance.toolchains.triton.races import grids
from opcheck.conformance.toolchains.triton.races.accesses import (
    ATOMIC,
    LOAD,
    REDUCTIONS,
    STORE,
    Access,
)

_spans: dict[tuple[int, int], list[str]] = {}
"""The first address of a storage and the one after its last, and the arguments that lie in it."""
_EVERYWHERE = SimpleNamespace(
    device=SimpleNamespace(type="cpu"), data_ptr=lambda: 0, nbytes=lambda: 2**63
)


def _storages(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        for item in value:
            yield from _storages(item)
    elif hasattr(value, "untyped_storage"):
        yield value.untyped_storage()
    elif hasattr(value, "base"):  # A descriptor, or a tensor seen as another dtype.
        yield from _storages(value.base)
    elif hasattr(value, "data_ptr"):  # A pointer of the library's own making.
        yield _EVERYWHERE


def name_of(address: int) -> str:
    names = next((names for (low, end), names in _spans.items() if low <= address < end), None)
    return " or ".join(dict.fromkeys(names)) if names else "memory"


def _require_inside(access: Access) -> None:
    if not _spans or any(
        low <= access.low and access.end - access.size < end for low, end in _spans
    ):
        return
    addresses = access.addresses
    if np.any([(low <= addresses) & (addresses < end) for low, end in _spans], axis=0).all():
        return
    program = ", ".join(map(str, interpreter.interpreter_builder.grid_idx))
    place, verb = (
        f"{access.function}, line {access.line}",
        "reads" if access.kind == LOAD else "writes",
    )
    message = f"{place}: program ({program}) {verb} memory that is in none of its tensors"
    observation.current().fail(Problem(Fault("stray-access", verb), message))


def _kernel_frame() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals["__name__"].partition(".")[0] in ("triton", "opcheck"):
        frame = frame.f_back
    return frame


@lru_cache(maxsize=1024)
def _discards_result(code: CodeType, offset: int) -> bool:
    """Whether the call at this offset is a statement by itself."""
    following = (one.opname for one in dis.get_instructions(code) if one.offset > offset)
    return next(following, "") == "POP_TOP"


def _about_to(kind: str, pointers: Any, mask: Any, values: Any = None) -> None:
    lanes = (
        np.ones(pointers.data.shape, bool) if mask is None else mask.data.astype(bool, copy=False)
    )
    addresses = pointers.data[lanes]
    if not addresses.size:
        return
    dtype = (
        values.data.dtype if kind == STORE else interpreter._get_np_dtype(pointers.get_element_ty())
    )
    frame, size = _kernel_frame(), dtype.itemsize
    low, end = int(addresses.min()), int(addresses.max()) + size
    access = Access(kind, frame.f_code.co_name, frame.f_lineno, addresses, low, end, size)
    if kind == STORE:
        access.stored = values.data, lanes
    elif kind != LOAD:
        access.is_result_used = not _discards_result(frame.f_code, frame.f_lasti)
        access.kind = ATOMIC if access.is_result_used else kind
    _require_inside(access)
    grids.before(access)


def install() -> None:
    builder, executor = interpreter.interpreter_builder, interpreter.GridExecutor
    load, store = builder.create_masked_load, builder.create_masked_store
    update, swap = builder.create_atomic_rmw, builder.create_atomic_cas
    to_pointer, on_host = builder.create_int_to_ptr, executor._init_args_hst
    copy_back = executor._restore_args_dev

    def note_spans(self: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        # Triton takes anything with a `data_ptr` for a pointer, but can copy only a tensor.
        if any(x.device.type != "cpu" for x in _storages([*args, *kwargs.values()])):
            args, kwargs = on_host(self, args, kwargs)
        _spans.clear()
        for name, value in [*zip(self.arg_names, args, strict=False), *kwargs.items()]:
            for storage in _storages(value):
                low, size = storage.data_ptr(), storage.nbytes()
                size = size if storage is _EVERYWHERE else observation.ends.get(storage, size)
                _spans.setdefault((low, low + size), []).append(name)
        return args, kwargs

    def restore(self: Any, given: Any, args: Any, *kwargs: Any) -> None:
        if args is not given:
            copy_back(self, given, args, *kwargs)

    def checked_load(pointers: Any, mask: Any, *args: Any, **kwargs: Any) -> Any:
        _about_to(LOAD, pointers, mask)
        return load(pointers, mask, *args, **kwargs)

    def checked_store(pointers: Any, values: Any, mask: Any, *args: Any) -> Any:
        _about_to(STORE, pointers, mask, values)
        return store(pointers, values, mask, *args)

    def checked_update(operation: Any, pointers: Any, values: Any, mask: Any, *args: Any) -> Any:
        call = observation.current().call
        shows_order = operation.name == "FADD" and call is not None and call.contract.deterministic
        _about_to(ATOMIC if shows_order else REDUCTIONS.get(operation.name, ATOMIC), pointers, mask)
        return update(operation, pointers, values, mask, *args)

    def checked_swap(pointers: Any, *args: Any) -> Any:
        _about_to(ATOMIC, pointers, None)
        return swap(pointers, *args)

    def unchecked_from_now(*args: Any) -> Any:
        _spans.clear()  # A table of pointers leads to tensors that are no arguments.
        return to_pointer(*args)

    executor._init_args_hst, executor._restore_args_dev = note_spans, restore
    builder.create_masked_load, builder.create_masked_store = checked_load, checked_store
    builder.create_atomic_rmw, builder.create_atomic_cas = checked_update, checked_swap
    builder.create_int_to_ptr = unchecked_from_now
