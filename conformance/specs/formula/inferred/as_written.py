"""What the engine may ask of a user's formula, beside its exact results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.formula.families.samplers import ArgumentSampler
from opcheck.conformance.specs.formula.formula import Formula


@dataclass(frozen=True, eq=False)
class AsWritten:
    formula: Formula
    samplers: Sequence[ArgumentSampler]
    has_blocks_of_rows: bool = False

    def __call__(self, *tensors: Any, out: Any = None, **params: Any) -> Any:
        return self.formula.returned(tensors, params if out is None else {**params, "out": out})

    def takes(self, argument: str, values: Array) -> bool:
        sampler = next(s for s in self.samplers if s.role.name == argument)
        if sampler.kind == "range":
            parts = np.stack([values.real, values.imag]) if sampler.is_complex else values
            low, high = (parts.dtype.type(end) for end in sampler.ends)
            return bool(((low <= parts) & (parts <= high)).all())
        if sampler.kind == "positive":
            return bool((values > 0).all())
        return sampler.kind in ("real", "mask", "codes", "scale")
