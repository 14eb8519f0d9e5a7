"""Makes one recorded call again, on other arrays.

A *pinned* layer under it does not run. It returns what the script gives it, and its arguments count
among the results. What is left is the calling module's own code, whose bound is tight and cheap.
"""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from opcheck.conformance.layers.calls import modules
from opcheck.conformance.layers.calls.nests import Key, is_held, mapped, tensors_of
from opcheck.conformance.layers.calls.recording import (
    ARGUMENTS,
    RESULT,
    STATE,
    Form,
    Recording,
    within,
)

Place = tuple[int, Key]
"""A tensor of a call."""


@dataclass(frozen=True)
class Script:
    """In one module's own terms. Its numbers are those of calls, and of the arrays it is given."""

    call: int
    given: Mapping[Place, int]
    """Its own arguments, and the results of the pinned calls or the arguments of others."""
    weights: Mapping[str, int] = field(default_factory=dict)
    pinned: frozenset[int] = frozenset()
    shapes: Mapping[int, tuple[int, ...]] = field(default_factory=dict)
    """Of the arrays as they were recorded. If they come shorter, other tensors are cut to match."""
    writable: frozenset[Key] = frozenset()
    """The arguments of which it gets copies."""


def replay(recording: Recording, script: Script, arrays: Sequence[Tensor]) -> dict[Place, Tensor]:
    """The results of the call, its arguments and buffers afterwards, and what it passed on."""
    return _Replay(recording, script, arrays).run()


class _Replay:
    def __init__(self, recording: Recording, script: Script, arrays: Sequence[Tensor]) -> None:
        self._recording, self._script, self._arrays = recording, script, arrays
        self._found: dict[Place, Tensor] = {}
        self._made: dict[int, Tensor] = {}
        self._lengths = {
            old: new
            for i, shape in script.shapes.items()
            for old, new in zip(shape, arrays[i].shape, strict=True)
            if old != new
        }
        self._queues: dict[str, deque[int]] = {}
        for index in within(recording.calls, script.call, script.pinned.__contains__):
            self._queues.setdefault(recording.calls[index].path, deque()).append(index)

    def run(self) -> dict[Place, Tensor]:
        recording, script = self._recording, self._script
        call = recording.calls[script.call]
        state = recording.values | {n: recording.values[n].clone() for n in recording.written}
        for name, i in script.weights.items():
            state[name] = _laid_out(self._arrays[i], state[name].shape, state[name].stride())
        arguments = mapped(recording.arguments[script.call], self._argument, (ARGUMENTS,))
        changed = {index for index, _ in script.given} - {script.call} | script.pinned
        paths = {recording.calls[index].path for index in changed}
        values = list(arguments.values())
        keywords = dict(list(arguments.items())[call.by_position :])
        with (
            recording.state.swapped(state),
            modules.intercepted({path: recording.layers[path] for path in paths}, self._called),
        ):
            result = recording.layers[call.path](*values[: call.by_position], **keywords)
            buffers = {name: recording.state.now(name) for name in recording.written}
        for side, value in ((RESULT, result), (ARGUMENTS, arguments), (STATE, buffers)):
            self._found |= {(script.call, k): x for k, x in tensors_of(value, (side,)).items()}
        return self._found

    def _argument(self, key: Key, own: Tensor) -> Tensor:
        script = self._script
        if (i := script.given.get((script.call, key))) is None:
            return self._cut(key, own).clone() if key in script.writable else self._cut(key, own)
        if i not in self._made:  # A tensor that was passed twice is so again.
            x = self._like(i, self._recording.calls[script.call].before[key], own)
            self._made[i] = x.clone() if key in script.writable and x is self._arrays[i] else x
        return self._made[i]

    def _like(self, i: int, form: Form, own: Tensor) -> Tensor:
        return _laid_out(self._arrays[i].to(own.device), form.shape, form.strides)

    def _cut(self, key: Key, x: Tensor) -> Tensor:
        if not self._lengths or is_held(key):
            return x
        return x[tuple(slice(self._lengths.get(n)) for n in x.shape)].contiguous()

    def _called(self, path: str, function: Any, args: Any, kwargs: Any) -> Any:
        if not (queue := self._queues.get(path)):
            return function(*args, **kwargs)
        index = queue.popleft()
        call, given = self._recording.calls[index], self._script.given
        arguments = dict(zip(call.slots, args, strict=False)) | kwargs

        def argument(key: Key, own: Tensor) -> Tensor:
            i = given.get((index, key))
            return own if i is None else self._like(i, call.before[key], own).clone()

        def result(key: Key, own: Tensor) -> Tensor:
            if (i := given.get((index, key))) is not None:
                assert call.after is not None
                x = self._like(i, call.after[key], own)
                return x.clone() if x is self._arrays[i] else x
            # The other module has no such result, so its use here must not go unseen.
            is_poisoned = own.is_floating_point() and not is_held(key)
            return self._cut(key, torch.full_like(own, math.nan) if is_poisoned else own)

        if index in self._script.pinned:
            self._found |= {(index, k): x for k, x in tensors_of(arguments, (ARGUMENTS,)).items()}
            return mapped(self._recording.results[index], result, (RESULT,))
        if not any(other == index for other, _ in given):
            return function(*args, **kwargs)
        arguments = mapped(arguments, argument, (ARGUMENTS,))
        return function(
            *list(arguments.values())[: len(args)], **{name: arguments[name] for name in kwargs}
        )


def _laid_out(x: Tensor, shape: Sequence[int], strides: Sequence[int]) -> Tensor:
    """With the strides that the module met, unless its entries overlapped there."""
    if tuple(x.shape) != tuple(shape) or not x.numel():
        return x
    axes = sorted((stride, n) for stride, n in zip(strides, shape, strict=True) if n > 1)
    ends = [1, *(stride * n for stride, n in axes)]
    is_same = all(a == b or n == 1 for a, b, n in zip(x.stride(), strides, shape, strict=True))
    if is_same or any(stride < end for (stride, _), end in zip(axes, ends, strict=False)):
        return x
    return x.new_empty_strided(shape, strides).copy_(x)
