"""Builds rms_norm.cpp, and gives its operator a fake kernel for torch.compile."""

from pathlib import Path

import torch
from torch.utils.cpp_extension import load

SOURCE = Path(__file__).with_name("rms_norm.cpp")
load("example_rms_norm", [str(SOURCE)], extra_cflags=["-O1"], is_python_module=False)


@torch.library.register_fake("example::rms_norm")
def _(x, weight, eps):
    return x.new_empty(x.shape)


def rms_norm(x, weight, eps=1e-6):
    return torch.ops.example.rms_norm(x, weight, eps)
