"""A user's function as source that stands alone: with its helpers, constants and imports."""

import ast
import builtins
import importlib.util
import re
import symtable
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from opcheck.conformance.files.design_code import globals_read
from opcheck.conformance.model import UsageError, summarize, unknown
from opcheck.conformance.workers.design_file import DesignFile
from opcheck.conformance.workers.implementation import Impl
from opcheck.conformance.workers.source_file import SourceFile

_IN_PADDLES_CI = ("numpy", "scipy", "paddle")
_LAZY_ANNOTATIONS = "from __future__ import annotations"


@dataclass(frozen=True)
class Quoted:
    label: str
    callee: str
    """An expression for the function, once the imports and the statements have run."""
    imports: tuple[str, ...] = ()
    statements: tuple[str, ...] = ()
    packages: frozenset[str] = frozenset()
    notes: tuple[str, ...] = ()
    has_annotations: bool = False
    """If so they must not be evaluated, since their names are not imported."""

    def load(self) -> Callable[..., Any]:
        """From this text alone, so that what works here works in the test."""
        names: dict[str, Any] = {"__name__": "reference"}
        try:
            with warnings.catch_warnings(action="ignore"):  # Paddle warns as it is imported.
                exec("\n".join([_LAZY_ANNOTATIONS, *self.imports, *self.statements]), names)
            function: Callable[..., Any] = eval(self.callee, names)
        except (Exception, SystemExit) as error:
            raise UsageError(f"{self.label} cannot be loaded: {summarize(error)}") from None
        if not callable(function):
            raise UsageError(f"{self.label} is {type(function).__name__}, not a function")
        return function


def of_library(module: str, name: str) -> Quoted:
    package = module.partition(".")[0]
    if package == "numpy":
        callee = f"np{module.removeprefix(package)}.{name}"
        return Quoted(f"{module}.{name}", callee, ("import numpy as np",))
    return Quoted(f"{module}.{name}", f"{module}.{name}", (f"import {module}",))


def quoted(target: str) -> Quoted:
    """From FILE.py:FUNC, DESIGN.md:FUNC, or MODULE:FUNC for NumPy's and SciPy's own."""
    impl = Impl.of(target)
    if isinstance(impl.origin, str):
        is_plain = all(map(str.isidentifier, f"{impl.origin}.{impl.name}".split(".")))
        if impl.origin.partition(".")[0] not in ("numpy", "scipy") or not is_plain:
            raise UsageError(f"{target} is not NumPy's or SciPy's, so name it as FILE.py:FUNC")
        impl.load()
        return of_library(impl.origin, impl.name)
    text, tree = parsed(impl)
    needed = _needed(tree, impl.name.partition(".")[0], target.rpartition(":")[0])
    packages = {package for statement in needed for package in _packages(statement)}
    for package in sorted(packages - {*_IN_PADDLES_CI, *sys.stdlib_module_names}):
        raise UsageError(
            f"{target} needs {package}, which Paddle's tests may not import. "
            "Write the reference in one file, in NumPy, SciPy or Paddle."
        )
    imports = [x for x in needed if isinstance(x, ast.Import | ast.ImportFrom)]
    return Quoted(
        target,
        impl.name,
        tuple(map(ast.unparse, imports)),
        tuple(_text_of(x, text) for x in needed if x not in imports),
        frozenset(packages),
        impl.notes,
        any(_is_annotated(node) for statement in needed for node in ast.walk(statement)),
    )


def parsed(impl: Impl) -> tuple[str, ast.Module]:
    """The Python that a named function stands in. None of it runs."""
    assert isinstance(impl.origin, SourceFile | DesignFile)
    try:
        if isinstance(impl.origin, DesignFile):
            text = impl.origin.script()
        else:
            text = importlib.util.decode_source(impl.origin.text)
        with warnings.catch_warnings(action="ignore"):
            return text, ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        where = impl.label.rpartition(":")[0]
        raise UsageError(f"{where} is not valid Python: {summarize(error)}") from None


def _text_of(statement: ast.stmt, text: str) -> str:
    lines = text.split("\n")
    first = min(x.lineno for x in (statement, *getattr(statement, "decorator_list", ())))
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return "\n".join(lines[first - 1 : statement.end_lineno])
    return ast.get_source_segment(text, statement) or ast.unparse(statement)


def _is_annotated(node: ast.AST) -> bool:
    return bool(getattr(node, "annotation", None) or getattr(node, "returns", None))


def _packages(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield "." * node.level + (node.module or "").partition(".")[0]


def _pieces(tree: ast.Module) -> Iterator[ast.stmt]:
    """An import of several names is several, so that those not needed stay behind."""
    for statement in tree.body:
        if isinstance(statement, ast.Import):
            yield from (ast.Import([alias]) for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            if statement.module != "__future__":
                yield from (
                    ast.ImportFrom(statement.module, [x], statement.level) for x in statement.names
                )
        elif not (isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test)):
            yield statement


def _names(statement: ast.stmt) -> tuple[set[str], set[str]]:
    """Those that it sets or changes, and those that it reads."""
    source = ast.unparse(statement)
    if source.endswith("import *"):
        return {"*"}, set()
    table = symtable.symtable(f"{_LAZY_ANNOTATIONS}\n{source}", "", "exec")
    own = {x.get_name() for x in table.get_symbols() if x.is_assigned() or x.is_imported()}
    # Such as TABLE[0] = 1, or TABLE.append(1).
    changed = re.match(r"(\w+)(\[|\.(append|extend|update|add|insert|sort)\()", source)
    return own - {"annotations"} | set(changed.groups()[:1] if changed else ()), {
        *globals_read(table)
    }


def _needed(tree: ast.Module, name: str, where: str) -> list[ast.stmt]:
    try:
        names = {statement: _names(statement) for statement in _pieces(tree)}
    except SyntaxError as error:
        raise UsageError(f"{where} is not valid Python: {error.msg}") from None
    bound = {x for sets, _ in names.values() for x in sets}
    if not bound & {name, "*"}:
        raise unknown(f"function in {where}:", name, bound)
    wanted = {name}
    while more := {x for sets, reads in names.values() if sets & wanted for x in reads} - wanted:
        wanted |= more
    if any(not hasattr(builtins, x) for x in wanted - bound):
        wanted.add("*")
    return [statement for statement, (sets, _) in names.items() if sets & wanted]
