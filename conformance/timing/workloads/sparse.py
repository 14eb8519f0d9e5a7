"""The sparse operators on a square matrix with 20 entries to a row, placed at random."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from opcheck.conformance.bounds.compare import measure
from opcheck.conformance.model import Case
from opcheck.conformance.model.arrays.sparse import Format, Sparse, Value, dense_form
from opcheck.conformance.operators import built_in, find_spec
from opcheck.conformance.timing.benchmark import Benchmark, Contender, ErrorOf, Timed, Workload

_ENTRIES_PER_ROW = 20
_JUDGED_OUTPUTS = 2000
_FORMS: dict[str, tuple[Format, bool]] = {
    "CSR": ("csr", True),
    "COO": ("coo", True),
    "unsorted COO": ("coo", False),
}


def _matrix(rng: np.random.Generator, count: int, *, form: str, dtype: str, n: int) -> Sparse:
    format, is_sorted = _FORMS[form]
    places = rng.choice(n * n, count, replace=False)
    coordinates = np.array(np.divmod(np.sort(places) if is_sorted else places, n), np.int32)
    values = rng.standard_normal(count)
    if np.dtype(dtype).kind in "bi":
        values = np.ceil(100 * values)
    return Sparse.from_coordinates(format, (n, n), coordinates, values.astype(dtype))


def _workloads(axes: tuple[int | None, ...], dtype: str, n: int) -> Iterator[Workload]:
    def make(form: str, axis: int | None, rng: np.random.Generator, count: int) -> Case:
        x = _matrix(rng, count, form=form, dtype=dtype, n=n)
        return Case((x,), {} if axis is None else {"axis": axis})

    for form in _FORMS:
        for axis in axes:
            label = f"{n:,}² {form}" + ("" if axis is None else f", axis {axis}")
            yield Workload(label, n * min(n, _ENTRIES_PER_ROW), partial(make, form, axis))


def _judge(op: str, case: Case) -> ErrorOf:
    """The spec's error at tight bounds, on the first outputs."""
    (x,) = case.arrays
    kept = 1 - case.params["axis"]
    outputs = min(x.shape[kept], _JUDGED_OUTPUTS)
    coordinates = x.coordinates()
    chosen = coordinates[kept] < outputs
    shape = (x.shape[0], outputs) if kept else (outputs, x.shape[1])
    part = Sparse("coo", shape, x.values[chosen], coordinates[:, chosen])
    spec = find_spec(op, built_in())
    reference = spec.reference(spec.filled(Case((part,), case.params)))
    return lambda output: float(measure(reference, [dense_form(output).ravel()[:outputs]])[0].error)


def _judge_isnan(case: Case) -> ErrorOf:
    def error_of(output: Value) -> float:
        # The workload has no NaN, and its dense array would not fit in memory.
        return np.inf if (output.values if isinstance(output, Sparse) else output).any() else 0.0

    return error_of


def _dense_output(function: Callable[..., Any], x: Any, axis: int) -> Timed:
    return lambda: function(x, axis=axis, dense_output=True)


def _scipy_product(_: object, x: Any, axis: int) -> Timed:
    ones = np.ones(x.shape[axis], x.dtype)
    return (lambda: x @ ones) if axis else (lambda: ones @ x)


def _scipy_on_fresh_array(function: Callable[..., Any], x: Any, axis: int) -> Timed:
    """SciPy may sort its argument in place, and later calls would then have an easier task."""
    return lambda: function(copy.copy(x), axis=axis)


def _torch_product(_: object, x: Any, axis: int) -> Timed:
    """Much faster than torch's sums along an axis, which sort."""
    if x.is_sparse:
        index, values = x._indices()[1 - axis], x._values()
    elif axis == 0:
        index, values = x.col_indices().long(), x.values()
    else:
        ones = x.values().new_ones(x.shape[1])
        return lambda: x @ ones
    return lambda: values.new_zeros(x.shape[0]).scatter_add_(0, index, values)


def _torch_sum(function: Callable[..., Any], x: Any, axis: int) -> Timed:
    if x.is_sparse:
        return lambda: function(x, axis=axis).to_dense()
    return lambda: function(x, axis=axis, keepdim=True).to_dense().squeeze(axis)


def _jax_sum(function: Callable[..., Any], x: Any, axis: int) -> Timed:
    """A BCOO sum only drops an index; the additions happen when it is made dense."""
    import jax

    if not hasattr(x, "sum"):
        raise NotImplementedError("JAX has no sum for BCSR")
    compiled = jax.jit(lambda x: function(x, axis=axis).todense())
    return lambda: compiled(x).block_until_ready()


def _paddle_sum(function: Callable[..., Any], x: Any, axis: int) -> Timed:
    import paddle

    if x.is_sparse_coo():
        return lambda: function(x, axis=axis)
    if axis == 0:
        raise NotImplementedError("Paddle sums CSR along the last axis only")
    pointers, columns = x.crows().astype("int64"), x.cols().astype("int64")
    wide = paddle.sparse.sparse_csr_tensor(pointers, columns, x.values(), x.shape)
    return lambda: function(wide, axis=-1).to_dense().squeeze(-1)


def _benchmark(op: str, dtypes: tuple[str, ...], *contenders: Contender) -> Benchmark:
    elementwise = op == "sparse_isnan"
    return Benchmark(
        op=op,
        dtypes=dtypes,
        sizes=(100_000,),
        size_means="the order of the matrix",
        item="entry",
        workloads=partial(_workloads, (None,) if elementwise else (0, 1)),
        contenders=contenders,
        judge=_judge_isnan if elementwise else partial(_judge, op),
    )


_NATIVE = Contender("native", _dense_output)

BENCHMARKS = (
    _benchmark(
        "sparse_sum",
        ("float32", "float64"),
        _NATIVE,
        Contender("scipy"),
        Contender("scipy", _scipy_product, label="scipy @ ones"),
        Contender("torch", _torch_sum, most_items=200_000),
        Contender("torch", _torch_product, label="torch by hand"),
        Contender("jax", _jax_sum),
        Contender("paddle", _paddle_sum, most_items=200_000),
    ),
    *(
        _benchmark(op, ("float32",), _NATIVE, Contender("scipy", _scipy_on_fresh_array))
        for op in ("sparse_max", "sparse_min")
    ),
    _benchmark("sparse_any", ("float32",), _NATIVE),
    _benchmark(
        "sparse_isnan", ("float32",), Contender("native"), Contender("torch"), Contender("paddle")
    ),
)
