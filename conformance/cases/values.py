"""Values that make a kernel's faults show. All are float64, and none uses libm."""

import math

import numpy as np

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model.arrays.entries import Array

_LONG = 256


def bell(draw: Draw, shape: tuple[int, ...]) -> Array:
    """Of both signs, with a standard deviation of 1, and up to 3 in size."""
    if math.prod(shape) > 2**16:
        return draw.uniform(shape, -1.75, 1.75)  # A third of the work.
    return np.asarray(draw.uniform((3, *shape)).sum(0))


def with_spikes(values: Array, most: float = math.inf) -> Array:
    """In every other line along a long axis, the last entry weighs as much as all the rest.

    One term among thousands is within the rounding of their sum, and the last gets lost most.
    """
    values = values.copy()
    for axis, length in enumerate(values.shape):
        if length > _LONG and values.size:
            ends = np.moveaxis(values, axis, 0)[-1:]
            chosen = np.arange(ends.size).reshape(ends.shape) % 2 == 0
            typical = float(np.abs(values.flat[:64]).max()) / 2
            ends[chosen] = min(math.sqrt(length) * typical, most)
    return values
