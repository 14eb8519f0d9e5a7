"""Answers for the GPU that a launcher asks about, on a machine that has none."""

import contextlib
import importlib
import sys
from collections.abc import Callable
from functools import cache, wraps
from types import SimpleNamespace
from typing import Any

_MULTIPROCESSORS = 4  # Few, so that a persistent kernel's programs each get several tiles.
_CAPABILITY = (8, 0)
_SHARED_MEMORY = 163 << 10
_FACTORIES = "arange as_tensor empty empty_like empty_strided full full_like ones ones_like rand"
_FACTORIES += " randint randn tensor zeros zeros_like"


def offer_driver() -> None:
    module: Any = importlib.import_module("triton.runtime.driver")
    create = module._create_driver

    def create_or_stand_in() -> Any:
        try:
            return create()
        except RuntimeError:
            return _driver()

    module._create_driver = create_or_stand_in


def _driver() -> Any:
    import torch
    from triton.backends.compiler import GPUTarget

    properties = {
        "multiprocessor_count": _MULTIPROCESSORS,
        "max_shared_mem": _SHARED_MEMORY,
        "max_num_regs": 65536,
        "warpSize": 32,
    }
    return SimpleNamespace(
        get_active_torch_device=lambda: torch.device("cpu"),
        get_current_device=lambda: 0,
        get_current_target=lambda: GPUTarget("cuda", 10 * _CAPABILITY[0] + _CAPABILITY[1], 32),
        utils=SimpleNamespace(get_device_properties=lambda _: properties),
    )


def _is_asked_by_user() -> bool:
    asker = str(sys._getframe(2).f_globals.get("__name__"))
    return asker.partition(".")[0] not in ("torch", "triton", "opcheck")


def _answering(real: Callable[..., Any], answer: Any) -> Callable[..., Any]:
    @wraps(real)
    def function(*args: Any, **kwargs: Any) -> Any:
        return answer if _is_asked_by_user() else real(*args, **kwargs)

    return function


def _on_cpu(real: Callable[..., Any]) -> Callable[..., Any]:
    import torch

    def moved(x: Any) -> Any:
        return "cpu" if isinstance(x, str | torch.device) and str(x).startswith("cuda") else x

    @wraps(real)
    def function(*args: Any, **kwargs: Any) -> Any:
        return real(*map(moved, args), **{key: moved(x) for key, x in kwargs.items()})

    return function


class _NoSwitch(contextlib.nullcontext[None]):
    def __init__(self, device: object) -> None:
        super().__init__()


@cache
def pretend() -> None:
    """Let a launcher take CPU tensors for the GPU's. torch and opcheck still see the truth."""
    import torch

    torch.Tensor.is_cuda = property(lambda x: x.is_cpu and _is_asked_by_user())
    torch.Tensor.cuda = lambda x, *_, **__: x
    torch.Tensor.to = _on_cpu(torch.Tensor.to)
    for name in _FACTORIES.split():
        setattr(torch, name, _on_cpu(getattr(torch, name)))
    properties = SimpleNamespace(
        name="opcheck's stand-in",
        major=_CAPABILITY[0],
        minor=_CAPABILITY[1],
        multi_processor_count=_MULTIPROCESSORS,
        shared_memory_per_block_optin=_SHARED_MEMORY,
        warp_size=32,
    )
    answers = {
        "current_device": 0,
        "get_device_capability": _CAPABILITY,
        "get_device_name": properties.name,
        "get_device_properties": properties,
        "synchronize": None,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, _answering(getattr(torch.cuda, name), answer))
    torch.cuda.device = _NoSwitch
