"""Each kind of fault is placed at its layer, and each sound rearrangement passes."""

import copy
import json
import os
import time
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from click.testing import CliRunner
from torch import nn

from opcheck.cli import main
from opcheck.conformance import UsageError, assert_conforms, check, from_formula
from opcheck.conformance.specs import modules
from opcheck.conformance.triage import Baseline
from opcheck.reports.rendering import render
from opcheck.reports.storage import read, to_json

X = torch.linspace(-2, 2, 6 * 8).view(6, 8).sin()


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up = nn.Linear(8, 8, bias=False), nn.Linear(8, 8, bias=False)
        self.act = nn.SiLU()

    def forward(self, x):
        return self.act(self.gate(x)) * self.up(x)


class Block(nn.Module):
    share = 0.5

    def __init__(self):
        super().__init__()
        self.norm, self.mlp, self.drop = nn.RMSNorm(8), Mlp(), nn.Dropout(0.5)
        nn.init.uniform_(self.norm.weight, 0.5, 1.5)

    def forward(self, x):
        return x + self.share * self.drop(self.mlp(self.norm(x)))


class Net(nn.Module):
    def __init__(self, depth=1):
        super().__init__()
        self.layers = nn.ModuleList(Block() for _ in range(depth))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


class Fused(nn.Module):
    def __init__(self, mlp, activation=F.silu):
        super().__init__()
        self.both = nn.Parameter(torch.cat([mlp.gate.weight, mlp.up.weight]).detach())
        self.activation = activation

    def forward(self, x):
        gate, up = F.linear(x, self.both).chunk(2, -1)
        return self.activation(gate) * up


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def twins(depth=1):
    torch.manual_seed(0)
    formula = Net(depth).eval()
    return copy.deepcopy(formula), formula


@pytest.fixture
def as_a_model(monkeypatch):
    """Any module counts as too large for the usual cases."""
    monkeypatch.setattr(modules, "_MOST_WEIGHTS", 0)


def judged(kernel, formula, *families, **options):
    spec = from_formula(formula, (X,))
    if not spec.model:
        kept = [f for f in spec.families if f.__name__ in ("example", *families)]
        spec = replace(spec, families=tuple(kept), has_variations=False)
    return check(spec, kernel, **{"level": "quick", "jobs": 1} | options)


def places(report):
    return [cause.layer for cause in report.causes]


def test_faults_of_five_kinds_in_one_model_are_each_placed(as_a_model):
    kernel, formula = twins(3)
    first, second, third = kernel.layers
    first.mlp.act = Function(lambda x: F.silu(x / 2 + x.detach() / 2))
    first.share = 0.5001
    second.mlp.up.weight.data[3, 4] += 0.01
    second.drop.train()
    third.mlp.act = Function(lambda x: F.silu(x).detach())
    report = judged(kernel, formula, fail_fast=True)
    assert [(cause.layer, cause.fault.kind, cause.fault.quantity) for cause in report.causes] == [
        ("layers.0.mlp.act", "value", "gradient"),
        ("layers.0", "value", "output"),
        ("layers.1.mlp.up", "value", "output"),
        ("layers.1.drop", "value", "output"),
        ("layers.2.mlp.act", "exception", "RuntimeError"),
    ]
    assert "its own code" in report.causes[1].description
    assert "another weight" in report.causes[2].description


def test_the_second_call_of_a_module_is_told_from_its_first(as_a_model):
    act = nn.Tanh()
    formula = nn.Sequential(act, nn.Linear(8, 3), act)
    kernel = copy.deepcopy(formula)
    kernel[0].forward = lambda x: x.tanh() * (1.001 if x.shape[-1] == 3 else 1)
    (cause,) = judged(kernel, formula).causes
    assert cause.description == "layer 0 (Tanh, call 2 of 2)"


@pytest.mark.parametrize(
    ("fault", "symptom"),
    [
        (lambda _: os.abort(), "crashes with SIGABRT"),
        (lambda x: x.view(5, 5), "raises RuntimeError"),
        (lambda _: time.sleep(60), "hangs"),
    ],
)
def test_a_layer_that_gives_no_result_is_placed(as_a_model, fault, symptom):
    kernel, formula = twins()
    kernel.layers[0].mlp.act = Function(fault)
    report = judged(kernel, formula, checks=["forward"], timeout=2 if symptom == "hangs" else None)
    assert places(report) == ["layers.0.mlp.act"]
    assert report.causes[0].symptom.startswith(symptom)
    assert {x.path: x.note for x in report.layers}["layers.0.mlp.up"].endswith("get this far")


def test_an_activation_in_place_fails_only_where_its_input_is_needed_again(as_a_model):
    class Skip(nn.Sequential):
        def forward(self, x):
            hidden = self[0](x)
            return hidden + self[1](hidden)

    for kind, expected in ((nn.Sequential, []), (Skip, [""])):
        formula = kind(nn.Linear(8, 8), nn.ReLU())
        kernel = copy.deepcopy(formula)
        kernel[1].inplace = True
        assert places(judged(kernel, formula)) == expected


def test_where_the_trees_differ_the_smallest_shared_part_is_judged():
    kernel, formula = twins()
    kernel.layers[0].mlp = Fused(formula.layers[0].mlp)
    report = judged(kernel, formula)
    assert report.ok
    assert any("the kernel calls no such layer: layers.*.mlp.gate" in x for x in report.notes)
    assert any("gradient of layers.*.mlp.gate.weight" in x for x in report.layer_caveats)
    kernel.layers[0].mlp.activation = F.gelu
    (cause,) = judged(kernel, formula, fail_fast=True).causes
    assert cause.description == "layer layers.0.mlp (Fused, the smallest part that the two share)"


def test_the_gradient_of_a_renamed_weight_is_judged_in_the_shared_part(as_a_model):
    class Renamed(nn.Module):
        def __init__(self, mlp):
            super().__init__()
            self.w1, self.w2 = mlp.up, mlp.gate

        def forward(self, x):
            return F.silu(self.w2(x)) * F.linear(x, self.w1.weight.detach())

    kernel, formula = twins()
    kernel.layers[0].mlp = Renamed(kernel.layers[0].mlp)
    (cause,) = judged(kernel, formula, fail_fast=True).causes
    assert (cause.layer, cause.symptom) == ("layers.0.mlp", "wrong gradient of up_weight")


def test_work_that_is_moved_between_layers_is_no_fault(as_a_model):
    kernel, formula = twins(2)
    folded, scaled = kernel.layers
    with torch.no_grad():
        for linear in (folded.mlp.gate, folded.mlp.up):
            linear.weight *= folded.norm.weight
        folded.norm.weight.fill_(1)
    mlp = scaled.mlp
    mlp.forward = lambda x: mlp.act(mlp.gate(x)) * mlp.up(2 * x) / 2
    report = judged(kernel, formula)
    assert report.ok
    rows = {layer.path: layer for layer in report.layers}
    assert "another way" in rows["layers.0.norm"].note
    assert rows["layers.0"].status == rows["layers.1.mlp"].status == "pass"


def test_a_wrapper_adds_nothing_to_a_path(as_a_model):
    kernel, formula = twins()
    kernel.layers[0].norm.eps = 1e-2
    kernel.layers[0].norm = torch.compile(kernel.layers[0].norm, backend="eager")
    report = judged(nn.DataParallel(kernel), formula, checks=["forward"], fail_fast=True)
    assert places(report) == ["layers.0.norm"]


def test_a_model_that_draws_is_no_pass(as_a_model):
    kernel, formula = twins()
    with pytest.raises(UsageError, match=r"draws random numbers in it; call eval\(\)"):
        judged(kernel.train(), formula.train(), checks=["forward"])


def test_the_users_modules_stay_as_they_were_even_in_this_process(as_a_model, monkeypatch):
    monkeypatch.setattr("opcheck.conformance.engine.hosts.why_no_fork", lambda _: "of a test")
    formula, kernel = (nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8)) for _ in range(2))

    def state(module):
        values = [(id(x), x.tolist(), x.grad) for x in (*module.parameters(), *module.buffers())]
        return values, [(list(vars(x)), x.training) for x in module.modules()]

    before = state(formula), state(kernel)
    report = judged(kernel, formula)
    assert report.ok
    assert any("was given the formula's" in note for note in report.layer_caveats)
    assert (state(formula), state(kernel)) == before


def test_a_small_module_keeps_its_cases_and_a_fault_off_the_example_is_placed():
    formula = nn.Sequential(nn.Linear(8, 8), nn.Softplus(), nn.Linear(8, 4))
    kernel = copy.deepcopy(formula)
    sound = judged(kernel, formula, checks=["forward"])
    assert sound.ok
    assert {result.family for result in sound.results} == {"example"}
    kernel[1].forward = lambda x: F.softplus(x.clamp(max=9))
    report = judged(kernel, formula, "scales", checks=["forward"])
    assert all(result.family == "scales" for result in report.failures)
    assert places(report) == ["1"]
    assert report.causes[0].layer_witness.inputs["input"]["values"][0][0] > 9


def test_a_small_modules_own_buffer_is_not_hidden_by_the_formulas():
    class Waves(nn.Module):
        def __init__(self, base):
            super().__init__()
            self.register_buffer("rates", base ** -torch.linspace(0, 1, 8), persistent=False)

        def forward(self, x):
            return x * self.rates

    with pytest.raises(AssertionError, match=r"layer 0 \(Waves, which has another rates"):
        assert_conforms(
            nn.Sequential(Waves(10.0)), nn.Sequential(Waves(100.0)), (X,), level="quick", jobs=1
        )


def test_every_format_names_the_layer_and_keeps_its_name_as_text(as_a_model):
    name = "<img src=x>|*a*"
    formula = nn.Sequential(nn.Linear(8, 8))
    formula.add_module(name, nn.Tanh())
    kernel = copy.deepcopy(formula)
    kernel.add_module(name, nn.Sigmoid())
    report = read(to_json(judged(kernel, formula, fail_fast=True)).encode())
    assert [(x.path, x.status) for x in report.layers] == [
        ("0", "pass"),
        (name, "fail"),
        ("", "pass"),
    ]
    assert f"layer {name} (Sigmoid)" in render(report, "text")
    assert "<img" not in (page := render(report, "html"))
    assert "the first wrong layer is &lt;img src=x&gt;" in page
    assert "| `<img src=x>\\|*a*` |" in render(report, "markdown")
    assert "/layers/&lt;img src=x&gt;" in render(report, "junit")


def test_the_shell_places_a_fault_in_a_class_from_a_file(tmp_path, monkeypatch):
    source = """
import torch
from torch import nn

class Cache:
    pass

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.act = nn.Linear(8, 8), nn.ACT()

    def forward(self, *, x):
        cache = Cache()
        cache.last = self.first(x)
        return {"y": self.act(cache.last), "cache": cache}

def get_inputs():
    return {"x": torch.randn(4, 8)}
"""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "f.py").write_text(source.replace("ACT", "SiLU"))
    (tmp_path / "k.py").write_text(source.replace("ACT", "GELU"))
    arguments = ["run", "f.py:Model", "--impl", "k.py:Model"]
    done = CliRunner().invoke(main, [*arguments, "--jobs", "1", "--format", "json"])
    assert done.exit_code == 1, done.output
    assert json.loads(done.stdout)["causes"][0]["layer"] == "act"
    assert " ".join(["opcheck", *arguments[:1]]) in render(read(done.stdout_bytes), "text")


def test_torchs_own_norm_passes_in_16_bits_though_its_gradient_depends_on_the_threads(as_a_model):
    formula = nn.Sequential(nn.LayerNorm(384), nn.Identity()).bfloat16()
    kernel = copy.deepcopy(formula)
    x = torch.linspace(-900, 900, 68 * 384).view(68, 384).sin().bfloat16()
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert check(from_formula(formula, (x,)), kernel, jobs=1).ok
    finally:
        torch.set_num_threads(threads)


def test_an_index_that_is_made_of_log_0_and_discarded_leaves_a_layer_its_bound(as_a_model):
    class Buckets(nn.Embedding):
        scale = 1.3

        def forward(self, x):
            gaps = torch.arange(len(x))
            far = torch.min(2 + (gaps.div(2).log() * self.scale).long(), torch.full_like(gaps, 7))
            return x + super().forward(torch.where(gaps < 2, gaps, far))

    formula = nn.Sequential(Buckets(8, 8), nn.Tanh())
    kernel = copy.deepcopy(formula)
    kernel[0].scale = 2.3
    assert places(judged(kernel, formula, checks=["forward"], fail_fast=True)) == ["0"]


def test_a_baseline_accepts_a_layers_fault_and_not_another_layers(as_a_model, tmp_path):
    kernel, formula = twins()
    kernel.layers[0].mlp.act = nn.GELU()
    path = tmp_path / "known.toml"
    report = judged(kernel, formula, checks=["forward"])
    path.write_text(Baseline.read(path, may_be_new=True).updated(report, "meant").text)
    assert judged(kernel, formula, checks=["forward"], baseline=path).ok
    kernel.layers[0].norm.eps = 1e-2
    report = judged(kernel, formula, checks=["forward"], baseline=path)
    assert "layers.0.norm" in [cause.layer for cause in report.causes if not cause.known]


def test_a_small_module_may_leave_out_a_bias_that_its_norm_removes():
    formula = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8, track_running_stats=False))
    kernel = copy.deepcopy(formula)
    kernel[0].forward = lambda x: F.linear(x, kernel[0].weight)
    report = judged(kernel, formula, checks=["forward"])
    assert report.ok
    assert [layer.status for layer in report.layers] == ["unsupported", "pass", "pass"]


@pytest.mark.parametrize("is_wrong", [False, True])
def test_a_large_kernel_that_calls_none_of_a_few_layers_meets_the_usual_cases(as_a_model, is_wrong):
    class AtOnce(Mlp):
        def forward(self, x):
            gate = F.linear(x, self.gate.weight)
            return F.silu(gate.clamp(max=9) if is_wrong else gate) * F.linear(x, self.up.weight)

    assert judged(AtOnce(), Mlp(), checks=["forward"], fail_fast=True).ok != is_wrong
