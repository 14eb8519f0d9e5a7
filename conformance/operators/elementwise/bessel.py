"""The modified Bessel functions I₀ and I₁, and their forms scaled by exp(−|x|)."""

from collections.abc import Callable
from typing import Any

from opcheck.conformance.bounds.ulps.balls import Ball, proven
from opcheck.conformance.bounds.ulps.meter import Ulps
from opcheck.conformance.model import Spec
from opcheck.conformance.specs.elementwise.builder import elementwise


def _i0e(x: Ball) -> Ball:
    return abs(x).bessel_i(0, scaled=True)


def _i1e(x: Ball) -> Ball:
    return x.sgn() * abs(x).bessel_i(1, scaled=True)


def _i1(x: Ball) -> Ball:
    return _i1e(x) * abs(x).exp()


def _i1_slope(x: Ball) -> Ball:
    return (_i0e(x) - _i1e(x) / x) * abs(x).exp()


def _bessel(
    name: str,
    summary: str,
    exact: Callable[[Ball], Ball],
    derivative: Callable[[Ball], Ball],
    terms: Callable[[Ball], Ball] | None,
    **options: Any,
) -> Spec:
    return elementwise(
        name,
        summary=summary,
        exact=proven(exact),
        derivative=proven(derivative),
        derivative_terms=proven(terms) if terms else None,
        # They have no pole, and their one zero is at 0, where they are well conditioned.
        bound=Ulps(standard=32, tight=1, conditioned=False),
        **options,
    )


i0 = _bessel(
    "i0",
    "The modified Bessel function of the first kind, of order 0",
    exact=lambda x: _i0e(x) * abs(x).exp(),
    derivative=_i1,
    terms=None,
)
i0e = _bessel(
    "i0e",
    "i0(x)·exp(−|x|)",
    exact=_i0e,
    derivative=lambda x: _i1e(x) - x.sgn() * _i0e(x),
    terms=lambda x: _i0e(x) + _i1e(abs(x)),
)
i1 = _bessel(
    "i1",
    "The modified Bessel function of the first kind, of order 1",
    exact=_i1,
    derivative=_i1_slope,
    terms=lambda x: (_i0e(x) + _i1e(x) / x) * abs(x).exp(),
)
i1e = _bessel(
    "i1e",
    "i1(x)·exp(−|x|)",
    exact=_i1e,
    derivative=lambda x: _i0e(x) - _i1e(x) * (x.sgn() + 1 / x),
    terms=lambda x: _i0e(x) + _i1e(x) * (x.sgn() + 1 / x),
    landmarks=[-1.5451, 1.5451],  # Its extremes.
)
