"""The half of the paddle backend that takes sparse arguments. Its static mode is a Program.

A sparse tensor's own `to_dense` and `numpy` are never called: they drop duplicates, and crash.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import paddle

from opcheck.conformance.backends.base import Backend, Pullback
from opcheck.conformance.backends.paddle.dense import Paddle, tensor_source, to_array, to_tensor
from opcheck.conformance.backends.paddle.operators import SPARSE_OPERATORS
from opcheck.conformance.backends.quoting import Function, arguments_source
from opcheck.conformance.backends.sparse_arrays import (
    Malformed,
    member_pointers,
    one_per_element,
    plain_source,
    read_coo,
    read_csr,
)
from opcheck.conformance.model import Call, Cell, Layout
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.literals import to_source
from opcheck.conformance.model.arrays.sparse import Sparse, Value, dense_form


def stored(y: Any) -> Any:
    """The index tensors of a sparse tensor, and then its values."""
    if y.is_sparse_csr():
        return [y.crows(), y.cols(), y.values()]
    return [y.indices(), y.values()] if y.is_sparse_coo() else [y]


def run_program(f: Callable[..., Any], x: Any, params: Any) -> Any:
    """Build and run a static Program. Returns the shape of the result, and what it stores."""
    feed = {"indices": x.indices().numpy(), "values": x.values().numpy()}
    shape, place = list(x.shape), "gpu:0" if x.place.is_gpu_place() else "cpu"
    paddle.enable_static()
    try:
        program = paddle.static.Program()
        with paddle.static.program_guard(program):
            parts = [paddle.static.data(name, a.shape, a.dtype) for name, a in feed.items()]
            y = f(paddle.sparse.sparse_coo_tensor(*parts, shape), **params)
            if not isinstance(y, paddle.pir.Value):
                return None, y
            fetch = [y]
            if y.is_sparse_coo_tensor_type():
                # A Program cannot take the indices of a bool tensor.
                numeric = (
                    paddle.sparse.cast(y, value_dtype="int32") if y.dtype == paddle.bool else y
                )
                fetch = [numeric.indices(), y.values()]
        return list(y.shape), paddle.static.Executor(place).run(program, feed, fetch)
    finally:
        paddle.disable_static()


def seed_for(y: Any, cotangent: Any) -> Any:
    """The dense cotangent's element for each value that y stores."""
    if y.is_sparse_csr():
        lengths = np.diff(y.crows().numpy().reshape(-1, y.shape[-2] + 1)).ravel()
        rows = np.repeat(np.arange(lengths.size), lengths)
        return cotangent.reshape(lengths.size, y.shape[-1])[rows, y.cols().numpy()]
    if y.is_sparse_coo():
        return cotangent.reshape(y.shape)[tuple(np.atleast_2d(y.indices().numpy()))]
    return cotangent


def gradients_of(y: Any, arrays: Sequence[Any], seed: Any) -> Any:
    """`seed` has the cotangent of each value that y stores."""
    if y.is_sparse_csr():
        seed = paddle.sparse.sparse_csr_tensor(y.crows(), y.cols(), seed, y.shape)
    elif y.is_sparse_coo():
        y = y.values()
        seed = seed.reshape(y.shape)
    return paddle.grad([y], list(arrays), [seed], allow_unused=True)


@dataclass(frozen=True)
class _Result:
    """What a function returned, with the shape that the spec expects of it."""

    expected: tuple[int, ...] | None
    tensor: Any = None
    fetched: tuple[Sequence[int], Sequence[Array]] | None = None


@dataclass(frozen=True)
class _Derivatives:
    """A gradient with one derivative for each stored value."""

    tensor: Any


class PaddleSparse(Paddle):
    operators = SPARSE_OPERATORS
    limits = {}  # noqa: RUF012

    def static_method(self, level: str) -> str:
        return "a Paddle static Program"

    def array_backend(self, call: Call) -> Backend:
        return self if call.impl is None else _FOR_USERS

    def declines(self, call: Call) -> str | None:
        arrays = call.case.arrays
        if any(isinstance(x, Sparse) and x.format == "csr" and x.ndim > 3 for x in arrays):
            return "Paddle's CSR has two or three axes"
        if any(isinstance(x, Sparse) and x.ndim == 0 for x in arrays):
            return "Paddle has no sparse tensors of rank 0"
        if call.cell.mode == "static" and call.cell.check == "grad":
            return "a Paddle Program has no gradients through sparse tensors"
        if call.cell.mode == "static" and (len(arrays) > 1 or arrays[0].format != "coo"):
            return "a Paddle Program is built for one sparse argument, in COO format"
        if len(call.outputs) > 1:
            return "sparse arguments are judged in Paddle for one output only"
        return super().declines(call)

    def to_framework(self, value: Any, layout: Layout, device: str) -> Any:
        if not isinstance(value, Sparse):
            return super().to_framework(value, layout, device)
        constructor, arrays = self._recipe(value)
        tensors = [Paddle.to_framework(self, array, "contiguous", device) for array in arrays]
        return eval(constructor, {"paddle": paddle})(*tensors, list(value.shape))

    def _recipe(self, x: Sparse) -> tuple[str, Sequence[Array]]:
        """An expression for a function of some arrays and the shape, and those arrays."""
        if x.format == "coo":
            return "paddle.sparse.sparse_coo_tensor", (x.indices, x.values)
        if x.size == 0 and 0 not in x.shape:
            # Nobody spells out the index arrays of a matrix of zeros: they convert a dense one.
            return "(lambda dense, _shape: dense.to_sparse_csr())", (x.to_dense(),)
        return _csr_recipe(x)

    def to_value(self, array: Any, device: str) -> Value:
        if isinstance(array, _Derivatives):
            return one_per_element(self.to_value(array.tensor, device))
        if not isinstance(array, _Result):
            return _read(*self._parts(array, device))
        shape, parts = array.fetched or self._parts(array.tensor, device)
        if len(parts) == 2 and (parts[0].ndim == 1 or not shape) and math.prod(shape) == 1:
            # A single number is stored under the index [0], whatever its rank; see the examples in
            # https://www.paddlepaddle.org.cn/documentation/docs/en/api/paddle/sparse/sum_en.html
            shape, parts = [1], [parts[0].reshape(1, -1), parts[1].ravel()]
        value = _read(shape, parts)
        if isinstance(value, Sparse) and _stands_for(value, array.expected):
            return dense_form(value).reshape(array.expected)
        return value

    def _parts(self, tensor: Any, device: str) -> tuple[Sequence[int], Sequence[Array]]:
        self.require_tensor(tensor, device)
        parts = stored(tensor)
        if parts[-1].dtype != tensor.dtype:
            raise Malformed(f"it claims dtype {_name(tensor)}, and holds {_name(parts[-1])}")
        return tensor.shape, [to_array(part) for part in parts]

    def bind(self, function: Function, call: Call) -> Function:
        expected = call.outputs[0].shape if call.outputs else None

        def run(*arrays: Any) -> _Result:
            if call.cell.mode == "eager":
                return _Result(expected, tensor=function(*arrays, **call.case.params))
            shape, parts = run_program(function, arrays[0], call.case.params)
            if shape is None:
                return _Result(expected, tensor=parts)
            return _Result(expected, fetched=(shape, parts))

        return run

    def vjp(self, function: Function, arrays: Sequence[Any], call: Call) -> tuple[Any, Pullback]:
        for array in arrays:
            array.stop_gradient = False
        result, device = self.bind(function, call)(*arrays), call.cell.device

        def pullback(cotangents: Sequence[Any]) -> Sequence[Any]:
            y = result.tensor
            seed = seed_for(y, cotangents[0])
            gradients = [None] * len(arrays)
            if seed.size:
                gradients = gradients_of(y, arrays, to_tensor(seed, device))
            return [
                to_tensor(np.zeros(x.shape, x.dtype), device) if g is None else _Derivatives(g)
                for g, x in zip(gradients, call.case.arrays, strict=True)
            ]

        return result, pullback

    def warm_up(self, cell: Cell, level: str) -> None:
        super().warm_up(replace(cell, mode="eager"), level)

    def array_source(self, value: Any, layout: Layout, device: str) -> str:
        if not isinstance(value, Sparse):
            return super().array_source(value, layout, device)
        constructor, arrays = self._recipe(value)
        parts = [*(tensor_source(array, device) for array in arrays), list(value.shape)]
        return f"{constructor}(" + "".join(f"\n    {part}," for part in parts) + "\n)"

    def call_source(self, call: Call, cotangents: Sequence[str | None]) -> list[str]:
        names = ", ".join(call.arguments)
        if call.cell.mode == "static":
            return [
                plain_source(run_program),
                f"result = run_program(f, {names}, {dict(call.case.params)})",
            ]
        lines = [
            plain_source(stored),
            f"y = f({arguments_source(call)})",
            "result = y.shape, y.dtype, stored(y)",
        ]
        if call.cell.check != "grad":
            return lines
        return [
            plain_source(gradients_of),
            plain_source(seed_for),
            *(f"{name}.stop_gradient = False" for name in call.arguments),
            *lines,
            f"cotangent = {to_source(call.cotangents[0])}",
            "seed = paddle.to_tensor(seed_for(y, cotangent), place=y.place).astype(y.dtype)",
            f"gradients = [stored(g) for g in gradients_of(y, [{names}], seed)]",
        ]


class _PaddleSparseForUsers(PaddleSparse):
    """The usual constructors fail on no entries, which is no fault of a user's function."""

    def _recipe(self, x: Sparse) -> tuple[str, Sequence[Array]]:
        if x.format == "csr":
            return _csr_recipe(x)
        constructor = "(lambda i, v, shape: paddle._C_ops.sparse_sparse_coo_tensor(v, i, shape))"
        return constructor, (x.indices, x.values)


def _csr_recipe(x: Sparse) -> tuple[str, Sequence[Array]]:
    return "paddle.sparse.sparse_csr_tensor", (member_pointers(x).ravel(), x.indices, x.values)


def _name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("paddle.")


def _read(shape: Sequence[int], parts: Sequence[Array]) -> Value:
    if len(parts) == 1:
        return parts[0]
    return read_coo(shape, *parts) if len(parts) == 2 else read_csr(shape, *parts)


def _stands_for(value: Sparse, expected: tuple[int, ...] | None) -> bool:
    """Where Paddle has no sparse tensor of so low a rank, axes of size 1 make up for it."""
    lowest = 2 if value.format == "csr" else 1
    if expected is None or len(expected) >= lowest:
        return False
    return value.shape[: len(expected)] == expected and set(value.shape[len(expected) :]) == {1}


BACKEND = PaddleSparse()
_FOR_USERS = _PaddleSparseForUsers()
