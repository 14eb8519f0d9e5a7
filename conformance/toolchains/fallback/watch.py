"""Watches one pass of a kernel, and decides which of the operators in it are a fallback."""

import math
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, reduce
from operator import or_
from types import FrameType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opcheck.conformance.model import Argument, Call, Fault, Notice, Problem
from opcheck.conformance.model.arrays.tensors import tensors_in
from opcheck.conformance.toolchains import observation, registered
from opcheck.conformance.toolchains.fallback import numpy_arrays, operators, origins, threads
from opcheck.conformance.toolchains.fallback.origins import Origin

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_MOST_SPLITS = 128  # Of one sum, as in split-K or flash decoding.
_LONGEST_LITERAL = 256
_MOST_NAMED = 4
_NOT_THE_KERNELS = ("torch", "numpy", "scipy", "jax", "paddle", "threading", "concurrent")
# Autograd adds up gradients, and undoes broadcasts.
_AUTOGRADS_OWN = ("aten.add", "aten.add_", "aten.sum")
_PARTIAL_SUMS = Notice("torch reduces partial results that the kernel wrote, which is no fallback")
_ONLY_COPIES = Notice("torch copied some results from the arguments, which is no fallback")

_watches: list["Watch"] = []


def _is_number(dtype: Any) -> bool:
    """Wider integers are offsets and indices, where there are other numbers beside them."""
    is_code = dtype.itemsize < 4 and dtype != torch.bool
    return bool(dtype.is_floating_point or dtype.is_complex or is_code)


def _data_in(call: Call) -> tuple[list[Argument], bool]:
    """The arguments that the kernel is to compute with, and whether they are all integers."""
    dtypes = {role: x.dtype for role, x in zip(call.roles, call.case.arrays, strict=True)}
    free = [r for r in call.roles if not r.is_layout and r.dtype not in ("index", "mask")]
    numbers = [
        role
        for role, dtype in dtypes.items()
        if dtype.kind not in "iub" or (role in free and dtype.itemsize < 4 and dtype.kind != "b")
    ]
    return numbers or free or list(call.roles), not numbers


class Watch:
    def __init__(self, call: Call, arrays: Sequence[Any], *, is_backward: bool = False) -> None:
        self._seen, self._is_backward = observation.current(), is_backward
        data, self._has_only_integers = _data_in(call)
        # A variation may give the kernel larger arrays than the case has.
        given = [] if is_backward else list(zip(call.roles, arrays, strict=False))
        shapes = (tuple(x.shape) for role, x in given if role in data)
        self._largest = max(shapes, key=math.prod, default=())
        self._calls: dict[str, dict[str, str]] = {}
        """By library: each function that was a fallback, and where it was first called."""
        self._picker = ""
        for cotangent in tensors_in(arrays) if is_backward else ():
            origins.note(cotangent, Origin.GIVEN)
        for role, x in given:
            if isinstance(x, torch.Tensor):
                origin = Origin.GIVEN if role in data else Origin.CONSTANT
                origins.note(x, origin, is_fixed=not call.may_write(role))

    @contextmanager
    def running(self) -> Iterator[None]:
        _watches.append(self)
        try:
            with threads.within(mode_on), numpy_arrays.following(self), mode_on():
                yield
        finally:
            _watches.pop()
            self._tell()

    def look_at(self, result: Any) -> None:
        """Where the formula only moves data, moving it is the kernel's whole work."""
        found = _joined(x for x in tensors_in(result) if x.numel())
        if Origin.OWN in found or Origin.GIVEN not in found or self._calls:
            return
        if Origin.PICKED in found:
            self._add(Fault("fallback", "torch"), f"{self._picker} makes all its results")
        else:
            self._notice(_ONLY_COPIES)

    def holds_values(self, tensor: Any) -> bool:
        if not tensor.numel():
            return False
        origin = origins.of(tensor)
        is_number = self._has_only_integers or _is_number(tensor.dtype)
        return Origin.GIVEN in origin or (Origin.OWN in origin and is_number)

    def saw(self, library: str, function: str) -> None:
        calls = self._calls.setdefault(library, {})
        if function not in calls:
            calls[function] = _place()

    def run(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        deed = operators.deed_of(op, args, kwargs)
        if deed == "views":
            result = op(*args, **kwargs)
            self._after_view(op, args, result)
            return result
        read, written = operators.operands(op, args, kwargs)
        read = [] if deed == "allocates" else read
        origin, values = _joined([*read, *written]), list(filter(self.holds_values, read))
        if deed == "picks" and values:
            origin |= Origin.PICKED
            self._picker = self._picker or f"{operators.name_of(op)}{_place()}"
        try:
            result = op(*args, **kwargs)
        except Exception:
            if deed == "computes" and any(x.numel() > 1 for x in values):  # It was meant to.
                self.saw("torch", operators.name_of(op))
            raise
        made = [*tensors_in(result), *written]
        if deed in ("computes", "reduces") and values and not _is_autograds(op):
            if deed == "reduces" and self._are_partial(values, made):
                self._notice(_PARTIAL_SUMS)
            # Python could as well work out `q_scale * k_scale`, or `total / count`.
            elif any(x.numel() != 1 for x in (*values, *made)):
                self.saw("torch", operators.name_of(op))
            origin = Origin.OWN
        for tensor in made:
            origins.note(tensor, origin, is_blank=deed == "allocates")
        return result

    def _after_view(self, op: Any, args: Sequence[Any], result: Any) -> None:
        if not isinstance(result, torch.Tensor):
            return
        if not origins.has_storage(args[0]):  # The values of a sparse tensor, or its indices.
            origin = Origin.GIVEN if _is_number(result.dtype) else Origin.CONSTANT
            origins.note(result, origin)
        elif operators.name_of(op) == "aten.lift_fresh" and result.numel() > _LONGEST_LITERAL:
            origins.note(result, Origin.OWN)  # As in torch.tensor(x.tolist()).

    def _are_partial(self, values: Sequence[Any], made: Sequence[Any]) -> bool:
        """Whether it only joins what the kernel's programs have found, each for its own part."""
        if len(values) > 1 or Origin.GIVEN in origins.of(terms := values[0]):
            return False
        is_long = terms.numel() > _MOST_SPLITS * made[0].numel()
        # A backward pass may have a program for each row. Idle programs leave zeros, and along an
        # axis of 1 there is nothing to reduce.
        if self._is_backward or not is_long or 1 in self._largest:
            return True
        count = int(terms.numel())
        return count < math.prod(self._largest) or 3 * int(terms.count_nonzero()) < count

    def _notice(self, notice: Notice) -> None:
        self._seen.notices = tuple(dict.fromkeys([*self._seen.notices, notice]))

    def _tell(self) -> None:
        for library, calls in self._calls.items():
            if library == "NumPy" and "SciPy" in self._calls:
                continue
            (first, place), *others = calls.items()
            names = [name for name, _ in others[:_MOST_NAMED]] + ["more"] * (
                len(others) > _MOST_NAMED
            )
            also = f" (then {', '.join(names)})" if others and library in ("torch", "NumPy") else ""
            fault = Fault("fallback", library, " in the backward pass" * self._is_backward)
            self._add(fault, f"{first}{place} computes with its values{also}")

    def _add(self, fault: Fault, what: str) -> None:
        if all(problem.fault != fault for problem in self._seen.problems):
            message = f"{what}. With --forbid fallback, the kernel's own code must do that"
            self._seen.problems.append(Problem(fault, message))


def _joined(tensors: Any) -> Origin:
    return reduce(or_, map(origins.of, tensors), Origin.CONSTANT)


def _callers() -> Iterator[FrameType]:
    """From the innermost, without ours."""
    frame: FrameType | None = sys._getframe()
    while frame := frame and frame.f_back:
        if not str(frame.f_globals.get("__name__", __name__)).startswith("opcheck.conformance"):
            yield frame
        elif frame.f_code.co_name in ("_execute", "pullback"):
            return


def _place() -> str:
    for frame in _callers():
        if frame.f_globals["__name__"].partition(".")[0] not in _NOT_THE_KERNELS:
            return f" at {os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
    return ""


def _is_autograds(op: Any) -> bool:
    """The derivative of a view or a copy is no fallback, and any other's forward pass was one."""
    if (node := torch._C._current_autograd_node()) is None:
        return False
    caller = next(_callers(), None)
    if caller is not None and caller.f_code.co_name != "_engine_run_backward":
        return False
    return "CppNode" not in node.name() or operators.name_of(op) in _AUTOGRADS_OWN


class _Mode(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first call would import it, which takes seconds.

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not _watches:
            return op(*args, **kwargs)
        if isinstance(op, torch._ops.OpOverload):
            # These come whole where autograd is off, and what counts is what they call.
            if _is_composite(op):
                with mode_on():
                    return op._op_dk(_COMPOSITE, *args, **kwargs)
            if not registered.is_torchs(op):
                with mode_on():
                    return op.redispatch(_below_modes([args, kwargs]), *args, **kwargs)
        return _watches[-1].run(op, args, kwargs)


@cache
def _is_composite(op: Any) -> bool:
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return op.namespace != "prim" and bool(has_kernel(op.name(), _COMPOSITE))


def _below_modes(arguments: Any) -> Any:
    keys = [torch._C._dispatch_keys(x) for x in tensors_in(arguments)]
    later = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.Python)
    return (
        (reduce(or_, keys) & later) if keys else torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
    )


@contextmanager
def mode_on() -> Iterator[None]:
    """In this thread. Entering a mode in the usual way sets flags that all threads share."""
    torch._C._push_on_torch_dispatch_stack(_Mode())
    try:
        yield
    finally:
        torch._C._pop_torch_dispatch_stack(None)
