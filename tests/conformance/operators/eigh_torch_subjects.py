"""torch implementations of eigh with a gradient written by hand, most of them wrongly."""

import torch


def _solve(x, uplo):
    below = torch.ones(x.shape[-2:], dtype=torch.bool).tril()
    a = torch.where(below if uplo == "L" else below.mT, x, x.mH)
    if uplo not in ("L", "U") or not torch.isfinite(a).all():
        raise ValueError("expected a finite triangle, 'L' or 'U'")
    return torch.linalg.eigh(a)


def _gradient(w, v, grad_w, grad_v, *, over_gap=torch.div, adjoint=torch.adjoint):
    inner = torch.diag_embed(grad_w).to(v.dtype)
    if grad_v is not None:
        m = v.mH @ grad_v
        gaps = w[..., None, :] - w[..., None] + torch.eye(w.shape[-1])
        inner = inner + over_gap((m - m.mH) / 2, gaps)
    return v @ inner @ adjoint(v)


def _with_backward(backward):
    class Eigh(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, uplo):
            w, v = _solve(x, uplo)
            ctx.set_materialize_grads(False)
            ctx.save_for_backward(w, v)
            return w, v

        @staticmethod
        def backward(ctx, grad_w, grad_v):
            return backward(*ctx.saved_tensors, grad_w, grad_v), None

    return lambda x, *, UPLO="L": Eigh.apply(x, UPLO)


correct = _with_backward(_gradient)
ignores_the_vectors = _with_backward(lambda w, v, grad_w, _: _gradient(w, v, grad_w, None))
transposes_without_conjugating = _with_backward(
    lambda *saved: _gradient(*saved, adjoint=lambda v: v.mT)
)
broadens_the_gaps = _with_backward(
    lambda *saved: _gradient(*saved, over_gap=lambda m, gap: m * gap / (gap * gap + 1e-20))
)
divides_zero_by_a_zero_gap = _with_backward(
    lambda w, v, grad_w, grad_v: _gradient(w, v, grad_w, 0 * v if grad_v is None else grad_v)
)


def loses_uplo_when_compiled(x, *, UPLO="L"):
    if torch.compiler.is_compiling():
        return torch.linalg.eigh(x)
    return _solve(x, UPLO)
