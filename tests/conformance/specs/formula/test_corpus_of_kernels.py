"""Sound kernels pass and wrong ones fail. CORPUS_SEEDS=20 runs every case, on that many seeds."""

import os
import runpy
from pathlib import Path

import pytest
import torch

from opcheck.conformance import from_formula

PROBLEMS = runpy.run_path(str(Path(__file__).with_name("kernels.py")))["PROBLEMS"]
SEEDS = int(os.environ.get("CORPUS_SEEDS", "0"))
DTYPES = ("float32", "bfloat16")
SHARE = [(name, DTYPES[i % 2]) for i, name in enumerate(PROBLEMS)]
WHOLE = [(name, dtype) for name in PROBLEMS for dtype in DTYPES]


def spec_and_kernels(name, dtype, which):
    problem = PROBLEMS[name]
    spec = from_formula(problem.formula, problem.args(getattr(torch, dtype)), problem.kwargs)
    return spec, {way: problem.kernel(way) for way in getattr(problem, which).split()}


@pytest.mark.parametrize(("name", "dtype"), WHOLE if SEEDS else SHARE)
def test_sound_kernels_pass(shares, name, dtype):
    spec, kernels = spec_and_kernels(name, dtype, "sound")

    def chosen(planned):
        return SEEDS or planned.family not in ("remainders", "lengths", "aligned")

    for seed in range(SEEDS or 1):
        level = "standard" if SEEDS and not seed else "quick"
        found = shares(spec, kernels, dtype, seed=seed, level=level, chosen=chosen)
        assert all(share <= 1 for share in found.values()), (seed, found)


@pytest.mark.parametrize(("name", "dtype"), WHOLE if SEEDS else SHARE)
def test_wrong_kernels_fail(shares, name, dtype):
    spec, kernels = spec_and_kernels(name, dtype, "wrong")

    def chosen(planned):
        is_needed = name == "swiglu" and planned.index in ("0", "15")
        return SEEDS or is_needed or planned.family not in ("remainders", "large")

    found = shares(spec, kernels, dtype, level="standard", chosen=chosen)
    assert not {way: share for way, share in found.items() if share <= 1}
