"""The Python functions in a Markdown document, each with the statements that it needs.

Nothing here runs them. A block often holds examples and pasted output beside a function, so it is
read statement by statement.
"""

import ast
import builtins
import re
import symtable
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

_FRAMEWORK = """
    LayerHelper convert_np_dtype_to_dtype_ core in_dynamic_mode
    in_dynamic_or_pir_mode in_pir_mode"""
_CHECKS = "check_dtype check_shape check_type check_variable_and_dtype convert_dtype"
_TYPING = "Any Callable Iterable List Literal Optional Sequence Tuple Union"
SUPPLIED = {
    **{name: name for name in ("paddle", "math", "numpy", "scipy", "warnings", "itertools")},
    **{name: name for name in ("functools", "numbers", "operator")},
    "np": "numpy",
    "nn": "paddle.nn",
    "F": "paddle.nn.functional",
    "Layer": "paddle.nn:Layer",
    "Tensor": "paddle:Tensor",
    "_C_ops": "paddle._C_ops",
    "_legacy_C_ops": "paddle._legacy_C_ops",
    "framework": "paddle.base.framework",
    "dygraph_only": "paddle.base.framework:dygraph_only",
    "inplace_apis_in_dygraph_only": "paddle.utils.inplace_utils:inplace_apis_in_dygraph_only",
    "in_dygraph_mode": "paddle:in_dynamic_mode",
    "_non_static_mode": "paddle:in_dynamic_mode",
    **{name: f"paddle.framework:{name}" for name in _FRAMEWORK.split()},
    "Variable": "paddle.static:Variable",
    **{name: f"paddle.base.data_feeder:{name}" for name in _CHECKS.split()},
    **{name: f"typing:{name}" for name in _TYPING.split()},
}
"""The names that Paddle's designs take for granted, each with its `MODULE[:ATTRIBUTE]`."""

_FRAMEWORKS = {"tf": "tensorflow", "jnp": "jax", "np": "numpy", "scipy": "numpy"}
_BY_PRECEDENCE = ("tensorflow", "torch", "jax", "paddle", "numpy")
_PYTHON = ("", "python", "python3", "py", "pycon", "ipython")
_STATEMENT = re.compile(r"(?!(?:else|elif|except|finally)\b)[^\s#)\]}]")
_DEFINITION = re.compile(r"^(?:def|class)\s+(\w+)")
# These work only inside Paddle, or in its old releases. Their names are supplied instead.
_UNUSABLE_IMPORT = re.compile(r"from \.|(?:from|import) paddle\.fluid\b")
_PADDLE_FILE = re.compile(r"\b(paddle(?:/\w{1,40}){1,5})\.py\b", re.ASCII)
_MOST_FILES = 8
_MOST_PIECES = 20  # A statement seems to end at a decorator, and at each flush line of a string.
_MOST_STATEMENTS = 1000


@dataclass(frozen=True)
class _Statement:
    line: int
    text: str
    block: int
    binds: dict[str, str]
    """Each name, with the package that it is imported from, if it is."""
    uses: frozenset[str] = frozenset()
    node: ast.stmt | None = None
    error: str = ""


@dataclass(frozen=True)
class DesignFunction:
    """A function at the top level of a block. `problem` completes "it cannot be run, since"."""

    name: str
    line: int
    last_line: int
    framework: str
    """What its names show that it is written for, or "" if they show nothing."""
    statements: tuple[tuple[int, str], ...]
    """The first line and the text of each statement that it needs, itself included."""
    free: frozenset[str]
    """The global names that it reads and that the document does not define."""
    problem: str = ""


def _blocks(text: str) -> Iterator[tuple[int, list[str]]]:
    """The first line and the lines of each block that may be Python."""
    from markdown_it import MarkdownIt

    parser = MarkdownIt("zero").enable(["code", "fence", "list"]).disable(["inline", "text_join"])
    # As in git, a lone carriage return starts a line only where no line feed does.
    text = text.replace("\r", "" if "\n" in text else "\n")
    for token in parser.parse(re.sub("[\xa0\u3000]", " ", re.sub("[\u200b\ufeff]", "", text))):
        language = re.sub(r"^\W+|[\s{,:}].*", "", token.info.strip().lower())
        if token.map and token.type in ("fence", "code_block") and language in _PYTHON:
            lines = textwrap.dedent(token.content).split("\n")
            if lines[0].startswith(">>> "):
                lines = [line[4:] if line[:3] in (">>>", "...") else "" for line in lines]
            yield token.map[0] + 1 + (token.type == "fence"), lines


def globals_read(table: symtable.SymbolTable) -> Iterator[str]:
    for symbol in table.get_symbols():
        if symbol.is_referenced() and symbol.is_global():
            yield symbol.get_name()
    for child in table.get_children():
        yield from globals_read(child)


def _statement(line: int, text: str, block: int) -> _Statement:
    """Raises SyntaxError. An annotation's names are not needed, since none is evaluated."""
    nodes = ast.parse(text).body
    table = symtable.symtable("from __future__ import annotations\n" + text, "", "exec")
    binds = {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            if _UNUSABLE_IMPORT.match(ast.unparse(node)):
                continue
            for alias in node.names:
                origin = (node.module or "") if isinstance(node, ast.ImportFrom) else alias.name
                binds[alias.asname or alias.name.partition(".")[0]] = origin.partition(".")[0]
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            binds[node.name] = ""
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            names = (n for n in ast.walk(node) if isinstance(n, ast.Name))
            binds |= {name.id: "" for name in names if isinstance(name.ctx, ast.Store)}
    return _Statement(line, text, block, binds, frozenset(globals_read(table)), nodes[0])


def _statements(first: int, lines: list[str]) -> Iterator[_Statement]:
    starts = [i for i, line in enumerate(lines) if _STATEMENT.match(line)]
    pieces = list(pairwise([*starts, len(lines)]))
    done = 0
    for index, (start, _) in enumerate(pieces):
        if start < done:
            continue
        error = ""
        for _, end in pieces[index : index + _MOST_PIECES]:
            try:
                yield _statement(first + start, "\n".join(lines[start:end]).rstrip(), first)
            except SyntaxError as fault:
                line = first + start + (fault.lineno or 1) - 1
                error = f"line {line} is not valid Python: {fault.msg}"
                if lines[start].startswith("@") or re.search("triple-quoted|never closed", error):
                    continue
            except (RecursionError, MemoryError, ValueError):
                error = f"Python cannot read the statement on line {first + start}"
            else:
                done, error = end, ""
            break
        if error:
            binds = dict.fromkeys(_DEFINITION.findall(lines[start])[:1], "")
            yield _Statement(first + start, "", first, binds, error=error)


def _returns(function: ast.FunctionDef) -> bool:
    return any(isinstance(node, ast.Return) and node.value for node in ast.walk(function))


def _omission(statement: _Statement) -> int | None:
    """The line on which a function has `...` in place of code."""
    if isinstance(statement.node, ast.FunctionDef):
        for node in ast.walk(statement.node):
            match node:
                case ast.Expr(ast.Constant(value)) if value is Ellipsis:
                    return statement.line + node.lineno - 1
    return None


def _framework(names: Sequence[str]) -> str:
    found = {_FRAMEWORKS.get(name, name) for name in names}
    return next((name for name in _BY_PRECEDENCE if name in found), "")


def _function(own: _Statement, binders: dict[str, list[_Statement]]) -> DesignFunction:
    needed, waiting, free, packages = {own.line: own}, [own], set(), []
    while waiting:
        user = waiting.pop()
        for name in user.uses:
            # Another block's imports and examples are as likely to be another framework's.
            options = [
                s
                for s in binders.get(name, ())
                if s.block == user.block
                or isinstance(s.node, ast.FunctionDef | ast.ClassDef)
                or (name not in SUPPLIED and s.line < user.line)
            ]
            found = min(
                options,
                key=lambda s: (s.block != user.block, abs(s.line - user.line)),
                default=None,
            )
            if found is None and not hasattr(builtins, name):
                free.add(name)
                packages.append(re.split("[.:]", SUPPLIED.get(name, name))[0])
            elif found is not None:
                packages.append(found.binds[name])
                if found.line not in needed:
                    needed[found.line] = found
                    waiting.append(found)
    problem = next((s.error for s in needed.values() if s.error), "")
    line = own.line
    if isinstance(own.node, ast.FunctionDef):
        line += own.node.lineno - 1
        if [argument.arg for argument in own.node.args.args[:1]] in (["self"], ["cls"]):
            problem = "it is a method"
        elif omitted := next(filter(None, map(_omission, needed.values())), None):
            problem = f"it is only a sketch: line {omitted} leaves a part out with ..."
        elif not _returns(own.node):
            problem = "it is only a sketch: it returns nothing"
    beside = [n for n in _BY_PRECEDENCE if any(s.block == own.block for s in binders.get(n, ()))]
    return DesignFunction(
        next(iter(own.binds)),
        line,
        own.line + own.text.count("\n"),
        _framework(packages) or _framework(beside),
        tuple((first, needed[first].text) for first in sorted(needed)),
        frozenset(free),
        problem,
    )


def named_modules(text: str) -> tuple[str, ...]:
    """Paddle's modules whose files a document names, as that of its code. Tests are left out."""
    paths = (path for path in _PADDLE_FILE.findall(text) if not re.search("/tests?[/_]|/__", path))
    return tuple(dict.fromkeys(path.replace("/", ".") for path in paths))[:_MOST_FILES]


def design_functions(text: str) -> list[DesignFunction]:
    """Every function of a document, in order, among its first thousand statements."""
    if not re.search(r"\bdef\s", text):
        return []
    with warnings.catch_warnings(action="ignore"):  # Such as of a "\d" in a docstring.
        every = (s for first, lines in _blocks(text) for s in _statements(first, lines))
        statements = [s for s in islice(every, _MOST_STATEMENTS) if s.binds]
    binders: dict[str, list[_Statement]] = {}
    for statement in statements:
        for name in statement.binds:
            binders.setdefault(name, []).append(statement)
    return [
        _function(statement, binders)
        for statement in statements
        if isinstance(statement.node, ast.FunctionDef) or statement.error
    ]
