"""What a call returns beside its values, what it leaves behind, and the contracts on those."""

from dataclasses import replace
from importlib import import_module

import pytest

from opcheck.conformance import check
from opcheck.conformance.backends import settings
from opcheck.conformance.triage import Baseline

torch = pytest.importorskip("torch")
from opcheck.conformance.backends.torch.settings import SETTINGS  # noqa: E402


def clone(x):
    return x.clone()


def symptoms(report):
    return {problem.symptom for result in report.failures for problem in result.problems}


class TestSharedMemory:
    @pytest.mark.parametrize("kernel", [lambda x: x, lambda x: x.detach()[:]])
    def test_an_input_is_no_copy(self, against, kernel):
        report = against(kernel, clone, checks="forward")
        assert symptoms(report) == {"the output shares memory with its argument x"}

    def test_it_is_legal_on_the_layouts_where_the_formula_shares_it(self, against):
        def packs_columns(x):
            return x.t().contiguous()

        assert against(packs_columns, packs_columns).ok
        report = against(lambda x: x, lambda x: x.contiguous(), checks="forward")
        assert {result.family for result in report.failures} == {"views"}

    def test_two_outputs_may_share_a_buffer_and_no_entry(self, against):
        def formula(x):
            return x * 2, x + x

        assert against(lambda x: torch.stack(formula(x), -1).unbind(-1), formula).ok
        report = against(lambda x: (x * 2,) * 2, formula, checks="forward")
        assert symptoms(report) == {"the output 1 shares memory with the output 0"}

    def test_in_the_catalogue_torchs_operator_decides(self):
        def kernel(x):
            return x if (x > 0).all() else x.relu()

        options = {"dtypes": "float32", "level": "quick", "checks": "forward", "jobs": 1}
        report = check("relu", kernel, backend="torch", fail_fast=True, **options)
        assert symptoms(report) == {"the output shares memory with its argument input"}


def test_a_subclass_fails_if_it_could_put_off_its_work(against):
    class Tagged(torch.Tensor):
        tag = "plain"

    class Lazy(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            return super().__torch_function__(function, types, args, kwargs)

    assert against(lambda x: x.clone().as_subclass(Tagged), clone, checks="forward").ok
    report = against(lambda x: x.clone().as_subclass(Lazy), clone, checks="forward")
    assert symptoms(report) == {"the output is a tensor subclass"}


def changes_by(step):
    before = settings.read(SETTINGS)
    _kept = step()
    changes = settings.restore(SETTINGS, before)
    assert settings.read(SETTINGS) == before
    return list(changes)


class TestGlobalState:
    @pytest.mark.parametrize(
        ("step", "name"),
        [
            (lambda: torch.set_grad_enabled(False), "grad mode"),
            (lambda: torch.set_default_dtype(torch.float64), "the default dtype"),
            (lambda: torch.set_default_device("meta"), "the default device"),
            (lambda: torch.set_autocast_enabled("cpu", True), "autocast on cpu"),
            (lambda: torch.set_deterministic_debug_mode(2), "deterministic mode"),
            (
                lambda: torch.set_float32_matmul_precision("high"),
                "float32 precision in cuda.matmul",
            ),
            (
                lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
                "float32 precision in cuda.matmul",
            ),
            (
                lambda: setattr(torch.backends.cudnn, "allow_tf32", False),
                "float32 precision in cudnn.conv",
            ),
            (lambda: setattr(torch.backends, "fp32_precision", "tf32"), "float32 precision"),
            (lambda: torch.backends.cuda.enable_flash_sdp(False), "flash attention"),
        ],
    )
    def test_a_change_is_found_and_undone(self, step, name):
        assert changes_by(step)[0] == name

    def test_a_setting_that_is_put_back_has_not_changed(self):
        def polite():
            old = torch.get_float32_matmul_precision(), torch.get_default_device()
            torch.set_float32_matmul_precision("high")
            torch.set_float32_matmul_precision(old[0])
            torch.set_default_device(old[1])
            with torch.backends.cudnn.flags(allow_tf32=False), torch.autocast("cpu"):
                pass

        assert not changes_by(polite)

    def test_it_fails_its_own_case_and_spoils_no_other(self, against):
        def kernel(x):
            if len(x) == 4:
                torch.set_grad_enabled(False)
            return x.clone()

        report = against(kernel, clone, shapes=[(4, 64), (3, 5), (3, 7)])
        assert symptoms(report) == {"leaves grad mode changed"}
        assert {r.status for r in report.results if r.shapes[0][0] == 3} == {"pass"}

    def test_an_import_in_the_first_call_is_a_notice(self, against, tmp_path, monkeypatch):
        source = "import torch\ntorch.backends.cudnn.benchmark = True\n"
        (tmp_path / "sets_a_flag.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        report = against(lambda x: import_module("sets_a_flag") and x.clone(), clone)
        assert report.ok
        assert any("cudnn.benchmark" in note for note in report.notes)


class TestScratchInputs:
    def test_forward(self, against):
        def kernel(x, w):
            return x.mul_(2).add_(w)

        def formula(x, w):
            return 2 * x + w

        assert "changes its input x" in symptoms(against(kernel, formula, 2, checks="forward"))
        report = against(kernel, formula, 2, allow="overwrite-input")
        assert report.ok
        assert any(result.check == "grad" and result.measured for result in report.results)
        assert not against(lambda x, w: x.mul_(3).add_(w), formula, 2, allow="overwrite-input").ok

    def test_backward(self, against):
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x * x

            @staticmethod
            def backward(ctx, g):
                return ctx.saved_tensors[0].detach().mul_(2 * g)

        arguments = lambda x: Square.apply(x), lambda x: x * x
        assert symptoms(against(*arguments)) == {"changes its input x"}
        assert against(*arguments, allow="overwrite-input").ok


class TestResultDtype:
    @pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
    def test_a_result_is_held_to_its_own_dtype(self, against, dtype):
        def off_by(share):
            return lambda x: (x.exp() * (1 + share)).to(dtype)

        def formula(x):
            return x.exp()

        assert "wrong dtype of the output" in symptoms(against(off_by(0), formula, fail_fast=True))
        assert against(off_by(0), formula, allow="result-dtype").ok
        wrong = off_by(max(2 * torch.finfo(dtype).eps, 1e-5))
        report = against(wrong, formula, allow="result-dtype", checks="forward")
        assert symptoms(report) == {"wrong output"}

    def test_a_wider_one_is_not_rounded_and_another_kind_is_wrong(self, against):
        def formula(x):
            return (x > 1).int()

        options = {"allow": "result-dtype", "fail_fast": True}
        assert against(lambda x: formula(x).long(), formula, **options).ok
        assert not against(lambda x: formula(x).long() + 2**32, formula, **options).ok
        assert not against(lambda x: formula(x).float(), formula, **options).ok

    @pytest.mark.parametrize(("op", "right"), [("tanh", torch.tanh), ("inv", torch.linalg.inv)])
    def test_under_the_other_models(self, op, right):
        options = {"dtypes": "float64", "level": "quick", "checks": "forward", "jobs": 1}
        options |= {"backend": "torch", "allow": "result-dtype"}
        failures = check(op, lambda x: right(x).float(), **options).failures
        assert {result.family for result in failures} <= {"scales"}  # Past float32's range.
        assert not check(op, lambda x: right(x).float() * 1.001, fail_fast=True, **options).ok


class TestControls:
    @staticmethod
    def formula(x, w):
        return x + w

    @staticmethod
    def kernel(x, w):
        return x + w * (1 + torch.equal(x, w))

    def test_values_that_fail_in_any_layout_are_reported_as_such(self, against):
        report = against(self.kernel, self.formula, 2, checks="forward")
        assert {result.variation for result in report.failures} == {"w=x:copy"}
        assert not any(cause.remedy == "--assume contiguous" for cause in report.causes)

    def test_values_outside_an_arguments_range_are_a_notice(self, against):
        report = against(self.kernel, self.formula, 2, ranges={"w": (1.5, 3)}, checks="forward")
        assert report.ok
        assert any("views/w=x was not judged" in note for note in report.notes)

    def test_so_are_values_on_which_the_reference_fails(self, judge, product):
        def reference(case):
            if (case.arrays[0] == case.arrays[1]).all():
                raise ValueError("they must differ")
            return product.reference(case)

        spec = replace(product, reference=reference)
        report = judge(lambda x, w: x * x * w, spec, checks="forward")
        assert report.ok
        assert any("they must differ" in note for note in report.notes)


def test_a_written_argument_goes_by_its_name_and_a_baseline_may_number_it(against, tmp_path):
    def formula(x, cache):
        cache.add_(x)
        return x * 2

    def kernel(x, cache):
        cache.data = cache.double()
        return formula(x, cache).double()

    report = against(kernel, formula, 2, checks="forward")
    assert symptoms(report) == {"wrong dtype of the output", "wrong dtype of the cache"}
    text = Baseline.read(path := tmp_path / "b.toml", may_be_new=True).updated(report, "why").text
    numbered = text.replace('"output"', '"output 0"').replace('"cache"', '"output 1"')
    for stored, is_ok in ((text, True), (numbered, True), (numbered.replace("t 1", "t 2"), False)):
        path.write_text(stored)
        assert against(kernel, formula, 2, checks="forward", baseline=path).ok == is_ok
