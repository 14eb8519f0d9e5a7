"""What each argument may hold, as the example and the formula show it, and fresh arrays of that."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from opcheck.conformance.cases import values
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.structures.scene import Shape
from opcheck.conformance.model import FLOAT8S, Argument, Dtype, is_inexact
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.tensors import computable
from opcheck.conformance.specs.formula.formula import Formula

Range: TypeAlias = tuple[float, float] | Literal["example", "probabilities"]
Doubling: TypeAlias = Literal["", "halves", "pairs"]
_FEWEST_TELLING = 3  # Different values. With fewer, an example may repeat by chance.


@dataclass(frozen=True, eq=False)
class ArgumentSampler:
    """Makes the arrays of one argument."""

    role: Argument
    example: Array
    kind: Literal[
        "real",
        "positive",
        "definite",
        "range",
        "example",
        "structure",
        "mask",
        "probabilities",
        "codes",
        "scale",
    ]
    """Each part of a complex entry is drawn as a real one is. A structure is drawn by its frame."""
    scale: float = 1.0
    ends: tuple[float, float] = (0.0, 1.0)
    is_sorted: bool = False
    """Along its last axis."""
    has_one_zero: bool = False
    is_negative: bool = False
    """As logarithms of decays are. `torch.rand` makes an example positive by accident, never so."""
    repeats: Doubling = ""
    """Along its last axis, as a rotary table has each angle twice. A kernel may read only one."""

    def has_room(self, shape: Shape) -> bool:
        return not (self.repeats and shape[-1] % 2)

    def fits(self, array: Array | None) -> bool:
        """Whether it repeats as it must."""
        if not self.repeats or array is None:
            return True
        return self.has_room(array.shape) and _is_repeating(array, self.repeats)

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
        dtype = tested if self.role.dtype == "tested" else self.example.dtype.name
        if dtype in FLOAT8S and entries.dtype != dtype:  # Or what is too large would be NaN.
            entries = np.clip(entries, -Dtype.of(dtype).max, Dtype.of(dtype).max)
        with np.errstate(over="ignore", invalid="ignore"):
            if self.is_negative and entries is not self.example:
                entries = -np.abs(entries)
            if self.kind == "probabilities" and entries is not self.example:
                entries = entries / entries.sum(-1, keepdims=True)
            array = np.asarray(entries).astype(dtype)
        if self.repeats and self.has_room(array.shape):
            first, second = _twins(array, self.repeats)
            second[...] = first
        if self.has_one_zero:
            array[array == 0] = 0
        return np.sort(array) if self.is_sorted else array

    def like_example(self, draw: Draw, shape: Shape) -> Array:
        if not self.example.size:
            return np.zeros(shape)
        if self.kind == "mask":
            return self.drawn(draw, shape)
        if all(new <= old for new, old in zip(shape, self.example.shape, strict=True)):
            entries = corner(self.example, shape)
        else:
            entries = np.asarray(self.example.ravel()[draw.integers(shape, 0, self.example.size)])
        return widened(entries) if is_inexact(entries.dtype.name) else entries

    def drawn(self, draw: Draw, shape: Shape) -> Array:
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
            case "probabilities":
                return np.square(np.square(values.bell(draw, shape))) + 2.0**-10
            case "range":
                return self.in_parts(lambda: draw.uniform(shape, *self.ends))
            case "mask":
                return np.asarray(
                    draw.uniform(shape, 0, 1) < np.clip(self.example.mean(), 0.2, 0.8)
                )
        return self.like_example(draw, shape)


def _twins(array: Array, repeats: Doubling) -> tuple[Array, Array]:
    half = array.shape[-1] // 2
    if repeats == "halves":
        return array[..., :half], array[..., half:]
    return array[..., 0::2], array[..., 1::2]


def _is_repeating(array: Array, repeats: Doubling) -> bool:
    first, second = _twins(array, repeats)
    return first.tobytes() == second.tobytes()


def repeats_of(example: Array) -> Doubling:
    """Rows that are constant, or nearly, say nothing."""
    if example.ndim == 0 or example.shape[-1] % 2 or not example.size:
        return ""
    kinds: tuple[Doubling, ...] = ("halves", "pairs")
    found = [kind for kind in kinds if _is_repeating(example, kind)]
    is_telling = len(found) == 1 and len(np.unique(widened(example))) >= _FEWEST_TELLING
    return found[0] if is_telling else ""


def widened(array: Array) -> Array:
    with np.errstate(invalid="ignore"):  # `torch.empty` may have left a signalling NaN.
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def corner(array: Array, shape: Shape) -> Array:
    return np.asarray(array[tuple(map(slice, shape))])


def samplers_of(
    formula: Formula,
    arrays: Sequence[Array],
    roles: Sequence[Argument],
    ranges: Mapping[str, Range],
    structured: Collection[int],
    known: Mapping[int, ArgumentSampler] | None = None,
) -> list[ArgumentSampler]:
    """Each argument is tried with other values, while the rest stay as in the example."""
    found = []
    for i, (role, array) in enumerate(zip(roles, arrays, strict=True)):
        given = ranges.get(role.name, "example" if i in formula.convention.buffer_places else None)
        if i in structured:
            found.append(ArgumentSampler(role, array, "structure"))
        elif known and i in known:
            found.append(known[i])
        elif isinstance(given, str):
            found.append(ArgumentSampler(role, array, given))
        elif given is not None:
            found.append(ArgumentSampler(role, array, "range", ends=given))
        elif array.dtype == bool:
            found.append(ArgumentSampler(role, array, "mask"))
        elif is_inexact(array.dtype.name):
            found.append(floating(role, array, partial(works_with, formula, arrays, i)))
        else:
            is_sorted = (
                array.ndim == 1 and array.size > 4 and bool((np.diff(array * 1.0) >= 0).all())
            )
            found.append(ArgumentSampler(role, array, "example", is_sorted=is_sorted))
    return found


def works_with(formula: Formula, arrays: Sequence[Array], i: int, entries: Array) -> bool:
    return is_finite_on(formula, [*arrays[:i], entries.astype(arrays[i].dtype), *arrays[i + 1 :]])


def is_finite_on(
    formula: Formula, arrays: Sequence[Array | None], params: Mapping[str, Any] | None = None
) -> bool:
    try:
        outputs = formula(formula.tensors(arrays), params)
    except Exception:
        return False
    return all(bool(computable(output).isfinite().all()) for output in outputs)


def floating(role: Argument, array: Array, works: Callable[[Array], bool]) -> ArgumentSampler:
    wide = widened(array)
    if not array.size or not np.all(np.abs(wide) < min(1e8, Dtype.of(array.dtype.name).max / 8)):
        return ArgumentSampler(role, array, "example")  # An additive mask.
    if array.size > 3 and np.array_equal(np.unique(wide), [0, 1]):
        return ArgumentSampler(role, array, "mask")
    if array.size == 1 and "step" in role.name.lower() and wide.real % 1 == 0:
        return ArgumentSampler(role, array, "example")  # torch's optimizers count in floats.
    # A power of two, so that the last bits of the example do not change the other cases.
    scale = 2.0 ** round(math.log2(math.sqrt(np.mean(wide.real**2 + wide.imag**2)) or 1))
    free, draw = ArgumentSampler(role, array, "real", scale), Draw("float64", role.name)
    trial = np.asarray(free.drawn(draw, array.shape))
    trial.flat[0], trial.flat[-1] = -2 * scale, -3 * scale if array.size == 1 else 3 * scale
    if works(trial) or not works(wide):
        return free
    definite = replace(free, kind="definite")
    if _is_definite(wide) and works(definite.drawn(draw, array.shape)):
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
