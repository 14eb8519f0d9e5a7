"""From one example to the inputs that its author would call valid."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.structures.scene import ORDINARY, Integers, Place
from opcheck.conformance.model import INTEGERS, Argument, UsageError, is_inexact
from opcheck.conformance.model.arrays.entries import Array, oddities
from opcheck.conformance.model.arrays.layouts import packed_as
from opcheck.conformance.model.arrays.tensors import dtype_name, to_array
from opcheck.conformance.specs.formula.families.factory import HUGE, LARGE, TINY, CaseFactory
from opcheck.conformance.specs.formula.families.samplers import (
    ArgumentSampler,
    Range,
    floating,
    repeats_of,
    samplers_of,
    works_with,
)
from opcheck.conformance.specs.formula.formula import Formula
from opcheck.conformance.specs.formula.inferred.arguments import Example
from opcheck.conformance.specs.formula.inferred.effects import Effects
from opcheck.conformance.specs.formula.inferred.integers import Inferred, inferred
from opcheck.conformance.specs.formula.quantised.samplers import sampler_of
from opcheck.conformance.specs.formula.shapes.blocks import with_blocks
from opcheck.conformance.specs.formula.shapes.dimensions import Dimensions, Frame, Lengths
from opcheck.conformance.specs.formula.shapes.grouping import Parting, by_lengths
from opcheck.conformance.specs.formula.shapes.recipe import RecipeDimensions
from opcheck.conformance.specs.formula.shapes.trials import Trials, wrapped
from opcheck.conformance.specs.formula.watching import watch
from opcheck.conformance.specs.formula.widths.cases import WidthFamily, other_widths

_LARGEST_TABLE = 2**25
_FEWEST_NEGATIVE = 15  # Entries. Fewer may all be negative by chance.
_KEPT_WIDTHS = "Kept the module's widths. To vary them, pass a function of its weights."


@dataclass(frozen=True)
class ValidInputs:
    effects: Effects
    factory: CaseFactory
    """In its cases, axes that are equal in the example stay so."""
    parted: CaseFactory
    """In its cases they vary by themselves, where the formula lets them."""
    widths: WidthFamily
    integers: Integers
    numbers: Collection[int]
    """The integer arrays that may hold any values."""
    states: Mapping[int, ArgumentSampler]
    """For the buffers that may hold others than the example's."""
    made_params: Collection[str]
    """The parameters that the example's function derives from its lengths."""
    notes: tuple[str, ...]


def valid_inputs(
    example: Example,
    find_effects: Callable[[Example], Effects],
    fixed: Collection[int],
    ranges: Mapping[str, Range],
) -> ValidInputs:
    effects, notes = find_effects(example), list(example.notes)
    formula, names = effects.formula, example.formula.convention.arrays
    integer = [
        i
        for i, x in enumerate(example.tensors[: len(formula.convention.inputs)])
        if not (is_inexact(dtype_name(x)) or x.dtype == torch.bool)
    ]
    # `ranges` says what the integers are, unless it says to keep to the example's.
    unknown = [i for i in integer if not isinstance(ranges.get(names[i]), tuple | list)]
    unknown = [i for i in unknown if not _is_no_index(formula, i, example.tensors[i])]
    found = Inferred() if example.remake else inferred(formula, example.tensors, unknown)
    found = _keeping(found, [i for i in found.integers.structures if names[i] in ranges])
    trials = Trials(
        formula, example.tensors, found.integers, found.usual if _steers(found) else None
    )
    free = [
        place
        for i, shape in enumerate(trials.shapes[: len(formula.convention.inputs)])
        for axis in range(len(shape))
        if i not in fixed and (place := (i, axis)) not in found.pinned
    ]
    if example.recipe:
        kept = {i for i, x in enumerate(example.tensors) if not is_inexact(dtype_name(x))}
        dimensions: Dimensions = RecipeDimensions(trials, example.recipe, kept, fixed)
    else:
        blocked = with_blocks(trials, free) if formula.roles else []
        rest = set(free).difference(*(one.every_place for one in blocked))
        dimensions = Dimensions(trials, [*blocked, *by_lengths(trials, rest)])

    lengths = dimensions.example
    if example.remake or dimensions.cost(lengths) > HUGE:
        lengths = dimensions.fitted({}, LARGE / 2)
        if dimensions.cost(lengths) > 4 * HUGE:
            raise UsageError("the example is too large, and the formula takes no smaller shapes")
    if example.remake or lengths != dimensions.example:
        example = _scaled_down(example, dimensions, lengths)
        notes = list(example.notes)
        # The meta device shows not what integers do, which buffers change, or what is a scale.
        if (integer and trials.tensors[0].is_meta) or example.recipe:
            return valid_inputs(example, find_effects, fixed, ranges)
        has_other_params = example.formula.params != formula.params
        if formula.convention.buffers or formula.roles or has_other_params:
            formula = (effects := find_effects(example)).formula

    formula = replace(formula, is_ragged=_steers(found))
    effects, arrays = replace(effects, formula=formula), [to_array(x) for x in example.tensors]
    # Scaling down cuts a corner, which has lost the example's strides and its repeats.
    whole = example.tensors if trials.tensors[0].is_meta else trials.tensors
    samplers = list(map(_like, _samplers(example, formula, arrays, found, ranges), whole))
    if isinstance(dimensions, RecipeDimensions):
        dimensions.keep(
            i for i, sampler in enumerate(samplers) if sampler.kind in ("example", "mask")
        )
    factory = CaseFactory(formula, dimensions, samplers, lengths)
    parted = factory if example.recipe else _parted(factory, trials, free, found.joined)
    widths = other_widths(parted, fixed)
    if widths.rebuilt:
        others = {shapes: one.factory.formula for shapes, one in widths.rebuilt.items()}
        effects = replace(effects, formula=(formula := replace(formula, rebuilt=others)))
        factory, parted = (replace(one, formula=formula) for one in (factory, parted))
    elif not fixed and any(x.size > 1 for x in arrays[len(formula.convention.inputs) :]):
        notes.append(_KEPT_WIDTHS)
    if not example.recipe:
        notes += _notes(factory, found, free, ranges)
    if negative := [sampler.role.name for sampler in samplers if sampler.is_negative]:
        notes.append(f"Kept {', '.join(negative)} negative, as in the example; `ranges` overrides.")
    is_given = {*found.integers.structures, *found.kept, *(integer if example.recipe else ())}
    numbers = [i for i in integer if i not in is_given and names[i] not in ranges]
    numbers = [i for i in numbers if samplers[i].kind not in ("codes", "scale")]
    made = example.recipe.derived_params() if example.recipe else ()
    states = _states(formula, arrays, samplers, ranges)
    return ValidInputs(
        effects, factory, parted, widths, found.integers, numbers, states, made, tuple(notes)
    )


def _is_no_index(formula: Formula, i: int, x: Tensor) -> bool:
    roles = formula.roles
    is_signed = i in roles.codes and not x.is_meta and x.numel() > 0 and int(x.min()) < -1
    return (
        i in roles.packed
        or i in roles.scales
        or is_signed
        or (x.element_size() == 1 and x.numel() > _LARGEST_TABLE)  # A workspace.
        or (i in roles.codes and i in formula.written)
    )


def _steers(found: Inferred) -> bool:
    return bool(found.integers.structures or found.kept or found.lists)


def _keeping(found: Inferred, arrays: Collection[int]) -> Inferred:
    """Those whose values the user wants kept, and so the axes that they point into."""
    structures = found.integers.structures
    kept = {i for i, one in structures.items() if arrays and (i in arrays or one.is_layout)}
    limits = {place for i in kept for place in structures[i].limit.axes}
    limits |= {(i, axis) for i in kept if structures[i].is_layout for axis in (0, 1)}
    rest = {i: one for i, one in structures.items() if i not in kept}
    followers = {k: one for k, one in found.integers.followers.items() if one.array in rest}
    return replace(
        found,
        integers=Integers(rest, followers),
        kept=found.kept | kept,
        pinned=found.pinned | limits,
    )


def _scaled_down(example: Example, dimensions: Dimensions, lengths: Lengths) -> Example:
    """With a corner of each tensor, and integers that fit."""
    formula, recipe = example.formula, example.recipe
    if recipe:
        changes = {d.name: n for d, n in zip(dimensions.all, lengths, strict=True)}
        recipe = replace(recipe, lengths={**recipe.lengths, **changes})
        tensors, params = recipe.make(recipe.lengths, 0)
    elif example.remake:
        tensors, params = example.remake(dimensions.shapes(lengths)), {}
    else:
        frame = dimensions.frame(Draw("float64", ""), lengths, ORDINARY)
        tensors, params = (
            list(map(partial(_corner, frame), range(len(frame.shapes)), example.tensors)),
            frame.params,
        )
    pairs = zip(formula.convention.arrays, example.tensors, tensors, strict=True)
    changed = [
        f"{x} from {tuple(a.shape)} to {tuple(b.shape)}" for x, a, b in pairs if a.shape != b.shape
    ]
    return replace(
        example,
        formula=replace(formula, params={**formula.params, **params}),
        tensors=tensors,
        remake=None,
        recipe=recipe,
        notes=(
            *example.notes,
            *[f"Scaled the example down: {', '.join(changed)}."] * bool(changed),
        ),
    )


def _corner(frame: Frame, i: int, x: Tensor) -> Tensor:
    drawn = frame.array(i)
    return wrapped(x, frame.shapes[i]) if drawn is None else torch.from_numpy(drawn).to(x.dtype)


def _samplers(
    example: Example,
    formula: Formula,
    arrays: Sequence[Array],
    found: Inferred,
    ranges: Mapping[str, Range],
) -> list[ArgumentSampler]:
    floats = [x.dtype.name for x in arrays if is_inexact(x.dtype.name)]
    tested, structures = floats[0] if floats else arrays[0].dtype.name, found.integers.structures

    def role(i: int, name: str) -> Argument:
        dtype, one = arrays[i].dtype.name, structures.get(i)
        is_layout = i in found.kept or (one.is_layout if one else False)
        is_layout |= bool(example.recipe) and arrays[i].dtype.kind in "iu"
        is_index = one is not None and dtype in INTEGERS and (floats or i)
        return Argument(
            name,
            "index" if is_index else "tested" if dtype == tested else dtype,
            optional=example.defaults.get(name, ...) is None and i not in formula.written,
            differentiable=i in formula.differentiated,
            written=i in formula.written,
            scratch=i in formula.scratch,
            is_layout=is_layout,
            usual_oddities=oddities(arrays[i]),
        )

    roles = [role(i, name) for i, name in enumerate(formula.convention.arrays)]
    is_given = {*structures, *found.kept}
    of_codes = {
        i: sampler_of(i, one, arrays[i], formula.roles, is_free=i not in is_given)
        for i, one in enumerate(roles)
        if one.name not in ranges and i not in formula.convention.buffer_places
    }
    known = {i: one for i, one in of_codes.items() if one is not None}
    samplers = samplers_of(formula, arrays, roles, ranges, structures, known)
    if formula.roles.makes_codes:  # Whether −0 has the sign bit of a code is no one's concern.
        samplers = [replace(one, has_one_zero=one.example.itemsize > 1) for one in samplers]
    # What the formula searches has to be sorted, which torch does not check.
    rising = [i for i, x in enumerate(arrays) if x.ndim and x.shape[-1] > 1 and _rises(x)]
    searched = watch(formula, formula.tensors(arrays)).searched if rising else set()
    return [
        replace(one, is_sorted=True) if i in searched.intersection(rising) else one
        for i, one in enumerate(samplers)
    ]


def _like(sampler: ArgumentSampler, example: Tensor) -> ArgumentSampler:
    role = replace(sampler.role, usual_layout=packed_as(tuple(example.shape), example.stride()))
    if not sampler.is_free or sampler.is_complex or example.numel() > _LARGEST_TABLE:
        return replace(sampler, role=role)
    entries = to_array(example)
    is_negative = entries.size >= _FEWEST_NEGATIVE and (entries < 0).all() and np.ptp(entries) > 0
    return replace(sampler, role=role, repeats=repeats_of(entries), is_negative=bool(is_negative))


def _rises(x: Array) -> bool:
    if x.dtype.kind == "c" or not x.size:
        return False
    with np.errstate(invalid="ignore"):
        return bool((x[..., 1:] >= x[..., :-1]).all() and (x != x.flat[0]).any())


def _parted(
    factory: CaseFactory, trials: Trials, free: Sequence[Place], joined: Collection[Place]
) -> CaseFactory:
    coarse = factory.dimensions
    found = Parting(trials, coarse, joined).dimensions(free)
    if found == coarse.all:
        return factory
    dimensions = Dimensions(trials, found)
    lengths = dimensions.lengths(coarse.shapes(factory.example))
    return replace(factory, dimensions=dimensions, example=lengths)


def _notes(
    factory: CaseFactory, found: Inferred, free: Sequence[Place], asked: Collection[str]
) -> list[str]:
    samplers = factory.samplers
    kept = [*found.lists, *(samplers[i].role.name for i in sorted(found.kept))]
    if unclear := [name for name in kept if name not in asked]:
        advice = "To vary them, give the example as a function of its lengths."
        return [f"Kept {', '.join(unclear)}, and the axes behind that, as in the example. {advice}"]
    has_axes = any(samplers[i].example.shape[axis] > 1 for i, axis in free)
    if has_axes and not _takes_other_shapes(factory):
        return ["Kept the example's shapes: opcheck found no others that the formula takes."]
    return []


def _takes_other_shapes(factory: CaseFactory) -> bool:
    """Its shapes may fit together, and yet no values that we can make be valid for them."""
    example, others = factory.example, [factory.dimensions.fitted({}, TINY)]
    for i, dimension in enumerate(factory.dimensions.all):
        near = (example[i] - dimension.step, example[i] + dimension.step)
        others += [(*example[:i], length, *example[i + 1 :]) for length in near if length > 0]
    draw = Draw(factory.dtype, "")
    return any(any(factory.case(draw, lengths)) for lengths in others if lengths != example)


def _states(
    formula: Formula,
    arrays: Sequence[Array],
    samplers: Sequence[ArgumentSampler],
    ranges: Mapping[str, Range],
) -> dict[int, ArgumentSampler]:
    """Those that change, or wait to be filled. Any other is a constant that a kernel may know."""
    found = {}
    for i in formula.convention.buffer_places:
        role, x = samplers[i].role, arrays[i]
        is_blank = (x == 0).all() or (x == 1).all()
        is_state = i in formula.written or is_blank or "running_" in role.name
        if is_state and is_inexact(x.dtype.name) and role.name not in ranges:
            sampler = floating(role, x, partial(works_with, formula, arrays, i))
            is_positive = sampler.kind == "real" and x.size and (x.real > 0).all()
            found[i] = replace(sampler, kind="positive") if is_positive else sampler
    return found
