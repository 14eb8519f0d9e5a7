"""`matrix_operator`: the spec of a factorisation or a solver."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from opcheck.conformance.bounds.residuals import within_norm
from opcheck.conformance.bounds.wide import to_long_double
from opcheck.conformance.model import (
    COMPLEXES,
    Case,
    Expected,
    Gradient,
    Judge,
    Measure,
    Output,
    Reference,
    Spec,
)
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.formula.convention import Convention
from opcheck.conformance.specs.matrix.families import Matrices

Measures: TypeAlias = Callable[..., Iterable[Measure]]
"""Takes a case, then its arrays and the outputs in long double, and measures the outputs."""
_STEP = 2.0**-100
HARD = "ill_conditioned clustered graded scales"


def _is_empty(case: Case) -> bool:
    return any(x.size == 0 for x in case.arrays)


def by_residuals(measures: Measures, of_empty: Measures = lambda *_: ()) -> Callable[[Case], Judge]:
    """`of_empty` stands in where an array has no entries, though an output may have some."""

    def judge(case: Case, *outputs: Array) -> Iterable[Measure]:
        wide = (x if x.dtype.kind == "i" else to_long_double(x) for x in (*case.arrays, *outputs))
        return (of_empty if _is_empty(case) else measures)(case, *wide)

    return lambda case: partial(judge, case)


def expected_gradients(
    case: Case, gradients: Sequence[Array], names: Sequence[str]
) -> list[Expected]:
    """The matrices are well conditioned, and they and the cotangents are about 1 in size."""
    order = max(case.arrays[0].shape[-2:])
    return [
        within_norm(f"gradient of {name}", exact, max(np.abs(exact).max(), 1), order)
        for name, exact in zip(names, gradients, strict=True)
    ]


def through(function: Callable[..., Sequence[Any]], *names: str, **options: Any) -> Gradient:
    """The gradient of an analytic function of the case and its arrays, which gives the outputs."""

    def reference(case: Case, weights: tuple[Any, ...]) -> Reference:
        found = gradients_by_complex_step(partial(function, case), case.arrays, weights)
        return expected_gradients(case, found, names or ("A",))

    return Gradient(reference=reference, **options)


def _gradients(
    gradient: Gradient, names: Sequence[str], case: Case, weights: tuple[Any, ...]
) -> Reference:
    """Where one array is empty, no output depends on the others."""
    if not _is_empty(case):
        return gradient.reference(case, weights)
    pairs = zip(names, case.arrays, strict=True)
    return [Expected.within(f"gradient of {name}", np.zeros(x.shape), 0) for name, x in pairs]


def like_input(case: Case) -> list[Output]:
    return [Output(case.arrays[0].shape, case.arrays[0].dtype.name)]


def _shrink(case: Case, _: tuple[int, ...] | None) -> Iterator[Case]:
    """To one matrix of a batch."""
    first = case.arrays[0]
    if first.ndim > 2 and all(x.ndim > 1 and len(x) == len(first) for x in case.arrays):
        for i in range(min(len(first), 4)):
            yield replace(case, arrays=tuple(x[i] for x in case.arrays))


def matrix_operator(
    name: str,
    summary: str,
    matrices: Matrices,
    *,
    families: str,
    invalid: str = "not_square not_a_matrix",
    arguments: Sequence[str] = ("A",),
    params: Mapping[str, Any] | None = None,
    outputs: Callable[[Case], Sequence[Output]] = like_input,
    reference: Callable[[Case], Reference],
    gradient: Gradient,
    more: Sequence[Any] = (),
) -> Spec:
    """`families` and `invalid` name methods of `matrices`, and `more` are families of its own."""
    keywords = [*matrices.params, *(f"{k}={v!r}" for k, v in (params or {}).items())]
    valid = f"orders {families} {'parameters' * bool(matrices.calls)} empty empty_axes"
    return Spec(
        name=name,
        header=f"{name}({', '.join([*arguments, *keywords])})",
        summary=summary,
        arguments=tuple(arguments),
        params=params or {},
        dtypes=("float32", "float64", *COMPLEXES),
        families=(
            *(getattr(matrices, family) for family in valid.split()),
            *more,
            matrices.empty_operands,
        ),
        invalid=tuple(getattr(matrices, family) for family in invalid.split()),
        outputs=outputs,
        reference=reference,
        gradient=replace(gradient, reference=partial(_gradients, gradient, arguments)),
        shrink=_shrink,
        at_shapes=matrices.asked,
        adapter=Convention(tuple(arguments), tuple(arguments), is_drop_in=True),
    )


def gradients_by_complex_step(
    function: Callable[..., Sequence[Any]], arrays: Sequence[Array], weights: Sequence[Any]
) -> list[Array]:
    """Of Σ weights·outputs, at real arrays. The steps go along a new first axis of all arrays."""
    found = []
    for place, x in enumerate(arrays):
        copies = [np.broadcast_to(y, (x.size, *y.shape)).astype(np.clongdouble) for y in arrays]
        copies[place] += 1j * _STEP * np.eye(x.size).reshape(x.size, *x.shape)
        pairs = zip(function(*copies), weights, strict=True)
        slopes = [(y.imag * w).reshape(x.size, -1).sum(1) for y, w in pairs if w is not None]
        found.append(np.sum(slopes, 0).reshape(x.shape) / _STEP)
    return found
