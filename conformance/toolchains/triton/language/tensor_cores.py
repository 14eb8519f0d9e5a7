"""`tl.dot` and `tl.dot_scaled` as an NVIDIA GPU takes them.

The interpreter's own `dot` is exact, and takes any shape.
"""

import dataclasses
from typing import Any

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.backends.nvidia import compiler
from triton.runtime import interpreter

from opcheck.conformance.toolchains.triton import across_batches, stand_in_gpu
from opcheck.conformance.toolchains.triton.language.semantics import block

_TF32_BITS = np.uint32(0xFFFFE000)


def _as_tf32(values: Any) -> Any:
    """Triton does not round: the tensor core ignores a float32's last 13 bits."""
    cut = (values.view(np.uint32) & _TF32_BITS).view(np.float32)
    return np.where(np.isnan(values), values, cut)


def _as_two_bfloat16(values: Any) -> Any:
    high = values.astype(ml_dtypes.bfloat16).astype(np.float32)
    low = (values - high).astype(ml_dtypes.bfloat16).astype(np.float32)
    return np.where(np.isfinite(high), high + low, high)


# "tf32x3" and "bf16x6" keep about all of a float32.
_NARROWINGS = {"TF32": _as_tf32, "BF16x3": _as_two_bfloat16}


_E2M1 = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float64)


def _scaled(values: Any, scales: Any, form: Any, *, is_packed_along_k: bool) -> Any:
    """A factor whose last axis is the one that is summed over, and each group of it has a scale."""
    if form.name == "E2M1":
        axis = values.ndim - (1 if is_packed_along_k else 2)
        codes = np.stack([values & 15, values >> 4], axis + 1)
        values = _E2M1[codes.reshape(*values.shape[:axis], -1, *values.shape[axis + 1 :])]
    if scales is None:
        return values.astype(np.float64)
    is_e8m0 = scales.dtype.scalar.is_int()
    factors = scales.data.view(ml_dtypes.float8_e8m0fnu) if is_e8m0 else scales.data
    group = values.shape[-1] // factors.shape[-1]
    return values.astype(np.float64) * np.repeat(factors.astype(np.float64), group, -1)


def _dot_scaled(
    a: Any,
    a_scales: Any,
    a_form: Any,
    b: Any,
    b_scales: Any,
    b_form: Any,
    fast_math: bool,
    a_k_pack: Any,
    b_k_pack: Any,
    total: Any,
) -> Any:
    """In float64, where a large scale on one side and a small one on the other do not overflow."""
    left = _scaled(a.data, a_scales, a_form, is_packed_along_k=bool(a_k_pack))
    right = _scaled(b.data.mT, b_scales, b_form, is_packed_along_k=bool(b_k_pack))
    return block(across_batches.product(left, right.mT) + total.data, tl.float32)


class _Format(str):
    """Before 3.8 a format must be the compiler's constant, where the interpreter has a string."""

    @property
    def value(self) -> str:
        return str(self)


def _take_formats_as_strings() -> None:
    dot_scaled = interpreter.TritonSemantic.dot_scaled

    def with_formats(*args: Any) -> Any:
        return dot_scaled(*(_Format(x) if isinstance(x, str) else x for x in args))

    interpreter.TritonSemantic.dot_scaled = with_formats


def install() -> None:
    builder = interpreter.interpreter_builder
    dot = builder.create_dot

    def factor(x: Any, precision: Any) -> Any:
        if x.dtype.scalar.is_fp32() and precision.name in _NARROWINGS:
            return block(_NARROWINGS[precision.name](x.data), tl.float32)
        is_narrow = x.dtype.scalar.is_bf16() or x.dtype.scalar.is_fp8()
        return block(x.data, tl.float32) if is_narrow else x

    def on_tensor_cores(a: Any, b: Any, total: Any, precision: Any, *rest: Any) -> Any:
        a, b = factor(a, precision), factor(b, precision)
        if not (across_batches.is_on() and a.dtype.scalar.is_floating()):
            return dot(a, b, total, precision, *rest)
        left, right = (x.data.astype(np.result_type(total.data, np.float32)) for x in (a, b))
        sums = across_batches.product(left, right).astype(total.data.dtype)
        return block(sums + total.data, total.dtype.scalar)

    builder.create_dot, builder.create_dot_scaled = on_tensor_cores, _dot_scaled
    _take_formats_as_strings()
    builder.codegen_fns["min_dot_size"] = compiler.min_dot_size(stand_in_gpu.target())
    precisions = compiler.CUDAOptions.allowed_dot_input_precisions
    builder.options = dataclasses.replace(builder.options, allowed_dot_input_precisions=precisions)
