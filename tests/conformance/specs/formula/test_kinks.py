"""A kink frees the gradient at the kink, and not on the flat piece beside it."""

import numpy as np
import pytest

from opcheck.conformance import check, from_formula
from opcheck.conformance.model import Case

torch = pytest.importorskip("torch")
F = torch.nn.functional
WITH_A_KINK = {
    "relu": torch.relu,
    "relu twice": lambda x: x.relu().relu(),
    "relu in place": lambda x: (x * 1).relu_(),
    "relu6 in place": lambda x: F.relu6(x * 1, inplace=True),
    "hardtanh in place": lambda x: F.hardtanh(x * 1, inplace=True),
    "leaky_relu in place": lambda x: F.leaky_relu(x * 1, inplace=True),
    "elu in place": lambda x: F.elu(x * 1, inplace=True),
    "threshold": lambda x: F.threshold(x, 0, 0),
    "hardswish": F.hardswish,
    "hardsigmoid": F.hardsigmoid,
    "clamp": lambda x: x.clamp(0, 1),
    "maximum": lambda x: torch.maximum(x, torch.zeros(())),
    "abs of relu": lambda x: x.relu().abs(),
}


def allowed_in_the_gradient(formula, values):
    x = np.array(values, "float32")
    spec = from_formula(lambda x: formula(x), (torch.tensor(x),))
    (expected,) = spec.gradient.reference(Case((x,)), (np.ones_like(x),))
    return expected.standard


@pytest.mark.parametrize("name", WITH_A_KINK)
def test_away_from_a_kink_the_gradient_is_held_closely(name):
    assert allowed_in_the_gradient(WITH_A_KINK[name], [-7, -2, -0.5, 0.5, 2, 7]).max() < 1e-4


def test_at_the_kink_either_slope_is_right():
    assert (allowed_in_the_gradient(torch.relu, [-1, 0, 1]) >= 1).tolist() == [False, True, False]


@pytest.mark.parametrize(("leak", "is_sound"), [(0.0, True), (0.01, False)])
def test_a_gradient_that_leaks_through_relu_fails(leak, is_sound):
    def kernel(x):
        return x.detach().relu() + (x - x.detach()).nan_to_num() * torch.where(x >= 0, 1, leak)

    spec = from_formula(lambda x: x.relu(), (torch.linspace(-2, 2, 24),))
    assert check(spec, kernel, checks="grad", level="quick", jobs=1).ok == is_sound
