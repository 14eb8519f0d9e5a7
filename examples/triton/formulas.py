"""What the kernel computes, in plain torch, and one input."""

import torch


def log_softmax(x):
    return torch.log_softmax(x, dim=-1)


def get_inputs():
    return [torch.randn(8, 256)]
