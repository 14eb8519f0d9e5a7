"""PaddlePaddle: dynamic graphs, and static ones through paddle.jit.to_static."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import paddle

from opcheck.conformance.backends import gpu
from opcheck.conformance.backends.base import Backend, Pullback, as_tuple, footprint_at, wrong_type
from opcheck.conformance.backends.conventions import fold_into_triangle
from opcheck.conformance.backends.graphs import (
    NO_SECOND_DERIVATIVE,
    cutting_unused,
    graph_key,
    outputs_to_cut,
    with_writable,
)
from opcheck.conformance.backends.paddle.operators import LIMITS, OPERATORS
from opcheck.conformance.backends.quoting import Function, arguments_source, directions_source
from opcheck.conformance.backends.settings import Setting
from opcheck.conformance.model import (
    FLOAT8S,
    BadResult,
    Call,
    Cell,
    Layout,
    Skip,
    message_of,
    summarize,
)
from opcheck.conformance.model.arrays import layouts, literals
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.sparse import Value

_GLOBAL_STATE = {
    "grad mode": Setting(paddle.is_grad_enabled, paddle.set_grad_enabled),
    "the default dtype": Setting(paddle.get_default_dtype, paddle.set_default_dtype),
}
_PLACES = {"cpu": "cpu", "cuda": "gpu:0"}
_HIGHEST_RANK = 9  # kMaxRank in paddle/common/ddim.h
_TF32_FLAGS = ("FLAGS_cublas_allow_tf32", "FLAGS_cudnn_allow_tf32")
_graphs: dict[object, Function] = {}

SURVIVES_FORK = not paddle.is_compiled_with_cuda()
"""A GPU build starts CUDA as it is imported, and a forked child cannot use that."""

# By default Paddle runs the CPU's kernel where the GPU has none, and copies the result back.
_NO_FALLBACK = {"FLAGS_enable_api_kernel_fallback": False}


def to_tensor(array: Array, device: str) -> Any:
    array = np.array(array, order="C")
    # Paddle spells bfloat16 as uint16 in NumPy.
    bits = array.view(np.uint16) if array.dtype.name == "bfloat16" else array
    return paddle.to_tensor(bits, place=_PLACES[device])


def to_array(tensor: Any) -> Array:
    array = np.array(tensor.numpy(), order="C")
    array = array.view(ml_dtypes.bfloat16) if tensor.dtype == paddle.bfloat16 else array
    if not tensor.is_selected_rows():
        return array
    # A sparse gradient lists some rows, and one that it lists twice is their sum.
    whole = np.zeros((tensor.get_selected_rows().height(), *array.shape[1:]))
    np.add.at(whole, tensor.rows(), array.astype(whole.dtype))
    return whole.astype(array.dtype)


def tensor_source(array: Array, device: str) -> str:
    source = f'paddle.to_tensor({literals.to_source(array)}, place="{_PLACES[device]}")'
    return source + ('.astype("bfloat16")' if array.dtype.name == "bfloat16" else "")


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


class _PaddleGpu(gpu.Gpu):
    # The variable also reaches the backward passes, which are reported to ignore the flags.
    full_precision = (
        'import os; os.environ["NVIDIA_TF32_OVERRIDE"] = "0"\n'
        f"paddle.set_flags({dict.fromkeys(_TF32_FLAGS, False)})"
    )

    def has_failed(self) -> bool:
        try:
            paddle.device.synchronize()
        except (OSError, RuntimeError):
            return True
        return False


class Paddle(Backend):
    imports = "import paddle"
    all_digits = "paddle.set_printoptions(precision=16, sci_mode=True)"
    gpu = _PaddleGpu()
    operators = OPERATORS
    limits = LIMITS
    blank_source = "paddle.empty([{}], x.dtype)"
    static_refusals = r"TypeError: The data type of|(?i:only support.*(dynamic graph|dygraph))"
    has_strides = True
    global_state = _GLOBAL_STATE
    gradient_conventions = dict.fromkeys(("eigh", "eigvalsh"), fold_into_triangle)

    @contextmanager
    def settings(self) -> Iterator[None]:
        flags, device = paddle.get_flags(list(_NO_FALLBACK)), paddle.get_device()
        paddle.set_flags(_NO_FALLBACK)
        paddle.disable_signal_handler()  # It would spend 0.2 s on a stack trace for each crash.
        try:
            with paddle.enable_grad():
                yield
        finally:
            paddle.set_flags(flags)
            paddle.set_device(device)

    def version(self) -> str:
        return f"paddle {paddle.__version__}"

    def environment(self) -> dict[str, str]:
        described = {"paddle": paddle.__version__}
        if self.skip(Cell("cuda", "eager", "forward")) is None:
            described |= gpu.environment(paddle.device.cuda.get_device_name())
            for flag in _TF32_FLAGS:
                with contextlib.suppress(ValueError):  # Not every build has them.
                    described[f"paddle {flag}"] = str(paddle.get_flags(flag)[flag])
        return described

    def static_method(self, level: str) -> str:
        return "paddle.jit.to_static"

    def skip(self, cell: Cell) -> Skip | None:
        if cell.device == "cuda" and not paddle.is_compiled_with_cuda():
            return Skip("unavailable", "this Paddle is built without CUDA")
        if cell.device == "cuda" and not paddle.device.cuda.device_count():
            return Skip("unavailable", gpu.why_no_device())
        return None

    def declines(self, call: Call) -> str | None:
        if any(value.ndim > _HIGHEST_RANK for value in call.case.arrays):
            return f"Paddle has no ranks above {_HIGHEST_RANK}"
        dtypes = {x.dtype.name for x in call.case.arrays} | {y.dtype for y in call.outputs}
        if not dtypes.isdisjoint(FLOAT8S):
            return "opcheck does not carry float8 to or from Paddle"
        return None

    def to_framework(self, value: Any, layout: Layout, device: str) -> Any:
        paddle.set_device(_PLACES[device])
        layout = layout if value.size else "contiguous"
        return self.laid_out(value, layout, device, partial(to_tensor, device=device))

    def possible(self, layout: Layout) -> Layout:
        return "strided" if layout == "reversed" else layout  # Paddle copies on a negative step.

    def view_of(self, placement: layouts.Placement, device: str) -> tuple[Any, Callable[[], Array]]:
        paddle.set_device(_PLACES[device])
        size = placement.dtype.itemsize
        # Paddle copies the buffer, so what lies before its storage is not ours.
        front, storage = np.split(placement.memory, [placement.start * size])
        whole = to_tensor(storage.view(placement.dtype), device)
        tensor = paddle.as_strided(
            whole, list(placement.shape), list(placement.strides), placement.offset * size
        )
        return tensor, lambda: np.concatenate([front, to_array(whole).view(np.uint8)])

    def alias(self, array: Any) -> Any:
        return array.detach()

    def footprint(self, array: Any) -> Array | None:
        if not (array.is_dense() and array.size):
            return None
        return footprint_at(array.data_ptr(), array.shape, array.strides, array.element_size())

    def refill(self, array: Any, value: Array, device: str) -> None:
        paddle.assign(to_tensor(value, device), array)

    def tile(self, array: Any, copies: Sequence[int]) -> Any:
        return paddle.tile(array, list(copies))

    def promoted(self, arrays: Sequence[Any]) -> str:
        return str(sum(arrays[1:], arrays[0]).dtype).removeprefix("paddle.")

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
        leaves = call.of_differentiated(arrays)
        for array in leaves:
            array.stop_gradient = False
        arrays = with_writable(arrays, call, paddle.clone)
        result = self.bind(cutting_unused(function, call, _detached), call)(*arrays)
        is_second = call.cell.check == "grad2"
        keeps_graph = is_second or call.backward_passes > 1

        def again(gradients: Sequence[Any], directions: Sequence[Array]) -> Any:
            pairs = zip(gradients, directions, strict=True)
            seeded = [(g, d) for g, d in pairs if g is not None and not g.stop_gradient]
            if not seeded and not call.needs_backward:
                raise NotImplementedError(NO_SECOND_DERIVATIVE)
            outputs, seeds = (
                [g for g, _ in seeded],
                [to_tensor(d, call.cell.device) for _, d in seeded],
            )
            return (
                paddle.grad(outputs, leaves, seeds, allow_unused=True)
                if seeded
                else [None] * len(leaves)
            )

        def pullback(given: Sequence[Any]) -> Sequence[Any]:
            cotangents, directions = given[: len(call.outputs)], given[len(call.outputs) :]
            pairs = [
                (output, to_tensor(c, call.cell.device) if isinstance(c, np.ndarray) else c)
                for output, c in zip(as_tuple(result), cotangents, strict=True)
                if c is not None and not (output.stop_gradient and output.size == 0)
            ]
            gradients = [None] * len(leaves)
            if pairs:
                outputs, seeds = map(list, zip(*pairs, strict=True))
                gradients = paddle.grad(
                    outputs, leaves, seeds, keeps_graph, is_second, allow_unused=True
                )
                gradients = again(gradients, directions) if is_second else gradients
            return [
                to_tensor(np.zeros_like(value), call.cell.device) if gradient is None else gradient
                for gradient, value in zip(
                    gradients, call.of_differentiated(call.case.arrays), strict=True
                )
            ]

        return result, pullback

    def is_recorded(self, output: Any) -> bool:
        return not getattr(output, "tensor", output).stop_gradient  # A sparse result is wrapped.

    def warm_up(self, cell: Cell, level: str) -> None:
        x = self.to_framework(np.ones(2), "contiguous", cell.device)
        if cell.mode == "static":
            _to_static(paddle.sin, {})(x)

    def is_missing_feature(self, error: BaseException) -> bool:
        no_kernel = re.search(
            r"[Tt]he kernel.* is not registered|doesn't have any grad ?op", message_of(error)
        )
        return bool(no_kernel) or super().is_missing_feature(error)

    def explain(self, error: BaseException) -> str:
        text = message_of(error)
        # A static graph's error opens with a Python stack, and ends with what went wrong.
        if found := re.findall(r"^\s*(\w+Error: .+)$", text, re.MULTILINE):
            return str(found[-1])[:300]
        return re.sub(r" \[Hint: .*| \(at /.*", "", summarize(error))

    def time(self, call: Callable[[], object], device: str) -> float:
        return (
            super().time(call, device) if device == "cpu" else gpu.time(call, paddle.device.Event)
        )

    def array_source(self, value: Any, layout: Layout, device: str) -> str:
        layout = layout if value.size else "contiguous"
        return self.laid_out_source(value, layout, device, partial(tensor_source, device=device))

    def view_source(self, buffer: str, placement: layouts.Placement) -> str:
        form = f"{list(placement.shape)}, {list(placement.strides)}"
        return f"paddle.as_strided({buffer}, {form}, {placement.offset * placement.dtype.itemsize})"

    def call_source(self, call: Call, cotangents: Sequence[str | None]) -> list[str]:
        names = ", ".join(call.arguments)
        flags = [f"paddle.set_flags({_NO_FALLBACK})"] * (call.cell.device != "cpu")
        lines = [*flags, f"result = f({arguments_source(call)})"]
        if call.cell.mode == "static":
            body = [f"return f({arguments_source(call)})"]
            if unused := outputs_to_cut(call):
                body = [f"ys = list(f({arguments_source(call)}))"]
                for i in unused:
                    body += [f"ys[{i}] = paddle.assign(ys[{i}])", f"ys[{i}].stop_gradient = True"]
                body.append("return ys")
            lines = [
                *flags,
                f"def g({names}):",
                *(f"    {line}" for line in body),
                f"result = paddle.jit.to_static(g, full_graph=True)({names})",
            ]
        if not call.cell.has_backward:
            return lines
        leaves = call.of_differentiated(call.arguments)
        wanted = ", ".join(leaves)
        used = {i: c for i, c in enumerate(cotangents) if c is not None}
        outputs = "result" if len(cotangents) == 1 else ", ".join(f"result[{i}]" for i in used)
        seeds = ", ".join(used.values())
        backward = f"paddle.grad([{outputs}], [{wanted}], cotangents, allow_unused=True"
        second = [
            f"first = {backward}, create_graph=True)",
            directions_source(self, call),
            f"gradients = paddle.grad(first, [{wanted}], directions, allow_unused=True)",
        ]
        return [
            *(f"{name}.stop_gradient = False" for name in leaves),
            *lines,
            f"cotangents = [{seeds}]",
            *[f"{backward}, retain_graph=True)"] * (call.backward_passes - 1),
            *(second if call.cell.check == "grad2" else [f"gradients = {backward})"]),
        ]


BACKEND = Paddle()
