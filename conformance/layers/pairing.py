"""Finds the calls that formula and kernel share: the same path, as often, on the same tensors."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opcheck.conformance.layers.calls.nests import Key, is_held, name_of
from opcheck.conformance.layers.calls.recording import ARGUMENTS, RESULT, Form, LayerCall


@dataclass(frozen=True)
class Pair:
    """Its mappings lead from the formula's tensors to the kernel's."""

    twin: int
    """The kernel's call."""
    before: Mapping[Key, Key]
    after: Mapping[Key, Key]
    can_be_pinned: bool
    remarks: tuple[str, ...]


def pairs_of(ours: Sequence[LayerCall], theirs: Sequence[LayerCall]) -> list[Pair | str]:
    """For each of the formula's calls its pair, or why it has none. The first always has one."""
    twins = {(call.path, call.number): i for i, call in enumerate(theirs)}
    wanted, made = (Counter(call.path for call in calls) for calls in (ours, theirs))
    has_ended = theirs[0].after is not None

    def of_call(call: LayerCall) -> Pair | str:
        twin = twins.get((call.path, call.number))
        if twin is None and not has_ended:
            return "the kernel does not get this far"
        if not made[call.path]:
            return "the kernel calls no such layer"
        if twin is None or (has_ended and made[call.path] != wanted[call.path]):
            return "the kernel calls it more often or less"
        return _pair(call, twin, theirs[twin])

    return [of_call(call) for call in ours]


def _pair(call: LayerCall, index: int, twin: LayerCall) -> Pair | str:
    is_root, ours = call.parent is None, call.after or {}
    names = _argument_names(call, twin)

    def renamed(key: Key) -> Key:
        return (ARGUMENTS, names.get(key[1], key[1]), *key[2:]) if key[0] == ARGUMENTS else key

    # A cache holds the entries of every layer, and each reads only its own.
    needed = {k: x for k, x in call.before.items() if k in call.read or not is_held(k)}
    before = {k: renamed(k) for k, form in needed.items() if twin.before.get(renamed(k)) == form}
    lacking = [k for k in needed if k not in before and k in call.read and not is_held(k)]
    extra = [k for k in twin.before if k not in before.values() and not is_held(k)]
    # Each side makes its masks in the form that its own layers take, so those are not exchanged.
    odd = [k for k in lacking if not needed[k].is_mask]
    odd += [k for k in extra if not twin.before[k].is_mask]
    if odd and not is_root:
        return f"the two differ in the shape, dtype or presence of {name_of(odd[0])}"
    remarks = [f"it keeps its own {name}" for name in sorted(set(map(name_of, lacking + extra)))]
    if twin.after is None:  # It may return, when it is called by itself.
        after = {key: key for key in _returned(ours)[: None if is_root else 1]}
        return Pair(index, before, after, False, tuple(remarks))
    after = {k: renamed(k) for k, form in ours.items() if twin.after.get(renamed(k)) == form}
    returned, others = _returned(ours), _returned(twin.after)
    in_order = dict(zip(returned, others, strict=False))
    if is_root:  # The caller sees all of these, so a difference in their form is a fault.
        is_by_order = len(returned) == len(others) and not set(returned) & set(others)
        after |= in_order if is_by_order else {key: key for key in returned}
        after |= {k: renamed(k) for k in ours if k[0] == ARGUMENTS and not is_held(k)}
    elif returned and returned[0] not in after:
        if not others or others[0] in ours or twin.after[others[0]] != ours[returned[0]]:
            return "the two differ in the shape or dtype of the result"
        after[returned[0]] = others[0]
    if not after and not is_root:
        return "it has no result that both sides give"
    if any(key not in after and (key[0] == RESULT or is_held(key)) for key in ours):
        remarks.append("a result that the kernel lacks, or has in another form, is left out")
    can_be_pinned = bool(returned) and not (call.is_entangled or twin.is_entangled)
    return Pair(index, before, after, can_be_pinned, tuple(remarks))


def _returned(forms: Mapping[Key, Form]) -> list[Key]:
    return [key for key in forms if key[0] == RESULT and not is_held(key)]


def _argument_names(call: LayerCall, twin: LayerCall) -> dict[object, str]:
    """Where the kernel has no parameter of that name, the one in the same position."""
    theirs = {*twin.slots, *(key[1] for key in twin.before)}
    pairs = zip(call.slots, twin.slots, strict=False)
    return {name: other for name, other in pairs if name not in theirs and other not in call.slots}
