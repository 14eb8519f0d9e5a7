"""The reference itself: against the definition, and its stand-in arithmetic against mpmath."""

import hashlib
from dataclasses import replace

import mpmath
import numpy as np
import pytest

from opcheck.conformance.bounds.wide import difference, to_long_double, to_mpmath
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.engine.suite.suite import plan_cases
from opcheck.conformance.engine.variations.choice import find
from opcheck.conformance.model import Case
from opcheck.conformance.operators.linalg import ormqr_exact
from opcheck.conformance.operators.linalg.ormqr import ormqr
from opcheck.conformance.operators.linalg.ormqr_cases import FORMS, _case


def by_definition(input, tau, other, left, transpose):
    order = input.rows
    q = mpmath.eye(order)
    for i, scale in enumerate(tau):
        v = mpmath.matrix([0] * i + [1] + [input[row, i] for row in range(i + 1, order)])
        q = q * (mpmath.eye(order) - scale * v * v.H)
    q = q.H if transpose else q
    return q * other if left else other * q


def matrices(case):
    return [mpmath.matrix(array.tolist()) for array in case.arrays]


@pytest.mark.parametrize("form", FORMS)
def test_the_reference_is_the_product_of_the_reflectors(form):
    case = _case(Draw("complex128", "test"), form, 4, 3, 2)
    with mpmath.workprec(200):
        expected = by_definition(*matrices(case), **form)
        got = mpmath.matrix(ormqr_exact.product(case, to_mpmath).tolist())
        assert mpmath.mnorm(got - expected) < 1e-55


@pytest.mark.parametrize("form", FORMS)
def test_the_gradient_is_the_derivative_of_the_definition(form):
    draw = Draw("complex128", "test")
    case = _case(draw, form, 3, 4, 2)
    case = replace(case, arrays=(case.arrays[0], draw.values(3), case.arrays[2]))
    cotangent = draw.values(case.arrays[2].shape)

    def loss(arguments):
        result = np.array(by_definition(*arguments, **form).tolist())
        return (to_mpmath(cotangent.conj()) * result).sum().real

    with mpmath.workprec(300):
        step, centre = mpmath.mpf(2) ** -140, loss(matrices(case))
        for which, gradient in enumerate(ormqr_exact.gradients(case, cotangent, to_mpmath)):
            for index in np.ndindex(gradient.shape):
                expected = 0
                for direction in (1, 1j):
                    moved = matrices(case)
                    moved[which][index if len(index) == 2 else index[0]] += step * direction
                    expected += direction * (loss(moved) - centre) / step
                assert abs(gradient[index] - expected) < 1e-35


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="long double is not used here")
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_long_double_is_within_a_hundredth_of_an_eps_of_mpmath(dtype):
    draw = Draw(dtype, "test")
    case = _case(draw, FORMS[3], 20, 20, 4)
    cotangent = draw.values(case.arrays[2].shape)

    def results(widen):
        return [ormqr_exact.product(case, widen), *ormqr_exact.gradients(case, cotangent, widen)]

    with mpmath.workprec(200):
        for fast, exact in zip(results(to_long_double), results(to_mpmath), strict=True):
            head = fast.astype(dtype)
            tail = (fast - head).astype(dtype)
            assert difference(tail, exact - to_mpmath(head)).max() < 0.01 * 2**-52 * abs(head).max()


def test_the_measure_is_the_one_norm_in_units_of_order_times_eps():
    other = np.array([[1.0, 2.0], [3.0, -4.0]])
    case = ormqr.filled(Case((np.zeros((2, 2)), np.zeros(2), other)))
    (measure,) = ormqr.reference(case)(other + np.array([[48, 0], [48, 0]]) * 2**-52)
    assert measure.error == 96 / (2 * 6)
    assert (measure.bound.standard, measure.bound.tight) == (30, 5)


def test_the_bound_grows_with_reflectors_that_are_not_unitary():
    case = ormqr.filled(Case((np.zeros((1, 1)), np.array([4.0]), np.ones((1, 1)))))
    (measure,) = ormqr.reference(case)(np.array([[-3.0]]))
    assert (measure.error, measure.bound.standard) == (0, 90)


def test_an_id_and_a_seed_rebuild_the_same_input_at_every_level():
    for planned in plan_cases(ormqr, ["complex64"], 7, "quick")[::9]:
        again = find(ormqr, "complex64", planned.family, planned.index, 7)
        assert [a.tobytes() for a in again.case.arrays] == [
            a.tobytes() for a in planned.case.arrays
        ]
    first, second = (find(ormqr, "float32", "shapes", "1", seed).case.arrays[2] for seed in (0, 1))
    assert not np.array_equal(first, second)


def test_inputs_are_the_same_on_every_machine():
    """Stored case ids rely on this. A new case goes at the end of its family."""
    digest = hashlib.sha256()
    for planned in plan_cases(ormqr, ["float32", "complex128"], 0, "quick"):
        for array in planned.case.arrays:
            digest.update(np.nan_to_num(array).tobytes())
    assert digest.hexdigest()[:16] == "7e26bd5d6e4c2e53"


def test_static_mode_takes_every_family_and_each_form_in_each_dtype():
    cases = plan_cases(ormqr, ormqr.dtypes, 0, "standard")
    static = [planned for planned in cases if planned.static]
    assert {p.family for p in static} == {p.family for p in cases}
    forms = {(p.dtype, *ormqr.filled(p.case).params.values()) for p in static if p.valid}
    assert len(forms) == 16
    assert any(p.case.arrays[0].ndim > 9 for p in static)
