"""Real faults, each in a few lines that need only torch and its library. Each raises today.

A function's name begins with that of its list in kernels/. They are written for a GPU, and
`run.py faults` runs them in Triton's interpreter.
"""

from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch.testing import assert_close


def torchao_dequantising_casts_its_scales_where_it_should_view_them() -> None:
    from torchao.prototype.mx_formats.kernels import triton_mxfp8_dequant_dim0

    codes = torch.ones(128, 128, device="cuda").to(torch.float8_e4m3fn)
    scales = torch.full((128, 4), 2.0, device="cuda").to(torch.float8_e8m0fnu)
    got = triton_mxfp8_dequant_dim0(codes, scales, torch.float32, 32)
    assert_close(got, 2 * codes.float())


def torchao_rowwise_groups_are_stored_with_a_row_stride_of_1() -> None:
    from torchao.prototype.moe_training.kernels import triton_fp8_per_group_rowwise_scales

    x = torch.eye(2, device="cuda") + torch.tensor([[0, 0.5], [-0.25, 0]], device="cuda")
    codes, _ = triton_fp8_per_group_rowwise_scales(x, torch.tensor([2], device="cuda"))
    assert_close(codes.float(), 448 * x)


def torchao_a_group_far_above_the_mean_size_is_cut_short() -> None:
    from torchao.prototype.moe_training.kernels import triton_fp8_per_group_colwise_scales

    x = torch.ones(749, 1, device="cuda")
    x[-1] = 2
    _, scales = triton_fp8_per_group_colwise_scales(x, torch.tensor([41, 749], device="cuda"))
    assert_close(scales.tolist(), [448.0, 224.0])


def liger_the_weight_gets_no_gradient_if_the_input_needs_none() -> None:
    from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss

    x, labels = torch.randn(4, 8, device="cuda"), torch.arange(4, device="cuda")
    weight = torch.randn(16, 8, device="cuda", requires_grad=True)
    losses = (
        LigerFusedLinearCrossEntropyLoss()(weight, x, labels),
        F.cross_entropy(x @ weight.T, labels),
    )
    assert_close(*(torch.autograd.grad(y, weight, materialize_grads=True) for y in losses))


def liger_a_second_backward_pass_scales_the_gradient_twice() -> None:
    from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss

    x, labels = torch.randn(4, 8, device="cuda", requires_grad=True), torch.arange(4, device="cuda")
    loss = 2 * LigerFusedLinearCrossEntropyLoss()(torch.randn(16, 8, device="cuda"), x, labels)
    assert_close(*(torch.autograd.grad(loss, x, retain_graph=True)[0].clone() for _ in range(2)))


def flaggems_cross_entropy_is_nan_where_all_logits_are_far_below_0() -> None:
    import flag_gems

    x, labels = torch.randn(2, 32, device="cuda") - 4096, torch.arange(2, device="cuda")
    got = flag_gems.cross_entropy_loss(x, labels, label_smoothing=0.1)
    assert_close(got, F.cross_entropy(x, labels, label_smoothing=0.1))


def flaggems_cross_entropy_has_no_gradient_for_transposed_logits() -> None:
    import flag_gems

    x = torch.randn(2, 2, device="cuda").T.requires_grad_()
    flag_gems.cross_entropy_loss(x, torch.arange(2, device="cuda")).backward()


def flaggems_a_product_with_no_terms_reads_before_its_factors() -> None:
    import flag_gems

    a, b = torch.empty(1, 0, device="cuda"), torch.empty(0, 1, device="cuda")
    assert_close(flag_gems.ops.mm(a, b), a @ b)


def fla_l2norm_is_not_the_normalize_that_its_test_compares_it_with() -> None:
    from fla.modules.l2norm import l2_norm

    x = torch.full((1, 4), 1e-4, device="cuda")
    assert_close(l2_norm(x), F.normalize(x, dim=-1))


def mamba_the_state_update_raises_without_its_optional_d() -> None:
    from mamba_ssm.ops.triton.selective_state_update import selective_state_update

    shapes = (1, 4, 2), (1, 4), (1, 4), (4, 2), (1, 2), (1, 2)
    selective_state_update(*(torch.rand(shape, device="cuda") for shape in shapes))


def torchao_grouped_scales_are_written_past_their_end() -> None:
    from torchao.prototype.moe_training.kernels import triton_fp8_per_group_rowwise_scales

    x, ends = torch.ones(33, 16, device="cuda"), torch.tensor([16], device="cuda")
    room, empty = torch.zeros(256, device="cuda"), torch.empty

    def at_the_start_of_room(*size: Any, **given: Any) -> Any:
        return room[:33] if given["dtype"] == torch.float32 else empty(*size, **given)

    with patch("torch.empty", at_the_start_of_room):
        triton_fp8_per_group_rowwise_scales(x, ends)
    assert not room[33:].any()


def vllm_unified_attention_reads_past_a_short_block_table() -> None:
    """The result is right. On a GPU it takes compute-sanitizer, with torch's cache off, to tell."""
    from vllm.v1.attention.ops.triton_unified_attention import unified_attention

    q, cache = (torch.ones(n, device="cuda").bfloat16() for n in ((1, 1, 32), (1, 16, 1, 32)))
    offsets, lengths, table = (torch.tensor(x, device="cuda").int() for x in ([0, 1], [1], [[0]]))
    sizes = offsets, 1, lengths, 1
    unified_attention(
        q, cache, cache, q.clone(), *sizes, 1.0, True, (-1, -1), table, 0, *[None] * 3
    )


def vllm_the_reference_for_merging_takes_heads_for_tokens() -> None:
    from tests.kernels.attention.test_merge_attn_states import merge_attn_states_torch

    y, lse = torch.zeros(1, 2, 8, device="cuda"), torch.zeros(2, 1, device="cuda")
    _, merged = merge_attn_states_torch(y, y, lse, y, lse, lse)
    assert_close(merged, torch.logaddexp(lse, lse))


def unsloth_the_norms_give_their_weights_no_gradient() -> None:
    from unsloth.kernels.layernorm import fast_layernorm

    norm = torch.nn.LayerNorm(64, device="cuda")
    fast_layernorm(norm, torch.randn(2, 64, device="cuda")).square().sum().backward()
    assert norm.weight.grad is not None
