"""Random numbers that stand for rounding errors. Drawing them anew would cost more than a step."""

import math
import random
from functools import cache

import torch
from torch import Tensor

RUNS = 8
_LENGTH, _BINS = 2**18 + 3, 2**13 - 1


@cache
def _table() -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randn(2 * _LENGTH, generator=generator, dtype=torch.float32, device="cpu").double()


class Noise:
    """Each method gives a tensor for each run, of variance 1. A seed gives one sequence."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)

    def independent(self, shape: tuple[int, ...]) -> Tensor:
        count = RUNS * math.prod(shape)
        starts = (self._random.randrange(_LENGTH) for _ in range(count // _LENGTH + 1))
        parts = [_table()[start : start + min(count, _LENGTH)] for start in starts]
        return (parts[0] if len(parts) == 1 else torch.cat(parts))[:count].view(RUNS, *shape)

    def of_rounding(self, value: Tensor, dtype: torch.dtype) -> Tensor:
        """Equal numbers are rounded alike, so their errors add up and do not average out."""
        bits = _bins(value, dtype).flatten()
        shared = self.independent((_BINS,)).index_select(1, bits).view(RUNS, *value.shape)
        signs = torch.full_like(value, math.sqrt(0.5)).copysign_(value)
        return shared.mul_(signs).add_(self.independent(value.shape), alpha=math.sqrt(0.5))

    def both_ways(self, shape: tuple[int, ...]) -> Tensor:
        """Never near 0, and each run has its opposite: a threshold nearby is sure to be crossed."""
        half = self.independent(shape)[: RUNS // 2]
        half = half.sign().add_(half, alpha=0.5).mul_(0.7)
        return torch.cat([half, -half])

    def two_runs(self, value: Tensor) -> tuple[Tensor, Tensor]:
        """Two masks, each of which picks one run for every entry, and the same for equal ones."""
        turns = (self.independent((_BINS,))[0].abs() * 1e4).long() % RUNS
        first = torch.arange(RUNS).view(-1, *[1] * value.ndim) == turns[_bins(value, torch.float32)]
        return first, first.roll(1, 0)


def _bins(value: Tensor, dtype: torch.dtype) -> Tensor:
    return value.abs().to(dtype).float().view(torch.int32) % _BINS
