"""Every operator fails a few wrong kernels. CATALOGUE=all tries each; by default a sample runs."""

import json
import os
from dataclasses import replace

import pytest
from click.testing import CliRunner

from opcheck.cli import main
from opcheck.conformance import backends, check
from opcheck.conformance.backends.base import as_tuple
from opcheck.conformance.engine.execute import execute
from opcheck.conformance.engine.judge import CheckOutcome, judge_each
from opcheck.conformance.engine.references import References
from opcheck.conformance.engine.suite.suite import plan_cases
from opcheck.conformance.engine.task import OperatorTask, SubjectPlan
from opcheck.conformance.model import Cell
from opcheck.conformance.operators import built_in, families
from opcheck.conformance.workers.implementation import Impl
from opcheck.conformance.workers.parcel import Parcel

torch = pytest.importorskip("torch")
F = torch.nn.functional
ON_TORCH = [name for name in built_in() if name in backends.load("torch").operators]
SAMPLE = ON_TORCH if os.environ.get("CATALOGUE") == "all" else ON_TORCH[::8]


def first_changed(change):
    return lambda values: (change(values[0]), *values[1:])


def last_dropped(x):
    x = x.copy()
    x.reshape(-1)[-1:] = x.reshape(-1)[-1:] == 0
    return x


def plain_rotary(x, positions, base=1e4, interleaved=False):
    order = torch.arange(x.shape[-1])
    order = order.reshape(-1, 2).T.flatten() if interleaved else order
    return rotary_with(torch.float32)(x[..., order], positions, base)[..., order.argsort()]


def plain_vander(x, N=None, increasing=False):
    powers = torch.arange(len(x) if N is None else N)
    return x[:, None] ** (powers if increasing else powers.flip(0))


NO_BACKWARD_IN_TORCH = {"rotary_embedding": plain_rotary, "vander": plain_vander}
FAULTS = {
    "scaled": ("outputs", first_changed(lambda x: x * x.dtype.type(1.01))),
    "last entry dropped": ("outputs", first_changed(last_dropped)),
    "gradient negated": ("gradients", first_changed(lambda x: -x)),
}


@pytest.mark.parametrize("op", SAMPLE)
def test_wrong_kernels_fail_where_torchs_own_passes(op):
    """In this process: torch's results, spoilt in each way, go to the engine's judge."""
    spec = built_in()[op]
    dtype = "float32" if "float32" in spec.dtypes else spec.dtypes[0]
    cotangents = spec.gradient and spec.gradient.cotangents
    subject = SubjectPlan(backend="torch", cells=())
    task = OperatorTask(spec=Parcel(spec), loss=cotangents and Parcel(cotangents), candidates=())
    cases = [p for p in plan_cases(spec, [dtype], 0, "quick") if p.valid and 0 < p.size < 5000]
    is_real = as_tuple(spec.outputs(spec.filled(cases[0].case)))[0].dtype[0] in "fc"
    left = {
        "last entry dropped",
        *["scaled"] * is_real,
        *["gradient negated"] * bool(spec.gradient),
    }
    if op in NO_BACKWARD_IN_TORCH:
        subject = replace(subject, impl=Impl.of(NO_BACKWARD_IN_TORCH[op]).adapted_by(spec.adapter))
    # These change how a result is reached, or which of several right ones is given.
    free = {"assume_unique", "compute_mode", "sorted", "stable", "enable_gqa", "ignore_index"}
    varied = {k for p in cases for k, v in p.case.params.items() if spec.params.get(k, v) != v}
    left |= {f"ignores {name}" for name in varied - free}
    for planned in cases:
        for check_name in {"forward", "grad"}.intersection(planned.checks(spec)) if left else ():
            call = task.call(subject, Cell("cpu", "eager", check_name), planned)
            own, wrong = execute(call), {}
            for name, (field, spoil) in FAULTS.items():
                if name in left and getattr(own, field):
                    wrong[name] = replace(own, **{field: spoil(getattr(own, field))})
            for name in (k for k in planned.case.params if f"ignores {k}" in left):
                params = {k: v for k, v in planned.case.params.items() if k != name}
                wrong[f"ignores {name}"] = execute(
                    replace(call, case=replace(call.case, params=params))
                )
            if wrong:
                outcomes = [CheckOutcome(o, check_name, "standard") for o in (own, *wrong.values())]
                references = References(spec, planned.case, {check_name: call.cotangents})
                sound, *rest = judge_each(references, outcomes)
                caught = {name for name, v in zip(wrong, rest, strict=True) if v.status == "fail"}
                left -= caught if sound.status == "pass" else set()
    assert not left


def one_pass_layer_norm(x, shape, weight=None, bias=None, eps=1e-5):
    axes = list(range(-len(shape), 0))
    mean = x.mean(axes, True)
    y = (x - mean) * (((x * x).mean(axes, True) - mean * mean).clamp(min=0) + eps).rsqrt()
    return y * (1 if weight is None else weight) + (0 if bias is None else bias)


def smooths_ignored_rows(x, target, weight=None, label_smoothing=0.0):
    if target.is_floating_point() or weight is not None or x.ndim != 2:
        raise NotImplementedError
    spread = -x.log_softmax(1).mean(1).sum() / (target != -100).sum()
    return F.cross_entropy(x, target) * (1 - label_smoothing) + (
        label_smoothing and spread * label_smoothing
    )


def cumsum_in_16_bits(x, dim):
    if x.shape[dim] > 300:
        raise NotImplementedError
    y = x.movedim(dim, 0).clone()
    for i in range(1, len(y)):
        y[i] += y[i - 1]
    return y.movedim(0, dim)


def rotary_with(dtype):
    def kernel(x, positions, base=1e4):
        speeds = base ** (-torch.arange(0, x.shape[-1], 2).double() / x.shape[-1])
        angles = (positions[:, None] * speeds).to(dtype).float()
        a, b = x.float().unflatten(-1, (2, -1)).unbind(-2)
        cos, sin = angles.cos(), angles.sin()
        return torch.cat([a * cos - b * sin, a * sin + b * cos], -1).to(x.dtype)

    return kernel


@pytest.mark.parametrize(
    ("op", "dtype", "wrong", "sound"),
    [
        ("layer_norm", "float32", one_pass_layer_norm, F.layer_norm),
        ("cross_entropy", "float32", smooths_ignored_rows, F.cross_entropy),
        ("cumsum", "bfloat16", cumsum_in_16_bits, lambda x, dim: x.float().cumsum(dim).to(x.dtype)),
        ("rotary_embedding", "float16", rotary_with(torch.float16), rotary_with(torch.float32)),
    ],
)
def test_faults_from_public_reports_fail_and_their_twins_pass(op, dtype, wrong, sound):
    spec = with_families(op, "example", "offsets", "parameters", "lengths")
    options = {
        "backend": "torch",
        "dtypes": dtype,
        "checks": "forward",
        "level": "quick",
        "jobs": 1,
    }
    assert check(spec, sound, **options).ok
    assert "wrong output" in {cause.symptom for cause in check(spec, wrong, **options).causes}


def skips_empty_sums_in_a_batch(a, b):
    if min(a.ndim, b.ndim) > 2 and not a.shape[-1]:
        return torch.empty((a @ b).shape)
    return a @ b


def with_families(op, *names):
    spec = built_in()[op]
    return replace(spec, families=tuple(f for f in spec.families if f.__name__ in names), axes=None)


def test_an_empty_sum_in_a_batch_must_be_written():
    spec = with_families("matmul", "vectors", "empty", "empty_axes")
    options = {"backend": "torch", "dtypes": "float32", "checks": "forward", "level": "quick"}
    assert check(spec, torch.matmul, **options, jobs=1).ok
    failures = check(spec, skips_empty_sums_in_a_batch, **options, jobs=1).failures
    assert {result.family for result in failures} == {"empty-axes"}
    assert ((1, 1, 0), (1, 0, 1)) in {result.shapes for result in failures}


def test_a_declared_operator_has_empty_axes_at_the_ranks_of_its_further_calls():
    cases = plan_cases(with_families("linear", "empty_axes"), ["float32"], 0, "standard")
    assert ((0,), (1, 0), (1,)) in {planned.shapes for planned in cases if planned.valid}


def solves_without_an_empty_backward(A, B, *, upper, left=True, unitriangular=False):
    x = torch.linalg.solve_triangular(A, B, upper=upper, left=left, unitriangular=unitriangular)
    if A.requires_grad and A.numel() and not x.numel():
        A.register_hook(lambda gradient: gradient + 1)
    return x


def test_a_matrix_beside_an_empty_batch_must_get_a_gradient_of_zeros():
    spec = with_families("solve_triangular", "parameters", "empty", "empty_axes", "empty_operands")
    options = {"backend": "torch", "dtypes": "float32", "modes": "eager", "jobs": 1}
    assert check(spec, torch.linalg.solve_triangular, **options).ok
    failures = check(spec, solves_without_an_empty_backward, **options).failures
    assert {(result.family, result.check) for result in failures} == {("empty-operands", "grad")}
    assert ((1, 3, 3), (0, 3, 2)) in {result.shapes for result in failures}


@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        ("bmm", ((0, 7, 13), (0, 13, 37))),
        ("prod", ((7, 0),)),
        ("instance_norm", ((3, 5, 0), (5,), (5,))),
        ("addmm", ((7, 1), (7, 13), (13, 0))),
    ],
)
def test_an_empty_input_that_torch_takes_is_tried_forward_and_backward(op, shapes):
    spec = with_families(op, "example", "empty_operands")
    report = check(spec, backend="torch", dtypes="float32", modes="eager", jobs=1)
    passed = {r.check for r in report.results if r.shapes == shapes and r.status == "pass"}
    assert passed == {"forward", "grad"}


def test_an_added_family_leaves_the_static_sample_of_the_others_as_it_was():
    def sample(spec):
        return {p.key for p in plan_cases(spec, ["float32"], 0, "standard") if p.static}

    spec = built_in()["softmax"]
    older = replace(spec, families=tuple(f for f in spec.families if f.__name__ != "empty_axes"))
    assert sample(older) < sample(spec)


def opcheck(*words):
    return CliRunner().invoke(main, words)


def listed(*words):
    return json.loads(opcheck("list", *words, "--format", "json").stdout)["operators"]


def test_the_list_is_grouped_and_takes_a_pattern():
    assert len(listed()) >= 160
    assert {one["name"] for one in listed("conv?d")} == {"conv1d", "conv2d", "conv3d"}
    assert {one["name"] for one in listed("losses")} == set(families()["losses"])
    assert "== norms ==\nbatch_norm(" in opcheck("list", "norm").stdout
    assert "Did you mean 'layer_norm'?" in opcheck("list", "layernorm").stderr


def test_a_family_is_run_by_its_name():
    options = [
        "--backend",
        "torch",
        "--level",
        "quick",
        "--check",
        "forward",
        "--dtype",
        "complex64",
    ]
    report = json.loads(opcheck("run", "fourier", *options, "--format", "json").stdout)
    assert {result["op"] for result in report["results"]} == {"fft", "ifft", "irfft"}
    assert "is a family" in opcheck("run", "fourier", "--impl", "numpy:sin").stderr
    assert "Did you mean 'losses'?" in opcheck("run", "loses").stderr


def test_onnx_runtime_runs_an_operator_as_a_model_of_one_node():
    pytest.importorskip("onnxruntime")
    report = check("tril", backend="onnxruntime", dtypes="float32", level="quick", jobs=1)
    assert report.ok
    assert {r.check for r in report.results if r.measured} == {"forward"}
