"""What the operator computes, in plain torch, and one input."""

import torch


def rms_norm(x, weight, eps=1e-6):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps) * weight


def get_inputs():
    return [torch.randn(8, 96), torch.randn(96)]
