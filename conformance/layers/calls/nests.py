"""Finds and replaces the tensors in what layers pass each other: tuples, dicts and objects."""

import copy
import dataclasses
from collections.abc import Callable, Hashable
from contextlib import suppress
from types import ModuleType
from typing import Any, TypeAlias

import torch
from torch import Tensor

Key: TypeAlias = tuple[Hashable, ...]
"""The way to a tensor, as ("arguments", "position_embeddings", 0)."""

_HELD = "@"
_DEEPEST = 10


def is_held(key: Key) -> bool:
    """Whether it lies in an object with a life of its own, such as a cache."""
    return any(isinstance(part, str) and part.startswith(_HELD) for part in key)


def name_of(key: Key) -> str:
    return "_".join(str(part).strip(_HELD + "_") for part in key[1:])


def mapped(value: Any, change: Callable[[Key, Tensor], Any], key: Key = ()) -> Any:
    """A copy with other tensors. Objects are copied too, since a layer may change them."""
    copies: dict[int, Any] = {}

    def walk(x: Any, key: Key) -> Any:
        if isinstance(x, Tensor):
            return change(key, x)
        if id(x) in copies or len(key) > _DEEPEST:
            return copies.get(id(x), x)
        if isinstance(x, tuple | list):
            items = [walk(item, (*key, i)) for i, item in enumerate(x)]
            return type(x)(*items) if hasattr(x, "_make") else type(x)(items)
        is_object = getattr(x, "__dict__", None) and not (callable(x) or isinstance(x, ModuleType))
        is_record = dataclasses.is_dataclass(x) and not callable(x)
        new = x
        if isinstance(x, dict) or is_object or is_record:
            with suppress(Exception):
                new = copies[id(x)] = copy.copy(x)
        if new is x:
            return x
        if isinstance(x, dict):
            for name, item in x.items():
                new[name] = walk(item, (*key, name))
        elif is_record:
            for name in (field.name for field in dataclasses.fields(x)):
                object.__setattr__(new, name, walk(getattr(x, name, None), (*key, name)))
        else:
            vars(new).update({k: walk(item, (*key, _HELD + k)) for k, item in vars(x).items()})
        return new

    return walk(value, key)


def tensors_of(value: Any, key: Key = ()) -> dict[Key, Tensor]:
    found: dict[Key, Tensor] = {}
    mapped(value, found.setdefault, key)
    return found


def is_plain(x: Tensor) -> bool:
    """Whether its entries can be read as they lie, as a quantised tensor's cannot."""
    is_dense = x.layout == torch.strided and not (x.is_quantized or x.is_nested or x.is_meta)
    return is_dense and type(x) in (Tensor, torch.nn.Parameter)


def are_equal(x: Tensor, y: Tensor) -> bool:
    """NaN equals NaN."""
    if not (is_plain(x) and is_plain(y)) or (x.shape, x.dtype) != (y.shape, y.dtype):
        return False
    y = y.to(x.device)
    if x.element_size() == 1 and x.is_floating_point():
        x, y = x.view(torch.uint8), y.view(torch.uint8)
    return bool(torch.equal(x, y) or ((x == y) | ((x != x) & (y != y))).all())
