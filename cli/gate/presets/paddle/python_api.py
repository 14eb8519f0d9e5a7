"""Which of Paddle's Python functions changed, and what each public one calls."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

from opcheck.cli.gate.presets.paddle.tree import Tree
from opcheck.cli.gate.selection.imports import parse_python
from opcheck.cli.output import InputError

Name: TypeAlias = tuple[str, str]
"""A module, and a name at its top level."""

_OPERATOR_MODULES = (
    *("paddle.tensor", "paddle.nn.functional", "paddle.sparse"),
    *("paddle.linalg", "paddle.fft", "paddle.signal"),
)
_C_OPS = ("_C_ops", "_legacy_C_ops")


@dataclass
class _Binding:
    code: list[str] = field(default_factory=list)
    """Its statements, without comments, docstrings and layout."""
    imported: list[str] = field(default_factory=list)
    """The dotted names that it is imported from."""
    uses: set[str] = field(default_factory=set)
    """Dotted names; a method's opens with its dot."""
    function_line: int = 0


@dataclass
class Calls:
    """All that a function reaches."""

    names: set[Name] = field(default_factory=set)
    operators: set[str] = field(default_factory=set)
    """Those that it calls through `_C_ops`."""


def _module_of(path: str) -> str | None:
    """None for a file that holds no operators, such as a layer's or the executor's."""
    module = path.removeprefix("python/").removesuffix(".py").removesuffix("/__init__")
    module = module.replace("/", ".")
    is_kept = any(
        f"{module}.".startswith(f"{m}.") or m.startswith(f"{module}.") for m in _OPERATOR_MODULES
    )
    is_source = path.startswith("python/paddle/") and path.endswith(".py")
    return module if is_source and is_kept and ".layer" not in module else None


class PythonApi:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.changed_files = [path for path in tree.changed if _module_of(path)]
        self.paths = {m: p for p in (*tree.changed, *tree.present) if (m := _module_of(p))}
        self._modules: dict[str, dict[str, _Binding]] = {}

    def _head(self, module: str) -> dict[str, _Binding]:
        if module not in self._modules:
            path = self.paths[module]
            if (syntax := parse_python(self._tree.head(path))) is None:
                raise InputError(f"{path} is not valid Python")
            self._modules[module] = _bindings(syntax, module, path)
        return self._modules[module]

    @cached_property
    def _bases(self) -> dict[str, dict[str, _Binding]]:
        return {
            module: _bindings(parse_python(self._tree.base(path)), module, path)
            for path in self.changed_files
            if (module := _module_of(path))
        }

    @cached_property
    def changed(self) -> set[Name]:
        changed = set()
        for module, old in self._bases.items():
            new, nothing = self._head(module), _Binding()
            names = {
                n for n in {*old, *new} if old.get(n, nothing).code != new.get(n, nothing).code
            }
            # A statement that binds nothing may bear on all.
            changed |= {(module, name) for name in ({*old, *new} if "" in names else names)}
        return changed

    def changed_functions(self) -> Iterator[Name]:
        """The public ones that changed, or that use something of their file which did."""
        for module, old in self._bases.items():
            new = self._head(module)
            names = {name for owner, name in self.changed if owner == module}
            while more := {
                name
                for name, binding in new.items()
                if name not in names and any(use.split(".")[0] in names for use in binding.uses)
            }:
                names |= more
            for name in sorted(names):
                if name[:1].isalpha() and (new.get(name) or old[name]).function_line:
                    yield module, name

    def new_functions(self) -> Iterator[tuple[Name, int]]:
        """The public ones that no changed file had, each with its line."""
        had = {_family(m, name) for m, old in self._bases.items() for name in old}
        for module, name in self.changed_functions():
            if _family(module, name) not in had and self._is_exported(module, name):
                yield (module, name), self._head(module)[name].function_line

    def _is_exported(self, module: str, name: str) -> bool:
        """Paddle's helpers need not open with an underscore, but no package offers them."""
        packages = [m for m in self.paths if module.startswith(f"{m}.") and m != "paddle"]
        return not packages or any(name in self._head(package) for package in packages)

    def public_name(self, name: str) -> str | None:
        """The dotted name under which Paddle offers a function."""
        is_sparse = name.startswith("sparse_")
        name = name.removeprefix("sparse_")
        homes = ["paddle.sparse"] if is_sparse else ["paddle", *_OPERATOR_MODULES]
        for home in homes:
            if home in self.paths and name in self._head(home) and ("sparse" in home) == is_sparse:
                return f"{home}.{name}"
        return None

    def calls(self, dotted: Iterable[str], *, deep: bool = True) -> Calls:
        """From public names. Unless `deep`, only their own bodies count."""
        calls, seen = Calls(), set()
        pending = [(name, True) for name in dotted]
        while pending:
            target, is_own = pending.pop()
            if target in seen or not (is_own or deep or any(c in target for c in _C_OPS)):
                continue
            seen.add(target)
            *owners, last = parts = target.split(".")
            if owners[-1:] and owners[-1] in _C_OPS:
                calls.operators.add(last.rstrip("_"))
                continue
            cut = next(
                (n for n in range(len(owners), 0, -1) if ".".join(parts[:n]) in self.paths), 0
            )
            if not cut:
                continue
            module, name, rest = ".".join(parts[:cut]), parts[cut], parts[cut + 1 :]
            calls.names.add((module, name))
            bindings = self._head(module)
            if name not in bindings:
                starred = bindings.get("*", _Binding()).imported
                pending += [(".".join([star[:-2], name, *rest]), is_own) for star in starred]
                continue
            pending += [
                (".".join([to, *rest]), is_own) for to in bindings[name].imported if len(rest) < 8
            ]
            for use in bindings[name].uses:
                pending.append(
                    (f"paddle.tensor{use}" if use[0] == "." else f"{module}.{use}", False)
                )
        return calls


def _family(module: str, name: str) -> str:
    return "sparse_" * module.startswith("paddle.sparse") + name


def operator_name(function: Name) -> str:
    """An in-place variant counts as its operator."""
    return _family(*function).rstrip("_")


def _bindings(syntax: ast.Module | None, module: str, path: str) -> dict[str, _Binding]:
    bindings: dict[str, _Binding] = defaultdict(_Binding)
    package = module.split(".")[: None if path.endswith("/__init__.py") else -1]
    for statement, conditions in _statements(syntax.body if syntax else [], ""):
        if isinstance(statement, ast.Import | ast.ImportFrom):
            for name, origin in _imported(statement, package):
                bindings[name].code.append(conditions + origin)
                bindings[name].imported.append(origin)
            continue
        uses = set()
        for node in ast.walk(statement):
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node, False):
                del node.body[0]
            uses |= _used(node)
        for name in _bound(statement):
            bindings[name].code.append(conditions + ast.dump(statement))
            bindings[name].uses |= uses
            if isinstance(statement, ast.FunctionDef):
                bindings[name].function_line = statement.lineno
    return dict(bindings)


def _statements(body: list[ast.stmt], conditions: str) -> Iterator[tuple[ast.stmt, str]]:
    for statement in body:
        match statement:
            case ast.If(test, then, otherwise):
                yield from _statements(then, f"{conditions}if {ast.dump(test)}")
                yield from _statements(otherwise, f"{conditions}unless {ast.dump(test)}")
            case ast.Try(tried, handlers, otherwise, last):
                handled = [inner for handler in handlers for inner in handler.body]
                yield from _statements([*tried, *handled, *otherwise, *last], conditions)
            case ast.Expr(ast.Constant()) | ast.Pass():
                pass
            case _:
                yield statement, conditions


def _imported(
    statement: ast.Import | ast.ImportFrom, package: list[str]
) -> Iterator[tuple[str, str]]:
    for alias in statement.names:
        if isinstance(statement, ast.Import):
            top = alias.name.partition(".")[0]
            yield alias.asname or top, alias.name if alias.asname else top
        else:
            start = package[: len(package) + 1 - statement.level] if statement.level else []
            parts = [*start, *filter(None, [statement.module]), alias.name]
            yield alias.asname or alias.name, ".".join(parts)


def _bound(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return {node.id for node in names if isinstance(node.ctx, ast.Store)} or {""}


def _used(node: ast.AST) -> set[str]:
    if isinstance(node, ast.Name):
        return {node.id}
    if not isinstance(node, ast.Call):
        return set()
    parts, inner = list[str](), node.func
    while isinstance(inner, ast.Attribute):
        parts.insert(0, inner.attr)
        inner = inner.value
    head = inner.id if isinstance(inner, ast.Name) else None
    used = {".".join([head, *parts])} if head else set()
    is_method = bool(parts) and head not in ("paddle", "np", "math", *_C_OPS)
    return used | ({f".{parts[-1]}"} if is_method else set())
