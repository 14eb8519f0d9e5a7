"""What a backend does, as lines of a reproduction script."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from opcheck.conformance.model import Call, Layout
from opcheck.conformance.model.arrays import layouts
from opcheck.conformance.model.arrays.entries import Array

Function: TypeAlias = Callable[..., Any]


class Quoting:
    """The half of `Backend` that writes source."""

    imports: ClassVar[str] = ""
    all_digits: ClassVar[str] = 'np.set_printoptions(floatmode="unique")'
    """The statement with which a script makes its arrays print in full precision."""
    blank_source: ClassVar[str] = ""
    """With `has_strides`: an expression for {} unwritten entries like those of `x`."""

    def possible(self, layout: Layout) -> Layout:
        """The layout, or the nearest that the framework has."""
        return layout

    def array_source(self, value: Any, layout: Layout, device: str) -> str:
        """For a reproduction script: an expression that does what `to_framework` does."""
        raise NotImplementedError

    def view_source(self, buffer: str, placement: layouts.Placement) -> str:
        """With `has_strides`: an expression for the placed array, from one for its storage."""
        raise NotImplementedError

    def storage_source(self, name: str) -> str:
        """An expression for the buffer that an array is a view of, if the framework has one."""
        return ""

    def refill_source(self, name: str, value: str) -> str:
        return f"{name}[...] = {value}"

    def placed_source(self, placement: layouts.Placement, device: str) -> str:
        storage = placement.memory.view(placement.dtype)[placement.start :]
        if placement.poison is None:  # The buffer is vast, and only its entries matter.
            entries = np.array(placement.entries(placement.memory), order="C")
            view = self.view_source(self.blank_source.format(storage.size), placement)
            filled = f"(lambda v: (v.__setitem__(..., x), v)[1])({view})"
            return f"(lambda x: {filled})({self.array_source(entries, 'contiguous', device)})"
        return self.view_source(self.array_source(storage, "contiguous", device), placement)

    def laid_out_source(self, value: Array, layout: Layout, device: str, source: Function) -> str:
        """`array_source` with `has_strides`, given a function that quotes a packed array."""
        layout = self.possible(layout)
        if layout in layouts.SHORT_VIEWS:
            return f"{source(layouts.buffer(value, layout))}{layouts.SHORT_VIEWS[layout]}"
        if not value.size:
            return str(source(value))
        return self.placed_source(layouts.place(value, layout), device)

    def call_source(self, call: Call, cotangents: Sequence[str | None]) -> list[str]:
        """For a reproduction script: lines that set `result`, and in a grad check `gradients`,
        from `f`, the arguments under their own names, and an expression for each cotangent."""
        return [f"result = f({arguments_source(call)})"]


def arguments_source(call: Call) -> str:
    keywords = [f"{name}={value!r}" for name, value in call.case.params.items()]
    return ", ".join([*call.arguments, *keywords])


def directions_source(backend: Quoting, call: Call) -> str:
    directions = call.cotangents[len(call.outputs) :]
    sources = (backend.array_source(d, "contiguous", call.cell.device) for d in directions)
    return f"directions = [{', '.join(sources)}]"
