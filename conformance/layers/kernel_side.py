"""What a kernel's worker does for its layers: record them once, and then call one at a time."""

import os
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from opcheck.conformance import toolchains
from opcheck.conformance.layers.calls import modules
from opcheck.conformance.layers.calls.nests import is_plain, mapped, name_of, tensors_of
from opcheck.conformance.layers.calls.recording import LayerCall, Recording
from opcheck.conformance.layers.calls.replaying import Place, Script, replay
from opcheck.conformance.layers.calls.weights import FormulasWeights, Matching, matched
from opcheck.conformance.model import BadResult, Signature
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.own_work import own_work
from opcheck.conformance.model.arrays.tensors import to_array, to_tensor
from opcheck.conformance.specs.formula.convention import built, is_module
from opcheck.conformance.workers.implementation import Impl
from opcheck.conformance.workers.parcel import Parcel


@dataclass(frozen=True)
class Setup:
    """One input of the whole model."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    weights: FormulasWeights
    init: tuple[Any, ...]
    defaults: Mapping[str, Any]
    may_keep_weights: bool


@dataclass(frozen=True)
class Source:
    """Where a worker finds a `Setup`, which is too large to go with each call."""

    file: str
    device: str
    stop: int | None = None
    """The call in which the whole model crashes or hangs."""

    @property
    def progress(self) -> Path:
        return Path(f"{self.file}.running")


@dataclass(frozen=True)
class KernelTrace:
    calls: Sequence[LayerCall]
    weights: Matching
    written: frozenset[str]
    error: str
    threads: int


_inherited: dict[str, Setup] = {}


@contextmanager
def offered(setup: Setup, file: Path, *, is_inherited: bool) -> Iterator[None]:
    """To the forks that are made within it, or else by way of the file."""
    if is_inherited:
        _inherited[str(file)] = setup
    else:
        with file.open("wb") as stream:
            pickle.dump(Parcel(setup), stream)
    try:
        yield
    finally:
        _inherited.pop(str(file), None)
        _Twin.last = None


class _Twin:
    """The kernel with the weights that it is to have."""

    last: "_Twin | None" = None

    def __init__(self, kernel: Any, source: Source) -> None:
        self.key = id(kernel), source
        self.source, self.is_recorded = source, False
        setup = _inherited.get(source.file) or pickle.loads(Path(source.file).read_bytes()).load()
        module = built(kernel, setup.init) if isinstance(kernel, type) else kernel
        state, ours = modules.State(modules.layers_of(module)), setup.weights
        self.weights = matched(ours, state, may_keep=setup.may_keep_weights)
        given = {self.weights.same[name]: ours.values[name] for name in self.weights.replaced}
        values = {name: x.detach().to(source.device) for name, x in (state.tensors | given).items()}
        self.recording = Recording(module, values)
        own = Signature.of(modules.inner(module))
        kwargs = {
            name: x
            for name, x in setup.kwargs.items()
            if own.keywords is None or name in own.keywords or not _is_default(setup, name)
        }
        self.inputs = mapped((setup.args, kwargs), lambda _, x: x.detach().to(source.device))

    @classmethod
    def of(cls, kernel: Any, source: Source) -> "_Twin":
        if cls.last is None or cls.last.key != (id(kernel), source):
            cls.last = None  # Its memory is needed.
            cls.last = cls(kernel, source)
        return cls.last

    def recorded(self, running: Callable[[int], object] = lambda _: None) -> Recording:
        if not self.is_recorded:
            self.is_recorded = True
            with _uncompiled():
                self.recording.run(*self.inputs, stop=self.source.stop, running=running)
        return self.recording


def _is_default(setup: Setup, name: str) -> bool:
    value = setup.kwargs[name]
    is_simple = isinstance(value, bool | int | float | str | None)
    return is_simple and name in setup.defaults and value == setup.defaults[name]


def _uncompiled() -> Any:
    """A graph has no calls of layers in it."""
    return toolchains.never_compiling() if "torch._dynamo" in sys.modules else nullcontext()


def _given(impl: Impl) -> Any:
    toolchains.prepare_kernels()
    return impl.as_given()


def load(impl: Impl, source: Source) -> bool:
    """The slow steps. Returns whether the kernel is a module."""
    if not is_module(kernel := _given(impl)):
        return False
    with own_work():
        _Twin.of(kernel, source)
    return True


def trace(impl: Impl, source: Source) -> KernelTrace:
    """If the worker dies in it, `source.progress` has the number of the call that was running."""
    twin = _Twin.of(_given(impl), source)
    with own_work(), source.progress.open("wb") as file:
        found = twin.recorded(lambda index: os.pwrite(file.fileno(), b"%12d" % index, 0))
    written = frozenset(found.written)
    return KernelTrace(found.calls, twin.weights, written, found.error, torch.get_num_threads())


def has_backward(impl: Impl, source: Source) -> bool:
    """Whether autograd records the whole model. If so, none of its layers may go without."""
    twin = _Twin.of(_given(impl), source)
    recording = twin.recording

    def leaf(x: Tensor) -> Tensor:
        return x.detach().requires_grad_(x.is_floating_point() and is_plain(x))

    state = {
        name: x.clone() if name in recording.state.buffers else leaf(x)
        for name, x in recording.values.items()
    }
    try:
        with own_work(), _uncompiled(), recording.state.swapped(state), torch.random.fork_rng([]):
            args, kwargs = mapped(twin.inputs, lambda _, x: leaf(x).clone())
            results = tensors_of(recording.module(*args, **kwargs))
    except Exception:
        return False
    return any(x.requires_grad for x in results.values())


@dataclass(frozen=True)
class LayerAdapter:
    """Makes one layer of the kernel a function of a case's arrays."""

    origin: Source
    script: Script
    outputs: tuple[Place, ...]

    def adapt(self, kernel: Any) -> Callable[..., Any]:
        def recording() -> Recording:
            return _Twin.of(kernel, self.origin).recorded()

        def layer(*arrays: Tensor) -> Any:
            found = replay(recording(), self.script, arrays)
            for _, key in (place for place in self.outputs if place not in found):
                raise BadResult(f"without the formula's {name_of(key) or 'tensor'}")
            # Which of them share memory is the business of the module that calls this one.
            results = tuple(found[place].to(arrays[0].device, copy=True) for place in self.outputs)
            return results[0] if len(results) == 1 else results

        with own_work():
            recording()
        return layer

    def source(self, kernel: Any, case: Any) -> str:
        return ""


def results_of(impl: Impl, adapter: LayerAdapter, arrays: Sequence[Array]) -> list[Array] | None:
    """Of a plain call. None if it raises."""
    try:
        with own_work(), _uncompiled():
            tensors = [to_tensor(x, adapter.origin.device) for x in arrays]
            found = adapter.adapt(_given(impl))(*tensors)
    except Exception:
        return None
    return [to_array(x) for x in (found if isinstance(found, tuple) else [found])]
