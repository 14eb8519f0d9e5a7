"""The tangents of eigh, and the derivatives of its gradient, in differentiable torch operations.

With F[i, j] = 1 / (w[j] − w[i]) off the diagonal and 0 on it, a Hermitian change A moves the
eigenvalues by the diagonal of P = VᴴAV, and the vectors by V(F∘P). The gradient is VKVᴴ, folded
onto one triangle, where K = diag(gw) + F∘skew(VᴴG) for the cotangents gw and G.
"""

import math

import torch
from torch import Tensor

from opcheck.kernels_native.common.torch_transforms import or_zeros


def tangents(w: Tensor, v: Tensor, dx: Tensor, lower: bool) -> tuple[Tensor, Tensor]:
    f = _inverse_gaps(w)
    # This is v itself, but the branch that is never taken passes its NaN to a gradient.
    v = torch.where(torch.ones_like(v, dtype=torch.bool), v, v * _nan_if_repeated(f))
    p = v.mH @ _hermitian(dx, lower) @ v
    return _diagonal(p), v @ (f * p)


class Gradient:
    """The gradient as a function of (w, V, gw, G). G is None where no loss uses the vectors."""

    def __init__(self, w: Tensor, v: Tensor, gw: Tensor, g: Tensor | None, lower: bool) -> None:
        self._v, self._g, self._lower = v, g, lower
        self._f = _inverse_gaps(w)
        self._coupling = torch.zeros_like(v) if g is None else self._f * _skew(v.mH @ g)
        self._k = torch.diag_embed(gw) + self._coupling

    def backward(self, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        av = _hermitian(cotangent, self._lower) @ self._v
        p = self._v.mH @ av
        for_v = 2 * _nan_if_repeated(self._f) * (av @ self._k)
        if self._g is None:
            return None, for_v, _diagonal(p), None
        turn = self._f * p
        for_w = -2 * (turn.conj() * self._coupling).real.sum(-2)
        return for_w, for_v + self._g @ turn.mH, _diagonal(p), self._v @ turn

    def tangent(
        self, dw: Tensor | None, dv: Tensor | None, dgw: Tensor | None, dg: Tensor | None
    ) -> Tensor:
        v, g, dv = self._v, self._g, or_zeros(dv, self._v)
        dk = torch.zeros_like(v) if dgw is None else torch.diag_embed(dgw).to(v.dtype)
        if g is not None:
            dk = dk + self._f * _skew(dv.mH @ g + v.mH @ or_zeros(dg, g))
            if dw is not None:
                dk = dk - self._f * (self._coupling * _gaps(dw))
        half = (dv @ self._k + v @ dk / 2) @ v.mH
        return _onto_triangle(half + half.mH, self._lower)


def _gaps(w: Tensor) -> Tensor:
    return w[..., None, :] - w[..., :, None]


def _inverse_gaps(w: Tensor) -> Tensor:
    on_diagonal = torch.eye(w.shape[-1], dtype=torch.bool, device=w.device)
    return _gaps(w).masked_fill(on_diagonal, math.inf).reciprocal()


def _nan_if_repeated(f: Tensor) -> Tensor:
    """For each matrix, NaN or 1. At equal eigenvalues a second derivative is a limit 0/0 that the
    cotangents do not determine, and that the gradient's kernel would take for 0."""
    return torch.where(f.isinf().any(-1).any(-1), math.nan, 1.0).to(f.dtype)[..., None, None]


def _skew(m: Tensor) -> Tensor:
    return (m - m.mH) / 2


def _diagonal(m: Tensor) -> Tensor:
    return m.diagonal(0, -2, -1).real


def _strict_triangle(m: Tensor, lower: bool) -> Tensor:
    return m.tril(-1) if lower else m.triu(1)


def _hermitian(x: Tensor, lower: bool) -> Tensor:
    """The matrix that eigh reads from x."""
    part = _strict_triangle(x, lower)
    return part + part.mH + torch.diag_embed(_diagonal(x))


def _onto_triangle(m: Tensor, lower: bool) -> Tensor:
    """The adjoint of `_hermitian`, for a Hermitian m."""
    return 2 * _strict_triangle(m, lower) + torch.diag_embed(_diagonal(m))
