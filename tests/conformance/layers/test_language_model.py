"""A language model of two layers, in bfloat16, called as its users call it."""

import pytest
import torch

from opcheck.conformance import CaveatWarning, assert_conforms, check, from_formula

transformers = pytest.importorskip("transformers", reason="the model's code is transformers'")

PROMPT = transformers.BatchEncoding(
    {"input_ids": torch.arange(3, 27).view(2, 12), "attention_mask": torch.ones(2, 12).long()}
)
PROMPT["attention_mask"][1, 9:] = 0


def llama(attention, base=100_000.0, width=32):
    config = transformers.LlamaConfig(
        vocab_size=32,
        hidden_size=width,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=16,
        tie_word_embeddings=True,
        rope_parameters={"rope_type": "default", "rope_theta": base},
        attn_implementation=attention,
    )
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(config).bfloat16().eval()


def test_eager_attention_against_sdpa_passes_and_says_what_was_not_tried():
    with pytest.warns(CaveatWarning, match="layer by layer, on the example alone"):
        report = assert_conforms(llama("sdpa"), llama("eager"), (), PROMPT, jobs=1)
    assert {layer.status for layer in report.layers} == {"pass"}
    rows = {layer.path: layer for layer in report.layers}
    assert 0 < rows["model.layers.1.self_attn"].forward < 1
    assert 0 < rows["model.layers.1.self_attn"].backward < 1
    assert [r.status for r in report.results if r.family == "whole-model"] == ["pass"]


def test_each_of_three_faults_is_placed_at_its_layer_and_at_no_other():
    kernel = llama("sdpa", base=10_000.0, width=576)
    kernel.model.layers[1].mlp.act_fn = torch.nn.GELU()
    norm = kernel.model.layers[0].post_attention_layernorm

    def with_a_16_bit_sum(x):
        total = sum((x * x).unbind(-1))[..., None]
        scale = torch.rsqrt(total.float() / x.shape[-1] + norm.variance_epsilon)
        return norm.weight * (x.float() * scale).to(x.dtype)

    norm.forward = with_a_16_bit_sum
    spec = from_formula(llama("eager", width=576), PROMPT)
    report = check(spec, kernel, checks=["forward"], jobs=1)
    wrong = [
        "model.rotary_emb",
        "model.layers.0.post_attention_layernorm",
        "model.layers.1.mlp.act_fn",
    ]
    assert [cause.layer for cause in report.causes] == wrong
    assert [layer.path for layer in report.layers if layer.status != "pass"] == wrong
    assert "another inv_freq" in report.causes[0].description
    assert report.causes[1].witness.inputs["hidden_states"]["shape"] == [1, 1, 576]
    assert report.causes[2].witness.inputs["input"]["shape"] == [1, 1, 1]


def test_a_layer_that_forgets_to_mask_in_its_own_form_of_mask_fails():
    # With no padding, SDPA gets no mask, and relies on a flag. The formula's mask would hide that.
    kernel = llama("sdpa")
    kernel.model.layers[1].self_attn.is_causal = False
    inputs = {"input_ids": PROMPT["input_ids"], "use_cache": False}
    with pytest.raises(AssertionError, match=r"layer model\.layers\.1\.self_attn \("):
        assert_conforms(kernel, llama("eager"), (), inputs, checks=["forward"], fail_fast=True)
