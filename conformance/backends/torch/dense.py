"""PyTorch: tensors on the CPU or a GPU, autograd, and torch.compile."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np
import torch

from opcheck.conformance.backends import gpu
from opcheck.conformance.backends.base import (
    CACHED_BLOCKS,
    LARGEST_CACHED,
    Backend,
    Pullback,
    as_tuple,
    footprint_at,
    wrong_type,
)
from opcheck.conformance.backends.conventions import fold_into_triangle
from opcheck.conformance.backends.graphs import (
    NO_SECOND_DERIVATIVE,
    cutting_unused,
    graph_key,
    outputs_to_cut,
    with_writable,
)
from opcheck.conformance.backends.quoting import Function, arguments_source, directions_source
from opcheck.conformance.backends.torch import allocations, cuda, in_place
from opcheck.conformance.backends.torch.operators import LIMITS, OPERATORS
from opcheck.conformance.backends.torch.settings import SETTINGS
from opcheck.conformance.model import BadResult, Call, Cell, Layout, Skip, message_of, torch_names
from opcheck.conformance.model.arrays import layouts, literals
from opcheck.conformance.model.arrays.entries import NOT_IN_NUMPY, Array
from opcheck.conformance.model.arrays.sparse import Value
from opcheck.conformance.model.arrays.tensors import gradients_of, to_array, to_tensor
from opcheck.conformance.toolchains import observation

_MOST_POISONED_BYTES = 2**26
_HARMLESS = (
    *("__module__", "__doc__", "__dict__", "__weakref__", "__annotations__", "__firstlineno__"),
    *("__static_attributes__", "__new__", "__init__", "__repr__"),
)


class _Subclass(BadResult):
    kind = "subclass"


class _SameMemory(torch.autograd.Function):  # type: ignore[misc]
    """The identity. Its result is no leaf and no view, and keeps the layout and the guard zones."""

    @staticmethod
    def forward(_: Any, x: Any) -> Any:
        return x.detach()

    @staticmethod
    def backward(_: Any, cotangent: Any) -> Any:
        return cotangent


def _overridden(kind: type) -> str | None:
    """A method of tensors that a subclass has replaced, and in which it could put off its work."""
    own = (base for base in kind.__mro__ if base not in torch.nn.Parameter.__mro__)
    names = (name for base in own for name in vars(base) if hasattr(torch.Tensor, name))
    return next((name for name in names if name not in _HARMLESS), None)


def tensor_source(array: Array, device: str) -> str:
    source = f"torch.from_numpy({literals.to_source(array)})"
    if (name := array.dtype.name) in NOT_IN_NUMPY:
        source += ".bfloat16()" if name == "bfloat16" else f".to(torch.{name})"
    return source if device == "cpu" else f'{source}.to("{device}")'


def pullback_of(
    result: Any, arrays: Sequence[Any], seed: Callable[[Any, Array], Any], call: Call
) -> Pullback:
    """`seed` makes a tensor of an output's cotangent."""
    is_second = call.cell.check == "grad2"
    keeps_graph = is_second or call.backward_passes > 1

    def again(gradients: Sequence[Any], directions: Sequence[Array]) -> Sequence[Any]:
        pairs = zip(gradients, directions, strict=True)
        seeded = [(g, seed(g, d)) for g, d in pairs if g is not None and g.requires_grad]
        found = gradients_of(seeded, arrays)
        if not call.needs_backward and all(x is None for x in found):
            raise NotImplementedError(NO_SECOND_DERIVATIVE)
        return found

    def pullback(given: Sequence[Any]) -> Sequence[Any]:
        cotangents, directions = given[: len(call.outputs)], given[len(call.outputs) :]
        pairs = [
            (output, seed(output, cotangent) if isinstance(cotangent, np.ndarray) else cotangent)
            for output, cotangent in zip(as_tuple(result), cotangents, strict=True)
            # An empty output depends on nothing, so it need not be attached to the graph.
            if cotangent is not None and (output.requires_grad or output.numel())
        ]
        gradients = gradients_of(pairs, arrays, retain_graph=keeps_graph, create_graph=is_second)
        if is_second and pairs:
            gradients = again(gradients, directions)
        pairs = list(zip(gradients, arrays, strict=True))
        return [torch.zeros_like(array) if g is None else g for g, array in pairs]

    return pullback


def _compiler(level: str) -> str:
    return "inductor" if level == "deep" else "aot_eager"  # Inductor takes 30 s to start cold.


@lru_cache(maxsize=256)
def _compiled(function: Function, level: str, key: object) -> Function:
    def traced(arrays: Any, params: Any) -> Any:
        return function(*arrays, **params), torch.compiler.is_compiling()

    # Graphs hang on a function's code, and each new one is first compared with all that are there.
    traced.__code__ = traced.__code__.replace()
    compiled = torch.compile(traced, fullgraph=True, dynamic=False, backend=_compiler(level))

    def run(*arrays: Any, **params: Any) -> Any:
        result, was_traced = compiled(arrays, params)
        if not was_traced:
            raise RuntimeError("torch.compile fell back to eager (is it disabled?)")
        return result

    return run


class Torch(Backend):
    imports = "import torch"
    all_digits = "torch.set_printoptions(precision=16, sci_mode=True)"
    blank_source = "x.new_empty({})"
    operators = OPERATORS
    limits = LIMITS
    has_strides = shares_buffers = True
    global_state = SETTINGS
    gpu = cuda.TorchGpu()
    gradient_conventions = dict.fromkeys(("eigh", "eigvalsh"), fold_into_triangle)
    no_backward_errors = (
        r"Can't call numpy\(\) on Tensor that requires grad|no autograd formula was registered"
        r"|derivative for .* is not implemented|don't support automatic differentiation"
        r"|Can't (export tensors that require gradient|get __cuda_array_interface__ on Variable)"
        r"|Inference tensors cannot be saved for backward"
    )

    def version(self) -> str:
        return f"torch {torch.__version__}"

    def environment(self) -> dict[str, str]:
        described = {"torch": str(torch.__version__)}
        if cuda.why_unusable() is None:
            described |= gpu.environment(torch.cuda.get_device_name())
            described["torch TF32 in matmul"] = str(torch.backends.cuda.matmul.fp32_precision)
            described["torch TF32 in cuDNN"] = str(torch.backends.cudnn.conv.fp32_precision)
            narrow = torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction
            described["torch 16-bit sums in matmul"] = str(narrow)
        return described

    def static_method(self, level: str) -> str:
        return f"torch.compile with {_compiler(level)}"

    def skip(self, cell: Cell) -> Skip | None:
        if cell.device == "cuda" and (reason := cuda.why_unusable()):
            return Skip("unavailable", reason)
        names = torch_names.FOR_CALLS + torch_names.FOR_STATIC_MODE * (cell.mode == "static")
        if reason := torch_names.missing(names):
            return Skip("unavailable", reason)
        return None

    def to_framework(self, value: Any, layout: Layout, device: str) -> Any:
        return self.laid_out(value, layout, device, partial(to_tensor, device=device)).detach()

    def possible(self, layout: Layout) -> Layout:
        return "strided" if layout == "reversed" else layout  # torch has no negative strides.

    def view_of(self, placement: layouts.Placement, device: str) -> tuple[Any, Callable[[], Array]]:
        whole = torch.from_numpy(placement.memory).to(device)
        storage = whole.untyped_storage()[placement.start * placement.dtype.itemsize :]
        tensor = torch.empty(0, dtype=getattr(torch, placement.dtype.name), device=device)
        tensor.set_(storage, placement.offset, placement.shape, placement.strides)
        reach = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        end = (placement.offset + reach + 1) * placement.dtype.itemsize
        observation.ends[storage] = end
        return tensor, lambda: whole.cpu().numpy()

    def alias(self, array: Any) -> Any:
        return array.detach()

    def footprint(self, array: Any) -> Array | None:
        if not (array.layout == torch.strided and array.numel() and array.data_ptr()):
            return None
        return footprint_at(array.data_ptr(), array.shape, array.stride(), array.element_size())

    def refill(self, array: Any, value: Array, device: str) -> None:
        array.copy_(to_tensor(value, device))

    def tile(self, array: Any, copies: Sequence[int]) -> Any:
        return array.repeat(*copies)

    def promoted(self, arrays: Sequence[Any]) -> str:
        return str(reduce(torch.add, arrays).dtype).removeprefix("torch.")

    def poison_caches(self, sizes: Collection[int], byte: int, device: str) -> None:
        super().poison_caches(sizes, byte, device)
        # On a GPU torch keeps every block that it frees.
        for size in (size for size in sizes if size < LARGEST_CACHED or device != "cpu"):
            _freed_together = [
                torch.full((size,), byte, dtype=torch.uint8, device=device)
                for _ in range(min(CACHED_BLOCKS, 2 + _MOST_POISONED_BYTES // size))
            ]

    def guarding_allocations(self, call: Call, overruns: list[str]) -> AbstractContextManager[Any]:
        return nullcontext() if call.impl is None else allocations.guarding(overruns)

    def require_tensor(self, array: Any, device: str) -> None:
        if not isinstance(array, torch.Tensor):
            raise wrong_type(array, "a torch tensor")
        if method := _overridden(type(array)):
            raise _Subclass(
                f"a {type(array).__name__}, a subclass of Tensor with its own {method}, "
                "so its values may not have been computed yet"
            )
        if array.device.type != device:
            raise BadResult(f"on device {array.device.type}, not {device}")
        if device == "cuda" and array.device.index != (index := torch.cuda.current_device()):
            raise BadResult(f"on device {array.device}, not cuda:{index}")

    def to_value(self, array: Any, device: str) -> Value:
        self.require_tensor(array, device)
        if array.layout != torch.strided:
            raise BadResult("sparse, not dense")
        return to_array(array)

    def bind(self, function: Function, call: Call) -> Function:
        if call.cell.mode == "static":
            function = _compiled(function, call.compiler_level, graph_key(function, call))
        return super().bind(function, call)

    def vjp(self, function: Function, arrays: Sequence[Any], call: Call) -> tuple[Any, Pullback]:
        function = cutting_unused(function, call, torch.detach)
        leaves = [array.requires_grad_() for array in call.of_differentiated(arrays)]
        writable = with_writable(arrays, call, _SameMemory.apply)
        result = in_place.watched(self.bind(function, call), writable, call)
        device = call.cell.device
        pullback = pullback_of(result, leaves, lambda _, c: to_tensor(c, device), call)
        return result, in_place.declining(pullback, call)

    def is_recorded(self, output: Any) -> bool:
        # An operator that registers no autograd kernel gets a node that only warns.
        stub = output.grad_fn is not None and "WarnNotImplemented" in output.grad_fn.name()
        return bool(output.requires_grad) and not stub

    def time(self, call: Callable[[], object], device: str) -> float:
        return super().time(call, device) if device == "cpu" else gpu.time(call, torch.cuda.Event)

    def is_missing_feature(self, error: BaseException) -> bool:
        # torch.compile frees what it saved for the backward pass, unless told otherwise.
        lacks = re.search(r"donated buffers|derivative for \S+ is not impl", message_of(error))
        return bool(lacks) or super().is_missing_feature(error)

    def array_source(self, value: Any, layout: Layout, device: str) -> str:
        return self.laid_out_source(value, layout, device, partial(tensor_source, device=device))

    def view_source(self, buffer: str, placement: layouts.Placement) -> str:
        return f"{buffer}.as_strided({placement.shape}, {placement.strides}, {placement.offset})"

    def storage_source(self, name: str) -> str:
        return f"{name}.new_empty(0).set_({name}.untyped_storage())[: 2 * {name}.numel() + 64]"

    def call_source(self, call: Call, cotangents: Sequence[str | None]) -> list[str]:
        lines = []
        if call.cell.mode == "static":
            options = f'fullgraph=True, dynamic=False, backend="{_compiler(call.compiler_level)}"'
            body = "f(*a, **k)"
            if unused := outputs_to_cut(call):
                body = f"[y.detach() if i in {unused} else y for i, y in enumerate({body})]"
            lines.append(f"f = torch.compile(lambda *a, f=f, **k: {body}, {options})")
        if not call.cell.has_backward:
            return [*lines, f"result = f({arguments_source(call)})"]
        names = ", ".join(in_place.leaf_names(call))
        used = {i: c for i, c in enumerate(cotangents) if c is not None}
        outputs = "result" if len(cotangents) == 1 else ", ".join(f"result[{i}]" for i in used)
        seeds = ", ".join(used.values())
        backward = f"torch.autograd.grad([{outputs}], [{names}], cotangents"
        second = [
            f"first = {backward}, create_graph=True)",
            directions_source(self, call),
            "total = sum((g * d.conj()).real.sum() for g, d in zip(first, directions))",
            f"gradients = torch.autograd.grad(total, [{names}], materialize_grads=True)",
        ]
        return [
            *lines,
            *in_place.source(call, f"f({arguments_source(call)})"),
            f"cotangents = [{seeds}]",
            *[f"{backward}, retain_graph=True)"] * (call.backward_passes - 1),
            *(second if call.cell.check == "grad2" else [f"gradients = {backward})"]),
        ]


BACKEND = Torch()
