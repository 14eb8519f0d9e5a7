"""sparse_isnan and the sparse reductions. A sparse array means its dense array."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from opcheck.conformance.model import (
    COMPLEXES,
    FLOATS,
    INTEGERS,
    Argument,
    Case,
    Gradient,
    Judge,
    Output,
    Spec,
    is_inexact,
)
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.sparse import Sparse, identical
from opcheck.conformance.operators.sparse import cases as sparse_cases
from opcheck.conformance.operators.sparse import exact as sparse_exact
from opcheck.conformance.operators.sparse.exact import Reduction

_ORDERED = (*FLOATS, *INTEGERS, "bool")
_ALL = (*FLOATS, *COMPLEXES, *INTEGERS, "bool")


def _traits(case: Case) -> Iterator[str]:
    (x,) = case.arrays
    if x.size == 0:
        yield from ("no entries", "empty")
    elif not x.is_canonical():
        yield "duplicates" if np.unique(x.places()).size < x.size else "unsorted"
    if case.params.get("axis") is not None:
        yield "along one axis" if isinstance(case.params["axis"], int) else "along several axes"
        yield "axis given"


def _shrink(case: Case, _: tuple[int, ...] | None) -> Iterator[Case]:
    (x,) = case.arrays
    for simpler in _simpler(x) if x.size else ():
        # A witness without entries would suggest that they are the cause.
        if not identical(simpler, x) and simpler.size:
            yield replace(case, arrays=(simpler,))


def _simpler(x: Sparse) -> Iterator[Sparse]:
    coordinates = x.coordinates()

    def part(
        chosen: Array, shape: tuple[int, ...] = x.shape, shifted: Array = coordinates
    ) -> Sparse:
        return Sparse.from_coordinates(x.format, shape, shifted[:, chosen], x.values[chosen])

    for axis, size in enumerate(x.shape):
        cuts = [(0, size // 2), (size // 2, size), (0, size - 1), (1, size)]
        for start, stop in dict.fromkeys(cuts if size > 1 else []):
            shifted = coordinates.copy()
            shifted[axis] -= start
            inside = (shifted[axis] >= 0) & (shifted[axis] < stop - start)
            yield part(inside, (*x.shape[:axis], stop - start, *x.shape[axis + 1 :]), shifted)
    entries = np.arange(x.size)
    if 1 < x.size <= 8:
        yield from (part(entries != dropped) for dropped in entries)
    if x.size <= 8 and is_inexact(x.dtype.name) and np.unique(x.places()).size == x.size:
        yield replace(
            x, values=np.where(np.isfinite(x.values), entries + 1, x.values).astype(x.dtype)
        )


def _reduction(
    op: str,
    summary: str,
    dtypes: tuple[str, ...],
    reference: Callable[[Case], Judge],
    gradient: Gradient | None,
) -> Spec:
    def outputs(case: Case) -> list[Output]:
        dtype = case.arrays[0].dtype.name
        counts = op == "sum" and not is_inexact(dtype)
        return [
            Output(
                Reduction.of(case).shape, "bool" if op == "any" else "int64" if counts else dtype
            )
        ]

    compares = op in ("max", "min")
    return Spec(
        name=f"sparse_{op}",
        summary=summary,
        arguments=(Argument("x", sparse=True),),
        params={"axis": None, "keepdim": False},
        dtypes=dtypes,
        families=sparse_cases.families(op),
        invalid=(sparse_cases.wrong_axes, *([sparse_cases.empty_axis] if compares else [])),
        outputs=outputs,
        reference=reference,
        gradient=gradient,
        traits=_traits,
        shrink=_shrink,
    )


def _extreme(op: str, function: np.ufunc) -> Spec:
    return _reduction(
        op,
        f"The {op}imum of a sparse array over axes, absent zeros included",
        _ORDERED,
        partial(sparse_exact.extreme, function),
        Gradient(reference=partial(sparse_exact.extreme_gradient, function)),
    )


sparse_isnan = Spec(
    name="sparse_isnan",
    summary="Where a sparse array is NaN",
    arguments=(Argument("x", sparse=True),),
    dtypes=FLOATS,
    families=sparse_cases.families("isnan"),
    outputs=lambda case: [Output(case.arrays[0].shape, "bool")],
    reference=sparse_exact.isnan,
    traits=_traits,
    shrink=_shrink,
)
sparse_sum = _reduction(
    "sum",
    "The sum of a sparse array over axes",
    _ALL,
    sparse_exact.sum_,
    Gradient(reference=sparse_exact.sum_gradient),
)
sparse_any = _reduction(
    "any", "Whether a sparse array has a non-zero element over axes", _ALL, sparse_exact.any_, None
)
sparse_max = _extreme("max", np.maximum)
sparse_min = _extreme("min", np.minimum)
