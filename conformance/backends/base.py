"""What a backend does: move arrays, run a function in a mode, take gradients. It has no bounds."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, TypeAlias

from opcheck.conformance.calls import Call, Cell, Obstacle
from opcheck.conformance.errors import summarize
from opcheck.conformance.layouts import Layout
from opcheck.conformance.sparse import Value

Function: TypeAlias = Callable[..., Any]
Offer: TypeAlias = str | Function
"""How a backend offers an operator: an expression for a function with opcheck's signature, in
the names that its `imports` define; or, where that takes more than a line, the function itself.
Reproduction scripts quote both, so such a function uses those names and other functions alone."""
Pullback: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]


class BadResult(Exception):
    """What a function returned cannot be read as an array. The text completes "the output is"."""


class Backend:
    """The defaults suit a framework with no graphs, gradients or devices."""

    imports: ClassVar[str] = ""
    all_digits: ClassVar[str] = 'np.set_printoptions(floatmode="unique")'
    """The statement with which a script makes its arrays print in full precision."""
    operators: ClassVar[Mapping[str, Offer]] = {}
    limits: ClassVar[Mapping[str, Callable[[Call], str | None]]] = {}
    """For an operator of the framework's own: why it does not take a call, if it does not."""
    gradient_conventions: ClassVar[Mapping[str, Callable[[Call, Any], Any]]] = {}
    """Per operator: turns a gradient from the framework's convention into the spec's."""

    def version(self) -> str:
        raise NotImplementedError

    def environment(self) -> dict[str, str]:
        """Versions and settings that bear on the results."""
        return {}

    def static_method(self, level: str) -> str:
        return ""

    def obstacle(self, cell: Cell) -> Obstacle | None:
        """Why no function at all runs in this cell."""
        return None

    def declines(self, call: Call) -> str | None:
        """Why the framework's arrays cannot carry this call, whichever function is judged."""
        return None

    def carrier(self, call: Call) -> "Backend":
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

    def to_value(self, array: Any, device: str) -> Value:
        """The framework's array as NumPy's. Raises `BadResult` for anything else."""
        raise NotImplementedError

    def bind(self, function: Function, call: Call) -> Function:
        """The function of the arrays alone, captured as a graph in static mode."""
        return partial(function, **call.case.params)

    def vjp(self, function: Function, arrays: Sequence[Any], call: Call) -> tuple[Any, Pullback]:
        """The result, and a function from NumPy cotangents (None for an output that is left out)
        to the framework's gradients, in the convention of `Gradient`."""
        raise NotImplementedError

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
        """After an exception: whether the device is unusable in this process."""
        return False

    def array_source(self, value: Any, layout: Layout, device: str) -> str:
        """For a reproduction script: an expression that does what `to_framework` does."""
        raise NotImplementedError

    def call_source(self, call: Call, cotangents: Sequence[Any]) -> list[str]:
        """For a reproduction script: lines that set `result`, and in a grad check `gradients`,
        from the function `f` and the arguments under their own names."""
        return [f"result = f({arguments_source(call)})"]


def arguments_source(call: Call) -> str:
    keywords = [f"{name}={value!r}" for name, value in call.case.params.items()]
    return ", ".join([*call.arguments, *keywords])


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


def graph_key(function: Function, call: Call) -> tuple[object, ...]:
    """Calls with the same key can share a captured graph."""
    arrays = [(x.shape, x.dtype, x.size) for x in call.case.arrays]
    return (function, call.cell, repr(call.case.params), *arrays, *call.case.layouts())
