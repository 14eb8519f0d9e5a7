"""Which cases are ordinary input: those on which a run's resolution is measured."""

from opcheck.conformance.engine.variations.bases import Base
from opcheck.conformance.model import Case, Spec, family_name
from opcheck.conformance.model.randomness import REPEATED

EXAMPLE = "example"
OF_A_FORMULA = (EXAMPLE, "both-signs")
_FEWEST_ENTRIES, _MOST_ENTRIES = 8, 2**18


def has_example(spec: Spec) -> bool:
    """Whether its families are a formula's, of which all the others aim at something unusual."""
    return set(OF_A_FORMULA) <= set(map(family_name, spec.families))


def is_ordinary(spec: Spec, family: str, case: Case, dtype: str) -> bool:
    if family in (EXAMPLE, REPEATED):
        return bool(case.size)
    if has_example(spec) and family not in (*OF_A_FORMULA, "many-rows"):
        return False
    if not _FEWEST_ENTRIES <= case.size <= _MOST_ENTRIES:
        return False
    # On a single row or entry, a bound may be tight by accident.
    shape = case.present().arrays[0].shape
    is_degenerate = sum(length > 1 for length in shape) < min(len(shape), 2)
    return not is_degenerate and Base(spec, case, dtype).is_ordinary
