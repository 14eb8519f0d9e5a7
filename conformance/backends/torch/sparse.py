"""The half of the torch backend that takes sparse arguments. Its static mode is torch.export."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opcheck.conformance.backends.base import Pullback
from opcheck.conformance.backends.quoting import Function
from opcheck.conformance.backends.sparse_arrays import (
    Malformed,
    even_batches,
    plain_source,
    read_coo,
    read_csc,
    read_csr,
)
from opcheck.conformance.backends.torch.dense import Torch, pullback_of, tensor_source
from opcheck.conformance.model import Call, Layout
from opcheck.conformance.model.arrays.sparse import Sparse, Value
from opcheck.conformance.model.arrays.tensors import to_array, to_tensor

_graphs: dict[object, Function] = {}


def sparse_sum(x: Any, *, axis: Any = None, keepdim: bool = False) -> Any:
    # torch.sparse.sum takes COO alone, and has no keepdim.
    if x.layout == torch.sparse_coo and not keepdim:
        return torch.sparse.sum(x, axis)
    if axis is None and not keepdim:
        return torch.sum(x)
    return torch.sum(x, tuple(range(x.ndim)) if axis is None else axis, keepdim)


def _sum_limit(call: Call) -> str | None:
    """torch refuses these in so many words, but with a RuntimeError."""
    (x,) = call.case.arrays
    if call.params["axis"] is None or call.params["keepdim"]:
        return None
    if x.format == "csr":
        return "torch sums CSR along an axis only with keepdim=True"
    if x.dtype.kind == "c" and call.cell.check == "grad":
        return "torch.sparse.sum has no gradient for complex values"
    return None


def _any_limit(call: Call) -> str | None:
    whole = call.params["axis"] is None and not call.params["keepdim"]
    return None if whole else "torch.any takes a sparse tensor only as a whole"


def exported(f: Callable[..., Any], arrays: Sequence[Any], params: Any) -> Any:
    class Module(torch.nn.Module):  # type: ignore[misc]
        def forward(self, *arrays: Any) -> Any:
            return f(*arrays, **params)

    return torch.export.export(Module(), tuple(x.detach() for x in arrays)).module()


def shaped_like(output: Any, cotangent: Any) -> Any:
    """The cotangent of a sparse output is sparse too."""
    if output.layout == torch.sparse_coo:
        return cotangent.to_sparse(output.sparse_dim())
    return (
        cotangent if output.layout == torch.strided else cotangent.to_sparse(layout=output.layout)
    )


class TorchSparse(Torch):
    operators = {  # noqa: RUF012
        "sparse_isnan": "torch.isnan",
        "sparse_sum": sparse_sum,
        "sparse_any": "lambda x, *, axis=None, keepdim=False: torch.any(x)",
    }
    limits = {"sparse_sum": _sum_limit, "sparse_any": _any_limit}  # noqa: RUF012

    def static_method(self, level: str) -> str:
        return "torch.export"

    def declines(self, call: Call) -> str | None:
        # https://docs.pytorch.org/docs/stable/sparse.html#sparse-compressed-tensors
        for x in call.case.arrays:
            if isinstance(x, Sparse) and x.format == "csr" and not x.is_canonical():
                return "torch requires sorted, distinct columns in CSR"
        return None

    def to_framework(self, value: Any, layout: Layout, device: str) -> Any:
        if not isinstance(value, Sparse):
            return super().to_framework(value, layout, device)
        name, arrays, options = _recipe(value)
        return getattr(torch, name)(*(to_tensor(array, device) for array in arrays), **options)

    def to_value(self, array: Any, device: str) -> Value:
        self.require_tensor(array, device)
        array = array.detach()
        if array.layout == torch.strided:
            return to_array(array)
        if array.layout == torch.sparse_coo:
            value = read_coo(array.shape, to_array(array._indices()), to_array(array._values()))
            if array.is_coalesced() and not value.is_canonical():
                raise Malformed("it claims to be coalesced, and is not")
            return value
        if array.dense_dim() or array.layout not in (torch.sparse_csr, torch.sparse_csc):
            return self.to_value(array.to_sparse_coo(), device)
        if array.layout == torch.sparse_csr:
            parts = (array.crow_indices(), array.col_indices(), array.values())
            return read_csr(array.shape, *map(to_array, parts))
        parts = (array.ccol_indices(), array.row_indices(), array.values())
        return read_csc(array.shape, *map(to_array, parts))

    def bind(self, function: Function, call: Call) -> Function:
        params = call.case.params

        def run(*arrays: Any) -> Any:
            # A graph does not record how many entries its example had, so it must serve for any.
            forms = [(x.shape, x.dtype, x.layout, x.device) for x in arrays]
            claims = [x.is_coalesced() for x in arrays if x.is_sparse]
            key = (function, repr(params), call.case.layouts(), *forms, *claims)
            if key not in _graphs:
                _graphs[key] = exported(function, arrays, params)
            return _graphs[key](*arrays)

        return run if call.cell.mode == "static" else super().bind(function, call)

    def vjp(self, function: Function, arrays: Sequence[Any], call: Call) -> tuple[Any, Pullback]:
        result = self.bind(function, call)(*(array.requires_grad_() for array in arrays))

        def seed(output: Any, cotangent: Any) -> Any:
            return shaped_like(output, to_tensor(cotangent, call.cell.device))

        return result, pullback_of(result, arrays, seed, call)

    def is_missing_feature(self, error: BaseException) -> bool:
        # The backward pass of `to_dense` has no batches of CSR, and says so in a RuntimeError.
        lacks_batches = "sparse_dim()!=2 is not supported" in str(error)
        return lacks_batches or super().is_missing_feature(error)

    def array_source(self, value: Any, layout: Layout, device: str) -> str:
        if not isinstance(value, Sparse):
            return super().array_source(value, layout, device)
        name, arrays, options = _recipe(value)
        parts = [tensor_source(array, device) for array in arrays]
        parts += [f"{option}={setting}" for option, setting in options.items()]
        return f"torch.{name}(" + "".join(f"\n    {part}," for part in parts) + "\n)"

    def call_source(self, call: Call, cotangents: Sequence[str | None]) -> list[str]:
        names, params = ", ".join(call.arguments), dict(call.case.params)
        lines = super().call_source(
            replace(call, cell=replace(call.cell, mode="eager")), cotangents
        )
        if call.cell.mode == "static":
            capture = f"graph = exported(f, [{names}], {params})"
            lines = [
                plain_source(exported),
                capture,
                "f = lambda *arrays, **_: graph(*arrays)",
                *lines,
            ]
        if call.cell.check == "grad":
            used = [i for i, cotangent in enumerate(cotangents) if cotangent is not None]
            outputs = "[result]" if len(cotangents) == 1 else f"[result[i] for i in {used}]"
            reshape = f"cotangents = list(map(shaped_like, {outputs}, cotangents))"
            lines = [plain_source(shaped_like), *lines[:-1], reshape, lines[-1]]
        return lines


class TorchSparseUnchecked(TorchSparse):
    """For kernels that also take the CSR tensors that torch's own may not be given."""

    def declines(self, call: Call) -> str | None:
        return None


def _recipe(x: Sparse) -> tuple[str, Sequence[Any], dict[str, Any]]:
    """The constructor of a tensor, with its arrays and its options."""
    options = {"size": x.shape, "check_invariants": False}
    if x.format == "csr":
        return "sparse_csr_tensor", even_batches(x), options
    arrays = (x.indices.astype(np.int64), x.values)
    return "sparse_coo_tensor", arrays, options | {"is_coalesced": x.is_canonical()}


BACKEND = TorchSparse()
UNCHECKED = TorchSparseUnchecked()
