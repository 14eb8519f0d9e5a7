"""Examples that are too large to run as they stand, and the small shapes that come of them."""

import torch
import torch.nn.functional as F

from opcheck.conformance import from_formula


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
