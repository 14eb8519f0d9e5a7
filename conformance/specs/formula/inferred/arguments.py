"""Names the example's arguments: which are arrays, and how they are passed."""

import inspect
import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten_with_path, tree_leaves, tree_map, tree_map_only

from opcheck.conformance.bounds.rounding.mirrors import is_wrapper
from opcheck.conformance.cases.structures.scene import Shape
from opcheck.conformance.model import DTYPES, KNOWN_DTYPES, UsageError
from opcheck.conformance.model.arrays.tensors import (
    as_bytes,
    dtype_name,
    is_float4,
    tensors_in,
    to_tensor,
)
from opcheck.conformance.specs.formula.convention import (
    NO_TENSOR,
    OURS_IN_A_SCRIPT,
    Convention,
    Nest,
    is_module,
    state_of,
)
from opcheck.conformance.specs.formula.formula import Formula
from opcheck.conformance.specs.formula.host import device_of
from opcheck.conformance.specs.formula.shapes.recipe import Recipe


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
    recipe: Recipe | None = None
    notes: tuple[str, ...] = ()
    marked: frozenset[int] = frozenset()
    """The tensors that the user has made to require a gradient."""
    unmarked: frozenset[int] = frozenset()
    """Those that require none, beside others of their kind that do."""

    def usual_run(self, dtype: str) -> dict[str, tuple[str, ...]]:
        """A spec's `defaults`: what runs unless the user names something else."""
        return {
            "backends": ("torch",),
            "dtypes": (dtype,),
            "devices": (self.device.type,),
            "modes": ("eager",),
        }


def named_example(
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
        name + "_" * (name in OURS_IN_A_SCRIPT)
        for name in (*by_position, *(f"x{i}" for i in range(len(by_position), len(args))))
    ][: len(args)]
    tensors: dict[str, Tensor] = {}
    nests, params = {}, {}
    for name, value in (*zip(positional, args, strict=True), *kwargs.items()):
        if any(isinstance(x, np.ndarray) for x in tree_leaves(value)):
            value = tree_map_only(np.ndarray, to_tensor, value)
        if isinstance(value, Tensor):
            tensors[name] = value
        elif members := tensors_in(value):
            nests[name] = _nest(name, value)
            tensors |= zip(nests[name].members, members, strict=True)
        else:
            params[name] = value
    if not tensors:
        raise UsageError(NO_TENSOR)
    device = _common_device(tensors)
    on_host = [name for name, x in tensors.items() if device_of(x).type == "cpu" != device.type]
    state = state_of(function) if is_module(function) else {}
    for name, tensor in state.items():
        spelt = re.sub(r"^(?=\d)|\W", "_", name)
        tensors[spelt + "_" * (spelt in tensors or keyword.iskeyword(spelt))] = tensor
    # A run is named by a floating dtype where there is one, and the integers may then be any.
    known = KNOWN_DTYPES if any(x.is_floating_point() for x in tensors.values()) else DTYPES
    for name, tensor in tensors.items():
        if is_wrapper(type(tensor)):  # Its cases would be plain tensors, and so another call.
            raise UsageError(f"{name} is a {type(tensor).__name__}; pass the tensors within that")
        if dtype_name(tensor) not in known or tensor.layout != torch.strided:
            raise UsageError(
                f"{name} is {tensor.dtype}; a formula takes dense real, complex, integer and bool"
                " tensors"
            )
    convention = Convention(
        arrays=tuple(tensors),
        positional=tuple(positional),
        nests=nests,
        state={name: tuple(x.shape) for name, x in state.items()},
        buffers=frozenset(dict(function.named_buffers()) if state else ()),
        init=init,
        on_host=tuple(on_host),
        float4=tuple(name for name, x in tensors.items() if is_float4(x)),
    )
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    detached = [as_bytes(x.detach()) if is_float4(x) else x.detach() for x in tensors.values()]
    formula = Formula(function, convention, params, is_users=True)
    marked, unmarked = _by_requires_grad(list(tensors.values()))
    return Example(formula, detached, device, defaults, marked=marked, unmarked=unmarked)


def _by_requires_grad(tensors: Sequence[Tensor]) -> tuple[frozenset[int], frozenset[int]]:
    """A `Parameter` requires a gradient by default, which says nothing about the inputs."""
    weights = {i for i, x in enumerate(tensors) if isinstance(x, torch.nn.Parameter)}
    requiring = {i for i, x in enumerate(tensors) if x.requires_grad}
    marked = requiring - weights
    compared = set(range(len(tensors))) if marked else weights if requiring else set()
    return frozenset(marked), frozenset(compared - requiring)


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


class _Name(str):
    """Stands for an array in an expression."""

    def __repr__(self) -> str:
        return str(self)


def _nest(name: str, value: Any) -> Nest:
    """The members of a dict are named by their keys, and any others are numbered."""
    paths = [path for path, x in tree_flatten_with_path(value)[0] if isinstance(x, Tensor)]
    keys = [getattr(path[0], "key", None) for path in paths]
    is_keyed = len(set(keys)) == len(keys) and all(
        isinstance(k, str) and k.isidentifier() for k in keys
    )
    members = tuple(f"{name}_{label}" for label in (keys if is_keyed else range(len(keys))))
    names = map(_Name, members)
    template = tree_map_only(Tensor, lambda _: next(names), value)

    def build(*arrays: Any) -> Any:
        named = dict(zip(members, arrays, strict=True))
        return tree_map(lambda x: named[x] if isinstance(x, _Name) else x, template)

    is_plain = type(value) in (list, tuple, dict) and len(value) == len(members) == len(
        tree_leaves(value)
    )
    is_plain = (
        is_plain and all(len(path) == 1 for path in paths) and (is_keyed or type(value) is not dict)
    )
    return Nest(members, repr(template), None if is_plain else build)
