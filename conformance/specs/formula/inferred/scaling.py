"""Makes an example that is too large, and its module, in smaller shapes."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from opcheck.conformance.cases.structures.scene import Shape
from opcheck.conformance.model import UsageError
from opcheck.conformance.specs.formula.convention import state_of
from opcheck.conformance.specs.formula.host import OnHost, Tracking
from opcheck.conformance.specs.formula.inferred.arguments import split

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
    with _seeded(seed), Tracking(device), _Resizing(device, reshape):
        return make()


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """People draw lengths with any of these three generators."""
    pythons, numpys = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed)
            yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)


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
