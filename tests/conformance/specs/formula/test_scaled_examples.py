"""Examples that are too large to run as they stand, and the small shapes that come of them."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from opcheck.conformance import from_formula
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.engine.suite.drawing import first_case

CLASSES = 10**7


def shapes_in(spec, name):
    """For each case of this family, the shapes of its arrays."""
    (family,) = (family for family in spec.families if family.__name__ == name)
    return [[x.shape for x in case.arrays] for case in family(Draw("float32", ""))]


def test_attention_at_a_head_width_of_zero_is_the_mean_of_the_values(shares):
    def attention(q, k, v):
        return F.scaled_dot_product_attention(q, k, v)

    def mean(q, k, v):
        return (q @ k.mT + 1) @ v / v.shape[-2]

    spec = from_formula(attention, (torch.rand(2, 3, 8), torch.rand(2, 5, 8), torch.rand(2, 5, 4)))
    found = shares(
        spec,
        {"mean": mean, "double": lambda q, k, v: 2 * mean(q, k, v)},
        "float32",
        chosen=lambda planned: planned.case.arrays[0].shape[-1] == 0,
    )
    assert found["mean"] <= 1 < found["double"]


def test_two_axes_do_not_both_shrink_to_where_a_norm_has_one_entry():
    module = nn.Sequential(nn.Conv2d(2, 5, 3), nn.InstanceNorm2d(5))
    spec = from_formula(module, (torch.rand(4, 2, 6, 8),))
    assert {3, 7, 17} <= {x[0] for x, *_ in shapes_in(spec, "lengths")}


class Upsampling(nn.Module):
    def __init__(self):
        super().__init__()
        self.grow = nn.ConvTranspose2d(16, 3, 2, stride=2)

    def forward(self, x, skipped):
        return self.grow(x) + skipped


def test_axes_in_a_ratio_vary_together_though_the_channels_have_one_of_their_lengths():
    spec = from_formula(Upsampling, (torch.rand(2, 16, 8, 8), torch.rand(2, 3, 16, 16)))
    heights = {(x[2], skipped[2]) for x, skipped, *_ in shapes_in(spec, "lengths")}
    assert {(3, 6), (7, 14)} <= heights


@pytest.mark.parametrize(
    "labels",
    [
        lambda: torch.randint(0, CLASSES, (64,)),
        lambda: torch.randint(high=CLASSES, size=(64,)),
        lambda: torch.randint_like(torch.empty(64), 1, CLASSES + 1, dtype=torch.int64) - 1,
    ],
)
def test_labels_are_drawn_from_the_classes_that_are_left(labels):
    def picked(scores, labels):
        return scores.gather(1, labels[:, None])

    spec = from_formula(picked, lambda: [torch.rand(64, CLASSES), labels()])
    scores, drawn = first_case(spec, "float32").case.arrays
    assert 0 <= drawn.min() < drawn.max() < scores.shape[1] < CLASSES


def test_tokens_are_drawn_from_the_rows_of_a_table_that_was_built_smaller():
    spec = from_formula(nn.Embedding, lambda: [torch.randint(50000, (40,))], init=[50000, 32])
    tokens, table = first_case(spec, "float32").case.arrays
    assert len(table) / 2 < tokens.max() < len(table) < 50000


def test_a_running_product_that_underflows_has_a_gradient(shares):
    """torch's backward pass seeks the first zero of each row, and rounding may decide which."""
    spec = from_formula(lambda x: x.cumprod(1), (torch.linspace(0, 0.01, 80).view(2, 40),))
    kernels = {
        "sound": lambda x: x.double().cumprod(1).float(),
        "wrong": lambda x: x.cumprod(1) + 0.003 * (x - x.detach()).cumsum(1),
    }
    found = shares(spec, kernels, "float32", chosen=lambda planned: planned.family == "example")
    assert found["sound"] <= 1 < found["wrong"]


def test_attention_gets_as_many_values_as_keys_though_torch_does_not_check_that():
    def attention(q, k, v):
        return F.scaled_dot_product_attention(q, k, v)

    spec = from_formula(attention, tuple(torch.rand(3, 2, 3, 5, 8)))
    lengths = [[shape[2] for shape in case] for case in shapes_in(spec, "parted_axes")]
    assert any(queries != keys for queries, keys, _ in lengths)
    assert all(keys == values for _, keys, values in lengths)
