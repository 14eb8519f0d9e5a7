"""The exact results of the sparse operators and their gradients, and how errors are measured.

docs/bounds-sparse.md derives the bounds. Work follows the stored entries and the output.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opcheck.conformance.bounds.rounding.variances import MARGIN, of_sum, unit
from opcheck.conformance.model import Bound, Case, Dtype, Judge, Measure, is_inexact
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.sparse import Sparse, Value, dense_form, flat_index

EQUALITY = Bound(standard=0, tight=0)
TIGHT_SUM = 2
SUM_GRADIENT = Bound(standard=2, tight=0)
SHARED_GRADIENT = Bound(standard=4, tight=1)


def reduced_axes(case: Case) -> tuple[int, ...]:
    rank, axis = case.arrays[0].ndim, case.params["axis"]
    if axis is None:
        return tuple(range(rank))
    return tuple(int(number) % rank for number in np.atleast_1d(axis))


@dataclass(frozen=True)
class Reduction:
    """Which output each element of the input feeds."""

    input_shape: tuple[int, ...]
    axes: tuple[int, ...]
    keepdim: bool

    @classmethod
    def of(cls, case: Case) -> "Reduction":
        return cls(case.arrays[0].shape, reduced_axes(case), case.params["keepdim"])

    @property
    def shape(self) -> tuple[int, ...]:
        sizes = enumerate(self.input_shape)
        return tuple(
            1 if i in self.axes else n for i, n in sizes if self.keepdim or i not in self.axes
        )

    @property
    def outputs(self) -> int:
        return math.prod(self.shape)

    @property
    def terms(self) -> int:
        """The elements of the dense array behind each output."""
        return math.prod(self.input_shape[axis] for axis in self.axes)

    def outputs_of(self, coordinates: Array) -> Array:
        kept = [axis for axis in range(len(self.input_shape)) if axis not in self.axes]
        return flat_index(coordinates[kept], tuple(self.input_shape[axis] for axis in kept))

    def total(self, x: Sparse, weights: Array | None = None) -> Array:
        """For each output, the number of its entries or the sum of their weights."""
        return np.bincount(self.outputs_of(x.coordinates()), weights, self.outputs)


def _wide(values: Array) -> Array:
    """The same numbers, in a dtype that NumPy computes with."""
    if not is_inexact(values.dtype.name):
        return values
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def _same(got: Array, exact: Array) -> Array:
    return np.asarray((got == exact) | ((got != got) & (exact != exact)))


def _worst(what: str, errors: Array, got: Array, exact: Array, bound: Bound, at: Any) -> Measure:
    """`at` turns a place in the three flat arrays into an index."""
    place = int(np.argmax(np.where(np.isnan(errors), np.inf, errors)))
    index = tuple(map(int, at(place)))
    return Measure(
        what,
        float(errors[place]),
        bound,
        index=index,
        got=got[place].item(),
        exact=exact[place].item(),
    )


def _equality(exact: Array) -> Judge:
    def judge(output: Value) -> Iterator[Measure]:
        got, right = _wide(dense_form(output)).ravel(), exact.ravel()
        if got.size:
            errors = np.where(_same(got, right), 0, np.inf)
            yield _worst(
                "output", errors, got, right, EQUALITY, lambda i: np.unravel_index(i, exact.shape)
            )

    return judge


def isnan(case: Case) -> Judge:
    return _equality(np.isnan(_wide(case.arrays[0].to_dense())))


def any_(case: Case) -> Judge:
    x, reduction = case.arrays[0].merged(), Reduction.of(case)
    return _equality(reduction.total(x, _wide(x.values) != 0).reshape(reduction.shape) > 0)


def _extremes(function: np.ufunc, x: Sparse, reduction: Reduction) -> Array:
    values, outputs = _wide(x.values), reduction.outputs_of(x.coordinates())
    extremes = np.zeros(reduction.outputs, values.dtype)
    # An output starts from zero if it has an absent element, and else from any of its own.
    full = (reduction.total(x) == reduction.terms)[outputs]
    extremes[outputs[full]] = values[full]
    function.at(extremes, outputs, values)
    return extremes


def extreme(function: np.ufunc, case: Case) -> Judge:
    """`function` is np.maximum or np.minimum, which pass NaN on."""
    reduction = Reduction.of(case)
    return _equality(
        _extremes(function, case.arrays[0].merged(), reduction).reshape(reduction.shape)
    )


def exact_sum(terms: list[float]) -> tuple[float, float]:
    """The sum rounded to float64, and the rest of it rounded again."""
    if not all(map(math.isfinite, terms)):
        return sum(term for term in terms if not math.isfinite(term)), 0.0
    # fsum is exact, but raises if it overflows. What scaling loses is far below eps times a term.
    scale = 2.0**64 if max(map(abs, terms), default=0) > 2.0**950 else 1.0
    scaled = [term / scale for term in terms]
    leading = math.fsum(scaled)
    return leading * scale, math.fsum([*scaled, -leading]) * scale


def _exact_sums(values: Array, outputs: Array, count: int) -> tuple[Array, Array]:
    terms: list[list[float]] = [[] for _ in range(count)]
    for output, value in zip(outputs.tolist(), values.tolist(), strict=True):
        terms[output].append(value)
    leading, rest = np.array([exact_sum(group) for group in terms]).reshape(count, 2).T
    return leading, rest


def _integer_sum(stored: Sparse, reduction: Reduction) -> Judge:
    def widened_sums(x: Sparse) -> Array:
        sums = np.zeros(reduction.outputs, np.int64)
        np.add.at(sums, reduction.outputs_of(x.coordinates()), x.values.astype(np.int64))
        return sums.reshape(reduction.shape)

    exact, unmerged = widened_sums(stored.merged()), widened_sums(stored)

    def judge(output: Value) -> Iterator[Measure]:
        for measure in _equality(exact)(output):
            # This fault is common, and must not hide another among the wrong outputs.
            if measure.error and np.array_equal(dense_form(output), unmerged):
                note = f"Duplicates add up in {stored.dtype.name} first, as in the dense array."
                measure = replace(measure, what="sum of duplicates", note=note)
            yield measure

    return judge


def _allowed_in_a_sum(stored: Sparse, reduction: Reduction, exact: Array) -> Array:
    """The error model's bound for each output, in eps times the sum of its terms' sizes."""
    dtype, facts = stored.dtype.name, Dtype.of(stored.dtype.name)
    sizes = np.nan_to_num(np.abs(_wide(stored.values)) * facts.eps, posinf=0)
    scale = np.maximum(reduction.total(stored, sizes), facts.eps * facts.tiny)
    squares = (sizes / scale[reduction.outputs_of(stored.coordinates())]) ** 2
    total = np.nan_to_num(np.abs(exact) * facts.eps / scale, posinf=0)
    # The duplicates of an element add up in the dtype itself, and each addition rounds.
    _, groups, repeats = np.unique(stored.places(), return_inverse=True, return_counts=True)
    inherited = reduction.total(stored, squares * (repeats[groups] - 1) ** 2) * unit(dtype) ** 2
    variance = of_sum(
        total, reduction.total(stored, squares), reduction.total(stored), inherited, dtype
    )
    allowed = MARGIN * np.sqrt(variance + (total * unit(dtype)) ** 2) / facts.eps
    # Few terms cannot be further off than one rounding for each.
    return np.asarray(np.clip(allowed, facts.eps / 8, np.maximum(reduction.total(stored), 1)))


def sum_(case: Case) -> Judge:
    stored, reduction = case.arrays[0], Reduction.of(case)
    x = stored.merged()
    outputs, dtype = reduction.outputs_of(x.coordinates()), x.dtype.name
    if not is_inexact(dtype):
        return _integer_sum(stored, reduction)

    values, eps, tiny = _wide(x.values), Dtype.of(dtype).eps, Dtype.of(dtype).tiny
    exact, rest = np.zeros((2, reduction.outputs), values.dtype)
    exact.real, rest.real = _exact_sums(values.real, outputs, reduction.outputs)
    if values.dtype.kind == "c":
        exact.imag, rest.imag = _exact_sums(values.imag, outputs, reduction.outputs)
    rounded = _wide(exact.astype(x.dtype))
    finite = np.isfinite(rounded)

    def errors_against(terms: Sparse, got: Array) -> Array:
        # Eps comes first, so that the sum of large terms stays finite.
        scale = np.maximum(reduction.total(terms, np.abs(eps * _wide(terms.values))), eps * tiny)
        special = np.where(_same(got, rounded), 0, np.inf)
        return np.where(finite, np.abs(got - exact - rest) / scale, special)

    # A textbook kernel may add the stored values as they come. Then each of them is a term, and
    # it does not see duplicates overflow.
    allowed = _allowed_in_a_sum(stored, reduction, exact)
    overflowed = ~np.isfinite(values) & np.isfinite(_wide(stored.values)).all()
    excused = reduction.total(x, overflowed) > 0

    def judge(output: Value) -> Iterator[Measure]:
        got = _wide(dense_form(output)).ravel()
        if not got.size:
            return
        shown = np.where(finite, exact, rounded)

        def at(place: int) -> Any:
            return np.unravel_index(place, reduction.shape)

        yield _worst("output", errors_against(x, got), got, shown, Bound(math.inf, TIGHT_SUM), at)
        errors = np.where(excused, 0, errors_against(stored, got))
        place = int(np.argmax(np.where(np.isnan(errors), np.inf, errors / allowed)))
        only = slice(place, place + 1)
        bound = Bound(float(allowed[place]), math.inf)
        yield _worst("output", errors[only], got[only], shown[only], bound, lambda _: at(place))

    return judge


def _elements(x: Sparse, gradient: Value) -> tuple[Array, Array, Array]:
    """The coordinates to judge, with the input and the gradient there.

    They are the input's pattern, and wherever else the gradient is not zero: a framework may give
    the gradient of the dense array or only its part on the pattern.
    """
    if isinstance(gradient, Sparse):
        gradient = gradient.merged()
        given, values = gradient.places(), _wide(gradient.values)
    else:
        given, values = np.arange(gradient.size), _wide(gradient).ravel()
    given, values = given[values != 0], values[values != 0]
    places = np.union1d(x.places(), given)
    inputs, got = np.zeros((2, places.size), values.dtype)
    inputs[np.searchsorted(places, x.places())] = _wide(x.values)
    got[np.searchsorted(places, given)] = values
    indices = np.unravel_index(places, x.shape) if x.ndim and places.size else ()
    return np.array(indices, np.int64).reshape(x.ndim, places.size), inputs, got


_NOTHING_TO_GET_WRONG = Measure("gradient of x", 0, SUM_GRADIENT)


def sum_gradient(case: Case, weights: tuple[Any, ...]) -> Judge:
    x, reduction = case.arrays[0].merged(), Reduction.of(case)
    cotangent, eps = _wide(weights[0]).ravel(), Dtype.of(x.dtype.name).eps

    def judge(gradient: Value) -> Iterator[Measure]:
        coordinates, _, got = _elements(x, gradient)
        if not got.size:
            yield _NOTHING_TO_GET_WRONG
            return
        exact = cotangent[reduction.outputs_of(coordinates)]
        errors = np.abs(got - exact) / (eps * np.abs(exact))
        yield _worst("gradient of x", errors, got, exact, SUM_GRADIENT, lambda i: coordinates[:, i])

    return judge


def extreme_gradient(function: np.ufunc, case: Case, weights: tuple[Any, ...]) -> Judge:
    """Any subgradient passes: the elements at the extreme share the cotangent, in any way."""
    x, reduction = case.arrays[0].merged(), Reduction.of(case)
    cotangent, eps = _wide(weights[0]).ravel(), Dtype.of(x.dtype.name).eps
    extremes = _extremes(function, x, reduction)

    def judge(gradient: Value) -> Iterator[Measure]:
        coordinates, inputs, got = _elements(x, gradient)
        if not got.size:
            yield _NOTHING_TO_GET_WRONG
            return
        outputs = reduction.outputs_of(coordinates)
        wins = inputs == extremes[outputs]
        shares = np.where(wins, got / cotangent[outputs], 0)
        # The shares are summed exactly, so that many ties lose nothing.
        total, rest = _exact_sums(np.where(wins, got, 0), outputs, reduction.outputs)
        excess = (total - cotangent + rest) / cotangent
        # Absent zeros at the extreme may hold any part of the cotangent.
        absent_win = (extremes == 0) & (np.bincount(outputs, None, extremes.size) < reduction.terms)
        excess = np.where(absent_win & (excess < 0), 0, excess)[outputs]
        errors = np.where(
            wins, np.maximum(np.abs(excess), -shares) / eps, np.where(got == 0, 0, np.inf)
        )
        # Where the extreme is NaN, the gradient is NaN at each NaN and may be anything beside it.
        errors[np.isnan(extremes)[outputs]] = 0
        errors[np.isnan(inputs) & ~np.isnan(got)] = np.inf

        ties = np.maximum(np.bincount(outputs, wins, extremes.size), 1)[outputs]
        even = np.where(np.isnan(inputs), np.nan, np.where(wins, cotangent[outputs] / ties, 0))
        measure = _worst(
            "gradient of x", errors, got, even, SHARED_GRADIENT, lambda i: coordinates[:, i]
        )
        note = "Elements at the extreme may share the cotangent in any way; equal shares are shown."
        yield replace(measure, note=note) if ties.max() > 1 or absent_win.any() else measure

    return judge
