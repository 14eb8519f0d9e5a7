"""Kernels that make or take codes, from one example. SEEDS=20 runs whole checks on 20 seeds."""

import os
import runpy
from dataclasses import replace
from pathlib import Path

import pytest

from opcheck.conformance import check, from_formula

PROBLEMS = runpy.run_path(str(Path(__file__).with_name("quantised.py")))["PROBLEMS"]
SEEDS = range(int(os.environ.get("SEEDS", "0")))
EACH = pytest.mark.parametrize("name", PROBLEMS)


@EACH
def test_two_sound_kernels_pass_and_five_wrong_ones_fail(name, shares):
    problem = PROBLEMS[name]
    spec = from_formula(problem.formula, problem.example, differentiate=[])
    assert not spec.notes
    families = tuple(f for f in spec.families if f.__name__ in ("example", "codes", "blocks"))
    (dtype,) = spec.defaults["dtypes"]
    found = shares(replace(spec, families=families), problem.sound | problem.wrong, dtype)
    assert {name for name, share in found.items() if share > 1} == set(problem.faults)


@pytest.mark.skipif(not SEEDS, reason="it takes half an hour: set SEEDS=20")
@EACH
def test_they_do_so_with_no_option_on_each_seed(name):
    problem = PROBLEMS[name]
    spec, surprises = from_formula(problem.formula, problem.example), []
    for seed in SEEDS:
        for label, kernel in (problem.sound | problem.wrong).items():
            report = check(spec, kernel, seed=seed, fail_fast=True)
            if bool(report.failures) != (label in problem.faults):
                surprises.append((seed, label, [(r.id, r.message) for r in report.failures[:1]]))
    assert not surprises
