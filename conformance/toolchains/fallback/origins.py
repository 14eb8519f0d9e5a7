"""Whose values each tensor holds.

torch never hears of a write by the kernel's own code. So each storage that torch has filled gets a
checksum, and one that no longer has it was written by that code.
"""

import ctypes
import zlib
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any
from weakref import WeakKeyDictionary

import torch

_MOST_SUMMED_BYTES = 2**24


class Origin(Flag):
    CONSTANT = 0
    """Made of sizes, offsets, indices, literals and random numbers."""
    GIVEN = auto()
    """The values of an argument or a cotangent."""
    OWN = auto()
    """Written by the kernel's own code."""
    PICKED = auto()
    """Gathered, scattered or masked by torch."""


@dataclass(frozen=True)
class _Record:
    origin: Origin
    size: int = 0
    checksum: int | None = None


# It outlasts a call, as a kernel's tables and workspaces do.
_records: WeakKeyDictionary[Any, _Record] = WeakKeyDictionary()


def has_storage(tensor: Any) -> bool:
    is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    return is_plain and bool(torch._C._has_storage(tensor))


def of(tensor: Any) -> Origin:
    if not has_storage(tensor):  # It is sparse, or wraps others.
        return Origin.GIVEN | Origin.OWN
    storage = tensor.untyped_storage()
    if storage not in _records:
        # A table from before the call, unless the memory is another library's.
        note(tensor, Origin.CONSTANT if storage.resizable() else Origin.OWN)
        return _records[storage].origin
    record = _records[storage]
    if record.checksum is not None and record.checksum != _checksum(storage, record.size):
        record = _records[storage] = _Record(Origin.OWN)
    return record.origin


def note(tensor: Any, origin: Origin, *, is_blank: bool = False, is_fixed: bool = False) -> None:
    """`is_blank` says that it is there to be written to, and `is_fixed` that nothing may."""
    if not has_storage(tensor):
        return
    storage = tensor.untyped_storage()
    size = storage.nbytes()
    checksum = None if is_fixed or origin == Origin.OWN else _checksum(storage, size)
    if checksum is None and not is_fixed and (is_blank or origin):
        origin |= Origin.OWN  # A write would go unnoticed.
    _records[storage] = _Record(origin, size, checksum)


def _checksum(storage: Any, size: int) -> int | None:
    if size > min(_MOST_SUMMED_BYTES, storage.nbytes()) or storage.device.type == "meta":
        return None
    if storage.device.type != "cpu":
        if torch.cuda.is_current_stream_capturing():
            return None
        with torch._C._DisableTorchDispatch():
            storage = storage.cpu()
    return zlib.crc32((ctypes.c_char * size).from_address(storage.data_ptr())) if size else 0
