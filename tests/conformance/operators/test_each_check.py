"""Each check, named alone and at the default level, ends in a verdict or a message."""

import pytest
import torch

from opcheck.conformance import check
from opcheck.conformance.model import CHECKS

OPTIONS = {"backend": "torch", "devices": "cpu", "modes": "eager", "jobs": 1}


@pytest.mark.parametrize("name", CHECKS)
def test_a_check_runs_by_itself(name):
    report = check("atan2", dtypes="float32", checks=name, **OPTIONS)
    assert {result.check for result in report.results if result.ran} == {name}


@pytest.mark.parametrize(
    ("op", "dtype"),
    [("abs", "bfloat16"), ("sin", "float16"), ("acos", "float64"), ("relu6", "float64")],
    ids=["zeros with no memory", "a rounding spans a period", "beside a pole", "beside a kink"],
)
def test_a_sound_second_derivative_passes(op, dtype):
    report = check(op, dtypes=dtype, checks="grad2", **OPTIONS)
    assert [cause.witness.message for cause in report.causes] == []


def test_a_second_derivative_that_is_slightly_off_fails():
    def acos(x):
        gap = x - x.detach()  # Zero, with a slope of zero, but for its second derivative.
        return torch.acos(x) + 1e-9 * gap * gap

    report = check("acos", acos, dtypes="float64", checks="grad2", level="quick", **OPTIONS)
    assert "wrong second derivative of input" in {cause.symptom for cause in report.causes}
