"""The checks that opcheck is compared with. They run in a worker, which a mutant may kill."""

from collections.abc import Callable
from pathlib import Path

import torch
from binding import as_function
from problems import PROBLEMS
from torch import Tensor


def _results(
    function: Callable[..., Tensor], args: list[Tensor], params: dict[str, float]
) -> list[Tensor]:
    leaves = [x.clone().requires_grad_(x.is_floating_point()) for x in args]
    output = function(*leaves, **params)
    seed = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(output.dtype)
    return [output, *torch.autograd.grad(output, [x for x in leaves if x.requires_grad], seed)]


def assert_close(name: str, library: Path) -> list[bool]:
    """For the output and each gradient on the example: whether it passes at the defaults."""
    problem, verdicts = PROBLEMS[name], []
    functions = (as_function(library, problem.allocate), problem.formula)
    for pair in zip(*(_results(f, problem.args(), problem.params) for f in functions), strict=True):
        try:
            torch.testing.assert_close(*pair)
            verdicts.append(True)
        except AssertionError:
            verdicts.append(False)
    return verdicts


def kernelbench(name: str, library: Path) -> list[bool]:
    """Five inputs from `torch.rand`, the output alone, and KernelBench's tolerances."""
    problem = PROBLEMS[name]
    kernel = as_function(library, problem.allocate)
    tolerance = 1e-4 if problem.dtype == torch.float32 else 1e-2
    trials = (problem.args(seed, torch.rand) for seed in range(5))
    pairs = ((f(*args, **problem.params) for f in (problem.formula, kernel)) for args in trials)
    return [all(torch.allclose(*pair, atol=tolerance, rtol=tolerance) for pair in pairs)]
