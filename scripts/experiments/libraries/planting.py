"""Makes one wrong edit in a Triton kernel, drawn among the lines that its example runs."""

import ast
import linecache
import random
import sys
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

import torch
from rows import Row, problem_of
from verdicts import Verdict, in_a_fork, judged, results_of

_SWAPS: dict[type, type] = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Add,
    ast.Div: ast.Mult,
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
}


def _lines_run(row: Row) -> list[tuple[str, int]]:
    """Of the library's kernels, forward and backward."""
    problem, seen = problem_of(row), set[tuple[str, int]]()

    def within(frame: FrameType, *_: Any) -> Any:
        seen.add((frame.f_code.co_filename, frame.f_lineno))
        return within

    def on_call(frame: FrameType, *_: Any) -> Any:
        code, home = frame.f_code, frame.f_globals.get("__name__", "")
        if "interpreter_semantic" not in frame.f_globals or home.startswith("triton."):
            return None
        # The interpreter runs a rewritten copy of each kernel, which starts below its decorators.
        above = linecache.getline(code.co_filename, code.co_firstlineno - 1)
        return within if "jit" in above or above == ")\n" else None

    sys.settrace(on_call)
    results = [x for x in results_of(problem.kernel, problem) if x.grad_fn]
    torch.autograd.backward(results, list(map(torch.ones_like, results)))
    sys.settrace(None)
    return sorted(seen)


def _edits(line: str) -> Iterator[str]:
    """Of a statement that stands on one line."""
    indent = line[: len(line) - len(line.lstrip())]
    try:
        tree = ast.parse(line.strip())
    except SyntaxError:
        return
    for step in () if line.rstrip().endswith(",") else tree.body:  # That is one argument.
        if not isinstance(step, ast.Assign | ast.AugAssign | ast.Expr):
            continue
        for node in list(ast.walk(step)):
            if isinstance(node, ast.BinOp | ast.AugAssign) and type(old := node.op) in _SWAPS:
                node.op = _SWAPS[type(old)]()
                yield f"{indent}{ast.unparse(tree)}\n"
                node.op = old
            elif isinstance(node, ast.Compare) and type(relation := node.ops[0]) in _SWAPS:
                node.ops[0] = _SWAPS[type(relation)]()
                yield f"{indent}{ast.unparse(tree)}\n"
                node.ops[0] = relation


def planted(row: Row, options: Mapping[str, Any]) -> Verdict:
    sites = [
        (file, number, edit)
        for file, number in in_a_fork(lambda: _lines_run(row))
        for edit in _edits(linecache.getline(file, number))
    ]
    file, number, edit = random.Random(row.name).choice(sites)
    # The interpreter reads a kernel's text from this cache, at its first launch.
    lines = linecache.getlines(file)
    old, lines[number - 1] = lines[number - 1], edit
    word, report = judged(row, {**options, "fail_fast": True})
    return word, f"{file}:{number}\n- {old.strip()}\n+ {edit.strip()}\n{report}"
