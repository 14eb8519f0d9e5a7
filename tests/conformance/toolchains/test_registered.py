"""Operators that are registered in this process alone, as they are in a user's test."""

import pytest
import torch

X = torch.linspace(-2, 2, 12).reshape(3, 4)


def double(x):
    return 2 * x


def registered(name, kernel=lambda x: 2 * x.contiguous(), fake=lambda x: x.new_empty(x.shape)):
    op = torch.library.custom_op(
        f"opcheck_tests::{name}", kernel, mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    op.register_autograd(lambda _, dy: 2 * dy)
    if fake:
        op.register_fake(fake)
    return op


def test_a_sound_operator_passes_with_its_backward_pass(judge):
    report = judge(registered("sound"), double, (X,))
    assert report.ok
    assert {result.check for result in report.results if result.ran} >= {"forward", "grad"}


def test_an_operator_need_not_have_a_fake_kernel(judge):
    _kept = registered("bare", fake=None)
    assert judge(torch.ops.opcheck_tests.bare.default, double, (X,)).ok


@pytest.mark.parametrize(
    "fake",
    [lambda x: x.new_empty(x.shape[::-1]), lambda x: x.new_empty(x.shape, dtype=torch.float64)],
    ids=["shape", "dtype"],
)
def test_a_wrong_fake_kernel_fails_behind_a_wrapper(judge, fake):
    _kept = registered("faked", fake=fake)
    (cause,) = judge(lambda x: torch.ops.opcheck_tests.faked(x), double, (X,)).causes
    assert cause.symptom == "the fake kernel of opcheck_tests::faked disagrees with the operator"


def test_a_schema_that_hides_a_write_fails_though_the_caller_sees_none(judge):
    op = registered("writer", kernel=lambda x: x.mul_(2).clone())
    report = judge(lambda x: op(x.clone()), double, (X,), checks="forward")
    assert [cause.fault.target for cause in report.causes] == ["schema"]


def test_an_operator_reaches_the_worker_from_a_module_that_is_only_imported(
    judge, tmp_path, monkeypatch
):
    (tmp_path / "registers_twice.py").write_text(
        "import torch\n"
        "library = torch.library.Library('opcheck_imported', 'DEF')\n"
        "library.define('twice(Tensor x) -> Tensor')\n"
        "library.impl('twice', lambda x: x + x, 'CPU')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    import registers_twice  # noqa: F401

    assert judge(torch.ops.opcheck_imported.twice, double, (X,), checks="forward").ok
