"""Judges some of Liger-Kernel's kernels against formulas. triton_races.py uses them too.

pip install --no-deps liger-kernel==0.8.7
python scripts/experiments/liger_kernels.py [NAME...] [--dtype D] [--level L] [--allow WHAT]
"""

import argparse
import importlib
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from opcheck.conformance import check, from_formula
from opcheck.reports.rendering import render


def liger(module: str, name: str, *arguments: Any) -> Any:
    functions = importlib.import_module(f"liger_kernel.ops.{module}")
    return getattr(functions, f"Liger{name}Function").apply(*arguments)


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * weight


def rotary(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
    def turned(x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        c, s = (table[:, None, :, : first.shape[-1]] for table in (cos, sin))
        return torch.cat([first * c - second * s, second * c + first * s], -1)

    return turned(q), turned(k)


def _rows(*widths: int) -> list[Tensor]:
    return [torch.randn(6, 96), *(torch.randn(width) for width in widths)]


_LABELS = torch.tensor([0, 95, -100, 7, 7, 50])
_TABLES = [torch.randn(1, 5, 16), torch.randn(1, 5, 16)]
# The kernel, its formula, an example, and what `from_formula` cannot infer.
PROBLEMS: dict[str, tuple[Callable[..., Any], Callable[..., Any], list[Tensor], dict[str, Any]]] = {
    "rms_norm": (lambda x, w: liger("rms_norm", "RMSNorm", x, w, 1e-6), rms_norm, _rows(96), {}),
    "layer_norm": (
        lambda x, w, b: liger("layer_norm", "LayerNorm", x, w, b, 1e-5),
        lambda x, w, b: F.layer_norm(x, x.shape[-1:], w, b),
        _rows(96, 96),
        {},
    ),
    "group_norm": (
        lambda x, w, b: liger("group_norm", "GroupNorm", x, w, b, len(w), 2, 1e-5),
        lambda x, w, b: F.group_norm(x, 2, w, b),
        [torch.randn(3, 4, 24), torch.randn(4), torch.randn(4)],
        {},
    ),
    "swiglu": (
        lambda a, b: liger("swiglu", "SiLUMul", a, b),
        lambda a, b: F.silu(a) * b,
        _rows() + _rows(),
        {},
    ),
    "geglu": (
        lambda a, b: liger("geglu", "GELUMul", a, b),
        lambda a, b: F.gelu(a, approximate="tanh") * b,
        _rows() + _rows(),
        {},
    ),
    "rope": (
        lambda q, k, cos, sin: liger("rope", "Rope", q, k, cos, sin),
        rotary,
        [torch.randn(2, 4, 5, 16), torch.randn(2, 3, 5, 16), *_TABLES],
        {"differentiate": ["q", "k"]},
    ),
    "softmax": (lambda x: liger("softmax", "Softmax", x), lambda x: x.softmax(-1), _rows(), {}),
    "cross_entropy": (
        lambda x, labels: liger("cross_entropy", "CrossEntropy", x, labels, None)[0],
        lambda x, labels: F.cross_entropy(x, labels),
        [*_rows(), _LABELS],
        {},
    ),
    "kl_div": (
        lambda x, target: liger("kl_div", "KLDivLoss", x, target, "batchmean", True),
        lambda x, target: F.kl_div(x, target, reduction="batchmean", log_target=True),
        [x.log_softmax(-1) for x in _rows() + _rows()],
        {"differentiate": ["x"]},
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--dtype", dest="dtypes", default="float32")
    parser.add_argument("--level", default="quick")
    parser.add_argument("--allow", action="append", default=[])
    options = vars(parser.parse_args())
    for name in options.pop("names") or PROBLEMS:
        kernel, formula, example, given = PROBLEMS[name]
        spec = from_formula(formula, example, name=name, **given)
        print(render(check(spec, kernel, **options), "text", width=120), flush=True)


if __name__ == "__main__":
    main()
