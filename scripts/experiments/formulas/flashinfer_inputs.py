"""Holds the cases that opcheck draws from one example to FlashInfer's own rules for its kernels.

    python scripts/experiments/formulas/flashinfer_inputs.py FLASHINFER/tests/trace/fi_trace_out

A definition there has a reference, a function that makes an example, a name for each axis, and
constraints on its integers. opcheck sees the first two. This runs their code, on the CPU.
"""

import __future__

import ast
import inspect
import json
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any

import torch

from opcheck.conformance import UsageError, from_formula
from opcheck.conformance.engine.suite.suite import plan_cases
from opcheck.conformance.model.arrays.tensors import to_tensor

# Small, so that the references' loops end soon. Any other axis keeps its default.
LENGTHS = {
    **{"batch_size": 3, "num_seqs": 3, "nnz": 11, "nnz_kv": 12, "total_q": 12, "total_kv": 18},
    **{"total_seq_len": 12, "total_k": 384, "seq_len": 5, "num_pages_per_seq": 2, "pool_size": 7},
    **{"num_qo_heads": 4, "num_q_heads": 4, "num_kv_heads": 2, "num_k_heads": 2},
    **{"hidden_size": 256, "intermediate_size": 128, "num_experts": 32, "num_local_experts": 8},
}
_LAZY_ANNOTATIONS = __future__.annotations.compiler_flag
PLANNED = {"kv_indptr": "indptr", "kv_indices": "indices"}


@cache
def _helpers() -> list[CodeType]:
    """Some definitions call functions of the templates that they were written from."""
    templates = Path(sys.argv[1]).parents[2] / "flashinfer" / "trace" / "templates"
    trees = (ast.parse(path.read_text("utf-8")) for path in sorted(templates.glob("*.py")))
    steps = [step for tree in trees for step in tree.body if isinstance(step, ast.FunctionDef)]
    return [compile(ast.Module([x], []), x.name, "exec", _LAZY_ANNOTATIONS) for x in steps]


def last_function(source: str) -> Any:
    names: dict[str, Any] = {"torch": torch}
    for helper in _helpers():
        with suppress(NameError):  # A default names what only the package has.
            exec(helper, names)
    exec(source, names)
    return names[[x.name for x in ast.parse(source).body if isinstance(x, ast.FunctionDef)][-1]]


def example_of(definition: dict[str, Any], reference: Any) -> dict[str, Any]:
    init = last_function(definition["init"])
    own = inspect.signature(init).parameters
    needed = {
        name: 3 for name, p in own.items() if p.default is p.empty and p.kind != p.VAR_KEYWORD
    }
    made = init(**(needed | {k: n for k, n in LENGTHS.items() if k in own}), device="cpu")
    made = {**made.get("plan", {}), **made.get("run", made)}
    if isinstance(cache := made.get("paged_kv_cache"), tuple):
        made["k_cache"], made["v_cache"] = cache
    made |= {"sm_scale": made.get("sm_scale") or 0.125}
    found, wanted = {}, inspect.signature(reference).parameters
    # The example may have the kernel's names for what the reference calls otherwise.
    spare = iter([x for name, x in made.items() if name not in wanted and torch.is_tensor(x)])
    for name, parameter in wanted.items():
        given = (key for key in (name, PLANNED.get(name), f"paged_{name}") if key in made)
        if key := next(given, None):
            found[name] = made[key]
        elif parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD:
            found[name] = next(spare, None)
    return found


def broken_rules(definition: dict[str, Any], named: dict[str, Any]) -> Iterator[str]:
    axes: dict[str, int] = {}
    for name, x in named.items():
        shape = definition["inputs"].get(name, {}).get("shape") or ()
        for axis, length in zip(shape, x.shape, strict=True) if len(shape) == x.ndim else ():
            if axes.setdefault(axis, length) != length:
                yield f"two lengths of {axis}"
    for rule in definition.get("constraints", ()):
        with suppress(NameError, SyntaxError, ArithmeticError):
            if not eval(rule, {}, axes | named):
                yield rule


def row(definition: dict[str, Any]) -> tuple[str, str] | None:
    """None unless its example runs, has integers, and has no dtype of eight bits."""
    try:
        reference = last_function(definition["reference"])
        example = example_of(definition, reference)
        reference(**{k: x.clone() if torch.is_tensor(x) else x for k, x in example.items()})
    except Exception:
        return None
    tensors = {name: x for name, x in example.items() if torch.is_tensor(x)}
    integers = [name for name, x in tensors.items() if not x.is_floating_point()]
    if not integers or any(x.element_size() == 1 for x in tensors.values()):
        return None
    try:
        spec = from_formula(reference, (), example, differentiate=[])
        cases = plan_cases(spec, spec.defaults["dtypes"], 0, "quick")
    except UsageError as error:
        return "refused", str(error)[:200]
    broken, own = Counter[str](), set(broken_rules(definition, tensors))
    for planned in cases:
        pairs = zip(spec.roles, planned.case.arrays, strict=True)
        named = {role.name: to_tensor(x) for role, x in pairs if x is not None}
        broken.update(set(broken_rules(definition, named)) - own)
    kept = [note for note in spec.notes if note.startswith("Kept")]
    outcome = "invalid" if broken else "kept" if kept else "valid"
    return outcome, f"{len(cases)} cases. {dict(broken) or ''} {''.join(kept)[:80]}"


def main(folder: str, pattern: str = "*") -> None:
    torch.set_num_threads(1)
    outcomes = Counter[str]()
    for path in sorted(Path(folder).glob(f"{pattern}.json")):
        if found := row(json.loads(path.read_text("utf-8"))):
            outcomes[found[0]] += 1
            print(f"| {path.stem} | {found[0]} | {found[1]} |", flush=True)
    print(dict(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
