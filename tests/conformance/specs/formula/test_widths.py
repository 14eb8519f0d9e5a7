"""A module is built anew with other widths, on both sides."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from opcheck.conformance import check, from_formula
from opcheck.conformance.specs.formula.widths.blueprint import Blueprint, shapes_of

X = torch.randn(3, 64, generator=torch.Generator().manual_seed(0))


def judged(kernel, formula, args=(X,), *, own=None, **options):
    spec = from_formula(formula, args, **(own or {}))
    kept = tuple(one for one in spec.families if one.__name__ in ("example", "widths"))
    return check(replace(spec, families=kept), kernel, jobs=1, level="quick", **options)


def of_widths(report):
    return [result for result in report.results if result.family == "widths"]


class Norm(nn.Module):
    """It works on a row padded to a power of two, which it settles when it is built."""

    is_masked = True

    def __init__(self, hidden_size, eps=1e-6, block=32):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(hidden_size))
        self.bias = nn.Parameter(torch.zeros(hidden_size))
        self.variance_epsilon, self.block = eps, block
        self.lanes = 1 << (hidden_size - 1).bit_length()

    def forward(self, x):
        assert self.block in (32, 64)
        n = x.shape[-1]
        centred = nn.functional.pad(x, (0, self.lanes - n)) - x.mean(-1, keepdim=True)
        counted = centred[..., :n] if self.is_masked else centred
        variance = counted.square().sum(-1, keepdim=True) / n
        return (
            centred[..., :n] * (variance + self.variance_epsilon).rsqrt() * self.weight + self.bias
        )


class Unmasked(Norm):
    is_masked = False


def test_a_module_that_is_right_at_its_own_width_alone_fails():
    formula = nn.LayerNorm(64, eps=1e-3)
    sound = judged(Norm(64, 1e-3, block=64), formula)
    assert sound.ok
    assert len(of_widths(sound)) >= 10
    assert {result.status for result in of_widths(sound)} == {"pass"}
    wrong = judged(Unmasked(64, 1e-3), formula)
    assert {cause.remedy for cause in wrong.causes} == {"--assume fixed-widths"}
    assert judged(Unmasked(64, 1e-3), formula, assume="fixed-widths").ok
    assert judged(Unmasked(64, 1e-3), formula, own={"fixed": ["weight"]}).ok


def test_classes_get_their_arguments_with_other_widths():
    own = {"init": [64, 1e-3]}
    assert judged(Norm, nn.LayerNorm, own=own).ok
    assert not judged(Unmasked, nn.LayerNorm, own=own).ok


def test_a_function_may_have_the_width_built_in_only_if_it_then_raises():
    formula = nn.RMSNorm(64, eps=1e-3)
    report = judged(lambda x, weight: nn.functional.rms_norm(x, (64,), weight, 1e-3), formula)
    assert report.ok
    assert all(result.declined for result in of_widths(report))

    def divides_by_64(x, weight):
        return x * (x.square().sum(-1, keepdim=True) / 64 + 1e-3).rsqrt() * weight

    assert not judged(divides_by_64, formula).ok


def test_the_report_says_if_either_side_cannot_be_rebuilt():
    patched = Unmasked(64, 1e-3)
    patched.is_tuned = True
    report = judged(patched, nn.LayerNorm(64, eps=1e-3))
    assert report.ok
    assert {"no way to build its module" in r.message for r in of_widths(report)} == {True}
    spec = from_formula(nn.Sequential(nn.LayerNorm(64)), (X,))
    assert any("Kept the module's widths" in note for note in spec.notes)


class Gated(nn.Module):
    def __init__(self, config, scale=None):
        super().__init__()
        self.config, self.scale = config, scale or config.hidden**-0.5
        self.up = nn.Linear(config.hidden, 2 * config.inner, bias=False)
        self.register_buffer("ramp", torch.arange(config.inner) / config.inner)

    def forward(self, x):
        gate, value = self.up(x).chunk(2, -1)
        return gate * value * self.scale + self.ramp


def gated(**more):
    return Gated(SimpleNamespace(hidden=64, inner=64 + 16, heads=2), **more)


@pytest.mark.parametrize(
    ("module", "shapes"),
    [
        (nn.Linear(64, 80, bias=False), {"weight": (80, 24)}),
        (nn.GroupNorm(4, 64).bfloat16(), {"weight": (24,), "bias": (24,)}),
        (nn.Conv2d(64, 8, 5, padding=2, bias=False), {"weight": (8, 24, 5, 5)}),
        (nn.Embedding(10, 64, padding_idx=2), {"weight": (10, 24)}),
        (nn.LayerNorm((8, 64), bias=False), {"weight": (8, 24)}),
        (gated().eval(), {"up.weight": (160, 24), "ramp": (80,)}),
    ],
)
def test_a_script_builds_the_same_module(module, shapes):
    blueprint, names = Blueprint.of(module), {"f": module}
    exec("\n".join(blueprint.source({64: 24})), names)
    for other in (blueprint.at({64: 24}), names["f"]):
        assert shapes_of(other) == shapes
        assert other.training == module.training
        assert next(other.parameters()).dtype == next(module.parameters()).dtype
    assert 64 in {n for shape in shapes_of(module).values() for n in shape}


def test_a_scale_that_may_follow_from_a_width_is_never_left_behind():
    assert Blueprint.of(gated()).at({64: 25}).scale == 0.2
    assert Blueprint.of(gated(scale=16**-0.5)) is None
    assert Blueprint.of(gated(scale=0.3)).at({64: 25}).scale == 0.3


def test_constant_buffers_are_those_of_the_new_module():
    class BuiltIn(Gated):
        def forward(self, x):
            gate, value = self.up(x).chunk(2, -1)
            return gate * value * self.scale + torch.arange(gate.shape[-1]) / gate.shape[-1]

    report = judged(BuiltIn(gated().config), gated(), checks=["forward"])
    assert report.ok
    assert sum(result.status == "pass" for result in of_widths(report)) >= 6
