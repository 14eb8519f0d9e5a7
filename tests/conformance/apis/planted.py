"""Adds functions to Paddle: a sound one, and a wrong twin of it for each thing that is checked."""

import functools
import os

import paddle

DOC = """x times y, along an axis.

Args:
    x (Tensor): float32, float64 or int64. Alias: ``input``.
    y (Tensor): Of the same shape.
    negated (bool, optional): Whether the sign changes.
    mode (str, optional): 'plain' or 'twice'.

Examples:
    .. code-block:: python

        >>> import paddle
        >>> paddle.device.set_device('gpu')  # doctest: +REQUIRES(env:GPU)
        >>> x = paddle.rand([2,
        ...                  3])
        >>> paddle.{name}(x, x + 1)
"""


def product(x, y, negated=False, mode="plain"):
    if x.shape != y.shape or x.ndim != 2:
        raise ValueError("it takes two matrices of one shape")
    result = x * y
    result = result + result if mode == "twice" else result
    return -result if negated else result


def in_place(x, y, negated=False, mode="plain"):
    return paddle.assign(product(x.clone(), y, negated, mode), x)


def plant(name, change=lambda result, *_: result, *, method=None, twin=None, has_alias=True):
    def function(x, y, negated=False, mode="plain", *, out=None):
        result = change(product(x, y, negated, mode), x, y, negated, mode)
        return result if out is None or name == "deaf_out" else paddle.assign(result, out)

    @functools.wraps(function)
    def aliased(*args, **kwargs):
        if has_alias and "input" in kwargs:
            kwargs["x"] = kwargs.pop("input")
        return function(*args, **kwargs)

    aliased.__doc__ = DOC.format(name=name)
    setattr(paddle, name, aliased)
    setattr(paddle.Tensor, name, method or aliased)
    if twin:
        setattr(paddle, f"{name}_", twin)


def unpacked(result, x, y, *_):
    return result if x.is_contiguous() else result + 1


def on_empty(action):
    return lambda result, x, *_: action() if 0 in x.shape else result


def needs_both(result, x, y, *_):
    return result + (result - result.detach()) * int(x.stop_gradient != y.stop_gradient)


plant("sound", twin=in_place)
plant("coarse", lambda result, x, *_: result * 1.001 if x.dtype == paddle.float32 else result)
plant("bad_view", unpacked)
plant("bad_graph", lambda result, *_: result if paddle.in_dynamic_mode() else result * 2)
plant("bad_gradient", lambda result, *_: 2 * result - result.detach())
plant("bad_flag", lambda r, x, y, negated, _: 2 * r - r.detach() if negated else r)
plant("bad_word", lambda r, x, y, _, mode: 2 * r - r.detach() if mode == "twice" else r)
plant("bad_alone", needs_both)
plant("bad_method", method=lambda x, y, **_: x + y)
plant("bad_twin", twin=lambda x, y, negated=False, mode="plain": x * 0)
plant("bad_alias", has_alias=False)
plant("deaf_out")
plant("no_empty", on_empty(lambda: 1 / 0))
plant("dies", on_empty(os.abort))
plant("noisy", lambda result, *_: result + 0 * paddle.rand([1]).astype(result.dtype))
