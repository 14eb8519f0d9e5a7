"""Finds out what an opaque function takes, by calling it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opcheck.conformance.bounds.wide import to_double
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import DRAWS, Dtype, is_inexact
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.opaque.calling.example import Example, Spelling
from opcheck.conformance.specs.opaque.calling.function import Crashed, Function, Place, Trial
from opcheck.conformance.specs.opaque.finding import values

# Integers under these names count or point, so they are never taken for numbers to compute on.
INDICES = re.compile(
    r"(\w+_)?(index|indices|idx|ids?|axis|axes|dims?|shape|sizes?|lengths?|lens?|pivots|offsets?"
    r"|repeats|shifts|starts|ends|strides|sections|mask|condition|labels?|targets?|perm|num|k|n)"
    r"_?\d*|num_\w+|repeat_times\d*|pad\d*"
)

_OF_MATRICES = re.compile(r"linalg|solve|inverse|cholesky|det$")


@dataclass(frozen=True, eq=False)
class Explorer:
    function: Function
    place: Place
    reference: Spelling = Spelling()  # noqa: RUF009
    """How the reference is called: an in-place function's is its twin."""
    takes_floats: bool = True
    """False if it is documented for integers alone, and would take floats only by accident."""

    @property
    def is_own_reference(self) -> bool:
        return isinstance(self.function.target, str)

    def kind_of(self, name: str, array: Array) -> values.Kind:
        is_matrix = self.is_own_reference and _OF_MATRICES.search(str(self.function.target))
        return replace(values.Kind.of(name, array), is_matrix=bool(is_matrix))

    def trial(self, example: Example, spelling: Spelling, **more: Any) -> Trial:
        """On the arrays just as they are."""
        names = list(example.arrays)
        leaves = [names.index(name) for name in more.get("leaves", ())]
        arguments = example.form(spelling=spelling), list(example.arrays.values()), example.params
        try:
            return self.place.call(
                self.function.trial, *arguments, leaves, more.get("with_values", False)
            )
        except Crashed as error:
            return Trial(error=str(error), has_crashed=True)

    def exact(self, example: Example, **more: Any) -> Trial:
        """Of the reference."""
        return self.trial(widened(example), self.reference, **more)

    def first_valid(
        self, candidates: Iterable[Example], **more: Any
    ) -> tuple[Example, Trial] | None:
        for example in candidates:
            trial = self.exact(example, **more)
            # Such as a kernel that is larger than its image, which few would call valid.
            is_hollow = all(0 in y.shape for y in trial.outputs) and not trial.written
            if not (trial.error or trial.lost or trial.varies or is_hollow):
                return example, trial
            if trial.has_crashed or trial.varies:
                break
        return None

    def tried(self, example: Example, **more: Any) -> tuple[Example, Trial] | None:
        """With any values on which the function gives finite results."""
        draw = Draw(example.lead.dtype.name, example.outline)
        return self.first_valid(values.ladder(example, draw, "first-signed"), **more)

    def with_roles(self, given: Example) -> Example | str:
        """Knowing which arrays are numbers, and how wide they may be. Or why it will not do."""
        error = "it takes no tensor"
        has_floats = any(is_inexact(x.dtype.name) for x in given.arrays.values())
        may_promote = self.is_own_reference and (has_floats or self.takes_floats)
        for tested, widest, dtype in readings(given, may_promote=may_promote):
            kinds = {name: self.kind_of(name, given.arrays[name]) for name in tested}
            example = replace(given, tested=tested, kinds=kinds, widest=widest)
            if dtype:
                example = example.with_arrays({x: given.arrays[x].astype(dtype) for x in tested})
            elif not is_inexact(example.lead.dtype.name) and self.is_own_reference:
                example = replace(example, kinds={k: _pinned(x) for k, x in kinds.items()})
            trial = self.exact(example)
            if trial.varies == "random":
                return DRAWS
            if trial.varies:
                return "two calls on one input give different results"
            if not trial.error:
                return example if trial.outputs or trial.written else "it returns no tensor"
            error = (
                f"it {'crashes' if trial.has_crashed else 'raises'} on its example: {trial.error}"
            )
        return error

    def with_dtypes(self, example: Example, wished: Sequence[str]) -> Example:
        def takes(dtype: str) -> bool:
            draw = Draw(dtype, example.outline)
            candidates = [values.converted(example, dtype), *values.ladder(example, draw, "range")]
            trials = (self.trial(x, Spelling()) for x in candidates[:2] if x)
            return any(trial.has_crashed or not trial.error for trial in trials)

        return replace(example, dtypes=tuple(filter(takes, wished)))


def _pinned(kind: values.Kind) -> values.Kind:
    """Integers that cannot be floats may be indices, whatever their name."""
    return replace(kind, is_pinned=kind.low >= 0)


def readings(example: Example, *, may_promote: bool) -> Iterator[tuple[tuple[str, ...], int, str]]:
    """The tested arrays, their widest dtype's bits, and a dtype to give them. Best first."""
    arrays = example.arrays
    if inexact := [name for name, x in arrays.items() if is_inexact(x.dtype.name)]:
        inexact.sort(key=lambda name: arrays[name].dtype.kind != "c" and not example.line)
        is_real = may_promote and all(arrays[name].dtype.kind != "c" for name in inexact)
        dtype = "float64" * (is_real and not example.line)
        yield tuple(inexact), 64, dtype
        yield from [(tuple(inexact[:1]), 64, dtype)] * (len(inexact) > 1)
        yield tuple(inexact), 32, ""
    elif arrays:
        numbers = [name for name in arrays if not INDICES.fullmatch(name)] or list(arrays)[:1]
        alike = tuple(name for name in numbers if arrays[name].dtype == arrays[numbers[0]].dtype)
        is_number = arrays[alike[0]].dtype != bool and not INDICES.fullmatch(alike[0])
        for tested in dict.fromkeys([alike, alike[:1]]) if may_promote and is_number else ():
            yield from [(tested, 64, "float64")] * (not example.line)
        yield alike, 64, ""
        yield alike, 32, ""


def widened(example: Example) -> Example:
    return example.with_arrays({x: wide(example.arrays[x], example.widest) for x in example.tested})


def wide(x: Array, bits: int) -> Array:
    own = Dtype.of(x.dtype.name)
    if own.kind == "bool" or own.bits >= bits:
        return x
    name = {"float": f"float{bits}", "complex": f"complex{2 * bits}", "integer": f"int{bits}"}
    return to_double(x).astype(name[own.kind])
