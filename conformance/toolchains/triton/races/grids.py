"""Runs one launch's grid under a scheduler, and tells the observation of its conflicts."""

import ast
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from opcheck.conformance.model.races import Conflict, ProgramOrder
from opcheck.conformance.toolchains import observation
from opcheck.conformance.toolchains.triton.language.semantics import block
from opcheck.conformance.toolchains.triton.races import conflicts, orders
from opcheck.conformance.toolchains.triton.races.accesses import LOAD, STORE, Access, Log
from opcheck.conformance.toolchains.triton.races.scheduler import Index, Scheduler, index_of

_VERBS = {LOAD: "reads {}", STORE: "writes {}"}
_TURNS_TO_TIME_OUT = 64


@dataclass(frozen=True)
class _Launch:
    scheduler: Scheduler
    log: Log | None


_launches: list[_Launch] = []


def run(
    kernel: str, grid: Sequence[int], body: Callable[[], None], name_of: Callable[[int], str]
) -> None:
    """`body` is one program, and `name_of` names the argument that holds an address."""
    builder, seen, order = interpreter.interpreter_builder, observation.current(), orders.current()
    x, y, z = (*grid, 1, 1, 1)[:3]
    builder.set_grid_dim(x, y, z)
    own_order = order if order and order.kernel == kernel else None
    scheduler = Scheduler((x, y, z), own_order, body, lambda index: builder.set_grid_idx(*index))
    log = Log() if seen.call and not order and math.prod(grid) > 1 else None
    _launches.append(_Launch(scheduler, log))
    try:
        scheduler.run()
    finally:
        _launches.pop()
    for pair in conflicts.find(log.accesses) if log else ():
        seen.conflicts.append(_described(pair, kernel, (x, y, z), name_of(pair.address)))


def before(access: Access) -> None:
    launch = _launches[-1]
    launch.scheduler.before(access)
    if launch.log:
        launch.log.add(access)


def _described(pair: conflicts.Pair, kernel: str, grid: Index, argument: str) -> Conflict:
    rank = max(axis for axis in range(3) if grid[axis] > 1) + 1

    def program(access: Access) -> str:
        index = index_of(access.program, grid)
        return f"program {index[:rank] if rank > 1 else index[0]}"

    def deed(access: Access, what: str) -> str:
        verb = _VERBS.get(access.kind, "updates {} atomically").format(what)
        within = "" if access.function == kernel else f" of {access.function}"
        return f"{program(access)} {verb} at line {access.line}{within}"

    first = pair.first
    return Conflict(
        f"{deed(first, argument)}, and {deed(pair.second, 'the same entry')}",
        pair.protection,
        ProgramOrder(kernel, index_of(first.program, grid), first.line, pair.visit),
        f"If {program(first)} is held up before line {first.line}",
    )


def _loop_turns(key: int) -> None:
    _launches[-1].scheduler.turn(key)


def _tell_of_turns(self: ast.NodeTransformer, node: ast.While) -> ast.AST:
    self.generic_visit(node)
    node.body[:0] = ast.parse(f"_loop_turns({id(node)})").body
    return node


def _poll(pointers: Any, expected: Any, timeout: Any, *_: Any) -> Any:
    """`tl.atomic_poll`, whose own loop would let no other program run."""
    builder = interpreter.interpreter_builder
    mask, matched = block(np.ones(pointers.data.shape), tl.int1), False
    for turn in count():
        matched |= builder.create_atomic_load(pointers, mask, None, None).data == expected.data
        if np.all(matched) or (timeout is not None and turn == _TURNS_TO_TIME_OUT):
            break
        _loop_turns(0)
    return block(matched, tl.int1)


def install() -> None:
    interpreter._loop_turns = _loop_turns  # A rewritten kernel sees that module's names.
    type(interpreter.FunctionRewriter.ast_transformer).visit_While = _tell_of_turns
    interpreter.interpreter_builder.create_atomic_poll = _poll
