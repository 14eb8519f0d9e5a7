"""What a formula's reference costs at each size, from the steps that it takes at a small one."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from opcheck.conformance.bounds.rounding.kinds import needs_sampling
from opcheck.conformance.bounds.rounding.plain import plain_steps
from opcheck.conformance.bounds.rounding.rules import RULES
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.formula.formula import Formula, pull_back
from opcheck.conformance.specs.formula.shapes.trials import StandIn

# Costs count the entries that the reference computes, about fifty million a second.
_COST_OF_A_CALL = 8000
_PRODUCTS_TO_AN_ENTRY = 24
_STEPS_IN_A_COMPOSITE = 10
_WHEN_SAMPLED = 2  # A step that has no rule makes the others cost more too.
_WITH_BACKWARD = 3  # A step's backward pass takes about two more.


@dataclass(frozen=True)
class Costs:
    small: tuple[int, ...]
    steps: Array
    """Each step's cost at the small lengths."""
    exponents: Array
    """The power of each length in each step's cost."""

    def at(self, lengths: Sequence[int]) -> float:
        ratios = np.maximum(lengths, 1) / np.array(self.small)
        return float(self.steps @ np.prod(ratios**self.exponents, axis=1))


def measured(
    small: tuple[int, ...], counted: Callable[[Sequence[int]], Array], counts: Collection[int]
) -> Costs:
    """The lengths in `counts` only divide another among sequences, and add little to its loop."""
    base = counted(small)
    exponents = np.ones((len(base), len(small)))
    for i, length in enumerate(small):
        with suppress(Exception):  # The formula may have a limit, such as the length of a table.
            doubled = counted([*small[:i], 2 * length, *small[i + 1 :]])
            is_loop = len(doubled) != len(base)
            growth = _growth_of_loop(base, doubled) if is_loop else doubled / base
            least = is_loop and i not in counts
            exponents[:, i] = np.clip(np.round(np.log2(growth) * 4) / 4, least, 3)
    return Costs(small, base, exponents)


def _growth_of_loop(base: Array, doubled: Array) -> Array:
    """Its entries may grow faster than its calls: the gradient of one row is as large as all."""
    calls = [
        np.isin(x, (_COST_OF_A_CALL, _COST_OF_A_CALL * _STEPS_IN_A_COMPOSITE))
        for x in (base, doubled)
    ]
    of_calls, of_entries = (
        (doubled[calls[1] == kind].sum() + 1) / (base[calls[0] == kind].sum() + 1)
        for kind in (True, False)
    )
    return np.asarray(np.where(calls[0], of_calls, of_entries))


def of_steps(formula: Formula, stand_ins: Iterable[StandIn]) -> Array:
    """On the first input that the formula takes."""
    failures = []
    for given in stand_ins:
        try:
            return _counted(formula, given)
        except Exception as error:
            failures.append(error)
    raise failures[-1]


def _counted(formula: Formula, given: StandIn) -> Array:
    tensors, params = given
    leaves = [leaf.requires_grad_() for leaf in formula.leaves(tensors)]
    costs = [float(tensor.numel()) * 2 + 1 for tensor in tensors]
    with plain_steps(), _Counter(costs):
        outputs = formula(tensors, params)
        forward = np.array(costs)
        # A run may ask for no gradient, and has the same cases all the same. So the user's own
        # backward code is not run for this, and torch's need not work.
        if not (formula.is_users and _has_own_backward(outputs)):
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
