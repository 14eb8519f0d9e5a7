"""Judges each of FlashInfer's definitions against its own float64 result, at level quick.

    python scripts/experiments/formulas/flashinfer_verdicts.py FLASHINFER/tests/trace/fi_trace_out

That result, rounded back, must pass, and 1.1 times it must fail. This runs their code, on the CPU.
"""

import functools
import json
import multiprocessing
import resource
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from flashinfer_inputs import example_of, last_function
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from opcheck.conformance import UsageError, check, from_formula

_NARROW = (torch.float16, torch.bfloat16, torch.float32)
_SECONDS, _BYTES = 300, 8 << 30


class InFloat64(TorchFunctionMode):
    """Codes keep their dtypes."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (Tensor.float, Tensor.half, Tensor.bfloat16):
            return args[0].double()
        wide = (args, kwargs or {})
        if function is not Tensor.view:
            wide = tree_map_only(torch.dtype, lambda x: torch.float64 if x in _NARROW else x, wide)
        return function(*wide[0], **wide[1])


def _copied(given: Any, change: Callable[[Tensor], Tensor] = Tensor.clone) -> Any:
    return tree_map_only(Tensor, change, given)


def twin(reference: Any, factor: float) -> Any:
    def like(x: Any, model: Any) -> Any:
        if not (torch.is_tensor(x) and x.is_floating_point()):
            return x
        limit = torch.finfo(model.dtype).max if model.element_size() == 1 else torch.inf
        return (x.double() * factor).clamp(-limit, limit).to(model.dtype)

    @functools.wraps(reference)
    def kernel(**given: Any) -> Any:
        plain = _copied(given)
        model = reference(**plain)
        wide = _copied(given, lambda x: x.double() if x.dtype in _NARROW else x.clone())
        versions = [x._version for x in tree_leaves(wide) if torch.is_tensor(x)]
        with InFloat64():
            result = reference(**wide)
        tensors = ([x for x in tree_leaves(some) if torch.is_tensor(x)] for some in (given, wide))
        for x, new, version in zip(*tensors, versions, strict=True):
            if new._version != version:
                x.copy_(like(new, x))
        return tree_map(like, result, model)

    return kernel


def verdict(definition: dict[str, Any]) -> tuple[str, str]:
    try:
        reference = last_function(definition["reference"])
        example = example_of(definition, reference)
        reference(**_copied(example))
    except Exception as error:
        return "its example does not run", repr(error)
    try:
        twin(reference, 1)(**_copied(example))
        sound = twin(reference, 1)
    except Exception:  # It reads the bits of a float32.
        sound = reference
    try:
        spec = from_formula(reference, (), example, differentiate=[])
        judge = functools.partial(check, spec, level="quick", jobs=1, fail_fast=True)
        for failure in judge(sound).failures:
            return "the sound one fails", f"{failure.case_id}: {failure.message}"
        if sound is reference or not any(_has_floats(reference(**_copied(example)))):
            return "passes, with no wrong twin", ""
        return "the wrong one passes" if judge(twin(reference, 1.1)).ok else "both right", ""
    except UsageError as error:
        return "no verdict", str(error)


def _has_floats(result: Any) -> list[bool]:
    leaves = [x for x in tree_leaves(result) if torch.is_tensor(x)]
    return [x.is_floating_point() for x in leaves] or [True]


def _send(definition: dict[str, Any], pipe: Any) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (_BYTES, _BYTES))
    pipe.send(verdict(definition))


def main(folder: str, *patterns: str) -> None:
    torch.set_num_threads(1)
    outcomes, seen = Counter[str](), set[str]()
    for path in sorted({x for one in patterns or "*" for x in Path(folder).glob(f"{one}.json")}):
        definition = json.loads(path.read_text("utf-8"))
        if not definition.keys() >= {"reference", "init"} or definition["reference"] in seen:
            continue
        seen.add(definition["reference"])
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("fork").Process(
            target=_send, args=(definition, theirs)
        )
        start = time.monotonic()
        process.start()
        outcome, details = ours.recv() if ours.poll(_SECONDS) else ("too slow", "")
        process.kill()
        outcomes[outcome] += 1
        print(f"| {path.stem} | {outcome} | {time.monotonic() - start:.0f} s | {details[:400]} |")
        sys.stdout.flush()
    print(dict(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
