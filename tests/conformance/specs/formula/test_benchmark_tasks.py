"""References as a benchmark of generated kernels writes them: thin wrappers, on tiny examples."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from opcheck.conformance import UsageError, check, from_formula
from opcheck.conformance.cases.shrinking import Shrinker
from opcheck.conformance.engine.suite.suite import Suite
from opcheck.conformance.model import Case, Fault, Problem

X = torch.linspace(-2, 2, 6).reshape(3, 2)


def relu(x, inplace=False):
    return F.relu(x, inplace=inplace)


def batch_norm(x, mean, var, training=False):
    return F.batch_norm(x, mean, var, training=training)


@pytest.mark.parametrize(
    ("formula", "args", "note"),
    [
        (relu, (X,), "Left out inplace=True: the formula then writes to x."),
        (batch_norm, (X, X[0], X[2]), "Left out training=True: the formula then writes to mean"),
    ],
)
def test_a_flag_that_makes_the_formula_write_is_left_out_and_said(formula, args, note):
    spec = from_formula(formula, args)
    (part,) = [
        p for p in Suite(spec, 0, "quick").parts(["float32"]) if p[1].__name__ == "parameters"
    ]
    assert not list(Suite(spec, 0, "quick").cases([part]))
    assert any(one.startswith(note) for one in spec.notes)


def test_such_a_flag_is_checked_from_an_example_that_has_it(judge_spec):
    with pytest.raises(UsageError, match="params cannot have inplace=True"):
        from_formula(relu, (X,), params={"inplace": [True]})
    spec = from_formula(relu, (X,), {"inplace": True})
    assert judge_spec(spec, relu).ok
    assert not judge_spec(spec, lambda x, inplace: x.relu(), fail_fast=True).ok


def test_a_length_that_cannot_double_still_has_its_cost():
    """The filter's channels and both its sides are 3, and it cannot outgrow the image."""
    args = torch.ones(1, 3, 5, 5), torch.ones(2, 3, 3, 3)
    spec = from_formula(lambda x, w: F.conv2d(x, w), args)
    dimensions = next(
        f for f in spec.families if f.__name__ == "long_axes"
    ).__self__.factory.dimensions
    lengths = (1027, 5, 2)
    assert dimensions.cost(lengths) >= math.prod(dimensions.shapes(lengths)[1]) == 2 * 1027**3


def test_shrinking_survives_a_cut_that_makes_two_axes_alike():
    spec = from_formula(lambda x, y: x.softmax(1) * y, (X[:2], X[1:]))
    wide = Case((np.ones((2, 40), np.float32),) * 2)
    problem = Problem(Fault("value"), "")

    def shown_by(case):
        return problem if min(case.arrays[0].shape) > 1 else None

    shrinker = Shrinker(spec, wide, problem, shown_by, lambda _: True, True, 10)
    shrinker.shrink(1, by_lengths=True)
    assert shrinker.case.arrays[0].shape == (2, 2)


def test_a_convolution_of_no_channels_with_a_bias_has_a_reference():
    args = torch.ones(1, 3, 5, 5), torch.ones(2, 3, 3, 3), torch.ones(2)
    spec = from_formula(lambda x, w, b: F.conv2d(x, w, b), args)
    kept = tuple(f for f in spec.families if f.__name__ in ("example", "empty_axes", "empty"))
    report = check(replace(spec, families=kept), F.conv2d, level="quick", checks="forward", jobs=1)
    assert report.ok
    assert any(result.shapes[0][1] == 0 for result in report.results)
