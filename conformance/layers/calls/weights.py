"""Decides which weights a kernel runs with: its own, or the formula's."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from opcheck.conformance.layers.calls.modules import State
from opcheck.conformance.layers.calls.nests import are_equal, is_plain
from opcheck.conformance.model import UsageError
from opcheck.conformance.specs.formula.convention import no_parameter

_GLANCE = 64  # Entries, which tell most tensors apart.


@dataclass(frozen=True)
class FormulasWeights:
    values: Mapping[str, Tensor]
    buffers: frozenset[str]
    kept: frozenset[str]
    """The buffers that a module computes for itself, such as a rotary embedding's frequencies."""
    written: frozenset[str]


@dataclass(frozen=True)
class Matching:
    """By the formula's names."""

    same: Mapping[str, str]
    """The kernel's name for each one that has the same value on both sides, as they run."""
    differing: tuple[str, ...]
    """Those of which the kernel runs with another value."""
    replaced: tuple[str, ...]
    """Those of which it has another value, and is given the formula's."""
    is_same_checkpoint: bool


def matched(ours: FormulasWeights, state: State, *, may_keep: bool) -> Matching:
    """A kernel that has most of the formula's weights was loaded from the same checkpoint. With
    `may_keep` it runs as it is. Any other was initialised by chance, and gets the formula's."""
    own, names = state.tensors, dict[str, str]()
    for name in ours.values.keys() & state.first_names.keys():
        if own[state.first_names[name]].shape == ours.values[name].shape or not may_keep:
            names[name] = state.first_names[name]
    equal = {name for name in names if _is_same(ours.values[name], own[names[name]])}
    taken = set(names.values())
    spare = [name for name in own if name not in taken]
    for name, x in ours.values.items():
        twins = (other for other in spare if _is_same(x, own[other]))
        if name not in names and may_keep and (twin := next(twins, None)):
            names[name] = twin
            equal.add(name)
            spare.remove(twin)
    # Ones and zeros are equal in any two modules.
    votes = [
        name in equal or _is_cast(ours.values[name], own[names[name]])
        for name in names.keys() - ours.buffers
        if _varies(ours.values[name])
    ]
    is_same_checkpoint = any(votes) and 2 * sum(votes) >= len(votes)
    keeps = may_keep and is_same_checkpoint
    for name, x in () if keeps else ours.values.items():
        twin = next((other for other in spare if own[other].shape == x.shape), None)
        if name not in names and twin:
            names[name] = twin
            spare.remove(twin)
            equal.update([name] * _is_same(x, own[twin]))
        elif name not in names and name not in ours.buffers:
            raise UsageError(no_parameter(name, tuple(x.shape)))
    unequal = [name for name in ours.values if name in names and name not in equal]
    differing = [x for x in unequal if x not in ours.written and (keeps or x in ours.kept)]
    return Matching(
        same={name: other for name, other in names.items() if name not in differing},
        differing=tuple(differing),
        replaced=tuple(name for name in unequal if name not in differing),
        is_same_checkpoint=is_same_checkpoint,
    )


def _is_same(x: Tensor, y: Tensor) -> bool:
    if x.shape != y.shape or not is_plain(y):
        return False
    glances = (one.detach().flatten()[:_GLANCE] for one in (x, y))
    return are_equal(*glances) and are_equal(x, y.detach())


def _is_cast(x: Tensor, y: Tensor) -> bool:
    if x.dtype == y.dtype or not is_plain(y):
        return False
    return _is_same(x.to(y.dtype), y) or _is_same(x, y.detach().to(x.dtype))


def _varies(x: Tensor) -> bool:
    if x.numel() < 2:
        return False
    entries = x.flatten()
    return not are_equal(entries[1:], entries[:1].expand(len(entries) - 1))
