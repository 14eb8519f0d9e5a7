"""The logarithm of the gamma function, and its derivative."""

import math
from dataclasses import replace

import flint
import mpmath as mp

from opcheck.conformance.bounds.ulps.balls import Ball, proven
from opcheck.conformance.bounds.ulps.settle import Real
from opcheck.conformance.specs.elementwise.builder import elementwise


def _lgamma(x: Ball) -> Ball:
    if x > 0:
        return x.lgamma()
    return (flint.arb.pi() / abs(x.sin_pi())).log() - (1 - x).lgamma()


def _trigamma(x: Ball) -> Ball:
    if x > 0:
        return flint.arb(2).zeta(x)
    return (flint.arb.pi() / x.sin_pi()) ** 2 - _trigamma(1 - x)


def _digamma_terms(x: Real) -> Real:
    """Recurrence and reflection both subtract from ψ(t) ≈ log t, at t = |x| or a little above."""
    return mp.log(abs(x) + 3)


_digamma = proven(lambda x: x.digamma())

lgamma = elementwise(
    "lgamma",
    summary="log|Γ(x)|",
    exact=proven(_lgamma),
    terms=lambda x: 1,  # A relative error in Γ is an absolute one in its logarithm.
    derivative=_digamma,
    derivative_terms=_digamma_terms,
    special=lambda x: math.inf if x <= 0 and x.is_integer() else None,
    landmarks=[1, 2, 1.4616321449683623, -1, -2.4570247382208006, -17],
)
gammaln = replace(lgamma, name="gammaln", summary="lgamma, under the name that SciPy gave it")
digamma = elementwise(
    "digamma",
    summary="The derivative of lgamma",
    exact=_digamma,
    terms=_digamma_terms,
    derivative=proven(_trigamma),
    landmarks=[1.4616321449683623, -0.5040830082644554, -1, -17],
)
