"""Holds each elementwise spec to a second definition, written plainly in mpmath."""

import math

import mpmath as mp
import pytest

from opcheck.conformance.registry import load_specs
from opcheck.conformance.specs.elementwise.builder import ElementwiseSpec


def erf_by_gamma(x):
    return mp.sign(x) * mp.gammainc(0.5, 0, x * x, regularized=True)


DEFINITIONS = {
    "i0": lambda x: mp.besseli(0, x),
    "i1": lambda x: mp.besseli(1, x),
    "i0e": lambda x: mp.besseli(0, x) * mp.exp(-abs(x)),
    "i1e": lambda x: mp.besseli(1, x) * mp.exp(-abs(x)),
    "erf": erf_by_gamma,
    "erfc": mp.erfc,
    "erfcx": lambda x: mp.erfc(x) * mp.exp(x * x),
    "erfinv": mp.erfinv,
    "ndtr": mp.ncdf,
    "ndtri": lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1),
    "log_ndtr": lambda x: mp.log(mp.ncdf(x)),
    "lgamma": lambda x: mp.loggamma(x).real,
    "gammaln": lambda x: mp.log(abs(mp.gamma(x))),
    "digamma": mp.digamma,
    "expm1": lambda x: mp.exp(x) - 1,
    "log1p": lambda x: mp.log(1 + x),
    "sinc": lambda x: mp.sin(mp.pi * x) / (mp.pi * x),
    "logit": lambda x: 2 * mp.atanh(2 * x - 1),
    "entr": lambda x: -mp.log(x**x),
    "sinh": lambda x: (mp.exp(x) - mp.exp(-x)) / 2,
    "cosh": lambda x: (mp.exp(x) + mp.exp(-x)) / 2,
    "tanh": lambda x: 1 - 2 / (mp.exp(2 * x) + 1),
    "asinh": lambda x: mp.log(x + mp.sqrt(x * x + 1)),
    "acosh": lambda x: mp.log(x + mp.sqrt(x * x - 1)),
    "atanh": lambda x: mp.log((1 + x) / (1 - x)) / 2,
    "sigmoid": lambda x: 1 / (1 + mp.exp(-x)),
    "log_sigmoid": lambda x: -mp.log(1 + mp.exp(-x)),
    "softplus": lambda x: mp.log(1 + mp.exp(x)),
    "gelu": lambda x: x * mp.ncdf(x),
    "silu": lambda x: x / (1 + mp.exp(-x)),
    "mish": lambda x: x * mp.tanh(mp.log(1 + mp.exp(x))),
    "xlogy": lambda x, y: mp.log(y**x),
    "xlog1py": lambda x, y: mp.log((1 + y) ** x),
    "logaddexp": lambda x, y: mp.log(mp.exp(x) + mp.exp(y)),
    "hypot": lambda x, y: abs(mp.mpc(x, y)),
    "atan2": lambda y, x: mp.arg(mp.mpc(x, y)),
    "exp": lambda x: mp.e**x,
    "exp2": lambda x: 2**x,
    "log": lambda x: 2 * mp.atanh((x - 1) / (x + 1)),
    "log2": lambda x: mp.log(x) / mp.log(2),
    "log10": lambda x: mp.log(x) / mp.log(10),
    "sqrt": lambda x: mp.exp(mp.log(x) / 2),
    "rsqrt": lambda x: x**-0.5,
    "reciprocal": lambda x: x**-1,
    "square": lambda x: x**2,
    "sin": lambda x: mp.expj(x).imag,
    "cos": lambda x: mp.expj(x).real,
    "tan": lambda x: mp.sin(x) / mp.cos(x),
    "asin": lambda x: mp.atan2(x, mp.sqrt(1 - x * x)),
    "acos": lambda x: mp.pi / 2 - mp.asin(x),
    "atan": lambda x: mp.arg(mp.mpc(1, x)),
    "abs": lambda x: mp.sqrt(x * x),
    "neg": lambda x: 0 - x,
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": int,
    "round": lambda x: round(float(x)),
    "mul": mp.fmul,
    "pow": mp.power,
    "maximum": lambda x, y: x if x > y else y,
    "minimum": lambda x, y: y if x > y else x,
    "relu": lambda x: (x + abs(x)) / 2,
    "relu6": lambda x: (abs(x) - abs(x - 6) + 6) / 2,
    "selu": lambda x: (
        1.0507009873554805 * max(x, 0)
        + 1.0507009873554805 * mp.mpf(1.6732632423543772) * (mp.exp(min(x, 0)) - 1)
    ),
    "hardsigmoid": lambda x: (abs(x + 3) - abs(x - 3) + 6) / 12,
    "hardswish": lambda x: x * (abs(x + 3) - abs(x - 3) + 6) / 12,
    "softsign": lambda x: mp.sign(x) * (1 - 1 / (1 + abs(x))),
    "tanhshrink": lambda x: x - mp.sinh(x) / mp.cosh(x),
}
SPECS = {name: spec for name, spec in load_specs().items() if isinstance(spec, ElementwiseSpec)}
POINTS = [(1e-9, 3.3), (0.3, 0.7), (-0.9, 0.1), (0.97, -0.4), (2.7, -5.1), (-6.3, 21.7)]
FAR_POINTS = {
    "i0": [713.1],
    "i1": [-713.1],
    "i0e": [1e16, -1e300],
    "i1e": [1e16, -1e300],
    "erfcx": [101.3, 1e30],
    "ndtr": [-150.3],
    "log_ndtr": [-150.3, -1e20],
    "lgamma": [1e300, -1234567.3],
    "digamma": [1e300, -1234.3],
}
inf, nan = math.inf, math.nan


def assert_agrees(name, xs, precision):
    function, definition = SPECS[name].function, DEFINITIONS[name]
    with mp.workprec(precision):
        point = [mp.mpf(x) for x in xs]
        exact = definition(*point)
        assert abs(function.exact_value(xs).value - exact) <= abs(exact) * 2.0**-70
        for axis in range(len(function.derivatives)):
            step = mp.ldexp(1, -70)
            after, before = (
                definition(*(x + s * (i == axis) for i, x in enumerate(point)))
                for s in (step, -step)
            )
            slope = (after - before) / (2 * step)
            assert abs(function.exact_value(xs, axis).value - slope) <= abs(slope) * 2.0**-70


@pytest.mark.parametrize("name", SPECS)
def test_value_and_derivative_agree_with_a_second_definition(name):
    function = SPECS[name].function
    points = [xs[: len(function.domains)] for xs in POINTS]
    points = [xs for xs in points if function.contains(xs) and function.exact_value(xs).is_finite]
    assert points
    for xs in points:
        assert_agrees(name, xs, 256)
    for x in FAR_POINTS.get(name, []):
        assert_agrees(name, (x,), 256 + 2 * math.frexp(x)[1])


@pytest.mark.parametrize(
    ("name", "xs", "expected"),
    [
        ("i0", (-inf,), inf),
        ("i1", (-inf,), -inf),
        ("i1e", (inf,), 0),
        ("erfinv", (-1.0,), -inf),
        ("erfinv", (1.5,), nan),
        ("erfcx", (-inf,), inf),
        ("ndtr", (-inf,), 0),
        ("ndtri", (0.0,), -inf),
        ("log_ndtr", (-inf,), -inf),
        ("lgamma", (-1e300,), inf),
        ("logit", (1.0,), inf),
        ("entr", (-1.0,), -inf),
        ("xlogy", (0.0, 0.0), 0),
        ("xlogy", (0.0, nan), nan),
        ("xlogy", (-2.0, 0.0), inf),
        ("logaddexp", (-inf, -inf), -inf),
        ("logaddexp", (-inf, 2.5), 2.5),
        ("logaddexp", (inf, -inf), inf),
        ("hypot", (nan, -inf), inf),
        ("atan2", (-0.0, -1.0), -math.pi),
        ("atan2", (inf, -inf), 3 * math.pi / 4),
    ],
)
def test_special_inputs_have_their_standard_values(name, xs, expected):
    exact_value = SPECS[name].function.exact_value(xs)
    assert exact_value.demand == "value"
    assert repr(float(exact_value.value)) == repr(float(expected))
