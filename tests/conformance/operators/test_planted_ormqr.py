"""The default level must catch each of these ormqr kernels, and pass the correct ones.

Every planted bug survives the usual test: one random square float32 matrix, at a loose tolerance.
"""

import numpy as np
import pytest
import scipy.linalg

from opcheck.conformance import check


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def require_shapes(input, tau, other, left):
    if input.ndim < 2 or other.ndim != input.ndim or other.shape[:-2] != input.shape[:-2]:
        raise ValueError("ranks or batches differ")
    if tuple(tau.shape) != (*input.shape[:-2], min(input.shape[-2:])):
        raise ValueError("tau has the wrong shape")
    if other.shape[-2 if left else -1] != input.shape[-2]:
        raise ValueError("other does not fit Q")


def vectors(input):
    count = min(input.shape[-2:])
    return np.tril(input[..., :count], -1) + np.eye(input.shape[-2], count, dtype=input.dtype)


def apply(v, tau, other, left, transpose):
    y = np.array(other if left else adjoint(other))
    forwards = transpose == left
    for i in range(tau.shape[-1])[:: 1 if forwards else -1]:
        scale = (tau.conj() if forwards else tau)[..., i, None, None]
        y = y - scale * v[..., i : i + 1] * (adjoint(v[..., i : i + 1]) @ y)
    return y if left else adjoint(y)


def by_reflectors(input, tau, other, *, left=True, transpose=False):
    require_shapes(input, tau, other, left)
    return apply(vectors(input), tau, other, left, transpose)


def by_explicit_q(input, tau, other, *, left=True, transpose=False):
    require_shapes(input, tau, other, left)
    v, eye = vectors(input), np.eye(input.shape[-2], dtype=input.dtype)
    q = np.broadcast_to(eye, (*input.shape[:-2], *eye.shape))
    for i in range(tau.shape[-1]):
        q = q - (q @ v[..., i : i + 1]) * (tau[..., i, None, None] * adjoint(v[..., i : i + 1]))
    q = adjoint(q) if transpose else q
    return q @ other if left else other @ q


def by_compact_wy(input, tau, other, *, left=True, transpose=False):
    require_shapes(input, tau, other, left)
    v, count = vectors(input), tau.shape[-1]
    gram, t = adjoint(v) @ v, np.zeros((*tau.shape, count), tau.dtype)
    for i in range(count):
        t[..., i, i] = tau[..., i]
        t[..., :i, i : i + 1] = -tau[..., i, None, None] * (
            t[..., :i, :i] @ gram[..., :i, i : i + 1]
        )
    t = adjoint(t) if transpose else t
    return other - (v @ (t @ (adjoint(v) @ other)) if left else ((other @ v) @ t) @ adjoint(v))


def no_conjugate(input, tau, other, left, transpose):
    if transpose:
        input, tau = input.conj(), tau.conj()
    return apply(vectors(input), tau, other, left, transpose)


def tau_not_conjugated(input, tau, other, left, transpose):
    return apply(vectors(input), tau.conj() if transpose else tau, other, left, transpose)


def right_side_order(input, tau, other, left, transpose):
    v = vectors(input)
    if not left and transpose:
        v, tau = v[..., ::-1], tau[..., ::-1]
    return apply(v, tau, other, left, transpose)


def computes_in_single(input, tau, other, left, transpose):
    narrow = np.complex64 if other.dtype.kind == "c" else np.float32
    return apply(vectors(input), tau.astype(narrow).astype(tau.dtype), other, left, transpose)


def first_tau_for_the_batch(input, tau, other, left, transpose):
    if tau.ndim > 1 and tau.size:
        tau = np.broadcast_to(tau[:1], tau.shape)
    return apply(vectors(input), tau, other, left, transpose)


def masks_by_multiplying(input, tau, other, left, transpose):
    shape = (input.shape[-2], tau.shape[-1])
    v = input[..., : shape[1]] * np.tri(*shape, -1, input.dtype) + np.eye(*shape, dtype=input.dtype)
    return apply(v, tau, other, left, transpose)


def stops_at_zero_tau(input, tau, other, left, transpose):
    return apply(
        vectors(input), tau * np.logical_and.accumulate(tau != 0, -1), other, left, transpose
    )


def recomputes_tau(input, tau, other, left, transpose):
    v = vectors(input)
    if tau.dtype.kind != "c":
        tau = np.where(tau == 0, 0, 2 / (v * v).sum(-2))
    return apply(v, tau, other, left, transpose)


def drops_the_last_block(input, tau, other, left, transpose):
    count = tau.shape[-1] // 32 * 32 or tau.shape[-1]
    return apply(vectors(input), tau[..., :count], other, left, transpose)


def skips_the_batch_tail(input, tau, other, left, transpose):
    result = apply(vectors(input), tau, other, left, transpose)
    if other.ndim == 3 and len(other) > 16:
        result[len(other) // 16 * 16 :] = other[len(other) // 16 * 16 :]
    return result


def ignores_strides(input, tau, other, left, transpose):
    return apply(vectors(input), tau, other.ravel("K").reshape(other.shape), left, transpose)


def overwrites_the_diagonal(input, tau, other, left, transpose):
    diagonal = np.arange(tau.shape[-1])
    input[..., diagonal, diagonal] = 1
    return apply(vectors(input), tau, other, left, transpose)


def rank_limit(input, tau, other, left, transpose):
    if input.ndim > 9:
        raise RuntimeError("rank must be at most 9")
    return apply(vectors(input), tau, other, left, transpose)


def flushes_small_results(input, tau, other, left, transpose):
    result = apply(vectors(input), tau, other, left, transpose)
    return np.where(abs(result) < 1e-20, 0, result)


def normalises_by_squares(input, tau, other, left, transpose):
    norm = np.sqrt((abs(other) ** 2).sum((-2, -1), keepdims=True))
    norm = np.where(norm == 0, 1, norm)
    return apply(vectors(input), tau, other / norm, left, transpose) * norm


def thin_q(input, tau, other, left, transpose):
    result = apply(vectors(input), tau, other, left, transpose)
    return result[..., : tau.shape[-1], :] if left and transpose else result


def promotes_complex64(input, tau, other, left, transpose):
    result = apply(vectors(input), tau, other, left, transpose)
    return result.astype(complex) if other.dtype.kind == "c" else result


def zero_for_no_reflectors(input, tau, other, left, transpose):
    return apply(vectors(input), tau, other, left, transpose) * bool(tau.shape[-1])


BUGS = [
    (no_conjugate, "complex64", "wrong output", "transpose=True"),
    (tau_not_conjugated, "complex128", "wrong output", "transpose=True"),
    (right_side_order, "float32", "wrong output", "left=False, transpose=True"),
    (computes_in_single, "float64", "wrong output", ""),
    (first_tau_for_the_batch, "float32", "wrong output", "batched"),
    (masks_by_multiplying, "float32", "NaN output", "unread-part"),
    (stops_at_zero_tau, "float32", "wrong output", "tau-zero"),
    (recomputes_tau, "float32", "wrong output", "arbitrary-tau"),
    (drops_the_last_block, "float32", "wrong output", ""),
    (skips_the_batch_tail, "float32", "wrong output", "batch-lengths"),
    (ignores_strides, "float32", "wrong output", "layouts and views"),
    (overwrites_the_diagonal, "float32", "changes its input input", ""),
    (rank_limit, "float32", "raises RuntimeError: rank must be at most N", "rank above 9"),
    (flushes_small_results, "float32", "wrong output", "scaled"),
    (normalises_by_squares, "float32", "NaN output", "scaled"),
    (thin_q, "float32", "wrong shape of the output", "tall input"),
    (promotes_complex64, "complex64", "wrong dtype of the output", ""),
    (zero_for_no_reflectors, "float32", "wrong output", "reflector-counts"),
]


@pytest.mark.parametrize(
    ("bug", "dtype", "symptom", "trait"), BUGS, ids=lambda v: getattr(v, "__name__", "")
)
def test_a_bug_that_survives_one_random_matrix_is_caught(bug, dtype, symptom, trait, no_torch):
    def kernel(input, tau, other, *, left=True, transpose=False):
        require_shapes(input, tau, other, left)
        return bug(input, tau, other, left, transpose)

    a, c = np.random.default_rng(0).standard_normal((2, 8, 8)).astype(np.float32)
    (input, tau), _ = scipy.linalg.qr(a, mode="raw")
    np.testing.assert_allclose(kernel(input, tau, c), scipy.linalg.qr(a)[0] @ c, atol=1e-4)

    report = check("ormqr", kernel, dtypes=[dtype], devices=["cpu"], jobs=1)
    assert {cause.symptom for cause in report.causes} == {symptom}
    assert trait in report.causes[0].description


@pytest.mark.parametrize("kernel", [by_reflectors, by_explicit_q, by_compact_wy])
def test_correct_kernels_pass_however_they_round(kernel, no_torch):
    report = check("ormqr", kernel, devices=["cpu"], jobs=1)
    assert report.ok, report.causes
    assert report.summary["pass"] > 800


def test_a_kernel_that_checks_no_shapes_is_caught(no_torch):
    def trusting(input, tau, other, *, left=True, transpose=False):
        return apply(vectors(input), tau[..., : min(input.shape[-2:])], other, left, transpose)

    report = check("ormqr", trusting, dtypes=["float32"], checks=["invalid"], jobs=1)
    assert [cause.symptom for cause in report.causes] == ["accepts invalid input"]


def in_torch(input, tau, other, *, left=True, transpose=False):
    import torch

    require_shapes(input, tau, other, left)
    count = tau.shape[-1]
    v = input[..., :count].tril(-1) + torch.eye(input.shape[-2], count, dtype=input.dtype)
    return reflect_in_torch(v, tau, other, left, transpose)


def reflect_in_torch(v, tau, other, left, transpose):
    y, forwards = other if left else other.mH, transpose == left
    for i in range(tau.shape[-1])[:: 1 if forwards else -1]:
        scale = (tau.conj() if forwards else tau)[..., i, None, None]
        y = y - scale * v[..., i : i + 1] * (v[..., i : i + 1].mH @ y)
    return (y if left else y.mH).clone()  # With no reflector it would be the input itself.


def no_gradient_for_tau(input, tau, other, **form):
    return in_torch(input, tau.detach(), other, **form)


def conjugated_gradient(input, tau, other, **form):
    tau = tau.detach() + (tau - tau.detach()).conj()
    return in_torch(input, tau, other, **form)


def gradient_leaks_to_the_diagonal(input, tau, other, *, left=True, transpose=False):
    import torch

    part = input[..., : tau.shape[-1]]
    eye = torch.eye(*part.shape[-2:], dtype=input.dtype)
    v = part.tril(-1) + eye + (part - part.detach()).tril().triu().nan_to_num(0, 0, 0)
    return reflect_in_torch(v, tau, other, left, transpose)


@pytest.mark.parametrize(
    ("kernel", "dtype", "symptoms"),
    [
        (in_torch, "complex64", []),
        (no_gradient_for_tau, "float32", ["wrong gradient of tau"]),
        (conjugated_gradient, "complex128", ["wrong gradient of tau"]),
        (gradient_leaks_to_the_diagonal, "float32", ["wrong gradient of input"]),
    ],
)
def test_gradients_are_judged(kernel, dtype, symptoms):
    pytest.importorskip("torch")
    options = {"dtypes": [dtype], "modes": ["eager"], "checks": ["grad"], "devices": ["cpu"]}
    level = "quick" if symptoms else "standard"
    report = check("ormqr", kernel, backend="torch", level=level, jobs=1, **options)
    assert [cause.symptom for cause in report.causes] == symptoms


def test_a_bug_in_static_mode_alone_is_caught():
    pytest.importorskip("torch")

    def kernel(input, tau, other, *, left=True, transpose=False):
        import torch

        lost = torch.compiler.is_compiling() and not left
        return torch.ormqr(input, tau, other, left, transpose and not lost)

    options = {"dtypes": ["float32"], "checks": ["forward"], "devices": ["cpu"]}
    (cause,) = check("ormqr", kernel, backend="torch", jobs=1, **options).causes
    assert "static only" in cause.description
    assert cause.witness.params == {"left": False, "transpose": True}
