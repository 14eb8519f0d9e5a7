"""Which batches a kernel meets, and how many of them it can afford."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model.arrays.entries import Array

USUAL_THRESHOLD = 256
# A kernel that switches at some size shows it at any beyond, so one past each power reaches far.
# The filling is for one that switches at a few sizes alone, or by a remainder.
_POWERS = [2**k for k in range(2, 14)]
_FILLING = sorted(
    {*range(4, 17), 100, 1000, *(size for n in _POWERS for size in (n - 1, n, 3 * n // 2))}
)


def batches(
    rows: Sequence[int], telling: int, own: int, most: int, draw: Draw
) -> Iterator[tuple[Array, bool]]:
    """The most needed first, each with whether it is one of the few that every kernel should meet.

    Each of the first `telling` rows meets each size. `own` is a size to try beside the usual.
    """
    pool = np.array(rows)

    def of_size(size: int) -> Iterator[Array]:
        for start in range(0, min(telling, len(pool)), size):
            chosen, others = pool[start : start + size], pool[draw.permutation(len(pool))]
            batch = np.resize(np.append(chosen, others[~np.isin(others, chosen)]), size)
            yield batch[draw.permutation(size)]

    first = [1, 2, 3, own, 5, 17, min(USUAL_THRESHOLD + 1, most), USUAL_THRESHOLD // 2 + 1]
    sizes = (n for n in (*first, *(n + 1 for n in _POWERS), most) if 0 < n <= most)
    reaching = {size: of_size(size) for size in sizes}
    yield from ((next(some), size in first) for size, some in reaching.items())
    # A pool's last rows have extreme values.
    yield from ((pool[[0, last]], True) for last in (-2, -1) if len(pool) > 2)
    filling = (n for n in _FILLING if n not in reaching and n <= min(max(most // 4, 64), most))
    further = [*reaching.values(), *map(of_size, filling)]
    # One batch of each size comes before a second of any.
    yield from ((next(some), False) for some in further[len(reaching) :])
    yield from ((batch, False) for some in further for batch in some)


class Budget:
    """Foresees what a batch will cost, from the cheapest call at the nearest size."""

    def __init__(self, most: float) -> None:
        self._left, self._costs = most, dict[int, float]()

    def spend(self, size: int, cost: float, *, is_charged: bool = True) -> None:
        """A call that is slower than one on a larger batch has compiled, which does not count."""
        self._costs[size] = min([cost, *(known for n, known in self._costs.items() if n >= size)])
        self._left -= self._costs[size] * is_charged

    def allows(self, size: int) -> bool:
        known = min(self._costs, key=lambda n: abs(math.log(n / size)))
        return self._costs[known] * max(size / known, 1) <= self._left
