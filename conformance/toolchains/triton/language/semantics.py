"""Where the interpreter differs from the compiler."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NoReturn

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.jit import _normalize_ty

from opcheck.conformance.toolchains import observation
from opcheck.conformance.toolchains.triton import INTERPRETER


def lacks(feature: str) -> Callable[..., NoReturn]:
    return lambda *_, **__: observation.current().give_up(f"{INTERPRETER} has no {feature}")


def block(values: Any, dtype: Any) -> Any:
    """NumPy's values as a kernel's. A scalar is an array of one entry."""
    return interpreter.TensorHandle(
        np.asarray(values).astype(interpreter._get_np_dtype(dtype)), dtype
    )


@cache
def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function)


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return signature_of(function).parameters


def defaults_of(function: Callable[..., Any]) -> dict[str, Any]:
    return {n: p.default for n, p in _parameters(function).items() if p.default is not p.empty}


def constants_of(function: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: given.get(name, parameter.default)
        for name, parameter in _parameters(function).items()
        if "constexpr" in _normalize_ty(parameter.annotation)
    }


def with_typed_floats(function: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The compiler passes a Python float as a float32, which widens a 16-bit block beside it."""
    typed = dict(given)
    for name, parameter in _parameters(function).items():
        if isinstance(given.get(name), float):
            declared = _normalize_ty(parameter.annotation)
            if "constexpr" not in declared:
                dtype = tl.float64 if declared == "fp64" else tl.float32
                typed[name] = tl.tensor(block([given[name]], dtype), dtype)
    return typed


def _reduce_as_the_gpu_does() -> None:
    """A GPU adds a block as a tree, and NumPy does so only along its last axis."""

    def total(self: Any, x: Any) -> Any:
        values = x.handle.data
        if self.axis is None or not x.dtype.is_floating():
            return self.to_tensor(np.sum(values, self.axis, keepdims=self.keep_dims), x.dtype)
        while values.shape[self.axis] > 1:  # A block's lengths are powers of two.
            half = values.shape[self.axis] // 2
            before = (slice(None),) * (self.axis % values.ndim)
            values = values[(*before, slice(half))] + values[(*before, slice(half, None))]
        return self.to_tensor(values if self.keep_dims else values.squeeze(self.axis), x.dtype)

    def extreme(self: Any, x: Any, val_reduce_op: Any, idx_reduce_op: Any = None) -> Any:
        """A NaN loses. NumPy raises on a row of them, though a mask may drop that row."""
        values, axis = x.handle.data, self.axis
        best_of = np.fmax if val_reduce_op in (np.max, np.nanmax) else np.fmin
        best = best_of.reduce(values, axis, keepdims=True)
        found = self.to_tensor(best if self.keep_dims else best.squeeze(axis), x.dtype)
        if idx_reduce_op is None:
            return found
        first = np.argmax(values == best, axis, keepdims=self.keep_dims)
        return found, self.to_tensor(first, tl.int32)

    interpreter.ReduceOps.sum, interpreter.ReduceOps.min_max = total, extreme


class CompileTimeAssertionFailure(AssertionError):
    """Named as the compiler's, for which an autotuner passes over a config."""


def _static_assert(cond: Any, msg: str = "") -> None:
    if not cond:
        raise CompileTimeAssertionFailure(msg)


def mend_language() -> None:
    """After the interpreter has put its own functions in `tl`."""
    tl.static_assert = tl.core.static_assert = _static_assert


def _missing(builder: Any, name: str) -> Any:
    if name.startswith("create_"):
        return lacks(name.removeprefix("create_"))
    raise AttributeError(name)


def install() -> None:
    builder = interpreter.interpreter_builder
    type(builder).__getattr__ = _missing
    builder.create_inline_asm = lacks("inline assembly")
    builder.create_extern_elementwise = lacks("external functions")
    splat = builder.create_splat
    # A comparison's result is labelled with its operands' dtype, which a splat would convert it to.
    builder.create_splat = lambda form, x: splat(
        form, block(x.data, tl.int1) if x.data.dtype == np.bool_ else x
    )
    _reduce_as_the_gpu_does()
