"""What a backend does: move arrays, run a function in a mode, take gradients. It has no bounds."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, ClassVar, TypeAlias

import numpy as np

from opcheck.conformance.backends import gpu
from opcheck.conformance.model import Call, Cell, Layout, Skip, UsageError, fitting, summarize
from opcheck.conformance.model.arrays import layouts
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.sparse import Value

Function: TypeAlias = Callable[..., Any]
OperatorSource: TypeAlias = str | Function
"""How a backend offers an operator: an expression for a function with opcheck's signature, in
the names that its `imports` define; or, where that takes more than a line, the function itself.
Reproduction scripts quote both, so such a function uses those names and other functions alone."""
Delay: TypeAlias = Callable[[Sequence[Any]], None]
Pullback: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]

# NumPy keeps up to 7 freed blocks of a size, up to about 1 KiB, and hands them out as they are. So
# does glibc, if the user's GLIBC_TUNABLES has replaced the workers' own.
CACHED_BLOCKS, LARGEST_CACHED = 8, 1040


NO_SECOND_DERIVATIVE = "its backward pass cannot be differentiated"


class BadResult(Exception):
    """What a function returned cannot be read as an array. The text completes "the output is"."""

    kind = "unreadable"

    @property
    def detail(self) -> str:
        return str(self)


class Backend:
    """The defaults suit a framework with no graphs, gradients or devices."""

    imports: ClassVar[str] = ""
    all_digits: ClassVar[str] = 'np.set_printoptions(floatmode="unique")'
    """The statement with which a script makes its arrays print in full precision."""
    operators: ClassVar[Mapping[str, OperatorSource]] = {}
    limits: ClassVar[Mapping[str, Callable[[Call], str | None]]] = {}
    """For an operator of the framework's own: why it does not take a call, if it does not."""
    gradient_conventions: ClassVar[Mapping[str, Callable[[Call, Any], Any]]] = {}
    """Per operator: turns a gradient from the framework's convention into the spec's."""
    no_backward_errors: ClassVar[str] = "(?!)"
    """A pattern for what the framework raises when a function cannot be differentiated."""
    no_gpu_errors: ClassVar[str] = "(?!)"
    """A pattern for what it raises when a function asks for a GPU, and there is none."""
    full_precision: ClassVar[str] = ""
    """Statements that turn off the shortcuts which its operators take on a GPU, such as TF32."""
    has_strides: ClassVar[bool] = False
    """Whether its arrays are views of memory that can be written to."""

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
        return described | gpu.environment(gpu.device_name())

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

    def function(self, op: str) -> Function:
        offer = self.operators[op]
        if not isinstance(offer, str):
            return offer
        names: dict[str, Any] = {}
        exec(self.imports, names)
        function: Function = eval(offer, names)
        return function

    def to_framework(self, value: Any, layout: Layout, device: str) -> Any:
        """A copy of a value, as the framework's array."""
        raise NotImplementedError

    def possible(self, layout: Layout) -> Layout:
        """The layout, or the nearest that the framework has."""
        return layout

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

    def refill(self, array: Any, value: Array, device: str) -> None:
        """With `has_strides`: write to an array, as an optimiser does."""
        raise NotImplementedError

    def refill_source(self, name: str, value: str) -> str:
        return f"{name}[...] = {value}"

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

    def device_failed(self, device: str) -> bool:
        """Waits for a GPU's queued work, and says whether it is now unusable in this process."""
        return False

    def take_gpu(self, index: int) -> None:
        """Make this GPU the one that "cuda" means in this process."""
        if index:
            raise UsageError(
                f"the example is on cuda:{index}, and only torch kernels run on another GPU than"
                " the first. Choose it with CUDA_VISIBLE_DEVICES."
            )

    def free_gpu_bytes(self) -> int | None:
        return None

    def release_gpu_memory(self) -> None:
        """Give back what a large case has left in the framework's cache, for the other workers."""

    def failed_launch(self) -> str:
        """The error of a launch that nobody has looked at, and which leaves the GPU usable."""
        return ""

    def side_stream(self, *, late_inputs: bool) -> AbstractContextManager[Delay] | None:
        """Within it another stream than the default one is current. None if there are no streams.

        It gives a step to take before each pass, after which a launch on the wrong stream shows.
        """
        return None

    def side_stream_source(self, call: Call) -> list[str]:
        raise NotImplementedError

    def gpu_source(self, call: Call) -> list[str]:
        """For a script: what a worker does before a call on the GPU."""
        return self.full_precision.splitlines() if call.impl is None else []

    def array_source(self, value: Any, layout: Layout, device: str) -> str:
        """For a reproduction script: an expression that does what `to_framework` does."""
        raise NotImplementedError

    def view_source(self, buffer: str, placement: layouts.Placement) -> str:
        """With `has_strides`: an expression for the placed array, from one for its storage."""
        raise NotImplementedError

    def storage_source(self, name: str) -> str:
        """An expression for the buffer that an array is a view of, if the framework has one."""
        return ""

    def placed_source(self, placement: layouts.Placement, device: str) -> str:
        storage = placement.memory.view(placement.dtype)[placement.start :]
        return self.view_source(self.array_source(storage, "contiguous", device), placement)

    def laid_out_source(self, value: Array, layout: Layout, device: str, source: Function) -> str:
        """`array_source` with `has_strides`, given a function that quotes a packed array."""
        layout = self.possible(layout)
        if layout in layouts.SHORT_VIEWS:
            return f"{source(layouts.buffer(value, layout))}{layouts.SHORT_VIEWS[layout]}"
        if not value.size:
            return str(source(value))
        return self.placed_source(layouts.place(value, layout), device)

    def call_source(self, call: Call, cotangents: Sequence[Any]) -> list[str]:
        """For a reproduction script: lines that set `result`, and in a grad check `gradients`,
        from the function `f` and the arguments under their own names."""
        return [f"result = f({arguments_source(call)})"]


def arguments_source(call: Call) -> str:
    keywords = [f"{name}={value!r}" for name, value in call.case.params.items()]
    return ", ".join([*call.arguments, *keywords])


def cotangent_source(backend: Backend, call: Call, cotangent: Any) -> str:
    layout = fitting(call.usage.cotangent, cotangent.ndim)
    return guarded_source(backend, call, np.asarray(cotangent), layout) + tiling_source(call)


def directions_source(backend: Backend, call: Call) -> str:
    directions = call.weights[len(call.outputs) :]
    sources = (backend.array_source(d, "contiguous", call.cell.device) for d in directions)
    return f"directions = [{', '.join(sources)}]"


def tiling_source(call: Call) -> str:
    """What follows the expression for an array that is tiled."""
    if call.usage.steps != "tiled":
        return ""
    return f"[np.arange({call.usage.length}) % {call.outputs[0].shape[0]}]"


def guarded_source(backend: Backend, call: Call, value: Any, layout: Layout) -> str:
    """`array_source`, with a guard zone behind the array if the call has a poison."""
    device, poison = call.cell.device, call.usage.poison
    if poison is None or not value.size or not backend.has_strides or call.is_sparse:
        return backend.array_source(value, layout, device)
    return backend.placed_source(layouts.place(value, backend.possible(layout), poison), device)


def as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def wrong_type(array: object, expected: str) -> BadResult:
    if array is None:
        return BadResult(f"None, not {expected}")
    kind = type(array)
    package = kind.__module__.partition(".")[0]
    name = kind.__name__ if package == "builtins" else f"{package}.{kind.__name__}"
    return BadResult(f"of type {name}, not {expected}")


def outputs_to_cut(call: Call) -> list[int]:
    """A captured graph gives an unused output a cotangent of zero, which would turn an undefined
    derivative of that output into NaN. So the graph cuts it off, as a user's would."""
    unused = [i for i, weight in enumerate(call.weights) if weight is None]
    return unused if call.cell.mode == "static" else []


def cutting_unused(function: Function, call: Call, detach: Function) -> Function:
    unused = outputs_to_cut(call)

    def cut(*arrays: Any, **params: Any) -> Any:
        outputs = function(*arrays, **params)
        return tuple([detach(x) if i in unused else x for i, x in enumerate(outputs)])

    return cut if unused else function


def holding_constant(function: Function, arrays: Sequence[Any], call: Call) -> Function:
    """The function of the differentiated arrays alone."""

    def of_differentiated(*some: Any) -> Any:
        given = dict(zip(call.differentiated, some, strict=True))
        return function(*(given.get(i, array) for i, array in enumerate(arrays)))

    return of_differentiated


def graph_key(function: Function, call: Call) -> tuple[object, ...]:
    """Calls with the same key can share a captured graph."""
    arrays = [(x.shape, x.dtype, x.size) for x in call.case.arrays]
    return (function, call.cell, repr(call.case.params), *arrays, *call.case.layouts())
