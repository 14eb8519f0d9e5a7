"""The values to try for a formula's plain parameters."""

import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from opcheck.conformance.specs.formula.inferred.probes import Probe
from opcheck.conformance.specs.formula.watching import Record, watch

_SIZE = re.compile(r"^(n|m|num|d|dim)(_|$)|size|_dim|_len|stride|ignore|pad(ding)?_i|seed")
_WHOLE = re.compile(r"(group|window|block|chunk)_size$")
_REAL = re.compile(r"^(sm|softmax)_scale$|(soft_?|logits?_)cap$")


def numbers_for_none(function: Any) -> dict[str, type]:
    """The parameters in which None stands for a number, and not for a tensor or a mode."""
    found: dict[str, type] = {}
    with suppress(TypeError, ValueError):
        for name, one in inspect.signature(
            getattr(function, "forward", function)
        ).parameters.items():
            words = set(re.findall(r"\w+", str(one.annotation))) - {
                "typing",
                "Optional",
                "None",
                "class",
            }
            is_bare = one.annotation is one.empty
            if words == {"float"} or (is_bare and _REAL.search(name)):
                found[name] = float
            elif (is_bare or words == {"int"}) and _WHOLE.search(name):
                found[name] = int
    return found


def usual_values(name: str, value: Any) -> list[Any]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, float):
        return [value * (100 if abs(value) < 1e-3 else 0.5) if value else 0.25]
    if isinstance(value, int) and name in ("dim", "axis"):
        return [0 if value else -1]
    reductions = ("mean", "sum", "none") if name == "reduction" else ()
    return [other for other in reductions if other != value]


def more_values(probe: Probe, name: str, value: Any, defaults: Mapping[str, Any]) -> Iterator[Any]:
    """The default, where the example gives another; a large eps; an integer's neighbours."""
    default, factory = defaults.get(name, value), probe.factory
    if name in factory.dimensions.integers.followers:
        return
    if value is None and (kind := numbers_for_none(factory.formula.function).get(name)):
        yield from [0.375, 3.0] if kind is float else islice(_in_place_of_none(probe, name), 2)
    is_whole = type(value) is int and name not in ("dim", "axis")
    if is_whole and _describes_an_array(probe, name, value):
        return
    # Not None, for which a kernel may have a word of its own.
    is_plain = all(isinstance(x, int | float | str) for x in (default, value))
    if is_plain and default != value and default not in usual_values(name, value):
        yield default
    if isinstance(value, float) and 0 < value < 1e-3 and "eps" in name:
        yield 0.125  # Its place in the formula then shows, whichever argument it stands beside.
    if is_whole and value >= 0:
        yield from (other for other in _counts(probe, name, value) if other != default)


def _describes_an_array(probe: Probe, name: str, value: int) -> bool:
    """As `num_experts` does. A formula may take other values, with which no kernel is called."""
    dimensions = probe.factory.dimensions
    lengths = {n for shape in dimensions.example_shapes for n in shape}
    structures = dimensions.integers.structures.values()
    limits = {dimensions.example_shapes[i][a] for one in structures for i, a in one.limit.axes}
    limits |= {one.limit.at(dimensions.example_shapes) for one in structures}
    limits |= {size for one in dimensions.all for *_, size in one.blocks}
    is_label = "ignore" in name or "pad" in name
    return is_label or value in limits or (value in lengths and bool(_SIZE.search(name.lower())))


def _at(probe: Probe, name: str, value: Any, usual: Record | None = None) -> Record:
    """With no results if it takes far more steps than usual, as a loop over tiles of 1 does."""
    formula, case = probe.factory.formula, probe.roomy_case
    most = 8 * usual.steps + 1024 if usual else sys.maxsize
    return watch(formula, formula.tensors(case.arrays), {**case.params, name: value}, most)


def _in_place_of_none(probe: Probe, name: str) -> Iterator[int]:
    usual = _at(probe, name, None)
    for other in (16, 4, 32, 2):
        if (found := _at(probe, name, other, usual)).stays_within(
            usual
        ) and not found.has_results_of(usual):
            yield other


def _counts(probe: Probe, name: str, value: int) -> Iterator[int]:
    """Those that each mean something else to the formula. The `else` of a mode is no such."""
    formula, at = probe.factory.formula, partial(_at, probe, name)
    with suppress(Exception):
        usual = at(value)
        is_block = formula.roles and re.search("block|group|vec", name.lower())
        others = [1, value + 1, value // 2, value - 1, 2 * value]
        for other in dict.fromkeys(others[2::2] if is_block else others):
            if other <= 0 or other == value or not (found := at(other, usual)).stays_within(usual):
                continue
            if not found.has_results_of(usual) and not found.has_results_of(at(other + 1, usual)):
                yield other
