"""Mends what the interpreters before 3.9 get wrong, so that a verdict is the same on each."""

from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from opcheck.conformance.toolchains.triton.language.semantics import block

RELEASES = ("3.6", "3.7", "3.8")
_Builder = interpreter.InterpreterBuilder


def _masks_as_blocks(materialize: Callable[..., Any]) -> Callable[..., Any]:
    def mended(*args: Any) -> Any:
        pointers, mask = materialize(*args)
        return pointers, block(mask, tl.int1)

    return mended


def _unsigned(x: Any) -> Any:
    return x.view(f"uint{8 * x.itemsize}")


def _high_half(self: Any, a: Any, b: Any) -> Any:
    x, y = _unsigned(a.data), _unsigned(b.data)
    high = (x.astype(object) * y.astype(object)) >> (8 * x.itemsize)
    return block(high.astype(x.dtype), a.dtype.scalar)


def _fused(self: Any, a: Any, b: Any, c: Any) -> Any:
    wide = np.longdouble if c.data.itemsize == 8 else np.float64
    return block(a.data.astype(wide) * b.data.astype(wide) + c.data.astype(wide), c.dtype.scalar)


def _mend_arithmetic() -> None:
    binary, shift, histogram = _Builder.binary_op, _Builder.create_ashr, _Builder.create_histogram

    def with_one_bit_integers(self: Any, a: Any, b: Any, operation: Any) -> Any:
        if a.data.dtype == b.data.dtype == np.bool_:
            return block(operation(a.data.view(np.int8), b.data.view(np.int8)) & 1, tl.int1)
        return binary(self, a, b, operation)

    def clamp(self: Any, x: Any, low: Any, high: Any, propagates: Any) -> Any:
        keeps = propagates != interpreter._ir.PROPAGATE_NAN.NONE
        above, below = (np.maximum, np.minimum) if keeps else (np.fmax, np.fmin)
        return block(below(above(x.data, low.data), high.data), x.dtype.scalar)

    def histogram_of_bins(self: Any, x: Any, bins: int, mask: Any) -> Any:
        counted = (x.data < bins) & (True if mask is None else mask.data)
        return histogram(self, block(x.data, tl.int32), bins, block(counted, tl.int1))

    _Builder.binary_op, _Builder.create_clampf = with_one_bit_integers, clamp
    _Builder.create_histogram = histogram_of_bins
    _Builder.create_umulhi, _Builder.create_fma = _high_half, _fused
    _Builder.create_minnumf = lambda self, a, b: self.binary_op(a, b, np.fmin)
    _Builder.create_maxnumf = lambda self, a, b: self.binary_op(a, b, np.fmax)
    _Builder.create_ashr = lambda self, a, b: shift(self, a.clone(), b.clone())  # It recasts both.
    _Builder.get_bf16 = lambda self, value: block(np.array([value], np.float32), tl.bfloat16)
    _Builder.get_all_ones_value = lambda self, dtype: block([-1], dtype.scalar)


def _mend_arguments() -> None:
    convert = interpreter._implicit_cvt

    def with_bools(value: Any) -> Any:
        if isinstance(value, bool):
            return tl.tensor(block([value], tl.int1), tl.int1)
        return convert(value)

    interpreter._implicit_cvt = with_bools


def mend_language() -> None:
    """After the interpreter has put its own methods on `tl`."""
    tl.tensor.__index__ = lambda self: int(self.handle.data.item())  # NumPy 2.4 wants rank 0.
    tl.condition.__bool__ = lambda self: bool(self.condition)


def install() -> None:
    for name in ("TensorDescHandle", "BlockPointerHandle"):
        if handle := getattr(interpreter, name, None):
            handle.materialize_pointers = _masks_as_blocks(handle.materialize_pointers)
    _mend_arithmetic()
    _mend_arguments()
