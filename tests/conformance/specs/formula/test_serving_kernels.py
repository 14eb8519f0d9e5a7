"""Ragged, paged and stateful kernels, from one example. SEEDS=20 runs whole checks on 20 seeds."""

import os
import runpy
from dataclasses import replace
from pathlib import Path

import pytest

from opcheck.conformance import check, from_formula

PROBLEMS = runpy.run_path(str(Path(__file__).with_name("serving.py")))["PROBLEMS"]
SEEDS = range(int(os.environ.get("SEEDS", "0")))
QUICK_FAMILIES = "example lengths ragged unread integer_values more_parameters option_pairs"
EACH = pytest.mark.parametrize("name", PROBLEMS)
BOTH_WAYS = pytest.mark.parametrize("given", ["example", "inputs"])


@EACH
@BOTH_WAYS
def test_two_sound_kernels_pass_and_five_wrong_ones_fail(name, given, shares):
    problem = PROBLEMS[name]
    spec = from_formula(problem.formula, getattr(problem, given), differentiate=[])
    assert not spec.notes
    families = tuple(f for f in spec.families if f.__name__ in QUICK_FAMILIES.split())
    kernels = {fault: problem.wrong(fault) for fault in problem.faults}
    kernels |= {kernel.__name__: kernel for kernel in problem.sound}
    found = shares(replace(spec, families=families), kernels, "float32", level="standard")
    assert {name for name, share in found.items() if share > 1} == set(problem.faults)


@pytest.mark.skipif(not SEEDS, reason="it takes an hour: set SEEDS=20")
@EACH
@BOTH_WAYS
def test_they_do_so_with_no_option_on_each_seed(name, given):
    problem = PROBLEMS[name]
    spec = from_formula(problem.formula, getattr(problem, given))
    for seed in SEEDS:
        for kernel in problem.sound:
            assert not check(spec, kernel, seed=seed).causes
        for fault in problem.faults:
            assert not check(spec, problem.wrong(fault), seed=seed, fail_fast=True).ok, fault
