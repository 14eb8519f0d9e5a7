"""How an input lies in memory: its strides in a buffer, and the poison in the rest of that."""

import math
import mmap
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcheck.conformance.model import Layout, Poison, is_inexact
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.dtypes import Dtype
from opcheck.conformance.model.spec import FAR_AXES, fitting

# Source text, so that a reproduction script can take these views as people write them.
SHORT_VIEWS: dict[Layout, str] = {
    "contiguous": "",
    "transposed": ".swapaxes(-1, -2)",
    "permuted": ".swapaxes(0, -1)",
    "strided": "[..., 1::2]",
    "reversed": "[..., ::-1]",
}
LARGE_BYTE = 0x7B  # A number made of these is finite: above 60,000, or near the top of float8.
_ALIGNMENT = 256
_SPARE_COLUMNS = 16  # Rows that were aligned stay so, and a kernel stays on its fast path.
_LEAST_GUARD, _MOST_GUARD = 4096, 2**16
FAR = 2**31  # The first offset that an int32 cannot hold.
_WIDEST_ENTRY = 16
_IS_LINUX = sys.platform == "linux"
_MAP_NORESERVE = 0x4000  # In Linux's mman.h. Python has it from 3.13.


def buffer(array: Array, layout: Layout) -> Array:
    """For one of `SHORT_VIEWS`: a fresh contiguous array of which `view` shows `array`."""
    if layout != "strided":
        return np.array(view(array, layout), order="C")  # The other views undo themselves.
    # A kernel that ignores the stride reads the gaps, so they hold what cannot go unnoticed.
    gap = np.nan if is_inexact(array.dtype.name) else 77
    spread = np.full((*array.shape[:-1], 2 * array.shape[-1]), gap).astype(array.dtype)
    spread[..., 1::2] = array
    return spread


def view(stored: Any, layout: Layout) -> Any:
    """The view, on an array of any framework."""
    if layout == "contiguous":
        return stored
    return eval(f"stored{SHORT_VIEWS[layout]}", {"stored": stored})


def _packed(shape: list[int], order: list[int]) -> list[int]:
    """The strides of an array whose axes lie in memory in this order, the outermost first."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * max(shape[axis], 1)
    return strides


def _is_constant(array: Array, axis: int) -> bool:
    return bool(np.broadcast_to(array.take([0], axis), array.shape).tobytes() == array.tobytes())


def geometry(array: Array, layout: Layout) -> tuple[tuple[int, ...], int]:
    """The strides and the offset, in entries."""
    shape, order = list(array.shape), list(range(array.ndim))
    constant = []
    if layout in ("transposed", "permuted", "interleaved"):
        i, j = {"transposed": (-1, -2), "permuted": (0, -1), "interleaved": (-2, -3)}[layout]
        order[i], order[j] = order[j], order[i]
    elif layout == "channels-last":
        order.append(order.pop(1))
    elif layout in FAR_AXES:
        order.insert(0, order.pop(FAR_AXES[layout]))  # Each slice is packed, and so has few pages.
    elif layout == "strided":
        shape[-1] *= 2
    elif layout == "sliced":
        shape[-1] += _SPARE_COLUMNS
    elif layout == "expanded" and array.size:
        constant = [axis for axis in order if _is_constant(array, axis)]
        shape = [1 if axis in constant else length for axis, length in enumerate(shape)]
    strides = [0 if i in constant else step for i, step in enumerate(_packed(shape, order))]
    if layout in ("strided", "reversed"):
        strides[-1] *= 2 if layout == "strided" else -1
    elif layout in FAR_AXES and shape[order[0]] > 1:
        strides[order[0]] = (FAR // (shape[order[0]] - 1) // 64 + 1) * 64
    return tuple(strides), {"strided": 1, "offset": 1, "reversed": sum(shape[-1:]) - 1}.get(
        layout, 0
    )


def packed_as(shape: tuple[int, ...], strides: tuple[int, ...]) -> Layout:
    """The order of axes that has these strides, or "contiguous" if no layout does."""
    blank = np.broadcast_to(np.empty((), bool), shape)
    layout: Layout
    for layout in ("contiguous", "transposed", "interleaved", "channels-last", "permuted"):
        own = geometry(blank, fitting(layout, len(shape)))[0]
        if all(n < 2 or x == y for n, x, y in zip(shape, own, strides, strict=True)):
            return layout
    return "contiguous"


def poison_bits(dtype: str, poison: Poison, salt: int = 0) -> Any:
    """The bits of one entry, or of each part of a complex one. `salt` tells buffers apart."""
    facts = Dtype.of(dtype)
    size = facts.bits // 8
    if poison == "zero" or facts.kind == "bool":
        bits = int(poison != "zero")
    elif facts.kind == "integer":
        bits = 77 + salt % 16 + 16 * (poison == "large")  # As an index it must not crash at once.
    elif poison == "nan":
        bits = facts.nan_bits(salt)
    else:
        bits = int.from_bytes(bytes([LARGE_BYTE] * size)) + salt % 16 * (-1 if size == 1 else 1)
    return np.dtype(f"u{size}").type(bits)


@dataclass(frozen=True)
class Placement:
    """An array that is not empty, in a larger buffer. All lengths count entries."""

    memory: Array
    """The buffer, as bytes."""
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    start: int
    """Where a framework's storage begins. What lies before it is in reach of pointers alone."""
    offset: int
    """From there to the first entry."""
    poison: Any
    """The bits of all that is not an entry; None where that is left untouched."""

    def entries(self, memory: Array, dtype: Any = None) -> Array:
        """The array in a buffer like `memory`, or in one that has another dtype."""
        dtype = np.dtype(dtype or self.dtype)
        first, *strides = (n * dtype.itemsize for n in (self.start + self.offset, *self.strides))
        return np.ndarray(self.shape, dtype, memory.data, first, strides)

    def strays(self, memory: Array) -> Array:
        """Where the buffer no longer holds the poison, counted from the array's first entry."""
        if self.poison is None:
            return np.zeros(0, int)
        changed = memory.view(self.poison.dtype) != self.poison
        if self.dtype.kind == "c":
            changed = changed[::2] | changed[1::2]
        self.entries(changed, bool)[...] = False
        return np.flatnonzero(changed) - self.start - self.offset


def _reserved(size: int, before: int) -> Array:
    """So many bytes of zeros, with more before them. A page takes memory once it is written."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE * _IS_LINUX
    pages = mmap.mmap(-1, before + size, flags)
    # A huge page would take 2 MiB for each slice, and a core dump would write out all the zeros.
    for advice in ("MADV_NOHUGEPAGE", "MADV_DONTDUMP"):
        with suppress(AttributeError, OSError):
            pages.madvise(getattr(mmap, advice))
    return np.frombuffer(pages, np.uint8, offset=before)


def can_reserve() -> bool:
    """Whether far-apart views cost nothing here. Strict overcommit or `ulimit -v` forbids them."""
    try:
        _reserved(FAR * _WIDEST_ENTRY, FAR * _WIDEST_ENTRY)
    except OSError:
        return False
    return _IS_LINUX


def place(array: Array, layout: Layout, poison: Poison | None = None, salt: int = 0) -> Placement:
    """With a poison there are guard zones on both sides. Without, only the gaps are poisoned."""
    strides, offset = geometry(array, layout)
    end = offset + 1 + sum((n - 1) * max(s, 0) for n, s in zip(array.shape, strides, strict=True))
    is_far = layout in FAR_AXES
    guard = min(max(array.size, _LEAST_GUARD), _MOST_GUARD) if poison and not is_far else 0
    start = _LEAST_GUARD // 4 if guard else 0
    size = (start + end + guard) * array.itemsize
    if is_far:
        # An offset that wraps round is negative. It then meets zeros, and damages nothing.
        memory, bits = _reserved(size, FAR * array.itemsize), None
    else:
        raw = np.empty(size + _ALIGNMENT, np.uint8)
        memory = raw[-raw.ctypes.data % _ALIGNMENT :][:size]
        bits = poison_bits(array.dtype.name, poison or "nan", salt)
        memory.view(bits.dtype).fill(bits)
    placement = Placement(memory, array.dtype, array.shape, strides, start, offset, bits)
    placement.entries(memory)[...] = array
    return placement


def constant_along(array: Array, axes: tuple[int, ...] | None) -> Array:
    """The array with its first slice along these axes, or along all, in the place of the others."""
    first = array
    for axis in range(array.ndim) if axes is None else axes:
        first = first.take([0], axis) if -array.ndim <= axis < array.ndim and array.size else first
    return np.array(np.broadcast_to(first, array.shape), order="C")


def tiled(array: Array, length: int) -> Array:
    """The array repeated along its first axis, up to this length."""
    copies = (math.ceil(length / len(array)), *[1] * (array.ndim - 1))
    return np.tile(array, copies)[:length]


def describe(value: Any, layout: Layout, shape: tuple[int, ...] | None = None) -> str:
    """For instance "float32 (4, 3) strides (1, 4)", with the strides in entries."""
    form = f"{value.dtype.name} {shape or tuple(value.shape)}"
    if not isinstance(value, np.ndarray) or not value.ndim or not value.size:
        return form
    return f"{form} strides {geometry(value, layout)[0]}{' offset 1' * (layout == 'offset')}"
