"""From a spec to its cases: their ids, their traits, and which of them run in static mode."""

import math
import sys
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, product
from typing import Any

import numpy as np

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.engine.request import SPEC_TIMEOUT
from opcheck.conformance.files.limits import MOST_BYTES_IN_A_FAMILY, MOST_CASES_IN_A_FAMILY
from opcheck.conformance.model import (
    COMPLEXES,
    LEVELS,
    USUAL_CHECKS,
    Case,
    Contract,
    Family,
    Level,
    Output,
    Spec,
    Usage,
    UsageError,
    family_name,
    is_inexact,
    summarize,
    unknown,
)
from opcheck.conformance.model.arrays.entries import has_subnormal
from opcheck.conformance.model.arrays.layouts import constant_along
from opcheck.conformance.model.arrays.sparse import Sparse, stored_arrays
from opcheck.conformance.workers.deadline import each_within

_DEEP_ROUNDS = 3  # Level "deep" draws every family this many times.
_LARGEST_SECOND = 2**12  # Entries of a case whose second derivatives are judged.


@dataclass(frozen=True, kw_only=True)
class PlannedCase:
    """A case with its place in the spec."""

    dtype: str
    family: str
    index: str
    seed: int
    case: Case
    valid: bool
    traits: tuple[str, ...]
    static: bool = True
    usage: Usage = field(default_factory=Usage)
    origin: "PlannedCase | None" = None
    """For a variation: the case that it was made from."""
    only_checks: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    """Those of the spec's arguments."""

    @property
    def tiled_arrays(self) -> list[Any]:
        named = zip(self.names, self.case.arrays, strict=False)
        return [x for n, x in named if self.usage.steps == "tiled" and n in self.usage.arguments]

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        """Of the arrays that are present, as the kernel gets them."""
        tiled = {id(x) for x in self.tiled_arrays}
        return tuple(
            tuple(map(int, (self.usage.length, *x.shape[1:]) if id(x) in tiled else x.shape))
            for x in self.case.arrays
            if x is not None
        )

    @property
    def size(self) -> int:
        if self.usage.steps == "tiled":
            return sum(map(math.prod, self.shapes))
        return sum(int(value.size) for value in self.case.arrays if value is not None)

    def checks(self, spec: Spec) -> tuple[str, ...]:
        if not self.valid:
            return ("invalid",)
        if self.only_checks:
            return self.only_checks
        differentiable = spec.gradient is not None and self.case.grad and is_inexact(self.dtype)
        if not differentiable:
            return ("forward",)
        is_dense = not any(isinstance(x, Sparse) for x in self.case.arrays)
        has_second = is_dense and "empty" not in self.traits and self.size <= _LARGEST_SECOND
        return ("forward", "grad", "grad2") if has_second else ("forward", "grad")


def spec_error(spec: Spec, doing: str, error: Exception) -> UsageError:
    """A spec's own code raised: that is the spec's fault, and never the subject's."""
    if isinstance(error, UsageError):
        return UsageError(f"the spec of {spec.name} failed {doing}: {error}")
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
    traits += [
        f"no {role.name}" for role, x in zip(spec.roles, case.arrays, strict=True) if x is None
    ]
    case = case.present()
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


def with_case(spec: Spec, planned: PlannedCase, case: Case) -> PlannedCase:
    traits = traits_of(spec, case, planned.dtype, valid=planned.valid)
    return replace(planned, case=case, traits=(*traits, *planned.usage.traits))


def _require_roles(spec: Spec, case: Case, *, valid: bool) -> None:
    if len(case.arrays) != len(spec.arguments):
        raise ValueError(f"a case has {len(case.arrays)} arrays for {spec.signature}")
    for role, x in zip(spec.roles, case.arrays, strict=True) if valid else ():
        if x is None and not role.optional:
            raise ValueError(f"a case lacks {role.name}, which is not optional")
        if x is not None and not role.takes(x.dtype.name):
            raise ValueError(f"{role.name} has dtype {x.dtype}, and its role is '{role.dtype}'")


def _draw_family(
    spec: Spec, family: Family, dtype: str, seed: int, level: Level, round_: int, timeout: float
) -> Iterator[PlannedCase]:
    what = f"drawing a case of the {dtype} family '{family_name(family)}' of {spec.name}"
    held = 0
    for planned in each_within(timeout, what, _drawn(spec, family, dtype, seed, level, round_)):
        if planned.case.level != "deep":
            values = planned.case.present().arrays
            held += sum(array.nbytes for value in values for array in stored_arrays(value))
        if held > MOST_BYTES_IN_A_FAMILY:
            limit = f"{MOST_BYTES_IN_A_FAMILY >> 30} GiB below level deep, the limit"
            raise UsageError(f"the family '{planned.family}' of {spec.name} has more than {limit}")
        yield planned


def _drawn(
    spec: Spec, family: Family, dtype: str, seed: int, level: Level, round_: int
) -> Iterator[PlannedCase]:
    name, valid = family_name(family), family in spec.families
    try:
        cases = family(Draw(dtype, f"{spec.name}/{dtype}/{name}/{seed}/{round_}"))
        for number, case in enumerate(cases):
            if number == MOST_CASES_IN_A_FAMILY:
                raise UsageError(f"it has more than {number:,} cases, the limit")
            if case.level == "deep" and level != "deep":
                return  # They come last, and may be slow even to draw.
            if LEVELS.index(case.level) > LEVELS.index(level):
                continue
            # Arithmetic on rank 0 gives NumPy scalars, which are not arrays.
            arrays = tuple(
                x if isinstance(x, Sparse | None) else np.asarray(x) for x in case.arrays
            )
            case = replace(case, arrays=arrays)
            _require_roles(spec, case, valid=valid)
            # A maximum ignores a NaN that it reads, and a product with zero ignores a number.
            is_large = number % 2 and set(case.layouts()) <= {"contiguous"}
            yield PlannedCase(
                dtype=dtype,
                family=name,
                index=f"{number}.{round_}" if round_ else str(number),
                seed=seed,
                case=case,
                valid=valid,
                traits=traits_of(spec, case, dtype, valid=valid),
                usage=Usage(poison="large" if is_large else "nan"),
                names=tuple(role.name for role in spec.roles),
            )
    except UsageError:
        raise
    except Exception as error:
        raise spec_error(spec, f"to draw its {dtype} family '{name}'", error) from error


def plan_cases(
    spec: Spec, dtypes: Sequence[str], seed: int, level: Level, timeout: float = SPEC_TIMEOUT
) -> list[PlannedCase]:
    """The cases of a run. They are the same for every backend. `timeout` is for drawing one."""

    def draw(dtype: str, families: Sequence[Family], round_: int) -> list[PlannedCase]:
        return [
            p for f in families for p in _draw_family(spec, f, dtype, seed, level, round_, timeout)
        ]

    first = [draw(dtype, (*spec.families, *spec.invalid), 0) for dtype in dtypes]
    if level != "deep":
        return _sample_static(spec, [planned for cases in first for planned in cases])
    cases = []
    for dtype, drawn in zip(dtypes, first, strict=True):
        cases += _sample_static(spec, drawn)
        for round_ in range(1, _DEEP_ROUNDS):
            cases += [replace(p, static=False) for p in draw(dtype, spec.families, round_)]
    return cases


def _sample_static(spec: Spec, cases: Sequence[PlannedCase]) -> list[PlannedCase]:
    """Capturing a graph costs a thousand eager calls, so static mode takes few graphs.

    Under each check they show every dtype with every combination of flags, every pair of dtype,
    flag, rank class and squareness, and every family and trait in some dtype. Each case that fits
    one of these graphs then runs too.
    """
    graphs: dict[tuple[object, ...], set[object]] = {}
    sizes: dict[tuple[object, ...], int] = {}
    keys: list[tuple[object, ...]] = []
    for planned in cases:
        case = planned.case
        forms = [
            x is None or (x.shape, x.size, x.dtype, getattr(x, "format", "")) for x in case.arrays
        ]
        key = (planned.dtype, planned.valid, repr(case.params), case.layouts(), *forms)
        flags = [v for v in spec.filled(case).params.values() if isinstance(v, bool | str)]
        marks: list[object] = [(planned.dtype, *flags), ("family", planned.family), *planned.traits]
        marks += combinations([planned.dtype, *enumerate(flags), *_form_of(case)], 2)
        checks = (check for check in planned.checks(spec) if check in USUAL_CHECKS)
        shown = product(checks, marks if planned.valid else [planned.dtype])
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


def _form_of(case: Case) -> list[str]:
    """The rank class of its first array, and for matrices whether they are square."""
    shape: Sequence[int] = next((x.shape for x in case.arrays if x is not None), ())
    if len(shape) < 2 or 0 in shape:
        return []
    rank = {2: "matrix", 3: "batch"}.get(len(shape), "batches")
    return [rank, "square" if shape[-1] == shape[-2] else "oblong"]


def first_case(spec: Spec, dtype: str, timeout: float = SPEC_TIMEOUT) -> PlannedCase | None:
    """Of a formula, its example."""
    cases = (p for f in spec.families for p in _draw_family(spec, f, dtype, 0, "deep", 0, timeout))
    return next(cases, None)


def takes_sparse(spec: Spec, timeout: float = SPEC_TIMEOUT) -> bool:
    """Whether a role says so, or its first case has a sparse argument."""
    if any(role.sparse for role in spec.roles):
        return True
    first = first_case(spec, spec.dtypes[0], timeout)
    return first is not None and any(isinstance(x, Sparse) for x in first.case.arrays)


def find(spec: Spec, dtype: str, family: str, index: str, seed: int) -> PlannedCase:
    """Rebuild one case from the parts of its id."""
    families = {family_name(f): f for f in (*spec.families, *spec.invalid)}
    if family not in families:
        raise unknown(f"family of {spec.name}", family, families)
    _, _, round_ = index.partition(".")
    drawn = _draw_family(
        spec,
        families[family],
        dtype,
        seed,
        "deep",
        int(round_) if round_.isdecimal() and len(round_) < 9 else 0,
        SPEC_TIMEOUT,
    )
    for planned in drawn:
        if planned.index == index:
            return planned
    raise UsageError(f"the {dtype} family '{family}' of {spec.name} has no case {index}")


def weights_for(
    spec: Spec, planned: PlannedCase, outputs: Sequence[Output], second: bool = False
) -> tuple[Any, ...]:
    """The random weights of the loss in a grad check. For `second`, the directions follow."""
    if second:
        return _second_weights(spec, planned, outputs)
    weights, axes = _weights(spec, planned, outputs), planned.usage.constant_axes
    return (
        weights
        if axes == ()
        else tuple(w if w is None else constant_along(w, axes) for w in weights)
    )


def _key(spec: Spec, planned: PlannedCase, purpose: str) -> str:
    own = planned.origin or planned
    return f"{spec.name}/{own.dtype}/{own.family}/{own.index}/{own.seed}/{purpose}"


def _second_weights(spec: Spec, planned: PlannedCase, outputs: Sequence[Output]) -> tuple[Any, ...]:
    key = _key(spec, planned, "directions")
    if spec.gradient is not None and (draw_all := spec.gradient.second_weights):
        return tuple(draw_all(spec.filled(planned.case), Draw(planned.dtype, key)))
    named = zip(spec.roles, planned.case.arrays, strict=True)
    forms = [Output(x.shape, x.dtype.name) for r, x in named if r.has_gradient and x is not None]
    return (*_weights(spec, planned, outputs), *_away_from_zero(key, forms))


def _weights(spec: Spec, planned: PlannedCase, outputs: Sequence[Output]) -> tuple[Any, ...]:
    key = _key(spec, planned, "weights")
    if spec.gradient is not None and spec.gradient.weights is not None:
        return tuple(spec.gradient.weights(spec.filled(planned.case), Draw(planned.dtype, key)))
    return _away_from_zero(key, outputs)


def _away_from_zero(key: str, outputs: Sequence[Output]) -> tuple[Any, ...]:
    def weights(draw: Draw, shape: tuple[int, ...]) -> Any:
        if not is_inexact(draw.dtype):
            return None
        # Away from zero, so that no entry of the derivative goes unseen.
        parts = draw.uniform((2, *shape), -0.5, 0.5)
        return draw.cast(*(parts + np.copysign(0.5, parts)))

    return tuple(weights(Draw(o.dtype, f"{key}/{i}"), o.shape) for i, o in enumerate(outputs))


def is_assumed_away(planned: PlannedCase, contract: Contract) -> bool:
    """Whether the kernel has said that it is never given such an input."""
    case = planned.case.present()
    layouts = {*case.layouts(), planned.usage.cotangent, planned.usage.out}
    if "contiguous" in contract.assume and layouts - {"contiguous", "offset"}:
        return True
    numbers = (stored_arrays(value)[0] for value in case.arrays)
    return "finite" in contract.assume and not all(np.isfinite(x).all() for x in numbers)
