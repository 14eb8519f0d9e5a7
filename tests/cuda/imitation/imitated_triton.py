"""Triton's launches on the imitated GPU. They refuse CPU tensors, as the real launcher does."""

from functools import cache
from types import SimpleNamespace

import imitated_torch
import torch
import triton
from torch.utils._python_dispatch import _disable_current_modes
from triton.runtime.interpreter import InterpretedFunction

interpreted = cache(InterpretedFunction)


@cache
def interpret_language():
    from opcheck.conformance.toolchains.triton import shortcuts
    from opcheck.conformance.toolchains.triton.language import backports

    shortcuts.interpret_language()
    backports.mend_language()


def run(self, *args, grid, warmup, **kwargs):
    for number, x in enumerate([*args, *kwargs.values()]):
        if isinstance(x, torch.Tensor) and not x.is_cuda:
            words = f"Pointer argument (at {number}) cannot be accessed from Triton (cpu tensor?)"
            raise ValueError(words)
    interpret_language()
    imitated_torch.state.stream.synchronize()
    with _disable_current_modes():
        interpreted(self.fn).run(*args, grid=grid, warmup=warmup, **kwargs)


def bench(call, quantiles):
    call()
    return [1.0] * len(quantiles)


def install():
    triton.JITFunction.run = run
    triton.JITFunction.__call__ = lambda self, *a, **k: interpreted(self.fn).rewrite()(*a, **k)
    triton.runtime.driver.set_active(SimpleNamespace(get_benchmarker=lambda: bench))
