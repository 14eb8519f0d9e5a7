"""The default level must catch each of these Bessel kernels, and pass the correct ones.

Every planted bug survives the usual test: a few random values near 0, at a loose tolerance.
"""

import numpy as np
import pytest
import scipy.special

from opcheck.conformance import check


def wide(x):
    return np.asarray(x, np.float64)


def like(x, result):
    with np.errstate(over="ignore"):
        return np.asarray(result).astype(x.dtype)


def unscaled(scaled, x):
    half = np.exp(np.abs(wide(x)) / 2)  # In two steps, so that neither overflows early.
    result = scaled(wide(x)) * half * half
    return like(x, np.where(np.isinf(half), np.copysign(np.inf, scaled(np.sign(wide(x)))), result))


def i0(x):
    return unscaled(scipy.special.i0e, x)


def i1(x):
    return unscaled(scipy.special.i1e, x)


def i0e(x):
    return like(x, scipy.special.i0e(wide(x)))


def i1e(x):
    return like(x, scipy.special.i1e(wide(x)))


def overflows_early(x):
    return like(x, np.where(np.isinf(x), np.inf, i0e(x) * np.exp(np.abs(x))))


def nan_at_infinity(x):
    return like(x, np.where(np.isinf(x), np.nan, i1(x)))


def saturates(x):
    return np.minimum(i0(x), np.finfo(x.dtype).max)


def loses_sign_in_far_branch(x):
    return np.where(np.abs(x) > 8, np.abs(i1e(x)), i1e(x))


def leaves_out_branch_point(x):
    return np.select([np.abs(x) < 8, np.abs(x) > 8, np.isnan(x)], [i0e(x), i0e(x), x])


def switches_to_asymptote_too_soon(x):
    t = 1 / np.abs(wide(x))
    series = np.sqrt(t / (2 * np.pi)) * (1 + t / 8 + 9 * t**2 / 128 + 75 * t**3 / 1024)
    return np.where(np.abs(x) > 500, series, i0e(x))


def flushes_subnormals(x):
    return np.where(np.abs(x) < np.finfo(x.dtype).tiny, 0, i1e(x))


def clamps_nan_away(x):
    return i0e(np.where(np.isnan(x), np.inf, x))


def skips_last_block(x):
    result = i0e(x).reshape(-1)
    if x.size > 4096:
        result[x.size // 4096 * 4096 :] = 0
    return result.reshape(x.shape)


def ignores_strides(x):
    return i0e(x.ravel(order="K")).reshape(x.shape)


@pytest.mark.parametrize(
    ("op", "kernel", "dtype", "family", "symptom"),
    [
        ("i0", overflows_early, "float32", "near-overflow", "infinite output"),
        ("i0", saturates, "float16", "near-overflow", "wrong output where it is NaN or infinite"),
        ("i1", nan_at_infinity, "float16", "special-values", "wrong output where it is NaN"),
        ("i1e", loses_sign_in_far_branch, "float16", "ordinary", "wrong output"),
        ("i0e", leaves_out_branch_point, "float32", "branch-points", "wrong output"),
        ("i0e", switches_to_asymptote_too_soon, "float64", "ordinary", "wrong output"),
        ("i1e", flushes_subnormals, "float32", "subnormals", "wrong output"),
        ("i0e", clamps_nan_away, "float16", "special-values", "wrong output where it is NaN"),
        ("i0e", skips_last_block, "float16", "lengths", "wrong output"),
        ("i0e", ignores_strides, "float16", "layouts", "wrong output"),
    ],
)
def test_a_planted_bug_is_caught(op, kernel, dtype, family, symptom):
    report = check(op, kernel, dtypes=[dtype], modes=["eager"], checks=["forward"], jobs=1)
    assert family in {failure.family for failure in report.failures}
    assert [cause.symptom[: len(symptom)] for cause in report.causes] == [symptom]


@pytest.mark.parametrize(("op", "kernel", "dtype"), [("i0", i0, "float64"), ("i1", i1, "bfloat16")])
def test_a_correct_kernel_passes(op, kernel, dtype):
    assert check(op, kernel, dtypes=[dtype], modes=["eager"], checks=["forward"], jobs=1).ok


def test_an_early_overflow_is_shrunk_to_one_value_and_told_where_the_range_ends():
    options = {"dtypes": ["float32"], "modes": ["eager"], "checks": ["forward"], "jobs": 1}
    (cause,) = check("i0", overflows_early, level="quick", **options).causes
    (x,) = cause.witness.inputs["x"]["values"]
    assert 88.72 < abs(x) < 91.91
    assert "91.90076" in cause.witness.message


def test_the_sign_of_zero_counts_at_tight_bounds_alone():
    def kernel(x):
        return i1e(x) + x.dtype.type(0)

    options = {"dtypes": ["float16"], "checks": ["forward"], "level": "quick", "jobs": 1}
    assert check("i1e", kernel, **options).ok
    causes = check("i1e", kernel, bounds="tight", **options).causes
    assert [cause.symptom for cause in causes] == ["wrong sign of zero"]


def with_backward(forward, slope):
    """A torch function from the formulas for its value and its derivative."""

    def kernel(x):
        import torch

        class Function(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.save_for_backward(x)
                return getattr(torch.special, forward)(x)

            @staticmethod
            def backward(context, cotangent):
                (x,) = context.saved_tensors
                return slope(torch.special, x, cotangent)

        return Function.apply(x)

    return kernel


def i0e_slope(special, x, cotangent):
    return cotangent * (special.i1e(x) - x.sign() * special.i0e(x))


def one_sided_at_the_kink(special, x, cotangent):
    return cotangent * (special.i1e(x) - special.i0e(x).copysign(x))


def forgets_sign(special, x, cotangent):
    return cotangent * (special.i1e(x) - special.i0e(x))


def forgets_cotangent(special, x, cotangent):
    return i0e_slope(special, x, 1)


def divides_by_zero(special, x, cotangent):
    return cotangent * (special.i0e(x) - special.i1e(x) * x.sign() - special.i1e(x) / x)


def check_gradient(op, slope, **options):
    pytest.importorskip("torch")
    options |= {"dtypes": ["float32"], "modes": ["eager"], "checks": ["grad"], "jobs": 1}
    return check(op, with_backward(op, slope), backend="torch", **options)


@pytest.mark.parametrize(
    ("op", "slope", "symptom"),
    [
        ("i0e", forgets_sign, "wrong gradient of x"),
        ("i0e", forgets_cotangent, "wrong gradient of x"),
        ("i1e", divides_by_zero, "NaN gradient of x at zero"),
    ],
)
def test_a_wrong_gradient_is_caught(op, slope, symptom):
    assert symptom in {cause.symptom for cause in check_gradient(op, slope, level="quick").causes}


@pytest.mark.parametrize("slope", [i0e_slope, one_sided_at_the_kink])
def test_the_usual_gradient_passes_with_any_subgradient_at_the_kink(slope):
    assert check_gradient("i0e", slope).ok


def test_the_usual_gradient_cancels_at_tight_bounds():
    causes = check_gradient("i0e", i0e_slope, bounds="tight", level="quick").causes
    (cause,) = [cause for cause in causes if cause.symptom == "wrong gradient of x"]
    assert cause.error > 1e6


def test_a_bug_in_the_captured_graph_alone_is_caught():
    pytest.importorskip("torch")

    def kernel(x):
        import torch

        if torch.compiler.is_compiling():  # A decomposition for the compiler.
            return torch.special.i0(x) * torch.exp(-x.abs())
        return torch.special.i0e(x)

    report = check("i0e", kernel, backend="torch", dtypes=["float32"], checks=["forward"], jobs=1)
    assert {failure.mode for failure in report.failures} == {"static"}


def test_a_fault_of_values_is_not_described_by_the_rank_of_its_cases(no_torch):
    report = check("i1e", loses_sign_in_far_branch, dtypes="float32", checks="forward", jobs=1)
    cause = report.causes[0]
    assert len({result.family for result in report.failures}) > 2
    assert "rank 1" in cause.traits
    assert "rank" not in cause.description
