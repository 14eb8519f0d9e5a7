"""Sparse operators on SciPy arrays: correct ones, and ones with a bug of the usual kind."""

import numpy as np
import scipy.sparse
from numpy.lib.array_utils import normalize_axis_tuple


def merged(x):
    x = x.tocoo(copy=True)
    x.sum_duplicates()
    return x


def scatter(ufunc, start, x, axis, keepdim, values=None):
    """Reduce the stored values of a COO array. Also returns whether each output has a gap."""
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    kept_shape = [1 if i in axes else size for i, size in enumerate(x.shape)]
    where = tuple(0 * index if i in axes else index for i, index in enumerate(x.coords))
    result, counts = np.full(kept_shape, start), np.zeros(kept_shape, int)
    ufunc.at(result, where, x.data if values is None else values)
    np.add.at(counts, where, 1)
    terms = np.prod([x.shape[i] for i in axes])
    if terms == 0 and ufunc is not np.add:
        raise ValueError("nothing to compare")
    result, counts = (a if keepdim else a.squeeze(axes) for a in (result, counts))
    return result, counts < terms


def sum_dtype(x):
    return np.dtype(np.int64) if x.dtype.kind in "bi" else x.dtype


def sum_by_scatter(x, *, axis=None, keepdim=False):
    return scatter(np.add, sum_dtype(x).type(0), merged(x), axis, keepdim)[0]


def sum_of_the_dense_array(x, *, axis=None, keepdim=False):
    return x.toarray().sum(axis, keepdims=keepdim)


def sum_of_stored_values_backwards(x, *, axis=None, keepdim=False):
    """Right for floats, where adding duplicates later changes only the rounding."""
    x = x.tocoo()
    x = scipy.sparse.coo_array((x.data[::-1], [i[::-1] for i in x.coords]), shape=x.shape)
    result = scatter(np.add, sum_dtype(x).type(0), x, axis, keepdim)[0]
    return scipy.sparse.coo_array(result) if result.ndim else result


def sum_by_fancy_assignment(x, *, axis=None, keepdim=False):
    """`dense[index] = values` keeps the last duplicate only."""
    x, dense = x.tocoo(), np.zeros(x.shape, x.dtype)
    dense[x.coords] = x.data
    return dense.sum(axis, keepdims=keepdim)


def sum_by_reduceat(x, *, axis=None, keepdim=False):
    """`reduceat` gives an empty row the next row's first value."""
    if x.format != "csr" or axis not in (1, -1) or x.shape[0] == 0:
        return sum_by_scatter(x, axis=axis, keepdim=keepdim)
    sums = np.add.reduceat(np.append(x.data, x.dtype.type(0)), x.indptr[:-1])
    return sums[:, None] if keepdim else sums


def sum_through_bincount(x, *, axis=None, keepdim=False):
    """`bincount` adds in float64, whatever it is given."""
    return scatter(np.add, 0.0, merged(x), axis, keepdim)[0].astype(sum_dtype(x))


def sum_widened_too_late(x, *, axis=None, keepdim=False):
    return scatter(np.add, x.dtype.type(0), merged(x), axis, keepdim)[0].astype(sum_dtype(x))


def sum_without_the_vector_tail(x, *, axis=None, keepdim=False):
    """Rows of 16 or more take a vector loop, which leaves out the remainder."""
    if x.format == "csr":
        lengths = np.repeat(np.diff(x.indptr), np.diff(x.indptr))
        position = np.arange(x.nnz) - np.repeat(x.indptr[:-1], np.diff(x.indptr))
        x = x.copy()
        x.data[(lengths >= 16) & (position >= lengths // 8 * 8)] = 0
    return sum_by_scatter(x, axis=axis, keepdim=keepdim)


def sum_with_a_wrapping_axis(x, *, axis=None, keepdim=False):
    return sum_by_scatter(x, axis=axis % x.ndim if type(axis) is int else axis, keepdim=keepdim)


def _max(x, axis, keepdim, ufunc=np.maximum, lowest=None, gaps_count=True):
    if lowest is None:
        lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    result, gaps = scatter(ufunc, x.dtype.type(lowest), x, axis, keepdim)
    zero = x.dtype.type(0)
    if not gaps_count:
        return np.where(result == lowest, zero, result)
    return np.where(gaps, np.maximum(result, zero), result)


def max_by_scatter(x, *, axis=None, keepdim=False):
    return _max(merged(x), axis, keepdim)


def max_of_stored_values_only(x, *, axis=None, keepdim=False):
    return _max(merged(x), axis, keepdim, gaps_count=False)


def max_starting_from_zero(x, *, axis=None, keepdim=False):
    return _max(merged(x), axis, keepdim, lowest=0)


def max_starting_from_the_lowest_finite(x, *, axis=None, keepdim=False):
    return _max(merged(x), axis, keepdim, lowest=np.finfo(x.dtype).min)


def max_without_merging(x, *, axis=None, keepdim=False):
    return _max(x.tocoo(), axis, keepdim)


def max_skipping_nan(x, *, axis=None, keepdim=False):
    return _max(merged(x), axis, keepdim, ufunc=np.fmax)


def min_of_the_dense_array(x, *, axis=None, keepdim=False):
    return x.toarray().min(axis, keepdims=keepdim)


def min_negating_in_place(x, *, axis=None, keepdim=False):
    x.data *= -1
    return -max_by_scatter(x, axis=axis, keepdim=keepdim)


def _any(x, marks, axis, keepdim):
    return scatter(np.add, 0, x, axis, keepdim, marks)[0] > 0


def any_by_scatter(x, *, axis=None, keepdim=False):
    x = merged(x)
    return _any(x, x.data != 0, axis, keepdim)


def any_entry_stored(x, *, axis=None, keepdim=False):
    x = merged(x)
    return _any(x, np.ones(x.nnz, int), axis, keepdim)


def any_without_merging(x, *, axis=None, keepdim=False):
    x = x.tocoo()
    return _any(x, x.data != 0, axis, keepdim)


def any_by_a_sum_of_squares(x, *, axis=None, keepdim=False):
    x = merged(x)
    return _any(x, x.data * x.data != 0, axis, keepdim)


def isnan_merging_in_place(x):
    """As SciPy's own methods do; the array still means the same."""
    x.sum_duplicates()
    return isnan_of_stored_values(x)


def isnan_of_stored_values(x):
    result = x.copy()
    result.data = np.isnan(x.data)
    return result


def isnan_with_stale_pointers(x):
    """Drops the False entries, and forgets the row pointers."""
    result = isnan_merging_in_place(x)
    if result.format == "csr":
        result.indices, result.data = result.indices[result.data], result.data[result.data]
    return result
