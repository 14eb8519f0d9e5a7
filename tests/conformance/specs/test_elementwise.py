"""What `elementwise` works out from a bare mpmath function, and how it counts errors."""

import hashlib
import math

import mpmath as mp
import numpy as np
import pytest
import scipy.special

from opcheck.conformance import Case, Ulps, UsageError, check, elementwise
from opcheck.conformance.bounds.ulps import thresholds
from opcheck.conformance.engine.suite.suite import plan_cases
from opcheck.conformance.registry import load_specs

inf, nan = math.inf, math.nan


def value(spec, *xs, axis=None):
    return float(spec.function.exact_value(xs, axis).value)


def passes(spec, x, got, *, check="forward", dtype="float64", bounds="standard"):
    meter = spec.meter(check, dtype, bounds)
    return meter.error_at(x, got) <= meter.bound()


@pytest.mark.parametrize(
    ("formula", "x", "expected"),
    [
        (lambda x: mp.log(1 + x), 1e-300, 1e-300),
        (lambda x: mp.log(1 + x) + x, 1e-300, 2e-300),
        (lambda x: (1 - mp.cos(x)) / x**2, 1e-200, 0.5),
        (lambda x: mp.sqrt(x * x + 1) - x, 2.0**900, 2.0**-901),
        (lambda x: mp.sqrt(x * x + 1) - x + 1 / x, 2.0**900, 3 * 2.0**-901),
        (lambda x: 1 - mp.tanh(x), 300.0, float(2 * mp.exp(-600))),
        (lambda x: mp.sin(mp.pi * x), 3.0, 0.0),
        (mp.sinpi, 2.0**500, 0.0),
    ],
)
def test_precision_is_raised_until_a_formula_that_cancels_is_right(formula, x, expected):
    assert value(elementwise("f", exact=formula), x) == expected


@pytest.mark.parametrize(
    ("formula", "x", "expected"),
    [
        (lambda x: mp.sin(x) / x, 0.0, 1),
        (lambda x: mp.sin(x) / x, inf, 0),
        (lambda x: x * mp.sigmoid(x), -inf, 0),
        (lambda x: x / (1 + abs(x)), -inf, -1),
        (lambda x: 1 / x**2, 0.0, inf),
        (lambda x: mp.log(abs(mp.gamma(x))), -50.0, inf),
        (mp.asinh, -inf, -inf),
        (mp.erfc, inf, 0),
    ],
)
def test_limits_stand_in_at_infinities_and_singularities(formula, x, expected):
    assert value(elementwise("f", exact=formula), x) == expected


def test_a_pole_with_two_signs_takes_any_infinity_or_nan():
    spec = elementwise("f", exact=lambda x: 1 / (x - 1))
    assert [passes(spec, 1.0, got) for got in (inf, -inf, nan, 1e308)] == [True] * 3 + [False]


def test_a_function_with_no_limit_may_return_anything_there():
    assert passes(elementwise("sin", exact=mp.sin), inf, nan)


def test_the_result_is_nan_outside_the_domain_and_where_it_would_be_complex():
    for spec in (elementwise("f", exact=mp.sqrt), elementwise("f", exact=abs, domain=(0, inf))):
        assert passes(spec, -1.0, nan)
        assert not passes(spec, -1.0, 1.0)


@pytest.mark.parametrize(
    ("formula", "x", "expected"),
    [
        (mp.cosh, 1e-300, 1e-300),
        (mp.log, 2.0**1000, 2.0**-1000),
        (mp.sin, 1e22, float(mp.cos(1e22))),
        (mp.atanh, 1 - 2.0**-53, 2.0**52),
    ],
)
def test_a_derived_derivative_is_exact_at_any_scale(formula, x, expected):
    assert value(elementwise("f", exact=formula), x, axis=0) == expected


def test_any_subgradient_passes_at_a_kink_and_nothing_else():
    spec = elementwise("relu6", exact=lambda x: min(max(x, 0), 6))
    for x in (0.0, 6.0):
        verdicts = [passes(spec, x, g, check="grad") for g in (0.0, 0.5, 1.0, -0.1, 1.1, nan)]
        assert verdicts == [True] * 3 + [False] * 3


def test_the_gradient_at_nan_is_nan():
    assert not passes(load_specs()["i1"], nan, 0.5, check="grad")


@pytest.mark.parametrize(("dtype", "bits"), [("float64", 53), ("float32", 24), ("bfloat16", 8)])
def test_errors_count_units_in_the_last_place_of_the_exact_result(dtype, bits):
    spec = elementwise("third", exact=lambda x: x / 3, bound=Ulps(conditioned=False))
    error_at = spec.meter("forward", dtype, "tight").error_at
    for steps in (0, 1, 5):
        assert error_at(4.5, 1.5 + steps * 2.0 ** (1 - bits)) == steps
        assert error_at(3.0, 1 + steps * 2.0 ** (1 - bits)) == steps
    nearest = round(2**bits * mp.fraction(2, 3)) / 2**bits if bits < 53 else 2 / 3
    assert error_at(2.0, nearest) == pytest.approx(1 / 3)


def test_conditioning_excuses_an_error_near_a_zero_but_no_cancellation():
    specs = load_specs()
    x = 1 + 2.0**-30
    assert passes(specs["lgamma"], x, value(specs["lgamma"], x) + 1e-16)
    assert not passes(specs["lgamma"], x, value(specs["lgamma"], x) + 1e-16, bounds="tight")
    assert not passes(specs["lgamma"], x, value(specs["lgamma"], x) + 1e-14)
    assert not passes(specs["expm1"], 1e-10, math.exp(1e-10) - 1)


def test_conditioning_excuses_an_error_one_step_from_a_pole():
    spec, x = load_specs()["digamma"], math.nextafter(-6, 0)
    assert passes(spec, x, 1.01 * value(spec, x))


def test_a_wave_that_the_dtype_no_longer_resolves_may_have_any_phase():
    spec = elementwise("sinpi", exact=mp.sinpi)
    for x in (2.0**23 + 1, 1e9, 2.0**100):
        verdicts = [passes(spec, x, got, dtype="float32") for got in (-1.0, 1.0, 5.0)]
        assert verdicts == [True, True, False]


def test_a_result_may_underflow_early_unless_the_input_is_subnormal():
    specs = load_specs()
    assert passes(specs["sigmoid"], -710.0, 0.0)
    assert not passes(specs["sigmoid"], -700.0, 0.0)
    assert not passes(specs["expm1"], 1e-310, 0.0)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_last_input_with_a_finite_result_is_found(dtype):
    (last,) = thresholds.overflows(elementwise("exp", exact=mp.exp).function, dtype)
    after = float(np.nextafter(np.array(last, dtype), np.array(inf, dtype)))
    assert mp.exp(last) < float(np.finfo(dtype).max) < mp.exp(after)


def test_a_broadcast_argument_gets_the_sum_of_its_gradients():
    spec = elementwise("product", exact=lambda x, y: x * y, arguments=("x", "y"))
    case = Case((np.array([[2.0], [3.0]]), np.array([1.0, 10.0, 100.0])))
    judge = spec.gradient.reference(case, (np.ones((2, 3)),))

    def wrong(*gradients):
        return {m.what for m in judge(*gradients) if m.error > m.bound.standard}

    assert wrong(np.full((2, 1), 111.0), np.full(3, 5.0)) == set()
    assert wrong(np.full((2, 1), 111.0), np.full(3, 2.0)) == {"gradient of y"}


def test_a_binary_kernel_that_does_not_broadcast_is_caught():
    def kernel(x, y):
        return np.hypot(x, np.resize(y, x.shape))

    report = check("hypot", kernel, dtypes=["float16"], level="quick", jobs=1)
    assert {failure.family for failure in report.failures} == {"broadcasting", "mismatched-shapes"}


def test_a_five_line_spec_passes_a_right_kernel_and_fails_a_careless_one():
    spec = elementwise("my_logit", exact=lambda p: mp.log(p / (1 - p)), domain=(0, 1))
    options = {"dtypes": ["float32"], "level": "quick", "jobs": 1}
    assert check(spec, lambda p: scipy.special.logit(p), **options).ok
    assert not check(spec, lambda p: 2 * np.arctanh(2 * p - 1), **options).ok


def test_a_function_that_is_nowhere_real_is_an_error_and_not_a_pass():
    with pytest.raises(UsageError, match="no finite real value"):
        plan_cases(elementwise("f", exact=lambda x: mp.mpc(0, 1)), ["float16"], 0, "quick")


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"exact": 3}, "`exact`"),
        ({"domain": (1, 0)}, "`domain`"),
        ({"domain": "positive"}, "`domain`"),
        ({"landmarks": 1}, "`landmarks`"),
        ({"bound": 32}, "`bound`"),
        ({"dtypes": ["complex64"]}, "complex64"),
        ({"arguments": ("x", "y", "z")}, "one argument or two"),
        ({"arguments": ("x", "y"), "derivative": mp.cos}, "`derivative`"),
    ],
)
def test_a_wrong_declaration_is_named(options, named):
    with pytest.raises(UsageError, match=named):
        elementwise("f", **{"exact": mp.sin, **options})


def test_the_inputs_are_the_same_on_every_machine():
    cases = plan_cases(load_specs()["i0"], ["float32"], 0, "quick")
    released = [planned for planned in cases if planned.family != "remainders"]
    digest = hashlib.sha256(b"".join(planned.case.arrays[0].tobytes() for planned in released))
    assert digest.hexdigest()[:16] == "10ac1e33fcfe8349"


@pytest.mark.parametrize(("x", "is_near"), [(700.0, True), (1e-300, False)])
def test_the_end_of_the_range_is_named_only_for_an_infinity_near_it(x, is_near):
    judge = elementwise("f", exact=mp.exp).reference(Case((np.array([x]),)))
    notes = [measure.note for measure in judge(np.array([inf]))]
    assert any("finite up to x = 709.78" in note for note in notes) == is_near
