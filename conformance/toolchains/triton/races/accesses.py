"""The loads, stores and atomics of one launch."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

LOAD, STORE, ATOMIC = "load", "store", "atomic"
# Atomics whose result is discarded. Those of one kind give the same in any order, up to rounding.
# A maximum of floats is made of integer maxima and minima.
REDUCTIONS = {
    **dict.fromkeys(("ADD", "FADD"), "sum"),
    **dict.fromkeys(("MAX", "MIN", "UMAX", "UMIN"), "extreme"),
    **{name: name for name in ("AND", "OR", "XOR")},
}
_MOST_LOOSE_ADDRESSES = 2**22


@dataclass(slots=True)
class Access:
    kind: str
    """`LOAD`, `STORE`, `ATOMIC`, or one of `REDUCTIONS`."""
    function: str
    line: int
    addresses: Any
    """Of the lanes that are not masked. None once only the runs are kept."""
    low: int
    end: int
    """The address after its last byte."""
    size: int
    """Of an entry, in bytes."""
    is_result_used: bool = True
    stored: tuple[Any, Any] | None = None
    """A store's values and its mask."""
    program: int = 0
    _runs: tuple[Any, Any] | None = None

    def runs(self) -> tuple[Any, Any]:
        """Where each stretch of adjacent entries starts and ends."""
        if self._runs is None:
            places = np.sort(self.addresses).astype(np.int64)
            gaps = np.flatnonzero(places[1:] - places[:-1] > self.size)
            self._runs = places[np.append(0, gaps + 1)], places[np.append(gaps, -1)] + self.size
        return self._runs

    def units(self, unit: int) -> Any:
        """The address of each `unit` bytes that it touches. A store's are in its values' order."""
        if self.addresses is None:
            starts, ends = self.runs()
            counts = (ends - starts) // unit
            firsts = starts - unit * (np.cumsum(counts) - counts)
            return np.repeat(firsts, counts) + unit * np.arange(counts.sum())
        return (self.addresses.astype(np.int64)[:, None] + np.arange(0, self.size, unit)).ravel()

    def bits(self, unit: int) -> Any:
        assert self.stored is not None
        values, mask = self.stored
        return np.ascontiguousarray(values.reshape(mask.shape)[mask]).view(f"uint{8 * unit}")


@dataclass
class Log:
    accesses: list[Access] = field(default_factory=list)
    """In the order in which they were made."""
    _addresses: int = 0

    def add(self, access: Access) -> None:
        self.accesses.append(access)
        self._addresses += access.addresses.size
        # A product reads its tiles many times over, and their rows take far less room.
        if self._addresses > _MOST_LOOSE_ADDRESSES and access.kind == LOAD:
            access.runs()
            access.addresses = None
