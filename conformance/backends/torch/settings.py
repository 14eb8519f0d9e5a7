"""The settings of torch that bear on whatever a process computes next."""

import sys
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch.utils import _device, _python_dispatch

from opcheck.conformance.backends.settings import Setting

_guards: list[Any] = []


def _set_inference_mode(is_on: bool) -> None:
    """It has no setter, and lasts as long as its guard does."""
    _guards.append(torch.inference_mode(is_on))
    _guards[-1].__enter__()


def _default_device() -> Any:
    """`torch.get_default_device` would start CUDA, to ask for the index."""
    return getattr(getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None), "device", None)


def _function_modes() -> int:
    """A default of "cpu" is such a mode too, and is as good as none."""
    modes = torch.overrides._get_current_function_mode_stack()
    return sum(not (isinstance(x, _device.DeviceContext) and x.device.type == "cpu") for x in modes)


def _leave_function_modes(count: int) -> None:
    while _function_modes() > count:
        torch.overrides._get_current_function_mode_stack()[-1].__exit__(None, None, None)


def _dispatch_modes() -> int:
    return len(_python_dispatch._get_current_dispatch_mode_stack())


def _leave_dispatch_modes(count: int) -> None:
    for mode in reversed(_python_dispatch._get_current_dispatch_mode_stack()[count:]):
        mode.__exit__(None, None, None)


def _older(setting: Setting) -> Setting:
    """torch refuses to read its older flags once the newer ones disagree with them."""

    def read() -> Any:
        try:
            return setting.read()
        except RuntimeError:
            return None

    # They are only put back. The newer flags follow them, and say what has changed.
    return Setting(read, lambda value: value is None or setting.write(value), lambda _: "")


def _precision(owner: object) -> Setting:
    return Setting.attribute(owner, "fp32_precision", meaning=lambda x: x.replace("none", "ieee"))


def _flag(path: str) -> Setting:
    owner, _, name = path.rpartition(".")
    return Setting.attribute(attrgetter(owner)(torch.backends), name)


_FLAGS = """cudnn.enabled cudnn.benchmark cudnn.deterministic mkldnn.enabled mkldnn.deterministic
    cuda.matmul.allow_fp16_reduced_precision_reduction cuda.matmul.allow_fp16_accumulation
    cuda.matmul.allow_bf16_reduced_precision_reduction"""
_PRECISIONS = "cudnn cudnn.conv cudnn.rnn cuda.matmul mkldnn.matmul mkldnn.conv mkldnn.rnn"

SETTINGS = {
    "inference mode": Setting(torch.is_inference_mode_enabled, _set_inference_mode),
    "grad mode": Setting(torch.is_grad_enabled, torch.set_grad_enabled),
    "anomaly detection": Setting(torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    "the default dtype": Setting(torch.get_default_dtype, torch.set_default_dtype),
    "the default device": Setting(
        _default_device, torch.set_default_device, lambda device: str(device or "cpu")
    ),
    "the number of function modes": Setting(_function_modes, _leave_function_modes),
    "the number of dispatch modes": Setting(_dispatch_modes, _leave_dispatch_modes),
    **{
        f"{name} on {device}": Setting(partial(read, device), partial(write, device))
        for device in ("cpu", "cuda")
        for name, read, write in (
            ("autocast", torch.is_autocast_enabled, torch.set_autocast_enabled),
            ("autocast's dtype", torch.get_autocast_dtype, torch.set_autocast_dtype),
        )
    },
    "deterministic mode": Setting(
        torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode
    ),
    "the number of threads": Setting(torch.get_num_threads, torch.set_num_threads),
    "the flushing of subnormals": Setting(
        lambda: not sys.float_info.min / 2, torch.set_flush_denormal
    ),
    **{
        f"{kind} attention": Setting(
            getattr(torch.backends.cuda, f"{kind}_sdp_enabled"),
            getattr(torch.backends.cuda, f"enable_{kind}_sdp"),
        )
        for kind in ("flash", "mem_efficient", "math", "cudnn")
    },
    **{f"torch.backends.{path}": _flag(path) for path in _FLAGS.split()},
    "float32_matmul_precision": _older(
        Setting(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision)
    ),
    "cudnn.allow_tf32": _older(_flag("cudnn.allow_tf32")),
    "float32 precision": _precision(torch.backends),
    **{
        f"float32 precision in {path}": _precision(attrgetter(path)(torch.backends))
        for path in _PRECISIONS.split()
    },
}
