"""Tells the batch from the other axes along which an operator is independent.

A product's columns, attention's heads and a pointwise operator's last axis are independent too. But
a model fixes their lengths, so nobody expects the same bits at another.
"""

from collections.abc import Sequence

import numpy as np

from opcheck.conformance.cases.batches.cuts import SCATTERED, Batching
from opcheck.conformance.cases.batches.independence import Model, is_integer, is_weight


class NoBatch(Exception):
    """Its message says why."""


def name_of(batching: Batching, names: Sequence[str]) -> str:
    if batching.packings:
        return f"the sequences of {names[min(one.array for one in batching.packings)]}"
    return f"axis {batching.lead_cut.axis} of {names[batching.lead]}"


def batch_axes(model: Model, found: Sequence[Batching]) -> list[Batching]:
    """Of the batchings that hold. Raises `NoBatch`."""
    names = [role.name for role in model.roles]
    ranked = sorted((b for b in found if _cuts_data(model, b)), key=lambda b: _rank(model, b))
    first = next((b for b in ranked if not _is_within_a_sequence(model, b, ranked)), None)
    if first is None or (is_inner(first) and not _may_be_inner(model, first)):
        others = dict.fromkeys(name_of(batching, names) for batching in found)
        but = f", only along {' and '.join(others)}, which is no batch" if others else ""
        raise NoBatch(f"its results are not independent along any batch axis{but}")
    for i, role in enumerate(model.roles):
        cut = first.arguments[i]
        if role.is_layout and not (cut and cut.form) and model.ignores(i):
            raise NoBatch(
                f"the formula ignores {role.name}, so its value in another batch is unknown"
            )
    further = {b.lead_cut.axis: b for b in reversed(ranked) if _is_further(model, first, b)}
    axes = [first, *(further[axis] for axis in sorted(further))]
    if varying := [b for b in axes if all(map(model.calling.varies, b.places(packed=False)))]:
        return varying
    raise NoBatch(f"the batch is {name_of(first, names)}, which is kept as in the example")


def is_inner(batching: Batching) -> bool:
    """Whether axes come before it, as time does in (time, batch, width)."""
    return not batching.packings and batching.lead_cut.axis > 0


def _output_axis(batching: Batching) -> int:
    return next((cut.axis for cut in batching.outputs if cut and cut != SCATTERED), 0)


def _cuts_data(model: Model, batching: Batching) -> bool:
    """An operator that has nothing but weights, as one that quantises them, has rows too."""
    has_data = not all(map(is_weight, model.roles))
    if has_data and all(is_weight(model.roles[i]) for i in batching.sliced):
        return False
    data = [i for i, role in enumerate(model.roles) if not is_weight(role)] or [0]
    return _output_axis(batching) == 0 or data[0] in batching.sliced or not is_inner(batching)


def _rank(model: Model, batching: Batching) -> tuple[int, ...]:
    """Lowest for the likeliest. Sequences come before the first axis, and that before others."""
    packings = [cut.packing for cut in batching.arguments if cut and cut.packing]
    axes = _output_axis(batching), batching.lead_cut.axis
    if batching.is_grouped:  # Its groups are no batch if each has a matrix, as an expert does.
        groups = len(packings[0].sizes(model.arrays))
        kind = 0 if any(x.ndim > 2 and len(x) == groups for x in model.arrays) else 2
    elif packings:  # Sorted ids describe sequences too, and may be sorted for another reason.
        kind = 1 if any(one.form in ("offsets", "ends", "sizes") for one in packings) else 4
    else:
        kind = 3 if axes == (0, 0) else 5
    outputs = sum(cut is not None for cut in batching.outputs)
    return kind, *axes, -outputs, -len(batching.sliced), batching.lead


def _is_within_a_sequence(model: Model, batching: Batching, others: Sequence[Batching]) -> bool:
    """As the queries are in (time, batch, heads, width), where keys and values have their shape."""
    shape = model.arrays[batching.lead].shape
    alike = {i for i, x in enumerate(model.arrays) if x.shape == shape and len(shape) > 2}
    return not alike <= batching.sliced.keys() and any(alike <= b.sliced.keys() for b in others)


def _may_be_inner(model: Model, batching: Batching) -> bool:
    arrays, sliced, axis = model.arrays, batching.sliced, batching.lead_cut.axis
    layouts = {i for i, role in enumerate(model.roles) if role.is_layout}
    if layouts and layouts.isdisjoint(sliced):
        return False  # The batch is what those describe.
    if any(
        n > 1 and not model.calling.varies((batching.lead, a))
        for a, n in enumerate(arrays[batching.lead].shape[:axis])
    ):
        return False
    if any(arrays[i].squeeze().ndim == 1 and not is_integer(arrays[i]) for i in sliced):
        return False  # A number for each channel.
    y, cut = next(pair for pair in zip(model.whole, batching.outputs, strict=True) if pair[1])
    assert cut is not None
    rows = np.moveaxis(y, cut.axis, 0).reshape(y.shape[cut.axis], -1).astype(complex)
    is_centred = np.abs(rows.mean(1)).max() < 1e-3 * np.abs(rows).mean()
    return not is_centred  # As a batch norm's channels are.


def _is_further(model: Model, first: Batching, other: Batching) -> bool:
    """As the tokens are in (batch, tokens, width), or any whose entries have positions."""
    lead, cut = model.arrays[first.lead], other.lead_cut
    is_plain = not any(c and c.packing for c in (*first.arguments, *other.arguments))
    if (
        not is_plain
        or other.lead != first.lead
        or not first.lead_cut.axis < cut.axis < lead.ndim - 1
    ):
        return False
    arrays = [model.arrays[i] for i in other.sliced]
    if any(is_integer(x) and x.ndim <= 2 for x in arrays):
        return True
    return other.sliced.keys() == first.sliced.keys() and all(x.ndim <= 3 for x in arrays)
