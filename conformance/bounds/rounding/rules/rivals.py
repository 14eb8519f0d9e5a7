"""What an integer or a flag may be instead, where rounding or a tie leaves it in doubt."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from opcheck.conformance.bounds.rounding.rules.estimate import Estimate, Step, as_list, each
from opcheck.conformance.bounds.rounding.variances import MARGIN

DATA = ("self", "src", "source", "values", "tensors", "grad", "grad_output", "grad_in", "weight")
_MOST_ENTRIES = 2**22  # In the rivals of one tensor.
_MOST_CALLS = 32  # Of a primitive that takes them one at a time.
_WIDEST_RANGE = 4


def most_rivals(entries: int) -> int:
    return max(_MOST_ENTRIES // max(entries, 1), 4)


def is_doubtful(x: Estimate) -> bool:
    return not x.value.is_floating_point() and x.variance is not None and bool(x.variance.any())


def among(value: Tensor, rivals: Tensor, is_free: Tensor | None = None) -> Estimate:
    """Integers or flags that may be any of their rivals, and anything at all where `is_free`."""
    rivals = rivals.to(value.dtype)
    gaps = ((rivals.double() - value.double()).abs() + (rivals != value) * 2.0**-20).amax(0)
    variance = gaps.clamp(max=1) if value.dtype == torch.bool else (gaps / MARGIN).square()
    if is_free is not None:
        variance = variance.masked_fill(is_free, 1 if value.dtype == torch.bool else math.inf)
    if not variance.any():
        return Estimate(value)
    if value.dtype == torch.bool:
        return Estimate(value, variance)
    # In a sum, many of them may be off at once.
    return Estimate(value, variance, when_reused=3 * variance, rivals=rivals)


def rivals_of(x: Estimate, most: int = _MOST_CALLS) -> tuple[Tensor, Tensor]:
    """At most so many rivals, and a mask of the entries that have more."""
    value = x.value
    if value.dtype == torch.bool:
        return (value ^ (x.variances > 0))[None], torch.zeros_like(value)
    if x.rivals is not None:
        return x.rivals[:most], x.variances.isinf() | (x.rivals[most:] != value).any(0)
    reach = x.reach.add_(1e-6).floor_()
    width = max(int(reach.clamp(max=_WIDEST_RANGE).max()), 1)
    moves = [sign * n * (reach >= n) for n in range(1, width + 1) for sign in (1, -1)]
    return torch.stack([value + move.to(value.dtype) for move in moves]), reach > width


def stacked_call(step: Step, count: int, stacks: dict[int, Tensor]) -> list[Tensor | None]:
    """The primitive's results for each of `count` versions of some operands, given by their ids."""
    as_real = step.is_pointwise and step.dtype.startswith(("float", "bfloat"))

    def widened(x: Tensor) -> Tensor:  # Or torch would divide integers in float32.
        return x.double() if as_real and x.dtype != torch.bool and not x.is_complex() else x

    def call(pick: Any) -> list[Any]:
        def version(x: Estimate) -> Tensor:
            return widened(pick(x) if id(x) in stacks else x.as_argument(x.value))

        given = in_range(step, step.mapped(version).arguments)
        return as_list(step.call(**{name: x for name, x in given.items() if name != "dtype"}))

    if step.is_pointwise and step.arguments.get("memory_format") in (None, torch.preserve_format):
        rank = max(x.value.ndim - x.is_complex for x in step.estimates)

        def aligned(x: Estimate) -> Tensor:
            stack = x.as_argument(stacks[id(x)])
            return stack[(slice(None), *[None] * (rank + 1 - stack.ndim))]

        return call(aligned)
    found = [call(lambda x, k=k: x.as_argument(stacks[id(x)][k])) for k in range(count)]
    return [None if parts[0] is None else torch.stack(parts) for parts in zip(*found, strict=True)]


def in_range(step: Step, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments, less rivals that point outside their axis: no kernel could use those."""
    name = next((name for name in ("index", "indices") if name in given), None)
    if name is None or not any(map(is_doubtful, indices_of(step))):
        return given
    data = next((given[n] for n in ("self", "weight") if n in given), None)
    if isinstance(given[name], list):
        sizes, axis = [], 0
        for index in given[name]:
            sizes.append(data.shape[axis] if data is not None else 0)
            axis += index.ndim if index is not None and index.dtype == torch.bool else 1
    elif "dim" in given and data is not None:
        sizes = [data.shape[given["dim"]] if data.ndim else 1]
    elif step.name in ("take", "embedding", "embedding_dense_backward"):
        sizes = [given.get("num_weights") or (data.numel() if step.name == "take" else len(data))]  # type: ignore[union-attr,arg-type]
    else:
        return given
    kept = [
        index.clamp(min(int(x.value.min()), 0), size - 1) if x and is_doubtful(x) else index
        for index, x, size in zip(as_list(given[name]), as_list(step[name]), sizes, strict=True)
    ]
    return given | {name: kept if isinstance(given[name], list) else kept[0]}


def indices_of(step: Step) -> list[Estimate]:
    found: list[Estimate] = []
    each([x for name, x in step.arguments.items() if name not in DATA], found.append)
    return found


def of_each_entry(step: Step) -> Estimate | None:
    """A pointwise step on integers and flags, tried with every choice of their rivals."""
    value, doubtful = step.call(), [x for x in step.estimates if is_doubtful(x)]
    if not doubtful:
        return Estimate(value)
    most = int(most_rivals(value.numel()) ** (1 / len(doubtful)))
    choices, is_free = [], torch.zeros(value.shape, dtype=torch.bool)
    for x in doubtful:
        rivals, has_more = rivals_of(x, most)
        if x.rivals is None and has_more.any():
            return None  # A wide range, which the primitive's rule can carry as a variance.
        choices.append(torch.cat([x.value[None], rivals]) if len(doubtful) > 1 else rivals)
        is_free = is_free | has_more
    picks = torch.meshgrid(*(torch.arange(len(one)) for one in choices), indexing="ij")
    stacks = {id(x): c[pick.flatten()] for x, c, pick in zip(doubtful, choices, picks, strict=True)}
    try:
        (found,) = stacked_call(step, picks[0].numel(), stacks)
    except RuntimeError:  # A rival is a divisor of 0.
        return None
    assert found is not None
    return among(value, _distinct(value, found), is_free)


def _distinct(value: Tensor, rivals: Tensor) -> Tensor:
    """Without repeats, which would multiply from step to step."""
    if len(rivals) <= 2 or value.dtype == torch.bool:
        return rivals
    ordered = rivals.sort(0).values
    is_new = torch.ones_like(ordered, dtype=torch.bool)
    is_new[1:] = ordered[1:] != ordered[:-1]
    return packed(value, ordered, is_new & (ordered != value))


def packed(value: Tensor, rivals: Tensor, is_kept: Tensor) -> Tensor:
    """The rivals that are kept, in as few layers as hold them."""
    count = max(int(is_kept.sum(0).max()), 1)
    order = is_kept.to(torch.uint8).argsort(dim=0, descending=True, stable=True)[:count]
    return torch.where(is_kept, rivals, value).gather(0, order)


def other_indices(step: Step) -> tuple[list[Step], Step | None]:
    """The step with each choice of its indices' rivals; and with those moved that have more."""
    doubtful = [x for x in indices_of(step) if is_doubtful(x)]
    if not doubtful:
        return [], None
    found = [rivals_of(x, int(_MOST_CALLS ** (1 / len(doubtful)))) for x in doubtful]

    def using(values: Any) -> Step:
        chosen = dict(zip(map(id, doubtful), values, strict=True))
        tensors = step.mapped(lambda x: chosen.get(id(x), x.value)).arguments
        kept = in_range(step, tensors)
        names = [name for name in ("index", "indices", "mask") if name in kept]
        return replace(step, arguments=step.arguments | {name: kept[name] for name in names})

    def choices() -> Iterator[Any]:
        pairs = zip(doubtful, found, strict=True)
        every = itertools.product(*([x.value, *rivals] for x, (rivals, _) in pairs))
        return itertools.islice(every, 1, None)

    unlisted = None
    if any(has_more.any() for _, has_more in found):
        pairs = zip(doubtful, found, strict=True)
        unlisted = using(
            torch.where(has_more, x.value + torch.where(x.value > 0, -1, 1), x.value).to(x.value)
            for x, (_, has_more) in pairs
        )
    return list(map(using, choices())), unlisted
