"""Looks for races in kernels of fla-core and Liger-Kernel; docs/your-kernels.md has the findings.

pip install --no-deps liger-kernel==0.8.7
python scripts/experiments/triton_races.py [NAME...]

Each is judged on its example alone, forward and backward. Other faults than races are only named.
"""

import importlib
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from unittest import mock

import liger_kernels
import torch
import torch.nn.functional as F
from liger_kernels import liger
from torch import Tensor, randn

from opcheck.conformance import UsageError, check, from_formula
from opcheck.conformance.engine.calls import races
from opcheck.conformance.engine.variations import choice


def fla(path: str) -> Callable[..., Any]:
    def kernel(*tensors: Tensor) -> Any:
        module, _, name = path.rpartition(".")
        result = getattr(importlib.import_module(f"fla.{module}"), name)(*tensors)
        return result[0] if isinstance(result, tuple) else result

    return kernel


def gated_attention(q: Tensor, k: Tensor, v: Tensor, g: Tensor) -> Tensor:
    decay = g.cumsum(1).exp()
    decay = decay if g.ndim == 4 else decay[..., None]
    scores = torch.einsum("bshd,bthd->bhst", q * decay, k / decay).tril()
    return torch.einsum("bhst,bthd->bshd", scores, v) / q.shape[-1] ** 0.5


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    heads = (x.transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2)


def delta_rule(q: Tensor, k: Tensor, v: Tensor, beta: Tensor) -> Tensor:
    q, k, v, beta = (x.transpose(1, 2) for x in (q, k, v, beta[..., None]))
    updates = torch.linalg.solve_triangular(
        (beta * k @ k.mT).tril(-1), beta * v, upper=False, unitriangular=True
    )
    return ((q @ k.mT).tril() @ updates).transpose(1, 2) / q.shape[-1] ** 0.5


def gated_sums(x: Tensor, g: Tensor) -> Tensor:
    decay = g.cumsum(1).exp()
    return (x / decay).cumsum(1) * decay


def convolution(x: Tensor, weight: Tensor) -> Tensor:
    return F.conv1d(F.pad(x.mT, (3, 0)), weight[:, None], groups=len(weight)).mT


def _shorter(*tensors: Tensor) -> list[Tensor]:
    """For kernels that take many steps."""
    return [x[:, :24].clone() for x in tensors]


torch.manual_seed(0)
_QKV = [F.normalize(randn(1, 130, 2, 32), dim=-1) for _ in range(3)]
_GATES, _ROWS = -torch.rand(1, 130, 2, 32) / 20, randn(2, 130, 48)
_FLA: list[tuple[str, Callable[..., Any], list[Tensor]]] = [
    *(
        (f"ops.gla.{way}_gla", gated_attention, _shorter(*_QKV, _GATES))
        for way in ("chunk", "fused_recurrent")
    ),
    *(
        (f"ops.simple_gla.{way}_simple_gla", gated_attention, [*_QKV, _GATES[..., 0].clone()])
        for way in ("chunk", "fused_chunk", "parallel")
    ),
    ("ops.attn.parallel_attn", attention, _QKV),
    (
        "ops.delta_rule.fused_recurrent_delta_rule",
        delta_rule,
        _shorter(*_QKV, torch.rand(1, 130, 2)),
    ),
    *(
        (f"ops.hgrn.{way}_hgrn", gated_sums, [_ROWS, -torch.rand(2, 130, 48) / 20])
        for way in ("chunk", "fused_recurrent")
    ),
    ("modules.causal_conv1d.causal_conv1d", convolution, [_ROWS, randn(48, 4)]),
    ("modules.token_shift.token_shift", lambda x: F.pad(x, (0, 0, 1, -1)) - x, [_ROWS]),
    (
        "modules.norm.l2norm.l2norm",
        lambda x: x * (x.square().sum(-1, True) + 1e-6).rsqrt(),
        [_ROWS],
    ),
    (
        "modules.norm.layernorm.rms_norm",
        lambda x, w, b: F.rms_norm(x, w.shape, w, 1e-5) + b,
        [_ROWS, randn(48), randn(48)],
    ),
    ("ops.utils.chunk_global_cumsum", lambda x: x.cumsum(1), [_GATES]),
]
PROBLEMS: dict[str, tuple[Callable[..., Any], Callable[..., Any], list[Tensor], dict[str, Any]]] = {
    **{
        f"fla_{path.rpartition('.')[2]}": (fla(path), formula, example, {})
        for path, formula, example in _FLA
    },
    **liger_kernels.PROBLEMS,
    "embedding": (
        lambda table, ids: liger("experimental.embedding", "Embedding", table, ids),
        lambda table, ids: table[ids],
        [randn(20, 48), torch.randint(20, (300,))],
        {},
    ),
    "dyt": (
        lambda x, alpha, w, b: liger("dyt", "DyT", x, alpha, w, b),
        lambda x, alpha, w, b: torch.tanh(alpha * x) * w + b,
        [randn(30, 48), randn(1), randn(48), randn(48)],
        {},
    ),
}


def main() -> None:
    for name in sys.argv[1:] or PROBLEMS:
        kernel, formula, example, given = PROBLEMS[name]
        with (
            mock.patch.object(choice, "variations_of", return_value=[]),
            mock.patch.object(races, "with_races", wraps=races.with_races) as searches,
        ):
            try:
                spec = from_formula(formula, example, name=name, **given)
                spec = replace(spec, families=spec.families[:1], axes=None)
                report = check(
                    spec,
                    kernel,
                    level="quick",
                    jobs=1,
                    fail_fast=True,
                    allow=["tf32", "overwrite-input", "overwrite-cotangent"],
                )
            except UsageError as error:
                print(f"{name} was not judged: {error}", flush=True)
                continue
        conflicts = {c.accesses for call in searches.call_args_list for c in call.args[1].conflicts}
        counts = ", ".join(f"{n} {status}" for status, n in report.summary.items() if n)
        print(f"{name}: {counts}; {len(conflicts)} conflicts", *conflicts, sep="\n  ", flush=True)
        for cause in report.causes:
            print(f"  {cause.symptom}: {cause.witness.message[:400]}", flush=True)


if __name__ == "__main__":
    main()
