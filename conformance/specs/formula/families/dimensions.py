"""Which axes of the example vary, which lengths the formula takes, and what a size costs."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from opcheck.conformance.bounds.rounding.plain import plain_steps
from opcheck.conformance.bounds.rounding.rules import RULES
from opcheck.conformance.bounds.rounding.shadow import needs_sampling
from opcheck.conformance.model import UsageError
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.formula.formula import Formula, pull_back
from opcheck.conformance.specs.formula.host import apart

Shape = tuple[int, ...]
Lengths = tuple[int, ...]
_SMALL_INPUT = 2**12
_TRIED_FOR_REAL = 2**16  # The shapes of larger inputs are tried on the meta device.
_STEPS = (1, 2, 3, 4, 8, 16, 32, 64)
# Costs count the entries that the reference computes, about fifty million a second.
_COST_OF_A_CALL = 8000
_PRODUCTS_TO_AN_ENTRY = 24
_STEPS_IN_A_COMPOSITE = 10
_WHEN_SAMPLED = 2  # A step that has no rule makes the others cost more too.
_WITH_BACKWARD = 3  # A step's backward pass takes about two more.


@dataclass(frozen=True)
class Dimension:
    """Axes that vary together. Each is a multiple of the dimension's length."""

    axes: tuple[tuple[int, int, int], ...]
    """(array, axis, multiple)."""
    example: int
    step: int = 1
    """Its valid lengths lie this far apart."""
    least: int = 1

    def snapped(self, length: int) -> int:
        """The nearest length upward that the formula may take."""
        return length + (self.example - length) % self.step if length else 0


class Dimensions:
    def __init__(
        self,
        formula: Formula,
        tensors: Sequence[Tensor],
        fixed: Collection[int] = (),
        declared: Sequence[Dimension] | None = None,
    ) -> None:
        self._formula = formula
        self.example_shapes = [tuple(x.shape) for x in tensors]
        self._tensors = tensors
        self._has_meta = True
        self._has_meta = sum(x.numel() for x in tensors) > _TRIED_FOR_REAL and self._takes(
            self.example_shapes
        )
        if not self._has_meta and any(x.is_meta for x in tensors):
            raise UsageError(
                "the example is too large to run, and the formula does not run on the meta device"
            )
        free = [i for i in range(len(formula.convention.inputs)) if i not in fixed]
        self.all = self._found(free) if declared is None else list(declared)
        small = self._scaled_down()
        least = list(small)
        for i, dimension in enumerate(self.all):
            # Beside the others' least: a norm may take one row, or one column, and not both.
            least[i] = self._least(tuple(least), i)
            self.all[i] = replace(dimension, least=least[i])
        self._small, self._costs = small, apart(partial(self._cost_model, small))
        self._tensors = ()  # A spec is sent to workers, and these may be large or on a GPU.

    @property
    def example(self) -> Lengths:
        return tuple(dimension.example for dimension in self.all)

    def shapes(
        self, lengths: Sequence[int], dimensions: Sequence[Dimension] | None = None
    ) -> list[Shape]:
        shapes = [list(shape) for shape in self.example_shapes]
        for dimension, length in zip(
            self.all if dimensions is None else dimensions, lengths, strict=True
        ):
            for array, axis, multiple in dimension.axes:
                shapes[array][axis] = multiple * length
        return [tuple(shape) for shape in shapes]

    def lengths(self, shapes: Sequence[Shape | None]) -> Lengths:
        def length(dimension: Dimension) -> int:
            found = (
                shape[axis] // m
                for i, axis, m in dimension.axes
                if (shape := shapes[i]) is not None
            )
            return next(found, dimension.example)

        return tuple(map(length, self.all))

    def depth(self, number: int) -> int:
        """0 if it is the last axis of an array, 1 if it is the one before, and so on."""
        axes = self.all[number].axes
        rank = max(len(self.example_shapes[array]) for array, _, _ in axes)
        return min(
            rank - 1 - axis for array, axis, _ in axes if len(self.example_shapes[array]) == rank
        )

    def cost(self, lengths: Sequence[int]) -> float:
        costs, exponents = self._costs
        ratios = np.maximum(lengths, 1) / np.array(self._small)
        return float(costs @ np.prod(ratios**exponents, axis=1))

    def fitted(self, wanted: Mapping[int, int], budget: float) -> Lengths:
        """The example with these lengths, and the others halved as far as the budget needs."""
        lengths = [d.snapped(wanted.get(i, d.example)) for i, d in enumerate(self.all)]
        while self.cost(lengths) > budget:
            free = [
                i
                for i, d in enumerate(self.all)
                if i not in wanted and lengths[i] > d.snapped(max(d.least, 2))
            ]
            if not free:
                break
            # Kernels are more particular about their inner axes, so the outer ones give way first.
            i = max(free, key=lambda i: lengths[i] * (8 if self.depth(i) else 1))
            lengths[i] = self.all[i].snapped(max(lengths[i] // 2, self.all[i].least, 2))
        return tuple(lengths)

    def _placeholders(self, shapes: Sequence[Shape], device: str) -> Iterator[list[Tensor]]:
        """Plain values; then the example's, for a formula that is particular about them."""
        pairs = list(zip(self._tensors, shapes, strict=True))
        yield [_plain(x.dtype, shape, device) for x, shape in pairs]
        if device == "cpu" and self._formula.is_users:
            yield [_wrapped(x, shape) for x, shape in pairs]

    def _takes(self, shapes: Sequence[Shape]) -> bool:
        device = (
            "meta" if self._has_meta and sum(map(math.prod, shapes)) > _TRIED_FOR_REAL else "cpu"
        )
        with suppress(Exception):  # There may be no room for them.
            for tensors in self._placeholders(shapes, device):
                with suppress(Exception), torch.device(device), torch.no_grad(), _Strict():
                    self._formula(tensors)
                    return True
        return False

    def _varying(self, axes: Sequence[tuple[int, int]]) -> Dimension | None:
        lengths = [self.example_shapes[array][axis] for array, axis in axes]
        unit = math.gcd(*lengths)
        dimension = Dimension(
            tuple((*place, n // unit) for place, n in zip(axes, lengths, strict=True)), unit
        )
        for step in sorted({*(s for s in _STEPS if s < unit), unit}):
            others = [n for n in (unit + step, unit - step) if n > 1]
            if any(self._takes(self.shapes([n], [dimension])) for n in others):
                return replace(dimension, step=step)
        return None

    def _found(self, arrays: Sequence[int]) -> list[Dimension]:
        groups: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for array in arrays:
            for axis, length in enumerate(self.example_shapes[array]):
                if length > 1:
                    groups[length].append((array, axis))
        found, stuck = [], []
        for axes in groups.values():
            if dimension := self._varying(axes):
                found.append(dimension)
            else:
                stuck.append(axes)
        # One length may be tied to another, as a table of angles is to half of a head's width.
        for first, second in itertools.combinations(list(stuck), 2):
            if first in stuck and second in stuck and (dimension := self._varying(first + second)):
                found.append(dimension)
                stuck = [axes for axes in stuck if axes not in (first, second)]
        # Or it is tied to a weight's, and another axis has that length by chance.
        for axes in stuck:
            by_position: dict[int, list[tuple[int, int]]] = defaultdict(list)
            for place in axes:
                by_position[place[1]].append(place)
            found += (
                filter(None, map(self._varying, by_position.values()))
                if len(by_position) > 1
                else []
            )
        # Or both, as where a residual is twice as high as an image whose channels are as many.
        varied = {place[:2] for dimension in found for place in dimension.axes}
        left = sorted((x for axes in stuck for x in axes if x not in varied), key=lambda x: x[1])
        alike = (list(axes) for _, axes in itertools.groupby(left, key=lambda x: x[1]))
        found += filter(None, (self._varying(axes) for axes in alike if len(axes) > 1))
        return found

    def _scaled_down(self) -> Lengths:
        lengths, stuck = list(self.example), set[int]()
        while free := [i for i, n in enumerate(lengths) if i not in stuck and n > 4]:
            if (
                sum(map(math.prod, self.shapes(lengths)[: len(self._formula.convention.inputs)]))
                <= _SMALL_INPUT
                and max(lengths) <= 32
            ):
                break
            i = max(free, key=lengths.__getitem__)
            trial = [*lengths[:i], self.all[i].snapped(max(lengths[i] // 4, 4)), *lengths[i + 1 :]]
            halved = [*lengths[:i], self.all[i].snapped(lengths[i] // 2), *lengths[i + 1 :]]
            if smaller := next(
                (t for t in (trial, halved) if t[i] < lengths[i] and self._takes(self.shapes(t))),
                None,
            ):
                lengths = smaller
            else:
                stuck.add(i)
        return tuple(lengths)

    def _least(self, small: Lengths, i: int) -> int:
        tried = (self.all[i].snapped(n) for n in (2, 3, 4, 6, 8, 12, 16, 24) if n < small[i])
        return next(
            (n for n in tried if self._takes(self.shapes([*small[:i], n, *small[i + 1 :]]))),
            small[i],
        )

    def _cost_model(self, small: Lengths) -> tuple[Array, Array]:
        """Each step's cost at the small lengths, and the power of each length in that cost."""
        base = self._counted(small)
        exponents = np.ones((len(base), len(small)))
        for i, length in enumerate(small):
            with suppress(
                Exception
            ):  # The formula may have a limit, such as the length of a table.
                doubled = self._counted([*small[:i], 2 * length, *small[i + 1 :]])
                growth = doubled / base if len(doubled) == len(base) else doubled.sum() / base.sum()
                exponents[:, i] = np.clip(np.round(np.log2(growth) * 4) / 4, 0, 3)
                if len(doubled) != len(base):  # A loop in Python.
                    exponents[:, i] = np.maximum(exponents[:, i], 1)
        return base, exponents

    def _counted(self, lengths: Sequence[int]) -> Array:
        failures = []
        for tensors in self._placeholders(self.shapes(lengths), "cpu"):
            try:
                return self._counted_on(tensors)
            except Exception as error:
                failures.append(error)
        raise failures[-1]

    def _counted_on(self, tensors: Sequence[Tensor]) -> Array:
        leaves = [leaf.requires_grad_() for leaf in self._formula.leaves(tensors)]
        costs = [float(tensor.numel()) * 2 + 1 for tensor in tensors]
        with plain_steps(), _Counter(costs):
            outputs = self._formula(tensors)
            forward = np.array(costs)
            # A run may ask for no gradient, and has the same cases all the same. So the user's own
            # backward code is not run for this, and torch's need not work.
            if not (self._formula.is_users and _has_own_backward(outputs)):
                with suppress(Exception):
                    pull_back(outputs, leaves, [torch.ones_like(y) for y in outputs])
                    return np.array(costs)
        return np.asarray(forward * _WITH_BACKWARD)


def _has_own_backward(outputs: Sequence[Tensor]) -> bool:
    left, seen = [y.grad_fn for y in outputs], {None}
    while left:
        if (node := left.pop()) not in seen:
            seen.add(node)
            left += [earlier for earlier, _ in node.next_functions]
    return any(isinstance(node, BackwardCFunction) for node in seen)


def _plain(dtype: Any, shape: Shape, device: str) -> Tensor:
    """A square matrix is positive definite, so that it can be solved with and factorised."""
    is_inexact = dtype.is_floating_point or dtype.is_complex
    x = torch.full(shape, 0.5 if is_inexact else dtype == torch.bool, dtype=dtype, device=device)
    if is_inexact and device == "cpu" and len(shape) > 1 and shape[-1] == shape[-2]:
        x.diagonal(0, -2, -1).fill_(1)
    return x


def _wrapped(example: Tensor, shape: Shape) -> Tensor:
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


class _Counter(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, costs: list[float]) -> None:
        super().__init__()
        self._costs = costs

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = op(*args, **(kwargs or {})), op.overloadpacket.__name__
        sizes = [x.numel() for x in tree_leaves((args, result)) if isinstance(x, Tensor)]
        if sizes and not op.is_view:
            start = len(self._costs)
            steps = 1 if name in RULES or "mm" in name else _STEPS_IN_A_COMPOSITE
            self._costs += [steps * max(*sizes, 1), steps * _COST_OF_A_CALL]
            if needs_sampling(op, args):
                self._costs[start] *= _STEPS_IN_A_COMPOSITE / steps * _WHEN_SAMPLED
                if ("linalg" in name or "cholesky" in name) and args[0].ndim > 1:
                    self._costs.append(
                        self._costs[start] * args[0].shape[-1] / _PRODUCTS_TO_AN_ENTRY / 4
                    )
            if name in ("mm", "bmm", "addmm", "baddbmm"):
                self._costs.append(
                    max(result.numel() * args[-1].shape[-2], 1) / _PRODUCTS_TO_AN_ENTRY
                )
            elif name.startswith("convolution"):
                narrow, weight = (result, args[1]) if name == "convolution" else (args[0], args[2])
                # A convolution in float64 has no fast path.
                self._costs.append(
                    max(narrow.numel() * weight[0].numel(), 1) * 3 / _PRODUCTS_TO_AN_ENTRY
                )
        return result
