"""Products of matrices that have a signature of their own."""

from __future__ import annotations

from opcheck.conformance.specs.formula.declared.builder import operator
from opcheck.conformance.specs.formula.declared.steps import Tensor, torch


@operator(
    input="b m k", mat2="b k n", calls=[{"input": "b 1 k"}, {"mat2": "b k 1"}],
    invalid={"the inner lengths differ": {"mat2": "b m n"}, "there is no batch": {"input": "m k"}},
    on_empty=lambda input, mat2: (input[..., None] * mat2[:, None]).sum(2, dtype=input.dtype),
)  # fmt: skip
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two batches of matrices."""
    return torch.stack([a @ b for a, b in zip(input, mat2, strict=True)])


@operator(
    input="m n", mat1="m k", mat2="k n",
    calls=[{"input": "n"}, {"input": "m 1"}, {"beta": 0.5, "alpha": -2.0}, {"beta": 0.0}],
    invalid={"the inner lengths differ": {"mat2": "m n"}, "input is too narrow": {"input": "m k"}},
)  # fmt: skip
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    """beta·input + alpha·mat1·mat2."""
    return input * beta + (mat1 @ mat2) * alpha
