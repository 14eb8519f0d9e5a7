"""Any deterministic torch function that runs in float64 serves in a formula."""

import copy
import os
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_map_only

from opcheck.conformance import check, from_formula
from opcheck.conformance.engine.suite.suite import plan_cases

WIDER = {torch.float32: torch.float64, torch.complex64: torch.complex128}
NARROWER = {wide: narrow for narrow, wide in WIDER.items()}


def R(*shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(sum(shape) + len(shape))
    return torch.randn(shape, dtype=dtype, generator=generator)


def C(*shape):
    return R(*shape, dtype=torch.complex64)


def definite(x):
    return x @ x.mH + len(x) * torch.eye(len(x))


def rotary(x, table):
    """As in Llama."""
    pairs = torch.view_as_complex(x.reshape(*x.shape[:-1], -1, 2))
    return torch.view_as_real(pairs * table[:, None]).flatten(3)


def ctc(scores, targets, input_lengths, target_lengths):
    return F.ctc_loss(scores.log_softmax(-1), targets, input_lengths, target_lengths)


def sinkhorn(x):
    p = x.exp()
    for _ in range(20):
        p = p / p.sum(-1, keepdim=True)
        p = p / p.sum(-2, keepdim=True)
    return p


IDS = torch.tensor([0, 2, 1, 2, 4, 0, 3])
CALLS = {
    "cdist": (torch.cdist, (R(5, 3), R(4, 3))),
    "solve": (torch.linalg.solve, (R(5, 5) + 4 * torch.eye(5), R(5, 2))),
    "cholesky": (torch.linalg.cholesky, (definite(R(5, 5)),)),
    "complex-cholesky": (torch.linalg.cholesky, (definite(C(5, 5)),)),
    "inverse": (torch.inverse, (R(5, 5) + 4 * torch.eye(5),)),
    "det": (torch.linalg.det, (R(3, 4, 4),)),
    "fft": (torch.fft.fft, (C(3, 8),)),
    "rfft": (torch.fft.rfft, (R(3, 8),)),
    "irfft": (torch.fft.irfft, (C(3, 5),)),
    "rotary": (rotary, (R(2, 5, 3, 8), torch.polar(torch.ones(5, 4), R(5, 4)))),
    "complex-and-real": (lambda z, x: (z * x).abs() + z.real, (C(3, 8), R(8))),
    "scatter_reduce": (
        lambda x, ids, y: x.scatter_reduce(0, ids, y, "mean"),
        (R(5), IDS, R(7)),
    ),
    "embedding_bag": (F.embedding_bag, (IDS, R(5, 4), torch.tensor([0, 2, 5]))),
    "bincount": (torch.bincount, (IDS, R(7))),
    "lgamma": (torch.lgamma, (R(3, 8).abs() + 0.1,)),
    "ctc_loss": (
        ctc,
        (R(9, 2, 5), torch.tensor([[1, 2, 4], [3, 3, 1]]), *torch.tensor([[9, 8], [3, 2]])),
    ),
    "adaptive_max_pool": (lambda x: F.adaptive_max_pool2d(x, 3), (R(2, 7, 8),)),
    "fake_quantize": (
        lambda x: torch.fake_quantize_per_tensor_affine(x, 0.1, 0, -128, 127),
        (R(3, 8),),
    ),
    "shifts": (lambda x, ids: x * ((ids << 2) >> 1), (R(7), IDS)),
    "grid_sample": (
        lambda x, grid: F.grid_sample(x, grid, align_corners=False),
        (R(1, 2, 5, 6), R(1, 3, 4, 2).tanh()),
    ),
    "weight_norm": (lambda v, g: torch._weight_norm(v, g, 0), (R(4, 6), R(4, 1))),
    "lstm": (torch.nn.LSTM(4, 3), (R(5, 2, 4),)),
    "sinkhorn": (sinkhorn, (R(5, 6),)),
    "above-the-mean": (lambda x: x[x > x.mean()], (R(4, 9),)),
    "nonzero": (lambda x: ((x > 0).nonzero(), x[x > 0]), (R(4, 9),)),
}


def converted(tree, dtypes):
    return tree_map_only(torch.Tensor, lambda x: x.to(dtypes.get(x.dtype, x.dtype)), tree)


def in_float64(formula, factor=1.0):
    """The formula's result in double precision, times the factor, and rounded back."""

    def rounded(result):
        scaled = tree_map_only(
            torch.Tensor, lambda y: y * factor if y.dtype in NARROWER else y, result
        )
        return converted(scaled, NARROWER)

    class Widened(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weights = torch.nn.ParameterList(copy.deepcopy(formula).parameters())

        def forward(self, *args):
            names = dict(formula.named_parameters())
            state = converted(dict(zip(names, self.weights, strict=True)), WIDER)
            return rounded(torch.func.functional_call(formula, state, converted(args, WIDER)))

    if isinstance(formula, torch.nn.Module):
        return Widened()
    return lambda *args: rounded(formula(*converted(args, WIDER)))


def judge(spec, kernel, *families, **options):
    kept = tuple(f for f in spec.families if f.__name__ in ("example", *families))
    return check(replace(spec, families=kept), kernel, level="quick", jobs=1, **options)


@pytest.mark.parametrize("name", CALLS)
def test_the_float64_result_passes_and_one_that_is_1_percent_off_fails(name):
    formula, args = CALLS[name]
    spec = from_formula(formula, args)
    report = judge(spec, in_float64(formula), assume="contiguous")
    assert report.ok, report.causes
    checks = {"forward"} if name == "bincount" else {"forward", "grad"}  # It has no derivative.
    assert {r.check for r in report.results if r.measured} == checks
    assert not judge(spec, in_float64(formula, 1.01), fail_fast=True).ok


def cases_of(spec):
    return list(plan_cases(spec, spec.defaults["dtypes"], 0, "quick"))


def test_every_family_gives_a_complex_argument_imaginary_parts():
    spec = from_formula(lambda z, x: z * x, (C(3, 8), R(8)))
    assert spec.dtypes == ("complex64", "complex128")
    cases = [p for p in cases_of(spec) if p.case.arrays[0].size]
    assert {(*(x.dtype.name for x in p.case.arrays),) for p in cases} == {("complex64", "float32")}
    assert {p.family for p in cases if np.any(p.case.arrays[0].imag)} == {p.family for p in cases}


def test_a_gradient_that_lacks_its_conjugate_fails():
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, z, table):
            ctx.save_for_backward(table)
            return z * table

        @staticmethod
        def backward(ctx, cotangent):
            return cotangent * ctx.saved_tensors[0], None

    spec = from_formula(torch.mul, (C(3, 8), C(8)), differentiate=["x0"])
    assert judge(spec, torch.mul).ok
    assert [c.symptom for c in judge(spec, Product.apply).causes] == ["wrong gradient of x0"]


def test_a_kernel_may_raise_on_a_view_on_which_its_formula_does():
    spec = from_formula(*CALLS["rotary"])
    assert judge(spec, rotary).ok


def test_a_positive_definite_matrix_is_drawn_so_in_other_sizes():
    matrices = [p.case.arrays[0] for p in cases_of(from_formula(*CALLS["cholesky"]))]
    assert max(map(len, matrices)) > 32
    assert all(np.allclose(x, x.T) and np.all(np.linalg.eigvalsh(x) > 0) for x in matrices)


def test_the_examples_shapes_are_kept_with_a_note_if_no_others_will_do():
    def formula(x):
        if (x.sum() - 1).abs() > 1e-3:
            raise ValueError("not a distribution")
        return x.log()

    spec = from_formula(formula, (torch.full((50,), 0.02),))
    assert any("Kept the example's shapes" in note for note in spec.notes)
    assert judge(spec, formula).ok
    assert not from_formula(torch.log, (torch.full((50,), 0.02),)).notes


def test_a_failure_is_shrunk_though_the_shape_of_the_result_depends_on_values():
    def kernel(x):
        return x[x > x.mean()] * (1.01 if x.shape[1] > 40 else 1)

    spec = from_formula(*CALLS["above-the-mean"])
    (cause,) = judge(spec, kernel, "lengths", checks=["forward"]).causes
    assert "41 columns" in cause.threshold


def test_an_empty_input_that_would_end_the_process_is_no_case():
    def formula(x):
        if not len(x):
            os.kill(os.getpid(), signal.SIGFPE)
        return 2 * x

    empty = [p.shapes for p in cases_of(from_formula(formula, (R(4, 9),))) if p.family == "empty"]
    assert empty == [((4, 0),)]
