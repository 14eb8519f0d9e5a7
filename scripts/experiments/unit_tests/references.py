"""References such as a contributor would write. Each meets the example of Paddle's docstring."""

import numpy as np
from scipy import linalg, special


def lerp(x, y, weight):
    return x + weight * (y - x)


def gelu(x, approximate=False):
    if approximate:
        return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    return x * special.ndtr(x)


def leaky_relu(x, negative_slope=0.01):
    return np.where(x > 0, x, negative_slope * x)


def addmm(input, x, y, beta=1.0, alpha=1.0):
    return beta * input + alpha * (x @ y)


def index_select(x, index, axis=0):
    return np.take(x, index, axis)


def masked_fill(x, mask, value):
    return np.where(mask, value, x)


def topk(x, k, axis=-1):
    order = np.argsort(-x, axis, kind="stable").take(np.arange(k), axis)
    return np.take_along_axis(x, order, axis), order


def mse_loss(input, label):
    return np.mean((input - label) ** 2)


def normalize(x, p=2, axis=1):
    return x / np.maximum(np.linalg.norm(x, p, axis, keepdims=True), 1e-12)


def layer_norm(x, normalized_shape):
    axes = tuple(range(-len(normalized_shape), 0))
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def conv2d(x, weight):
    windows = np.lib.stride_tricks.sliding_window_view(x, weight.shape[2:], (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, weight)


def triangular_solve(x, y, upper=True):
    return linalg.solve(np.triu(x) if upper else np.tril(x), y)


def cdist(x, y):
    return np.sqrt(((x[..., :, None, :] - y[..., None, :, :]) ** 2).sum(-1))


def frac(x):
    return x - np.trunc(x)
