"""Which arguments a formula writes to, and which have gradients. No backward pass is run here."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from opcheck.conformance.model import SHORT_INTEGERS, UsageError, has_arithmetic, summarize
from opcheck.conformance.model.arrays.tensors import dtype_name, is_float4, is_narrow, to_array
from opcheck.conformance.specs.formula.convention import leaves_of
from opcheck.conformance.specs.formula.formula import Formula
from opcheck.conformance.specs.formula.inferred.arguments import Example
from opcheck.conformance.specs.formula.quantised.roles import Spy

_MOST_RUN = 2**20  # Entries. A larger example is first tried on the meta device.


@dataclass(frozen=True)
class Effects:
    formula: Formula
    """It knows what it writes to, and what is differentiated."""
    seeded: tuple[bool, ...] = ()
    """For each output, whether it gets a cotangent."""
    left_out: tuple[str, ...] = ()
    """Notes on the gradients that are not checked, for a run that checks gradients."""


def effects_of(example: Example, wanted: Sequence[int] | None, scratch: Sequence[int]) -> Effects:
    """`wanted` holds the arrays that `differentiate` names."""
    # Few kernels keep BatchNorm's count, which nothing reads unless its momentum is None.
    convention = example.formula.convention
    counts = (
        i for i in convention.buffer_places if convention.arrays[i].endswith("batches_tracked")
    )
    scratch = sorted({*scratch, *counts})

    def tried(device: str) -> Effects:
        with torch.device(device):
            return _Recorder(example, scratch, device).effects(wanted)

    if example.remake or sum(x.numel() for x in example.tensors) > _MOST_RUN:
        with suppress(*([] if example.remake else [Exception])):
            return tried("meta")
    return tried("cpu")


def notes_on(formula: Formula, reasons: Mapping[int, str]) -> list[str]:
    """From each array whose gradient is left out to the reason for that."""
    names: dict[str, list[str]] = defaultdict(list)
    for i in sorted(reasons):
        names[reasons[i]].append(formula.convention.arrays[i])
    return [
        f"Left out the gradient{'s' * (len(some) > 1)} of {', '.join(some)}: {why}."
        for why, some in names.items()
    ]


class _Recorder:
    """Runs the formula forward on copies of its example, and reads what autograd has recorded."""

    def __init__(self, example: Example, scratch: Sequence[int], device: str) -> None:
        self._example, self._device = example, device
        formula, tensors = example.formula, self._copies(())
        versions = [x._version for x in tensors]
        keys: list[Hashable] = []
        with Spy(tensors) as spy:
            returned = leaves_of(formula.returned(tensors), (), keys)
        written = tuple(
            i
            for i, (x, old) in enumerate(zip(tensors, example.tensors, strict=True))
            if i not in scratch and (x._version != versions[i] or _differs(x, old))
        )
        unpacking = replace(formula.convention, result_keys=tuple(dict.fromkeys(keys)))
        formula = replace(formula, convention=unpacking, written=written, scratch=tuple(scratch))
        results, names = formula(tensors := self._copies(())), unpacking.arrays
        are_float4 = [isinstance(y, Tensor) and is_float4(y) for y in returned]
        are_float4 += [names[i] in unpacking.float4 for i in written]
        self._formula = replace(
            formula,
            roles=spy.roles(names, example.tensors, results),
            float4=tuple(i for i, is_one in enumerate(are_float4) if is_one),
        )
        self._returns_codes = any(dtype_name(y) in SHORT_INTEGERS for y in results)
        if not results:
            raise UsageError(
                "the formula returns nothing, and changes none of its arguments"
                + " but those in scratch" * bool(scratch)
            )
        self._has_inexact_result = any(has_arithmetic(dtype_name(y)) for y in results)
        self._homes = [
            next((i for i in written if torch._C._is_alias_of(y, tensors[i])), None)
            for y in results[: len(results) - len(written)]
        ]
        """For each result that it returns: the written argument that this is, or is a view of."""

    def _copies(self, leaves: Collection[int]) -> list[Tensor]:
        return [
            x.to(self._device, copy=True).requires_grad_(i in leaves)
            for i, x in enumerate(self._example.tensors)
        ]

    def _recorded(self, leaves: Collection[int]) -> list[bool]:
        """Which outputs have a gradient, when these arrays require one."""
        return [
            y.requires_grad and not is_narrow(y.dtype) for y in self._formula(self._copies(leaves))
        ]

    def _refusals(self, arrays: Collection[int]) -> dict[int, str]:
        """torch refuses a gradient of some arguments at once, as of a loss's class weights."""

        def refusal(leaves: Collection[int]) -> str:
            try:
                self._recorded(leaves)
            except Exception as error:
                return f"torch cannot differentiate the formula ({summarize(error)})"
            return ""

        if not arrays or not (reason := refusal(arrays)):
            return {}
        alone = {i: why for i in arrays if (why := refusal([i]))}
        return dict.fromkeys(arrays, reason) if refusal(set(arrays) - alone.keys()) else alone

    def effects(self, wanted: Sequence[int] | None) -> Effects:
        example, formula, homes = self._example, self._formula, self._homes
        convention = formula.convention
        buffers = set(convention.buffer_places)
        inexact = {
            i for i, x in enumerate(example.tensors) if has_arithmetic(dtype_name(x))
        } - buffers
        if not self._has_inexact_result:
            return Effects(formula)
        asked = set(example.marked if wanted is None else wanted)
        chosen = inexact & asked if wanted is not None else inexact - example.unmarked
        # A sound kernel may update a cache where autograd does not see it. So an argument that is
        # written to counts only on request, or where the formula returns nothing else.
        unasked = chosen & set(formula.written) - asked
        is_in_place = bool(homes) and None not in homes
        unseen = unasked - set(homes) if is_in_place else unasked
        if not homes and not asked:  # As an optimizer's step.
            unseen = chosen
        reasons = dict.fromkeys(unseen, _WRITTEN if homes else _ONLY_WRITES)
        roles = formula.roles
        if not asked and (roles.has_narrow or (roles.makes_codes and self._returns_codes)):
            reasons = dict.fromkeys(chosen, _QUANTISES)
        reasons |= self._refusals(chosen - reasons.keys())
        leaves = chosen - reasons.keys()

        recorded = self._recorded(leaves) if leaves else []
        seeded = [
            is_recorded and (home is None or is_in_place or home in asked)
            for home, is_recorded in zip(homes, recorded, strict=False)
        ]
        if not any(seeded) and asked:
            seeded = recorded[: len(homes)] if any(recorded[: len(homes)]) else recorded
        seeded += [False] * (len(recorded) - len(seeded))
        if not any(seeded):
            why = _ONLY_WRITES if any(recorded) else "no result of the formula has one in torch"
            reasons, leaves = reasons | dict.fromkeys(leaves, why), set()
        found = replace(formula, differentiated=tuple(sorted(leaves)))
        return Effects(found, tuple(seeded), tuple(notes_on(formula, reasons)))


_REMEDY = "To check such a gradient, let the example's tensor require one"
_WRITTEN = f"an argument that is written to gets no gradient and no cotangent. {_REMEDY}"
_QUANTISES = f"the formula quantises, and few such kernels follow autograd through that. {_REMEDY}"
_ONLY_WRITES = f"all that has one is written to an argument. {_REMEDY}"


def _differs(new: Tensor, old: Tensor) -> bool:
    """A write through `.data` leaves a tensor's version as it was."""
    return not new.is_meta and to_array(new).tobytes() != to_array(old).tobytes()
