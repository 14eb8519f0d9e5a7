"""A formula that can be run on a case's arrays, in its own dtypes."""

import os
import sys
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.tensors import as_bytes, gradients_of, is_float4, to_tensor
from opcheck.conformance.specs.formula.convention import Convention, Shapes
from opcheck.conformance.specs.formula.host import OnHost, cpu_by_default
from opcheck.conformance.specs.formula.quantised.roles import Roles

_one_at_a_time = threading.RLock()  # A call changes settings of the whole process while it lasts.
os.register_at_fork(after_in_child=_one_at_a_time._at_fork_reinit)  # type: ignore[attr-defined]


@dataclass(frozen=True, eq=False)
class Formula:
    function: Any
    convention: Convention
    params: Mapping[str, Any]
    """Those that the example passes."""
    written: tuple[int, ...] = ()
    """The arrays that it changes, whose new values count as further outputs."""
    scratch: tuple[int, ...] = ()
    """Those that it may change, and whose new values do not count."""
    differentiated: tuple[int, ...] = ()
    is_ragged: bool = False
    """It may loop over sequences or experts, whose steps lie side by side and share no errors."""
    roles: Roles = field(default_factory=Roles)
    """True if it makes or takes codes."""
    float4: tuple[int, ...] = ()
    """The outputs that are float4, which count as bytes."""
    is_users: bool = False
    """A user's may do anything. The catalogue's are spared the cost of being watched."""
    draws: Callable[[], AbstractContextManager[None]] | None = None
    """For a random one: what gives it its random numbers."""
    rebuilt: Mapping[Shapes, "Formula"] = field(default_factory=dict)
    """For a module: its like, with other shapes of its state."""

    def returned(
        self, tensors: Sequence[Tensor | None], params: Mapping[str, Any] | None = None
    ) -> Any:
        home = "meta" if any(x is not None and x.is_meta for x in tensors) else "cpu"
        with _one_at_a_time, warnings.catch_warnings(action="ignore"), ExitStack() as stack:
            if self.is_users and "torch._dynamo" in sys.modules:  # It may be a compiled function.
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(OnHost(home) if self.is_users else cpu_by_default())
            if self.draws:
                stack.enter_context(self.draws())
            own = self.rebuilt and self.rebuilt.get(self.convention.shapes_of_state(tensors))
            return _adapted(own or self)(*tensors, **{**self.params, **(params or {})})

    def __call__(
        self, tensors: Sequence[Tensor | None], params: Mapping[str, Any] | None = None
    ) -> list[Tensor]:
        # Autograd lets nothing write to a leaf.
        tensors = [
            x.clone()
            if i in self.written + self.scratch and x is not None and x.requires_grad
            else x
            for i, x in enumerate(tensors)
        ]
        outputs = as_outputs(self.returned(tensors, params))
        for output in outputs:
            if not isinstance(output, Tensor):
                raise TypeError(f"it returns {type(output).__name__}, where tensors are expected")
        outputs = [as_bytes(y) if is_float4(y) else y for y in outputs]
        return [*outputs, *(tensors[i] for i in self.written)]

    def tensors(
        self, arrays: Sequence[Array | None], *, gradients: bool = False
    ) -> list[Tensor | None]:
        tensors = [None if array is None else to_tensor(array) for array in arrays]
        for leaf in self.leaves(tensors) if gradients else ():
            leaf.requires_grad_()
        return tensors

    def leaves(self, tensors: Sequence[Tensor | None]) -> list[Tensor]:
        return [tensors[i] for i in self.differentiated if tensors[i] is not None]


def as_outputs(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple) else [result]


def pull_back(
    outputs: Sequence[Tensor],
    leaves: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    *,
    again: bool = False,
) -> list[Tensor]:
    """The gradients, zero for an unused leaf. With `again` they can be differentiated."""
    pairs = zip(outputs, seeds, strict=True)
    seeded = [(y, seed) for y, seed in pairs if seed is not None and y.requires_grad]
    with torch._C.DisableTorchFunction():  # Or our modes would see each step of every rule.
        found = gradients_of(seeded, leaves, retain_graph=True, create_graph=again)
    return [torch.zeros_like(x) if g is None else g for g, x in zip(found, leaves, strict=True)]


@lru_cache(maxsize=16)
def _adapted(formula: Formula) -> Callable[..., Any]:
    return formula.convention.adapt(formula.function)
