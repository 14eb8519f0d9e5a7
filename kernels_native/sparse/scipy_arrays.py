"""The sparse operators on SciPy arrays."""

import copy
from collections.abc import Collection

import scipy.sparse

from opcheck.kernels_native.common.arguments import Array
from opcheck.kernels_native.sparse import cpu
from opcheck.kernels_native.sparse.entries import Entries, from_coordinates, from_pointers, naming


def isnan(x: Array) -> Array:
    with naming("sparse_isnan"):
        marks = cpu.isnan(_entries_of(x))
    # SciPy sorts and merges in place, so the result must not share its indices with x.
    result = copy.copy(x)
    result.data = marks
    if x.format == "coo":
        result.coords = tuple(index.copy() for index in x.coords)
    else:
        result.indptr, result.indices = x.indptr.copy(), x.indices.copy()
    return result


def reduce(kind: str, x: Array, axes: Collection[int], keepdim: bool, dense_output: bool) -> Array:
    with naming(f"sparse_{kind}"):
        result = cpu.reduce(kind, _entries_of(x), axes, keepdim, dense_output)
    if not isinstance(result, Entries):
        return result
    array = scipy.sparse.coo_array((result.values, result.indices), shape=result.shape)
    array.has_canonical_format = True
    return array


def _entries_of(x: Array) -> Entries:
    if x.format == "coo":
        return from_coordinates(x.shape, x.coords, x.data)
    return from_pointers(x.shape, x.indptr, x.indices, x.data, by_rows=x.format == "csr")
