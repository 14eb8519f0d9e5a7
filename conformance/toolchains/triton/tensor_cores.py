"""`tl.dot` as an NVIDIA GPU takes it. The interpreter's own is exact, and takes any shape."""

import dataclasses
from typing import Any

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.backends.nvidia import compiler
from triton.runtime import interpreter

from opcheck.conformance.toolchains.triton import stand_in_gpu
from opcheck.conformance.toolchains.triton.semantics import block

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


def install() -> None:
    builder = interpreter.interpreter_builder
    dot = builder.create_dot

    def factor(x: Any, precision: Any) -> Any:
        if x.dtype.scalar.is_fp32() and precision.name in _NARROWINGS:
            return block(_NARROWINGS[precision.name](x.data), tl.float32)
        return block(x.data, tl.float32) if x.dtype.scalar.is_bf16() else x

    def on_tensor_cores(a: Any, b: Any, total: Any, precision: Any, *rest: Any) -> Any:
        return dot(factor(a, precision), factor(b, precision), total, precision, *rest)

    builder.create_dot = on_tensor_cores
    builder.codegen_fns["min_dot_size"] = compiler.min_dot_size(stand_in_gpu.target())
    precisions = compiler.CUDAOptions.allowed_dot_input_precisions
    builder.options = dataclasses.replace(builder.options, allowed_dot_input_precisions=precisions)
