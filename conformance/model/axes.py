"""The axes of the conformance matrix, and the values that each can take."""

from typing import Literal, get_args

Level = Literal["quick", "standard", "deep"]
Status = Literal["pass", "fail", "known", "unsupported", "unavailable"]

Bounds = Literal["standard", "tight"]

LEVELS: tuple[Level, ...] = get_args(Level)
STATUSES: tuple[Status, ...] = get_args(Status)
DEVICES = ("cpu", "cuda")
MODES = ("eager", "static")
USUAL_CHECKS = ("forward", "grad", "invalid")
CHECKS = (*USUAL_CHECKS, "grad2", "promotion")  # The last two run at level "deep", or if named.
BOUNDS: tuple[Bounds, ...] = get_args(Bounds)

FLOATS = ("float16", "bfloat16", "float32", "float64")
COMPLEXES = ("complex64", "complex128")
INTEGERS = ("int32", "int64")
DTYPES = (*FLOATS, *COMPLEXES, *INTEGERS, "bool")


def is_inexact(dtype: str) -> bool:
    return dtype in FLOATS or dtype in COMPLEXES
