"""Draws what a backward pass is given."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.engine.suite.planned import PlannedCase
from opcheck.conformance.model import Output, Spec, is_inexact


def draw_cotangents(
    spec: Spec, planned: PlannedCase, outputs: Sequence[Output], second: bool = False
) -> tuple[Any, ...]:
    """One for each output. For a second derivative, a direction for each gradient follows."""
    assert spec.gradient is not None
    own, case = planned.origin or planned, spec.filled(planned.case)
    key = f"{spec.name}/{own.dtype}/{own.family}/{own.index}/{own.seed}"
    if second and spec.gradient.second_weights:
        return tuple(spec.gradient.second_weights(case, Draw(own.dtype, f"{key}/directions")))
    if spec.gradient.weights:
        first = tuple(spec.gradient.weights(case, Draw(own.dtype, f"{key}/weights")))
    else:
        first = _away_from_zero(f"{key}/weights", outputs)
    named = zip(spec.roles, case.arrays, strict=True) if second else ()
    forms = [Output(x.shape, x.dtype.name) for r, x in named if r.has_gradient and x is not None]
    return (*first, *_away_from_zero(f"{key}/directions", forms))


def _away_from_zero(key: str, outputs: Sequence[Output]) -> tuple[Any, ...]:
    def cotangent(draw: Draw, shape: tuple[int, ...]) -> Any:
        if not is_inexact(draw.dtype):
            return None
        # Away from zero, so that no entry of the derivative goes unseen.
        parts = draw.uniform((2, *shape), -0.5, 0.5)
        return draw.cast(*(parts + np.copysign(0.5, parts)))

    return tuple(cotangent(Draw(o.dtype, f"{key}/{i}"), o.shape) for i, o in enumerate(outputs))
