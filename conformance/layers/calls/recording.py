"""Runs a module once, and keeps what each of its layers was given and gave back."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from opcheck.conformance.layers.calls import modules
from opcheck.conformance.layers.calls.nests import (
    Key,
    are_equal,
    is_held,
    is_plain,
    mapped,
    tensors_of,
)
from opcheck.conformance.model import summarize
from opcheck.conformance.model.arrays.tensors import dtype_name, is_narrow, tensors_in

ARGUMENTS, RESULT, STATE = "arguments", "result", "state"
_MASKED = -1e4  # The mildest number that models add to a score to mask it.


@dataclass(frozen=True)
class Form:
    shape: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...] = field(compare=False)
    is_mask: bool = field(compare=False)
    """It only steers the layer, as positions and masks do, and carries no rounding."""
    has_gradient: bool = field(compare=False)


@dataclass
class LayerCall:
    """One call of one module, without its values. It is filled in while the call runs."""

    path: str
    kind: str
    number: int
    """How many calls of this module came before."""
    parent: int | None
    slots: tuple[str, ...]
    """The names of the parameters that the module takes by position."""
    by_position: int
    is_compiled: bool
    before: dict[Key, Form]
    after: dict[Key, Form] | None = None
    """Its result and the arguments that it changed. None if it did not return."""
    children: list[int] = field(default_factory=list)
    is_entangled: bool = False
    """One of its arguments or results is written to in place, during the call or after it."""
    draws: bool = False
    read: set[Key] = field(default_factory=set)
    """For a formula: the arguments that it reads."""
    weights: set[str] = field(default_factory=set)
    """For a formula: the parameters and buffers that its own code reads."""


def within(calls: Sequence[LayerCall], top: int, ends: Callable[[int], bool]) -> Iterator[int]:
    """The calls under this one, in order, but for those under one that `ends`."""
    for child in calls[top].children:
        yield child
        if not ends(child):
            yield from within(calls, child, ends)


class _Stop(BaseException):
    """Passes a module's `except Exception`."""


class Recording:
    """`values` stand in for the module's own parameters and buffers, which stay as they are."""

    def __init__(self, module: Any, values: Mapping[str, Tensor]) -> None:
        self.module, self.layers = module, modules.layers_of(module)
        self.state = modules.State(self.layers)
        self.compiled = {path for path, x in self.layers.items() if modules.is_compiled(x)}
        self.values = {name: values.get(name, x).detach() for name, x in self.state.tensors.items()}
        self.calls: list[LayerCall] = []
        self.arguments: list[dict[str, Any]] = []
        self.results: dict[int, Any] = {}
        self.written: set[str] = set()
        """The buffers that the run changed."""
        self.differentiated: frozenset[str] = frozenset()
        self.error = ""

    def run(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        *,
        differentiated: frozenset[str] = frozenset(),
        is_formula: bool = False,
        stop: int | None = None,
        running: Callable[[int], object] = lambda _: None,
    ) -> None:
        """It ends as call `stop` begins. `running` is told of the innermost call at each change."""
        buffers, self.differentiated = self.state.buffers, differentiated
        state = {name: x.clone() if name in buffers else x for name, x in self.values.items()}
        state |= {name: state[name].detach().requires_grad_() for name in differentiated}
        args, kwargs = mapped((tuple(args), dict(kwargs)), lambda _, x: x.clone())
        recorder = _Recorder(self, state, stop, running)
        with (
            self.state.swapped(state),
            modules.intercepted(self.layers, recorder.called),
            torch.random.fork_rng([]),
            recorder if is_formula else nullcontext(),
        ):
            try:
                self.module(*args, **kwargs)
            except _Stop:
                self.error = "it crashes or hangs"
            except (Exception, SystemExit) as error:
                self.error = summarize(error)
            now = {name: self.state.now(name) for name in buffers}
        self.written = {
            name for name, x in now.items() if x is None or not _is_unchanged(x, self.values[name])
        }
        for call, tensor, kept in recorder.passed:
            call.is_entangled = call.is_entangled or not _is_unchanged(tensor, kept)


def _is_unchanged(x: Tensor, kept: Tensor) -> bool:
    return not is_plain(x) or are_equal(x.detach(), kept)


def _address(x: Tensor) -> int:
    return int(x.untyped_storage().data_ptr()) if is_plain(x) else 0


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    """As a mode, it also sees which tensors each call reads."""

    def __init__(
        self,
        recording: Recording,
        state: Mapping[str, Tensor],
        stop: int | None,
        running: Callable[[int], object],
    ) -> None:
        super().__init__()
        self._recording, self._stop, self._running = recording, stop, running
        self._open: list[tuple[int, set[int]]] = []
        self._counts: Counter[str] = Counter()
        self._kept: dict[int, tuple[Tensor, Tensor]] = {}
        self._weights: dict[int, list[str]] = {}
        for name, x in state.items():
            self._weights.setdefault(_address(x), []).append(name)
        self.passed: list[tuple[LayerCall, Tensor, Tensor]] = []
        """Each argument and result, beside its value at the time."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._open:
            index, read = self._open[-1]
            for address in filter(None, map(_address, tensors_in((args, kwargs)))):
                read.add(address)
                self._recording.calls[index].weights.update(self._weights.get(address, ()))
        return op(*args, **(kwargs or {}))

    def _keep(self, _: Key, x: Tensor) -> Tensor:
        """One copy serves for as long as the tensor stays the same."""
        if id(x) not in self._kept or not _is_unchanged(*self._kept[id(x)]):
            self._kept[id(x)] = x, x.detach().clone()
        return self._kept[id(x)][1]

    def called(self, path: str, function: Any, args: Any, kwargs: Any) -> Any:
        recording, index = self._recording, len(self._recording.calls)
        with _disable_current_modes():
            call, arguments = self._begun(path, args, kwargs)
            given = tensors_of(arguments, (ARGUMENTS,))
            kept = {key: self._keep(key, x) for key, x in given.items()}
            generator = torch.get_rng_state()
        if index == self._stop:
            raise _Stop
        read: set[int] = set()
        self._open.append((index, read))
        self._running(index)
        try:
            result = function(*args, **kwargs)
        finally:
            self._open.pop()
        if self._open:
            self._open[-1][1].update(read)
            self._running(self._open[-1][0])
        with _disable_current_modes():
            call.draws = not torch.equal(generator, torch.get_rng_state())
            call.read = {key for key, x in given.items() if _address(x) in read}
            returned = tensors_of(result, (RESULT,))
            changed = {
                key: x
                for key, x in tensors_of(arguments, (ARGUMENTS,)).items()
                if key not in kept or not _is_unchanged(x, kept[key])
            }
            call.after = _forms(returned | changed)
            recording.results[index] = mapped(result, self._keep)
            kept |= {key: self._keep(key, x) for key, x in returned.items()}
        loose = {key: x for key, x in (given | returned).items() if not is_held(key)}
        self.passed += [(call, x, kept[key]) for key, x in loose.items()]
        return result

    def _begun(self, path: str, args: Any, kwargs: Any) -> tuple[LayerCall, dict[str, Any]]:
        recording = self._recording
        module, parent = recording.layers[path], self._open[-1][0] if self._open else None
        slots = _slots(module, len(args), kwargs)
        arguments = dict(zip(slots, args, strict=False)) | kwargs
        call = LayerCall(
            path=path,
            kind=type(modules.inner(module)).__name__,
            number=self._counts[path],
            parent=parent,
            slots=slots,
            by_position=len(args),
            is_compiled=path in recording.compiled,
            before=_forms(tensors_of(arguments, (ARGUMENTS,))),
        )
        self._counts[path] += 1
        if parent is not None:
            recording.calls[parent].children.append(len(recording.calls))
        recording.calls.append(call)
        recording.arguments.append(mapped(arguments, self._keep))
        return call, arguments


def _slots(module: Any, count: int, keywords: Mapping[str, Any]) -> tuple[str, ...]:
    names: list[str] = []
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(modules.inner(module).forward).parameters.values()
        names = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
    if not keywords.keys().isdisjoint(names[:count]):  # A decorator has moved them.
        names = []
    return (*names, *(f"x{i}" for i in range(len(names), count)))


def _forms(tensors: Mapping[Key, Tensor]) -> dict[Key, Form]:
    return {
        key: Form(tuple(x.shape), dtype_name(x), x.stride(), _is_mask(key, x), x.requires_grad)
        for key, x in tensors.items()
        if is_plain(x)
    }


def _is_mask(key: Key, x: Tensor) -> bool:
    if not x.is_floating_point():
        return not x.is_complex()
    if x.requires_grad or is_narrow(x.dtype) or is_held(key):
        return False
    return bool(((x == 0) | (x == 1) | (x <= _MASKED)).all())
