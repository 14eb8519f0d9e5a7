"""Reads the example, without allocating one that is too large."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from opcheck.conformance.cases.structures.scene import Shape
from opcheck.conformance.model import UsageError, summarize
from opcheck.conformance.model.arrays.tensors import tensors_in
from opcheck.conformance.specs.formula.convention import built, is_module, split
from opcheck.conformance.specs.formula.host import OnHost
from opcheck.conformance.specs.formula.inferred.arguments import Example, named_example
from opcheck.conformance.specs.formula.inferred.functions import Remaker, lengths_of
from opcheck.conformance.specs.formula.inferred.scaling import (
    drawing_within,
    made_on,
    narrower_widths,
    renumbered,
    shortened,
)
from opcheck.conformance.specs.formula.shapes.recipe import Recipe

_MOST_ALLOCATED = 2**23


def read(
    function: Any, args: Any, kwargs: Mapping[str, Any] | None, init: Sequence[Any] = ()
) -> Example:
    """`args` may be a function that makes them, which is then first run without allocating."""
    if not callable(function):
        raise UsageError(f"a formula is a function or a module, not {type(function).__name__}")
    make = args if callable(args) else None
    if make and (lengths := lengths_of(make)):
        return _of_function(function, make, lengths, kwargs, init)
    given = None
    with suppress(Exception):  # It may look at its values, which the meta device does not have.
        given = made_on(make, "meta") if make else None
    narrowing: dict[int, int] = {}
    if isinstance(function, type) and is_module(function):
        narrowing = narrower_widths(function, init, given)
        init, make = renumbered(init, narrowing), make and drawing_within(make, narrowing)
        with OnHost("cpu"):
            function = built(function, init)
    elif is_module(function):
        function = copy.deepcopy(function).cpu()
    tensors = tensors_in(given)
    # What offsets or a block table are shows only in their values, so those are worth more memory.
    has_integers = not narrowing and any(x.dtype in (torch.int32, torch.int64) for x in tensors)
    is_large = sum(x.numel() for x in tensors) > _MOST_ALLOCATED * (8 if has_integers else 1)
    if make:
        device = "meta" if is_large else "cpu"
        given = _made(make, device, lambda shape: renumbered(shape, narrowing))
    args, kwargs = split(given if make else args, kwargs)
    example = named_example(function, args, kwargs, tuple(init))
    notes = [
        f"Built the modules with {', '.join(f'{new} for {old}' for old, new in narrowing.items())}."
    ] * bool(narrowing)
    if not (make and is_large):
        return replace(example, notes=tuple(notes))
    inputs = len(example.formula.convention.inputs)

    def remake(shapes: Sequence[Shape]) -> list[Tensor]:
        old = [tuple(x.shape) for x in example.tensors]
        by_shape = dict(zip(old[:inputs], shapes, strict=False))
        made = made_on(
            drawing_within(make, shortened(old, shapes)),
            "cpu",
            lambda shape: by_shape.get(narrow := renumbered(shape, narrowing), narrow),
        )
        tensors = tensors_in(made) + example.tensors[inputs:]
        if [tuple(x.shape) for x in tensors] != list(shapes):
            raise UsageError("the example is too large, and cannot be scaled down: make it smaller")
        return tensors

    return replace(example, remake=remake, notes=tuple(notes))


def _made(make: Callable[[], Any], *options: Any) -> Any:
    try:
        return made_on(make, *options)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(
            f"the function that makes the example fails: {summarize(error)}"
        ) from error


def _of_function(
    function: Any,
    make: Callable[..., Any],
    defaults: Mapping[str, int],
    kwargs: Mapping[str, Any] | None,
    init: Sequence[Any],
) -> Example:
    def entries(lengths: Mapping[str, int]) -> int:
        with suppress(Exception):
            return sum(x.numel() for x in tensors_in(made_on(partial(make, **lengths), "meta")))
        return 0

    lengths = dict(defaults)
    while entries(lengths) > _MOST_ALLOCATED and max(lengths.values()) > 1:
        lengths[max(lengths, key=lengths.__getitem__)] //= 2
    example = read(function, _made(partial(make, **lengths), "cpu"), kwargs, init)
    changes = ", ".join(f"{k}={n}" for k, n in lengths.items() if n != defaults[k])
    return replace(
        example,
        recipe=Recipe(lengths, Remaker(make, kwargs, example)),
        notes=(f"Scaled the example down to {changes}.",) * bool(changes),
    )
