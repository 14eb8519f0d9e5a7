"""Sparse operators on torch tensors: correct ones, and ones with a wrong gradient or graph."""

import torch


def dims(x, axis):
    return tuple(range(x.ndim)) if axis is None else (axis,) if isinstance(axis, int) else axis


def sum_of_the_dense_tensor(x, *, axis=None, keepdim=False):
    return x.to_dense().sum(dims(x, axis), keepdim=keepdim)


def max_sharing_ties_equally(x, *, axis=None, keepdim=False):
    return x.to_dense().amax(dims(x, axis), keepdim=keepdim)


def with_gradient(forward, derivative):
    """`forward` on the dense tensor; its gradient is the cotangent times `derivative`."""

    class Reduce(torch.autograd.Function):
        @staticmethod
        def forward(ctx, dense, axes):
            result = forward(dense, axes, keepdim=True)
            ctx.weights = derivative(dense, result, axes)
            return result

        @staticmethod
        def backward(ctx, cotangent):
            return cotangent * ctx.weights, None

    def operator(x, *, axis=None, keepdim=False):
        result = Reduce.apply(x.to_dense(), dims(x, axis))
        return result if keepdim else result.squeeze(dims(x, axis))

    return operator


def _first_winner(dense, result, axes):
    wins = dense == result
    order = torch.arange(dense.numel(), 0, -1).reshape(dense.shape) * wins
    first = wins & (order == order.amax(axes, keepdim=True))
    return torch.where(dense.isnan(), dense, first.to(dense.dtype))


def _every_winner(dense, result, axes):
    return torch.where(dense.isnan(), dense, (dense == result).to(dense.dtype))


def _largest_stored(dense, result, axes):
    stored = dense.masked_fill(dense == 0, -torch.inf)
    return _first_winner(stored, stored.amax(axes, keepdim=True), axes)


max_choosing_the_first_tie = with_gradient(torch.amax, _first_winner)
max_paying_every_tie_in_full = with_gradient(torch.amax, _every_winner)
max_paying_a_stored_loser = with_gradient(torch.amax, _largest_stored)
sum_without_gradient_at_stored_zeros = with_gradient(torch.sum, lambda dense, *_: dense != 0)


def sum_with_gradient_counted_for_each_duplicate(x, *, axis=None, keepdim=False):
    """The gradient reuses the input's indices, so its duplicates add up."""

    class Densify(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.indices = x._indices()
            return x.to_dense()

        @staticmethod
        def backward(ctx, cotangent):
            values = cotangent[tuple(ctx.indices)]
            return torch.sparse_coo_tensor(ctx.indices, values, cotangent.shape)

    dense = Densify.apply(x) if x.is_sparse and x.ndim else x.to_dense()
    return dense.sum(dims(x, axis), keepdim=keepdim)


def sum_with_a_shortcut_for_no_entries(x, *, axis=None, keepdim=False):
    """Right in eager mode. A traced tensor has no entries, so the graph keeps the shortcut."""
    result = sum_of_the_dense_tensor(x, axis=axis, keepdim=keepdim)
    return result * 0 if x._nnz() == 0 else result
