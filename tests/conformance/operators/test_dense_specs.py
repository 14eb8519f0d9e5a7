"""softmax, logsumexp and matmul: textbook kernels pass, and planted bugs fail."""

import math

import mpmath
import numpy as np
import pytest

from opcheck.conformance import Case, check, measure_entries
from opcheck.conformance.bounds import wide
from opcheck.conformance.bounds.compare import measure
from opcheck.conformance.engine.suite.cotangents import draw_cotangents
from opcheck.conformance.engine.suite.suite import plan_cases
from opcheck.conformance.registry import load_specs

EPS = float(np.finfo(np.float32).eps)


def shifted(x, axis):
    top = np.max(x, axis, keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0).astype(x.dtype)
    return top, np.exp(x - top)


def total(x, axis):
    """As kernels add 16-bit numbers: in float32."""
    wider = np.float32 if x.itemsize == 2 else x.dtype
    return x.astype(wider).sum(axis, keepdims=True).astype(x.dtype)


def softmax(x, *, axis=-1):
    terms = shifted(x, axis)[1]
    return terms / total(terms, axis)


def logsumexp(x, *, axis=None, keepdim=False):
    top, terms = shifted(x, axis)
    return (top + np.log(total(terms.astype(np.promote_types(x.dtype, np.float32)), axis))).reshape(
        np.shape(x.sum(axis, keepdims=keepdim))
    )


def matmul(a, b):
    return (
        (a.astype(np.float32) @ b.astype(np.float32)).astype(a.dtype) if a.itemsize == 2 else a @ b
    )


def softmax_backward(g, x, *, axis):
    y = softmax(x, axis=axis)
    return [y * (g - total(y * g, axis))]


def logsumexp_backward(g, x, *, axis, keepdim):
    result = logsumexp(x, axis=axis, keepdim=True)
    return [g.reshape(result.shape) * np.exp(x - result)]


def matmul_backward(g, a, b, conjugate=np.conj):
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    g = g.reshape((left @ right).shape)

    def summed(full, shape):
        full = full.sum(tuple(range(full.ndim - len(shape))))
        return full.sum(tuple(i for i, n in enumerate(shape) if n == 1), keepdims=True)

    of_a = summed(matmul(g, conjugate(right).swapaxes(-1, -2)), left.shape)
    of_b = summed(matmul(conjugate(left).swapaxes(-1, -2), g), right.shape)
    return [of_a.reshape(a.shape), of_b.reshape(b.shape)]


def failing(op, dtype, forward=None, backward=None, bounds="standard"):
    """The families in which a kernel fails. No worker starts, so that this is quick."""
    spec, families = load_specs()[op], set()
    for planned in plan_cases(spec, [dtype], 0, "standard"):
        case = spec.filled(planned.case)
        if ("grad" if backward else "forward") not in planned.checks(spec):
            continue
        with np.errstate(all="ignore"):
            if backward:
                weights = draw_cotangents(spec, planned, spec.outputs(case))
                got = backward(*weights, *case.arrays, **case.params)
                reference = spec.gradient.reference(case, weights)
            else:
                got, reference = [forward(*case.arrays, **case.params)], spec.reference(case)
            measures = measure(reference, [np.asarray(array).astype(dtype) for array in got])
        if not all(m.error <= getattr(m.bound, bounds) for m in measures):
            families.add(planned.family)
    return families


@pytest.mark.parametrize(
    ("op", "dtype"),
    [(op, dtype) for op in ("softmax", "logsumexp", "matmul") for dtype in load_specs()[op].dtypes],
)
def test_textbook_kernels_meet_the_standard_bounds(op, dtype):
    assert failing(op, dtype, globals()[op]) == set()
    assert failing(op, dtype, backward=globals()[f"{op}_backward"]) == set()


@pytest.mark.parametrize("op", ["softmax", "logsumexp", "matmul"])
def test_a_result_rounded_once_meets_the_tight_bounds(op):
    def in_float64(*arrays, **params):
        return globals()[op](*(array.astype(np.float64) for array in arrays), **params)

    assert failing(op, "float32", in_float64, bounds="tight") == set()


def unshifted(x, *, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def shifted_by_the_global_maximum(x, *, axis):
    return unshifted(x - np.nanmax(x, initial=-np.inf), axis=axis)


def blind_to_the_last_entry(x, *, axis):
    terms = shifted(x, axis)[1]
    return terms / total(terms[..., :1024] if axis == -1 else terms, axis)


def shifted_by_infinity(x, *, axis, keepdim):
    top = np.max(x, axis, keepdims=True, initial=-np.inf)
    return logsumexp(x - top, axis=axis, keepdim=keepdim) + (top if keepdim else top.squeeze(axis))


def accumulated_in_its_own_dtype(a, b):
    if a.ndim != 2 or b.ndim != 2 or not b.size:
        return matmul(a, b)
    return np.add.accumulate(a[:, :, None] * b, 1)[:, -1]


def in_tensorfloat(a, b):
    return matmul(*((x.view(np.uint32) & 0xFFFFE000).view(np.float32) for x in (a, b)))


@pytest.mark.parametrize(
    ("op", "dtype", "kernel", "family"),
    [
        ("softmax", "float64", unshifted, "offsets"),
        ("softmax", "float32", shifted_by_the_global_maximum, "offsets"),
        ("softmax", "bfloat16", blind_to_the_last_entry, "peaks"),
        ("softmax", "float32", lambda x, axis: softmax(x), "axes"),
        ("softmax", "float32", lambda x, axis: softmax(np.nan_to_num(x), axis=axis), "nans"),
        ("softmax", "float32", lambda x, axis: softmax(x, axis=axis) + 1e-12, "masked"),
        ("logsumexp", "float32", shifted_by_infinity, "infinities"),
        ("logsumexp", "float64", lambda x, **k: logsumexp(x.astype("float32"), **k), "lengths"),
        ("matmul", "bfloat16", accumulated_in_its_own_dtype, "long-sums"),
        ("matmul", "float32", in_tensorfloat, "sizes"),
        ("matmul", "float32", lambda a, b: np.nan_to_num(a) @ b, "special-values"),
        ("matmul", "complex64", lambda a, b: a.conj() @ b, "vectors"),
    ],
)
def test_a_planted_bug_is_found(op, dtype, kernel, family):
    assert family in failing(op, dtype, kernel)


@pytest.mark.parametrize(
    ("op", "dtype", "backward"),
    [
        ("softmax", "bfloat16", lambda g, x, axis: [g * (y := softmax(x, axis=axis)) * (1 - y)]),
        ("logsumexp", "bfloat16", lambda g, x, **k: logsumexp_backward(abs(g), x, **k)),
        ("matmul", "complex64", lambda g, a, b: matmul_backward(g, a, b, np.asarray)),
    ],
)
def test_a_planted_bug_in_the_gradient_is_found(op, dtype, backward):
    assert "layouts" in failing(op, dtype, backward=backward)


@pytest.mark.parametrize(
    ("op", "arrays", "exact"),
    [
        ("softmax", [[0.0, math.log(3)]], [0.25, 0.75]),
        ("logsumexp", [[1000.0, 1000.0]], 1000 + math.log(2)),
        ("logsumexp", [[]], -math.inf),
        ("matmul", [[1.0, 2.0], [[3.0, 4.0], [5.0, 6.0]]], [13.0, 16.0]),
    ],
)
def test_the_references_give_known_values(op, arrays, exact):
    spec = load_specs()[op]
    reference = spec.reference(spec.filled(Case(tuple(map(np.array, arrays)))))
    assert max(m.error for m in measure(reference, [np.array(exact)])) <= 1


@pytest.mark.parametrize("op", ["softmax", "logsumexp", "matmul"])
def test_long_double_stands_in_for_mpmath(op, monkeypatch):
    spec = load_specs()[op]
    planned = next(p for p in plan_cases(spec, ["float64"], 0, "quick") if p.family == "layouts")
    case = spec.filled(planned.case)
    got, errors = globals()[op](*case.arrays, **case.params), []
    for operations in (0, math.inf):
        monkeypatch.setattr(wide, "_MPMATH_OPERATIONS", operations)
        errors.append(measure(spec.reference(case), [got])[0].error)
    assert errors[0] == pytest.approx(errors[1], abs=0.01)


def test_a_wrong_shape_that_broadcasts_is_found_as_accepted(no_torch):
    def lenient(a, b):
        return (a * b).sum() if a.ndim == b.ndim == 1 else a @ b

    report = check("matmul", lenient, dtypes=["float32"], checks=["invalid"], jobs=1)
    assert [result.shapes for result in report.failures] == [((3,), (1,))]


def test_a_lost_nan_an_overflow_and_an_inaccuracy_are_each_measured():
    got = np.array([1.0, np.inf, 1 + 8 * EPS, np.inf, 2.0], np.float32)
    exact = np.array([mpmath.nan, 1, 1, mpmath.mpf(10) ** 39, 2], object)
    measures = measure_entries("output", got, exact, scale=2, standard=1, tight=1)
    assert {m.index: m.error for m in measures} == {(0,): math.inf, (1,): math.inf, (2,): 4}


def test_the_worst_entry_is_that_furthest_past_its_own_bound():
    got = np.array([1 + 50 * EPS, 1 + 3 * EPS], np.float32)
    measures = measure_entries("output", got, [1.0, 1.0], scale=1, standard=[100, 2], tight=1)
    assert [(m.error, m.bound.standard) for m in measures] == [(3, 2), (50, 100)]
