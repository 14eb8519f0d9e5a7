"""Runs a formula, or the function that makes its example, on the CPU whatever device it names."""

import faulthandler
import os
import pickle
import resource
import signal
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _device
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from opcheck.conformance.cases.memory import mallopt
from opcheck.conformance.specs.formula.quantised.scaled_mm import IN_PLAIN_STEPS

T = TypeVar("T")
_MOVES = ("cuda", "xpu", "mtia")
_CPU = torch.device("cpu")
_PATIENCE = 10  # Seconds.
_M_PERTURB = -6  # In glibc's malloc.h.

_meant_for = WeakIdKeyDictionary()


def device_of(tensor: Tensor) -> Any:
    """Where it is, or would be if `Tracking` had not kept it here."""
    return _meant_for.get(tensor, tensor.device)


@contextmanager
def cpu_by_default() -> Iterator[None]:
    """For our own tensors, where the user's file has called `torch.set_default_device`."""
    with nullcontext() if _device.CURRENT_DEVICE is None else _CPU:
        yield


def apart(step: Callable[[], T]) -> T:
    """For a step with a backward pass, which starts CUDA where there is a GPU.

    A kernel could then no longer run in a fork of this process, so the step does.
    """
    if not hasattr(os, "fork") or torch.cuda.is_initialized() or not torch.cuda.device_count():
        return step()
    with tempfile.TemporaryFile(buffering=0) as file, warnings.catch_warnings(action="ignore"):
        if (child := os.fork()) == 0:
            try:
                torch.set_num_threads(1)  # The parent's are not there.
                file.write(pickle.dumps(step()))
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        file.seek(0)
        return pickle.loads(data) if (data := file.read()) else step()


def survives(step: Callable[[], object]) -> bool:
    """Whether a fork of this process lives through the step, which may raise."""
    if not hasattr(os, "fork"):
        return True
    with warnings.catch_warnings(action="ignore"):
        if (child := os.fork()) == 0:
            try:
                faulthandler.disable()
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(_PATIENCE)
                mallopt(_M_PERTURB, 0x84)  # An index that it never wrote then points far away.
                torch.set_num_threads(1)
                step()
            finally:
                os._exit(0)
    return os.waitpid(child, 0)[1] == 0


def _as_device(named: Any) -> Any:
    return torch.device("cuda", named) if type(named) is int else torch.device(named)


class OnHost(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, home: str) -> None:
        """`home` is "cpu" or "meta"."""
        super().__init__()
        self._home = home
        self._copies: dict[int, tuple[Tensor, Tensor]] = {}

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._call(function, args, kwargs or {})[0]

    def _call(self, function: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """The result, and the device that was named for it, if one was."""
        name, named = getattr(function, "__name__", ""), kwargs.get("device")
        args, kwargs = self._here(args), {key: self._here(x) for key, x in kwargs.items()}
        if plain := IN_PLAIN_STEPS.get(name.removesuffix(".default")):
            return plain(*args, **kwargs), named
        if name in _MOVES:
            named = args[1] if len(args) > 1 else named
            return args[0], _as_device(name if named is None else named)
        if name == "to" and len(args) > 1 and isinstance(args[1], str | int | torch.device):
            named = _as_device(args[1])
            args = (args[0], self._in_place_of(named), *args[2:])
        elif named is not None or function in _device._device_constructors():
            named = _as_device(_device.CURRENT_DEVICE or _CPU if named is None else named)
            kwargs["device"] = self._in_place_of(named)
        return function(*args, **kwargs), _CPU if name == "cpu" else named

    def _in_place_of(self, device: Any) -> str:
        return "meta" if device.type == "meta" else self._home

    def _here(self, x: Any) -> Any:
        if type(x) in (list, tuple):
            return type(x)(map(self._here, x))
        if isinstance(x, torch.Generator) and x.device.type != "cpu":
            return None
        if not isinstance(x, Tensor) or x.is_meta or (x.is_cpu and not x.is_inference()):
            return x
        if id(x) not in self._copies:
            with _disable_current_modes():  # The copy is a constant, and no step of the formula.
                self._copies[id(x)] = x, x.detach().to(self._home, copy=True)
        return self._copies[id(x)][1]


class Tracking(OnHost):
    """Also notes each tensor's `device_of`, and gives that to code that asks."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        asked = getattr(getattr(function, "__self__", None), "__name__", "")
        if asked in ("device", "is_cuda"):
            device = device_of(args[0])
            return device if asked == "device" else device.type == "cuda"
        result, named = self._call(function, args, kwargs or {})
        given = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        if given and result is given[0]:
            if named is None or named == device_of(result):
                return result
            result = result.clone()  # As the move would have.
        if named is None:
            named = next((d for d in map(device_of, given) if d.type != "cpu"), _CPU)
        for tensor in (x for x in tree_leaves(result) if isinstance(x, Tensor)):
            _meant_for[tensor] = named
        return result
