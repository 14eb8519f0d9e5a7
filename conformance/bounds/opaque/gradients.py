"""A gradient from differences, at some entries of each argument."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from opcheck.conformance.bounds import compare
from opcheck.conformance.bounds.opaque.results import Disturbed, Slack, eps_of
from opcheck.conformance.bounds.resolution import typical_size
from opcheck.conformance.bounds.wide import magnitudes, to_double
from opcheck.conformance.model import Dtype, Expected, Measure, Reference, Undecided
from opcheck.conformance.model.arrays.entries import Array

_ENTRIES, _FEWEST_ENTRIES, _ENTRIES_OF_A_CALL, _LARGE = 16, 4, 48, 2**16
_LEAST_EPS = 2.0**-26  # Many float64 backward passes have a float32 constant.
_KINK = 2.0**-7  # The slopes on either side differ by more than this share.
_WORST_CONDITION = 2.0**12
_SMOOTH_STEP = 5e-7  # It moves a float32, but leaves a smooth function no 4th difference.


class _Slope(NamedTuple):
    """Of Re Σ conj(cotangent)·result, along one direction."""

    value: float
    terms: float
    """The sum of the sizes of its terms."""
    doubt: float
    """How far the slopes differ: on either side, and from one step to twice that."""
    drift: float
    """How far it changes as the entry is rounded."""


_UNKNOWN = _Slope(0.0, 0.0, np.inf, 0.0)


def is_symmetric(x: Array) -> bool:
    """Whether it holds Hermitian matrices, and not by being constant."""
    if x.ndim < 2 or not 1 < x.shape[-1] == x.shape[-2] or not x.size:
        return False
    return bool(np.array_equal(x, _adjoint(x)) and (x != x.flat[0]).any())


def _adjoint(x: Array) -> Array:
    return np.asarray(np.conj(x.swapaxes(-1, -2)))


def by_differences(
    call: Disturbed, cotangents: Sequence[Array | None], wanted: Sequence[tuple[int, str, str]]
) -> Reference:
    """`wanted` has the place, the name and the dtype of each argument that gets a gradient."""
    loss = _Loss(call, cotangents)
    is_large = sum(y.size for y in (*call.arrays, *call.results)) > _LARGE
    most = _FEWEST_ENTRIES if is_large else _ENTRIES_OF_A_CALL // max(len(wanted), 1)
    found = [loss.gradient(*one, min(max(most, _FEWEST_ENTRIES), _ENTRIES)) for one in wanted]
    folded = [is_symmetric(call.arrays[place]) for place, *_ in wanted]
    return partial(_judge_folded, found, folded) if any(folded) else found


def _judge_folded(
    expected: Sequence[Expected], folded: Sequence[bool], *gradients: Array
) -> Iterator[Measure]:
    """A function of a symmetric matrix may read one triangle, and spread its gradient over both."""
    for one, is_folded, gradient in zip(expected, folded, gradients, strict=True):
        if is_folded:
            gradient = (to_double(gradient) + _adjoint(to_double(gradient))).astype(gradient.dtype)
        yield from compare.compare(one, gradient)


@dataclass(frozen=True, eq=False)
class _Loss:
    call: Disturbed
    cotangents: Sequence[Array | None]

    def _flat(self, results: Sequence[Array]) -> Array:
        pairs = zip(results, self.cotangents, strict=False)
        return np.concatenate([[], *(to_double(y).ravel() for y, c in pairs if c is not None)])

    @cached_property
    def _weights(self) -> Array:
        return np.concatenate(
            [[], *(to_double(c).ravel() for c in self.cotangents if c is not None)]
        )

    @cached_property
    def _centre(self) -> Array:
        return self._flat(self.call.results)

    @cached_property
    def _noise(self) -> float:
        """The eps of the reference itself."""
        pairs = zip(self.call.results, self.cotangents, strict=False)
        arrays = [*(y for y, c in pairs if c is not None)]
        arrays += [self.call.arrays[i] for i in self.call.places]
        dtypes = (Dtype.of(x.dtype.name) for x in arrays)
        own = max(dtype.eps for dtype in dtypes if dtype.precision)
        return max(own, eps_of("float32")) if self._is_rough else own

    @property
    def _is_rough(self) -> bool:
        """Whether it has only float32's digits, as Paddle's `exp` of complex128 does."""
        call, fourth = self.call, 6 * self._centre
        for steps, weight in ((-2, 1), (-1, -4), (1, -4), (2, 1)):
            moved = [
                np.array(x * (1 + steps * _SMOOTH_STEP), x.dtype) if i in call.places else x
                for i, x in enumerate(call.arrays)
            ]
            results = call.run(moved)
            if results is None or (flat := self._flat(results)).shape != self._centre.shape:
                return False
            fourth = fourth + weight * flat
        bends = magnitudes(fourth) / (typical_size(self._centre) or 1)
        # A third of them are zero by chance, so a few results must show it by their bits.
        is_short = (flat != self._centre).any() and (flat.astype(np.complex64) == flat).all()
        return bool(is_short or 2.0**-32 < np.quantile(bends, 0.8) < 2.0**-18)

    @cached_property
    def _condition(self) -> float:
        """How much more than a rounding the results move, as the inputs are rounded."""
        call = self.call
        moved = typical_size(self._flat(call.spreads)) / Slack.of(call.eps).disturbance / call.eps
        size = typical_size(self._centre) + call.size_of_inputs
        if moved > _WORST_CONDITION * size:
            raise Undecided("rounding decides its gradient")
        return max(moved / size, 1.0) if size else 1.0

    def gradient(self, place: int, name: str, dtype: str, most: int) -> Expected:
        x, what = self.call.arrays[place], f"gradient of {name}"
        if not x.size or not self._weights.size:
            return Expected.within(what, np.zeros(x.shape), 0.0)
        entries = _spread_over(x.size, most)
        units = (1, 1j) if x.dtype.kind == "c" else (1,)
        is_folded, usual = is_symmetric(x), typical_size(x) or 1.0
        slope = partial(self._slope, place, usual, is_folded)
        found = np.array([[slope(i, unit) for unit in units] for i in entries])
        exact = found[..., 0] @ np.array(units)
        terms, doubt, drift = found[..., 1:].sum(1).T

        own = (c.dtype.name for c in self.cotangents if c is not None)
        eps = max(self.call.eps, eps_of(dtype, *own), _LEAST_EPS)
        slack, steepness = Slack.of(eps), max(typical_size(self._centre) / usual, 1)
        floor = eps * slack.inputs * typical_size(self._weights) * steepness / 2
        is_kink = doubt > _KINK * terms + floor
        # The gradient of x / |x| is zero, as the difference of two terms that grow with 1 / x.
        nearness = usual / np.maximum(magnitudes(x.flat[entries]), usual / _WORST_CONDITION)
        is_flat = (magnitudes(exact) < floor) & (x.flat[entries] != 0) & (eps < 2.0**-16)
        floors = floor * np.where(is_flat, np.maximum(nearness, 1), 1)
        # The entries share their typical error, so the kinks must not count in it.
        sizes = (terms + typical_size(terms[~is_kink])) * self._condition
        usual_doubt = 0 if is_kink.all() else np.median(doubt[~is_kink])
        allowed = self.call.growth * (eps * slack.result * sizes + floors + slack.spread * drift)
        allowed = allowed + 2 * doubt + 2 * usual_doubt + Dtype.of(dtype).tiny
        # A median's gradient goes to one of several equal entries, though none moves it alone.
        is_tied = np.array([np.count_nonzero(x == x.flat[i]) > 1 + is_folded for i in entries])
        is_free = is_kink | (is_tied & (terms == 0))
        exact, allowed = np.where(is_free, 0, exact), np.where(is_free, np.inf, allowed)
        lenient = is_kink | (magnitudes(exact) > Dtype.of(dtype).max / 4)
        return replace(Expected.within(what, exact, allowed, lenient=lenient), entries=entries)

    def _slope(
        self, place: int, usual: float, is_folded: bool, entry: int, unit: complex
    ) -> _Slope:
        call, x = self.call, self.call.arrays[place]
        direction = np.zeros_like(x)
        direction.flat[entry] = unit
        direction = direction + _adjoint(direction) if is_folded else direction
        scale = max(abs(x.flat[entry]), usual / 8)
        step = scale * self._noise ** (1 / 3)
        rounding = Slack.of(call.eps).disturbance * call.eps * max(scale, usual)
        # A 16-bit kernel may round a value across a kink that the small steps do not reach.
        distances = [
            step,
            -step,
            2 * step,
            -2 * step,
            *[rounding, -rounding] * bool(rounding > step),
        ]
        secants = []
        for distance in distances:
            moved = np.array(x + distance * direction, x.dtype)
            results = call.run([moved if i == place else a for i, a in enumerate(call.arrays)])
            if results is None or (flat := self._flat(results)).shape != self._centre.shape:
                return _UNKNOWN
            secants.append((flat - self._centre) / distance)
        right, left = 2 * secants[0] - secants[2], 2 * secants[1] - secants[3]
        near, far = (secants[0] + secants[1]) / 2, (secants[2] + secants[3]) / 2
        slopes, weights = (4 * near - far) / 3, abs(self._weights)
        changed = weights * abs(self._centre)
        lost = 8 * self._noise * (changed[slopes != 0].sum() + changed.max()) / step
        bent = weights @ abs(secants[0] - secants[1]) * rounding / step
        found = _Slope(
            float(np.vdot(self._weights, slopes).real),
            float(weights @ abs(slopes)),
            float(weights @ (abs(right - left) + 2 * abs(near - far)) + lost),
            float(max([weights @ abs(one - slopes) for one in secants[4:]] or [bent])),
        )
        return found if np.isfinite(found).all() else _UNKNOWN


def _spread_over(size: int, most: int) -> Array:
    """The first entry, the last, and others that keep step with no row."""
    if size <= most:
        return np.arange(size)
    inner = np.arange(1, most - 1) * (5**0.5 - 1) / 2 % 1 * size
    return np.unique([0, size - 1, *inner.astype(int)])
