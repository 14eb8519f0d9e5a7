"""Puts a guard zone behind each tensor that a launcher allocates for its kernel to fill.

The factories are replaced, and not intercepted by a dispatch mode, under which torch.compile would
silently run a compiled kernel in eager mode.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

import torch

from opcheck.conformance.toolchains import observation

_FACTORIES = [
    *((torch, name) for name in ("empty", "empty_like", "zeros", "zeros_like")),
    *((torch.Tensor, name) for name in ("new_empty", "new_zeros")),
]
_LEAST_BYTES, _MOST_BYTES = 2**12, 2**18
_MOST_GUARDED = 64  # They are kept until the call ends, and a Python loop may make thousands.
_MOST_HELD_ON_A_GPU = 2**27  # Bytes. Each timing by Triton allocates twice as many.
# Each word is a signalling NaN in float32 and in bfloat16's upper half, so arithmetic changes it.
_PATTERN = 0x7F817F81

_guarded: list[tuple[Any, tuple[int, ...], int, int]] = []
_active: list[bool] = []


def _zone(storage: Any, start: int, end: int) -> Any:
    words = _empty(0, dtype=torch.int32, device=storage.device)
    return words.set_(storage, start // 4, ((end - start) // 4,))


_empty = torch.empty


def _guard(tensor: Any) -> None:
    if type(tensor) is not torch.Tensor or tensor.layout != torch.strided or tensor.is_meta:
        return
    if not torch._C._has_storage(tensor) or not tensor.numel() or len(_guarded) >= _MOST_GUARDED:
        return
    storage = tensor.untyped_storage()
    start = -(-storage.nbytes() // 4) * 4
    end = start + min(max(start, _LEAST_BYTES), _MOST_BYTES)
    held = end + sum(item[3] for item in _guarded)
    if storage.resizable() and (tensor.is_cpu or held <= _MOST_HELD_ON_A_GPU):
        _zone(storage.resize_(end), start, end).fill_(_PATTERN)
        observation.ends[storage] = start
        _guarded.append((storage, tuple(tensor.shape), start, end))


@cache
def _guarding(factory: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(factory)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        tensor = factory(*args, **kwargs)
        is_plain = not torch.compiler.is_compiling() and not _is_transformed()
        if is_plain and _active and "out" not in kwargs:
            _guard(tensor)
        return tensor

    guarded.is_guarding = True  # type: ignore[attr-defined]
    return guarded


def _is_transformed() -> bool:
    return bool(torch._C._are_functorch_transforms_active())


def _resizing(resize: Callable[..., Any]) -> Callable[..., Any]:
    def unguarded(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        _guarded[:] = [item for item in _guarded if item[0] is not tensor.untyped_storage()]
        observation.ends.pop(tensor.untyped_storage(), None)
        return resize(tensor, *args, **kwargs)

    return unguarded


@contextmanager
def guarding(overruns: list[str]) -> Iterator[None]:
    """Adds a sentence for each tensor whose guard zone has changed at the end."""
    bare = [place for place in _FACTORIES if not hasattr(getattr(*place), "is_guarding")]
    replaced = [(owner, name, _guarding(getattr(owner, name))) for owner, name in bare]
    replaced.append((torch.Tensor, "resize_", _resizing(torch.Tensor.resize_)))
    originals = [getattr(owner, name) for owner, name, _ in replaced]
    _guarded.clear()
    for owner, name, function in replaced:
        setattr(owner, name, function)
    _active.append(True)
    try:
        yield
    finally:
        _active.pop()
        for (owner, name, ours), original in zip(replaced, originals, strict=True):
            # What the kernel imported may have wrapped ours, and must keep its wrapper.
            if getattr(owner, name) is ours:
                setattr(owner, name, original)
    for storage, shape, start, end in _guarded:
        if storage.nbytes() == end and (_zone(storage, start, end) != _PATTERN).any():
            overruns.append(f"it wrote past the end of a tensor of shape {shape} that it allocated")
    _guarded.clear()
