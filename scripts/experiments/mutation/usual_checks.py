"""The checks that opcheck is compared with. They run in a worker, which a mutant may kill."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from problems import FP8, PROBLEMS, Problem
from torch import Tensor


def _outputs(function: Callable[..., Any], args: list[Tensor], problem: Problem) -> list[Tensor]:
    """float8 is widened, since neither check takes it."""
    result = function(*args, **problem.params)
    outputs = result if isinstance(result, tuple) else (result,)
    return [y.float() if y.dtype == FP8 else y for y in outputs]


def _results(function: Callable[..., Any], problem: Problem) -> list[Tensor]:
    args, params = problem.args(), problem.params
    if not problem.has_backward:
        return _outputs(function, args, problem)
    leaves = [x.clone().requires_grad_(x.is_floating_point()) for x in args]
    output = function(*leaves, **params)
    seed = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(output.dtype)
    return [output, *torch.autograd.grad(output, [x for x in leaves if x.requires_grad], seed)]


def assert_close(name: str, library: Path) -> list[bool]:
    """For the output and each gradient on the example: whether it passes at the defaults."""
    problem, verdicts = PROBLEMS[name], []
    functions = (problem.kernel(library), problem.formula)
    for pair in zip(*(_results(f, problem) for f in functions), strict=True):
        try:
            torch.testing.assert_close(*pair)
            verdicts.append(True)
        except AssertionError:
            verdicts.append(False)
    return verdicts


def kernelbench(name: str, library: Path) -> list[bool]:
    """Five inputs from `torch.rand`, the output alone, and KernelBench's tolerances."""
    problem = PROBLEMS[name]
    kernel = problem.kernel(library)
    tolerance = 1e-4 if problem.dtype == torch.float32 else 1e-2
    trials = (problem.args(seed, torch.rand) for seed in range(5))
    both = ((_outputs(f, args, problem) for f in (problem.formula, kernel)) for args in trials)
    pairs = (pair for outputs in both for pair in zip(*outputs, strict=True))
    return [all(torch.allclose(*pair, atol=tolerance, rtol=tolerance) for pair in pairs)]
