"""Follows a tensor's values into NumPy, and from there into other libraries.

A kernel may want the array only for its address, so `x.numpy()` is no fallback. It gives an array
of a subclass, which notices what is done with it.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from types import FrameType
from typing import Any, Protocol

import numpy as np
import torch

from opcheck.conformance.toolchains.fallback.patching import replaced

_MOVING = """empty_like zeros_like ones_like full_like copy copyto reshape ravel transpose swapaxes
    moveaxis squeeze expand_dims broadcast_to broadcast_arrays atleast_1d atleast_2d atleast_3d
    concatenate stack hstack vstack split array_split pad tile astype real imag shape ndim size
    result_type can_cast iscomplexobj isrealobj may_share_memory shares_memory array_equal"""
_CONVERTERS = (
    "asarray",
    "array",
    "asanyarray",
    "ascontiguousarray",
    "asfortranarray",
    "from_dlpack",
)
_COMPUTING_METHODS = "dot sort argsort argmax argmin partition argpartition searchsorted trace"
_LIBRARIES = {"scipy": "SciPy", "jax": "JAX", "paddle": "Paddle", "onnxruntime": "ONNX Runtime"}


class Witness(Protocol):
    def holds_values(self, tensor: Any) -> bool: ...

    def saw(self, library: str, function: str) -> None: ...


_witnesses: list[Witness] = []


def _saw(function: str, library: str = "NumPy") -> None:
    for witness in _witnesses[-1:]:
        witness.saw(library, function)


class _Values(np.ndarray[Any, Any]):
    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if any(isinstance(x, _Values) and x.size for x in inputs):
            _saw(f"numpy.{ufunc.__name__}")
        kwargs = {name: _plain(x) for name, x in kwargs.items()}
        return getattr(ufunc, method)(*_plain(inputs), **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if self.size and function.__name__ not in _MOVING.split():
            _saw(f"numpy.{function.__name__}")
        return _followed(super().__array_function__(function, types, args, kwargs))


def _noticing(name: str) -> Callable[..., Any]:
    def method(self: _Values, *args: Any, **kwargs: Any) -> Any:
        _saw(f"ndarray.{name}")
        return getattr(_plain(self), name)(*args, **kwargs)

    return method


for _name in _COMPUTING_METHODS.split():
    setattr(_Values, _name, _noticing(_name))


def _plain(x: Any) -> Any:
    if isinstance(x, tuple):
        return tuple(map(_plain, x))
    return x.view(np.ndarray) if isinstance(x, _Values) else x


def _followed(x: Any) -> Any:
    return x.view(_Values) if type(x) is np.ndarray else x


def _is_followed(x: Any) -> bool:
    if not _witnesses or not isinstance(x, torch.Tensor):
        return isinstance(x, _Values)
    return _witnesses[-1].holds_values(x)


def _look_for_libraries(frame: FrameType, event: str = "call", _: Any = None) -> None:
    module = str(frame.f_globals.get("__name__")) if event == "call" else ""
    library = _LIBRARIES.get(module.partition(".")[0])
    # opcheck's own libdevice calls SciPy too, on other arrays than these.
    if library and any(isinstance(x, _Values | torch.Tensor) for x in frame.f_locals.values()):
        _saw(f"{module}.{frame.f_code.co_name}", library)


def _leaving_torch(export: Callable[..., Any]) -> Callable[..., Any]:
    def exported(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        result = export(tensor, *args, **kwargs)
        if not _is_followed(tensor):
            return result
        frame: FrameType | None = sys._getframe()
        while frame := frame and frame.f_back:
            _look_for_libraries(frame)
        # Only from now on, since it slows every call in Python.
        sys.setprofile(_look_for_libraries)
        return _followed(result)

    return exported


def _keeping_class(convert: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(convert)
    def converted(*args: Any, **kwargs: Any) -> Any:
        result = convert(*args, **kwargs)
        return _followed(result) if args and _is_followed(args[0]) else result

    return converted


@contextmanager
def following(witness: Witness) -> Iterator[None]:
    wrap_result = torch.Tensor.__array_wrap__

    def after_ufunc(tensor: Any, array: Any) -> Any:
        if _is_followed(tensor):
            _saw("a NumPy ufunc")
        return wrap_result(tensor, array)

    with ExitStack() as stack:
        stack.callback(sys.setprofile, sys.getprofile())
        stack.enter_context(replaced(torch.Tensor, "__array_wrap__", after_ufunc))
        for name in ("numpy", "__dlpack__"):
            ours = _leaving_torch(getattr(torch.Tensor, name))
            stack.enter_context(replaced(torch.Tensor, name, ours))
        # Numba compiles a call of NumPy's own function, and would refuse ours.
        for name in () if "numba" in sys.modules else _CONVERTERS:
            stack.enter_context(replaced(np, name, _keeping_class(getattr(np, name))))
        _witnesses.append(witness)
        stack.callback(_witnesses.pop)
        yield
