"""The classes of a unit test: one for each dtype, and one with an empty input."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from opcheck.conformance.authoring.functions import rounded
from opcheck.conformance.authoring.unit_tests.references import Reference
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import COMPLEXES, DTYPES, FLOAT8S, FLOATS, Dtype, is_inexact
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.opaque.api.builder import Api
from opcheck.conformance.specs.opaque.calling.example import Example
from opcheck.conformance.specs.opaque.calling.function import Crashed
from opcheck.conformance.specs.opaque.finding import shapes, values

TESTABLE = tuple(
    dict.fromkeys(x for x in ("float32", "float64", *DTYPES) if x not in FLOAT8S)
)  # fmt: skip
_COMMON = ("float32", "float64", "float16", *COMPLEXES, "int32", "int64")
_NO_BACKWARD = re.compile(r"doesn't have any grad")


@dataclass(frozen=True, eq=False, kw_only=True)
class Variant:
    dtype: str
    arrays: Mapping[str, Array]
    """Shared by the dtypes of one kind."""
    differentiated: tuple[str, ...]
    needs_gpu: bool = False
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)

    @property
    def suffix(self) -> str:
        return "ZeroSize" if self.shapes else self.dtype.capitalize()


def likely_dtypes(api: Api | None, example: Example) -> tuple[list[str], list[str]]:
    """Those that it should take; and those to try as well, if its docstring names none."""
    leads = {key for key, text in example.sources.items() if example.tested[0] in text}
    parameters = api.description.parameters if api else ()
    # A reference may have its own names for the arguments that go by position.
    leads |= {
        p.name for p, key in zip(parameters, example.positional, strict=False) if key in leads
    }
    about = " ".join(p.about for p in parameters if p.name in leads)
    documented = {dtype for dtype in TESTABLE if re.search(rf"\b{dtype}\b", about)}
    own = example.lead.dtype.name
    usual = ("float32", "float64") if own in FLOATS else COMPLEXES if own in COMPLEXES else ()
    likely = [x for x in TESTABLE if x in {own, *usual, *documented}]
    return likely, [x for x in _COMMON if x not in likely] if api and not documented else []


def of_dtypes(reference: Reference, api: Api | None, dtypes: Sequence[str]) -> Iterator[Variant]:
    """None for a dtype on whose kind of numbers the reference has no value."""
    example = reference.example
    arrays: dict[str, Mapping[str, Array] | None] = {_kind(example.lead.dtype.name): example.arrays}
    differentiated = _differentiated(reference, api)
    for dtype in dtypes:
        if _kind(dtype) not in arrays:
            arrays[_kind(dtype)] = _drawn(reference, dtype)
        if found := arrays[_kind(dtype)]:
            yield Variant(
                dtype=dtype,
                arrays=found,
                differentiated=differentiated if is_inexact(dtype) else (),
                # As in Paddle's own tests: on a CPU, its static graphs in bfloat16 can crash.
                needs_gpu=dtype == "bfloat16",
            )


def _kind(dtype: str) -> str:
    return "unsigned" if dtype.startswith("uint") else Dtype.of(dtype).kind


def _drawn(reference: Reference, dtype: str) -> Mapping[str, Array] | None:
    example, explorer = reference.example, reference.explorer
    widest = {"float": "float64", "complex": "complex128"}.get(_kind(dtype), dtype)
    alike = example.with_arrays({x: example.arrays[x].real.astype(float) for x in example.tested})
    # Whole numbers of both signs may hit a pole, where positive ones do not.
    draws = (Draw(x, example.outline) for x in (widest, *["uint8"] * (_kind(dtype) == "integer")))
    found = explorer.first_valid(x for draw in draws for x in values.ladder(alike, draw))
    return rounded(explorer, found[0]).arrays if found else None


def _differentiated(reference: Reference, api: Api | None) -> tuple[str, ...]:
    """All of its numbers, but for those to which the installed function gives no gradient."""
    example = reference.example
    numbers = tuple(x for x in example.tested if is_inexact(example.arrays[x].dtype.name))
    if not any(is_inexact(y.dtype) for y in reference.explorer.exact(example).outputs):
        return ()
    if api is None or not numbers:
        return numbers
    names = list(example.arrays)
    arrays, places = list(example.arrays.values()), list(map(names.index, numbers))
    try:
        found = api.place.call(
            api.explorer.function.gradients, example.form(), arrays, example.params, places
        )
    except Crashed:
        return numbers
    if isinstance(found, str):  # The test will show what is wrong.
        return () if _NO_BACKWARD.search(found) else numbers
    return tuple(names[place] for place in found)


def with_empty_input(reference: Reference, usual: Variant) -> Variant | None:
    """An empty batch if it has one; or else any empty axis on which the reference is finite."""
    explorer, example = reference.explorer, reference.example.with_arrays(usual.arrays)
    axes = sorted(shapes.free_axes(explorer, example), key=lambda axis: axis.carried is None)
    for axis in (axis for axis in axes if shapes.may_be(example, axis, 0)):
        # A batch that is as long as the channels looks tied to them.
        firsts = tuple(place for place in axis.places if place[1] == 0)
        for places in filter(None, dict.fromkeys([firsts, axis.places])):
            empty = shapes.resized(example, places, 0)
            if not ((trial := explorer.exact(empty)).error or trial.lost):
                emptied = {name: x.shape for name, x in empty.arrays.items() if not x.size}
                return replace(usual, shapes=emptied)
    return None
