"""A confidence interval for a median that assumes nothing about the shape of the noise."""

import math
from collections.abc import Sequence


def median_interval(values: Sequence[float], risk: float) -> tuple[float, float]:
    """Each end is wrong with a chance of at most `risk`, if the values are independent.

    A value falls below the median as often as a coin shows heads. So the k-th smallest lies above
    the median with the chance of fewer than k heads.
    """
    ordered, tosses = sorted(values), len(values)
    k, chance = 0, 0.0
    while (chance := chance + math.comb(tosses, k) / 2**tosses) <= risk:
        k += 1
    return (ordered[k - 1], ordered[-k]) if k else (0.0, math.inf)
