"""The reference of one case: the function's own run in its widest dtype, and its differences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcheck.conformance.bounds.opaque.gradients import by_differences
from opcheck.conformance.bounds.opaque.results import Disturbed, Run, eps_of
from opcheck.conformance.bounds.wide import to_double
from opcheck.conformance.model import Argument, Case, Expected, Form, Reference, Undecided
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.opaque.calling.function import Function
from opcheck.conformance.specs.opaque.finding.explorer import wide


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How a case's reference is computed. Places count among the arrays that are present."""

    form: Form
    params: Mapping[str, Any]
    tested: tuple[int, ...]
    widest: int
    written: tuple[int, ...] = ()
    is_mirrored: bool = False
    """Whether a written array must hold the result, as after an in-place function."""
    seeded: tuple[bool, ...] = ()
    """For each output, whether it gets a cotangent."""

    def widened(self, case: Case) -> list[Array]:
        arrays = enumerate(case.present().arrays)
        return [wide(x, self.widest) if i in self.tested else x for i, x in arrays]


def _runner(function: Function, recipe: Recipe) -> Run:
    if not recipe.is_mirrored:
        return function.runner(recipe.form, recipe.params, recipe.written)
    run = function.runner(recipe.form, recipe.params, ())

    def mirrored(arrays: Sequence[Array]) -> Sequence[Array] | None:
        results = run(arrays)
        return results and [*results, *[results[0]] * len(recipe.written)]

    return mirrored


def _call_of(function: Function, case: Case) -> Disturbed:
    recipe: Recipe = case.made_from
    own, run, arrays = case.present().arrays, _runner(function, recipe), recipe.widened(case)
    eps = eps_of(*(own[i].dtype.name for i in recipe.tested))
    call = Disturbed(run, arrays, recipe.tested, eps)
    if own[recipe.tested[0]].dtype.kind in "iu" and (floats := _as_floats(call, case)):
        call = floats
    if [y.shape for y in call.results] != [y.shape for y in case.outputs]:
        raise Undecided("the reference gives other shapes from call to call")
    return call


def _as_floats(call: Disturbed, case: Case) -> Disturbed | None:
    """Integers are held to float64 as well, wherever no division or fraction has to be cut off."""
    if any(isinstance(x, float) and not x.is_integer() for x in case.params.values()):
        return None
    arrays = [to_double(x) if i in call.places else x for i, x in enumerate(call.arrays)]
    results = call.run(arrays)
    if results is None or [y.shape for y in results] != [y.shape for y in case.outputs]:
        return None
    for y, output in zip(results, case.outputs, strict=True):
        is_whole = np.all(y == np.round(y)) and np.all(abs(y) < 2**53) if y.dtype != bool else True
        if np.dtype(output.dtype).kind in "iu" and not is_whole:
            return None
    return Disturbed(lambda _: results, call.arrays, call.places, call.eps)


def exact_results(function: Function, roles: Sequence[Argument], case: Case) -> Reference:
    recipe: Recipe = case.made_from
    present = [role.name for role, x in zip(roles, case.arrays, strict=True) if x is not None]
    count = len(case.outputs) - len(recipe.written)
    names = ["output"] if count == 1 else [f"output {i}" for i in range(count)]
    named = list(zip([*names, *(present[i] for i in recipe.written)], case.outputs, strict=True))
    if all(0 in y.shape for y in case.outputs):
        return [Expected.within(name, np.zeros(y.shape), 0.0) for name, y in named]
    call = _call_of(function, case)
    return [call.expected(i, name, y.dtype) for i, (name, y) in enumerate(named)]


def exact_gradients(
    function: Function, roles: Sequence[Argument], case: Case, cotangents: tuple[Any, ...]
) -> Reference:
    present = [(role, x) for role, x in zip(roles, case.arrays, strict=True) if x is not None]
    wanted = [(i, r.name, x.dtype.name) for i, (r, x) in enumerate(present) if r.has_gradient]
    if not any(c is not None and c.size for c in cotangents):
        zeros = (np.zeros(present[i][1].shape) for i, *_ in wanted)
        named = zip(wanted, zeros, strict=True)
        return [Expected.within(f"gradient of {name}", x, 0.0) for (_, name, _), x in named]
    return by_differences(_call_of(function, case), cotangents, wanted)
