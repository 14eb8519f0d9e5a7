"""From a spec to its cases: their ids, their traits, and which of them run in static mode."""

import sys
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from opcheck.conformance.axes import COMPLEXES, LEVELS, Level
from opcheck.conformance.draw import Draw
from opcheck.conformance.dtypes import has_subnormal, is_inexact
from opcheck.conformance.errors import UsageError, summarize, unknown
from opcheck.conformance.sparse import Sparse, stored_arrays
from opcheck.conformance.spec import Case, Family, Output, Spec, family_name

_DEEP_ROUNDS = 3  # Level "deep" draws every family this many times.


@dataclass(frozen=True, kw_only=True)
class Planned:
    """A case with its place in the spec."""

    dtype: str
    family: str
    index: str
    seed: int
    case: Case
    valid: bool
    traits: tuple[str, ...]
    static: bool = True

    @property
    def size(self) -> int:
        return sum(int(value.size) for value in self.case.arrays)

    def checks(self, spec: Spec) -> tuple[str, ...]:
        if not self.valid:
            return ("invalid",)
        differentiable = spec.gradient is not None and self.case.grad and is_inexact(self.dtype)
        return ("forward", "grad") if differentiable else ("forward",)


def spec_error(spec: Spec, doing: str, error: Exception) -> UsageError:
    """A spec's own code raised: that is the spec's fault, and never the subject's."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{frame.filename}, line {frame.lineno}"
    return UsageError(f"the spec of {spec.name} failed {doing}: {summarize(error)} ({where})")


def traits_of(spec: Spec, case: Case, dtype: str, *, valid: bool) -> tuple[str, ...]:
    case = spec.filled(case)
    traits = ["complex"] if dtype in COMPLEXES else []
    traits += [f"{name}={value!r}" for name, value in case.params.items()]
    traits += case.traits
    if valid and spec.traits is not None:
        traits += spec.traits(case)
    traits += [layout for layout in case.layouts() if layout != "contiguous"]
    for value in case.arrays:
        if isinstance(value, Sparse):
            traits += [value.format.upper(), f"{value.indices.dtype.name} indices"]
        if 0 in value.shape:
            traits.append("empty")
        if has_subnormal(stored_arrays(value)[0]):
            traits.append("subnormal")
    rank = max((value.ndim for value in case.arrays), default=0)
    traits.append(f"rank {rank}" if rank <= 3 else "rank 4 to 9" if rank <= 9 else "rank above 9")
    return tuple(dict.fromkeys(traits))


def _draw_family(
    spec: Spec, family: Family, dtype: str, seed: int, level: Level, round_: int
) -> Iterator[Planned]:
    name, valid = family_name(family), family in spec.families
    try:
        cases = family(Draw(dtype, f"{spec.name}/{dtype}/{name}/{seed}/{round_}"))
        for number, case in enumerate(cases):
            if case.level == "deep" and level != "deep":
                return  # They come last, and may be slow even to draw.
            if LEVELS.index(case.level) > LEVELS.index(level):
                continue
            if len(case.arrays) != len(spec.arguments):
                raise ValueError(f"a case has {len(case.arrays)} arrays for {spec.signature}")
            # Arithmetic on rank 0 gives NumPy scalars, which are not arrays.
            arrays = tuple(x if isinstance(x, Sparse) else np.asarray(x) for x in case.arrays)
            case = replace(case, arrays=arrays)
            yield Planned(
                dtype=dtype,
                family=name,
                index=f"{number}.{round_}" if round_ else str(number),
                seed=seed,
                case=case,
                valid=valid,
                traits=traits_of(spec, case, dtype, valid=valid),
            )
    except Exception as error:
        raise spec_error(spec, f"to draw its {dtype} family '{name}'", error) from error


def plan(spec: Spec, dtypes: Sequence[str], seed: int, level: Level) -> list[Planned]:
    """The cases of a run. They are the same for every backend."""

    def draw(dtype: str, families: Sequence[Family], round_: int) -> list[Planned]:
        return [p for f in families for p in _draw_family(spec, f, dtype, seed, level, round_)]

    first = [draw(dtype, (*spec.families, *spec.invalid), 0) for dtype in dtypes]
    if level != "deep":
        return _sample_static(spec, [planned for cases in first for planned in cases])
    cases = []
    for dtype, drawn in zip(dtypes, first, strict=True):
        cases += _sample_static(spec, drawn)
        for round_ in range(1, _DEEP_ROUNDS):
            cases += [replace(p, static=False) for p in draw(dtype, spec.families, round_)]
    return cases


def _sample_static(spec: Spec, cases: Sequence[Planned]) -> list[Planned]:
    """Capturing a graph costs a thousand eager calls, so static mode takes few graphs.

    Under each check they show every dtype with every combination of flags, and every family and
    trait in some dtype. Each case that fits one of these graphs then runs too.
    """
    graphs: dict[tuple[object, ...], set[object]] = {}
    sizes, keys = {}, []
    for planned in cases:
        case = planned.case
        forms = [(x.shape, x.size, x.dtype, getattr(x, "format", "")) for x in case.arrays]
        key = (planned.dtype, planned.valid, repr(case.params), case.layouts(), *forms)
        flags = [v for v in spec.filled(case).params.values() if isinstance(v, bool | str)]
        marks = [(planned.dtype, *flags), ("family", planned.family), *planned.traits]
        shown = product(planned.checks(spec), marks if planned.valid else [planned.dtype])
        graphs.setdefault(key, set()).update(shown)
        # Empty arrays would be the cheapest choice, and show the least.
        sizes[key] = planned.size if "empty" not in planned.traits else sys.maxsize
        keys.append(key)
    chosen = {key for key, planned in zip(keys, cases, strict=True) if planned.case.static}
    missing = set().union(*graphs.values()).difference(*(graphs[key] for key in chosen))
    while missing:
        graphs = {key: shown for key, shown in graphs.items() if not shown.isdisjoint(missing)}
        best = max(graphs, key=lambda k: (len(graphs[k] & missing), len(graphs[k]), -sizes[k]))
        chosen.add(best)
        missing -= graphs[best]
    return [replace(p, static=key in chosen) for key, p in zip(keys, cases, strict=True)]


def takes_sparse(spec: Spec) -> bool:
    """Whether its first case has a sparse argument."""
    cases = (p for f in spec.families for p in _draw_family(spec, f, spec.dtypes[0], 0, "deep", 0))
    first = next(cases, None)
    return first is not None and any(isinstance(x, Sparse) for x in first.case.arrays)


def find(spec: Spec, dtype: str, family: str, index: str, seed: int) -> Planned:
    """Rebuild one case from the parts of its id."""
    families = {family_name(f): f for f in (*spec.families, *spec.invalid)}
    if family not in families:
        raise unknown(f"family of {spec.name}", family, families)
    _, _, round_ = index.partition(".")
    drawn = _draw_family(
        spec, families[family], dtype, seed, "deep", int(round_) if round_.isdecimal() else 0
    )
    for planned in drawn:
        if planned.index == index:
            return planned
    raise UsageError(f"the {dtype} family '{family}' of {spec.name} has no case {index}")


def weights_for(spec: Spec, planned: Planned, outputs: Sequence[Output]) -> tuple[Any, ...]:
    """The random weights of the loss in a grad check."""
    key = f"{spec.name}/{planned.dtype}/{planned.family}/{planned.index}/{planned.seed}/weights"
    if spec.gradient is not None and spec.gradient.weights is not None:
        return tuple(spec.gradient.weights(spec.filled(planned.case), Draw(planned.dtype, key)))

    def weights(draw: Draw, shape: tuple[int, ...]) -> Any:
        # Away from zero, so that no entry of the derivative goes unseen.
        parts = draw.uniform((2, *shape), -0.5, 0.5)
        return draw.cast(*(parts + np.copysign(0.5, parts)))

    return tuple(weights(Draw(o.dtype, f"{key}/{i}"), o.shape) for i, o in enumerate(outputs))
