"""The tangent of ormqr, and that of its gradient, in differentiable torch operations.

All is put as a product from the left, Y = C − V·W. Row j of A is the projection of what reflector j
meets, and W = diag(t)·A. So A = VᴴC − N·W, where N keeps entry (i, l) of VᴴV if reflector l acts
before reflector i: one triangular system in place of a loop. A cotangent G takes the same steps in
the other order, with conj(t), giving A′ and W′. The gradients are then

    C: G − V·W′      t: −Σ A′∘conj(A) along rows      V: V(Z + Zᴴ) − G·Wᴴ − C·W′ᴴ,

where Z keeps those entries of W′Wᴴ that N keeps. The system is solved in double precision, since it
is less stable than the kernels' sweeps.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from opcheck.kernels_native.common.torch_transforms import or_zeros


@dataclass(frozen=True)
class _Dual:
    """A matrix with its tangent."""

    value: Tensor
    change: Tensor

    @classmethod
    def of(cls, value: Tensor, change: Tensor | None) -> "_Dual":
        wide = torch.promote_types(value.dtype, torch.float64)
        return cls(value.to(wide), or_zeros(change, value).to(wide))

    @property
    def adjoint(self) -> "_Dual":
        return _Dual(self.value.mH, self.change.mH)

    def conjugate(self) -> "_Dual":
        return _Dual(self.value.conj(), self.change.conj())

    def triangle(self, lower: bool) -> "_Dual":
        parts = self.value, self.change
        return _Dual(*(part.tril(-1) if lower else part.triu(1) for part in parts))

    def __add__(self, other: "_Dual") -> "_Dual":
        return _Dual(self.value + other.value, self.change + other.change)

    def __mul__(self, other: "_Dual") -> "_Dual":
        return _Dual(
            self.value * other.value, self.change * other.value + self.value * other.change
        )

    def __matmul__(self, other: "_Dual") -> "_Dual":
        return _Dual(
            self.value @ other.value, self.change @ other.value + self.value @ other.change
        )


def _projections(v: _Dual, t: _Dual, n: _Dual, c: _Dual, ascending: bool) -> _Dual:
    """A, from (I + N·diag(t))·A = VᴴC."""
    system, known = n * _Dual(t.value.mT, t.change.mT), v.adjoint @ c

    def solve(right: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(
            system.value, right, upper=not ascending, unitriangular=True
        )

    a = solve(known.value)
    return _Dual(a, solve(known.change - system.change @ a))


class Moving:
    """The product at (input, tau, other), as these move along `changes`."""

    def __init__(
        self,
        arrays: tuple[Tensor, Tensor, Tensor],
        changes: tuple[Tensor | None, Tensor | None, Tensor | None],
        left: bool,
        transpose: bool,
    ) -> None:
        input, tau, other = map(_Dual.of, arrays, changes)
        self._dtype, self._left, self._ascending = arrays[0].dtype, left, left == transpose
        order, self._columns = input.value.shape[-2:]
        count = min(order, self._columns)
        below = _Dual(*(x.narrow(-1, 0, count).tril(-1) for x in (input.value, input.change)))
        ones = torch.eye(order, count, dtype=below.value.dtype, device=below.value.device)
        self._v = _Dual(below.value + ones, below.change)
        t = _Dual(tau.value[..., None], tau.change[..., None])
        self._t = t.conjugate() if self._ascending else t
        self._n = (self._v.adjoint @ self._v).triangle(self._ascending)
        self._c = other if left else other.adjoint
        self._a = _projections(self._v, self._t, self._n, self._c, self._ascending)
        self._w = self._t * self._a

    def result(self) -> Tensor:
        """The tangent of the result."""
        return self._reflected(self._c, self._w)

    def gradients(self, cotangent: Tensor, change: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """The tangents of the three gradients, while the cotangent moves along `change`."""
        g = _Dual.of(cotangent, change)
        g = g if self._left else g.adjoint
        v, t = self._v, self._t.conjugate()
        a = _projections(v, t, self._n.adjoint, g, not self._ascending)
        w = t * a
        z = (w @ self._w.adjoint).triangle(self._ascending)
        for_v = (v @ (z + z.adjoint)).change - (g @ self._w.adjoint + self._c @ w.adjoint).change
        for_input = torch.nn.functional.pad(for_v.tril(-1), (0, self._columns - for_v.shape[-1]))
        for_t = -(a * self._a.conjugate()).change.sum(-1)
        for_tau = for_t.conj() if self._ascending else for_t
        return self._narrowed(for_input), self._narrowed(for_tau), self._reflected(g, w)

    def _reflected(self, c: _Dual, w: _Dual) -> Tensor:
        change = c.change - (self._v @ w).change
        return self._narrowed(change if self._left else change.mH)

    def _narrowed(self, wide: Tensor) -> Tensor:
        return wide.to(self._dtype).resolve_conj()
