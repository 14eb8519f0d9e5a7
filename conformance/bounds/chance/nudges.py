"""Tests that a backward pass uses its forward pass's draw, where no output shows that draw.

Under one seed, the gradients must predict how the outputs change between two inputs. Those lie
along the difference between this call's gradients and another's, which is where the draw shows.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from opcheck.conformance.bounds.chance import tails
from opcheck.conformance.bounds.wide import to_double
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.randomness import Finding, Repeats

_OTHER_DRAW = (
    "under one seed, they miss the change in the outputs between two inputs by {:.3g}, and the"
    " formula's by at most {:.3g}. The backward pass uses another draw, or other mathematics"
)


def flat(x: Array) -> Array:
    """Real numbers, with the parts of a complex one side by side."""
    return to_double(np.asarray(x)).ravel().view(np.float64)


@dataclass(frozen=True)
class Nudge:
    arrays: Sequence[Array]
    """Those that are differentiated."""
    share: float
    """Of each entry, by which it moves."""

    def inputs(self, own: Sequence[Array], other: Sequence[Array]) -> list[list[Array]]:
        """The arrays moved one way and the other, from the gradients of two calls."""

        def moved(sign: int, x: Array, g: Array, h: Array) -> Array:
            step = self.share * np.abs(flat(x)) * np.sign(np.nan_to_num(flat(g) - flat(h)))
            return np.asarray((flat(x) + sign * step).astype(x.dtype).reshape(x.shape))

        return [
            [moved(s, *one) for one in zip(self.arrays, own, other, strict=True)] for s in (1, -1)
        ]

    def steps(self, own: Sequence[Array], other: Sequence[Array]) -> list[Array]:
        return [flat(x) - flat(y) for x, y in zip(*self.inputs(own, other), strict=True)]


def weighed(results: Sequence[Array], weights: Sequence[Array | None], power: int = 1) -> float:
    pairs = zip(results, weights, strict=True)
    return float(sum(flat(x) ** power @ flat(w) ** power for x, w in pairs if w is not None))


@dataclass(frozen=True)
class Misses:
    """Those of the formula's own predictions, with the most that rounding adds to each."""

    nudge: Nudge
    cotangents: Sequence[Array | None]
    sizes: Array

    def findings(self, repeats: Repeats, chance: float) -> Iterator[Finding]:
        own = []
        for k, (up, down) in enumerate(repeats.nudged):
            gradients, other = repeats.gradients[2 * k : 2 * k + 2]
            change = weighed(up, self.cotangents) - weighed(down, self.cotangents)
            own.append(abs(change - weighed(gradients, self.nudge.steps(gradients, other))))
        sizes = np.nan_to_num(own, nan=math.inf)
        if tails.of_larger(sizes, self.sizes) < math.log(chance):
            message = _OTHER_DRAW.format(np.median(sizes), np.median(self.sizes))
            yield Finding("other-draw", "gradients", message)
