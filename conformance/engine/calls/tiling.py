"""A large call that costs a small reference: a case is repeated along its first axis.

Each copy of the result should then be the case's own. The copy that lies furthest from it is sent
back, and judged as the case.
"""

import math
import re
import resource
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from opcheck.conformance.backends import gpu
from opcheck.conformance.backends.base import as_tuple
from opcheck.conformance.bounds.wide import to_double
from opcheck.conformance.engine.calls import reading
from opcheck.conformance.engine.calls.single import Kernel
from opcheck.conformance.model import Call, Outcome, Output, Problem, Skip, Symptom
from opcheck.conformance.model.arrays import layouts
from opcheck.conformance.model.arrays.entries import Array

VAST = 2**26  # Entries. Beyond these there is no room for copies, guard zones or a backward pass.
_TRIAL_ENTRIES = 2**15
_ENTRIES_IN_A_PIECE = 2**22


def row_size(call: Call) -> int:
    """The most entries that one index of the first axis stands for, in any array."""
    named = zip(call.arguments, call.case.arrays, strict=True)
    arrays = [*(x for name, x in named if name in call.usage.arguments), *call.outputs]
    return max(math.prod(x.shape[1:]) for x in arrays)


def grown(call: Call, length: int) -> Call:
    named = zip(call.arguments, call.case.arrays, strict=True)
    arrays = tuple(layouts.tiled(x, length) if n in call.usage.arguments else x for n, x in named)
    return replace(
        call,
        case=replace(call.case, arrays=arrays),
        outputs=tuple(Output((length, *form.shape[1:]), form.dtype) for form in call.outputs),
        weights=tuple(w if w is None else layouts.tiled(w, length) for w in call.weights),
    )


def tiled(kernel: Kernel, call: Call) -> Outcome:
    small, length = kernel.call(call), call.usage.length
    if small.outputs is None or small.problems or small.skip or small.raised:
        return small
    entries = length * row_size(call)
    if (seconds := _estimate(kernel, call)) > call.seconds / 2:
        reason = f"a call on {entries:,} entries would take it about {seconds:.0f} s"
        return Outcome(skip=Skip("unavailable", reason))
    if entries > VAST:
        return _vast(kernel, call, small.outputs)
    large = kernel.call(grown(call, length))
    if large.outputs is None:
        return large
    outputs = [_furthest(x, [y]) for x, y in zip(small.outputs, large.outputs, strict=True)]
    names = call.of_differentiated(call.arguments)
    # The gradient of an argument that is not tiled is a sum over all the copies, and is not judged.
    gradients = [
        _furthest(x, [y]) if name in call.usage.arguments else (0.0, 0, x)
        for name, x, y in zip(names, small.gradients or (), large.gradients or (), strict=False)
    ]
    return replace(
        large,
        outputs=tuple(copy for *_, copy in outputs),
        gradients=tuple(copy for *_, copy in gradients) or None,
        first_row=max([*outputs, *gradients], key=lambda found: found[0])[1],
    )


def _estimate(kernel: Kernel, call: Call) -> float:
    """In seconds. A kernel that is interpreted, or loops in Python, must not be said to hang."""
    entries = call.usage.length * row_size(call)
    trial = max(_TRIAL_ENTRIES, min(entries // 512, VAST // 16)) // row_size(call) + 1
    if 4 * trial > call.usage.length:
        return 0.0
    estimate = math.inf
    for _ in range(2):  # The first call at a size may compile.
        start = time.perf_counter()
        kernel.call(grown(call, trial))
        estimate = min(estimate, (time.perf_counter() - start) * call.usage.length / trial)
        if estimate <= call.seconds / 2:
            break
    return estimate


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


def _vast(kernel: Kernel, call: Call, own: tuple[Array, ...]) -> Outcome:
    """The arrays are made by the framework, and the result is read in pieces."""
    backend, device, length = kernel.backend, call.cell.device, call.usage.length
    copies = length // len(own[0])
    named = list(zip(call.arguments, call.case.arrays, strict=True))
    held = [*own, *(x for name, x in named if name in call.usage.arguments)]
    needed, room = copies * sum(x.nbytes for x in held), _available_bytes()
    lacking = Skip("unavailable", f"its arrays take {needed / 2**30:.0f} GiB, and memory is short")
    if device == "cpu" and 1.5 * needed > room:
        return Outcome(skip=lacking)

    def pieces(array: Any, period: int) -> Iterator[Array]:
        step = period * max(_ENTRIES_IN_A_PIECE // (period * row_size(call)), 1)
        for start in range(0, length, step):
            yield np.asarray(backend.to_value(array[start : start + step], device))

    try:
        with _at_most(int(0.9 * room) if device == "cpu" else None):
            arrays = [backend.to_framework(x, "contiguous", device) for _, x in named]
            for i, (name, x) in enumerate(named):
                if name in call.usage.arguments:
                    arrays[i] = backend.tile(arrays[i], (copies, *[1] * (x.ndim - 1)))
            returned = as_tuple(backend.bind(kernel.function, call)(*arrays))
            del arrays
            for name, y, x in zip(reading.output_names(call), returned, own, strict=True):
                if (got := tuple(y.shape)) != (right := (length, *x.shape[1:])):
                    message = f"the {name} has shape {got}, expected {right}"
                    problem = Problem(symptom=Symptom("shape", name), message=message)
                    return Outcome(problems=(problem,))
            found = [_furthest(x, pieces(y, len(x))) for x, y in zip(own, returned, strict=True)]
    except Exception as error:
        if gpu.is_out_of_memory(backend.explain(error)):
            return Outcome(skip=lacking)
        return kernel.explain(call, error)
    first_row = max(found, key=lambda one: one[0])[1]
    return Outcome(outputs=tuple(copy for *_, copy in found), first_row=first_row)


def _kibibytes(path: str, key: str) -> int:
    found = re.search(rf"^{key}:\s*(\d+)", Path(path).read_text(), re.MULTILINE)
    return 1024 * int(found[1]) if found else 0


def _available_bytes() -> int:
    try:
        room = _kibibytes("/proc/meminfo", "MemAvailable")
    except OSError:
        return 0
    with suppress(OSError, ValueError):  # A container's limit, if there is one.
        most, used = (Path(f"/sys/fs/cgroup/memory.{x}").read_text() for x in ("max", "current"))
        room = min(room, int(most) - int(used))
    return room


@contextmanager
def _at_most(more: int | None) -> Iterator[None]:
    """An allocation beyond so many more bytes then raises, where Linux would kill some process."""
    soft, hard = old = resource.getrlimit(resource.RLIMIT_DATA)
    if more is not None:
        limit = _kibibytes("/proc/self/status", "VmData") + more
        resource.setrlimit(resource.RLIMIT_DATA, (limit if soft < 0 else min(limit, soft), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, old)
