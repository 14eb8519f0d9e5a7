"""Roots, powers, logarithms, trigonometry, and the operators that do not round."""

import math
from collections.abc import Callable
from functools import partial

import mpmath as mp
import numpy as np

from opcheck.conformance.bounds.ulps.meter import Ulps
from opcheck.conformance.bounds.ulps.settle import Real
from opcheck.conformance.specs.elementwise.builder import elementwise

# The reference itself is good to a small part of one ULP.
NO_ERROR = Ulps(standard=0.001, tight=0.001, half=0.001, conditioned=False)
_ONE_STEP = Ulps(standard=4, tight=1)

_unary = partial(elementwise, arguments=("input",))
_binary = partial(elementwise, arguments=("input", "other"))
_logarithm = partial(_unary, domain=(0, math.inf), landmarks=[1])
_periodic = partial(
    _unary, special=lambda x: math.nan if math.isinf(x) else None, landmarks=[math.pi / 2, math.pi]
)
_steps = partial(_unary, bound=NO_ERROR, differentiable=False, landmarks=[-1.5, 0, 0.5, 1, 2.5])


def keeps_nan(x: float) -> float | None:
    """For a function made of straight pieces, whose backward pass need not notice a NaN."""
    return x if math.isnan(x) else None


def _as_ieee(operation: np.ufunc) -> Callable[..., float | None]:
    """IEEE 754 fixes the result where an argument is zero or not finite."""

    def special(*xs: float) -> float | None:
        with np.errstate(all="ignore"):
            return None if all(x and math.isfinite(x) for x in xs) else float(operation(*xs))

    return special


def _not_finite(operation: np.ufunc) -> Callable[..., float | None]:
    """As `_as_ieee`, where zero is an ordinary argument that has a derivative."""
    return lambda *xs: None if all(map(math.isfinite, xs)) else _as_ieee(operation)(*xs)


def _power(x: Real, y: Real) -> Real:
    if x < 0 and not mp.isint(y):
        return mp.nan
    exponent = y * mp.log(abs(x))
    size = mp.exp(min(max(exponent, -2000), 2000))  # Either end is beyond every dtype.
    return -size if x < 0 and not mp.isint(y / 2) else size


exp = _unary("exp", summary="The exponential", exact=mp.exp, derivative=mp.exp)
exp2 = _unary(
    "exp2",
    summary="2ˣ",
    exact=lambda x: mp.exp(x * mp.ln2),
    derivative=lambda x: mp.exp(x * mp.ln2) * mp.ln2,
)
log = _logarithm("log", summary="The natural logarithm", exact=mp.log, derivative=lambda x: 1 / x)
log2 = _logarithm(
    "log2",
    summary="The binary logarithm",
    exact=lambda x: mp.log(x, 2),
    derivative=lambda x: 1 / (x * mp.ln2),
)
log10 = _logarithm(
    "log10", summary="The decimal logarithm", exact=mp.log10, derivative=lambda x: 1 / (x * mp.ln10)
)
sqrt = _unary(
    "sqrt",
    summary="The square root",
    exact=mp.sqrt,
    derivative=lambda x: 0.5 / mp.sqrt(x),
    domain=(0, math.inf),
    bound=_ONE_STEP,
)
rsqrt = _unary(
    "rsqrt",
    summary="1/√x",
    exact=lambda x: 1 / mp.sqrt(x),
    derivative=lambda x: -0.5 / (x * mp.sqrt(x)),
    domain=(0, math.inf),
    special=lambda x: math.copysign(math.inf, x) if x == 0 else None,
)
reciprocal = _unary(
    "reciprocal",
    summary="1/x",
    exact=lambda x: 1 / x,
    derivative=lambda x: -1 / (x * x),
    special=_as_ieee(np.reciprocal),
    bound=_ONE_STEP,
)
square = _unary(
    "square", summary="x²", exact=lambda x: x * x, derivative=lambda x: 2 * x, bound=_ONE_STEP
)
sin = _periodic("sin", summary="The sine", exact=mp.sin, derivative=mp.cos)
cos = _periodic("cos", summary="The cosine", exact=mp.cos, derivative=lambda x: -mp.sin(x))
tan = _periodic("tan", summary="The tangent", exact=mp.tan, derivative=lambda x: mp.sec(x) ** 2)
asin = _unary(
    "asin",
    summary="The inverse of sin",
    exact=mp.asin,
    derivative=lambda x: 1 / mp.sqrt(1 - x * x),
    domain=(-1, 1),
)
acos = _unary(
    "acos",
    summary="The inverse of cos",
    exact=mp.acos,
    derivative=lambda x: -1 / mp.sqrt(1 - x * x),
    domain=(-1, 1),
)
atan = _unary(
    "atan", summary="The inverse of tan", exact=mp.atan, derivative=lambda x: 1 / (1 + x * x)
)
abs_ = _unary(
    "abs",
    summary="|x|",
    exact=abs,
    derivative=mp.sign,
    special=keeps_nan,
    bound=NO_ERROR,
    landmarks=[0],
)
neg = _unary(
    "neg",
    summary="−x",
    exact=lambda x: -x,
    derivative=lambda x: -1,
    special=keeps_nan,
    bound=NO_ERROR,
)
floor = _steps("floor", summary="The next whole number down", exact=mp.floor)
ceil = _steps("ceil", summary="The next whole number up", exact=mp.ceil)
trunc = _steps(
    "trunc",
    summary="The next whole number towards 0",
    exact=lambda x: mp.sign(x) * mp.floor(abs(x)),
)
round_ = _steps("round", summary="The nearest whole number, or the even one of two", exact=mp.nint)
mul = _binary(
    "mul",
    summary="input·other",
    exact=lambda x, y: x * y,
    derivative=(lambda x, y: y, lambda x, y: x),
    special=_not_finite(np.multiply),
    bound=_ONE_STEP,
)
pow_ = elementwise(
    "pow",
    summary="input to the power of exponent",
    arguments=("input", "exponent"),
    exact=_power,
    derivative=(lambda x, y: y * _power(x, y) / x, lambda x, y: _power(x, y) * mp.log(x)),
    special=_as_ieee(np.power),
    landmarks=[1],
)
maximum = _binary(
    "maximum",
    summary="The greater of two",
    exact=max,
    derivative=(lambda x, y: int(x > y), lambda x, y: int(y > x)),
    special=_not_finite(np.maximum),
    bound=NO_ERROR,
)
minimum = _binary(
    "minimum",
    summary="The lesser of two",
    exact=min,
    derivative=(lambda x, y: int(x < y), lambda x, y: int(y < x)),
    special=_not_finite(np.minimum),
    bound=NO_ERROR,
)
