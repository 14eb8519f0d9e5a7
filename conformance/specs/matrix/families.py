"""Families of matrices for the factorisations and solvers, from easy ones to hard."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.spectra import halvings, on_circle, with_spectrum
from opcheck.conformance.model import Case, Level
from opcheck.conformance.model.arrays.entries import Array

Shape = tuple[int, ...]
_USUAL = (3, 4, 4)
_LARGEST_DIFFERENTIATED = 100  # Entries. The exact gradient costs one evaluation for each.


def _spaced(draw: Draw, shape: Shape) -> Array:
    """Singular values between 1/2 and 3/2, well apart."""
    count = min(shape[-2:])
    return 0.5 + (np.arange(count) + draw.uniform((*shape[:-2], count), 0.25, 0.75)) / max(count, 1)


def _general(draw: Draw, shape: Shape, singular_values: Array) -> Array:
    """A Hermitian matrix, with rows of zeros added and all rows rotated."""
    rows, count = max(shape[-2:]), min(shape[-2:])
    square = with_spectrum(draw, singular_values * np.sign(draw.uniform(singular_values.shape)))
    parts = np.zeros((2, *shape[:-2], rows, count))
    parts[..., :count, :] = square.real, square.imag
    for _ in range(rows.bit_length() + 2):
        first, second = draw.permutation(rows)[: rows // 2 * 2].reshape(2, -1)
        cosine, sine = on_circle(draw, (*shape[:-2], rows // 2, 1))
        p, q = parts[..., first, :], parts[..., second, :]
        parts[..., first, :], parts[..., second, :] = cosine * p - sine * q, sine * p + cosine * q
    tall = draw.cast(*parts)
    return np.ascontiguousarray(tall if shape[-2] >= shape[-1] else tall.mT)


@dataclass(frozen=True, kw_only=True)
class Matrices:
    """Only well-conditioned real matrices have their gradients judged."""

    arrays: Callable[[Draw, Array, Mapping[str, Any]], tuple[Array, ...]] = lambda _, a, __: (a,)
    """From a matrix and the parameters to all of the operator's arrays."""
    definite: bool = False
    oblong: Sequence[Shape] = ()
    params: Mapping[str, Any] = field(default_factory=dict)
    calls: Sequence[Mapping[str, Any]] = ()
    has_gradient: Callable[[Shape, Mapping[str, Any]], bool] = lambda *_: True
    may_refuse_singular: bool = False
    empty_sides: Sequence[tuple[Shape, Shape]] = ()
    """Shapes of the matrix and of a second array, of which only one is empty."""

    def matrix(self, draw: Draw, shape: Shape, singular_values: Array | None = None) -> Array:
        if 0 in shape:
            return draw.cast(np.zeros(shape))
        values = _spaced(draw, shape) if singular_values is None else singular_values
        values = np.broadcast_to(values, (*shape[:-2], min(shape[-2:])))
        return with_spectrum(draw, values) if self.definite else _general(draw, shape, values)

    def case(
        self, draw: Draw, a: Array, params: Mapping[str, Any] | None = None, **options: Any
    ) -> Case:
        given, a = {**self.params, **(params or {})}, a.astype(draw.dtype)
        return Case(self.arrays(draw, a, given), given, **{"grad": False, **options})

    def _easy(
        self, draw: Draw, shape: Shape, params: Mapping[str, Any], level: Level = "quick"
    ) -> Case:
        a = self.matrix(draw, shape)
        grad = not draw.is_complex and a.size <= _LARGEST_DIFFERENTIATED
        return self.case(
            draw, a, params, grad=grad and self.has_gradient(shape, params), level=level
        )

    def orders(self, draw: Draw) -> Iterator[Case]:
        """On each side of the usual closed forms and block sizes."""
        for shape in (_USUAL, *((n, n) for n in (1, 2, 3, 9, 17)), (2, 1, 3, 2, 2), *self.oblong):
            yield self._easy(draw, shape, {})
        for shape in ((33, 33), (67, 3, 3), (131, 131)):
            yield self._easy(draw, shape, {}, "standard")

    def parameters(self, draw: Draw) -> Iterator[Case]:
        for params in self.calls:
            for shape in (_USUAL, *self.oblong):
                yield self._easy(draw, shape, params)

    def empty(self, draw: Draw) -> Iterator[Case]:
        for shape in ((0, 0), (0, 3, 3)):
            yield self.case(draw, self.matrix(draw, shape), may_raise=True)

    def empty_axes(self, draw: Draw) -> Iterator[Case]:
        """A matrix is tall or wide only if the operator takes such."""
        shapes: list[Shape] = [(2, 0, 0), (1, 0, 0), (0, 1, 1), (2, 0, 3, 3)]
        if any(shape[-2] > shape[-1] for shape in self.oblong):
            shapes += [(3, 0), (2, 3, 0), (0, 3, 2)]
        if any(shape[-2] < shape[-1] for shape in self.oblong):
            shapes += [(0, 3), (2, 0, 3), (0, 2, 3)]
        for shape in shapes:
            yield self.case(draw, self.matrix(draw, shape), may_raise=True, level="standard")

    def empty_operands(self, draw: Draw) -> Iterator[Case]:
        """With their gradients, and with each parameter. One dtype will do where no entry is."""
        if draw.dtype != "float32":
            return
        shapes: list[Shape] = [(0, 2, 2), (2, 0, 3, 3), (0, 0), (2, 0, 0)]
        shapes += [(2, 3, 0)] * any(shape[-2] > shape[-1] for shape in self.oblong)
        shapes += [(2, 0, 3)] * any(shape[-2] < shape[-1] for shape in self.oblong)
        calls = [*((s, {}) for s in shapes), *((s, p) for p in self.calls for s in shapes[::3])]
        cases = [self._easy(draw, shape, params) for shape, params in calls]
        for shape, side in self.empty_sides:
            a = self.case(draw, self.matrix(draw, shape)).arrays[0]
            cases.append(Case((a, draw.values(side)), self.params))
        yield from (replace(case, may_raise=True, level="standard") for case in cases)

    def ill_conditioned(self, draw: Draw) -> Iterator[Case]:
        bits = draw.limits.precision
        for shape in (_USUAL, (17, 17), *self.oblong[:1]):
            for lost in (bits // 3, bits - 8):
                yield self.case(draw, self.matrix(draw, shape, halvings(min(shape[-2:]), lost)))

    def clustered(self, draw: Draw) -> Iterator[Case]:
        yield self.case(draw, np.broadcast_to(np.eye(4), _USUAL))
        for step in (0, 4 * draw.limits.eps):
            yield self.case(draw, self.matrix(draw, _USUAL, 1 + step * np.arange(4)))

    def graded(self, draw: Draw) -> Iterator[Case]:
        """Rows, columns or both of very different sizes."""
        sizes = halvings(4, 12)
        both = np.outer(sizes, sizes)
        for factors in (
            both,
            both[::-1, ::-1],
            *(() if self.definite else (sizes, sizes[::-1, None])),
        ):
            yield self.case(draw, self.matrix(draw, _USUAL) * factors)

    def small_pivots(self, draw: Draw) -> Iterator[Case]:
        """Elimination must exchange rows; a reflection must choose its sign."""
        yield self.case(draw, np.stack([np.eye(4)[::-1], np.roll(np.eye(4), 1, 0), -np.eye(4)]))
        for size in (2.0**-12, 2.0**-30):
            yield self.case(draw, np.eye(4)[::-1] + size * self.matrix(draw, _USUAL))
            yield self.case(draw, np.eye(4) + size * self.matrix(draw, _USUAL))

    def singular(self, draw: Draw) -> Iterator[Case]:
        whole = draw.integers(_USUAL, -3, 4)
        repeated_row, zero_column = whole[:, [0, 1, 2, 0]], whole * [1, 0, 1, 1]
        for a in (0 * whole, whole[..., :1] * whole[:, :1], repeated_row, zero_column):
            yield self.case(draw, a, may_raise=self.may_refuse_singular, traits=("singular",))

    def scales(self, draw: Draw) -> Iterator[Case]:
        """The squares of the farthest entries leave the dtype's range."""
        far = 70 if draw.limits.precision == 24 else 530
        for exponent in (20, -20, far, -far):
            size = "large" if exponent > 0 else "small"
            a = self.matrix(draw, _USUAL) * 2.0**exponent
            yield self.case(draw, a, traits=(f"{size} norm",))

    def not_square(self, draw: Draw) -> Iterator[Case]:
        case = self.case(draw, self.matrix(draw, (4, 4)), traits=("the matrix is not square",))
        yield Case(
            (case.arrays[0][:, :3].copy(), *case.arrays[1:]), case.params, traits=case.traits
        )

    def not_a_matrix(self, draw: Draw) -> Iterator[Case]:
        case = self.case(draw, self.matrix(draw, (4, 4)), traits=("the input has one axis",))
        yield Case((case.arrays[0][0], *case.arrays[1:]), case.params, traits=case.traits)

    def no_inverse(self, draw: Draw) -> Iterator[Case]:
        yield self.case(draw, np.diag([1.0, 2, 0, 1]), traits=("the matrix is singular",))

    def asked(self, shapes: Mapping[str, Shape], draw: Draw) -> Iterator[Case]:
        shape = shapes.get("A", ())
        if len(shapes) == 1 and len(shape) >= 2 and (self.oblong or shape[-1] == shape[-2]):
            yield self._easy(draw, shape, {})
