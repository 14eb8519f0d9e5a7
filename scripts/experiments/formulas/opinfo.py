"""Takes each differentiable entry of torch's OpInfo as a formula, on its first sample.

    opinfo.py [NAME...]

The float64 result rounded back must pass, and that times 1.001 must fail. It needs `expecttest`.
"""

import sys
import warnings
from collections import defaultdict
from dataclasses import replace
from typing import Any

import torch
from judging import worst_errors
from torch import Tensor
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

from opcheck.conformance import from_formula
from opcheck.conformance.model import UsageError

_WIDER = {torch.float32: torch.float64, torch.complex64: torch.complex128}
_NARROWER = {wide: narrow for narrow, wide in _WIDER.items()}


def _converted(tree: Any, dtypes: dict[Any, Any], factor: float = 1) -> Any:
    def one(x: Tensor) -> Tensor:
        is_inexact = x.is_floating_point() or x.is_complex()
        return (x * factor).to(dtypes.get(x.dtype, x.dtype)) if is_inexact else x

    return tree_map_only(Tensor, one, tree)


def verdict(info: Any, dtype: Any) -> tuple[str, str]:
    """The outcome, and a detail."""
    torch.manual_seed(0)
    sample = next(iter(info.sample_inputs("cpu", dtype)))
    args, kwargs = (sample.input, *sample.args), sample.kwargs

    def formula(*args: Any, **kwargs: Any) -> Any:
        return info.op(*args, **kwargs)

    def scaled(factor: float) -> Any:
        def kernel(*args: Any, **kwargs: Any) -> Any:
            given = tree_leaves((args, kwargs))
            args, kwargs = _converted((args, kwargs), _WIDER)
            kwargs = tree_map_only(torch.dtype, lambda x: _WIDER.get(x, x), kwargs)
            is_wide = any(x in _NARROWER for x in given if isinstance(x, torch.dtype))
            result = _converted(info.op(*args, **kwargs), {} if is_wide else _NARROWER, factor)
            for old, new in zip(given, tree_leaves((args, kwargs)), strict=True):
                if isinstance(old, Tensor) and not old.requires_grad and old.dtype in _WIDER:
                    old.copy_(new)  # It may have been written to.
            return result

        return kernel

    def note(planned: Any, references: Any) -> None:
        for one in (one for reference in references.known.values() for one in reference):
            if one.torch_outside:
                print(
                    info.name,
                    dtype,
                    planned.family,
                    one.what,
                    "torch is outside at",
                    one.torch_outside,
                )

    try:
        spec = from_formula(formula, args, kwargs, name="op")
        worst = worst_errors(
            replace(spec, families=spec.families[:2]),
            {"sound": scaled(1), "wrong": scaled(1.001)},
            spec.defaults["dtypes"][0],
            chosen=lambda planned: planned.case.is_typical,
            seen=note,
        )
    except UsageError as error:
        return "is random" if "it is random" in str(error) else "is refused", str(error)
    except Exception as error:
        return "raises", repr(error)
    if worst["sound"].share > 1:
        return "is a false alarm", worst["sound"].where
    if worst["wrong"].share > 1:
        return "gets a verdict", ""
    results = [y for y in tree_leaves(formula(*args, **kwargs)) if isinstance(y, Tensor)]
    is_zero = not any(y.nan_to_num(0, 0, 0).any() for y in results if y.dtype in _WIDER)
    return (
        "is empty, zero or of 16 bits, which 1.001 does not change"
        if is_zero
        else "is a false pass",
        "",
    )


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    outcomes = defaultdict(list)
    for info in op_db:
        name = ".".join(filter(None, [info.name, info.variant_test_name]))
        for dtype in _WIDER if info.supports_autograd and name in (sys.argv[1:] or [name]) else ():
            if dtype in info.supported_backward_dtypes("cpu"):
                outcome, detail = verdict(info, dtype)
                outcomes[outcome].append(label := name + " (complex)" * dtype.is_complex)
                if detail and outcome != "is random":
                    print(f"{label} {outcome}: {detail[:220]}", flush=True)
    total = sum(map(len, outcomes.values()))
    for outcome, names in sorted(outcomes.items(), key=lambda item: -len(item[1])):
        listed = ", ".join(names) if outcome != "gets a verdict" else ""
        print(f"\n{len(names)} of {total} ({len(names) / total:.1%}) {outcome}: {listed}")


if __name__ == "__main__":
    main()
