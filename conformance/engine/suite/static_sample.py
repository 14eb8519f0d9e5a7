"""Chooses the cases that also run in static mode."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import TypeAlias

from opcheck.conformance.engine.suite.planned import PlannedCase
from opcheck.conformance.model import USUAL_CHECKS, Case, Spec
from opcheck.conformance.model.generations import ADDED_FAMILIES

_Graph: TypeAlias = tuple[object, ...]


def with_static_sample(spec: Spec, cases: Sequence[PlannedCase]) -> list[PlannedCase]:
    """Capturing a graph costs a thousand eager calls, so static mode takes few graphs.

    Under each check they show every dtype with every combination of flags, every pair of dtype,
    flag, rank class and squareness, and every family and trait in some dtype. Each case that fits
    one of these graphs then runs too.
    """
    # Older families choose first, so that adding one changes nothing that a baseline has recorded.
    chosen: set[_Graph] = set()
    fit = [p for p in cases if not (p.case.form and p.case.form.is_eager_only)]
    ages = [ADDED_FAMILIES.get(planned.family, 0) for planned in fit]
    for generation in sorted(set(ages)):
        known = [planned for planned, age in zip(fit, ages, strict=True) if age <= generation]
        chosen = _completed(spec, known, chosen)
    return [replace(planned, static=_graph_of(planned) in chosen) for planned in cases]


def _graph_of(planned: PlannedCase) -> _Graph:
    case = planned.case
    forms = [x is None or (x.shape, x.size, x.dtype, getattr(x, "format", "")) for x in case.arrays]
    return (planned.dtype, planned.valid, repr(case.params), case.form, case.layouts(), *forms)


def _completed(spec: Spec, cases: Sequence[PlannedCase], chosen: set[_Graph]) -> set[_Graph]:
    """These graphs, and as few more as show all that the cases do."""
    graphs: dict[_Graph, set[object]] = {}
    sizes: dict[_Graph, int] = {}
    for planned in cases:
        case, key = planned.case, _graph_of(planned)
        flags = [v for v in spec.filled(case).params.values() if isinstance(v, bool | str)]
        marks: list[object] = [(planned.dtype, *flags), ("family", planned.family), *planned.traits]
        marks += combinations([planned.dtype, *enumerate(flags), *_form_of(case)], 2)
        checks = (check for check in planned.checks(spec) if check in USUAL_CHECKS)
        shown = product(checks, marks if planned.valid else [planned.dtype])
        graphs.setdefault(key, set()).update(shown)
        # Empty arrays would be the cheapest choice, and show the least.
        sizes[key] = planned.size if "empty" not in planned.traits else sys.maxsize
    chosen = chosen | {_graph_of(planned) for planned in cases if planned.case.static}
    missing = set().union(*graphs.values()).difference(*(graphs[key] for key in chosen))
    while missing:
        graphs = {key: shown for key, shown in graphs.items() if not shown.isdisjoint(missing)}
        best = max(graphs, key=lambda k: (len(graphs[k] & missing), len(graphs[k]), -sizes[k]))
        chosen.add(best)
        missing -= graphs[best]
    return chosen


def _form_of(case: Case) -> list[str]:
    """The rank class of its first array, and for matrices whether they are square."""
    shape: Sequence[int] = next((x.shape for x in case.arrays if x is not None), ())
    if len(shape) < 2 or 0 in shape:
        return []
    rank = {2: "matrix", 3: "batch"}.get(len(shape), "batches")
    return [rank, "square" if shape[-1] == shape[-2] else "oblong"]
