"""Wrong arguments and malformed structure get an error that names the cause."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from opcheck.kernels_native import (
    _native,
    sparse_any,
    sparse_isnan,
    sparse_max,
    sparse_min,
    sparse_sum,
)

REDUCTIONS = [sparse_sum, sparse_any, sparse_max, sparse_min]


def matrix(form="csr", dtype="float64"):
    return scipy.sparse.coo_array(np.array([[1, 0, 2], [0, 3, 0]], dtype)).asformat(form)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: sparse_sum(np.eye(2)), TypeError, "sparse_sum: x has type ndarray"),
        (lambda: sparse_any(matrix("lil")), TypeError, "has format lil.*tocoo"),
        (lambda: sparse_sum(matrix(dtype="int8")), TypeError, "has dtype int8"),
        (lambda: sparse_max(matrix(dtype="complex64")), TypeError, "has dtype complex64"),
        (lambda: sparse_isnan(matrix(dtype="int32")), TypeError, "has dtype int32"),
        (lambda: sparse_sum(matrix(), axis=2), ValueError, "axis is 2; expected -2 to 1"),
        (lambda: sparse_sum(matrix(), axis=-3), ValueError, "axis is -3"),
        (lambda: sparse_sum(matrix(), axis=(1, -1)), ValueError, "at most once"),
        (lambda: sparse_sum(matrix(), axis=1.0), TypeError, "axis is 1.0"),
        (lambda: sparse_sum(matrix(), axis=True), TypeError, "axis is True"),
        (lambda: sparse_sum(matrix(), keepdim="no"), TypeError, "keepdim has type str"),
        (lambda: sparse_min(scipy.sparse.coo_array((3, 0)), axis=1), ValueError, "axis 1 is empty"),
        (lambda: sparse_max(scipy.sparse.coo_array((0, 3))), ValueError, "axis 0 is empty"),
    ],
)
def test_a_wrong_argument_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_an_empty_axis_that_is_kept_is_no_error():
    assert sparse_max(scipy.sparse.coo_array((0, 3)), axis=1).shape == (0,)


def test_a_dense_result_too_large_to_hold_is_refused():
    x = scipy.sparse.coo_array(([1.0], ([0], [0], [0], [0])), shape=(10**9,) * 4)
    with pytest.raises((ValueError, MemoryError)):
        sparse_sum(x, axis=0, dense_output=True)


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("indptr", [1, 2, 3], "indptr that starts at 1"),
        ("indptr", [0, 2, 4], "indptr that ends at 4; expected 3"),
        ("indptr", [0, 9, 3], r"indptr that falls from 9 to 3 after position \[1\]"),
        ("indptr", [0, 3], r"indptr of shape \(2,\); expected \(3,\)"),
        ("indices", [0, 3, 1], "index 3 on axis 1, in entry 1, which is out of range"),
        ("indices", [0, 2, -1], "index -1 on axis 1, in entry 2"),
        ("indices", [0.0, 2.0, 1.0], "indices of dtype float64"),
        ("data", [1.0, 2.0], "one index for each value"),
    ],
)
@pytest.mark.parametrize("function", [*REDUCTIONS, sparse_isnan])
def test_a_broken_csr_array_is_described(function, field, value, words):
    x = matrix()
    setattr(x, field, np.array(value))
    with pytest.raises(ValueError, match=f"{function.__name__}: x has .*{words}"):
        function(x)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(
    st.sampled_from(["coo", "csr", "csc"]),
    st.sampled_from([1, 30, 1024, 1025, 6000]),
    st.sampled_from([np.int32, np.int64]),
    st.sampled_from(["float32", "float64", "int64", "bool"]),
    st.sampled_from([100, 10**5]),
    st.integers(0, 2**32),
)
def test_any_one_stray_index_or_pointer_is_refused(form, count, index_dtype, dtype, size, seed):
    rng = np.random.default_rng(seed)
    places = np.divmod(rng.choice(size * size, count, replace=False), size)
    x = scipy.sparse.coo_array((np.ones(count, dtype), places), shape=(size, size)).asformat(form)
    if form == "coo":
        arrays = x.coords = tuple(index.astype(index_dtype) for index in x.coords)
    else:
        arrays = x.indices, x.indptr = x.indices.astype(index_dtype), x.indptr.astype(index_dtype)
    which = rng.integers(2)
    too_large = count + 1 if form != "coo" and which else size
    limits = np.iinfo(index_dtype)
    place = rng.choice([0, -1, rng.integers(arrays[which].size)])
    arrays[which][place] = rng.choice([-1, too_large, limits.min, limits.max])
    for function in REDUCTIONS:
        with pytest.raises(ValueError, match=r"out of range|indptr"):
            function(x, axis=[None, 0, 1][rng.integers(3)])


@pytest.mark.parametrize(
    "axes",
    [
        ((np.array([0, 5]), 2, False, True),),
        ((np.array([0]), 2, False, True),),
        ((np.array([0, 1]), -1, False, True),),
        ((np.array([0, 1]), 0, False, True),),
        ((np.array([0, 7, 2]), 2, True, True), (np.array([0, 0]), 1, False, False)),
        ((np.array([0, 1]), 2**62, False, True),) * 2,
        ((np.array([0, 1]), 2**62, False, True),),
        (([0, 1], 2, False, True),),
        ((np.arange(4)[::2], 4, False, True),),
    ],
)
def test_the_module_itself_refuses_a_pattern_that_would_stray(axes):
    with pytest.raises((ValueError, IndexError)):
        _native.sparse_sum_floats(np.ones(2), axes, np.empty(2), np.empty(2, np.uint8))
    with pytest.raises((ValueError, IndexError)):
        _native.sparse_fold("max", np.ones(2), axes, 0, np.empty(2), np.empty(2, np.int64))
