"""Where every operator goes when its tensors are on a CUDA device."""

from collections.abc import Callable
from typing import Any


def kernel_for(name: str) -> Callable[..., Any]:
    """The CUDA implementation of the operator `torch.ops.opcheck.<name>`."""

    def refuse(*_args: object, **_kwargs: object) -> None:
        raise NotImplementedError(
            f"{name}: this build of opcheck has no CUDA kernels; move the tensors to the CPU"
        )

    return refuse
