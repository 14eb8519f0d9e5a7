"""PyTorch: tensors on the CPU or a GPU, autograd, and torch.compile."""

from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import torch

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
    outputs_to_cut,
    wrong_type,
)
from opcheck.conformance.backends.conventions import fold_into_triangle
from opcheck.conformance.backends.torch_operators import LIMITS, OPERATORS
from opcheck.conformance.calls import Call, Cell, Obstacle
from opcheck.conformance.dtypes import Array
from opcheck.conformance.layouts import Layout
from opcheck.conformance.sparse import Value


def to_tensor(array: Array, device: str) -> Any:
    array = np.array(array, order="C")
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).to(device)
    return torch.from_numpy(array).to(device)


def to_array(tensor: Any) -> Array:
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    if tensor.dtype == torch.bfloat16:
        return np.array(tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16), order="C")
    return np.array(tensor.numpy(), order="C")


def tensor_source(array: Array, device: str) -> str:
    source = f"torch.from_numpy({literals.to_source(array)})"
    source += ".bfloat16()" if array.dtype.name == "bfloat16" else ""
    return source if device == "cpu" else f'{source}.to("{device}")'


def pullback_of(result: Any, arrays: Sequence[Any], seed: Callable[[Any, Array], Any]) -> Pullback:
    """`seed` makes a tensor of an output's cotangent."""

    def pullback(cotangents: Sequence[Any]) -> Sequence[Any]:
        pairs = [
            (output, seed(output, cotangent))
            for output, cotangent in zip(as_tuple(result), cotangents, strict=True)
            # An empty output depends on nothing, so it need not be attached to the graph.
            if cotangent is not None and (output.requires_grad or output.numel())
        ]
        if not pairs:
            return [torch.zeros_like(array) for array in arrays]
        outputs, seeds = zip(*pairs, strict=True)
        gradients = torch.autograd.grad(outputs, arrays, seeds, allow_unused=True)
        pairs = list(zip(gradients, arrays, strict=True))
        return [torch.zeros_like(array) if g is None else g for g, array in pairs]

    return pullback


def _possible(layout: Layout) -> Layout:
    return "strided" if layout == "reversed" else layout  # torch has no negative strides.


def _compiler(level: str) -> str:
    return "inductor" if level == "deep" else "aot_eager"  # Inductor takes 30 s to start cold.


def _compile(function: Function, params: Any, level: str) -> Function:
    def traced(*arrays: Any) -> Any:
        return function(*arrays, **params), torch.compiler.is_compiling()

    compiled = torch.compile(traced, fullgraph=True, dynamic=False, backend=_compiler(level))

    def run(*arrays: Any) -> Any:
        # All graphs hang on the code of `traced`, so the usual limit would soon be reached.
        with torch._dynamo.config.patch(recompile_limit=10**6, accumulated_recompile_limit=10**6):
            result, was_traced = compiled(*arrays)
        if not was_traced:
            raise RuntimeError("torch.compile fell back to eager (is it disabled?)")
        return result

    return run


class Torch(Backend):
    imports = "import torch"
    all_digits = "torch.set_printoptions(precision=16, sci_mode=True)"
    operators = OPERATORS
    limits = LIMITS
    gradient_conventions = dict.fromkeys(("eigh", "eigvalsh"), fold_into_triangle)

    def version(self) -> str:
        return f"torch {torch.__version__}"

    def environment(self) -> dict[str, str]:
        described = {"torch": str(torch.__version__)}
        if torch.cuda.is_available():
            described |= gpu.environment(torch.cuda.get_device_name())
            described["torch TF32 in matmul"] = str(torch.backends.cuda.matmul.fp32_precision)
            described["torch TF32 in cuDNN"] = str(torch.backends.cudnn.conv.fp32_precision)
        return described

    def static_method(self, level: str) -> str:
        return f"torch.compile with {_compiler(level)}"

    def obstacle(self, cell: Cell) -> Obstacle | None:
        if cell.device == "cuda" and not torch.cuda.is_available():
            built = torch.version.cuda
            reason = gpu.why_no_device() if built else "this torch is built without CUDA"
            return Obstacle("unavailable", reason)
        return None

    def to_framework(self, value: Any, layout: Layout, device: str) -> Any:
        layout = _possible(layout)
        return layouts.view(to_tensor(layouts.buffer(value, layout), device), layout).detach()

    def require_tensor(self, array: Any, device: str) -> None:
        if not isinstance(array, torch.Tensor):
            raise wrong_type(array, "a torch tensor")
        if array.device.type != device:
            raise BadResult(f"on device {array.device.type}, not {device}")

    def to_value(self, array: Any, device: str) -> Value:
        self.require_tensor(array, device)
        if array.layout != torch.strided:
            raise BadResult("sparse, not dense")
        return to_array(array)

    def bind(self, function: Function, call: Call) -> Function:
        if call.cell.mode == "static":
            return _compile(function, dict(call.case.params), call.level)
        return super().bind(function, call)

    def vjp(self, function: Function, arrays: Sequence[Any], call: Call) -> tuple[Any, Pullback]:
        function = cutting_unused(function, call, torch.detach)
        result = self.bind(function, call)(*(array.requires_grad_() for array in arrays))
        return result, pullback_of(result, arrays, lambda _, c: to_tensor(c, call.cell.device))

    def warm_up(self, cell: Cell, level: str) -> None:
        x = torch.ones(2, device=cell.device, requires_grad=cell.check == "grad")
        y = _compile(torch.sin, {}, level)(x) if cell.mode == "static" else x.sin()
        if cell.check == "grad":
            torch.autograd.grad(y, x, torch.ones_like(y))

    def time(self, call: Callable[[], object], device: str) -> float:
        return super().time(call, device) if device == "cpu" else gpu.time(call, torch.cuda.Event)

    def device_failed(self, device: str) -> bool:
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            return True
        return False

    def array_source(self, value: Any, layout: Layout, device: str) -> str:
        layout = _possible(layout)
        return tensor_source(layouts.buffer(value, layout), device) + layouts.view_source(layout)

    def call_source(self, call: Call, cotangents: Sequence[Any]) -> list[str]:
        lines = []
        if call.cell.mode == "static":
            options = f'fullgraph=True, dynamic=False, backend="{_compiler(call.level)}"'
            body = "f(*a, **k)"
            if unused := outputs_to_cut(call):
                body = f"[y.detach() if i in {unused} else y for i, y in enumerate({body})]"
            lines.append(f"f = torch.compile(lambda *a, f=f, **k: {body}, {options})")
        if call.cell.check != "grad":
            return [*lines, f"result = f({arguments_source(call)})"]
        names = ", ".join(call.arguments)
        used = {i: c for i, c in enumerate(cotangents) if c is not None}
        outputs = "result" if len(cotangents) == 1 else ", ".join(f"result[{i}]" for i in used)
        seeds = ", ".join(tensor_source(c, call.cell.device) for c in used.values())
        return [
            *lines,
            *(f"{name}.requires_grad_()" for name in call.arguments),
            f"result = f({arguments_source(call)})",
            f"cotangents = [{seeds}]",
            f"gradients = torch.autograd.grad([{outputs}], [{names}], cotangents)",
        ]


BACKEND = Torch()
