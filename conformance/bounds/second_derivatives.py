"""Second derivatives, as central differences of a gradient that is known exactly."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from opcheck.conformance.bounds.rounding.variances import unit
from opcheck.conformance.bounds.wide import magnitudes, to_double
from opcheck.conformance.model import Case, Expected, is_inexact
from opcheck.conformance.model.arrays.entries import Array

ExactGradients: TypeAlias = Callable[[Case, tuple[Any, ...]], Sequence[Array]]

_STEP = 2.0**-18  # Rounding the moved inputs then costs as much as the difference's own error.
_UNCERTAINTY = 2.0**-28
_MODERATE = 2.0**7
_UNITS = 16


def by_differences(
    gradients: ExactGradients, named: dict[int, str], case: Case, weights: tuple[Any, ...]
) -> list[Expected] | None:
    """The gradient of Σ direction·gradient; None for a case whose values are not moderate.

    `named` holds the places and names of the differentiated arguments, whose directions are the
    last of `weights`. A Hessian is symmetric, so this is the gradient's change along them.
    """
    seeds, directions = weights[: -len(named)], weights[-len(named) :]
    sizes = [float(magnitudes(to_double(case.arrays[i])).max(initial=0)) for i in named]
    if not all(1 / _MODERATE < size < _MODERATE for size in sizes):
        return None

    def doubled(x: Any) -> Any:
        return to_double(x) if x is not None and is_inexact(x.dtype.name) else x

    def at(step: float) -> Sequence[Array]:
        arrays = list(map(doubled, case.arrays))
        for i, direction in zip(named, directions, strict=True):
            arrays[i] = np.asarray(arrays[i] + step * to_double(direction))
        return gradients(replace(case, arrays=tuple(arrays)), tuple(map(doubled, seeds)))

    step = _STEP * min(*sizes, 1)
    points = list(zip(*map(at, (step, -step, 2 * step, -2 * step)), strict=True))
    near = [np.asarray((up - down) / (2 * step)) for up, down, _, _ in points]
    far = [np.asarray((up - down) / (4 * step)) for _, _, up, down in points]
    # A gradient that cancels is still made of terms as large as the cotangent.
    parts = [*near, *(up for up, *_ in points), *(doubled(x) for x in seeds if x is not None)]
    scale = max(float(magnitudes(part).max(initial=0)) for part in parts)
    if not math.isfinite(scale):
        return None
    found = []
    for (i, name), exact, other in zip(named.items(), near, far, strict=True):
        length = max(max(x.shape, default=1) for x in case.present().arrays)
        share = _UNITS * unit(case.arrays[i].dtype.name) * math.sqrt(length) + _UNCERTAINTY
        # The two steps disagree where a kink lies between them.
        allowed = share * scale + 8 * magnitudes(exact - other)
        exact = exact.astype(np.complex128 if case.arrays[i].dtype.kind == "c" else np.float64)
        found.append(Expected.within(f"second derivative of {name}", exact, allowed))
    return found
