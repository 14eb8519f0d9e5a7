"""Judges torchao's quantisers against its own torch references.

    python scripts/experiments/formulas/torchao_quantisers.py AO_CHECKOUT [NAME...]

A Triton kernel runs in the interpreter. A reference that has none stands for its own kernel, which
shows whether opcheck can follow it. Each is also given input that is 3% too large, and must fail.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from opcheck.conformance import UsageError, check, from_formula

FP8, FP4 = torch.float8_e4m3fn, torch.float4_e2m1fn_x2
_BLOCKWISE = "prototype.blockwise_fp8_training.kernels"
_MX, _AFFINE = "prototype.mx_formats.mx_tensor", "quantization.quant_primitives"
Function = Callable[..., Any]


def ao(module: str, name: str) -> Any:
    return getattr(import_module(f"torchao.{module}"), name)


def to_mx(dtype: Any, mode: str, is_swizzled: bool = False) -> Function:
    modes = ao(_MX, "ScaleCalculationMode")
    return lambda x: ao(_MX, "to_mx")(x, dtype, 32, modes[mode], is_swizzled)


def from_mx(dtype: Any) -> Function:
    return lambda codes, scale: ao(_MX, "to_dtype")(codes, scale, dtype, 32, torch.bfloat16)


def nvfp4(x: Tensor, scale: Tensor | None = None) -> Any:
    return ao("prototype.mx_formats.nvfp4_tensor", "nvfp4_quantize")(x, 16, scale)


def affine(mapping: str, low: int, high: int) -> Function:
    def quantised(x: Tensor) -> Any:
        kind, block = ao(_AFFINE, "MappingType")[mapping], (1, 32)
        scale, zero = ao(_AFFINE, "choose_qparams_affine")(x, kind, block, torch.int8, low, high)
        codes = ao(_AFFINE, "quantize_affine")(x, block, scale, zero, torch.int8, low, high)
        return codes, scale, zero

    return quantised


def float8_rows(x: Tensor) -> Any:
    scale = ao(_AFFINE, "_choose_scale_float8")(x, [1, x.shape[1]])
    return ao(_AFFINE, "_quantize_affine_float8")(x, scale), scale


def blockwise(kernel: str, reference: str, *shape: int) -> tuple[Function, Function, Any]:
    formula = ao(_BLOCKWISE, f"torch_blockwise_scale_{reference}")
    launcher = ao(_BLOCKWISE, f"triton_fp8_blockwise_{kernel}")
    return lambda x: launcher(x), lambda x: formula(x), (torch.randn(shape).bfloat16(),)


def problems() -> dict[str, Callable[[], tuple[Function, Function, Any]]]:
    x = torch.randn(8, 128).bfloat16()

    def itself(formula: Function, *example: Tensor) -> tuple[Function, Function, Any]:
        return formula, formula, example or (x,)

    return {
        "triton rows": partial(blockwise, "act_quant_lhs", "act_quant_lhs", 8, 256),
        "triton columns": partial(blockwise, "act_quant_rhs", "act_quant_rhs", 128, 128),
        "triton squares": partial(blockwise, "weight_quant_rhs", "weight_quant", 128, 256),
        "mxfp8 floor": lambda: itself(to_mx(FP8, "FLOOR")),
        "mxfp8 rceil swizzled": lambda: itself(to_mx(FP8, "RCEIL", True)),
        "mxfp8 even": lambda: itself(to_mx(torch.float8_e5m2, "EVEN")),
        "mxfp4": lambda: itself(to_mx(FP4, "FLOOR")),
        "mxfp6": lambda: itself(to_mx("fp6_e2m3", "CEIL")),
        "from mxfp8": lambda: itself(from_mx(FP8), *to_mx(FP8, "FLOOR")(x)[::-1]),
        "from mxfp4": lambda: itself(from_mx(FP4), *to_mx(FP4, "FLOOR")(x)[::-1]),
        "nvfp4": lambda: itself(lambda x: nvfp4(x)),
        "nvfp4 two levels": lambda: itself(nvfp4, x, torch.tensor(4 / 448 / 6)),
        "int8 symmetric": lambda: itself(affine("SYMMETRIC", -128, 127)),
        "int4 asymmetric": lambda: itself(affine("ASYMMETRIC", -8, 7)),
        "float8 rows": lambda: itself(float8_rows),
    }


def planted(kernel: Function, x: Tensor, *rest: Tensor) -> Any:
    if x.element_size() == 1:
        return kernel(x, *rest) * 1.03
    return kernel(x * 1.03, *rest)


def row(kernel: Function, formula: Function, example: Any) -> str:
    spec = from_formula(formula, example, name="formula")
    report = check(spec, kernel, level="quick")
    causes = (f"{c.severity}: {c.witness.id} {c.witness.message[:160]}" for c in report.causes)
    wrong = check(spec, partial(planted, kernel), level="quick", fail_fast=True)
    # A case that the kernel fails as it stands is no catch.
    is_caught = bool({r.id for r in wrong.failures} - {r.id for r in report.failures})
    verdict = "passes" if report.ok else f"fails; {'; '.join(causes)}"
    return f"{verdict} | {report.coverage.free:.2%} free | {'caught' if is_caught else 'MISSED'}"


def main(checkout: str, *names: str) -> None:
    sys.path.insert(0, checkout)
    torch.manual_seed(0)
    for name, make in problems().items():
        if names and name not in names:
            continue
        start = time.monotonic()
        try:
            found = row(*make())
        except UsageError as error:
            found = f"no verdict: {str(error)[:300]}"
        print(f"| {name} | {found} | {time.monotonic() - start:.0f} s |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
