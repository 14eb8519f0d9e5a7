"""Where operators go when their tensors are on a CUDA device. Nothing falls back to the CPU."""

import functools
import importlib
from collections.abc import Callable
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


def kernel_for(name: str) -> Callable[..., Any]:
    """The CUDA implementation of the operator `torch.ops.opcheck.<name>`."""

    def run(*arguments: object, **keywords: object) -> Any:
        family = "_cuda_sparse" if name.startswith("sparse_") else "_cuda_dense"
        module = importlib.import_module(f"opcheck.kernels_native.{family}")
        return module.OPERATORS[name](*arguments, **keywords)

    return run
