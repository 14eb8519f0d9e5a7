"""Which libraries a user's function is written with, found without running it."""

import ast
import gc
import inspect
import sys
import types
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

_CONVERSIONS = ("numpy", "from_numpy")
_MOST_VISITED, _MOST_REACHED = 200, 100_000
_NOT_USERS = ("torch", "triton", "opcheck", "numpy", "scipy", "jax", "paddle", "pytest", "_pytest")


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
    yield from _closed_over(function)


def _closed_over(function: Any) -> Iterator[Any]:
    for cell in (function.__closure__ or ()) if isinstance(function, types.FunctionType) else ():
        with suppress(ValueError):
            yield cell.cell_contents


def launches_triton(function: Any) -> bool:
    """Whether a Triton kernel of the user's is in its reach.

    In its own module that is what it names. Of any other, it is all that an import would bring.
    """
    kernel = getattr(sys.modules.get("triton"), "KernelInterface", None)
    home, waiting, seen = getattr(function, "__module__", None), [function], set[int]()
    for value in islice(waiting, _MOST_REACHED) if kernel else ():
        if kernel and issubclass(type(value), kernel):
            if _is_users(value.fn.__module__):
                return True
            waiting.append(value.fn)  # An autotuner wraps the kernel.
        elif id(value) not in seen:
            seen.add(id(value))
            with suppress(Exception):  # An object may answer any question as it likes.
                waiting += filter(gc.is_tracked, _reached_from(value, home))
    return False


def _is_users(module: object) -> bool:
    top = str(module).partition(".")[0]
    return top not in sys.stdlib_module_names and top not in _NOT_USERS


def _reached_from(value: Any, home: str | None) -> Iterable[Any]:
    kind = type(value)
    if issubclass(kind, types.ModuleType):
        return vars(value).values() if _is_users(vars(value).get("__name__")) else ()
    if kind.__module__ == "torch._ops":
        return _custom_operators()
    if not issubclass(kind, types.FunctionType | type):
        return gc.get_referents(value)
    if value.__module__ != home:
        is_users = _is_users(value.__module__)
        return [sys.modules.get(value.__module__) if is_users else None, *_closed_over(value)]
    if kind is not types.FunctionType:
        return [*vars(value).values(), *value.__bases__]
    operators = _custom_operators() if "ops" in value.__code__.co_names else ()
    return [*_used_by(value), *(value.__defaults__ or ()), *operators]


def _custom_operators() -> list[Any]:
    return list(getattr(sys.modules.get("torch._library.custom_ops"), "OPDEFS", {}).values())
