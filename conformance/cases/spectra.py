"""Matrices whose eigenvalues or singular values are chosen."""

import numpy as np

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model.arrays.entries import Array


def halvings(n: int, bits: int) -> Array:
    """n powers of two, falling evenly from 1 to 2**-bits."""
    return np.ldexp(1.0, -(np.arange(n) * bits // max(n - 1, 1)))


def on_circle(draw: Draw, shape: tuple[int, ...]) -> tuple[Array, Array]:
    t = draw.uniform(shape)
    return (1 - t * t) / (1 + t * t), 2 * t / (1 + t * t)


def with_spectrum(draw: Draw, spectrum: Array) -> Array:
    """Q·diag(spectrum)·Qᴴ for each row of `spectrum`, with Q a product of random rotations."""
    *batch, n = spectrum.shape
    real = spectrum[..., None] * np.eye(n)
    imaginary = np.zeros_like(real)
    for _ in range(n.bit_length() + 2):
        order = draw.permutation(n)
        p, q = order[: n // 2], order[n // 2 : n // 2 * 2]
        cosine, sine = on_circle(draw, (*batch, n // 2, 1))
        along, across = on_circle(draw, (*batch, n, 1)) if draw.is_complex else (1.0, 0.0)
        # Rotate the rows and turn their phases; then do the same to the adjoint.
        for _side in range(2):
            for part in (real, imaginary):
                first, second = part[..., p, :], part[..., q, :]
                part[..., p, :] = cosine * first - sine * second
                part[..., q, :] = sine * first + cosine * second
            turned = along * real - across * imaginary, across * real + along * imaginary
            real, imaginary = turned[0].swapaxes(-1, -2), -turned[1].swapaxes(-1, -2)
    return from_lower(draw, real, imaginary)


def from_lower(draw: Draw, real: Array, imaginary: Array | float = 0.0) -> Array:
    """The Hermitian matrix with this lower triangle, in the dtype under test."""
    x = hermitian(draw.cast(real, imaginary * (1 - np.eye(real.shape[-1]))), lower=True)
    return np.ascontiguousarray(x + 0)  # Adding zero turns the conjugate's -0 into 0.


def adjoint(a: Array) -> Array:
    return np.conj(a).swapaxes(-1, -2)


def hermitian(x: Array, lower: bool) -> Array:
    """The matrices that one triangle of `x` stands for."""
    below = np.tri(x.shape[-1], dtype=bool)
    return np.where(below if lower else below.T, x, adjoint(x))
