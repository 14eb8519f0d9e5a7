"""The exact references of eigh, and the promises that its families make."""

from dataclasses import replace
from importlib.util import find_spec

import mpmath
import numpy as np
import pytest

from opcheck.conformance import Case, check
from opcheck.conformance.bounds.wide import to_long_double, to_mpmath
from opcheck.conformance.cases.spectra import hermitian
from opcheck.conformance.engine.suite.suite import plan_cases
from opcheck.conformance.operators.linalg import eigh_cases
from opcheck.conformance.operators.linalg.eigh import eigh
from opcheck.conformance.operators.linalg.eigh_cases import DISTINCT
from opcheck.conformance.operators.linalg.eigh_exact import (
    Matrices,
    by_jacobi,
    by_mpmath,
    matrices_of,
)
from opcheck.conformance.operators.linalg.eigh_gradient import (
    exact_gradient,
    has_distinct_eigenvalues,
)
from opcheck.conformance.registry import load_specs

EPS = 2.0**-52


def valid_cases(dtype):
    planned = plan_cases(eigh, [dtype], 0, "standard")
    return [eigh.filled(p.case) for p in planned if p.valid and p.size]


def errors(x, *outputs):
    judge = eigh.reference(Case((x,), {"UPLO": "L"}))
    return {measure.what: measure.error for measure in judge(*outputs)}


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="long double never stands in here")
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_jacobi_in_long_double_agrees_with_mpmath_on_every_family(dtype):
    def exactly(wide):
        kind = np.complex128 if wide.dtype.kind == "c" else np.float64
        head = wide.astype(kind)
        return to_mpmath(head) + to_mpmath((wide - head).astype(kind))

    usual = [case for case in valid_cases(dtype) if case.arrays[0].shape in [(3, 4, 4), (8, 8)]]
    assert len(usual) > 25
    for case in usual:
        matrices = matrices_of(case)
        a, allowed = matrices.a[-1:], matrices.n * EPS * matrices.norm[-1] / 200
        with mpmath.workprec(120):
            w, v = map(exactly, by_jacobi(to_long_double(a)))
            assert np.abs(w - by_mpmath(to_mpmath(a))[0]).max() <= allowed
            assert np.abs((v * w) @ np.conj(v).mT - to_mpmath(a)).max() <= allowed


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("n", [2, 4])
def test_exact_gradient_matches_differences_of_the_loss_in_mpmath(lower, n):
    rng = np.random.default_rng(n)
    x, direction = 5 * rng.standard_normal((2, 1, n, n, 2)) @ [1, 1j]
    x.imag[0, range(n), range(n)] = direction.imag[0, range(n), range(n)] = 0
    coefficients, weights = rng.standard_normal((1, 3)), rng.standard_normal((1, n, n))

    with mpmath.workprec(200):

        def solve(step):
            return by_mpmath(hermitian(to_mpmath(x) + to_mpmath(direction) * step, lower))

        t = solve(0)[0] / np.abs(solve(0)[0]).max()
        cotangent = sum(t**power * float(c) for power, c in enumerate(coefficients[0]))

        def loss(step):
            w, v = solve(step)
            return (cotangent * w).sum() + (to_mpmath(weights) * np.abs(v) ** 2).sum()

        slope = float(mpmath.diff(loss, 0, h=1e-25))
    gradient = exact_gradient(Matrices(x, lower), coefficients, weights, lower).astype(complex)
    assert np.vdot(gradient, direction).real == pytest.approx(slope, rel=1e-13)


@pytest.mark.parametrize("scale", [1, 2.0**1000, 2.0**-900])
def test_each_measure_is_the_ratio_that_the_manual_gives(scale):
    x, identity = np.diag([1.0, 4.0]) * scale, np.eye(2)
    # Here n·‖A‖₁ is 8·scale.
    assert errors(x, np.array([1 + 24 * EPS, 4]) * scale, identity) == {
        "eigenvalues": 3,
        "eigenvectors": 3,
        "orthogonality of eigenvectors": 0,
    }
    assert errors(x, x.diagonal(), np.diag([-1 - 8 * EPS, 1])) == pytest.approx(
        {"eigenvalues": 0, "eigenvectors": 2, "orthogonality of eigenvectors": 8}
    )


def test_descending_eigenvalues_are_a_wrong_order_and_nothing_else():
    found = errors(np.diag([4.0, 1.0]), np.array([4.0, 1.0]), np.eye(2))
    assert [what for what, error in found.items() if error] == ["order of eigenvalues"]


def test_nan_in_one_matrix_excuses_no_other():
    x = np.array([[[np.nan]], [[2.0]]])
    judge = eigh.reference(Case((x,), {"UPLO": "L"}))
    answers = [[np.nan, 2], [np.nan, np.nan], [0, 2], [np.inf, 2]]
    worst = [max(m.error for m in judge(np.array(w, float)[:, None])) for w in answers]
    assert worst == [0, np.inf, np.inf, np.inf]


def test_cases_said_to_have_distinct_eigenvalues_have_them():
    cases = [case for case in valid_cases("float32") if DISTINCT in case.traits]
    assert len(cases) > 50
    assert all(has_distinct_eigenvalues(matrices_of(case)).all() for case in cases)


def test_shrinking_ends_on_valid_cases_that_no_longer_excuse_an_exception():
    x = np.arange(32, dtype=np.complex64).reshape(2, 4, 4) * np.complex64(1.1)
    x[1, 3, 0] = np.nan
    start = Case((x,), {"UPLO": "L"}, may_raise=True)
    for case in eigh.shrink(start, (1, 0)):
        (smaller,) = case.arrays
        assert (smaller.dtype, smaller.shape[-1]) == (x.dtype, smaller.shape[-2])
        assert case.may_raise == np.isnan(np.tril(smaller)).any()
    for end in (0, -1):
        case = replace(start, may_raise=False)
        for _ in range(12):
            case = ([*eigh.shrink(case, None)] or [case])[end]
        assert not [*eigh.shrink(case, None)]


@pytest.mark.parametrize(("op", "dtype"), [("eigh", "complex64"), ("eigvalsh", "float64")])
def test_the_native_kernels_pass_at_tight_bounds(op, dtype):
    report = check(op, backend="native", dtypes=[dtype], modes=["eager"], level="quick")
    assert report.ok
    assert report.subjects[0].bounds == "tight"


@pytest.mark.parametrize(
    ("backend", "version", "op", "family", "symptom"),
    [
        ("torch", "2.13.0", "eigvalsh", "not_finite", "wrong eigenvalues where it is NaN"),
        ("jax", "0.10.2", "eigvalsh", "near_overflow", "infinite eigenvalues"),
        ("jax", "0.10.2", "eigvalsh", "random_entries", "wrong gradient"),
        ("paddle", "3.3.1", "eigvalsh", "unread_triangle", "wrong eigenvalues"),
        ("paddle", "3.3.1", "eigh", "random_entries", "wrong gradient"),
    ],
)
def test_general_families_find_the_frameworks_faults(backend, version, op, family, symptom):
    if find_spec(backend) is None:
        pytest.skip(f"{backend} is not installed")
    spec = replace(
        load_specs()[op], families=(getattr(eigh_cases, family),), invalid=(), shrink=None
    )
    report = check(spec, backend=backend, dtypes=["float32"], modes=["eager"], jobs=1)
    if version not in report.subjects[0].version:
        pytest.skip(f"the fault is known in {backend} {version}")
    assert any(symptom in p.symptom for result in report.failures for p in result.problems)
