"""bfloat16 and float8. The interpreter keeps them as bits, and would add those as integers.

Casts are those of Triton's backends: `cvt.rn.satfinite` for NVIDIA's float8, and AMD's software
conversion for the fnuz forms.
"""

from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from opcheck.conformance.model import Notice
from opcheck.conformance.toolchains import observation
from opcheck.conformance.toolchains.triton.language.semantics import block, lacks

_STORED = {
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "fp8e4nv": np.dtype(ml_dtypes.float8_e4m3fn),
    "fp8e5": np.dtype(ml_dtypes.float8_e5m2),
    "fp8e4b8": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "fp8e5b16": np.dtype(ml_dtypes.float8_e5m2fnuz),
}
_BITS = {dtype: np.dtype(f"uint{8 * dtype.itemsize}") for dtype in _STORED.values()}
_FNUZ = ("fp8e4b8", "fp8e5b16")


def _saturated(values: Any, dtype: Any, *, truncates: bool) -> Any:
    """Rounded, with the largest finite number for any that lies beyond it."""
    stored = interpreter._get_np_dtype(dtype)
    wide = values.astype(np.float64 if values.itemsize == 8 else np.float32)
    sizes = np.minimum(np.abs(wide), float(ml_dtypes.finfo(stored).max))
    rounded = sizes.astype(stored)
    if truncates:
        codes = rounded.view(f"uint{8 * stored.itemsize}")
        rounded = (codes - (rounded.astype(wide.dtype) > sizes)).view(stored)
    result = np.copysign(rounded.astype(wide.dtype), wide)
    if dtype.name in _FNUZ:
        result = np.where(np.isinf(wide), np.nan, result)
    elif truncates and dtype.name != "fp8e4nv":  # Dropping bits leaves an infinity as it is.
        result = np.where(np.isinf(wide), wide, result)
    return block(result, dtype)


def _note_if_refused(source: Any, target: Any, *, truncates: bool) -> None:
    if truncates:
        is_known = not target.is_fp8() or (source.is_fp32() and target.is_fp8e5())
    else:
        widths = {source.primitive_bitwidth, target.primitive_bitwidth}
        is_known = widths not in ({8}, {8, 64})
    if not is_known:
        cast = f"casts {source} to {target}{' towards zero' * truncates}"
        seen = observation.current()
        notice = Notice(f"it {cast}, which Triton's compiler for NVIDIA's GPUs refuses")
        seen.notices = tuple(dict.fromkeys((*seen.notices, notice)))


def _cast(self: Any, source: Any, dtype: Any, rounding: Any = None) -> Any:
    before, after = source.dtype.scalar, dtype.scalar
    truncates = rounding == interpreter._ir.ROUNDING_MODE.RTZ
    if before.is_fp8() or after.is_fp8():
        if before.is_fp8e4b15() or after.is_fp8e4b15():
            lacks("float8e4b15")()
        _note_if_refused(before, after, truncates=truncates)
    if truncates or after.is_fp8():
        return _saturated(source.data, after, truncates=truncates)
    return block(source.data.astype(np.float32) if before.is_fp8() else source.data, after)


def _refuse_float8_arithmetic() -> None:
    def refusing(operate: Any) -> Any:
        def checked(self: Any, a: Any, b: Any) -> Any:
            if a.data.itemsize == 1:
                raise TypeError(f"Triton's compiler has no arithmetic on {a.dtype}: cast it first")
            return operate(self, a, b)

        return checked

    builder = interpreter.InterpreterBuilder
    for name in ("create_fadd", "create_fsub", "create_fmul", "create_fdiv"):
        setattr(builder, name, refusing(getattr(builder, name)))


def _hold_as_numbers() -> None:
    stored, known = interpreter._get_np_dtype, dict(_STORED)

    def numpy_dtype(dtype: Any) -> Any:
        scalar = dtype.scalar
        name = "pointer" if scalar.is_ptr() else scalar.name
        if name not in known:
            known[name] = stored(scalar)
        return known[name]

    def as_bits(x: Any) -> Any:
        return x.view(_BITS[x.dtype]) if x.dtype in _BITS else x

    def load(pointers: Any, mask: Any, other: Any, dtype: Any) -> Any:
        return native.load(pointers, mask, as_bits(other), _BITS.get(dtype, dtype)).view(dtype)

    def store(pointers: Any, values: Any, mask: Any) -> Any:
        return native.store(pointers, as_bits(values), mask)

    def update(operation: Any, pointers: Any, values: Any, *rest: Any) -> Any:
        if values.dtype in _BITS:
            lacks(f"atomics on {values.dtype}")()
        return native.atomic_rmw(operation, pointers, values, *rest)

    # Its compiled half knows only NumPy's own dtypes.
    native = interpreter._interpreter
    replaced = {"load": load, "store": store, "atomic_rmw": update}
    interpreter._interpreter = SimpleNamespace(**vars(native) | replaced)
    interpreter._get_np_dtype = numpy_dtype


def mend_language() -> None:
    """After the interpreter has put its own methods on `tl`, which lack fnuz before 3.8."""
    to_ir = tl.dtype.to_ir
    tl.dtype.to_ir = lambda self, builder: self if self.name in _FNUZ else to_ir(self, builder)


def install() -> None:
    _hold_as_numbers()
    _refuse_float8_arithmetic()
    builder = interpreter.InterpreterBuilder
    builder.cast_impl = builder.create_fp_to_fp = _cast
