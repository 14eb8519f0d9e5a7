"""Runs a formula as torch does, and beside each tensor keeps its exact value and its error.

The estimates belong to a tensor's storage and have its layout. So views, in-place operations,
Python's control flow and autograd all work as they are.
"""

import math
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from opcheck.conformance.bounds.contracts import least_kept
from opcheck.conformance.bounds.rounding.rules import COMPOSITES, RULES, scans
from opcheck.conformance.bounds.rounding.rules.composites import attention
from opcheck.conformance.bounds.rounding.rules.estimate import Estimate, NoBound, Step
from opcheck.conformance.bounds.rounding.variances import accumulator, unit
from opcheck.conformance.model import KNOWN_DTYPES, Contract
from opcheck.conformance.model.arrays.tensors import dtype_name


@dataclass
class _Stored:
    """Tensors whose storages mirror one of the formula's."""

    value: Tensor
    variance: Tensor | None = None
    relative: float | None = None
    when_reused: Tensor | None = None


class Shadow(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, contract: Contract) -> None:
        super().__init__()
        self.contract, self.backward = contract, False
        self._stored: weakref.WeakKeyDictionary[Any, _Stored] = weakref.WeakKeyDictionary()
        self._expanding: list[Any] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first call would import it, which takes seconds.

    @contextmanager
    def running(self, *, backward: bool) -> Iterator[None]:
        self.backward = backward
        with plain_attention(), self:
            yield

    def disturb(self, tensor: Tensor, dtype: str) -> None:
        """Declare an input, which a kernel may take to be off by one step of its accumulator."""
        if tensor.is_floating_point():
            value, relative = tensor.detach().double().clone(), unit(accumulator(dtype)) ** 2
            square = (value * value).nan_to_num_(0, 0)
            estimate = Estimate(value, square * relative, relative)
            if tiny := least_kept(self.contract, dtype_name(tensor)):
                estimate = Estimate(value, square * relative + square * (value.abs() < tiny))
            self._write(tensor, estimate, fresh=True)

    def read(self, tensor: Tensor, *, reused: bool = False) -> Estimate:
        if dtype_name(tensor) not in KNOWN_DTYPES:
            raise NoBound(f"opcheck has no error rules for {dtype_name(tensor)}")
        if tensor.is_complex() or tensor.layout != torch.strided:
            raise NoBound("opcheck has no error rules for complex or sparse tensors in a formula")
        stored = self._of(tensor)
        value, variance, more = (
            None if x is None else _like(x, tensor)
            for x in (stored.value, stored.variance, stored.when_reused)
        )
        assert value is not None
        if reused and variance is not None and more is not None:
            variance = variance + more
        return Estimate(value, variance, stored.relative)

    def _of(self, tensor: Tensor) -> _Stored:
        storage = tensor.untyped_storage()
        if storage not in self._stored:  # A constant of the formula's, which counts as exact.
            whole = torch.empty(0, dtype=tensor.dtype).set_(storage.cpu())
            self._stored[storage] = _Stored(whole.to(_exact_dtype(tensor), copy=True))
        return self._stored[storage]

    def _write(self, tensor: Tensor, estimate: Estimate, *, fresh: bool) -> None:
        value, variance = estimate.value.to(_exact_dtype(tensor)), estimate.variance
        if variance is not None and variance.sum().isnan():
            variance = variance.nan_to_num(math.inf, math.inf)
        if fresh:
            parts = (
                None if x is None else _mirror(x, tensor)
                for x in (value, variance, estimate.when_reused)
            )
            value, variance, more = parts
            self._stored[tensor.untyped_storage()] = _Stored(
                value, variance, estimate.relative, more
            )
            return
        stored = self._of(tensor)
        if stored.variance is None:
            size = tensor.untyped_storage().nbytes() // tensor.element_size()
            stored.variance = torch.zeros(size, dtype=torch.float64)
        stored.relative = None
        # Either may be a view of what is being overwritten.
        _like(stored.value, tensor).copy_(value.clone())
        _like(stored.variance, tensor).copy_(0 if variance is None else variance.clone())

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        kind = _kind(op)
        if kind == "random":
            raise NoBound(
                f"it is random: it calls {op}. Pass the random values in, or turn dropout off"
            )
        if kind == "prim":
            with self:
                return op.impl_aten(*args, **kwargs)
        if kind == "implicit":
            with self:
                return op._op_dk(_IMPLICIT, *args, **kwargs)
        if kind == "view":
            result = op(*args, **kwargs)
            if isinstance(result, Tensor) and result.dtype != args[0].dtype:
                raise NoBound(
                    f"opcheck has no error rule for {op}, which reads bits as another dtype"
                )
            return result
        if kind == "scalar":
            exact = self.read(args[0])
            return exact.value.item() if args[0].is_floating_point() else op(*args)
        if kind == "mutates":
            return self._mutate(op, args, kwargs)
        result = op(*args, **kwargs)
        outputs = result if isinstance(result, tuple | list) else [result]
        if any(isinstance(output, Tensor) for output in outputs):
            for output, estimate in zip(
                outputs, self._estimates(op, args, kwargs, outputs), strict=True
            ):
                if output is not None and estimate is not None:
                    self._write(output, estimate, fresh=True)
        return result

    def _mutate(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Estimate the functional twin first, while the operands are as they were."""
        name = op.overloadpacket.__name__
        target, rest = (
            kwargs.get("out", args[0] if args else None),
            {k: v for k, v in kwargs.items() if k != "out"},
        )
        twin = getattr(torch.ops.aten, name.removesuffix("_"), None)
        if twin is None or not (name.endswith("_") or "out" in kwargs):
            raise NoBound(f"opcheck has no error rule for {op}")
        with self:
            new = twin(*args, **rest).to(target.dtype)
        estimate = self.read(new)
        result = op(*args, **kwargs)
        self._write(target, estimate, fresh=False)
        return result

    def _estimates(
        self, op: Any, args: Any, kwargs: Any, outputs: Sequence[Any]
    ) -> Sequence[Estimate | None]:
        name = op.overloadpacket.__name__ if op.namespace in ("aten", scans.NAMESPACE) else ""
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        is_discrete = not any(x.is_floating_point() for x in (*tensors, *outputs) if x is not None)
        is_certain = is_discrete and all(self._of(x).variance is None for x in tensors)
        if name in RULES or is_certain:
            names = (argument.name for argument in op._schema.arguments)
            named = {
                key: self._estimated(x)
                for key, x in (*zip(names, args, strict=False), *kwargs.items())
            }
            first = next(output for output in outputs if output is not None)
            if name == "_to_copy" and not is_certain:
                named["source"] = dtype_name(args[0])
            step = Step(op, named, dtype_name(first), self.backward, self.contract)
            if is_certain and (self.backward or name not in _RANKING):
                values = step.call()
                found: Any = [
                    Estimate(x) for x in (values if isinstance(values, tuple | list) else [values])
                ]
            else:
                found = RULES[name](step)
            estimates = [found] if isinstance(found, Estimate) else found
        else:
            estimates = self._expanded(op, name, args, kwargs)
        for output, estimate in zip(outputs, estimates, strict=True):
            if (
                output is not None
                and estimate is not None
                and estimate.value.numel() != output.numel()
                and output.numel()
            ):
                raise NoBound(f"rounding decides the shape of the result of {op}")
        return [
            None if e is None or x is None or not x.numel() else e
            for x, e in zip(outputs, estimates, strict=True)
        ]

    def _estimated(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [self._estimated(item) for item in argument]
        return self.read(argument, reused=True) if isinstance(argument, Tensor) else argument

    def _expanded(self, op: Any, name: str, args: Any, kwargs: Any) -> list[Estimate | None]:
        steps = COMPOSITES.get(name) or decomposition_table.get(op)
        if steps is None or op in self._expanding:
            raise NoBound(f"opcheck has no error rule for {op}")
        self._expanding.append(op)
        try:
            with self:
                result = steps(*args, **kwargs)
        finally:
            self._expanding.pop()
        if result is NotImplemented:
            raise NoBound(f"opcheck has no error rule for {op}")
        results = result if isinstance(result, tuple | list) else [result]
        return [None if x is None else _copied(self.read(x)) for x in results]


_IMPLICIT = torch._C.DispatchKey.CompositeImplicitAutograd
_RANKING = ("argmax", "argmin", "max", "min", "sort", "topk")  # Integers tie, too.


@cache
def _kind(op: Any) -> str:
    name = op.overloadpacket.__name__
    if torch.Tag.nondeterministic_seeded in op.tags:
        return "random"
    if op.namespace == "prims":
        return "prim"
    if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _IMPLICIT) and name not in RULES:
        return "implicit"  # Autograd expands these, but not the steps that we take below it.
    if (
        op.is_view
        or torch.Tag.inplace_view in op.tags
        or name in ("_unsafe_view", "unsafe_split", "lift_fresh")
    ):
        return "view"
    if name == "_local_scalar_dense":
        return "scalar"
    return "mutates" if op._schema.is_mutable and "batch_norm" not in name else "computes"


def _copied(estimate: Estimate) -> Estimate:
    """A step's result may be a view of an operand, and must not share its estimates."""
    variance = estimate.variance
    return Estimate(estimate.value.clone(), None if variance is None else variance.clone())


def _exact_dtype(tensor: Tensor) -> Any:
    return torch.float64 if tensor.is_floating_point() else tensor.dtype


def _like(mirror: Tensor, tensor: Tensor) -> Tensor:
    return mirror.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _mirror(entries: Tensor, tensor: Tensor) -> Tensor:
    """A tensor whose storage holds the entries where that of `tensor` holds its own."""
    size = tensor.untyped_storage().nbytes() // tensor.element_size()
    is_laid_out = entries.shape == tensor.shape and entries.stride() == tensor.stride()
    if (
        is_laid_out
        and entries.storage_offset() == tensor.storage_offset()
        and size == tensor.numel()
    ):
        return entries
    mirror = torch.zeros(size, dtype=entries.dtype)
    _like(mirror, tensor).copy_(
        entries.reshape(tensor.shape) if entries.numel() == tensor.numel() else entries
    )
    return mirror


class _PlainAttention(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_attention = function is torch.nn.functional.scaled_dot_product_attention
        return (attention if is_attention else function)(*args, **(kwargs or {}))


@contextmanager
def plain_attention() -> Iterator[None]:
    """Attention as its steps, and not as one of torch's fused kernels."""
    with sdpa_kernel(SDPBackend.MATH), _PlainAttention():
        yield
