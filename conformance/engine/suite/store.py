"""Keeps suites' cases and references for the next kernel, within one budget for the process."""

import threading
import weakref
from collections.abc import Hashable, Iterable
from typing import Any

from opcheck.conformance.model import Spec
from opcheck.conformance.model.arrays.sparse import stored_arrays

MOST_BYTES = 2**29


def bytes_of(arrays: Iterable[Any]) -> int:
    held = (
        part
        for x in {id(x): x for x in arrays}.values()
        if hasattr(x, "dtype")
        for part in stored_arrays(x)
    )
    return sum(x.nbytes for x in held)


class Store:
    """What one spec has given at one level and seed. It holds no reference to the spec."""

    def __init__(self) -> None:
        self.values: dict[Hashable, Any] = {}
        self.nbytes = 0

    @property
    def room(self) -> int:
        return MOST_BYTES - self.nbytes

    def put(self, key: Hashable, value: object, arrays: Iterable[Any]) -> None:
        """Other suites make room, the least recently used first. This one keeps what it has."""
        size = bytes_of(arrays)
        with _lock:
            others = [store for stores in _stores.values() for store in stores.values()]
            for store in others if size <= self.room else ():
                if store is not self and size + sum(x.nbytes for x in others) > MOST_BYTES:
                    store.values, store.nbytes = {}, 0
            if key not in self.values and size <= self.room:
                self.values[key] = value
                self.nbytes += size


_stores: weakref.WeakKeyDictionary[Spec, dict[Hashable, Store]] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def store_of(spec: Spec, choices: Hashable) -> Store:
    with _lock:
        stores = _stores[spec] = _stores.pop(spec, {})
        return stores.setdefault(choices, Store())
