"""Sends every launch to the interpreter, and holds it to a number of steps."""

import math
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any

from triton.runtime import interpreter
from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction, _triton_jit_function_registry

from opcheck.conformance.model import Call
from opcheck.conformance.toolchains import observation
from opcheck.conformance.toolchains.triton import (
    INTERPRETER,
    addresses,
    libdevice,
    semantics,
    shortcuts,
    stand_in_gpu,
)

# A step is one operation on a small block, and takes about 50 µs. Steps are counted and not timed,
# so that a busy machine leaves out the same cases as an idle one.
MOST_STEPS = {"quick": 40_000, "standard": 40_000, "deep": 1_000_000}
# A fault that needs thousands of rows is worth more than the others, but need show only once.
_MOST_STEPS_FOR_MANY_ROWS = 150_000
_ENTRIES_TO_A_STEP = 4096
_STEPS_TO_COMBINE_AN_ENTRY = 8
_NOT_USERS = ("triton", "torch")

_defined: list[Any] = []


def users_kernels() -> list[Any]:
    kernels = [*_defined, *_triton_jit_function_registry.values()]
    return [k for k in kernels if str(k.fn.__module__).partition(".")[0] not in _NOT_USERS]


def _most_steps(call: Call) -> int:
    has_many_rows = any(x.ndim > 1 and max(x.shape[:-1]) > 4096 for x in call.case.arrays)
    is_favoured = has_many_rows and call.cell.check == "forward"
    return max(MOST_STEPS[call.level], _MOST_STEPS_FOR_MANY_ROWS * is_favoured)


def _require_room(further: float = 0.0) -> None:
    seen = observation.current()
    if seen.call is None or seen.steps + further <= MOST_STEPS["quick"]:
        return
    # A small case has no limit but time, so that an endless loop is a hang and no excuse.
    if seen.call.is_large and seen.steps + further > _most_steps(seen.call):
        seen.give_up(f"too large for {INTERPRETER} at level {seen.call.level}")


def _count_steps() -> None:
    builder, steps_at_start = interpreter.interpreter_builder, [0.0]
    start_program = builder.set_grid_idx

    def count(handle: Any) -> None:
        observation.current().steps += 1 + handle.data.size / _ENTRIES_TO_A_STEP
        _require_room()

    def next_program(x: int, y: int, z: int) -> None:
        """The first programs of a grid tell early that the rest will not fit."""
        done = (x * builder.grid_dim[1] + y) * builder.grid_dim[2] + z
        if done == 0:
            steps_at_start[0] = observation.current().steps
        elif done >= 4:
            each = (observation.current().steps - steps_at_start[0]) / done
            _require_room(each * (math.prod(builder.grid_dim) - done))
        start_program(x, y, z)

    def entry_by_entry(combine: Callable[..., Any]) -> Callable[..., Any]:
        def checked(self: Any, blocks: Any) -> Any:
            _require_room(_STEPS_TO_COMBINE_AN_ENTRY * blocks[0].handle.data.size)
            return combine(self, blocks)

        return checked

    interpreter.TensorHandle.__post_init__ = count
    builder.set_grid_idx = next_program
    interpreter.ReduceOps.generic_reduce = entry_by_entry(interpreter.ReduceOps.generic_reduce)
    interpreter.ScanOps.generic_scan = entry_by_entry(interpreter.ScanOps.generic_scan)


def _take_turns_at_configs() -> None:
    """Nothing can be timed, and any config may win on some GPU, so each gets some of the cases."""
    prune, run = Autotuner.prune_configs, Autotuner.run

    def one_config(self: Any, kwargs: dict[str, Any]) -> list[Any]:
        configs, call = list(prune(self, kwargs)), observation.current().call
        shapes = [x.shape for x in call.case.arrays] if call else []
        return [configs[zlib.crc32(repr(shapes).encode()) % len(configs)]]

    def run_afresh(self: Any, *args: Any, **kwargs: Any) -> Any:
        self.cache.clear()
        return run(self, *args, **kwargs)

    Autotuner.prune_configs, Autotuner.run = one_config, run_afresh
    Autotuner._bench = lambda *_, **__: [0.0]


@cache
def _interpreted(function: Callable[..., Any]) -> Any:
    return InterpretedFunction(function)


def install(*, pretend_gpu: bool) -> None:
    define, run = InterpretedFunction.__init__, InterpretedFunction.run
    running: list[Any] = []

    def define_and_note(self: Any, function: Any, **options: Any) -> None:
        define(self, function, **options)
        _defined.append(self)
        if pretend_gpu and str(function.__module__).partition(".")[0] not in _NOT_USERS:
            stand_in_gpu.pretend()

    def launch(self: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        observation.current().interpreted_by(INTERPRETER)
        shortcuts.interpret_language()
        given = dict(zip(self.arg_names, args, strict=False)) | kwargs
        typed = semantics.with_typed_floats(self.fn, given)
        # The interpreter would give a grid's function blocks where the compiler gives numbers.
        grid = tuple(grid(semantics.defaults_of(self.fn) | given) if callable(grid) else grid)
        running.append(self)
        try:
            return run(self, grid=grid, warmup=warmup, **typed)
        finally:
            running.pop()

    def call_within_kernel(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not running:
            raise TypeError(f"{self.fn.__name__} needs a grid: give the function that launches it")
        return _interpreted(self.fn).rewrite()(*args, **kwargs)

    InterpretedFunction.__init__, InterpretedFunction.run = define_and_note, launch
    # Triton's own functions, such as tl.sum, were made for the compiler as it was imported.
    JITFunction.run = lambda self, *args, **kwargs: launch(_interpreted(self.fn), *args, **kwargs)
    JITFunction.__call__ = InterpretedFunction.__call__ = call_within_kernel
    semantics.install()
    shortcuts.install()
    addresses.install()
    libdevice.install()
    _count_steps()
    _take_turns_at_configs()
