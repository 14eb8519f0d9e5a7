"""Values that leave the tensors: into Python, or into the shape of a result.

No estimate follows them there. So where one is in doubt, the formula is run again with it pushed to
either side, and the differences between those runs count as error.
"""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

from opcheck.conformance.bounds.rounding.rules import rivals
from opcheck.conformance.bounds.rounding.rules.estimate import Estimate


class Endless(BaseException):
    """A loop that runs until some error is small does not end when that error is pushed up."""


class Escapes:
    def __init__(self, push: int = 0, most: int | None = None) -> None:
        """A `push` of ±1 sends every doubtful value up or down, and ±2 each its own way."""
        self._push, self._most, self._random = push, most, random.Random(0)
        self.calls = self.doubts = 0
        self.are_flags = True
        """Whether each doubt was about a single flag, as in an `if` or an `assert`."""

    @property
    def reruns(self) -> Sequence["Escapes"]:
        pushes = (1, -1, 2, -2)[: 2 * min(self.doubts, 2)]
        return [Escapes(push, 4 * self.calls + 64) for push in pushes]

    def settled(self, x: Estimate) -> Tensor:
        """The entries that this run goes on with."""
        self.calls += 1
        if self._most is not None and self.calls > self._most:
            raise Endless
        if x.is_given or x.is_complex or not (doubts := int(x.variances.count_nonzero())):
            return x.value
        self.doubts += doubts
        self.are_flags &= x.value.dtype == torch.bool and x.value.numel() == 1
        if not self._push:
            return x.value
        is_up = torch.full(x.value.shape, self._push > 0)
        if abs(self._push) == 2:
            generator = torch.Generator().manual_seed(self._random.getrandbits(32))
            is_up ^= torch.rand(x.value.shape, generator=generator, device="cpu") < 0.5
        if x.value.is_floating_point():
            return x.value + torch.where(is_up, x.reach, -x.reach)
        choices = torch.cat([x.value[None], rivals.rivals_of(x)[0]])
        return torch.where(is_up, choices.amax(0), choices.amin(0))
