"""What the sparse halves of the backends share: reading a framework's index and value arrays
without trusting them, and the forms that frameworks need of an input."""

import ast
import inspect
import math
from collections.abc import Sequence

import numpy as np

from opcheck.conformance.backends.quoting import Function
from opcheck.conformance.model import BadResult
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.sparse import Sparse, Value


class Malformed(BadResult):
    """A sparse array contradicts itself."""

    kind = "malformed"

    def __init__(self, defect: str) -> None:
        super().__init__(f"a malformed sparse array: {defect}")
        self._defect = defect

    @property
    def detail(self) -> str:
        return f": {self._defect}"


def read_coo(shape: Sequence[int], indices: Array, values: Array) -> Sparse:
    """Indices (axes, entries) with values (entries, ...), which may be dense in the last axes."""
    shape = tuple(map(int, shape))
    if indices.ndim != 2 or values.shape != (indices.shape[1], *shape[len(indices) :]):
        raise Malformed("its indices and values do not fit each other")
    if len(indices) > len(shape):
        raise Malformed("it has more indices than axes")
    if values.ndim > 1:
        entry, *within = np.indices(values.shape).reshape(values.ndim, -1)
        indices, values = np.vstack([indices[:, entry], *within]), values.ravel()
    _check_range(indices, shape)
    return Sparse("coo", shape, values, indices)


def read_csr(shape: Sequence[int], pointers: Array, columns: Array, values: Array) -> Sparse:
    """Each member of a batch has pointers of its own, which start from 0."""
    shape = tuple(map(int, shape))
    if len(shape) < 2:
        raise Malformed("it is CSR, with fewer than two axes")
    members, rows = math.prod(shape[:-2]), shape[-2]
    if pointers.size != members * (rows + 1) or columns.shape != values.shape:
        raise Malformed("its row pointers, columns and values do not fit its shape")
    pointers = pointers.reshape(members, rows + 1)
    lengths = np.diff(pointers.astype(np.int64))
    in_range = np.all((pointers >= 0) & (pointers <= values.size))
    if not in_range or pointers[:, 0].any() or (lengths < 0).any() or lengths.sum() != values.size:
        raise Malformed("its row pointers do not climb from zero to the number of entries")
    _check_range(columns.reshape(1, -1), shape[-1:])
    indptr = np.cumulative_sum(lengths.ravel(), include_initial=True).astype(pointers.dtype)
    return Sparse("csr", shape, values.ravel(), columns.ravel(), indptr)


def read_csc(shape: Sequence[int], pointers: Array, rows: Array, values: Array) -> Sparse:
    swapped = [*range(len(shape) - 2), -1, -2]
    transposed = read_csr([shape[axis] for axis in swapped], pointers, rows, values)
    return read_coo(shape, transposed.coordinates()[swapped], transposed.values)


def _check_range(indices: Array, shape: tuple[int, ...]) -> None:
    if indices.dtype.kind not in "iu":
        raise Malformed("its indices are not integers")
    if np.any((indices < 0) | (indices >= np.array(shape, np.int64)[:, None])):
        raise Malformed("an index is out of range")


def member_pointers(x: Sparse) -> Array:
    """The row pointers of a CSR array, of shape (..., rows + 1), from 0 in each member."""
    assert x.indptr is not None
    lengths = np.diff(x.indptr).reshape(x.shape[:-1])
    return np.cumulative_sum(lengths, axis=-1, include_initial=True).astype(x.indptr.dtype)


def even_batches(x: Sparse) -> tuple[Array, Array, Array]:
    """Pointers, columns and values with the batch axes in front, as torch and JAX keep CSR.

    They need as many entries in each member, so the shorter members get stored zeros.
    """
    counts = member_pointers(x)[..., -1].ravel()
    most = int(counts.max(initial=0))
    if np.any(counts < most):
        area = x.shape[-2] * x.shape[-1]
        if not x.is_canonical():
            raise NotImplementedError("members of a CSR batch need equally many entries")
        absent = np.ones((counts.size, area), bool)
        absent.ravel()[x.places()] = False
        added = np.flatnonzero(absent & (absent.cumsum(axis=1) <= (most - counts)[:, None]))
        places = np.concatenate([x.places(), added])
        order = np.argsort(places)
        coordinates = np.stack(np.unravel_index(places[order], x.shape)).astype(x.indices.dtype)
        values = np.concatenate([x.values, np.zeros(added.size, x.dtype)])[order]
        x = Sparse.from_coordinates("csr", x.shape, coordinates, values)
    batched = (*x.shape[:-2], most)
    return member_pointers(x), x.indices.reshape(batched), x.values.reshape(batched)


def one_per_element(gradient: Value) -> Value:
    """From a derivative for each stored value, as JAX and Paddle give it, to a sparse array.

    Duplicates add up to one element and so share its derivative, which must count only once.
    """
    if not isinstance(gradient, Sparse):
        return gradient
    _, firsts, groups = np.unique(gradient.places(), return_index=True, return_inverse=True)
    values = gradient.values[firsts]
    both_nan = (values != values)[groups] & (gradient.values != gradient.values)
    if not np.all((values[groups] == gradient.values) | both_nan):
        raise BadResult("not the same for the duplicates of one element")
    return Sparse("coo", gradient.shape, values, gradient.coordinates()[:, firsts])


def plain_source(function: Function) -> str:
    """A helper's source for a reproduction script, less the annotations, whose names it lacks."""
    tree = ast.parse(inspect.getsource(function))
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.arg):
            node.annotation = None
    return ast.unparse(tree) + "\n"
