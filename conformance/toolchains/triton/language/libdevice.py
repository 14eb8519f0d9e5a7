"""The GPU's library of mathematical functions, which the interpreter lacks.

Each is computed in float64 and rounded once, so the `fast_` ones are more accurate than on a GPU.
"""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter

from opcheck.conformance.toolchains.triton.language.semantics import block, lacks


def _special(name: str) -> Callable[..., Any]:
    def function(*values: Any) -> Any:
        from scipy import special

        return getattr(special, name)(*values)

    return function


_AS_IN_NUMPY = """abs acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh exp exp2
    expm1 floor fmod hypot isinf isnan log log10 log1p log2 pow rint signbit sin sinh sqrt tan tanh
    trunc"""
_AS_IN_SCIPY = "erf erfc erfcinv erfcx erfinv exp10 j0 j1 y0 y1"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    **{name: _special(name) for name in _AS_IN_SCIPY.split()},
    "cyl_bessel_i0": _special("i0"),
    "cyl_bessel_i1": _special("i1"),
    "lgamma": _special("gammaln"),
    "tgamma": _special("gamma"),
    "normcdf": _special("ndtr"),
    "normcdfinv": _special("ndtri"),
    "finitef": np.isfinite,
    "isfinited": np.isfinite,
    "nearbyint": np.rint,
    "llrint": np.rint,
    "add_rn": np.add,
    "sub_rn": np.subtract,
    "mul_rn": np.multiply,
    "div_rn": np.divide,
    "fast_dividef": np.divide,
    "rcp_rn": np.reciprocal,
    "sqrt_rn": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rsqrt_rn": lambda x: 1 / np.sqrt(x),
    "round": lambda x: np.trunc(x) + np.trunc(2 * np.modf(x)[0]),  # Halves go away from zero.
    "saturatef": lambda x: np.fmin(np.fmax(x, 0), 1),
    "ldexp": lambda x, n: np.ldexp(x, n.astype(np.int64)),
}
_FUNCTIONS |= {
    f"fast_{name}f": _FUNCTIONS[name]
    for name in ("sin", "cos", "tan", "tanh", "exp", "exp10", "log", "log2", "log10", "pow")
}
_RESULT_DTYPES = {
    **dict.fromkeys(("isnan", "isinf", "finitef", "isfinited"), tl.int1),
    "signbit": tl.int32,
    "llrint": tl.int64,
}

_replaced: dict[object, Callable[..., Any]] = {}


def _elementwise(name: str) -> Callable[..., Any]:
    def function(*arguments: Any, _semantic: Any = None) -> Any:
        blocks = [interpreter.interpreter_semantic.to_tensor(x) for x in arguments]
        dtype = blocks[0].dtype
        if dtype.primitive_bitwidth < 32:
            raise TypeError(f"libdevice's {name} takes float32 or float64, not {dtype}")
        values = _FUNCTIONS[name](*(x.handle.data.astype(np.float64) for x in blocks))
        dtype = _RESULT_DTYPES.get(name, dtype)
        is_scalar = not any(x.type.is_block() for x in blocks)
        form = dtype if is_scalar else tl.block_type(dtype, list(values.shape))
        return tl.tensor(block(values, dtype), form)

    return function


def _fma(*arguments: Any) -> Any:
    return tl.fma(*arguments)  # Looked up late, since the first launch replaces it.


def install() -> None:
    vendors = (getattr(tl.extra, vendor, None) for vendor in ("cuda", "hip"))
    for module in (libdevice, *(vendor.libdevice for vendor in vendors if vendor)):
        for name, real in inspect.getmembers(module, inspect.isfunction):
            found = _elementwise(name) if name in _FUNCTIONS else lacks(f"libdevice.{name}")
            _replaced[real] = _fma if name in ("fma", "fma_rn") else found
            setattr(module, name, _replaced[real])


@cache
def rebind(kernel: Any) -> None:
    """For a kernel whose module took them by name before they were replaced."""
    names = kernel.__globals__
    for name in filter(lambda name: inspect.isfunction(names.get(name)), kernel.__code__.co_names):
        names[name] = _replaced.get(names[name], names[name])
