import numpy as np
import torch
import torch.nn.functional as F


def t(values, dtype="float32"):
    return torch.tensor(np.array(values)).to(getattr(torch, dtype))


def grad(f, x, *others, cotangent=1):
    """The gradient of x, with the same cotangent on each entry of the result."""
    y = f(x.requires_grad_(), *others)
    return torch.autograd.grad(y, x, torch.ones_like(y) * cotangent)[0]


def static(f):
    return torch.compile(f, fullgraph=True, backend="aot_eager")
