"""Sends every launch to the interpreter, and holds it to a number of steps."""

import hashlib
import itertools
import math
import operator
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

from triton.runtime import interpreter
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

from opcheck.conformance.model import Call
from opcheck.conformance.toolchains import observation
from opcheck.conformance.toolchains.triton import (
    INTERPRETER,
    addresses,
    release,
    shortcuts,
    stand_in_gpu,
)
from opcheck.conformance.toolchains.triton.language import (
    backports,
    libdevice,
    narrow_floats,
    semantics,
    syntax,
    tensor_cores,
)
from opcheck.conformance.toolchains.triton.races import grids

# A step is one operation on a small block, and takes about 50 µs. Steps are counted and not timed,
# so that a busy machine leaves out the same cases as an idle one.
MOST_STEPS = {"quick": 40_000, "standard": 40_000, "deep": 1_000_000}
# A fault that needs thousands of rows is worth more than the others, but need show only once.
_MOST_STEPS_FOR_MANY_ROWS = 150_000
_ROOM_FOR_WAITING = 4  # In another order than the rising one, more programs spin.
_ENTRIES_TO_A_STEP = 4096
_STEPS_TO_COMBINE_AN_ENTRY = 8
_LONGEST_AXES = (2**31 - 1, 65535, 65535)  # Of a grid, in CUDA.


def _most_steps(call: Call) -> int:
    has_many_rows = any(x.ndim > 1 and max(x.shape[:-1]) > 4096 for x in call.case.arrays)
    is_favoured = (has_many_rows and call.cell.check == "forward") or call.compares_batches
    most = max(MOST_STEPS[call.level], _MOST_STEPS_FOR_MANY_ROWS * is_favoured)
    return most * (_ROOM_FOR_WAITING if call.order else 1)


def _require_room(further: float = 0.0) -> None:
    seen = observation.current()
    if seen.call is None or seen.steps + further <= MOST_STEPS["quick"]:
        return
    # A small case has no limit but time, so that an endless loop is a hang and no excuse.
    if seen.call.is_large and seen.steps + further > _most_steps(seen.call):
        seen.give_up(f"too large for {INTERPRETER} at level {seen.call.level}")


def _count_steps() -> None:
    def count(handle: Any) -> None:
        observation.current().steps += 1 + handle.data.size / _ENTRIES_TO_A_STEP
        _require_room()

    def entry_by_entry(combine: Callable[..., Any]) -> Callable[..., Any]:
        def checked(self: Any, blocks: Any) -> Any:
            _require_room(_STEPS_TO_COMBINE_AN_ENTRY * blocks[0].handle.data.size)
            return combine(self, blocks)

        return checked

    interpreter.TensorHandle.__post_init__ = count
    interpreter.ReduceOps.generic_reduce = entry_by_entry(interpreter.ReduceOps.generic_reduce)
    interpreter.ScanOps.generic_scan = entry_by_entry(interpreter.ScanOps.generic_scan)


def _run(kernel: Any, lengths: tuple[Any, ...], given: dict[str, Any]) -> None:
    """The interpreter converts the arguments and runs one program, which stands for our grid."""
    function, seen = kernel.rewrite(), observation.current()
    lengths = tuple(max(operator.index(length), 0) for length in lengths)
    steps_at_start, started = seen.steps, itertools.count()

    def program(arguments: dict[str, Any]) -> None:
        # The first programs of a grid tell early that the rest will not fit.
        if (done := next(started)) >= 4:
            _require_room((seen.steps - steps_at_start) / done * (math.prod(lengths) - done))
        function(**arguments)

    @wraps(function)
    def whole_grid(**arguments: Any) -> None:
        grids.run(function.__name__, lengths, partial(program, arguments), addresses.name_of)

    whole_grid.__signature__ = semantics.signature_of(kernel.fn)  # type: ignore[attr-defined]
    one = (1,) * len(lengths)
    interpreter.GridExecutor(whole_grid, kernel.arg_names, one, kernel.pre_run_hooks)(**given)


def _has_no_entries(argument: Any) -> bool:
    """As when torch works out the result's shape for a `triton_op`."""
    storage = getattr(argument, "untyped_storage", None)
    return storage is not None and storage().device.type == "meta"


@cache
def _interpreted(function: Callable[..., Any]) -> Any:
    libdevice.rebind(function)
    return InterpretedFunction(function)


@cache
def _interpret_language() -> None:
    """At the first launch, since torch.compile needs the compiler's language until then."""
    shortcuts.interpret_language()
    semantics.mend_language()
    narrow_floats.mend_language()
    if release() in backports.RELEASES:
        backports.mend_language()


def install() -> None:
    running: list[Any] = []

    def launch(self: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        observation.current().interpreted_by(INTERPRETER)
        given = dict(zip(self.arg_names, args, strict=False)) | kwargs
        compiled = stand_in_gpu.CompiledKernel(self, semantics.constants_of(self.fn, given))
        if warmup or any(map(_has_no_entries, given.values())):
            return compiled
        _interpret_language()
        libdevice.rebind(self.fn)
        typed = semantics.with_typed_floats(self.fn, given)
        # The interpreter would give a grid's function blocks where the compiler gives numbers.
        grid = tuple(grid(semantics.defaults_of(self.fn) | given) if callable(grid) else grid)
        if math.prod(grid) and any(map(operator.gt, grid, _LONGEST_AXES)):
            raise RuntimeError(f"CUDA refuses the grid {grid}: its limits are {_LONGEST_AXES}")
        running.append(self)
        try:
            _run(self, grid, typed)
        finally:
            running.pop()
        return compiled

    def call_within_kernel(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not running:
            raise TypeError(f"{self.fn.__name__} needs a grid: give the function that launches it")
        return _interpreted(self.fn).rewrite()(*args, **kwargs)

    # Libraries wrap what `triton.jit` gives, and look into it. So it gives what it does on a GPU.
    interpreter.InterpretedFunction = JITFunction
    # The real key follows each name that a kernel uses, and refuses what we have put in `tl`.
    JITFunction.cache_key = property(lambda self: hashlib.sha256(self.src.encode()).hexdigest())
    InterpretedFunction.run = launch
    JITFunction.run = lambda self, *args, **kwargs: launch(_interpreted(self.fn), *args, **kwargs)
    JITFunction.__call__ = InterpretedFunction.__call__ = call_within_kernel
    if release() in backports.RELEASES:
        backports.install()
    semantics.install()
    syntax.install()
    narrow_floats.install()
    tensor_cores.install()
    shortcuts.install()
    addresses.install()
    grids.install()
    libdevice.install()
    _count_steps()
