"""Tells NumPy arrays from torch tensors, and words the errors for wrong arguments.

torch.compile traces through these functions, so those that take tensors use only what it follows.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A NumPy array or a torch tensor. torch is optional, so its type cannot be named.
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


def are_tensors(op: str, **arrays: object) -> bool:
    """True for dense torch tensors on one device, False for NumPy arrays; anything else raises."""
    first_name, first = next(iter(arrays.items()))
    tensors = is_tensor(first)
    for name, value in arrays.items():
        if not is_tensor(value) and not _is_plain_numpy(value):
            found = f"has type {type(value).__name__}"
            raise TypeError(wrong(op, name, found, "a NumPy array or a torch tensor"))
        if is_tensor(value) != tensors:
            found = f"is {_kind(value)}"
            raise TypeError(wrong(op, name, found, f"{_kind(first)}, as {first_name} is"))
        if tensors:
            _check_tensor(op, name, value, first_name, first)
    return tensors


def _is_plain_numpy(value: object) -> bool:
    if type(value) is np.ndarray:
        return True
    # A kernel would compute with the values under a mask.
    return isinstance(value, np.ndarray | np.generic) and not isinstance(value, np.ma.MaskedArray)


def _kind(value: object) -> str:
    return "a torch tensor" if is_tensor(value) else "a NumPy array"


def _check_tensor(op: str, name: str, tensor: Array, first_name: str, first: Array) -> None:
    if str(tensor.layout) != "torch.strided" or tensor.is_nested:
        found = "is nested" if tensor.is_nested else f"has layout {tensor.layout}"
        raise TypeError(wrong(op, name, found, "a dense tensor"))
    if tensor.device != first.device:
        found = f"is on {tensor.device}"
        raise ValueError(wrong(op, name, found, f"{first.device}, where {first_name} is"))


def dtype_name(array: Array) -> str:
    """The dtype's name, such as "float32", for either kind of array."""
    if is_tensor(array):
        return str(array.dtype).removeprefix("torch.")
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
