"""Takes apart the steps that meet float8, or that add up a few codes."""

import operator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import reduce
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from opcheck.conformance.bounds.rounding.codes import formats
from opcheck.conformance.bounds.rounding.rules.estimate import Estimate, as_list
from opcheck.conformance.bounds.rounding.rules.movement import MOVING
from opcheck.conformance.bounds.rounding.sampled.sampling import Sampler, runs_of
from opcheck.conformance.model import Contract
from opcheck.conformance.model.arrays.tensors import as_bytes, computable, is_narrow

_MOVING = frozenset([*MOVING.split(), "where", "index_put", "index_put_impl"])
_MOST_TERMS = 16


class Shadowing(AbstractContextManager[Any], Protocol):
    """Within it, torch's functions are shadowed."""

    contract: Contract
    sampler: Sampler | None

    def read(self, tensor: Tensor) -> Estimate: ...

    def write(self, tensor: Tensor, estimate: Estimate, *, is_site: bool) -> None: ...


def meets_narrow(args: Any, kwargs: Any) -> bool:
    for given in (*args, *kwargs.values()):
        for x in given if isinstance(given, list | tuple) else (given,):
            dtype = x.dtype if isinstance(x, Tensor) else x
            if isinstance(dtype, torch.dtype) and is_narrow(dtype):
                return True
    return False


def on_narrow(shadow: Shadowing, op: Any, args: Any, kwargs: Any) -> Any:
    """Codes are moved as bytes. Any arithmetic on them happens in float32."""
    name = op.overloadpacket.__name__
    if name == "_to_copy":
        return _converted(shadow, args[0], op(*args, **kwargs))
    with shadow:
        if name == "copy_":
            as_bytes(args[0]).copy_(as_bytes(args[1].to(args[0].dtype)))
            return args[0]
    given = dict(zip((a.name for a in op._schema.arguments), args, strict=False)) | kwargs
    is_moved = name.strip("_") in _MOVING and not (given.get("value") or given.get("accumulate"))
    targets = [
        given[a.name] for a in op._schema.arguments if a.alias_info and a.alias_info.is_write
    ]
    plain = targets or as_list(op(*args, **kwargs))
    with shadow:
        changed = {k: tree_map(_bytes if is_moved else _widened, x) for k, x in given.items()}
        found = as_list(op(*list(changed.values())[: len(args)], **{k: changed[k] for k in kwargs}))
        results = [
            y if not isinstance(y, Tensor) else y.view(x.dtype) if is_moved else y.to(x.dtype)
            for x, y in zip(plain, found, strict=True)
        ]
        for target, result in zip(targets, results, strict=False) if not is_moved else ():
            target.copy_(result)
    results = targets or results
    return results[0] if len(results) == 1 else tuple(results)


def _bytes(x: Any) -> Any:
    return as_bytes(x) if isinstance(x, Tensor) else x


def _widened(x: Any) -> Any:
    if isinstance(x, torch.dtype) and is_narrow(x):
        return torch.float32
    return computable(x) if isinstance(x, Tensor) else x


def _converted(shadow: Shadowing, source: Tensor, result: Tensor) -> Tensor:
    if source.dtype == result.dtype:
        with shadow:
            return as_bytes(source).clone().view(result.dtype)
    if not is_narrow(source.dtype):
        store_bits(shadow, shadow.read(source), result.dtype, as_bytes(result), is_cast=True)
        return result
    holds_it = result.dtype in (torch.float32, torch.float64, torch.bfloat16)
    wide = result if holds_it else source.float()
    store_numbers(shadow, shadow.read(source), source.dtype, wide)
    with shadow:
        return wide.to(result.dtype)


def store_bits(
    shadow: Shadowing, x: Estimate, dtype: Any, result: Tensor, *, is_cast: bool
) -> None:
    if not is_cast and (x.is_given or x.unrounded is not None):
        x = replace(x, variance=None if x.is_given else x.unrounded)
    share = shadow.contract.approximate * is_cast
    found = formats.bits_of(x, dtype, result.dtype, share)
    if shadow.sampler and found.rivals is not None:
        runs = runs_of(x).to(dtype).view(result.dtype)
        found = shadow.sampler.with_rivals_taken(replace(found, runs=runs), x.real)
    shadow.write(result, found, is_site=True)


def store_numbers(shadow: Shadowing, x: Estimate, dtype: Any, result: Tensor) -> None:
    found = formats.numbers_of(x, dtype)
    if x.runs is not None and found.variance is not None:
        found = replace(found, runs=formats.number_of(x.runs, dtype))
    shadow.write(result, found, is_site=False)


def as_short_sum(shadow: Shadowing, op: Any, args: Any, kwargs: Any) -> Tensor | None:
    """Such a sum counts thresholds, or packs codes. Term by term it keeps their rivals."""
    if op is not torch.ops.aten.sum.dim_IntList or len(args[1] or ()) != 1 or not args[0].ndim:
        return None
    x, (axis,) = args[:2]
    dtype = kwargs.get("dtype") or torch.int64
    if x.is_floating_point() or x.is_complex() or dtype.is_floating_point:
        return None
    if not 1 < x.shape[axis] <= _MOST_TERMS or shadow.read(x).variance is None:
        return None
    with shadow:
        total = reduce(operator.add, x.to(dtype).unbind(axis)).contiguous()
        return total.unsqueeze(axis) if any(args[2:]) else total
