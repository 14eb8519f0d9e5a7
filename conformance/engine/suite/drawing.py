"""Draws the cases of a family, within the limits, and holds them to their arguments' roles."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.indices import length_of
from opcheck.conformance.cases.traits import traits_of
from opcheck.conformance.engine.request import SPEC_TIMEOUT
from opcheck.conformance.engine.suite.ordinary import is_ordinary
from opcheck.conformance.engine.suite.planned import PlannedCase
from opcheck.conformance.files.limits import MOST_BYTES_IN_A_FAMILY, MOST_CASES_IN_A_FAMILY
from opcheck.conformance.model import (
    LEVELS,
    Argument,
    Case,
    Family,
    Level,
    Spec,
    UsageError,
    family_name,
    spec_error,
    unknown,
)
from opcheck.conformance.model.arrays.sparse import Sparse, stored_arrays
from opcheck.conformance.model.deadline import each_within

_LARGEST_PROBED = 2**12


def _require_roles(spec: Spec, case: Case, *, valid: bool) -> None:
    if len(case.arrays) != len(spec.arguments):
        raise ValueError(f"a case has {len(case.arrays)} arrays for {spec.signature}")
    for role, x in zip(spec.roles, case.arrays, strict=True) if valid else ():
        if x is None and not role.optional:
            raise ValueError(f"a case lacks {role.name}, which is not optional")
        if x is not None and not role.takes(x.dtype.name):
            raise ValueError(f"{role.name} has dtype {x.dtype}, and its role is '{role.dtype}'")
        if x is not None and role.into and not case.may_raise:
            _require_in_range(spec, case, role, x)


def _require_in_range(spec: Spec, case: Case, role: Argument, indices: Any) -> None:
    """Below zero they count from the end, or stand for no entry."""
    length = length_of(spec, case, role)
    if length is not None and indices.size and indices.max() >= length:
        raise ValueError(f"{role.name} holds {indices.max()}, and points into a length of {length}")


def draw_family(
    spec: Spec,
    family: Family,
    dtype: str,
    seed: int,
    level: Level,
    round_: int,
    timeout: float,
    dropped: list[Level] | None = None,
) -> Iterator[PlannedCase]:
    """`dropped` gets the level of each case that the family gives up."""
    what = f"drawing a case of the {dtype} family '{family_name(family)}' of {spec.name}"
    held = 0
    draw = Draw(dtype, f"{spec.name}/{dtype}/{family_name(family)}/{seed}/{round_}")
    for planned in each_within(timeout, what, _drawn(spec, family, draw, seed, level, round_)):
        if planned.case.level != "deep":
            values = planned.case.present().arrays
            held += sum(array.nbytes for value in values for array in stored_arrays(value))
        if held > MOST_BYTES_IN_A_FAMILY:
            limit = f"{MOST_BYTES_IN_A_FAMILY >> 30} GiB below level deep, the limit"
            raise UsageError(f"the family '{planned.family}' of {spec.name} has more than {limit}")
        yield planned
    if dropped is not None:
        dropped += (x for x in draw.dropped.values() if LEVELS.index(x) <= LEVELS.index(level))


def _drawn(
    spec: Spec, family: Family, draw: Draw, seed: int, level: Level, round_: int
) -> Iterator[PlannedCase]:
    name, valid, dtype = family_name(family), family in spec.families, draw.dtype
    has_probed = False
    try:
        for number, case in enumerate(family(draw)):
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
            ordinary = valid and is_ordinary(spec, name, case, dtype)
            is_probed = ordinary and not has_probed and case.size <= _LARGEST_PROBED
            has_probed |= is_probed
            yield PlannedCase(
                dtype=dtype,
                family=name,
                index=f"{number}.{round_}" if round_ else str(number),
                seed=seed,
                case=case,
                roles=spec.roles,
                valid=valid,
                traits=traits_of(spec, case, dtype, valid=valid),
                poison="large" if is_large else "nan",
                key=(dtype, name, round_, number),
                order=(round_, (*spec.families, *spec.invalid).index(family), number),
                is_ordinary=ordinary,
                is_probed=is_probed,
            )
    except UsageError:
        raise
    except Exception as error:
        raise spec_error(spec.name, f"to draw its {dtype} family '{name}'", error) from error


def first_case(spec: Spec, dtype: str, timeout: float = SPEC_TIMEOUT) -> PlannedCase | None:
    """Of a formula, its example."""
    cases = (p for f in spec.families for p in draw_family(spec, f, dtype, 0, "deep", 0, timeout))
    return next(cases, None)


def find_drawn(spec: Spec, dtype: str, family: str, index: str, seed: int) -> PlannedCase:
    """Rebuild one case from the parts of its id."""
    families = {family_name(f): f for f in (*spec.families, *spec.invalid)}
    if family not in families:
        raise unknown(f"family of {spec.name}", family, families)
    _, _, round_ = index.partition(".")
    drawn = draw_family(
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
