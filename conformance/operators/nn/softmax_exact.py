"""The exact softmax and logsumexp, with the error model applied to their textbook formulas.

docs/bounds-dense.md derives the bounds.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import mpmath
import numpy as np

from opcheck.conformance.bounds.rounding.variances import (
    BACKWARD_MARGIN,
    LIBRARY,
    MARGIN,
    accumulator,
    of_rounding,
    of_sum,
    unit,
)
from opcheck.conformance.bounds.wide import wide_arithmetic
from opcheck.conformance.model import Case, Dtype, Expected


def _apply(name: str, wide: Any) -> Any:
    """NumPy's function of a long double array, or mpmath's of an array of its numbers."""
    wide = np.asarray(wide)
    function = (
        np.frompyfunc(getattr(mpmath, name), 1, 1) if wide.dtype == object else getattr(np, name)
    )
    return np.asarray(function(wide))


def _plain(wide: Any) -> Any:
    return np.asarray(wide).astype(np.float64)


@dataclass(frozen=True)
class _Sums:
    """exp(x - max) in wide arithmetic, and its sums, which keep their axes."""

    x: Any
    dtype: str
    axis: Any
    shift: Any
    terms: Any
    total: Any

    @classmethod
    def of(cls, case: Case, widen: Callable[[Any], Any]) -> "_Sums":
        (x,), axis = case.arrays, case.params["axis"]
        plain = x.astype(np.float64)
        largest = np.max(plain, axis, keepdims=True, initial=-np.inf)
        shift = np.asarray(np.where(np.isfinite(largest), largest, 0.0))
        terms = _apply("exp", widen(plain) - widen(shift))
        total = np.asarray(terms.sum(axis, keepdims=True), terms.dtype)
        return cls(plain, x.dtype.name, axis, shift, terms, total)

    def sum(self, entries: Any) -> Any:
        return entries.sum(self.axis, keepdims=True)

    @property
    def count(self) -> int:
        return int(self.x.size // max(self.total.size, 1))

    @cached_property
    def y(self) -> Any:
        return _plain(self.terms) / _plain(self.total)

    @cached_property
    def depth(self) -> Any:
        """max - x. Beyond 750 a term is zero in every dtype."""
        return np.minimum(self.shift - self.x, 750.0)

    @cached_property
    def of_terms(self) -> Any:
        """The relative variance of each term: x disturbed, the subtraction, and exp."""
        size = np.minimum(abs(self.shift), 1e100) + self.depth
        disturbed = 2 * (size * unit(accumulator(self.dtype))) ** 2
        return (
            disturbed + (self.depth * unit(self.dtype)) ** 2 + of_rounding(1, self.dtype, LIBRARY)
        )

    @cached_property
    def of_total(self) -> Any:
        squares, inherited = self.sum(self.y**2), self.sum(self.y**2 * self.of_terms)
        return of_sum(1.0, squares, self.count, inherited, self.dtype) + unit(self.dtype) ** 2

    @cached_property
    def of_quotients(self) -> Any:
        return self.of_terms + self.of_total + unit(self.dtype) ** 2

    @cached_property
    def of_result(self) -> Any:
        """The variance of logsumexp, which has the total's relative error as an absolute one."""
        logarithm = np.log(_plain(self.total))
        result = np.minimum(abs(self.shift + logarithm), 1e100)
        own = of_rounding(logarithm**2, self.dtype, LIBRARY) + of_rounding(result**2, self.dtype)
        return self.of_total + own

    def reach(self, relative_variance: Any, margin: float) -> Any:
        """How far each y may be off."""
        tiny, spread = Dtype.of(self.dtype).tiny, margin * np.sqrt(relative_variance)
        growth = np.exp(np.minimum(self.x - self.shift + spread, 300)) / _plain(self.total)
        # Where exp underflows, vector libraries return anything up to the least normal number.
        lost = np.where(self.depth > -math.log(tiny), 2 * tiny, self.y * (self.y < 2 * tiny))
        return -growth * np.expm1(-spread) + lost + Dtype.of(self.dtype).smallest_subnormal

    def expected(self, what: str, exact: Any, scale: Any, allowed: Any, tight: Any) -> Expected:
        facts = Dtype.of(self.dtype)
        standard = np.minimum(allowed / facts.eps / np.fmax(abs(_plain(scale)), facts.tiny), 1e300)
        return Expected(what, exact, scale=scale, standard=standard, tight=tight)

    def flushed(self, gradient: Any) -> Any:
        size, facts = abs(_plain(gradient)), Dtype.of(self.dtype)
        return size * (size < 2 * facts.tiny) + facts.smallest_subnormal


def _arithmetic(case: Case) -> Any:
    return wide_arithmetic(case.arrays[0].size, case.arrays[0].dtype.name)


def softmax(case: Case) -> list[Expected]:
    with _arithmetic(case) as widen:
        sums = _Sums.of(case, widen)
        y, allowed = sums.terms / sums.total, sums.reach(sums.of_quotients, MARGIN)
        return [sums.expected("output", y, y, allowed, 4 + sums.depth)]


def softmax_gradient(case: Case, weights: tuple[Any, ...]) -> list[Expected]:
    with _arithmetic(case) as widen:
        sums, wide = _Sums.of(case, widen), widen(weights[0])
        quotients = sums.terms / sums.total
        exact = quotients * (wide - sums.sum(quotients * wide))
        y, g = sums.y, _plain(weights[0])
        mean, reach = sums.sum(y * g), sums.reach(sums.of_quotients, BACKWARD_MARGIN)
        of_terms = (reach * g / BACKWARD_MARGIN) ** 2
        of_mean = of_sum(mean, sums.sum((y * g) ** 2), sums.count, sums.sum(of_terms), sums.dtype)
        spread = of_mean + mean**2 * sums.of_total + (g**2 + 2 * mean**2) * unit(sums.dtype) ** 2
        allowed = np.hypot(reach * (g - mean), BACKWARD_MARGIN * (y + reach) * np.sqrt(spread))
        # Autograd through the maximum gives it the sum of the whole row's gradient, errors and all.
        allowed += (sums.depth == 0) * np.sqrt(sums.sum(allowed**2))
        scale = y * (abs(g) + sums.sum(y * abs(g)))
        allowed += sums.flushed(exact)
        return [sums.expected("gradient", exact, scale, allowed, 12 + sums.depth)]


def reduced(case: Case) -> tuple[int, ...]:
    axis, keepdim = case.params["axis"], case.params["keepdim"]
    return tuple(np.zeros(case.arrays[0].shape, bool).any(axis, keepdims=keepdim).shape)


def logsumexp(case: Case) -> list[Expected]:
    with _arithmetic(case) as widen:
        sums, shape = _Sums.of(case, widen), reduced(case)
        logarithm = _apply("log", sums.total)
        exact = np.asarray(widen(sums.shift) + logarithm).reshape(shape)
        scale = np.maximum(1, abs(_plain(exact)))
        tight = 1 + (4 + 2 * _plain(logarithm).reshape(shape)) / scale
        allowed = MARGIN * np.maximum(
            np.sqrt(sums.of_result).reshape(shape), abs(_plain(exact)) * unit(sums.dtype)
        )
        return [sums.expected("output", exact, scale, allowed, tight)]


def logsumexp_gradient(case: Case, weights: tuple[Any, ...]) -> list[Expected]:
    with _arithmetic(case) as widen:
        sums = _Sums.of(case, widen)
        g = weights[0].reshape(sums.total.shape)
        exact = widen(g) * sums.terms / sums.total
        # The usual formula is exp(x - logsumexp(x)), in which the result's error is a relative one.
        of_difference = (np.log(_plain(sums.total)) * unit(sums.dtype)) ** 2
        reach = sums.reach(sums.of_quotients + sums.of_result + of_difference, MARGIN)
        allowed = reach * abs(_plain(g)) + sums.flushed(exact)
        return [sums.expected("gradient", exact, exact, allowed, 5 + sums.depth)]
