"""Results that come in another dtype than the spec's, as `--allow result-dtype` lets them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opcheck.conformance.model import Dtype, Reference, is_inexact
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.sparse import Sparse


def is_narrower(dtype: str, than: str) -> bool:
    """In precision or in range, so float16 and bfloat16 are each narrower than the other."""
    if not is_inexact(dtype):
        return False
    own, other = Dtype.of(dtype), Dtype.of(than)
    return own.eps > other.eps or own.tiny > other.tiny


def rounding(sizes: Any, dtype: str) -> Any:
    """The furthest that rounding to the dtype moves numbers of these sizes."""
    own = Dtype.of(dtype)
    return np.maximum(np.nan_to_num(sizes, posinf=0), own.tiny) * (own.eps / 2)


def for_reference(reference: Reference, values: Sequence[Any], dtypes: Sequence[str]) -> list[Any]:
    """The values as they are measured. `dtypes` are the spec's.

    They stay as they came, unless the bound counts in units of the spec's dtype and a wider one
    would shrink those, or the spec's own judge reads them.
    """
    found = []
    for i, (value, dtype) in enumerate(zip(values, dtypes, strict=True)):
        is_kept = value.dtype.name == dtype or (
            not callable(reference)
            and (reference[i].scale is None or is_narrower(value.dtype.name, dtype))
        )
        found.append(value if is_kept else _converted(value, dtype))
    return found


def _converted(value: Any, dtype: str) -> Any:
    if isinstance(value, Sparse):
        return replace(value, values=_converted(value.values, dtype))
    same = value.astype(dtype)
    # An integer that wraps could land on the right answer.
    return same if is_inexact(dtype) or np.array_equal(same, value) else value


def exact_in_all(numbers: Any) -> Any:
    """Numbers near these that every dtype of their kind holds, where its range lets it."""
    if not is_inexact(numbers.dtype.name) or isinstance(numbers, Sparse):
        return numbers
    if numbers.dtype.kind == "c":
        return numbers.astype("complex64").astype(numbers.dtype)
    with np.errstate(all="ignore"):
        short: Array = numbers.astype("bfloat16").astype("float32")
        half = short.astype("float16")
    return np.where(np.isfinite(half) & (half != 0), half, short).astype(numbers.dtype)
