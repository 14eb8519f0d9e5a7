"""Steps that the backends share in capturing a graph, and in differentiating one."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from opcheck.conformance.backends.quoting import Function
from opcheck.conformance.model import Call

NO_SECOND_DERIVATIVE = "its backward pass cannot be differentiated"


def outputs_to_cut(call: Call) -> list[int]:
    """A captured graph gives an unused output a cotangent of zero, which would turn an undefined
    derivative of that output into NaN. So the graph cuts it off, as a user's would."""
    unused = [i for i, weight in enumerate(call.cotangents) if weight is None]
    return unused if call.cell.mode == "static" else []


def cutting_unused(function: Function, call: Call, detach: Function) -> Function:
    unused = outputs_to_cut(call)
    return _cutting(function, tuple(unused), detach) if unused else function


@lru_cache(maxsize=64)  # The same function each time, so that its graphs are found again.
def _cutting(function: Function, unused: tuple[int, ...], detach: Function) -> Function:
    def cut(*arrays: Any, **params: Any) -> Any:
        outputs = function(*arrays, **params)
        return tuple([detach(x) if i in unused else x for i, x in enumerate(outputs)])

    return cut


def with_writable(arrays: Sequence[Any], call: Call, step: Function) -> list[Any]:
    """Autograd forbids writing to a leaf, so one that may be written to first takes a `step`."""
    return [
        step(x) if role.has_gradient and (role.written or call.contract.may_write_inputs) else x
        for role, x in zip(call.roles, arrays, strict=True)
    ]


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
