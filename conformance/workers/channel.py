"""Pickled messages over a socket. Large arrays go as they lie in memory, with no copy between."""

import array
import copyreg
import importlib
import io
import pickle
import select
import socket
from collections.abc import Mapping
from typing import Any

_LEAST_UNCOPIED = 2**16
_LONGEST_WAIT = 2_000_000  # poll() counts milliseconds in 31 bits.


class Channel:
    def __init__(self, end: socket.socket, reducers: Mapping[type, Any] | None = None) -> None:
        self.socket, self._reducers = end, {**copyreg.dispatch_table, **(reducers or {})}
        end.setblocking(True)  # Whatever default the caller has set.
        self._poll = select.poll()
        self._poll.register(end, select.POLLIN)

    def send(self, message: object) -> None:
        stream, large = io.BytesIO(), list[memoryview]()

        def is_copied(buffer: pickle.PickleBuffer) -> bool:
            is_large = buffer.raw().nbytes >= _LEAST_UNCOPIED
            large.extend([buffer.raw()] * is_large)
            return not is_large

        pickler = pickle.Pickler(stream, 5, buffer_callback=is_copied)
        pickler.dispatch_table = self._reducers
        pickler.dump(message)
        sizes = array.array("q", [1 + len(large), stream.tell(), *map(len, large)])
        for part in [memoryview(sizes.tobytes() + stream.getvalue()), *large]:
            self.socket.sendall(part)

    def receive(self) -> Any:
        """Raises `EOFError` once the other end is gone."""
        (count,) = array.array("q", self._read(8))
        pickled, *large = map(self._read, array.array("q", self._read(8 * count)))
        return pickle.loads(pickled, buffers=large)

    def has_message(self, within: float) -> bool:
        return bool(self._poll.poll(1000 * min(max(within, 0), _LONGEST_WAIT)))

    def _read(self, size: int) -> Any:
        # NumPy asks for huge pages, and does not clear them first.
        is_large = size >= _LEAST_UNCOPIED
        data: Any = (
            importlib.import_module("numpy").empty(size, "u1") if is_large else bytearray(size)
        )
        rest = memoryview(data)
        while rest:
            if not (count := self.socket.recv_into(rest, 0, socket.MSG_WAITALL)):
                raise EOFError
            rest = rest[count:]
        return data
