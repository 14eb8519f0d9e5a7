"""Every backend carries a user's function through both modes and the gradient."""

import subprocess
import sys
from dataclasses import replace

import pytest

from opcheck.conformance import Bound, Gradient, Measure, backends, check
from opcheck.conformance.engine.request import Request
from opcheck.conformance.triage.replay import replay_case
from opcheck.conformance.workers.implementation import Impl

FRAMEWORKS = ["torch", "paddle", "jax"]


def need(framework):
    if not backends.is_installed(framework):
        pytest.skip(f"{framework} is not installed")


def right(x, *, negate=False):
    if len(x.shape) != 1:
        raise ValueError("x must be a vector")
    return x * (-2 if negate else 2)


@pytest.mark.parametrize("backend", FRAMEWORKS)
def test_a_right_function_passes_in_both_modes_with_its_gradient(double, backend):
    need(backend)
    report = check(double, right, backend=backend, dtypes=["float64"], jobs=1)
    assert report.ok, report.causes
    passed = {(r.mode, r.check) for r in report.results if r.status == "pass" and r.device == "cpu"}
    assert passed == {(m, c) for m in ("eager", "static") for c in ("forward", "grad", "invalid")}
    assert {r.status for r in report.results if r.device == "cuda"} in ({"unavailable"}, {"pass"})


WRONG_GRADIENT = """
def f(x, *, negate=False):
    if hasattr(x, "detach"):
        frozen = x.detach()
    else:
        import jax
        frozen = jax.lax.stop_gradient(x)
    return (x + frozen) * (-1 if negate else 1)
"""


@pytest.mark.parametrize("backend", FRAMEWORKS)
def test_the_script_of_a_wrong_gradient_shows_it_without_opcheck(double, backend, tmp_path):
    need(backend)
    (tmp_path / "kernel.py").write_text(WRONG_GRADIENT)
    options = {"dtypes": "float64", "modes": "eager", "checks": "grad", "jobs": 1}
    (cause,) = check(double, f"{tmp_path}/kernel.py:f", backend=backend, **options).causes
    assert cause.symptom == "wrong gradient"
    assert "import opcheck" not in cause.witness.script
    script = cause.witness.script + "print(repr(float(gradients[0][0])))"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == cause.witness.got, done.stderr


def test_a_graph_break_fails_in_static_mode(double):
    need("torch")

    def breaks(x, *, negate=False):
        import torch

        torch._dynamo.graph_break()
        return right(x, negate=negate)

    report = check(double, breaks, backend="torch", dtypes="float32", checks="forward", jobs=1)
    statuses = {(r.mode, r.status) for r in report.results if r.device == "cpu"}
    assert statuses == {("eager", "pass"), ("static", "fail")}


def test_a_compiler_that_is_switched_off_is_no_pass(double, tmp_path):
    need("torch")
    source = "import torch\ntorch.compiler.set_stance('force_eager')\nf = lambda x, **k: x * 2\n"
    (tmp_path / "kernel.py").write_text(source)
    options = {"dtypes": "float32", "modes": "static", "checks": "forward", "jobs": 1}
    report = check(double, f"{tmp_path}/kernel.py:f", backend="torch", **options)
    assert report.summary["pass"] == 0
    assert "fell back to eager" in report.failures[0].message


def test_not_implemented_is_unsupported_in_static_mode_too(double):
    need("torch")

    def partial(x, *, negate=False):
        if negate:
            raise NotImplementedError("no negation")
        return 2 * x

    report = check(double, partial, backend="torch", dtypes="float32", checks="forward", jobs=1)
    negated = [r for r in report.results if r.family == "negated" and r.device == "cpu"]
    assert [(r.mode, r.status) for r in negated] == [
        (m, "unsupported") for m in ("eager", "static")
    ]


TWO_OUTPUTS = """
def f(x, *, negate=False):
    return x * (-2 if negate else 2), x / (x - x)
"""


@pytest.mark.parametrize("backend", FRAMEWORKS)
def test_an_unused_complex_output_spoils_no_static_gradient_nor_its_script(
    double, backend, tmp_path
):
    need(backend)

    def near(got, exact):
        return Measure("value", abs(got - exact).max(), Bound(1e-6, 0))

    def gradient(case, weights):
        return lambda got: [near(got, 2 * weights[0])]

    spec = replace(
        double,
        dtypes=("complex64",),
        families=double.families[:1],
        outputs=lambda case: 2 * double.outputs(case),
        reference=lambda case: lambda first, _: [near(first, 2 * case.arrays[0])],
        gradient=Gradient(reference=gradient, weights=lambda case, _: (case.arrays[0], None)),
    )
    (tmp_path / "kernel.py").write_text(TWO_OUTPUTS)
    options = Request(specs=[spec], impl=Impl.of(f"{tmp_path}/kernel.py:f"))
    case_id = f"double/{backend}/complex64/cpu/static/grad/lengths/1"
    report, script = replay_case(case_id, {"double": spec}, options)
    assert report.summary["pass"] == 1, report.causes
    (tmp_path / "script.py").write_text(script)
    printed = subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True)
    assert "nan" not in printed.split("gradients:")[1]
