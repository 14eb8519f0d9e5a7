"""Formulas in NumPy and SciPy, against NumPy kernels and against gradients from mathematics."""

import numpy as np
import pytest
from scipy import special

from opcheck.conformance import Undecided, UsageError, check, from_formula
from opcheck.conformance.bounds import compare
from opcheck.conformance.bounds.opaque.gradients import by_differences
from opcheck.conformance.bounds.opaque.results import Disturbed, eps_of

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(3, 4)).astype("float32")


def call(function, *arrays, dtype="float32"):
    def run(given):
        with np.errstate(all="ignore"):
            return [np.asarray(function(*given))]

    return Disturbed(run, arrays, range(len(arrays)), eps_of(dtype))


def passes(reference, *values):
    with np.errstate(all="ignore"):
        return all(m.error <= m.bound.standard for m in compare.measure(reference, values))


def gradient_passes(function, x, weights, gradient, dtype="float32"):
    with np.errstate(all="ignore"):
        reference = by_differences(call(function, x, dtype=dtype), [weights], [(0, "x", dtype)])
    return passes(reference, np.asarray(gradient).astype(dtype))


def test_a_sum_that_cancels_is_allowed_the_error_of_its_terms_and_no_lost_term():
    x = RANDOM.normal(size=4096).astype("float32")
    x[-1] -= x.sum()
    reference = [call(np.sum, x.astype(float)).expected(0, "output", "float32")]
    assert passes(reference, np.asarray(np.cumsum(x)[-1]))
    assert not passes(reference, np.asarray(x[1:].sum()))


def test_an_index_is_free_only_among_ties():
    x = np.array([[1.0, 3.0, 3.0], [1.0, 3.0, 2.0]])
    reference = [call(lambda x: x.argmax(-1), x).expected(0, "output", "int64")]
    assert passes(reference, np.array([2, 1]))
    assert not passes(reference, np.array([1, 2]))


def test_a_case_whose_shape_rounding_decides_is_dropped():
    with pytest.raises(Undecided):
        call(lambda x: x[x > 1], np.array([1.0, 2.0])).expected(0, "output", "float32")


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("scale", [1, 64])
def test_differences_tell_a_gradient_from_a_wrong_one(dtype, scale):
    x, weights = scale * np.linspace(-2, 2, 9), np.linspace(0.5, 1, 9)
    off = {"float16": 1.5, "float32": 1.001, "float64": 1.0001}[dtype]
    assert gradient_passes(np.sin, x, weights, weights * np.cos(x), dtype)
    assert not gradient_passes(np.sin, x, weights, off * weights * np.cos(x), dtype)


@pytest.mark.parametrize("function", [np.abs, np.sign, lambda x: np.sqrt(np.abs(x)) * (x == 0)])
def test_any_gradient_passes_at_a_kink_or_a_jump_and_not_beside_it(function):
    x, beside = np.array([0.0, 1.0]), float(function is np.abs)
    assert gradient_passes(function, x, np.ones(2), [0.3 * (function(x)[1] != 0), beside])
    assert not gradient_passes(function, x, np.ones(2), [0.0, beside + 0.1])


def test_a_gradient_must_be_finite_where_the_function_is_smooth():
    x = np.array([0.0, 0.5])
    assert gradient_passes(np.sinc, x, np.ones(2), [0, -4 / np.pi])
    assert not gradient_passes(np.sinc, x, np.ones(2), [np.nan, -4 / np.pi])


def test_a_complex_gradient_is_the_conjugate_one():
    z, weights = np.array([1 + 2j, -0.5 + 1j]), np.array([1 - 1j, 0.5j])
    assert gradient_passes(np.square, z, weights, weights * np.conj(2 * z), "complex64")
    assert not gradient_passes(np.square, z, weights, weights * 2 * z, "complex64")


def test_the_gradient_of_a_symmetric_matrix_may_lie_in_either_triangle():
    x, lower = np.array([[2.0, 1.0], [1.0, 3.0]]), np.array([[0.0, 0.0], [1.0, 0.0]])
    for gradient in (lower, lower.T, (lower + lower.T) / 2):
        assert gradient_passes(lambda x: x[1, 0], x, np.ones(()), gradient)
    assert not gradient_passes(lambda x: x[1, 0], x, np.ones(()), lower + lower.T)


def softmax(x, axis=-1):
    return special.softmax(x, axis)


def stable(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return e / e.sum(axis, keepdims=True)


@pytest.fixture(scope="module")
def spec():
    return from_formula(softmax, (X,))


def test_a_sound_kernel_passes_and_the_report_says_that_the_bound_is_coarser(spec):
    report = check(spec, stable, level="quick")
    assert report.ok
    assert any("coarser" in note for note in report.notes)
    assert {"example", "lengths", "ranks", "parameters"} <= {r.family for r in report.results}


@pytest.mark.parametrize(
    ("wrong", "family"),
    [
        (lambda x, axis=-1: stable(x, axis) * np.float32(1.001), "example"),
        (lambda x, axis=-1: stable(x), "parameters"),
        (lambda x, axis=-1: np.exp(x) / np.exp(x).sum(axis, keepdims=True), "special-values"),
        (lambda x, axis=-1: stable(x, axis) * (x.shape[-1] <= 32), "lengths"),
        (lambda x, axis=-1: stable(x, axis) * (x.ndim < 5), "ranks"),
    ],
)
def test_a_wrong_kernel_fails(spec, wrong, family):
    assert family in {result.family for result in check(spec, wrong, level="quick").failures}


def test_only_a_deliberate_exception_declines(spec):
    def picky(x, axis=-1):
        assert x.ndim == 2
        return stable(x, axis)

    def clumsy(x, axis=-1):
        return stable(x, axis).transpose(0, 1)

    assert check(spec, picky, level="quick").coverage.declined
    assert check(spec, picky, level="quick").ok
    assert not check(spec, clumsy, level="quick").ok


def test_the_options_of_a_formula_hold():
    def scaled(x, weight, factor=2.0):
        return np.log(x) * weight * factor

    options = {"ranges": {"x": (3, 4)}, "fixed": ["weight"], "params": {"factor": [5.0]}}
    spec = from_formula(scaled, (abs(X), X[0]), shapes=[{"x": (9, 4)}], **options)

    def kernel(x, weight, factor=2.0):
        return scaled(x, weight, factor) * (weight.shape == (4,))

    report = check(spec, kernel, level="quick")
    assert report.ok
    assert ((9, 4), (4,)) in {result.shapes for result in report.results}
    assert 5.0 in {result.params.get("factor") for result in report.results}
    assert not check(spec, lambda x, weight, factor=2.0: scaled(x, weight), level="quick").ok


def test_an_argument_that_is_written_to_is_judged():
    def accumulate(total, x):
        total += x

    spec = from_formula(accumulate, (X, X + 1))
    assert check(spec, accumulate, level="quick").ok
    assert not check(spec, lambda total, x: np.subtract(total, x, out=total), level="quick").ok


@pytest.mark.parametrize(
    ("formula", "example", "words"),
    [
        (np.sin, (1.0,), "has no tensor"),
        (lambda x: x.missing, (X,), "raises on its example: AttributeError"),
        (lambda x: x * np.random.rand(*x.shape), (X,), "draws random numbers"),
        (lambda x: "text", (X,), "returns no tensor"),
    ],
)
def test_a_formula_that_cannot_serve_is_blamed(formula, example, words):
    with pytest.raises(UsageError, match=words):
        from_formula(formula, example)
