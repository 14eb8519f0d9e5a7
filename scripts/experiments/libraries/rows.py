"""A kernel, its reference and its example, taken from the test that its library has for it.

A row of a list names the test, and none of its code is copied. The test runs as far as `until`, and
`kernel`, `formula` and `example` are then evaluated among its variables. Where a reference is no
function, `steps(FIRST, LAST, TAKES, GIVES)` makes one of the test's statements from FIRST to LAST.
"""

import ast
import importlib
import inspect
import os
import sys
import textwrap
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import torch

from opcheck.conformance.toolchains import prepare_kernels
from opcheck.conformance.toolchains.triton import stand_in_gpu


@dataclass(frozen=True)
class Library:
    folder: str
    """The name of its clone."""
    version: str
    source: str = "."
    """Where in the clone its package is."""
    environment: Mapping[str, str] = field(default_factory=dict)
    absent: Sequence[str] = ()
    """Modules that it imports and its kernels do not need. They are mocked."""
    setup: str = ""
    """What makes it importable with no GPU, and with none of its C++ built."""

    def enter(self, tree: Path) -> None:
        os.environ.update(self.environment)
        sys.path[:0] = [str(tree / self.source), str(tree)]
        prepare_kernels()
        importlib.import_module("triton")
        stand_in_gpu.step_in()  # The tests make their examples on "cuda".
        sys.modules.update(
            {name: MagicMock(__spec__=ModuleSpec(name, None)) for name in self.absent}
        )
        exec(self.setup, {})


@dataclass(frozen=True)
class Row:
    name: str
    library: Library
    test: str
    """MODULE:FUNCTION, or MODULE for what it does as a script."""
    until: str
    """Words of the first statement that is not run."""
    kernel: str
    formula: str
    example: str
    """The arguments of a call."""
    given: Mapping[str, str] = field(default_factory=dict)
    """Other values of the test's parameters than its first."""
    inside: str = ""
    """Words of a loop or inner function whose body is run once, with `given` for its variables."""
    kind: str = "dense"
    options: Mapping[str, Any] = field(default_factory=dict)
    """The contract that opcheck's report named."""
    fix: str = ""
    """A commit that mended the kernel."""


@dataclass(frozen=True)
class Problem:
    kernel: Any
    formula: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def read(folder: Path) -> Iterator[Row]:
    for path in sorted(folder.glob("*.toml")):
        tables = tomllib.loads(path.read_text("utf-8"))
        library = Library(**tables.pop("library"))
        for name, table in tables.items():
            yield Row(f"{path.stem}.{name}", library, **table)


def test_of(row: Row) -> Callable[..., Any]:
    module, _, name = row.test.partition(":")
    found: Any = importlib.import_module(module)
    for part in filter(None, name.split(".")):
        found = getattr(found, part)
    return found


def _first_parameters(test: Callable[..., Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for mark in (mark for mark in getattr(test, "pytestmark", ()) if mark.name == "parametrize"):
        names, values = mark.args
        names = [x.strip() for x in names.split(",")] if isinstance(names, str) else names
        for first in list(values)[:1]:
            plain = [first] if len(names) == 1 else first
            found |= zip(names, first.values if hasattr(first, "marks") else plain, strict=True)
    return found


def _statements(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    for step in block:
        is_scope = isinstance(step, ast.With) and "device(" in ast.unparse(step.items[0])
        is_skip = isinstance(step, ast.If) and isinstance(step.body[-1], ast.Return | ast.Continue)
        yield from _statements(step.body) if is_scope else [step] * (not is_skip)  # type: ignore[attr-defined]


def problem_of(row: Row) -> Problem:
    test = test_of(row)
    function = inspect.unwrap(test)
    is_script = inspect.ismodule(function)
    names = dict(vars(function) if is_script else function.__globals__)
    own = () if is_script else inspect.signature(function).parameters.values()
    names |= {x.name: x.default for x in own if x.default is not x.empty}
    names |= _first_parameters(test)
    names |= {name: eval(value, names) for name, value in row.given.items()}
    definition: Any = ast.parse(textwrap.dedent(inspect.getsource(function))).body[-1]
    body = list(_statements(definition.body))

    def place(words: str) -> int:
        return next(i for i, step in enumerate(body) if words in ast.unparse(step))

    def run(block: list[ast.stmt]) -> None:
        exec(compile(ast.Module(block, []), row.test, "exec"), names)

    def steps(first: str, last: str, takes: str, gives: str, start: str = "pass") -> Any:
        """`start` works out those of the test's lengths that the statements use."""
        made: Any = ast.parse(f"def reference({takes}):\n {start}\n return {gives}").body[0]
        made.body[-1:-1] = body[place(first) : place(last) + 1]
        run([made])
        return names["reference"]

    if row.inside:
        at = place(row.inside)
        body[at : at + 1] = _statements(body[at].body)  # type: ignore[attr-defined]
    names["steps"] = steps
    torch.manual_seed(0)
    run(body[: place(row.until)])
    args, kwargs = eval(f"(lambda *args, **kwargs: (args, kwargs))({row.example})", names)
    return Problem(eval(row.kernel, names), eval(row.formula, names), args, kwargs)
