"""The error function, the normal distribution, and their inverses."""

import flint
import mpmath as mp

from opcheck.conformance.bounds.ulps.balls import Ball, proven
from opcheck.conformance.specs.elementwise.builder import elementwise


def _root(number: int) -> Ball:
    return flint.arb(number).sqrt()


def _root_pi() -> Ball:
    return flint.arb.const_sqrt_pi()


def _erfcx(x: Ball) -> Ball:
    if x > 100:  # Where FLINT's erfc ceases to be accurate relative to its size.
        return (x * x).hypgeom_u(0.5, 0.5) / _root_pi()
    return (x * x).exp() * x.erfc()


def _ndtr(x: Ball) -> Ball:
    z = -x / _root(2)
    return (_erfcx(z) * (-z * z).exp() if z > 100 else z.erfc()) / 2


def _log_ndtr(x: Ball) -> Ball:
    return _ndtr(x).log() if x < 0 else (-_ndtr(-x)).log1p()


normal_distribution = proven(_ndtr)
_erfinv = proven(lambda x: x.erfinv())
_ndtri = proven(lambda p: -_root(2) * (2 * p).erfcinv())
_hazard = proven(lambda x: _root(2) / (_root_pi() * _erfcx(-x / _root(2))))
_scaled_erfc = proven(_erfcx)

erf = elementwise(
    "erf",
    summary="The error function",
    exact=proven(lambda x: x.erf()),
    derivative=lambda x: 2 / mp.sqrt(mp.pi) * mp.exp(-x * x),
)
erfc = elementwise(
    "erfc",
    summary="1 − erf(x)",
    exact=proven(lambda x: x.erfc()),
    derivative=lambda x: -2 / mp.sqrt(mp.pi) * mp.exp(-x * x),
)
erfcx = elementwise(
    "erfcx",
    summary="erfc(x)·exp(x²)",
    exact=_scaled_erfc,
    derivative=proven(lambda x: 2 * x * _erfcx(x) - 2 / _root_pi()),
    derivative_terms=lambda x: 2 * abs(x) * _scaled_erfc(x) + 2 / mp.sqrt(mp.pi),
)
erfinv = elementwise(
    "erfinv",
    summary="The inverse of erf",
    exact=_erfinv,
    derivative=lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(_erfinv(x) ** 2),
    # That formula magnifies the relative error of the result y by 2y².
    derivative_terms=lambda x: (1 + 2 * _erfinv(x) ** 2) * mp.exp(_erfinv(x) ** 2),
    domain=(-1, 1),
    landmarks=[0],
)
ndtr = elementwise(
    "ndtr",
    summary="The distribution function of the standard normal",
    exact=normal_distribution,
    derivative=mp.npdf,
)
ndtri = elementwise(
    "ndtri",
    summary="The inverse of ndtr",
    exact=_ndtri,
    derivative=lambda p: 1 / mp.npdf(_ndtri(p)),
    # The usual formula is exp(y²/2), which magnifies the relative error of the result y by y².
    derivative_terms=lambda p: (1 + _ndtri(p) ** 2) / mp.npdf(_ndtri(p)),
    domain=(0, 1),
    landmarks=[0.5],
)
log_ndtr = elementwise(
    "log_ndtr",
    summary="log(ndtr(x))",
    exact=proven(_log_ndtr),
    derivative=_hazard,
    # The usual formula is exp(−x²/2 − y), and for x < 0 both of those terms are near x²/2.
    derivative_terms=lambda x: (1 + min(x, 0) ** 2) * _hazard(x),
)
