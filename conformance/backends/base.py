"""What a backend does: move arrays, run a function in a mode, take gradients. It has no bounds."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from types import SimpleNamespace
from typing import Any, ClassVar, TypeAlias

import numpy as np

from opcheck.conformance.backends.gpu import Gpu, device_name, environment
from opcheck.conformance.backends.quoting import Function, Quoting
from opcheck.conformance.backends.settings import Setting
from opcheck.conformance.model import (
    BadResult,
    Call,
    Cell,
    Layout,
    Skip,
    UsageError,
    framework_of,
    located,
    summarize,
)
from opcheck.conformance.model.arrays import layouts
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.sparse import Value

OperatorSource: TypeAlias = str | Function
"""How a backend offers an operator: an expression for a function with opcheck's signature, in
the names that its `imports` define; or, where that takes more than a line, the function itself.
Reproduction scripts quote both, so such a function uses those names and other functions alone."""
Pullback: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]

# NumPy keeps up to 7 freed blocks of a size, up to about 1 KiB, and hands them out as they are. So
# does glibc, in the user's own process.
CACHED_BLOCKS, LARGEST_CACHED = 8, 1040


class Backend(Quoting):
    """The defaults suit a framework with no graphs, gradients or devices."""

    operators: ClassVar[Mapping[str, OperatorSource]] = {}
    limits: ClassVar[Mapping[str, Callable[[Call], str | None]]] = {}
    """For an operator of the framework's own: why it does not take a call, if it does not."""
    gradient_conventions: ClassVar[Mapping[str, Callable[[Call, Any], Any]]] = {}
    """Per operator: turns a gradient from the framework's convention into the spec's."""
    no_backward_errors: ClassVar[str] = "(?!)"
    """A pattern for what the framework raises when a function cannot be differentiated."""
    static_refusals: ClassVar[str] = "(?!)"
    """A pattern for what its public functions raise where they do not offer a graph."""
    has_strides: ClassVar[bool] = False
    """Whether its arrays are views of memory that can be written to."""
    shares_buffers: ClassVar[bool] = False
    """Whether, on the CPU, it makes such a view without copying the buffer."""
    global_state: ClassVar[Mapping[str, Setting]] = {}
    """What a kernel must leave as it found it."""

    gpu: ClassVar[Gpu] = Gpu()

    def settings(self) -> AbstractContextManager[Any]:
        """What its calls need. They are put back afterwards: the process may be the user's."""
        return nullcontext()

    def version(self) -> str:
        raise NotImplementedError

    def environment(self) -> dict[str, str]:
        """Versions and settings that bear on the results."""
        return {}

    def whole_environment(self) -> dict[str, str]:
        """`environment`, with the GPU where this backend can use one."""
        described = self.environment()
        if "gpu" in described or self.skip(Cell("cuda", "eager", "forward")):
            return described
        return described | environment(device_name())

    def static_method(self, level: str) -> str:
        return ""

    def skip(self, cell: Cell) -> Skip | None:
        """Why no function at all runs in this cell."""
        return None

    def declines(self, call: Call) -> str | None:
        """Why the framework's arrays cannot carry this call, whichever function is judged."""
        return None

    def array_backend(self, call: Call) -> "Backend":
        """The backend whose arrays this call uses."""
        return self

    def offer(self, op: str) -> OperatorSource | None:
        """An operator of the catalogue, or any public function by its dotted name."""
        if op not in self.operators and f"import {framework_of(op)}" in self.imports.splitlines():
            with suppress(UsageError):
                return located(op)[0]
        return self.operators.get(op)

    def function(self, op: str) -> Function:
        offer = self.offer(op) or self.operators[op]
        if not isinstance(offer, str):
            return offer
        names: dict[str, Any] = {}
        exec(self.imports, names)
        function: Function = eval(offer, names)
        return function

    def to_framework(self, value: Any, layout: Layout, device: str) -> Any:
        """A copy of a value, as the framework's array."""
        raise NotImplementedError

    def view_of(self, placement: layouts.Placement, device: str) -> tuple[Any, Callable[[], Array]]:
        """With `has_strides`: the placed array, and a function that reads its whole buffer."""
        raise NotImplementedError

    def laid_out(self, value: Array, layout: Layout, device: str, convert: Function) -> Any:
        """`to_framework` with `has_strides`, given a function that converts a packed array."""
        layout = self.possible(layout)
        if layout in layouts.SHORT_VIEWS:
            return layouts.view(convert(layouts.buffer(value, layout)), layout)
        if not value.size:
            return convert(np.array(value, order="C"))
        return self.view_of(layouts.place(value, layout), device)[0]

    def alias(self, array: Any) -> Any:
        """An array in the same memory, which gets a gradient of its own."""
        return array

    def footprint(self, array: Any) -> Array | None:
        """With `has_strides`: a NumPy array at its addresses, which must never be read."""
        return None

    def refill(self, array: Any, value: Array, device: str) -> None:
        """With `has_strides`: write to an array, as an optimiser does."""
        raise NotImplementedError

    def tile(self, array: Any, copies: Sequence[int]) -> Any:
        return np.tile(array, copies)

    def promoted(self, arrays: Sequence[Any]) -> str:
        """The dtype that the framework's own arithmetic gives to these arrays together."""
        raise NotImplementedError

    def poison_caches(self, sizes: Collection[int], byte: int, device: str) -> None:
        """Fill the freed blocks that an allocator may hand out for so many bytes."""
        for size in (size for size in sizes if size < LARGEST_CACHED):
            _freed_together = [np.full(size, byte, np.uint8) for _ in range(CACHED_BLOCKS)]

    def guarding_allocations(self, call: Call, overruns: list[str]) -> AbstractContextManager[Any]:
        """Within it the kernel's new arrays get guard zones. Each overrun adds a sentence."""
        return nullcontext()

    def to_value(self, array: Any, device: str) -> Value:
        """The framework's array as NumPy's. Raises `BadResult` for anything else."""
        raise NotImplementedError

    def bind(self, function: Function, call: Call) -> Function:
        """The function of the arrays alone, captured as a graph in static mode."""
        return partial(function, **call.case.params)

    def vjp(self, function: Function, arrays: Sequence[Any], call: Call) -> tuple[Any, Pullback]:
        """The result, and a function from cotangents (None for an output that is left out) to the
        gradients of `call.differentiated`, in the convention of `Gradient`.

        The cotangents are NumPy arrays or, with `has_strides`, the framework's. In a grad2 check a
        direction for each gradient follows them, and the gradient of Σ direction·gradient is given.
        """
        raise NotImplementedError

    def is_recorded(self, output: Any) -> bool:
        """Whether an output of `vjp` has a backward pass, as far as can be told without one."""
        return True

    def warm_up(self, cell: Cell, level: str) -> None:
        """Pay the framework's one-off costs, so that they do not count against a time limit."""

    def time(self, call: Callable[[], object], device: str) -> float:
        """The seconds that one call takes, with the work that it queues on the device."""
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    def is_missing_feature(self, error: BaseException) -> bool:
        """Whether an exception is the framework's way to say that it has no such kernel."""
        return isinstance(error, NotImplementedError)

    def explain(self, error: BaseException) -> str:
        """An exception in a line."""
        return summarize(error)


def as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def footprint_at(address: int, shape: Sequence[int], strides: Sequence[int], size: int) -> Array:
    """The strides count entries, each of `size` bytes."""
    steps = tuple(size * stride for stride in strides)
    place = {"data": (address, True), "shape": tuple(shape), "strides": steps}
    return np.asarray(
        SimpleNamespace(__array_interface__={**place, "typestr": f"|V{size}", "version": 3})
    )


def wrong_type(array: object, expected: str) -> BadResult:
    if array is None:
        return BadResult(f"None, not {expected}")
    kind = type(array)
    package = kind.__module__.partition(".")[0]
    name = kind.__name__ if package == "builtins" else f"{package}.{kind.__name__}"
    return BadResult(f"of type {name}, not {expected}")
