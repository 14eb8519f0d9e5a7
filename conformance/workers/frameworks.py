"""Which libraries a user's function is written with, found without running it."""

import ast
import inspect
import types
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

_CONVERSIONS = ("numpy", "from_numpy")
_MOST_VISITED = 200


def libraries_in_source(source: bytes, function: str) -> frozenset[str]:
    """What the function uses, with the statements of its file that it depends on."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return frozenset()  # The import will say what is wrong.
    imported: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                root = (getattr(node, "module", None) or alias.name).partition(".")[0]
                imported[(alias.asname or alias.name).partition(".")[0]] = root
    defined = {name: statement for statement in tree.body for name in _defined_by(statement)}
    found: set[str] = set()
    wanted = [function.partition(".")[0]]
    while wanted:
        name = wanted.pop()
        found |= {imported[name]} if name in imported else set()
        for node in ast.walk(defined.pop(name)) if name in defined else ():
            if isinstance(node, ast.Name):
                wanted.append(node.id)
            elif isinstance(node, ast.Attribute) and node.attr in _CONVERSIONS:
                found.add("numpy")
    return frozenset(found)


def _defined_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return [node.id for node in names if isinstance(node.ctx, ast.Store)]


def libraries_of(function: Any) -> frozenset[str]:
    """What the function uses, with the functions of its own module that it calls."""
    found: set[str] = set()
    home, waiting = getattr(function, "__module__", None), [function]
    for value in waiting:
        own = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
        found |= {str(name).partition(".")[0] for name in (own, type(value).__module__)}
        is_own = inspect.isfunction(value) and own == home
        if is_own and not set(_CONVERSIONS).isdisjoint(value.__code__.co_names):
            found.add("numpy")
        if len(waiting) < _MOST_VISITED:
            used = _used_by(value) if is_own else _wrapped(value)
            waiting += [x for x in used if not any(x is old for old in waiting)]
    return frozenset("jax" if name == "jaxlib" else name for name in found)


def _wrapped(value: Any) -> Iterator[Any]:
    if isinstance(value, partial):
        yield value.func
    elif callable(value) and hasattr(value, "__wrapped__"):
        yield value.__wrapped__


def _used_by(function: types.FunctionType) -> Iterator[Any]:
    codes = [function.__code__]
    for code in codes:
        codes += [c for c in code.co_consts if isinstance(c, types.CodeType)]
        yield from (function.__globals__[n] for n in code.co_names if n in function.__globals__)
    for cell in function.__closure__ or ():
        with suppress(ValueError):
            yield cell.cell_contents
