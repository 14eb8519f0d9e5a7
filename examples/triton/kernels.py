"""A log-softmax over the last axis of a matrix, with its backward pass."""

import torch
import triton
import triton.language as tl

MOST_COLUMNS = 2**16  # A row is one block.


@triton.jit
def _forward(x_ptr, y_ptr, row_stride, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    lanes = tl.arange(0, BLOCK)
    inside = lanes < columns
    x = tl.load(x_ptr + row * row_stride + lanes, mask=inside, other=-float("inf")).to(tl.float32)
    shifted = x - tl.max(x, axis=0)
    y = shifted - tl.log(tl.sum(tl.exp(shifted), axis=0))
    tl.store(y_ptr + row * columns + lanes, y, mask=inside)


@triton.jit
def _backward(y_ptr, dy_ptr, dx_ptr, columns, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    places = tl.program_id(0).to(tl.int64) * columns + lanes
    y = tl.load(y_ptr + places, mask=lanes < columns, other=0.0).to(tl.float32)
    dy = tl.load(dy_ptr + places, mask=lanes < columns, other=0.0).to(tl.float32)
    tl.store(dx_ptr + places, dy - tl.exp(y) * tl.sum(dy, axis=0), mask=lanes < columns)


class _LogSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        rows, columns = x.shape
        y = torch.empty(x.shape, dtype=x.dtype, device=x.device)
        _forward[(rows,)](x, y, x.stride(0), columns, BLOCK=triton.next_power_of_2(columns))
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, dy):
        (y,) = ctx.saved_tensors
        rows, columns = y.shape
        dx = torch.empty_like(y)
        _backward[(rows,)](y, dy.contiguous(), dx, columns, BLOCK=triton.next_power_of_2(columns))
        return dx


def log_softmax(x):
    assert x.is_cuda
    assert x.stride(1) == 1, "a row's entries must be adjacent"
    assert 0 < x.shape[1] <= MOST_COLUMNS
    return _LogSoftmax.apply(x)
