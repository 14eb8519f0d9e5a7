"""How strict a reference is: the entries that it leaves free, and the least error that it notices.

Zeros are off by all of the exact value, so they pass just where the resolution is 1 or more.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opcheck.conformance.bounds.contracts import for_entries
from opcheck.conformance.bounds.wide import magnitudes
from opcheck.conformance.model import Dtype, Expected, Judge, Strictness, is_inexact
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.sparse import Sparse, Value, stored_arrays

_SAMPLE, _FEW = 2**12, 4
_STRIDE = 2**31 - 1  # A prime, so that a sample keeps step with no row.
# A result that is zero in theory, as is the gradient of a bias before a softmax, comes out of
# float64 as noise: far below the inputs, and far below the error that its own dtype is allowed.
_NOISE_BESIDE_INPUTS, _NOISE_IN_EPS = 2.0**-30, 2.0**12
_MOST_NOISE = 2.0**-5  # Beside the inputs, in a kernel's own result.


def sample(entries: Any, shape: tuple[int, ...], most: float = _SAMPLE) -> Array:
    """Flat, and the same places of every array that broadcasts to this shape."""
    array, size = np.asarray(entries), math.prod(shape)
    whole = array if array.shape == shape else np.broadcast_to(array, shape)
    if size <= most:
        return whole.ravel()
    return np.asarray(whole.flat[np.arange(int(most)) * _STRIDE % size])


def typical_size(value: Value) -> float:
    """The root mean square of its finite entries."""
    numbers = stored_arrays(value)[0]
    sizes = magnitudes(sample(numbers, numbers.shape))
    sizes = sizes[np.isfinite(sizes)]
    top = float(sizes.max(initial=0))
    return top and top * math.sqrt(float(np.mean((sizes / top) ** 2)))


def of_data(
    expected: Expected, dtype: str, bounds: str, inputs: Sequence[Any] | None
) -> Strictness:
    """The resolution is sought only if the case's `inputs` are given. Large results are sampled."""
    size = math.prod(np.shape(expected.exact))
    free = np.isinf(_allowed(expected, dtype, bounds, _SAMPLE))
    found = Strictness(
        what=expected.what,
        entries=size,
        free=math.ceil(size * np.count_nonzero(free) / max(free.size, 1)),
        torch_outside=expected.torch_outside,
    )
    if inputs is None or not size:
        return found
    least = _resolution(expected, dtype, bounds, inputs, _SAMPLE)
    if size > _SAMPLE and (least is None or least >= 1):  # A verdict must not rest on a sample.
        least = _resolution(expected, dtype, bounds, inputs, math.inf)
    return replace(found, is_gauged=True, resolution=least, lost_at=expected.lost_at)


def _allowed(expected: Expected, dtype: str, bounds: str, most: float) -> Array:
    def sizes(entries: Any) -> Array:
        return magnitudes(sample(entries, np.shape(expected.exact), most))

    if expected.scale is None:
        return sizes(expected.standard)
    facts, bound = Dtype.of(dtype), sizes(getattr(expected, bounds))
    unit = np.fmax(sizes(expected.scale), facts.tiny) * facts.eps
    return np.asarray(np.where(np.isfinite(bound), bound, 0.0) * unit)


def _resolution(
    expected: Expected, dtype: str, bounds: str, inputs: Sequence[Any], most: float
) -> float | None:
    shape = np.shape(expected.exact)
    sizes, allowed = (
        magnitudes(sample(expected.exact, shape, most)),
        _allowed(expected, dtype, bounds, most),
    )
    if (further := for_entries(expected.exact, dtype)) is not None:
        allowed = allowed + sample(further, shape, most)
    shares = allowed / sizes
    for rival in () if expected.rivals is None else expected.rivals:
        may_be_zero = magnitudes(sample(rival, shape, most)) <= allowed
        shares = np.where(may_be_zero, np.fmax(shares, 1), shares)
    if expected.low is not None:
        low, high = (sample(end, shape, most) for end in (expected.low, expected.high))
        shares = np.where((low <= 0) & (high >= 0), np.fmax(shares, 1), shares)
    is_finite = np.isfinite(sizes)
    least = float(np.fmin.reduce(shares[is_finite], initial=math.inf))
    # A bound on the entries together does not know what the contract adds.
    if expected.joint is not None and further is None:
        least = min(least, expected.joint.resolution)
    if least < 1 or np.isinf(allowed).all():
        return least
    return None if _is_zero(sizes[is_finite], least, dtype, inputs) else least


def _is_zero(sizes: Array, least: float, dtype: str, inputs: Sequence[Any]) -> bool:
    top = float(sizes.max(initial=0))
    if not top or not is_inexact(dtype):
        return not top
    facts = Dtype.of(dtype)
    is_noise = least * _NOISE_IN_EPS >= facts.eps / Dtype.of("float64").eps
    return top <= facts.smallest_subnormal / 2 or (
        is_noise and top <= _NOISE_BESIDE_INPUTS * _size_of(inputs)
    )


def _size_of(inputs: Sequence[Any]) -> float:
    floats = (x for x in inputs if x is not None and is_inexact(x.dtype.name))
    return max(map(typical_size, floats), default=1.0)


def of_judge(
    judge: Judge,
    values: Sequence[Value],
    place: int,
    bounds: str,
    inputs: Sequence[Any],
    *,
    is_entrywise: bool,
) -> float | None:
    """The resolution of one of the `values`, which have passed, from how far its half fails.

    Zeros come second, since a residual may count in units of the result itself.
    """
    value = values[place]
    numbers = stored_arrays(value)[0]
    if not numbers.any():
        return None
    eps = Dtype.of(value.dtype.name).eps if is_inexact(value.dtype.name) else 0.0
    every = np.flatnonzero(numbers)
    # A judge of single entries is slow on each wrong one, and a few of them tell as much.
    halved = every[:: -(-every.size // _FEW)] if is_entrywise else every
    for off, places in [(0.5, halved)] * bool(eps) + [(1.0, every)]:
        wrong: Any = numbers.copy()
        wrong.flat[places] = numbers.flat[places] / 2 if off < 1 else 0
        wrong = replace(value, values=wrong) if isinstance(value, Sparse) else wrong
        measures = judge(*values[:place], wrong, *values[place + 1 :])
        pairs = ((m.error, getattr(m.bound, bounds)) for m in measures)
        if shares := [bound / error for error, bound in pairs if not error <= bound]:
            # A property that simply holds or not, such as an order, says nothing of small errors.
            least = off * float(min((share for share in shares if share > 0), default=0.0))
            return max(least, 0.5) if eps and off == 1 else least  # Its half has passed.
    noise = min(_NOISE_IN_EPS * eps, _MOST_NOISE)
    return None if typical_size(value) <= noise * _size_of(inputs) else math.inf
