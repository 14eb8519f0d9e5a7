"""Examples that are too large to run as they stand, and the small shapes that come of them."""

import torch
import torch.nn.functional as F
from torch import nn

from opcheck.conformance import from_formula
from opcheck.conformance.cases.draw import Draw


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
