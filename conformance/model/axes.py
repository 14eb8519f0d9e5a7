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
