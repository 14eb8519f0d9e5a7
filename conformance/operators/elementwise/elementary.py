"""Elementary functions whose obvious formulas cancel or overflow."""

import math

import mpmath as mp

from opcheck.conformance.specs.elementwise.builder import elementwise

expm1 = elementwise(
    "expm1",
    summary="exp(x) − 1",
    exact=mp.expm1,
    derivative=mp.exp,
    derivative_terms=lambda x: abs(mp.expm1(x)) + 1,  # y + 1
    landmarks=[0],
)
log1p = elementwise(
    "log1p",
    summary="log(1 + x)",
    exact=mp.log1p,
    derivative=lambda x: 1 / (1 + x),
    domain=(-1, math.inf),
    landmarks=[0],
)
sinc = elementwise(
    "sinc",
    summary="sin(πx)/(πx)",
    exact=mp.sincpi,
    # Rounding πx moves its sine and cosine by eps·πx, and the formulas divide them by πx and x.
    terms=lambda x: 1,
    derivative=lambda x: (mp.cospi(x) - mp.sincpi(x)) / x,
    derivative_terms=lambda x: 2 / abs(x) + mp.pi,
    landmarks=[0, 1, -2],
)
logit = elementwise(
    "logit",
    summary="log(x/(1 − x))",
    exact=lambda x: mp.log(x / (1 - x)),
    derivative=lambda x: 1 / (x * (1 - x)),
    domain=(0, 1),
    landmarks=[0.5],
)
entr = elementwise(
    "entr",
    summary="−x·log(x), and −inf for x < 0",
    exact=lambda x: -x * mp.log(x),
    derivative=lambda x: -1 - mp.log(x),
    special=lambda x: -math.inf if x < 0 else 0 if x == 0 else None,
    landmarks=[1, 1 / math.e],
)
sinh = elementwise("sinh", summary="The hyperbolic sine", exact=mp.sinh, derivative=mp.cosh)
cosh = elementwise("cosh", summary="The hyperbolic cosine", exact=mp.cosh, derivative=mp.sinh)
tanh = elementwise(
    "tanh",
    summary="The hyperbolic tangent",
    exact=mp.tanh,
    derivative=lambda x: mp.sech(x) ** 2,
    derivative_terms=lambda x: 1 + mp.tanh(x) ** 2,  # 1 − y²
)
asinh = elementwise(
    "asinh",
    summary="The inverse of sinh",
    exact=mp.asinh,
    derivative=lambda x: 1 / mp.sqrt(x * x + 1),
)
acosh = elementwise(
    "acosh",
    summary="The inverse of cosh",
    exact=mp.acosh,
    derivative=lambda x: 1 / mp.sqrt(x * x - 1),
    domain=(1, math.inf),
)
atanh = elementwise(
    "atanh",
    summary="The inverse of tanh",
    exact=mp.atanh,
    derivative=lambda x: 1 / (1 - x * x),
    domain=(-1, 1),
)
