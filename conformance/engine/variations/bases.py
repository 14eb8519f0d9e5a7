"""The cases from which variations are made, and which of them show the most."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from opcheck.conformance.bounds.wide import magnitudes, to_double
from opcheck.conformance.model import Case, Layout, Output, Spec, has_arithmetic
from opcheck.conformance.model.arrays.sparse import Sparse, stored_arrays

_BEST_SIZE = 1024
_VECTOR = 16


@dataclass(frozen=True, eq=False)
class Base:
    spec: Spec
    case: Case
    dtype: str

    @cached_property
    def arrays(self) -> dict[str, Any]:
        named = zip(self.spec.roles, self.case.arrays, strict=True)
        return {role.name: x for role, x in named if x is not None}

    @cached_property
    def outputs(self) -> tuple[Output, ...]:
        return tuple(self.case.outputs or self.spec.outputs(self.spec.filled(self.case)))

    @cached_property
    def is_sparse(self) -> bool:
        return any(isinstance(x, Sparse) for x in self.arrays.values())

    @cached_property
    def numbers(self) -> list[Any]:
        """Of the arrays that tell how unusual it is. A mask's -inf does not."""
        named = zip(self.spec.roles, self.case.arrays, strict=True)
        return [stored_arrays(x)[0] for one, x in named if not (x is None or one.usual_oddities)]

    @cached_property
    def is_finite(self) -> bool:
        return all(np.isfinite(x).all() for x in self.numbers)

    @cached_property
    def is_ordinary(self) -> bool:
        """Whether its values are moderate and unlike, so that a misplaced entry shows."""
        numbers = self.numbers
        if not all(x.size for x in numbers):
            return False
        samples = [
            magnitudes(to_double(x.flat[:64])) for x in numbers if has_arithmetic(x.dtype.name)
        ]
        return self.is_finite and all(
            2**-7 < x.max() < 2**7 and 2 * np.unique(x).size > min(x.size, 16) for x in samples
        )

    @cached_property
    def merit(self) -> tuple[float, ...]:
        """Higher for matrices that fill a vector, are not square, and cost little."""
        shapes = [x.shape for x in self.arrays.values()]
        long = [[n for n in shape if n > 1] for shape in shapes]
        return (
            len(shapes),
            sum(min(len(lengths), 2) for lengths in long),
            -len(self.case.traits),
            sum(bool(shape) and shape[-1] > _VECTOR for shape in shapes),
            sum(len(set(lengths)) == len(lengths) for lengths in long),
            -abs(math.log2(self.case.size / _BEST_SIZE)),
        )

    def changed(self, layouts: Mapping[str, Layout], **arrays: Any) -> Case:
        """The case with these arrays replaced, and packed but for these layouts."""
        names = [role.name for role in self.spec.roles]
        return replace(
            self.case,
            arrays=tuple(arrays.get(n, x) for n, x in zip(names, self.case.arrays, strict=True)),
            layout=tuple(layouts.get(name, "contiguous") for name in names),
        )

    def is_aligned(self, name: str) -> bool:
        """Fast paths run only on such rows."""
        return name in self.arrays and sum(self.arrays[name].shape[-1:]) % _VECTOR == 0
