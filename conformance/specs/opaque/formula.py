"""A spec from a formula in NumPy, SciPy or Paddle, and one input."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import (
    COMPLEXES,
    FLOATS,
    Case,
    Opaque,
    Spec,
    UsageError,
    is_inexact,
    unknown,
)
from opcheck.conformance.specs.opaque.builder import COARSER, roles_of, spec_of
from opcheck.conformance.specs.opaque.calling.example import Example, example_of
from opcheck.conformance.specs.opaque.calling.function import Function, Here
from opcheck.conformance.specs.opaque.calling.libraries import LIBRARIES, NumPy, library_of
from opcheck.conformance.specs.opaque.factory import CaseFactory
from opcheck.conformance.specs.opaque.finding import shapes as shaping
from opcheck.conformance.specs.opaque.finding.explorer import Explorer
from opcheck.conformance.specs.opaque.finding.plans import Plan, Planner
from opcheck.conformance.specs.opaque.finding.settings import parameters_of

Shapes = Mapping[str, tuple[int, ...]]
_MOST_ENTRIES = 2**24


def arrays_in(given: Any) -> Iterator[Any]:
    if isinstance(given, list | tuple | dict):
        for item in given.values() if isinstance(given, dict) else given:
            yield from arrays_in(item)
    elif library_of(given):
        yield given


def opaque_formula(
    formula: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    name: str,
    shapes: Iterable[Shapes] = (),
    fixed: Iterable[str] = (),
    ranges: Mapping[str, tuple[float, float] | Literal["example"]] | None = None,
    params: Mapping[str, Sequence[Any]] | None = None,
    differentiate: Iterable[str] | None = None,
    scratch: Iterable[str] = (),
) -> Spec:
    """The keywords are those of `from_formula`."""
    parameters, tensors = parameters_of(formula), list(arrays_in([args, kwargs]))
    if sum(int(np.prod(x.shape)) for x in tensors) > _MOST_ENTRIES:
        raise UsageError(
            f"the example of {name} has more than {_MOST_ENTRIES:,} entries, the limit"
        )
    library = library_of(tensors[0]) or LIBRARIES["numpy"]
    positional = [p.name for p in parameters if p.is_positional]
    try:
        given = example_of(args, kwargs, positional, _to_array, is_users=True)
    except (TypeError, ValueError) as error:
        raise UsageError(f"the example of {name} cannot be used: {error}") from None
    explorer, example = _running(formula, name, given, library)

    def names(wanted: Iterable[str]) -> list[str]:
        return _members(name, example, [wanted] if isinstance(wanted, str) else wanted)

    for key in (params or {}).keys() - {p.name for p in parameters} - example.params.keys():
        raise unknown(f"parameter of {name}:", key, [p.name for p in parameters])
    kinds = dict(example.kinds)
    for key, limits in (ranges or {}).items():
        for member in (member for member in names(key) if member in kinds):
            low, high = (kinds[member].low, kinds[member].high) if limits == "example" else limits
            kinds[member] = replace(kinds[member], low=low, high=high, is_pinned=True)
    own = example.lead.dtype.name
    dtypes = next(kind for kind in (FLOATS, COMPLEXES, (own,)) if own in kind)
    example = replace(example, kinds=kinds, dtypes=dtypes)

    planner = Planner(explorer, [example], parameters, True, params or {}, frozenset(names(fixed)))
    families = planner.families()
    families["named-shapes"] = [Plan(_at(explorer, example, name, one)) for one in shapes]
    numbers = [x for x in example.tested if is_inexact(example.arrays[x].dtype.name)]
    pairs = zip(example.arrays, tensors, strict=False)
    marked = [x for x, tensor in pairs if library.holds(tensor) and library.needs_gradient(tensor)]
    changed = {list(example.arrays)[i] for i in explorer.exact(example).written or ()}
    wanted = set(marked or numbers) - changed if differentiate is None else names(differentiate)
    weights = {x for plan in families["parameters"] for x in plan.example.tested} - {
        *example.arrays
    }
    roles = roles_of(families, {*wanted, *weights}, changed - set(names(scratch)))
    factory = CaseFactory(explorer, [replace(r, scratch=r.name in names(scratch)) for r in roles])
    return spec_of(
        factory,
        families,
        parameters,
        list(dict.fromkeys([own, *dtypes])),
        name=name,
        summary=(inspect.getdoc(formula) or "").partition("\n")[0],
        dtypes=dtypes,
        opaque=Opaque(),
        reference_needs="paddle" if explorer.function.takes == "paddle" else "scipy",
        at_shapes=partial(_asked, factory, example, name),
        defaults={
            "backends": () if library.name == "numpy" else (library.name,),
            "dtypes": (own,),
            "devices": ("cuda" if library.is_on_gpu(tensors[0]) else "cpu",),
            "modes": ("eager",),
        },
        notes=(f"{name} is run, and not traced. {COARSER}",),
    )


def _to_array(x: Any) -> Any:
    library = library_of(x)
    return None if library is None else library.to_array(x)


def _running(
    formula: Callable[..., Any], name: str, given: Example, library: NumPy
) -> tuple[Explorer, Example]:
    """NumPy's functions take a framework's tensors only now and then, so its arrays come first."""
    errors = {}
    for takes in dict.fromkeys(["numpy", "paddle" if library.name == "numpy" else library.name]):
        explorer = Explorer(Function(formula, takes), Here())
        if LIBRARIES[takes].is_imported:
            if isinstance(found := explorer.with_roles(given), Example):
                return explorer, found
            errors[takes] = found
    reasons = "; ".join(f"on {takes}'s arrays, {error}" for takes, error in errors.items())
    raise UsageError(f"{name} cannot be the reference for its example: {reasons}")


def _members(title: str, example: Example, wanted: Iterable[str]) -> list[str]:
    """The name of a list stands for all the arrays in it."""
    found = []
    for name in wanted:
        words = example.sources.get(name, name).translate(str.maketrans("[](),", "     ")).split()
        if not (members := [word for word in words if word in example.arrays]):
            raise unknown(f"argument of {title}:", name, example.arrays)
        found += members
    return found


def _at(explorer: Explorer, example: Example, title: str, wished: Shapes) -> Example:
    """The other arguments follow, as far as their lengths are tied to these."""
    axes = shaping.free_axes(explorer, example)
    for key, shape in wished.items():
        (name, *_), old = _members(title, example, [key]), example
        if len(shape) == example.arrays[name].ndim:
            for axis in axes:
                for length in (shape[a] for x, a in axis.places if x == name):
                    example = shaping.resized(example, axis.places, length)
        example = example.with_arrays({name: np.resize(old.arrays[name], shape)})
    if explorer.tried(example) is None:
        raise UsageError(f"{title} does not take the shapes {dict(wished)}")
    return example


def _asked(
    factory: CaseFactory, example: Example, title: str, wished: Shapes, draw: Draw
) -> Iterator[Case]:
    yield from filter(
        None, [factory.case(Plan(_at(factory.explorer, example, title, wished)), draw)]
    )
