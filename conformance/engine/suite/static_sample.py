"""Chooses the cases that also run in static mode."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, product

from opcheck.conformance.engine.suite.planned import PlannedCase
from opcheck.conformance.model import USUAL_CHECKS, Case, Spec


def with_static_sample(spec: Spec, cases: Sequence[PlannedCase]) -> list[PlannedCase]:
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
