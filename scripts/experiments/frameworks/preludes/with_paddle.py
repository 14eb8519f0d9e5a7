import numpy as np
import paddle
import paddle.nn.functional as F


def t(values, dtype="float32"):
    return paddle.to_tensor(np.array(values)).astype(dtype)


def grad(f, x, *others, cotangent=1):
    """The gradient of x, with the same cotangent on each entry of the result."""
    x.stop_gradient = False
    y = f(x, *others)
    return paddle.grad(y, x, paddle.ones_like(y) * cotangent, allow_unused=True)[0]


def static(f):
    def traced(arguments):
        return f(*arguments)

    return lambda *arguments: paddle.jit.to_static(traced, full_graph=True)(list(arguments))
