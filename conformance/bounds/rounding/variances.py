"""How much error each step of a sound kernel may add. docs/bounds-formulas.md explains it.

Errors are carried as variances, and an entry is allowed `MARGIN` standard deviations. The functions
take NumPy arrays and torch tensors alike.
"""

from typing import Any

from opcheck.conformance.model import Dtype

MARGIN = 4.0
BACKWARD_MARGIN = 6.0  # A hand-written backward pass rearranges the formula's algebra.
LIBRARY = 2.0  # exp, tanh and their like, as a multiple of the error of one arithmetic step.
# Real kernels divide by multiplying, fuse, and split products, which costs a few roundings.
# In 16 bits all that happens in float32, and one rounding is left.
_ROUNDINGS_IN_A_STEP = 4.0
_LEAST = 2.0**-500  # The square of a much smaller error would underflow.


def accumulator(dtype: str) -> str:
    """The dtype in which a kernel adds up numbers of this one."""
    return "float64" if Dtype.of(dtype).part == "float64" else "float32"


def unit(dtype: str) -> float:
    """The relative standard deviation that is granted to one step in this dtype."""
    rounding = Dtype.of(dtype).eps / 2
    return rounding * _ROUNDINGS_IN_A_STEP if Dtype.of(dtype).precision >= 24 else rounding


def of_rounding(square: Any, dtype: str, factor: float = 1.0) -> Any:
    """The variance of a step whose result has this square."""
    relative = max(unit(dtype), factor * unit(accumulator(dtype)))
    # Vector libraries give anything up to the least normal number where a function underflows.
    floor = Dtype.of(accumulator(dtype)).tiny if factor > 1 else 0.0
    return square * relative**2 + max(Dtype.of(dtype).smallest_subnormal, floor, _LEAST) ** 2


def of_sum(
    total: Any, squares: Any, count: Any, inherited: Any, dtype: str, *, products: bool = False
) -> Any:
    """The variance of a sum of `count` terms, added in any order, before it is rounded to `dtype`.

    `squares` is the sum of the terms' squares, and `inherited` that of their variances.
    """
    u, square = Dtype.of(accumulator(dtype)).eps / 2, total * total
    # About 1 where the signs are random, and `count` where the terms are equal. Equal terms are all
    # rounded the same way, so their errors add up, and do not average out.
    alike = square / (squares + 1e-300)
    # In place, since allocating each term would take longer than computing it.
    own = alike * alike
    own *= u**2 / 64
    own += 8 * u**2 * count
    own *= square
    # Matrix units cut partial sums off, and flush subnormal products.
    own += squares * (u**2 * count * (8 + products * count / 1024))
    alike += 1
    own += inherited * alike
    return own + count * Dtype.of(accumulator(dtype)).tiny ** 2 if products else own
