"""A kernel may decline a form, never a value; and what did not run has not passed."""

import numpy as np
import pytest
import scipy.special

from opcheck.conformance import UsageError, check
from opcheck.reports.rendering import verdict_line


def declining(condition):
    def kernel(x):
        if condition(x):
            raise NotImplementedError("not this")
        return scipy.special.i0e(x)

    return kernel


def run(kernel, op="i0e", **options):
    return check(op, kernel, **{"dtypes": "float32", "level": "quick", "jobs": 1, **options})


@pytest.mark.usefixtures("no_torch")
class TestForward:
    def test_taking_only_empty_inputs_is_no_pass(self):
        with pytest.raises(UsageError, match=r"nothing was checked.*not this"):
            run(declining(lambda x: x.size))

    def test_a_product_over_an_empty_axis_is_no_proof_either(self):
        def kernel(x, y, **_):
            if x.size:
                raise NotImplementedError
            return x @ y

        with pytest.raises(UsageError, match="nothing was checked"):
            run(kernel, "matmul", checks="forward")

    def test_refusing_invalid_input_alone_passes_only_if_that_was_the_question(self, double):
        def kernel(x, **_):
            raise NotImplementedError if x.ndim == 1 else ValueError

        with pytest.raises(UsageError, match="nothing was checked"):
            run(kernel, double)
        assert run(kernel, double, checks="invalid").ok

    @pytest.mark.parametrize(
        "condition",
        [
            lambda x: (abs(x) > 1).any(),
            lambda x: (abs(x) < 1).any(),
            lambda x: np.isnan(x).any(),
            lambda x: x.ndim == 4 and (x > -1e9).any() and x.any(),
        ],
        ids=["large", "small", "NaN", "with no twin"],
    )
    def test_declining_by_value_fails(self, condition):
        report = run(declining(condition))
        assert {cause.fault.kind for cause in report.causes} == {"declines-values"}

    def test_a_twin_shows_what_no_plain_values_do(self):
        report = run(declining(lambda x: np.isfinite(x).all()))
        assert any("parameters in special-values/" in r.message for r in report.failures)

    def test_declining_by_form_is_counted_on_the_verdicts_line(self):
        report = run(declining(lambda x: x.ndim > 2 or not x.flags.c_contiguous))
        declined = sum("not this" in result.message for result in report.results)
        assert report.ok
        assert f"{declined} declined" in verdict_line(report)

    def test_empty_inputs_earn_no_pass_for_a_dtype_or_a_rank(self):
        kernel = declining(lambda x: x.size and (x.dtype == "float32" or x.ndim == 3))
        report = run(kernel, dtypes=[])
        passed = [result for result in report.results if result.status == "pass"]
        assert not [result for result in passed if result.dtype == "float32" or result.rank == 3]

    @pytest.mark.parametrize(
        ("named", "gap"),
        [
            ({"dtypes": ["float32", "float64"]}, "dtype float64"),
            ({"checks": ["forward", "grad"]}, "check grad"),
            ({"checks": ["forward", "invalid"]}, "check invalid"),
            ({"modes": ["eager", "static"]}, "mode static"),
        ],
    )
    def test_what_is_named_must_run(self, named, gap):
        with pytest.raises(UsageError, match=f"{gap} was named, and never ran"):
            run(declining(lambda x: x.dtype == "float64"), **named)


class TestBackward:
    @pytest.fixture
    def judge(self, double):
        pytest.importorskip("torch")

        def judge(body, **options):
            def kernel(x, *, negate=False):
                if x.ndim != 1:
                    raise ValueError
                return body(x * (-1 if negate else 1))

            return run(kernel, double, backend="torch", **options)

        return judge

    def test_no_backward_pass_is_unsupported_unless_it_was_asked_for(self, judge):
        def through_numpy(x):
            return x.new_tensor(2 * x.numpy())

        for body in (lambda x: 2 * x.detach(), through_numpy):
            report = judge(body)
            assert report.ok
            assert {r.message for r in report.results if r.declined} == {"it has no backward pass"}
            assert not judge(body, checks=["forward", "grad"]).ok

    def test_the_output_is_judged_though_there_is_no_backward_pass(self, judge):
        def unfinished(x):
            import torch

            class Triple(torch.autograd.Function):
                @staticmethod
                def forward(ctx, y):
                    return y * (3 if x.requires_grad else 2)

            return Triple.apply(x)

        for body in (unfinished, lambda x: x.detach() * (3 if x.requires_grad else 2)):
            symptoms = {cause.symptom for cause in judge(body).causes}
            assert symptoms == {"wrong output while gradients are recorded"}

    def test_the_output_is_judged_in_a_grad_check_alone(self, judge):
        assert not judge(lambda x: 2 * x + 1, checks="grad").ok

    def test_a_backward_pass_for_some_values_only_fails(self, judge):
        report = judge(lambda x: 2 * (x.detach() if (x < 0).any() else x))
        assert {cause.fault.kind for cause in report.causes} == {"declines-values"}
