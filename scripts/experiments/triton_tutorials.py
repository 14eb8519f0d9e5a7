"""Judges three of Triton's tutorials; docs/your-kernels.md has the findings.

python scripts/experiments/triton_tutorials.py FOLDER [NAME...] [--level L] [--seed N]

FOLDER is a copy of python/tutorials from Triton's repository.
"""

import argparse
import ast
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from opcheck.conformance import UsageError, check, from_formula
from opcheck.reports.rendering import render

_NEEDED_NAMES = ("DEVICE", "layer_norm")
_RATE = 0.25


def _is_definition(node: ast.stmt) -> bool:
    """A tutorial also runs demonstrations and benchmarks, which need a GPU."""
    if isinstance(node, ast.FunctionDef):
        return not node.name.startswith(("bench", "test_"))
    if isinstance(node, ast.Assign):
        return ast.unparse(node.targets[0]) in _NEEDED_NAMES
    if isinstance(node, ast.Import):
        return node.names[0].name != "tabulate"
    return isinstance(node, ast.ClassDef)


@cache
def tutorial(folder: Path, number: str) -> dict[str, Any]:
    (file,) = folder.glob(f"{number}-*.py")
    tree = ast.parse(file.read_text(encoding="utf-8"))
    tree.body = list(filter(_is_definition, tree.body))
    names: dict[str, Any] = {"__name__": f"tutorial_{number}"}
    exec(compile(tree, file, "exec"), names)
    return names


def problems(folder: Path) -> dict[str, tuple[Callable[..., Any], Callable[..., Any], Any, Any]]:
    """The kernel, its formula, an example, and the options of `check`."""

    def layer_norm(x: Tensor, w: Tensor, b: Tensor) -> Any:
        return tutorial(folder, "05")["layer_norm"](x, w.shape, w, b, 1e-5)

    def matmul(a: Tensor, b: Tensor) -> Any:
        return tutorial(folder, "03")["matmul"](a, b)

    def seeded_dropout(x: Tensor) -> Any:
        return tutorial(folder, "04")["seeded_dropout"](x, _RATE, int(torch.randint(2**31, ())))

    packed = {"assume": ["contiguous"]}
    return {
        # Past 256 rows, programs share a lock.
        "layer_norm": (
            layer_norm,
            lambda x, w, b: F.layer_norm(x, x.shape[-1:], w, b),
            [torch.randn(6, 96), torch.randn(96), torch.randn(96)],
            {"dtypes": "float32", "shape": "x=258x40", **packed},
        ),
        "matmul": (
            matmul,
            lambda a, b: a @ b,
            [torch.randn(40, 48).half(), torch.randn(48, 24).half()],
            {"dtypes": "float16", **packed},
        ),
        "seeded_dropout": (
            seeded_dropout,
            lambda x: F.dropout(x, _RATE),
            [torch.randn(6, 700)],
            {"dtypes": "float32"},
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--level", default="quick")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int)
    options = vars(parser.parse_args())
    torch.manual_seed(0)
    known = problems(options.pop("folder"))
    for name in options.pop("names") or known:
        kernel, formula, example, own = known[name]
        start = time.perf_counter()
        try:
            report = check(from_formula(formula, example, name=name), kernel, **own | options)
        except UsageError as error:
            print(f"{name} was not judged: {error}")
            continue
        print(render(report, "text", width=120))
        print(f"{name}: {time.perf_counter() - start:.1f} s", flush=True)


if __name__ == "__main__":
    main()
