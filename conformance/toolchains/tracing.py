"""Notes which of some functions really run while a worker calls its kernel."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

from opcheck.conformance.model import Call

# Capturing a graph is all Python, which a profiler slows down several times.
_MOST_STATIC_CALLS = 12


@dataclass(frozen=True)
class Watch:
    functions: frozenset[str]
    """Each as MODULE:QUALIFIED_NAME. One that is defined inside another counts for that too."""
    log: Path
    """Workers die without warning, so they write each name here as soon as they see it."""

    def start(self) -> None:
        """For the rest of this process's life."""
        _tracers[:] = [_Tracer(self)]

    def seen(self) -> frozenset[str]:
        return frozenset(self.log.read_text("utf-8").split() if self.log.exists() else ())


class _Tracer:
    def __init__(self, watch: Watch) -> None:
        self._log = watch.log
        self.unseen = set(watch.functions - watch.seen())
        self.calls = Counter[str]()
        self._met: set[object] = set()

    def __call__(self, frame: FrameType, event: str, builtin: Any) -> None:
        if event == "call" and frame.f_code not in self._met:
            self._met.add(frame.f_code)
            name = f"{frame.f_globals.get('__name__')}:{frame.f_code.co_qualname}."
            self._note([one for one in self.unseen if name.startswith(f"{one}.")])
        elif event == "c_call":
            ending = f":{builtin.__name__}"
            self._note([x for x in self.unseen if x.endswith(ending) and _named(x) is builtin])

    def _note(self, names: list[str]) -> None:
        for name in names:
            self.unseen.remove(name)
            with self._log.open("a", encoding="utf-8") as log:
                log.write(f"{name}\n")
        if not self.unseen:
            sys.setprofile(None)


def _named(function: str) -> object:
    module, _, name = function.partition(":")
    return getattr(sys.modules.get(module), name, None)


_tracers: list[_Tracer] = []


@contextmanager
def during(call: Call) -> Iterator[None]:
    """What runs at import, or on an input that must be refused, has checked nothing."""
    tracer = _tracers[0] if _tracers else None
    is_due = tracer and tracer.unseen and call.cell.check != "invalid"
    if not (tracer and is_due) or tracer.calls[call.cell.mode] >= _MOST_STATIC_CALLS:
        yield
        return
    tracer.calls[call.cell.mode] += call.cell.mode == "static"
    before = sys.getprofile()
    sys.setprofile(tracer)
    try:
        yield
    finally:
        sys.setprofile(before)
