"""Tries a formula at other shapes than its example's, on values that stand in for real ones."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from opcheck.conformance.bounds.rounding.rules import COMPOSITES, RULES
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.structures.scene import AT_THE_LIMIT, Integers, NoRoom, Scene, Shape
from opcheck.conformance.specs.formula.formula import Formula
from opcheck.conformance.specs.formula.watching import Record, Slice, slices_of, watch

_TRIED_FOR_REAL = 2**16  # The shapes of larger inputs are tried on the meta device.

StandIn: TypeAlias = tuple[list[Tensor], Mapping[str, Any]]
"""Tensors, and the parameters that follow from them."""


@dataclass(frozen=True, eq=False)
class Trials:
    formula: Formula
    tensors: Sequence[Tensor]
    """The example."""
    integers: Integers = field(default_factory=Integers)
    usual: Record | None = None
    """What the formula does on its example, where its integers have to be kept valid."""

    @cached_property
    def shapes(self) -> list[Shape]:
        return [tuple(x.shape) for x in self.tensors]

    @cached_property
    def has_meta(self) -> bool:
        is_large = sum(x.numel() for x in self.tensors) > _TRIED_FOR_REAL
        return is_large and not self.integers.structures and self._runs(self.shapes, "meta")

    def stand_ins(self, shapes: Sequence[Shape], device: str = "cpu") -> Iterator[StandIn]:
        """Plain values; then the example's, for a formula that is particular about them."""
        scene = Scene(self.integers, Draw("float64", ""), shapes, AT_THE_LIMIT)
        drawn = {i: torch.from_numpy(scene.array(i)) for i in self.integers.structures}
        ways = [lambda x, shape: _plain(x.dtype, shape, device)]
        for way in ways + [wrapped] * (device == "cpu" and self.formula.is_users):
            pairs = enumerate(zip(self.tensors, shapes, strict=True))
            made = [drawn[i].to(x.dtype) if i in drawn else way(x, n) for i, (x, n) in pairs]
            yield made, scene.params

    def takes(self, shapes: Sequence[Shape]) -> bool:
        is_large = self.has_meta and sum(map(math.prod, shapes)) > _TRIED_FOR_REAL
        return self._runs(shapes, "meta" if is_large else "cpu")

    def _runs(self, shapes: Sequence[Shape], device: str) -> bool:
        with suppress(Exception):  # There may be no room for them.
            return any(self.accepts(one, device) for one in self.stand_ins(shapes, device))
        return False

    def accepts(self, given: StandIn, device: str = "cpu") -> bool:
        with suppress(Exception), torch.device(device), torch.no_grad(), _Strict():
            self.formula(*given)
            return self.usual is None or watch(self.formula, *given).stays_within(self.usual)
        return False

    @cached_property
    def parts_taken(self) -> dict[Hashable, Slice]:
        return self.parts_at(self.shapes)

    def parts_at(self, shapes: Sequence[Shape]) -> dict[Hashable, Slice]:
        """By its place in the code: each slice that never changes, and ends before its axis."""
        with suppress(Exception):
            *_, given = self.stand_ins(shapes, "meta" if self.has_meta else "cpu")
            sites = slices_of(self.formula, *given).items()
            return {k: x for k, cuts in sites for x in cuts if len(cuts) == 1 and 1 < x[1] < x[2]}
        return {}

    def reads_last(self, shapes: Sequence[Shape], places: Sequence[tuple[int, int]]) -> bool:
        """Whether a result depends on the last entries along any of these axes.

        A loop or a slice lets an axis be longer than the formula has any use for.
        """
        with suppress(NoRoom):
            *_, (tensors, params) = self.stand_ins(shapes)
            before = watch(self.formula, tensors, params)
            for array, axis in places:
                last = tensors[array].select(axis, -1)
                is_inexact = last.is_floating_point() or last.is_complex()
                last.copy_(torch.full_like(last, torch.nan) if is_inexact else last == 0)
            return not watch(self.formula, tensors, params).has_results_of(before)
        return False


def _plain(dtype: Any, shape: Shape, device: str) -> Tensor:
    """A square matrix is positive definite, so that it can be solved with and factorised."""
    is_inexact = dtype.is_floating_point or dtype.is_complex
    x = torch.full(shape, 0.5 if is_inexact else dtype == torch.bool, dtype=dtype, device=device)
    if is_inexact and device == "cpu" and len(shape) > 1 and shape[-1] == shape[-2]:
        x.diagonal(0, -2, -1).fill_(1)
    return x


def wrapped(example: Tensor, shape: Shape) -> Tensor:
    """A corner of the example, which repeats along the axes that have grown."""
    if example.is_meta or not example.numel():
        return _plain(example.dtype, shape, "cpu")
    x = example[tuple(map(slice, shape))].to("cpu", copy=True)
    for axis, length in enumerate(shape):
        if length > x.shape[axis]:
            x = x.index_select(axis, torch.arange(length, device="cpu") % x.shape[axis])
    return x.contiguous()


class _Strict(TorchFunctionMode):  # type: ignore[misc]
    """Makes a check of shapes that the meta device leaves out."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "").startswith("conv_transpose") and len(args) > 1:
            x, weight = args[:2]
            if x.shape[1 - weight.ndim] != len(weight):
                raise ValueError("the weight has other channels than the input")
        return function(*args, **(kwargs or {}))


class StepByStep(TorchDispatchMode):  # type: ignore[misc]
    """Some of torch's fused operators write out of bounds where their operands' shapes differ.

    Their plain steps raise there, and so run first.
    """

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = op.overloadpacket.__name__, kwargs or {}
        is_plain = name in RULES or name in COMPOSITES or torch.Tag.pointwise in op.tags
        is_fused = op in decomposition_table and not (is_plain or name.endswith("_"))
        if is_fused and sum(isinstance(x, Tensor) and x.ndim > 0 for x in args) > 1:
            decomposition_table[op](*tree_map_only(Tensor, Tensor.clone, args), **kwargs)
        return op(*args, **kwargs)
