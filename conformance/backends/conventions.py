"""Translations that several frameworks need."""

import numpy as np

from opcheck.conformance.calls import Call
from opcheck.conformance.dtypes import Array


def fold_into_triangle(call: Call, gradient: Array) -> Array:
    """From the gradient over Hermitian matrices to that of a function which reads one triangle.

    torch and Paddle return the first, half of it in each triangle. See the derivative in
    https://docs.pytorch.org/docs/stable/generated/torch.linalg.eigh.html, which takes A to be
    Hermitian. A gradient that is already zero in the other triangle stays as it is.
    """
    with np.errstate(all="ignore"):
        both = gradient + gradient.conj().swapaxes(-1, -2)
    strict = np.tril(both, -1) if call.params["UPLO"] == "L" else np.triu(both, 1)
    return np.where(np.eye(gradient.shape[-1], dtype=bool), gradient, strict)
