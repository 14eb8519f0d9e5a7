"""Keeps an index within the axis that its `Argument.into` names."""

from dataclasses import replace

import numpy as np

from opcheck.conformance.model import Argument, Case, Spec


def length_of(spec: Spec, case: Case, role: Argument) -> int | None:
    """None if the case lacks that argument."""
    assert role.into is not None
    name, axis = role.into
    target = case.arrays[[role.name for role in spec.roles].index(name)]
    return None if target is None else int(target.shape[axis])


def in_range(spec: Spec, case: Case) -> Case | None:
    """The case after its axes were cut. None if an index has nothing left to point to."""
    arrays = list(case.arrays)
    for i, (role, x) in enumerate(zip(spec.roles, case.arrays, strict=True)):
        length = length_of(spec, case, role) if role.into and x is not None and x.size else None
        if length == 0:
            return None
        if length is not None and x.max() >= length:
            arrays[i] = np.where(x < length, x, x % length)
    return replace(case, arrays=tuple(arrays))
