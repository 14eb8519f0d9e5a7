"""Reads the example: which of its arguments are arrays, and how they are passed."""

import copy
import inspect
import keyword
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from opcheck.conformance.bounds.rounding.shadow import dtype_name
from opcheck.conformance.model import FLOATS, INTEGERS, UsageError
from opcheck.conformance.specs.formula.convention import Convention, built, is_module, state_of
from opcheck.conformance.specs.formula.families.dimensions import Shape
from opcheck.conformance.specs.formula.formula import Formula, to_tensor
from opcheck.conformance.specs.formula.host import OnHost, Tracking, device_of

_MOST_WEIGHTS = 2**18  # A module's class with more is built narrower.
_SCALED_FROM = 128
_MOST_ALLOCATED = 2**23
_MOST_MADE = 2**27  # Entries in one tensor of an example that has no other size.
_OURS_IN_A_SCRIPT = ("f", "g", "k_", "np", "torch", "result", "gradients", "cotangents")
_FACTORIES = ("rand", "randn", "randint", "zeros", "ones", "empty", "full")


@dataclass(frozen=True)
class Example:
    formula: Formula
    tensors: list[Tensor]
    """The user's own; or on the meta device, if they are too large to allocate."""
    device: Any
    """A `torch.device`: the one that the user meant, wherever the tensors are."""
    defaults: Mapping[str, Any]
    """The formula's own defaults."""
    remake: Callable[[Sequence[Shape]], list[Tensor]] | None = None
    """For an example that was not allocated: makes it in other shapes."""
    notes: tuple[str, ...] = ()


def read(
    function: Any, args: Any, kwargs: Mapping[str, Any] | None, init: Sequence[Any] = ()
) -> Example:
    """`args` may be a function that makes them, which is then first run without allocating."""
    if not callable(function):
        raise UsageError(f"a formula is a function or a module, not {type(function).__name__}")
    make = args if callable(args) else None
    given = None
    with suppress(Exception):  # It may look at its values, which the meta device does not have.
        given = _made(make, "meta") if make else None
    narrowing: dict[int, int] = {}
    if isinstance(function, type) and is_module(function):
        narrowing = _narrowing(function, init, given)
        init = _renumbered(init, narrowing)
        with OnHost("cpu"):
            function = built(function, init)
    elif is_module(function):
        function = copy.deepcopy(function).cpu()
    is_large = given is not None and sum(x.numel() for x in _tensors_in(given)) > _MOST_ALLOCATED
    if make:
        device = "meta" if is_large else "cpu"
        given = _made(make, device, lambda shape: _renumbered(shape, narrowing))
    args, kwargs = _split(given if make else args, kwargs)
    example = _named(function, args, kwargs, tuple(init))
    notes = [
        f"Built the modules with {', '.join(f'{new} for {old}' for old, new in narrowing.items())}."
    ] * bool(narrowing)
    if not (make and is_large):
        return replace(example, notes=tuple(notes))
    inputs = len(example.formula.convention.inputs)

    def remake(shapes: Sequence[Shape]) -> list[Tensor]:
        old = [tuple(x.shape) for x in example.tensors]
        by_shape = dict(zip(old[:inputs], shapes, strict=False))
        made = _made(
            make,
            "cpu",
            lambda shape: by_shape.get(narrow := _renumbered(shape, narrowing), narrow),
        )
        tensors = _tensors_in(made) + example.tensors[inputs:]
        if [tuple(x.shape) for x in tensors] != list(shapes):
            raise UsageError("the example is too large, and cannot be scaled down: make it smaller")
        return tensors

    return replace(example, remake=remake, notes=tuple(notes))


def cut_down(tensors: Sequence[Tensor], shapes: Sequence[Shape]) -> list[Tensor]:
    """A corner of each tensor. Integers that may count along an axis are kept within it."""
    axes = sorted(
        (old, new, i)
        for i, (x, shape) in enumerate(zip(tensors, shapes, strict=True))
        for old, new in zip(x.shape, shape, strict=True)
    )
    corners = []
    for i, (x, shape) in enumerate(zip(tensors, shapes, strict=True)):
        corner = x[tuple(map(slice, shape))]
        if not x.is_floating_point() and x.dtype != torch.bool and x.numel():
            top = int(x.max())
            old, new = next(((o, n) for o, n, j in axes if j != i and o >= top), (1, 1))
            if new < old:  # In proportion, so that offsets stay sorted and end where they must.
                corner = torch.where(corner > 0, corner.long() * new // old, corner).to(x.dtype)
            if top == old and x.ndim == 1 and x[-1] == top:
                corner = torch.cat([corner[:-1], corner.new_tensor([new])])
        corners.append(corner)
    return corners


def _split(given: Any, kwargs: Mapping[str, Any] | None) -> tuple[list[Any], dict[str, Any]]:
    """A function of inputs gives a list, a dict of keywords, or the pair of both."""
    if (
        isinstance(given, tuple)
        and len(given) == 2
        and isinstance(given[0], tuple | list)
        and isinstance(given[1], dict)
    ):
        return list(given[0]), {**given[1], **(kwargs or {})}
    if isinstance(given, dict):
        return [], {**given, **(kwargs or {})}
    return list(given) if isinstance(given, tuple | list) else [given], dict(kwargs or {})


def _tensors_in(given: Any) -> list[Tensor]:
    if isinstance(given, dict):
        given = list(given.values())
    if isinstance(given, tuple | list):
        return [x for item in given for x in _tensors_in(item)]
    return [given] if isinstance(given, Tensor) else []


def _named(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], init: tuple[Any, ...]
) -> Example:
    try:
        parameters = list(
            inspect.signature(getattr(function, "forward", function)).parameters.values()
        )
    except (TypeError, ValueError):
        parameters = []
    by_position = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
    positional = [
        name + "_" * (name in _OURS_IN_A_SCRIPT)
        for name in (*by_position, *(f"x{i}" for i in range(len(by_position), len(args))))
    ][: len(args)]
    tensors: dict[str, Tensor] = {}
    lists, params = {}, {}
    for name, value in (*zip(positional, args, strict=True), *kwargs.items()):
        if isinstance(value, np.ndarray):
            value = to_tensor(value)
        if isinstance(value, Tensor):
            tensors[name] = value
        elif members := _tensors_in(value):
            lists[name] = tuple(f"{name}_{i}" for i in range(len(members)))
            tensors |= zip(lists[name], members, strict=True)
        else:
            params[name] = value
    if not tensors:
        raise UsageError(
            "the example has no tensor; give the formula's arguments, as in (x, weight)"
        )
    device = _common_device(tensors)
    on_host = [name for name, x in tensors.items() if device_of(x).type == "cpu" != device.type]
    state = state_of(function) if is_module(function) else {}
    for name, tensor in state.items():
        spelt = re.sub(r"^(?=\d)|\W", "_", name)
        tensors[spelt + "_" * (spelt in tensors or keyword.iskeyword(spelt))] = tensor
    for name, tensor in tensors.items():
        if (
            dtype_name(tensor) not in (*FLOATS, *INTEGERS, "bool", "uint8", "int8", "int16")
            or tensor.layout != torch.strided
        ):
            raise UsageError(
                f"{name} is {tensor.dtype}; a formula takes dense real, integer and bool tensors"
            )
    convention = Convention(
        arrays=tuple(tensors),
        positional=tuple(positional),
        lists=lists,
        state={name: tuple(x.shape) for name, x in state.items()},
        buffers=frozenset(dict(function.named_buffers()) if state else ()),
        init=init,
        on_host=tuple(on_host),
    )
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    detached = [x.detach() for x in tensors.values()]
    formula = Formula(function, convention, params, may_name_devices=True)
    return Example(formula, detached, device, defaults)


def _common_device(tensors: Mapping[str, Tensor]) -> Any:
    def in_full(device: Any) -> Any:
        is_open = device.type == "cuda" and device.index is None
        current = torch.cuda.current_device() if is_open and torch.cuda.is_initialized() else 0
        return torch.device(device.type, device.index or current)

    found = {in_full(device_of(x)): name for name, x in tensors.items()}
    others = {device: name for device, name in found.items() if device.type != "cpu"}
    if len(others) > 1:
        places = " and ".join(f"{name} on {device}" for device, name in others.items())
        raise UsageError(f"the example has {places}; a kernel is judged on one device")
    return next(iter(others or found))


def _renumbered(given: Any, numbers: Mapping[int, int]) -> Any:
    if isinstance(given, tuple | list):
        return type(given)(_renumbered(item, numbers) for item in given)
    return numbers.get(given, given) if type(given) is int else given


def _narrowing(kind: Any, init: Sequence[Any], given: Any) -> dict[int, int]:
    """Smaller widths to build a module's class from, if its weights are many."""
    widths = sorted(
        {
            n
            for item in init
            for n in (item if isinstance(item, tuple | list) else [item])
            if type(n) is int and n >= _SCALED_FROM
        }
    )
    chosen: dict[int, int] = {}
    for halvings in range(12 if given is not None else 0):
        numbers = {n: max(n >> halvings, 4) for n in widths} if halvings else {}
        try:
            with OnHost("meta"):
                module = kind(*_renumbered(list(init), numbers))
                args, kwargs = _split(given, None)
                module(
                    *(
                        x.new_empty(_renumbered(tuple(x.shape), numbers))
                        if isinstance(x, Tensor)
                        else x
                        for x in args
                    ),
                    **kwargs,
                )
        except Exception:
            continue
        chosen = numbers
        if sum(x.numel() for x in state_of(module).values()) <= _MOST_WEIGHTS:
            break
    return chosen


def _made(make: Callable[[], Any], device: str, reshape: Callable[[Shape], Shape] = tuple) -> Any:
    """What the function returns, with its tensors made on this device."""
    with torch.random.fork_rng([]), Tracking(device), _Resizing(device, reshape):
        torch.manual_seed(0)
        return make()


class _Resizing(TorchFunctionMode):  # type: ignore[misc]
    """Changes the shapes that torch.rand and its like are asked for."""

    def __init__(self, device: str, reshape: Callable[[Shape], Shape]) -> None:
        super().__init__()
        self._device, self._reshape = device, reshape

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name in _FACTORIES:
            if "size" not in kwargs:
                place = next((i for i, x in enumerate(args) if isinstance(x, tuple | list)), None)
                size = args if place is None else args[place]
                kwargs["size"], args = (
                    size,
                    () if place is None else args[:place] + args[place + 1 :],
                )
                if name == "full" and args:
                    kwargs["fill_value"], args = args[0], ()
            kwargs["size"] = self._reshape(tuple(kwargs["size"]))
            if self._device != "meta" and math.prod(kwargs["size"]) > _MOST_MADE:
                raise UsageError(
                    f"the example has a tensor of shape {kwargs['size']} that opcheck cannot scale"
                    " down: make it smaller"
                )
        return function(*args, **kwargs)
