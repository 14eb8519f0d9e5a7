"""The sparse value, the readers of frameworks' arrays, and the references that judge them."""

import mpmath
import numpy as np
import pytest

from opcheck.conformance import Case, Sparse
from opcheck.conformance.backends.sparse_arrays import (
    even_batches,
    one_per_element,
    read_coo,
    read_csc,
    read_csr,
)
from opcheck.conformance.engine.suite.suite import plan_cases
from opcheck.conformance.model import BadResult
from opcheck.conformance.model.arrays.sparse import identical
from opcheck.conformance.operators.sparse import specs as sparse
from opcheck.conformance.operators.sparse.exact import exact_sum


def coo(shape, indices, values, dtype="float32"):
    return Sparse("coo", shape, np.array(values, dtype), np.array(indices))


def passes(measures, bounds):
    return all(measure.error <= getattr(measure.bound, bounds) for measure in measures)


def test_both_formats_mean_the_same_dense_array():
    indices = np.array([[1, 0, 1, 1], [1, 0, 0, 1], [2, 1, 0, 2]])
    values = np.array([2**30, 5, 7, 2**30], "int32")
    expected = [[[0, 5, 0], [0, 0, 0]], [[7, 0, 0], [0, 0, -(2**31)]]]
    for form in ("coo", "csr"):
        x = Sparse.from_coordinates(form, (2, 2, 3), indices, values)
        assert x.to_dense().tolist() == x.merged().to_dense().tolist() == expected
        assert (x.is_canonical(), x.merged().is_canonical(), x.merged().size) == (False, True, 3)
    assert x.indptr.tolist() == [0, 1, 1, 2, 4]


def test_padding_a_batch_keeps_its_meaning_and_its_order():
    indices = np.array([[0, 0, 0, 1], [0, 1, 1, 0], [1, 0, 1, 1]])
    x = Sparse.from_coordinates("csr", (3, 2, 2), indices, np.arange(1.0, 5))
    padded = read_csr(x.shape, *even_batches(x))
    assert (padded.size, padded.is_canonical()) == (9, True)
    np.testing.assert_array_equal(padded.to_dense(), x.to_dense())


def test_blocks_and_columns_are_read():
    blocks = read_coo((3, 2), np.array([[2, 0]]), np.array([[1, 2], [3, 4]]))
    assert blocks.to_dense().tolist() == [[3, 4], [0, 0], [1, 2]]
    columns = read_csc((3, 2), np.array([0, 1, 2]), np.array([2, 0]), np.array([5, 6]))
    assert columns.to_dense().tolist() == [[0, 6], [0, 0], [5, 0]]


@pytest.mark.parametrize(
    ("pointers", "columns"),
    [
        ([0, 2], [0, 1]),
        ([1, 1, 3], [0, 1]),
        ([0, 3, 2], [0, 1]),
        ([0, 1, 1], [0, 1]),
        ([0, 2**62, -(2**63) + 2], [0, 1]),
        ([0, 1, 2], [0, 2]),
        ([0, 1, 2], [-1, 0]),
        ([0, 1, 2], [0]),
    ],
)
def test_a_malformed_csr_result_is_refused(pointers, columns):
    with pytest.raises(BadResult, match="malformed"):
        read_csr((2, 2), np.array(pointers), np.array(columns), np.ones(2))


def test_duplicates_must_agree_on_their_derivative():
    assert one_per_element(coo((2,), [[1, 0, 1]], [3, 4, 3])).to_dense().tolist() == [4, 3]
    with pytest.raises(BadResult, match="not the same"):
        one_per_element(coo((2,), [[1, 1]], [3, 0]))


@pytest.mark.parametrize("lowest", [-1070, -60, 900])
def test_the_exact_sum_agrees_with_mpmath(lowest):
    rng = np.random.default_rng(0)
    terms = np.ldexp(rng.uniform(-1, 1, 200), rng.integers(lowest, lowest + 120, 200)).tolist()
    with mpmath.workprec(2200):
        exact = mpmath.fsum(terms)
        assert abs(mpmath.fsum(exact_sum(terms)) - exact) <= abs(exact) * mpmath.mpf(2) ** -100


DEFINITIONS = [
    (sparse.sparse_sum, "int32", np.sum),
    (sparse.sparse_any, "complex64", np.any),
    (sparse.sparse_max, "float32", np.max),
    (sparse.sparse_min, "int64", np.min),
]


@pytest.mark.parametrize(("spec", "dtype", "definition"), DEFINITIONS)
def test_the_reference_is_the_dense_definition_in_any_order_of_duplicates(spec, dtype, definition):
    for planned in plan_cases(spec, [dtype], 1, "standard"):
        if not planned.valid or planned.family == "vast-shape":
            continue
        case = spec.filled(planned.case)
        (x,) = case.arrays
        backwards = Sparse("coo", x.shape, x.values[::-1], x.coordinates()[:, ::-1])
        axis, keepdim = case.params["axis"], case.params["keepdim"]
        with np.errstate(invalid="ignore"):
            result = np.asarray(definition(backwards.to_dense(), axis=axis, keepdims=keepdim))
        (output,) = spec.outputs(case)
        assert (result.shape, result.dtype.name) == (output.shape, output.dtype)
        assert passes(spec.reference(case)(result), "tight")


def test_shrinking_gives_valid_smaller_cases():
    (case, *_) = (p.case for p in plan_cases(sparse.sparse_max, ["float32"], 0, "quick") if p.valid)
    for smaller in sparse.sparse_max.shrink(case, None):
        (x,) = smaller.arrays
        assert not identical(x, case.arrays[0])
        assert 0 < x.size <= case.arrays[0].size
        assert np.all((x.coordinates() >= 0) & (x.shape > x.coordinates().T).T)


def judge_of(spec, x):
    return spec.reference(spec.filled(Case((x,))))


def test_only_tight_bounds_need_large_duplicates_to_cancel_first():
    judge = judge_of(sparse.sparse_sum, coo((2,), [[0, 1, 0]], [1e10, 1, -1e10]))
    lost = np.array(0, "float32")
    assert (passes(judge(lost), "standard"), passes(judge(lost), "tight")) == (True, False)
    assert passes(judge(lost + 1), "tight")
    assert not passes(judge(lost + np.nan), "standard")


def test_a_stalled_float16_sum_fails_standard_bounds():
    judge = judge_of(sparse.sparse_sum, coo((4096,), [range(4096)], [1] * 4096, "float16"))
    assert not passes(judge(np.array(2048, "float16")), "standard")


@pytest.mark.parametrize(
    ("values", "gradient", "right"),
    [
        ([3, 3, 1], [0.25, 0.75, 0, 0], True),
        ([3, 3, 1], [1.5, -0.5, 0, 0], False),
        ([3, 3, 1], [0.5, 0, 0, 0], False),
        ([3, 3, 1], [0.5, 0.5, 1e-20, 0], False),
        ([3, 3, 1], [0.5, 0.5, 0, 1], False),
        ([3, 3, 1], [np.nan, 1, 0, 0], False),
        ([0, -1, -1], [0.25, 0, 0, 0], True),
        ([0, -1, -1], [0.25, 0, 0, 0.75], True),
        ([0, -1, -1], [0.25, 0, 0, 0.25], False),
        ([-2, -1, -1], [0, 0, 0, 0], True),
        ([np.nan, 1, 1], [np.nan, 0, np.nan, 0], True),
        ([np.nan, 1, 1], [1, 0, 0, 0], False),
    ],
)
def test_exactly_the_subgradients_of_a_maximum_pass(values, gradient, right):
    case = sparse.sparse_max.filled(Case((coo((4,), [[0, 1, 2]], values),)))
    with np.errstate(invalid="ignore"):
        judge = sparse.sparse_max.gradient.reference(case, (np.array(-1, "float32"),))
        assert passes(judge(-np.array(gradient, "float32")), "standard") == right
