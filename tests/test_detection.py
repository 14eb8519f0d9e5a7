"""A share of the mutation benchmark, so that the figure in docs/detection.md cannot go stale."""

import importlib
import shutil
from pathlib import Path

import pytest

from opcheck.conformance import check, from_formula

BENCHMARK = Path(__file__).parents[1] / "scripts" / "experiments" / "mutation"
KERNELS = ["rms_norm", "attention", "matmul", "cross_entropy", "quantise_rows"]
EVERY = 3
# Each oversteps an array by one entry, and changes no result: "What gets past" on that page.
SURVIVORS = {"rms_norm": ["rms_norm:13:31  <="], "quantise_rows": ["quantise_rows:26:63  <="]}


@pytest.mark.skipif(not shutil.which("g++"), reason="the kernels need g++")
@pytest.mark.parametrize("name", KERNELS)
def test_every_third_mutant_is_caught_and_its_sound_kernel_passes(monkeypatch, tmp_path, name):
    monkeypatch.syspath_prepend(BENCHMARK)
    binding, mutants, problems = map(importlib.import_module, ["binding", "mutants", "problems"])
    monkeypatch.setattr(binding, "BUILT", tmp_path)
    problem, equivalent = problems.PROBLEMS[name], (BENCHMARK / "equivalent.toml").read_text()
    spec = from_formula(problem.formula, problem.args(), problem.params, name=name)

    def passes(source, level):
        kernel = problem.kernel(binding.compiled(source))
        return check(spec, kernel, level=level, jobs=1, timeout=5, fail_fast=True).ok

    own = [m for m in mutants.frozen() if m.kernel == name and f'"{m.name}"' not in equivalent]
    assert passes(mutants.source_of(name), "quick")
    assert len(own) > 20
    assert [m.name for m in own[::EVERY] if passes(m.source, "standard")] == SURVIVORS.get(name, [])
