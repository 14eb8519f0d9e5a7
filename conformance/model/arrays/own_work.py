"""Keeps the caller's torch settings away from opcheck's own work. It does not import torch."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def own_work() -> Iterator[None]:
    """With gradients, and without autocast. A kernel is judged so too, as its formula is."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
            for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
                stack.callback(torch.set_autocast_enabled, device, True)
                torch.set_autocast_enabled(device, False)
        yield


@contextmanager
def exact_arithmetic() -> Iterator[None]:
    """For a reference: a kernel keeps the caller's shortcuts, and is judged for them."""
    with ExitStack() as stack:
        if (mpmath := sys.modules.get("mpmath")) and mpmath.mp.prec < 53:
            stack.enter_context(mpmath.workprec(53))
        if torch := sys.modules.get("torch"):
            if not sys.float_info.min / 2:
                stack.callback(torch.set_flush_denormal, True)
                torch.set_flush_denormal(False)
            for part in (torch.backends.mkldnn.matmul, torch.backends.mkldnn.conv):
                if part.fp32_precision in ("bf16", "tf32"):
                    stack.callback(setattr, part, "fp32_precision", part.fp32_precision)
                    part.fp32_precision = "ieee"
        yield
