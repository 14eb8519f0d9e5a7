"""The smooth activation functions of neural networks."""

import mpmath as mp

from opcheck.conformance.bounds.ulps.settle import Real
from opcheck.conformance.operators.elementwise.error_functions import normal_distribution
from opcheck.conformance.specs.elementwise.builder import elementwise

# From here on erf, sigmoid and tanh round to their limits in every dtype. A formula that subtracts
# them then gives exactly 0, so its error stops growing with x.
_ERF_SATURATES = 10
_SIGMOID_SATURATES = 40


def _softplus(x: Real) -> Real:
    return max(x, 0) + mp.log1p(mp.exp(-abs(x)))


def _silu_terms(x: Real) -> Real:
    """Of s + x·s·(1 − s), with s = sigmoid(x)."""
    s = mp.sigmoid(x)
    return s + abs(min(x, _SIGMOID_SATURATES)) * s * (1 + s)


def _mish_terms(x: Real) -> Real:
    """Of t + x·sigmoid(x)·(1 − t²), with t = tanh(softplus(x))."""
    t = mp.tanh(_softplus(x))
    return t + abs(min(x, _SIGMOID_SATURATES)) * mp.sigmoid(x) * (1 + t * t)


sigmoid = elementwise(
    "sigmoid",
    summary="1/(1 + exp(−x))",
    exact=mp.sigmoid,
    derivative=lambda x: mp.sigmoid(x) * mp.sigmoid(-x),
    derivative_terms=lambda x: mp.sigmoid(x) * (1 + mp.sigmoid(x)),  # y·(1 − y)
)
log_sigmoid = elementwise(
    "log_sigmoid",
    summary="log(sigmoid(x))",
    exact=lambda x: -_softplus(-x),
    derivative=lambda x: mp.sigmoid(-x),
)
softplus = elementwise(
    "softplus", summary="log(1 + exp(x))", exact=_softplus, derivative=mp.sigmoid
)
gelu = elementwise(
    "gelu",
    summary="x·ndtr(x), not its tanh approximation",
    exact=lambda x: x * normal_distribution(x),
    # It was published as x/2·(1 + erf(x/√2)), which cancels for x < 0.
    terms=lambda x: min(abs(x), _ERF_SATURATES),
    derivative=lambda x: normal_distribution(x) + x * mp.npdf(x),
    derivative_terms=lambda x: 1 + abs(x) * mp.npdf(x),
    gated=True,
    landmarks=[-0.7518],  # Its minimum, as below.
)
silu = elementwise(
    "silu",
    summary="x·sigmoid(x)",
    exact=lambda x: x * mp.sigmoid(x),
    derivative=lambda x: mp.sigmoid(x) * (1 + x * mp.sigmoid(-x)),
    derivative_terms=_silu_terms,
    gated=True,
    landmarks=[-1.2785],
)
mish = elementwise(
    "mish",
    summary="x·tanh(softplus(x))",
    exact=lambda x: x * mp.tanh(_softplus(x)),
    derivative=lambda x: mp.tanh(_softplus(x)) + x * mp.sigmoid(x) * mp.sech(_softplus(x)) ** 2,
    derivative_terms=_mish_terms,
    gated=True,
    landmarks=[-1.1924],
)
