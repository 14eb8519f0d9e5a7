"""Makes an example that is too large, and its module, in smaller shapes."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from opcheck.conformance.cases.structures.scene import Shape
from opcheck.conformance.model import UsageError
from opcheck.conformance.specs.formula.convention import split, state_of
from opcheck.conformance.specs.formula.host import OnHost, Tracking
from opcheck.conformance.specs.opaque.calling.libraries import seeded_generators

_MOST_WEIGHTS = 2**18  # A module's class with more is built narrower.
_SCALED_FROM = 128
_MOST_MADE = 2**27  # Entries in one tensor of an example that has no other size.
_FACTORIES = ("rand", "randn", "randint", "zeros", "ones", "empty", "full")


def renumbered(given: Any, numbers: Mapping[int, int]) -> Any:
    if isinstance(given, tuple | list):
        return type(given)(renumbered(item, numbers) for item in given)
    return numbers.get(given, given) if type(given) is int else given


def narrower_widths(kind: Any, init: Sequence[Any], given: Any) -> dict[int, int]:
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
                module = kind(*renumbered(list(init), numbers))
                args, kwargs = split(given, None)
                module(
                    *(
                        x.new_empty(renumbered(tuple(x.shape), numbers))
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


def made_on(
    make: Callable[[], Any], device: str, reshape: Callable[[Shape], Shape] = tuple, seed: int = 0
) -> Any:
    """What the function returns, with its tensors made on this device."""
    with seeded_generators(seed), Tracking(device), _Resizing(device, reshape):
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


def drawing_within(make: Callable[[], Any], lengths: Mapping[int, int]) -> Callable[[], Any]:
    """The function, with labels and indices that fit the axes whose `lengths` have changed."""

    def limited() -> Any:
        with _Limiting(lengths):
            return make()

    return limited


def shortened(old: Sequence[Shape], new: Sequence[Shape]) -> dict[int, int]:
    """From each length that an axis has lost to the least that has taken its place."""
    pairs = zip(chain(*old), chain(*new), strict=True)
    return {before: after for before, after in sorted(pairs, reverse=True) if after < before}


class _Limiting(TorchFunctionMode):  # type: ignore[misc]
    """Moves the end of torch.randint's range, where that is one of these lengths or one more."""

    def __init__(self, lengths: Mapping[int, int]) -> None:
        super().__init__()
        self._ends = {old + 1: new + 1 for old, new in lengths.items()} | dict(lengths)

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if function in (torch.randint, torch.randint_like):
            given: dict[Any, Any] = dict(enumerate(args)) | kwargs
            ends = [key for key in (0, 1, 2, "low", "high") if type(given.get(key)) is int]
            if ends and (high := self._ends.get(given[ends[-1]])):
                given |= {key: min(given[key], high - 1) for key in ends} | {ends[-1]: high}
                args, kwargs = [given.pop(i) for i in range(len(args))], given
        return function(*args, **kwargs)
