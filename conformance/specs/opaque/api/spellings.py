"""The other ways to make the same call: as a method, in place, and under a parameter's alias."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, product

from opcheck.conformance.model import framework_of
from opcheck.conformance.model.opaque import SPELLINGS
from opcheck.conformance.specs.opaque.api.docstrings import Description, is_in_place
from opcheck.conformance.specs.opaque.calling.example import Example, Spelling
from opcheck.conformance.specs.opaque.finding.explorer import Explorer
from opcheck.conformance.specs.opaque.finding.plans import Plan

# Paddle takes torch's words in more places than its docstrings say.
_USUAL_ALIASES = {
    "x": ("input", "tensors", "A"),
    "y": ("other", "exponent", "mat2"),
    "axis": ("dim", "dims"),
    "epsilon": ("eps",),
}
_OTHER_ORDER = ("torch.where",)  # Its method is one of the second argument.
_WITH_FLAG = '(lambda *_a, **_b: _f(*_a, **{**_b, "inplace": True}))'
_MOST_METHODS, _MOST_TWINS = 3, 12


def spellings(
    op: str, explorer: Explorer, description: Description, plans: Sequence[Plan]
) -> dict[str, list[Plan]]:
    """Made from plain calls that the function takes."""
    plain = [replace(plan, level="quick", traits=()) for plan in plans]
    methods = islice(_methods(op, description, plain), _MOST_METHODS)
    twins = islice(_twins(op, explorer, description, plain), _MOST_TWINS)
    found = map(list, (methods, twins, _aliases(explorer, description, plain)))
    return dict(zip(SPELLINGS, found, strict=True))


def _methods(op: str, description: Description, plans: Sequence[Plan]) -> Iterator[Plan]:
    spelling = Spelling(op.rpartition(".")[2], is_method=True)
    for plan in plans if description.is_method and op not in _OTHER_ORDER else ():
        first = plan.example.positional[:1]
        if first and plan.example.sources.get(first[0]) in plan.example.arrays:
            # torch's methods have signatures of their own.
            may_refuse = framework_of(op) == "torch"
            yield replace(plan, spelling=spelling, traits=("as a method",), may_refuse=may_refuse)


def _twins(
    op: str, explorer: Explorer, description: Description, plans: Sequence[Plan]
) -> Iterator[Plan]:
    twins = {f"as {description.twin}": description.twin} if description.twin else {}
    if any(parameter.name == "inplace" for parameter in description.parameters):
        twins["inplace=True"] = _WITH_FLAG
    for plan, trait in product(plans, () if is_in_place(op) else twins):
        spelling = Spelling(twins[trait], copied=plan.example.tested[0])
        if (found := explorer.tried(plan.example)) is None or len(found[1].outputs) != 1:
            continue
        trial = explorer.trial(found[0], spelling)
        if not trial.varies and (trial.has_crashed or not trial.error):
            yield replace(plan, spelling=spelling, traits=(trait,), may_refuse=True)


def _aliases(explorer: Explorer, description: Description, plans: Sequence[Plan]) -> Iterator[Plan]:
    if "alias replacement" in description.text:  # There an alias changes a default, on purpose.
        return
    usual = [(p.name, x) for p in description.parameters for x in _USUAL_ALIASES.get(p.name, ())]
    usual += description.decorated
    taken = {parameter.name for parameter in description.parameters}
    for old, new in dict.fromkeys(x for x in (*description.aliases, *usual) if x[1] not in taken):
        plan = next((plan for plan in plans if _can_name(plan.example, old, description)), None)
        if plan is None or (found := explorer.tried(plan.example)) is None:
            continue
        spelling = Spelling(alias=(old, new))
        if (old, new) in description.aliases or not explorer.trial(found[0], spelling).error:
            yield replace(plan, spelling=spelling, traits=(f"{new} for {old}",))


def _can_name(example: Example, name: str, description: Description) -> bool:
    """Whether it passes this parameter, and all that come after it have keywords."""
    is_passed = name in example.sources or example.params.get(name) is not None
    return is_passed and set(example.positional) <= set(description.positional)
