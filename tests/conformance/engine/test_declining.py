"""Against a formula, a kernel declines on purpose. Any other exception is its fault."""

import ctypes
import json
import shutil
import subprocess
import sysconfig
from dataclasses import replace
from functools import partial
from importlib import import_module

import numpy as np
import pytest

from opcheck.conformance import check, from_formula
from opcheck.conformance.engine.calls.intent import is_deliberate
from opcheck.conformance.operators import built_in

torch = pytest.importorskip("torch")
F = torch.nn.functional
X = torch.linspace(-2, 2, 4 * 64).view(4, 64)


def twice(x):
    return x * 2


def is_meant(kernel):
    assert kernel(X) is not None
    with pytest.raises(Exception) as raised:  # noqa: PT011
        kernel(X[:1, :63])
    return is_deliberate(raised.value.with_traceback(raised.tb.tb_next), kernel)


def asserts(x):
    assert x.shape[-1] == 64
    return x * 2


def require(condition):
    if not condition:
        raise ValueError("no")
    return True


def in_blocks(x):
    return x.view(-1, 64).mul(2).view(x.shape)


def passes_it_on(x):
    try:
        return in_blocks(x)
    except RuntimeError as error:
        raise error


def rewords(x):
    try:
        return in_blocks(x)
    except RuntimeError as error:
        raise ValueError("rows must be blocks of 64") from error


def unpacks(x):
    _, _, _, last = x
    return last


class Asserts(torch.nn.Module):
    def forward(self, x):
        return asserts(x)


@pytest.mark.parametrize(
    "kernel",
    [
        asserts,
        rewords,
        Asserts(),
        partial(asserts),
        lambda x: require(len(x) > 1),
        lambda x: torch._check(len(x) > 1) or x,
        lambda x: torch._check_value(len(x) > 1, lambda: "no") or x,
        lambda x: torch._assert(len(x) > 1, "no") or x,
        torch.library.custom_op(
            "declining::f", asserts, mutates_args=(), schema="(Tensor x) -> Tensor"
        ),
        partial(F.batch_norm, running_mean=None, running_var=None, training=True),
    ],
)
def test_an_assert_a_raise_or_a_check_of_its_own_is_meant(kernel):
    assert is_meant(kernel)


@pytest.mark.parametrize(
    "kernel",
    [
        in_blocks,
        passes_it_on,
        unpacks,
        torch.nn.Linear(64, 2),
        lambda x: x[:, 63],
        lambda x: 1 // (len(x) - 1),
        lambda x: F.batch_norm(x, None, None, training=True),
        lambda x: np.split(x.numpy(), 2),
        lambda x: json.loads("1" * (len(x) - 1)),
        lambda x: torch._check(len(x) > 1 or x[:, 63].any()) or x,
        torch.library.custom_op(
            "declining::g", in_blocks, mutates_args=(), schema="(Tensor x) -> Tensor"
        ),
    ],
)
def test_what_a_library_or_the_interpreter_raises_is_not(kernel):
    assert not is_meant(kernel)


def test_an_installed_package_is_the_kernels_if_it_handles_tensors(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    for name in ("some_kernels", "some_tool"):
        (folder / f"{name}.py").write_text("def f(x):\n    assert len(x) > 1\n    return x\n")
    monkeypatch.syspath_prepend(folder)
    kernels, tool = import_module("some_kernels"), import_module("some_tool")
    assert is_meant(kernels.f)
    assert is_meant(lambda x: kernels.f(x))
    assert not is_meant(lambda x: tool.f([0] * len(x)))


EXTENSION = """
#include <Python.h>
PyObject* twice(PyObject* x) {
  Py_ssize_t rows = PyObject_Length(x);
  if (rows == 1) return PyErr_Format(PyExc_RuntimeError, "%s needs two rows, got %zd", "x", rows);
  return PyNumber_Add(x, x);
}
PyObject* blocks(PyObject* x) { return PyObject_CallMethod(x, "view", "ii", -1, 64); }
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no compiler")
def test_a_compiled_check_is_meant_and_torchs_error_within_that_code_is_not(tmp_path):
    (source := tmp_path / "k.c").write_text(EXTENSION)
    include, binary = sysconfig.get_path("include"), tmp_path / "k.so"
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{include}", source, "-o", binary], check=True)
    library = ctypes.PyDLL(str(binary))
    library.twice.restype = library.blocks.restype = ctypes.py_object
    assert is_meant(lambda x: library.twice(ctypes.py_object(x)))
    assert not is_meant(lambda x: library.blocks(ctypes.py_object(x)))
    assert not is_meant(in_blocks)


@pytest.fixture
def run(against):
    return partial(against, shapes=[(4, 64), (3, 63)])


def symptoms(report):
    return {cause.fault.kind for cause in report.causes}


def test_an_accident_fails_unless_raising_is_allowed(run):
    assert symptoms(run(in_blocks, twice, checks="forward")) == {"exception"}
    for report in (run(asserts, twice), run(in_blocks, twice, allow="raising")):
        assert report.ok
        assert any(result.declined for result in report.results)


def test_torch_compile_hides_neither(run):
    def compiled(kernel):
        return torch.compile(kernel, backend="eager", fullgraph=True)

    assert run(compiled(asserts), twice, checks="forward", assume="contiguous").ok
    assert not run(compiled(in_blocks), twice, checks="forward", fail_fast=True).ok


def test_raising_does_not_excuse_the_example(against):
    assert not against(lambda x: x[:, 99], twice, allow="raising", checks="forward").ok


def test_a_kernel_may_raise_where_its_formula_does(run):
    def flat(x):
        return (x.view(-1) * 2).view(x.shape)

    report = run(flat, flat)
    assert report.ok
    assert any("the formula raises RuntimeError" in result.message for result in report.results)
    assert not run(flat, twice, checks="forward").ok


def with_backward(backward):
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

    Twice.backward = staticmethod(backward)
    return lambda x: Twice.apply(x)


def test_a_backward_pass_may_be_missing_and_may_not_raise(run):
    def missing(ctx, g):
        raise NotImplementedError

    def partly_missing(ctx, g):
        if g.shape[-1] % 2:
            raise NotImplementedError
        return g * 2

    assert run(with_backward(missing), twice).ok
    for backward in (partly_missing, lambda ctx, g: asserts(g)):
        report = run(with_backward(backward), twice, fail_fast=True)
        assert {result.check for result in report.failures} == {"grad"}
    assert run(with_backward(lambda ctx, g: in_blocks(g)), twice, allow="raising").ok


def test_an_exception_on_an_empty_input_is_a_notice_and_no_pass(against):
    report = against(lambda x: x * 2 + 0 * x[0, 0], twice, shapes=[(4, 64), (0, 64)])
    assert report.ok
    assert {r.status for r in report.results if r.shapes == ((0, 64),)} == {"unsupported"}
    assert any("raises IndexError on an empty input" in note for note in report.notes)


def test_for_a_frameworks_operator_it_fails():
    spec = built_in()["avg_pool1d"]
    spec = replace(spec, families=tuple(f for f in spec.families if f.__name__ == "empty"))
    report = check(spec, backend="torch", dtypes="float32", checks="forward", modes="eager", jobs=1)
    assert {result.shapes for result in report.failures} == {((2, 0, 2),)}


def test_a_kernel_with_no_optional_argument_need_not_take_none(judge):
    def formula(x, bias=None):
        return x * 2 if bias is None else x + bias

    spec = from_formula(formula, (X, X[0]))
    assert judge(lambda x, bias: x + bias, spec, checks="forward").ok
    assert not judge(lambda x, bias=None: x + bias, spec, checks="forward", fail_fast=True).ok


def test_a_layout_is_dropped_where_the_formula_is_wrong_in_the_same_way(against):
    """As torch's batch norm is on the CPU, in its backward pass, for some cotangents."""

    def doubling(otherwise):
        return lambda x: x * (2 if x.is_contiguous() else otherwise)

    same, other = (against(doubling(n), doubling(3)) for n in (3, 4))
    dropped = [result for result in same.results if result.dropped]
    assert same.ok
    assert same.coverage.dropped == len(dropped) > 0
    assert all("formula is just as wrong" in result.notices[0].text for result in dropped)
    assert {result.id for result in dropped} == {result.id for result in other.failures}
