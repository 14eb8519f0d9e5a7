"""The axes of the conformance matrix, and the values that each can take."""

from typing import Literal, get_args

Level = Literal["quick", "standard", "deep"]
Status = Literal["pass", "fail", "known", "unsupported", "unavailable"]

LEVELS: tuple[Level, ...] = get_args(Level)
STATUSES: tuple[Status, ...] = get_args(Status)
DEVICES = ("cpu", "cuda")
MODES = ("eager", "static")
CHECKS = ("forward", "grad", "invalid")
BOUNDS = ("standard", "tight")

FLOATS = ("float16", "bfloat16", "float32", "float64")
COMPLEXES = ("complex64", "complex128")
INTEGERS = ("int32", "int64")
DTYPES = (*FLOATS, *COMPLEXES, *INTEGERS, "bool")
