"""The sparse operators on SciPy arrays, held to their dense definition."""

import math
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from opcheck.kernels_native import sparse_any, sparse_isnan, sparse_max, sparse_min, sparse_sum
from opcheck.kernels_native.sparse.cpu import ALWAYS_MERGED

REDUCTIONS = {sparse_sum: np.sum, sparse_any: np.any, sparse_max: np.max, sparse_min: np.min}
REAL_DTYPES = ["float32", "float64", "int32", "int64", "bool"]
MANY = ALWAYS_MERGED + 1000


def coo(shape, coords, values, dtype=None):
    coords = tuple(np.asarray(index, np.int64) for index in coords)
    return scipy.sparse.coo_array((np.asarray(values, dtype), coords), shape=shape)


def in_format(x, form, index_dtype=np.int64):
    """The same entries, duplicates included, which SciPy's own conversions would merge."""
    if form == "coo":
        x = x.copy()
        x.coords = tuple(index.astype(index_dtype) for index in x.coords)
        return x
    major = 0 if form == "csr" else 1
    order = np.argsort(x.coords[major], kind="stable")
    pointers = np.searchsorted(x.coords[major][order], np.arange(x.shape[major] + 1))
    build = scipy.sparse.csr_array if form == "csr" else scipy.sparse.csc_array
    x = build((x.data[order], x.coords[1 - major][order], pointers), shape=x.shape)
    x.indices, x.indptr = x.indices.astype(index_dtype), x.indptr.astype(index_dtype)
    return x


def dense(x):
    if isinstance(x, np.ndarray):
        return x
    x = x.tocoo()
    result = np.zeros(x.shape, x.dtype)
    with np.errstate(all="ignore"):
        np.add.at(result, x.coords, x.data)
    return result


def random_coo(rng, shape, count, dtype):
    """Small integers, which add exactly and often cancel; int32 ones are large, and wrap."""
    count = count if math.prod(shape) else 0
    values = rng.integers(-2, 3, count).astype(dtype)
    if values.dtype.kind == "c":
        values += 1j * rng.integers(-1, 2, count)
    if values.dtype == np.int32:
        values *= 2**29
    return coo(shape, [rng.integers(0, max(size, 1), count) for size in shape], values)


def assert_same(got, expected):
    np.testing.assert_array_equal(dense(got), np.asarray(expected), strict=True)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(
    st.lists(st.sampled_from([1, 1, 2, 3, 7]), min_size=1, max_size=5),
    st.sampled_from([0, 1, 5, 70, 1025, MANY]),
    st.sampled_from([*REAL_DTYPES, "complex64", "complex128"]),
    st.integers(0, 2**32),
)
def test_every_reduction_equals_that_of_the_dense_array(shape, count, dtype, seed):
    rng = np.random.default_rng(seed)
    shape[rng.integers(len(shape))] = rng.choice([0, 4, 300, 5000 if len(shape) < 4 else 9])
    x = random_coo(rng, tuple(shape), count, dtype)
    if rng.random() < 0.4:
        x.sum_duplicates()
    form = rng.choice(["coo", "csr", "csc"]) if x.ndim == 2 else "coo"
    x = in_format(x, form, rng.choice([np.int32, np.int64]))
    axes = tuple(int(axis) - x.ndim * (axis % 2) for axis in rng.permutation(x.ndim))
    axis = [None, axes[0], axes[: rng.integers(x.ndim + 1)]][rng.integers(3)]
    keepdim, dense_output = (rng.random(2) < 0.5).tolist()
    for function, definition in REDUCTIONS.items():
        if function in (sparse_max, sparse_min) and (0 in shape or "complex" in dtype):
            continue
        got = function(x, axis=axis, keepdim=keepdim, dense_output=dense_output)
        assert_same(got, definition(dense(x), axis=axis, keepdims=keepdim))
        assert isinstance(got, np.ndarray) == (dense_output or got.ndim == 0)


@pytest.mark.parametrize("form", ["coo", "sorted", "csr"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("row_length", [1, 9, 20, 3000])
def test_rows_of_any_length_reduce_on_each_instruction_set(isa, form, dtype, row_length):
    x = random_coo(np.random.default_rng(1), (9000 // row_length, 50), 9000, dtype)
    x = x.tocsr().tocoo() if form == "sorted" else in_format(x, form, np.int32)
    for axis in (0, 1, None):
        assert_same(sparse_sum(x, axis=axis), dense(x).sum(axis))
        assert_same(sparse_max(x, axis=axis), dense(x).max(axis))


@pytest.mark.parametrize("form", ["coo", "csr", "csc"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("spread", [0, 80])
def test_sums_of_rounded_values_are_within_two_eps(isa, form, dtype, spread):
    rng = np.random.default_rng(2)
    count, shape = 12000, (30, 500)
    values = np.ldexp(rng.standard_normal(count), rng.integers(-spread, spread + 1, count))
    places = np.unravel_index(rng.permutation(math.prod(shape))[:count], shape)
    x = coo(shape, places, values, dtype)
    got = sparse_sum(in_format(x, form), axis=1, dense_output=True)
    for row, total in zip(dense(x).astype(float), got, strict=True):
        assert abs(math.fsum([*row, -total])) <= 2 * np.finfo(dtype).eps * math.fsum(abs(row))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("axis", [0, None])
def test_a_long_sum_does_not_drift(dtype, axis):
    count, tenth = 10**6, np.dtype(dtype).type(0.1)
    x = coo((count, 2), [np.arange(count), np.zeros(count)], np.full(count, tenth))
    got = sparse_sum(x, axis=axis, dense_output=True).flat[0]
    assert got == np.dtype(dtype).type(Fraction(float(tenth)) * count)


def among_others(count, form, dtype, columns, values):
    """A matrix whose row 0 has these entries, spread among `count` in the other rows."""
    rng = np.random.default_rng(3)
    places = np.linspace(0, count, len(values), dtype=int)
    rows = np.insert(rng.integers(1, 100, count), places, 0)
    columns = np.insert(rng.integers(0, 100, count), places, columns)
    values = np.insert(np.ones(count, dtype), places, values)
    return in_format(coo((100, 100), [rows, columns], values), form)


@pytest.mark.parametrize("count", [10, MANY])
@pytest.mark.parametrize("form", ["coo", "csr", "csc"])
@pytest.mark.parametrize(
    ("dtype", "columns", "values", "expected"),
    [
        ("float32", [0, 1, 0], [1e30, 1, -1e30], 1),
        ("float32", [0, 1, 0], [2.0**40, 1 + 2.0**-20, -(2.0**40)], 1 + 2.0**-20),
        ("float32", [0, 1, 0], [3e38, -3e38, 3e38], np.inf),
        ("float64", [0, 1, 2, 1, 0], [1e200, 1e100, 1, -1e100, -1e200], 1),
        ("float64", [0, 1, 0], [1e308, -1e308, 1e308], np.inf),
        ("float64", [0, 1, 2], [1e308, 1e308, -1e308], 1e308),
        ("float64", [0, 1, 2], [-1e308, -1e308, np.inf], np.inf),
        ("float64", [0, 1], [np.inf, -np.inf], np.nan),
        ("complex64", [0, 1, 0], [1e30j, 1j + 2, -1e30j], 2 + 1j),
        ("int32", [0, 0], [2**30, 2**30], -(2**31)),
        ("int32", [0, 1], [2**30, 2**30], 2**31),
        ("bool", [0, 0, 1], [True, True, True], 2),
    ],
)
def test_duplicates_add_in_the_dtype_before_the_sum(count, form, dtype, columns, values, expected):
    x = among_others(count, form, dtype, columns, values)
    got = sparse_sum(x, axis=1, dense_output=True)
    np.testing.assert_array_equal(got[0], expected)
    assert_same(got[1:], dense(x)[1:].sum(axis=1))


@pytest.mark.parametrize("count", [10, MANY])
def test_an_output_stays_in_the_pattern_when_its_entries_are_zero(count):
    x = among_others(count, "coo", "float32", [5], [-0.0])
    assert sparse_sum(x, axis=1).coords[0].tolist() == sorted(set(x.coords[0].tolist()))


def test_extremes_pass_nan_on_from_any_place():
    x = coo((3, 3), np.indices((3, 3)).reshape(2, -1), np.where(np.eye(3), np.nan, 1).ravel())
    assert np.isnan(sparse_max(x, axis=0, dense_output=True)).all()
    assert np.isnan(sparse_min(x, axis=1, dense_output=True)).all()


@pytest.mark.parametrize("form", ["coo", "csr", "csc"])
@pytest.mark.parametrize(
    "values", [[np.inf, -np.inf, 0, np.inf], [3e38, 3e38, -np.inf, 1], [1, np.nan, 2, 3], [1] * 4]
)
def test_isnan_sees_duplicates_added_and_keeps_the_format(form, values):
    x = in_format(coo((2, 3), [[1, 1, 1, 0], [2, 2, 2, 0]], values, "float32"), form)
    got = sparse_isnan(x)
    assert type(got) is type(x)
    assert_same(got, np.isnan(dense(x)))
    before = dense(x)
    got.sum_duplicates()
    assert_same(x, before)


@pytest.mark.parametrize("rank", [2, 5])
def test_a_vast_array_reduces_in_memory_that_follows_its_entries(rank):
    rng = np.random.default_rng(4)
    coords = rng.choice([0, 7, 12345, 10**9 - 1], (rank, 1000))
    values = rng.integers(-9, 0, 1000)
    totals = {}
    for *place, value in zip(*coords[1:].tolist(), values.tolist(), strict=True):
        totals[tuple(place)] = totals.get(tuple(place), 0) + value
    x = coo((10**9,) * rank, coords, values, "float64")
    tracemalloc.start()
    sums, largest = sparse_sum(x, axis=0), sparse_max(x, axis=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert list(zip(zip(*sums.coords, strict=True), sums.data, strict=True)) == sorted(
        totals.items()
    )
    assert not largest.data.any()
    assert sparse_max(x) == 0
    assert peak < 10**6


def test_a_rank_of_twelve_reduces():
    x = random_coo(np.random.default_rng(5), (2,) * 12, 3000, "float64")
    assert_same(sparse_min(x, axis=(0, 5, -1)), dense(x).min(axis=(0, 5, -1)))


def test_two_threads_give_the_bits_of_one(threads):
    rng = np.random.default_rng(6)
    x = scipy.sparse.random_array((9000, 9000), density=0.005, format="csr", rng=rng)
    results = []
    for count in (1, 2):
        threads(count)
        results.append([f(x, axis=1, dense_output=True) for f in (sparse_sum, sparse_max)])
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(results[1][0], x.sum(axis=1), rtol=1e-14)
    np.testing.assert_array_equal(results[1][1], x.max(axis=1).toarray())


def test_strided_and_byte_swapped_arrays_are_read_rightly():
    x = random_coo(np.random.default_rng(7), (5, 6), 40, "float64")
    expected = dense(x).sum(axis=0)
    x.data = np.repeat(x.data, 2).astype(">f8")[::-2]
    x.coords = tuple(index.astype(">i4")[::-1] for index in x.coords)
    assert_same(sparse_sum(x, axis=0), expected)


def test_a_vector_in_csr_format_and_a_matrix_class_reduce():
    assert sparse_min(scipy.sparse.csr_array(np.array([3.0, 0, 1]))) == 0
    assert_same(sparse_sum(scipy.sparse.csr_matrix([[1.0, 2], [0, 4]]), axis=0), [1.0, 6])
