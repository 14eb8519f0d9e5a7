"""The activation functions that have kinks, or are made of arithmetic alone."""

from functools import partial

import mpmath as mp

from opcheck.conformance.bounds.ulps.settle import Real
from opcheck.conformance.operators.elementwise.arithmetic import NO_ERROR, keeps_nan
from opcheck.conformance.specs.elementwise.builder import elementwise

# The constants with which selu keeps a mean of 0 and a variance of 1.
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554804934, 1.6732632423543772848

_activation = partial(elementwise, arguments=("input",), special=keeps_nan)


def _ramp(x: Real) -> Real:
    return min(max(x + 3, 0), 6) / mp.mpf(6)


relu = _activation(
    "relu",
    summary="max(x, 0)",
    exact=lambda x: max(x, 0),
    derivative=lambda x: int(x > 0),
    bound=NO_ERROR,
    landmarks=[0],
)
relu6 = _activation(
    "relu6",
    summary="x, held between 0 and 6",
    exact=lambda x: min(max(x, 0), 6),
    derivative=lambda x: int(0 < x < 6),
    bound=NO_ERROR,
    landmarks=[0, 6],
)
selu = _activation(
    "selu",
    summary="elu, scaled to keep a mean of 0 and a variance of 1",
    exact=lambda x: _SELU_SCALE * (x if x > 0 else _SELU_ALPHA * mp.expm1(x)),
    derivative=lambda x: _SELU_SCALE * (1 if x > 0 else _SELU_ALPHA * mp.exp(x)),
    terms=lambda x: 2 * int(x < 0),  # It is published with exp(x) − 1.
    derivative_terms=lambda x: 2,  # y + scale·alpha
    landmarks=[0],
)
hardsigmoid = _activation(
    "hardsigmoid",
    summary="x/6 + 1/2, held between 0 and 1",
    exact=_ramp,
    terms=lambda x: int(abs(x) <= 3),
    derivative=lambda x: int(abs(x) < 3) / mp.mpf(6),
    landmarks=[-3, 3],
)
hardswish = _activation(
    "hardswish",
    summary="x·hardsigmoid(x)",
    exact=lambda x: x * _ramp(x),
    terms=lambda x: x if abs(x) <= 3 else 0,
    derivative=lambda x: _ramp(x) + (x / 6 if abs(x) < 3 else 0),
    derivative_terms=lambda x: int(abs(x) <= 3),
    gated=True,
    landmarks=[-3, -1.5, 3],
)
softsign = _activation(
    "softsign",
    summary="x/(1 + |x|)",
    exact=lambda x: x / (1 + abs(x)),
    derivative=lambda x: 1 / (1 + abs(x)) ** 2,
    derivative_terms=lambda x: 2 / (1 + abs(x)),  # By the rule for a quotient.
)
tanhshrink = _activation(
    "tanhshrink",
    summary="x − tanh(x)",
    exact=lambda x: x - mp.tanh(x),
    terms=abs,
    derivative=lambda x: mp.tanh(x) ** 2,
    derivative_terms=lambda x: 2,  # 1 − (1 − tanh²)
)
