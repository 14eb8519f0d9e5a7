"""The labelled programs of KernelBenchX, each with its task's reference and tests."""

import ast
import copy
import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from program import RAISED, RIGHT, WRONG_RESULT, Example, Program, Task

SEPARATOR = "#" * 146
# The corpus has programs for tasks that the benchmark has since dropped. Their tests are in the
# records, and these references are model-written, from the tasks' names and signatures.
STAND_INS = """
import torch
import torch.nn.functional as F

def exp(input_tensor, out=None): return torch.exp(input_tensor, out=out)
def sqrt(input, out=None): return torch.sqrt(input, out=out)
def gather(input, dim, index): return torch.gather(input, dim, index)
def max(input, dim, keepdim=False): return tuple(torch.max(input, dim, keepdim))
def logsumexp(input, dim, keepdim=False, out=None): return torch.logsumexp(input, dim, keepdim)
def tensordot(a, b, dims): return torch.tensordot(a, b, dims)
def l1_loss(input, target, reduction="mean"): return F.l1_loss(input, target, reduction=reduction)
def tile_clamp(input, dims, min_val, max_val): return input.tile(dims).clamp(min_val, max_val)
def scaled_add_dot(y, x, alpha): return torch.dot(y.add_(alpha * x), y)
def scaled_add_norm(y, x, alpha): return torch.norm(y.add_(alpha * x))
def fused_sigmoid_argmax(input, dim=None, keepdim=False):
    return torch.argmax(torch.sigmoid(input), dim, keepdim)
def fused_softmax_mul(input, other, dim, dtype=None, out=None):
    return F.softmax(input, dim, dtype=dtype) * other
def fused_sigmoid_conv2d(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1,
                         out=None):
    return torch.sigmoid(F.conv2d(input, weight, bias, stride, padding, dilation, groups))
def max_pool2d(input, kernel_size, stride=None, padding=0, dilation=1):
    return F.max_pool2d(input, kernel_size, stride, padding, dilation)
def fused_silu_batch_norm(input, running_mean, running_var, weight=None, bias=None, training=False,
                          momentum=0.1, eps=1e-05):
    return F.silu(
        F.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps))
"""


def on_cpu(source: str) -> str:
    return re.sub(r"""(["'])cuda(:0)?\1""", '"cpu"', source).replace(".cuda()", "")


def functions_in(source: str) -> list[str]:
    with suppress(SyntaxError):
        return [x.name for x in ast.parse(source).body if isinstance(x, ast.FunctionDef)]
    return []


def form_of(x: Any) -> Any:
    if isinstance(x, torch.Tensor):
        return x.ndim, x.dtype
    return [form_of(item) for item in x] if isinstance(x, list | tuple) else x


def calls_in(folder: Path, tests: str, name: str, function: Callable[..., Any]) -> list[Example]:
    """Those that the tests make and the function takes."""
    helpers = sys.modules["data_utils"] = ModuleType("data_utils")
    exec(on_cpu((folder / "utils/data_utils.py").read_text()), vars(helpers))
    calls: list[Example] = []

    def recording(*args: Any, **kwargs: Any) -> Any:
        before = copy.deepcopy((args, kwargs))
        result = function(*args, **kwargs)
        calls.append(before)
        return result

    torch.manual_seed(0)
    with suppress(Exception):
        exec(on_cpu(tests), {"__file__": "tests.py", "torch": torch, name: recording})
    return calls


def loaded(
    folder: Path, reference: str, name: str, tests: str
) -> tuple[Callable[..., Any], list[Example]]:
    """Of calls that differ only in lengths and values, the first stands for all."""
    names: dict[str, Any] = {}
    exec(on_cpu(reference), names)
    forms: dict[str, Example] = {}
    for args, kwargs in calls_in(folder, tests, name, names[name]):
        form = form_of(args), {key: form_of(x) for key, x in kwargs.items()}
        forms.setdefault(repr(form), (args, kwargs))
    return names[name], list(forms.values())


def task_of(folder: Path, stem: str, own_tests: str) -> tuple[Task, str] | None:
    for file in folder.glob(f"data/kernelbenchx/*/{stem}.py"):
        reference, _, tests = file.read_text().partition(SEPARATOR)
        name = stem if stem in functions_in(reference) else functions_in(reference)[0]
        return Task(stem, partial(loaded, folder, reference, name, tests)), name
    if stem in functions_in(STAND_INS):
        return Task(stem, partial(loaded, folder, STAND_INS, stem, own_tests), False), stem
    return None


def programs(folder: Path) -> Iterator[Program | str]:
    """Each distinct program, or why it cannot be judged."""
    seen, tasks = set(), {}
    for line in (folder / "data/kbx_corpus/all_records.jsonl").read_text().splitlines():
        record = json.loads(line)
        for side, round_ in (("before", "from_round"), ("after", "to_round")):
            stem, state = Path(record["task_id"]).stem, record[side]
            source, _, tests = record[f"{side}_code"].partition(SEPARATOR)
            label = RIGHT if state["exe_ok"] else WRONG_RESULT if state["call_ok"] else RAISED
            if (stem, source, label) in seen:
                continue
            seen.add((stem, source, label))
            name = f"{stem}/{record[round_]}"
            if not functions_in(source):
                yield f"{name} ({label}): its record has lost its line breaks"
            elif found := tasks.setdefault(stem, task_of(folder, stem, tests)):
                yield Program(name, found[0], label, source, (found[1], stem, "kernel_function"))
            else:
                yield f"{name} ({label}): its task has no reference"
