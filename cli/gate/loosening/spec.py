"""Where a changed spec asks less than the base's, though the kernel passes both."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from opcheck.cli.gate.review import some
from opcheck.conformance.engine import Request, plan_cases
from opcheck.conformance.model import Report, Spec
from opcheck.reports.blocks import plural

# Other random draws, or another order of cases, move an extreme or an error by less than this.
_ROOM = 2.0
_CHECK_NAMES = {"forward": "values", "grad": "gradients", "invalid": "invalid inputs"}


@dataclass
class Outline:
    """What a spec's cases cover."""

    dtypes: set[str] = field(default_factory=set)
    families: set[str] = field(default_factory=set)
    cases: Counter[str] = field(default_factory=Counter)
    """For each check."""
    extremes: dict[str, float] = field(default_factory=dict)
    """How far the inputs go in each direction."""
    specials: set[str] = field(default_factory=set)


def outline(request: Request, spec: Spec | None = None) -> Outline:
    """Of the request's spec, or of another with the same choice of dtypes and level."""
    spec, found = spec or request.specs[0], Outline()
    for planned in plan_cases(spec, request.dtypes_of(spec), request.seed, request.level):
        found.dtypes.add(planned.dtype)
        found.families.add(planned.family)
        found.cases.update(planned.checks(spec))
        reached = {"size": float(planned.size)}
        for role, value in zip(spec.roles, planned.case.arrays, strict=True):
            if value is None or not planned.valid:
                continue
            with np.errstate(all="ignore"):
                array = np.real(value if isinstance(value, np.ndarray) else value.values)
                numbers = array.astype(np.float64)
            finite = numbers[np.isfinite(numbers)]
            reached[f"largest {role.name}"] = float(finite.max(initial=0))
            reached[f"most negative {role.name}"] = -float(finite.min(initial=0))
            tests = {"NaN": np.isnan, "infinity": np.isinf}
            found.specials |= {name for name, test in tests.items() if test(numbers).any()}
        for what, far in reached.items():
            found.extremes[what] = max(far, found.extremes.get(what, 0))
    return found


def narrower(old: Outline, new: Outline) -> Iterator[str]:
    if lost := sorted(old.dtypes - new.dtypes):
        yield f"it no longer has {', '.join(lost)}"
        return  # Its counts and extremes fall for that reason alone.
    for check, count in old.cases.items():
        if new.cases[check] < count:
            lost = sorted(old.families - new.families)
            gone = f", and none in {some(lost)}" * bool(lost)
            what = _CHECK_NAMES.get(check, check)
            left = plural(new.cases[check], "case")
            yield f"it checks {what} on {left}, down from {count:,}{gone}"
    for what, far in old.extremes.items():
        if (now := new.extremes.get(what, math.inf)) * _ROOM < far:
            sign = -1 if what.startswith("most negative") else 1
            name = "largest case's size" if what == "size" else what
            yield f"its {name} is {sign * now + 0.0:.4g}, where it was {sign * far:.4g}"
    if lost := sorted(old.specials - new.specials):
        yield f"it no longer tries {' or '.join(lost)}"


def wider_bounds(old: Report, new: Report) -> Iterator[str]:
    """The same function ran under both, so a smaller share of the bound is the spec's doing."""
    before = {result.id: result for result in old.results if result.bound is not None}
    wider = []
    for now in new.results:
        if (was := before.get(now.id)) is None or was.bound is None or not now.ran:
            continue
        if now.bound is None:
            wider.append(f"{was.bound:.3g} becomes no bound")
        elif now.bound > was.bound and (now.error or 0) * was.bound <= (was.error or 0) * now.bound:
            wider.append(f"{was.bound:.3g} becomes {now.bound:.3g}")
    # A reference with a larger scale measures smaller errors, and leaves the bound as it was.
    shares = [
        sum(
            min(r.error / r.bound, 1)
            for r in report.results
            if r.id in before and r.error and r.bound
        )
        for report in (old, new)
    ]
    if wider:
        yield f"it allows more error in {plural(len(wider), 'case')} ({wider[0]})"
    elif shares[1] * _ROOM < shares[0]:
        yield f"it measures the same results at {shares[1] / shares[0]:.2g} of their error"
