"""Arrays as exact text: JSON values for a witness, and Python source for a script."""

import math
import re
from typing import Any

import numpy as np

from opcheck.conformance.model.arrays.entries import NOT_IN_NUMPY, Array
from opcheck.conformance.model.arrays.sparse import Sparse, Value

_LONGEST_INDICES = 32
_SHORTEST_RUN = 1024


def _python_values(array: Array) -> Any:
    """Nested lists of Python numbers, each as short as still gives the same value back."""
    if array.dtype.name in NOT_IN_NUMPY:
        array = array.astype(np.float32)
    if array.dtype.name in ("float16", "float32", "complex64"):
        wide = np.complex128 if array.dtype.kind == "c" else np.float64
        parse = complex if array.dtype.kind == "c" else float
        with np.errstate(all="ignore"):
            short = np.array([parse(str(x)) for x in array.ravel()], wide).reshape(array.shape)
            array = np.where(short.astype(array.dtype) == array, short, array.astype(wide))
    return array.tolist()


def _json_values(values: Any) -> Any:
    if isinstance(values, list):
        return [_json_values(value) for value in values]
    if isinstance(values, complex) or not math.isfinite(values):
        return repr(values).strip("()")
    return values


def to_json(value: Value, layout: str = "contiguous") -> dict[str, Any]:
    """Complex and non-finite numbers are strings that `complex` and `float` read."""
    described: dict[str, Any] = {"dtype": value.dtype.name, "shape": list(value.shape)}
    if isinstance(value, Sparse):
        described |= {"format": value.format, "index_dtype": value.indices.dtype.name}
        if value.indptr is not None:
            described["indptr"] = value.indptr.tolist()
        described["indices"] = value.indices.tolist()
        value = value.values
    elif layout != "contiguous":
        described["layout"] = layout
    return described | {"values": _json_values(_python_values(value))}


def _source_values(values: Any) -> str:
    if isinstance(values, list):
        return f"[{', '.join(map(_source_values, values))}]"
    if isinstance(values, complex):
        parts = (values.real, values.imag)
        if all(math.isfinite(part) and repr(part) != "-0.0" for part in parts):
            return f"{values.real!r}{values.imag:+}j"
        return f"complex({_source_values(values.real)}, {_source_values(values.imag)})"
    return re.sub("inf|nan", r"np.\g<0>", repr(values))


def to_source(array: Array) -> str:
    """A NumPy expression. bfloat16 and float8 come as float32, for the framework to narrow."""
    dtype = "float32" if array.dtype.name in NOT_IN_NUMPY else array.dtype.name
    if array.size == 0:
        return f'np.zeros({array.shape}, "{dtype}")'
    if array.size > 8 and array.tobytes() == array.ravel()[:1].tobytes() * array.size:
        value = _source_values(_python_values(array.ravel()[:1])[0])
        return f'np.full({array.shape}, {value}, "{dtype}")'
    if array.ndim == 1 and array.size > _SHORTEST_RUN:  # Such as a guard zone.
        entries = np.ascontiguousarray(array).view(f"V{array.itemsize}")
        end = np.flatnonzero(entries != entries[-1])[-1] + 1
        if array.size - end > _SHORTEST_RUN:
            return f"np.append({to_source(array[:end])}, {to_source(array[end:])})"
    if array.dtype.kind == "i" and array.ndim in (1, 2) and array.shape[-1] > _LONGEST_INDICES:
        if array.ndim == 2:
            return f"np.stack([{', '.join(map(to_source, array))}])"
        if regular := _regular_indices(array.tolist()):
            return f'({regular}).astype("{dtype}")'
    return f'np.array({_source_values(_python_values(array))}, "{dtype}")'


def _regular_indices(indices: list[int]) -> str | None:
    """An expression for the indices of full rows or columns, which is what long cases have."""
    counter, period = f"np.arange({len(indices)})", max(indices) + 1
    run, step = indices.count(0), indices[1]
    if period > 0 and indices == [i % period for i in range(len(indices))]:
        return counter if period == len(indices) else f"{counter} % {period}"
    if run and indices == [i // run for i in range(len(indices))]:
        return f"{counter} // {run}"
    if indices == [i * step for i in range(len(indices))]:
        return f"{counter} * {step}"
    return None


def show(number: complex) -> str:
    return repr(number).strip("()")
