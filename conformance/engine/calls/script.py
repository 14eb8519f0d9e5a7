"""One call as lines of a reproduction script."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcheck.conformance.backends.base import Backend
from opcheck.conformance.backends.quoting import arguments_source
from opcheck.conformance.model import Call, Layout, fitting
from opcheck.conformance.model.arrays import layouts


@dataclass(frozen=True)
class Script:
    backend: Backend
    call: Call
    cotangents: Sequence[Any]

    def array(self, value: Any, layout: Layout = "contiguous") -> str:
        """With a guard zone behind it, if the call has a poison."""
        backend, device, poison = self.backend, self.call.cell.device, self.call.poison
        if poison is None or not value.size or not backend.has_strides or self.call.is_sparse:
            return backend.array_source(value, layout, device)
        return backend.placed_source(layouts.place(value, backend.possible(layout), poison), device)

    def inputs(self, **others: str) -> list[str]:
        """`others` are expressions for some of them, in which {} stands for the usual one."""
        named = zip(self.call.named.items(), self.call.layouts, strict=True)
        return [f"{n} = {others.get(n, '{}').format(self.array(x, how))}" for (n, x), how in named]

    def passes(self, layout: Layout = "contiguous", suffix: str = "") -> list[str]:
        """They set `result` and `gradients`. The layout and the suffix are the cotangents'."""
        seeds = [
            c if c is None else self.array(np.asarray(c), fitting(layout, c.ndim)) + suffix
            for c in self.cotangents
        ]
        return self.backend.call_source(self.call, seeds)

    @property
    def bare_call(self) -> str:
        return f"f({arguments_source(self.call)})"

    @property
    def printing(self) -> list[str]:
        gradients = ['print("gradients:", gradients)'] * self.call.cell.has_backward
        return ['print("result:", result)', *gradients]
