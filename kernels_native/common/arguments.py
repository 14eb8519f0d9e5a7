"""Tells NumPy's, torch's and Paddle's arrays apart, and words the errors for wrong arguments.

torch.compile traces through these functions, so those that take tensors use only what it follows.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A NumPy array, or a tensor of torch or Paddle. Those are optional, so their types cannot be named.
Array = Any

LAPACK_DTYPES = ("float32", "float64", "complex64", "complex128")


def is_tensor(value: object) -> bool:
    """Whether this is a torch tensor. It never imports torch."""
    # Looking for torch in sys.modules would make torch.compile inspect every module there.
    kind = type(value)
    return hasattr(kind, "__torch_function__") and hasattr(kind, "is_nested")


def wrong(op: str, name: str, found: str, expected: str) -> str:
    """A message such as "ormqr: tau has shape (2,); expected (3,)"."""
    return f"{op}: {name} {found}; expected {expected}"


_ARRAY_NAMES = {"numpy": "a NumPy array", "torch": "a torch tensor", "paddle": "a Paddle tensor"}


def library_of(op: str, **arrays: object) -> str:
    """Whose dense arrays these all are: "numpy", "torch" or "paddle". Anything else raises."""
    first_name, first = next(iter(arrays.items()))
    library = _library(op, first_name, first)
    for name, value in arrays.items():
        if (own := _library(op, name, value)) != library:
            expected = f"{_ARRAY_NAMES[library]}, as {first_name} is"
            raise TypeError(wrong(op, name, f"is {_ARRAY_NAMES[own]}", expected))
        if library == "torch":
            _check_tensor(op, name, value, first_name, first)
        elif library == "paddle":
            _check_paddle_tensor(op, name, value)
    return library


def _library(op: str, name: str, value: object) -> str:
    if type(value) is np.ndarray:
        return "numpy"
    if is_tensor(value):
        return "torch"
    # A kernel would compute with the values under a mask.
    if isinstance(value, np.ndarray | np.generic) and not isinstance(value, np.ma.MaskedArray):
        return "numpy"
    paddle = sys.modules.get("paddle")
    if paddle and isinstance(value, paddle.Tensor | paddle.pir.Value):
        return "paddle"
    found = f"has type {type(value).__name__}"
    raise TypeError(wrong(op, name, found, "a NumPy array or a torch tensor, or a Paddle tensor"))


def _check_paddle_tensor(op: str, name: str, tensor: Array) -> None:
    if isinstance(tensor, sys.modules["paddle"].pir.Value):
        raise TypeError(wrong(op, name, "is part of a static graph", "a tensor in dynamic mode"))
    if not tensor.is_dense():
        raise TypeError(wrong(op, name, "is sparse or distributed", "a dense tensor"))
    if not tensor.place.is_cpu_place():
        raise ValueError(wrong(op, name, f"is on {tensor.place}", "a Paddle tensor on the CPU"))


def _check_tensor(op: str, name: str, tensor: Array, first_name: str, first: Array) -> None:
    if str(tensor.layout) != "torch.strided" or tensor.is_nested:
        found = "is nested" if tensor.is_nested else f"has layout {tensor.layout}"
        raise TypeError(wrong(op, name, found, "a dense tensor"))
    if tensor.device != first.device:
        found = f"is on {tensor.device}"
        raise ValueError(wrong(op, name, found, f"{first.device}, where {first_name} is"))


def dtype_name(array: Array) -> str:
    """The dtype's name, such as "float32", for any kind of array."""
    if is_tensor(array):
        return str(array.dtype).removeprefix("torch.")
    if not isinstance(array.dtype, np.dtype):
        return str(array.dtype).removeprefix("paddle.")
    # `dtype.name` takes longer than a small kernel does.
    return _COMMON_NAMES.get(array.dtype.char) or str(array.dtype.name)


_COMMON_NAMES = {np.dtype(name).char: name for name in LAPACK_DTYPES}


def check_dtype(op: str, name: str, array: Array, allowed: Sequence[str]) -> str:
    """The name of the array's dtype, which must be among `allowed`."""
    dtype = dtype_name(array)
    if dtype not in allowed:
        *others, last = allowed
        expected = f"{', '.join(others)} or {last}" if others else last
        raise TypeError(wrong(op, name, f"has dtype {dtype}", expected))
    return dtype


def check_flag(op: str, name: str, value: object) -> bool:
    """The value as a bool. Truthiness is not enough: `left="R"` must not mean True."""
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(wrong(op, name, f"has type {type(value).__name__}", "True or False"))
    return bool(value)


def readable(array: Array) -> NDArray[Any]:
    """A plain NumPy array that C++ can index: the same memory, whatever its strides, unless it is
    byte-swapped or its elements are not aligned."""
    plain = np.asarray(array)
    dtype = plain.dtype
    # A complex array counts as aligned even if a stride is half an element.
    split = dtype.kind == "c" and any(stride % dtype.itemsize for stride in plain.strides)
    if dtype.isnative and plain.flags.aligned and not split:
        return plain
    return plain.astype(dtype.newbyteorder("="), order="C")
