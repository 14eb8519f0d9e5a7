"""The generated kernels of BackendBench's pull request 111, which offers them all as working.

They come with no tests. Each is held to the ATen operator that it is named for, in bfloat16, on a
model-written example that has the arguments of its own signature.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from program import RIGHT, Example, Program, Task

# The operators, their parameters with the example's values, and ATen's arguments if they differ.
# x, y and g are matrices of one shape; p is positive, i and j are integers, m and n boolean.
CALLS = [
    "abs cos erf exp floor gelu hardsigmoid hardswish hardswish_ isinf isnan max mean min neg"
    " reciprocal relu relu_ round sgn sigmoid sigmoid_ silu silu_ sin tanh tril triu: x",
    "log2 rsqrt sqrt: p",
    "any: m",
    "bitwise_not: i",
    "bitwise_and bitwise_xor: i, j",
    "logical_and_: m, n",
    "add div eq ge gt le lt mul ne clamp_min rsub: x, scalar=0.5",
    "fill_: x, value=0.5",
    "pow: p, exponent=2.0",
    "add_ maximum minimum mul_ sub mse_loss: x, y",
    "div_: x, p",
    "elu: x, alpha=1.0",
    "leaky_relu leaky_relu_: x, negative_slope=0.2",
    "clamp: x, min=-0.5, max=1.0",
    "hardtanh hardtanh_: x, min_val=-0.5, max_val=1.0",
    "_softmax _log_softmax: x, dim=1, half_to_float=False",
    "_log_softmax_backward_data: g, x, dim=1, dtype=torch.bfloat16: g, x, dim, g.dtype",
    "gelu_backward hardsigmoid_backward hardswish_backward sigmoid_backward silu_backward"
    " tanh_backward: g, x",
    "hardtanh_backward: g, x, min_val=-0.5, max_val=1.0",
    "leaky_relu_backward: g, x, negative_slope=0.2, self_is_result=False",
    "threshold_backward: g, x, threshold=0.0",
    "mse_loss_backward: g, x, y, reduction=0",
    "addcmul: g, x, y",
    "masked_fill: x, m, value=-2.0",
    "where: m, x, y",
    "mm: x, w",
    "addmm: bias, x, w",
    "bmm: a, b",
    "sum: x, dims=(1,), keepdim=False",
    "std: x, dim=1: x, [dim], correction=1",
    "var_mean: x, dim=(1,): x, dim, correction=0",
]


def tensors() -> dict[str, Any]:
    torch.manual_seed(0)
    shapes = {"w": (48, 32), "bias": (32,), "a": (2, 20, 48), "b": (2, 48, 32)}
    shapes |= dict.fromkeys("xyg", (20, 48))
    found = {name: torch.randn(shape).bfloat16() for name, shape in shapes.items()}
    found |= {name: torch.randint(-99, 99, (20, 48), dtype=torch.int32) for name in "ij"}
    found |= {name: torch.rand(20, 48) < 0.5 for name in "mn"}
    return found | {"p": found["y"].abs() + 0.5}


def loaded(op: str, parameters: str, passed: str) -> tuple[Callable[..., Any], list[Example]]:
    parts = [part.partition("=") for part in parameters.split(", ")]
    plain = ", ".join(name for name, _, _ in parts)
    names: dict[str, Any] = {"torch": torch}
    exec(f"def aten_{op}({plain}): return torch.ops.aten.{op}({passed or plain})", names)
    args = tuple(eval(value or name, {"torch": torch}, tensors()) for name, _, value in parts)
    return names[f"aten_{op}"], [(args, {})]


def programs(folder: Path) -> Iterator[Program | str]:
    rows = [(*row.split(": "), "")[:3] for row in CALLS]
    calls = {op: (parameters, passed) for ops, parameters, passed in rows for op in ops.split()}
    for file in sorted(folder.glob("generated_kernels/*/*.py")):
        op = file.parent.name
        task = Task(op, partial(loaded, op, *calls[op]))
        source = file.read_text()
        # Some replace ATen's operator as they are imported, so that their tests agree with them.
        patches = bool(re.search(r"patch|shim|setattr", source, re.IGNORECASE))
        yield Program(op, task, RIGHT, source, (f"{op}_kernel_impl",), is_named=patches)
