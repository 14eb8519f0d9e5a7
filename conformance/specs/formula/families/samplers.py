"""What each argument may hold, as the example and the formula show it, and fresh arrays of that."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from opcheck.conformance.cases import values
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import INTEGERS, Argument, Dtype, is_inexact
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.formula.families.dimensions import Shape
from opcheck.conformance.specs.formula.formula import Formula

Range: TypeAlias = tuple[float, float] | Literal["example"]


@dataclass(frozen=True, eq=False)
class ArgumentSampler:
    """Makes the arrays of one argument."""

    role: Argument
    example: Array
    kind: Literal[
        "real", "positive", "definite", "range", "example", "index", "offsets", "count", "mask"
    ]
    """Each part of a complex entry is drawn as a real one is."""
    scale: float = 1.0
    ends: tuple[float, float] = (0.0, 1.0)
    into: tuple[int, int] | None = None
    """The array and the axis whose length limits its integers."""
    sentinels: tuple[int, ...] = ()

    @property
    def is_free(self) -> bool:
        """Whether it may be scaled and shifted."""
        return self.kind in ("real", "positive")

    @property
    def is_complex(self) -> bool:
        return self.example.dtype.kind == "c"

    def in_parts(self, part: Callable[[], Array]) -> Array:
        """Entries whose real and imaginary parts, if they have both, are drawn in turn."""
        if not self.is_complex:
            return part()
        entries = np.array(part(), np.complex128)
        entries.imag = part()
        return entries

    def cast(self, entries: Array, tested: str) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(entries).astype(
                tested if self.role.dtype == "tested" else self.example.dtype
            )

    def like_example(self, draw: Draw, shape: Shape, shapes: Sequence[Shape]) -> Array:
        if not self.example.size:
            return np.zeros(shape)
        if self.kind in ("index", "offsets", "mask"):
            return self.drawn(draw, shape, shapes)
        if all(new <= old for new, old in zip(shape, self.example.shape, strict=True)):
            return self.within(corner(self.example, shape), shapes)
        entries = self.example.ravel()[draw.integers(shape, 0, self.example.size)]
        return self.within(np.asarray(entries), shapes)

    def within(self, entries: Array, shapes: Sequence[Shape]) -> Array:
        """Integers brought back into range, once the axis that they count along has changed."""
        if self.into is None:
            return widened(entries) if is_inexact(entries.dtype.name) else entries
        limit = shapes[self.into[0]][self.into[1]]
        if self.kind == "index":
            return np.where(np.isin(entries, self.sentinels), entries, entries % max(limit, 1))
        entries = np.array(np.minimum(entries, limit))
        if self.kind == "offsets":
            entries[-1:] = limit
        return entries

    def drawn(self, draw: Draw, shape: Shape, shapes: Sequence[Shape]) -> Array:
        limit = shapes[self.into[0]][self.into[1]] if self.into else 0
        match self.kind:
            case "real":
                return self.in_parts(lambda: values.bell(draw, shape) * self.scale)
            case "positive":
                return (np.abs(values.bell(draw, shape)) + 1 / 16) * self.scale
            case "definite" if shape[-1] == shape[-2]:
                # Hermitian, with a diagonal that outweighs the rest of its row.
                x = self.in_parts(lambda: draw.uniform(shape, -0.5, 0.5))
                x = x + x.conj().swapaxes(-1, -2)
                diagonal = (np.abs(x.real) + np.abs(x.imag)).sum(-1, keepdims=True) + 0.5
                return np.asarray((x + diagonal * np.eye(shape[-1])) * self.scale)
            case "range":
                return self.in_parts(lambda: draw.uniform(shape, *self.ends))
            case "mask":
                return np.asarray(
                    draw.uniform(shape, 0, 1) < np.clip(self.example.mean(), 0.2, 0.8)
                )
            case "offsets":
                inner = np.sort(draw.integers(max(shape[0] - 2, 0), 0, limit + 1))
                return np.concatenate([[0], inner, [limit]])[: shape[0]]
            case "index":
                indices = draw.integers(shape, 0, max(limit, 1))
                wanted = [max(limit - 1, 0), 0, *self.sentinels, max(limit - 1, 0)]
                places = draw.permutation(indices.size)[: len(wanted)]
                indices.flat[places] = wanted[: len(places)]
                return indices
        return self.like_example(draw, shape, shapes)


def widened(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def corner(array: Array, shape: Shape) -> Array:
    return np.asarray(array[tuple(map(slice, shape))])


def samplers_of(
    formula: Formula,
    arrays: Sequence[Array],
    roles: Sequence[Argument],
    ranges: Mapping[str, Range],
) -> list[ArgumentSampler]:
    """Each argument is tried with other values, while the rest stay as in the example."""
    found = []
    buffers = [name in formula.convention.buffers for name in formula.convention.state]
    is_buffer = [False] * len(formula.convention.inputs) + buffers
    for i, (role, array) in enumerate(zip(roles, arrays, strict=True)):

        def works(entries: Any, i: int = i) -> bool:
            trial = np.broadcast_to(entries, arrays[i].shape).astype(arrays[i].dtype)
            return is_finite_on(
                formula, [*arrays[:i], trial, *arrays[i + 1 :]], finite=is_inexact(trial.dtype.name)
            )

        given = ranges.get(role.name, "example" if is_buffer[i] else None)
        if given == "example":
            found.append(ArgumentSampler(role, array, "example"))
        elif given is not None:
            found.append(ArgumentSampler(role, array, "range", ends=given))
        elif array.dtype == bool:
            found.append(ArgumentSampler(role, array, "mask"))
        elif is_inexact(array.dtype.name):
            found.append(_floating(role, array, works))
        else:
            found.append(_integer(role, array, [x.shape for x in arrays], i, works))
    return found


def is_finite_on(formula: Formula, arrays: Sequence[Array | None], *, finite: bool = True) -> bool:
    try:
        outputs = formula(formula.tensors(arrays))
    except Exception:
        return False
    return not finite or all(bool(output.isfinite().all()) for output in outputs)


def _floating(role: Argument, array: Array, works: Callable[[Array], bool]) -> ArgumentSampler:
    wide = widened(array)
    if not array.size or not np.all(np.abs(wide) < min(1e8, Dtype.of(array.dtype.name).max / 8)):
        return ArgumentSampler(role, array, "example")  # An additive mask.
    # A power of two, so that the last bits of the example do not change the other cases.
    scale = 2.0 ** round(math.log2(math.sqrt(np.mean(wide.real**2 + wide.imag**2)) or 1))
    free, draw = ArgumentSampler(role, array, "real", scale), Draw("float64", role.name)
    trial = np.asarray(free.drawn(draw, array.shape, ()))
    trial.flat[0], trial.flat[-1] = -2 * scale, -3 * scale if array.size == 1 else 3 * scale
    if works(trial) or not works(wide):
        return free
    definite = replace(free, kind="definite")
    if _is_definite(wide) and works(definite.drawn(draw, array.shape, ())):
        return definite
    if free.is_complex:
        return ArgumentSampler(role, array, "example")
    if wide.min() >= 0 and works(np.abs(trial) + scale / 16):
        return replace(free, kind="positive")
    return ArgumentSampler(role, array, "range", ends=(float(wide.min()), float(wide.max())))


def _is_definite(x: Array) -> bool:
    """Whether it holds Hermitian, positive definite matrices."""
    if x.ndim < 2 or not x.shape[-1] == x.shape[-2] > 1:
        return False
    is_hermitian = np.abs(x - x.conj().swapaxes(-1, -2)).max() <= np.abs(x).max() / 128
    return bool(is_hermitian and np.linalg.eigvalsh(x).min() > 0)


def _integer(
    role: Argument,
    array: Array,
    shapes: Sequence[Shape],
    own: int,
    works: Callable[[int], bool],
) -> ArgumentSampler:
    top = int(array.max(initial=0))
    others = sorted(
        (n, i, axis) for i, shape in enumerate(shapes) if i != own for axis, n in enumerate(shape)
    )
    if array.ndim == 1 and array.size > 2 and array[0] == 0 and np.all(np.diff(array) >= 0):
        for length, i, axis in others:
            if length == top:
                return ArgumentSampler(role, array, "offsets", into=(i, axis))
    for length, i, axis in others:
        sentinels = tuple(np.unique(array[(array < 0) | (array >= length)]).tolist())
        beyond = length + (length in sentinels)
        if length > 1 and len(sentinels) <= 2 and works(length - 1) and not works(beyond):
            role = replace(
                role,
                dtype="index" if array.dtype.name in INTEGERS else role.dtype,
            )
            return ArgumentSampler(role, array, "index", into=(i, axis), sentinels=sentinels)
    # They may be lengths or positions, which a kernel may take to lie within their axis.
    into = next(((i, axis) for length, i, axis in others if length >= top > 1), None)
    return ArgumentSampler(role, array, "count", into=into)
