"""Tells when a kernel that writes to its arguments has no backward pass, and scripts its calls."""

from collections.abc import Sequence
from typing import Any

import torch

from opcheck.conformance.backends.base import Pullback, as_tuple
from opcheck.conformance.backends.quoting import Function
from opcheck.conformance.model import Call, message_of


def watched(function: Function, arrays: Sequence[Any], call: Call) -> Any:
    """The result, detached if the kernel has no backward pass.

    An argument that it fills behind autograd's back, and returns, would seem to be the identity.
    """
    copies = [(x, x.grad_fn) for x, r in zip(arrays, call.roles, strict=True) if call.may_write(r)]
    result = function(*arrays)
    if not copies or call.needs_backward:
        return result
    unrecorded = [x for x, node in copies if node is not None and x.grad_fn is node]
    outputs = as_tuple(result)
    seeded = (y for y, seed in zip(outputs, call.cotangents, strict=False) if seed is not None)
    if not any(_is_plain_view(y, x) for y in seeded for x in unrecorded):
        return result
    detached = tuple(y.detach() if isinstance(y, torch.Tensor) else y for y in outputs)
    return detached if len(detached) > 1 else detached[0]


def _is_plain_view(output: Any, array: Any) -> bool:
    """Whether it is the array or a view of it, with no backward pass of the kernel's between."""
    if output is not array and getattr(output, "_base", None) is not array:
        return False
    node = output.grad_fn
    while node is not None and node is not array.grad_fn:
        if isinstance(node, torch.autograd.function.BackwardCFunction) or "CppNode" in node.name():
            return False
        node = node.next_functions[0][0] if node.next_functions else None
    return True


def declining(pullback: Pullback, call: Call) -> Pullback:
    """A kernel that works in place has no backward pass if it overwrites what autograd saved."""
    if call.needs_backward or not any(role.may_change for role in call.roles):
        return pullback

    def tried(cotangents: Sequence[Any]) -> Sequence[Any]:
        try:
            return pullback(cotangents)
        except RuntimeError as error:
            if "modified by an inplace operation" not in message_of(error):
                raise
        raise NotImplementedError("it has no backward pass, since it works in place")

    return tried


def leaf_names(call: Call) -> list[str]:
    """In a script."""
    return [x.name + "_leaf" * call.may_write(x) for x in call.of_differentiated(call.roles)]


def source(call: Call, invocation: str) -> list[str]:
    """Lines that make the leaves, and set `result`, in which the written arrays come last."""
    lines = [
        f"{x.name}.copy_({leaf} := {x.name}.clone().requires_grad_())"
        if call.may_write(x)
        else f"{leaf}.requires_grad_()"
        for x, leaf in zip(call.of_differentiated(call.roles), leaf_names(call), strict=True)
    ]
    written = [role.name for role in call.roles if role.written]
    if not written:
        return [*lines, f"result = {invocation}"]
    returned = len(call.outputs) - len(written)
    parts = [*([], ["result"], ["*result"])[min(returned, 2)], *written]
    return [*lines, f"result = {invocation}", f"result = {', '.join(parts)}"]
