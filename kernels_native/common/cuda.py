"""The compiled CUDA kernels. Nothing falls back to the CPU."""

import functools
import importlib
from typing import Any


@functools.cache
def kernels() -> Any:
    """The compiled module, loaded on first use."""
    try:
        return importlib.import_module("opcheck.kernels_native._native_cuda")
    except ModuleNotFoundError:
        raise RuntimeError("this opcheck is built without CUDA") from None


def unavailable_reason() -> str | None:
    """Why the CUDA kernels cannot run here, if they cannot."""
    try:
        return str(kernels().unavailable_reason()) or None
    except (ImportError, RuntimeError) as error:
        return str(error)
