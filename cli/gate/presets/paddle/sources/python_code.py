"""What the definitions of one Python module say, and which names they use."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import griffe

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)
LOOSE = "<module>"
"""Stands for the statements that bind no name."""


@dataclass
class Code:
    """A function, a class or a constant. Comments, docstrings and layout are left out."""

    text: list[str] = field(default_factory=list)
    """Without the definitions inside it, which have their own."""
    strings: set[str] = field(default_factory=set)
    """Of a statement that is no definition. Paddle lists its methods and documents by name."""
    is_function: bool = False


def code_of(syntax: ast.Module | None) -> dict[str, Code]:
    """By qualified name, as a running frame has it. This takes the syntax apart."""
    found: dict[str, Code] = defaultdict(Code)

    def define(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef, name: str) -> None:
        found[name].is_function = isinstance(node, _FUNCTIONS)
        if ast.get_docstring(node, clean=False) is not None:
            del node.body[0]
        pending = list(ast.iter_child_nodes(node))
        for inner in pending:
            if isinstance(inner, _DEFINITIONS):
                define(inner, f"{name}{'.<locals>' * isinstance(node, _FUNCTIONS)}.{inner.name}")
                vars(inner).update(vars(ast.parse(f"def {inner.name}(): pass").body[0]), bases=[])
            else:
                pending += ast.iter_child_nodes(inner)
        found[name].text.append(ast.dump(node))

    for statement, conditions in _statements(syntax.body if syntax else [], ""):
        if isinstance(statement, _DEFINITIONS):
            found[statement.name].text.append(conditions)
            define(statement, statement.name)
            continue
        for name in _bound(statement):
            found[name].text.append(conditions + ast.dump(statement))
            constants = (x.value for x in ast.walk(statement) if isinstance(x, ast.Constant))
            found[name].strings |= {x for x in constants if isinstance(x, str)}
    return dict(found)


def uses_of(syntax: ast.Module | None, module: griffe.Module) -> dict[str, set[tuple[str, str]]]:
    """For each top-level name: its dotted names, each with the module in which to look it up."""
    found: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for statement, _ in _statements(syntax.body if syntax else [], ""):
        uses = set()
        for node in ast.walk(statement):
            if isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    home, _, name = griffe.relative_to_absolute(node, alias, module).rpartition(".")
                    uses.add((home, name))
            elif isinstance(node, ast.Name | ast.Attribute) and (dotted := _dotted(node)):
                uses.add((module.path, dotted))
        for name in _bound(statement):
            found[name] |= uses
    return found


def _statements(body: list[ast.stmt], conditions: str) -> Iterator[tuple[ast.stmt, str]]:
    for statement in body:
        match statement:
            case ast.If(test, then, otherwise):
                yield from _statements(then, f"{conditions}if {ast.dump(test)}")
                yield from _statements(otherwise, f"{conditions}unless {ast.dump(test)}")
            case ast.Try(tried, handlers, otherwise, last):
                handled = [inner for handler in handlers for inner in handler.body]
                yield from _statements([*tried, *handled, *otherwise, *last], conditions)
            case ast.Expr(ast.Constant()) | ast.Pass() | ast.Import() | ast.ImportFrom():
                pass
            case _:
                yield statement, conditions


def _bound(statement: ast.stmt) -> set[str]:
    match statement:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return {name}
        case ast.Expr(ast.Call(_, [ast.Constant(str(subject)), *_])) if subject.isidentifier():
            return {f"{LOOSE} {subject}"}  # As in add_doc_and_signature("acos", ...).
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return {node.id for node in names if isinstance(node.ctx, ast.Store)} or {LOOSE}


def _dotted(node: ast.expr) -> str | None:
    if isinstance(node, ast.Attribute):
        return (owner := _dotted(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None
