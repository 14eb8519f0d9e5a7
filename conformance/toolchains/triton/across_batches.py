"""While a row's bits are compared between batches, Triton must vary just where a GPU's would."""

import zlib
from collections.abc import Mapping
from typing import Any

from opcheck.conformance.toolchains import observation

_in_a_script: list[bool] = []


def switch_on() -> None:
    """For a reproduction script, which makes no `Call`."""
    _in_a_script.append(True)


def is_on() -> bool:
    call = observation.current().call
    return call.compares_batches if call else bool(_in_a_script)


def turn(tuner: Any, given: Mapping[str, Any]) -> int:
    """Calls that agree on an autotuner's key share its winner on any GPU, and no others need."""
    values = (given.get(name) for name in tuner.keys)
    return zlib.crc32(repr([x for x in values if not hasattr(x, "dtype")]).encode())


def product(left: Any, right: Any) -> Any:
    """NumPy's is BLAS's, which adds up a tile's rows in several orders."""
    if not is_on():
        return left @ right
    sums = left[..., :1] * right[..., :1, :]
    for k in range(1, left.shape[-1]):
        sums += left[..., k : k + 1] * right[..., k : k + 1, :]
    return sums
