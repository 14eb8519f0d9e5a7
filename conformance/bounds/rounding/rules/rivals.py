"""What an integer or a flag may be instead, where rounding or a tie leaves it in doubt."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from opcheck.conformance.bounds.rounding.rules.estimate import (
    SCATTERED,
    Estimate,
    Step,
    as_list,
    each,
)
from opcheck.conformance.bounds.rounding.variances import MARGIN
from opcheck.conformance.model import FLOATS

DATA = ("self", "src", "source", "values", "tensors", "grad", "grad_output", "grad_in", "weight")
_MOST_ENTRIES = 2**22  # In the rivals of one tensor.
_MOST_CALLS = 32  # Of a primitive that takes them one at a time.
_WIDEST_RANGE = 4
_SCATTERING = ("and", "_or", "xor", "lshift", "left_shift", "remainder", "fmod")


def most_rivals(entries: int) -> int:
    return max(_MOST_ENTRIES // max(entries, 1), 4)


def is_doubtful(x: Estimate) -> bool:
    return not x.value.is_floating_point() and x.variance is not None and bool(x.variance.any())


def is_listed(x: Estimate) -> bool:
    """Whether it is certain, or its rivals are all that it may be."""
    return x.rivals is not None or x.variance is None or not x.variance.any()


def ends(x: Estimate) -> tuple[Tensor, Tensor]:
    """The least and the greatest that each entry may be, in float64."""
    if x.rivals is None or not x.value.is_floating_point():
        reach = x.reach
        return x.real - reach, x.real + reach
    return x.rivals.amin(0).minimum(x.value), x.rivals.amax(0).maximum(x.value)


def between(value: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor | None]:
    """For whole numbers: the rivals from `low` to `high`, and the spans where they are too many."""
    widths = (high - low).nan_to_num(0)
    if not (is_wide := widths > 1).any():
        return torch.where(low != value, low, high)[None], None
    is_span = (value - low > _WIDEST_RANGE) | (high - value > _WIDEST_RANGE)
    if 2 * is_span.sum() > is_span.numel():  # As for the bits of a float32.
        return torch.stack([low, high]), is_wide.double()
    most = min(int(widths.max()), _WIDEST_RANGE)
    near = ((value + sign * n).clamp(low, high) for n in range(1, most) for sign in (1, -1))
    return _distinct(value, torch.stack([low, high, *near])), is_span.double()


def among(
    value: Tensor, rivals: Tensor, is_free: Tensor | None = None, spans: Tensor | None = None
) -> Estimate:
    """Entries that may be any of their rivals, and anything at all where `is_free`."""
    rivals = rivals.to(value.dtype)
    gaps = (rivals.double() - value.double()).abs_()
    if value.is_floating_point():
        gaps = gaps.masked_fill_((rivals == value) | (rivals.isnan() & value.isnan()), 0)
        gaps = gaps.nan_to_num_(math.inf, math.inf).amax(0)
    else:
        gaps = gaps.add_(rivals != value, alpha=2.0**-20).amax(0)
    variance = gaps.clamp(max=1) if value.dtype == torch.bool else (gaps / MARGIN).square()
    if is_free is not None:
        variance = variance.masked_fill(is_free, 1 if value.dtype == torch.bool else math.inf)
    if not variance.any():
        return Estimate(value)
    if value.dtype == torch.bool:
        return Estimate(value, variance)
    spans = spans if spans is not None and spans.any() else None
    # In a sum, many of them may be off at once.
    return Estimate(value, variance, when_reused=3 * variance, rivals=rivals, spans=spans)


def rivals_of(x: Estimate, most: int = _MOST_CALLS) -> tuple[Tensor, Tensor]:
    """At most so many rivals, and a mask of the entries that have more."""
    value = x.value
    if value.dtype == torch.bool:
        return (value ^ (x.variances > 0))[None], torch.zeros_like(value)
    if x.rivals is not None:
        has_more = x.variances.isinf() | (x.rivals[most:] != value).any(0)
        return x.rivals[:most], has_more if x.spans is None else has_more | (x.spans > 0)
    # NaN is the doubt of an integer that was made of an infinity, as of log(0).
    reach = x.reach.nan_to_num(math.inf, math.inf).add_(1e-6).floor_()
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
    """A pointwise step on integers, flags and listed floats, with every choice of their rivals."""
    doubtful = [x for x in step.estimates if x.variance is not None and x.variance.any()]
    if step.dtype in FLOATS:  # Or torch would divide integers in float32.
        numbers = {k: x.real for k, x in step.operands.items() if x.value.dtype != torch.bool}
        value = step.call(**numbers).double()
    else:
        value = step.call()
    if not doubtful:
        return Estimate(value)
    most = max(int(most_rivals(value.numel()) ** (1 / len(doubtful))), _WIDEST_RANGE)
    choices, frees = [], {}
    for x in doubtful:
        rivals, frees[id(x)] = rivals_of(replace(x, spans=None), most)
        if x.rivals is None and frees[id(x)].any():
            return None  # A wide range, which the primitive's rule can carry as a variance.
        choices.append(torch.cat([x.value[None], rivals]) if len(doubtful) > 1 else rivals)
    # Few entries are in doubt, as a rule, and only those are tried.
    places = reduce(torch.logical_or, (x.variances != 0 for x in doubtful)).expand(value.shape)

    def few(entries: Tensor) -> Tensor:
        return entries.expand(value.shape)[places]

    picks = torch.meshgrid(*(torch.arange(len(one)) for one in choices), indexing="ij")
    short = {id(x): Estimate(few(x.value)) for x in step.estimates}
    stacks = {
        id(short[id(x)]): torch.stack(list(map(few, layers)))[pick.flatten()]
        for x, layers, pick in zip(doubtful, choices, picks, strict=True)
    }
    shortened = step.mapped(lambda x: short[id(x)])
    shortened.arguments.pop("memory_format", None)
    try:
        (found,) = stacked_call(shortened, picks[0].numel(), stacks)
    except RuntimeError:  # A rival is a divisor of 0.
        return None
    assert found is not None
    found = _distinct(few(value), found.to(value.dtype))
    rivals = value.expand(len(found), *value.shape).clone(memory_format=torch.contiguous_format)
    rivals[:, places] = found
    is_free = _of_operands(step, frees).expand(value.shape) > 0
    return among(value, rivals, is_free, _spans(step, value, rivals))


def _of_operands(step: Step, parts: dict[int, Tensor]) -> Tensor:
    """The greatest of the operands' parts, among those that the result may depend on."""
    none = torch.zeros((), dtype=torch.float64)
    found = {name: parts.get(id(x), none).double() for name, x in step.operands.items()}
    every = reduce(torch.maximum, found.values())
    if step.name != "where":
        return every
    flags = step["condition"]
    chosen = torch.where(flags.value, found.get("self", none), found.get("other", none))
    return torch.where(flags.variances > 0, every, chosen)


def _spans(step: Step, value: Tensor, rivals: Tensor) -> Tensor | None:
    """A span ends where its ends have met, as when the low bits are shifted out."""
    if not (given := {id(x): x.spans for x in step.estimates if x.spans is not None}):
        return None
    spans = _of_operands(step, given).expand(value.shape)
    if value.dtype == torch.bool or value.is_floating_point():
        return spans.clone()
    low, high = rivals.amin(0).minimum(value), rivals.amax(0).maximum(value)
    has_met = high.double() - low.double() <= 1
    if "and" in step.name:  # A mask of high bits leaves two values that are far apart.
        has_met |= ((rivals == low) | (rivals == high)).all(0) & ((value == low) | (value == high))
    if any(word in step.name for word in _SCATTERING):
        spans = spans.masked_fill(spans > 0, SCATTERED)
    return spans.masked_fill(has_met, 0)


def _distinct(value: Tensor, rivals: Tensor) -> Tensor:
    """Without repeats, which would multiply from step to step."""
    if len(rivals) <= 2 or value.dtype == torch.bool:
        return rivals
    differs = (rivals != value).any(0)
    ordered = rivals[:, differs].sort(0).values
    is_new = torch.ones_like(ordered, dtype=torch.bool)
    is_new[1:] = ordered[1:] != ordered[:-1]
    if not ordered.numel():
        return rivals[:1]
    kept = packed(value[differs], ordered, is_new & (ordered != value[differs]))
    found = rivals[: len(kept)].clone()
    found[:, differs] = kept
    return found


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
