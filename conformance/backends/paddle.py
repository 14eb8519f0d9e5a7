"""PaddlePaddle: dynamic graphs, and static ones through paddle.jit.to_static."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import paddle

from opcheck.conformance import layouts, literals
from opcheck.conformance.backends import gpu
from opcheck.conformance.backends.base import (
    Backend,
    BadResult,
    Function,
    Pullback,
    arguments_source,
    as_tuple,
    cutting_unused,
    graph_key,
    outputs_to_cut,
    wrong_type,
)
from opcheck.conformance.backends.conventions import fold_into_triangle
from opcheck.conformance.backends.paddle_operators import LIMITS, OPERATORS
from opcheck.conformance.calls import Call, Cell, Obstacle
from opcheck.conformance.dtypes import Array
from opcheck.conformance.errors import summarize
from opcheck.conformance.layouts import Layout
from opcheck.conformance.sparse import Value

_PLACES = {"cpu": "cpu", "cuda": "gpu:0"}
_HIGHEST_RANK = 9  # kMaxRank in paddle/common/ddim.h
_graphs: dict[object, Function] = {}


def to_tensor(array: Array, device: str) -> Any:
    array = np.array(array, order="C")
    # Paddle spells bfloat16 as uint16 in NumPy.
    bits = array.view(np.uint16) if array.dtype.name == "bfloat16" else array
    return paddle.to_tensor(bits, place=_PLACES[device])


def to_array(tensor: Any) -> Array:
    array = np.array(tensor.numpy(), order="C")
    return array.view(ml_dtypes.bfloat16) if tensor.dtype == paddle.bfloat16 else array


def tensor_source(array: Array, device: str) -> str:
    source = f'paddle.to_tensor({literals.to_source(array)}, place="{_PLACES[device]}")'
    return source + ('.astype("bfloat16")' if array.dtype.name == "bfloat16" else "")


def _possible(value: Array, layout: Layout) -> Layout:
    if value.size == 0:
        return "contiguous"
    return "strided" if layout == "reversed" else layout  # Paddle copies on a negative step.


def _detached(tensor: Any) -> Any:
    """A static graph has no kernel for `detach` of a complex tensor."""
    copy = paddle.assign(tensor)
    copy.stop_gradient = True
    return copy


def _to_static(function: Function, params: Any) -> Function:
    def traced(arrays: Any) -> Any:
        return function(*arrays, **params), paddle.in_dynamic_mode()

    captured = paddle.jit.to_static(traced, full_graph=True)

    def run(*arrays: Any) -> Any:
        result, was_dynamic = captured(list(arrays))
        if was_dynamic:
            raise RuntimeError("paddle.jit.to_static fell back to eager (is it disabled?)")
        return result

    return run


class Paddle(Backend):
    imports = "import paddle"
    all_digits = "paddle.set_printoptions(precision=16, sci_mode=True)"
    operators = OPERATORS
    limits = LIMITS
    gradient_conventions = dict.fromkeys(("eigh", "eigvalsh"), fold_into_triangle)

    def version(self) -> str:
        return f"paddle {paddle.__version__}"

    def environment(self) -> dict[str, str]:
        described = {"paddle": paddle.__version__}
        if self.obstacle(Cell("cuda", "eager", "forward")) is None:
            described |= gpu.environment(paddle.device.cuda.get_device_name())
        return described

    def static_method(self, level: str) -> str:
        return "paddle.jit.to_static"

    def obstacle(self, cell: Cell) -> Obstacle | None:
        if cell.device == "cuda" and not paddle.is_compiled_with_cuda():
            return Obstacle("unavailable", "this Paddle is built without CUDA")
        if cell.device == "cuda" and not paddle.device.cuda.device_count():
            return Obstacle("unavailable", gpu.why_no_device())
        return None

    def declines(self, call: Call) -> str | None:
        if any(value.ndim > _HIGHEST_RANK for value in call.case.arrays):
            return f"Paddle has no ranks above {_HIGHEST_RANK}"
        return None

    def to_framework(self, value: Any, layout: Layout, device: str) -> Any:
        layout = _possible(value, layout)
        paddle.set_device(_PLACES[device])
        return layouts.view(to_tensor(layouts.buffer(value, layout), device), layout)

    def require_tensor(self, array: Any, device: str) -> None:
        if not isinstance(array, paddle.Tensor):
            raise wrong_type(array, "a Paddle tensor")
        if device == "cpu" and array.place.is_gpu_place():
            raise BadResult("on device cuda, not cpu")
        if device == "cuda" and array.place.is_cpu_place():
            raise BadResult("on device cpu, not cuda")

    def to_value(self, array: Any, device: str) -> Value:
        self.require_tensor(array, device)
        if array.is_sparse():
            raise BadResult("sparse, not dense")
        return to_array(array)

    def bind(self, function: Function, call: Call) -> Function:
        if call.cell.mode != "static":
            return super().bind(function, call)
        key = graph_key(function, call)
        if key not in _graphs:
            _graphs[key] = _to_static(function, dict(call.case.params))
        return _graphs[key]

    def vjp(self, function: Function, arrays: Sequence[Any], call: Call) -> tuple[Any, Pullback]:
        for array in arrays:
            array.stop_gradient = False
        result = self.bind(cutting_unused(function, call, _detached), call)(*arrays)

        def pullback(cotangents: Sequence[Any]) -> Sequence[Any]:
            pairs = [
                (output, to_tensor(cotangent, call.cell.device))
                for output, cotangent in zip(as_tuple(result), cotangents, strict=True)
                if cotangent is not None and not (output.stop_gradient and output.size == 0)
            ]
            gradients = [None] * len(arrays)
            if pairs:
                outputs, seeds = map(list, zip(*pairs, strict=True))
                gradients = paddle.grad(outputs, list(arrays), seeds, allow_unused=True)
            return [
                to_tensor(np.zeros_like(value), call.cell.device) if gradient is None else gradient
                for gradient, value in zip(gradients, call.case.arrays, strict=True)
            ]

        return result, pullback

    def warm_up(self, cell: Cell, level: str) -> None:
        x = self.to_framework(np.ones(2), "contiguous", cell.device)
        if cell.mode == "static":
            _to_static(paddle.sin, {})(x)

    def is_missing_feature(self, error: BaseException) -> bool:
        no_kernel = re.search(r"[Tt]he kernel.* is not registered", str(error))
        return bool(no_kernel) or super().is_missing_feature(error)

    def explain(self, error: BaseException) -> str:
        text = str(error)
        # A static graph's error opens with a Python stack, and ends with what went wrong.
        if found := re.findall(r"^\s*(\w+Error: .+)$", text, re.MULTILINE):
            return str(found[-1])[:300]
        return re.sub(r" \[Hint: .*| \(at /.*", "", summarize(error))

    def time(self, call: Callable[[], object], device: str) -> float:
        return (
            super().time(call, device) if device == "cpu" else gpu.time(call, paddle.device.Event)
        )

    def device_failed(self, device: str) -> bool:
        try:
            paddle.device.synchronize()
        except (OSError, RuntimeError):
            return True
        return False

    def array_source(self, value: Any, layout: Layout, device: str) -> str:
        layout = _possible(value, layout)
        return tensor_source(layouts.buffer(value, layout), device) + layouts.view_source(layout)

    def call_source(self, call: Call, cotangents: Sequence[Any]) -> list[str]:
        names = ", ".join(call.arguments)
        lines = [f"result = f({arguments_source(call)})"]
        if call.cell.mode == "static":
            body = [f"return f({arguments_source(call)})"]
            if unused := outputs_to_cut(call):
                body = [f"ys = list(f({arguments_source(call)}))"]
                for i in unused:
                    body += [f"ys[{i}] = paddle.assign(ys[{i}])", f"ys[{i}].stop_gradient = True"]
                body.append("return ys")
            lines = [
                f"def g({names}):",
                *(f"    {line}" for line in body),
                f"result = paddle.jit.to_static(g, full_graph=True)({names})",
            ]
        if call.cell.check != "grad":
            return lines
        used = {i: c for i, c in enumerate(cotangents) if c is not None}
        outputs = "result" if len(cotangents) == 1 else ", ".join(f"result[{i}]" for i in used)
        seeds = ", ".join(tensor_source(c, call.cell.device) for c in used.values())
        return [
            *(f"{name}.stop_gradient = False" for name in call.arguments),
            *lines,
            f"cotangents = [{seeds}]",
            f"gradients = paddle.grad([{outputs}], [{names}], cotangents, allow_unused=True)",
        ]


BACKEND = Paddle()
