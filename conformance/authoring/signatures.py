"""A function's parameters, wherever they are written down, and a guess at an input for them."""

import ast
import inspect
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcheck.conformance.authoring.quoted import parsed
from opcheck.conformance.model import UsageError, located, unknown
from opcheck.conformance.specs.opaque.api import docstrings
from opcheck.conformance.specs.opaque.calling.example import Example, example_of
from opcheck.conformance.workers.design_file import SUFFIXES, document_text
from opcheck.conformance.workers.implementation import Impl

_NO_MATHEMATICS = ("name", "out", "self")
# For a parameter that has no default, by its name or else its annotation. Any other is a tensor.
_GUESSES: dict[str, Any] = {
    r"(\w+_)?(axis|dim)\d?": 0,
    r"axes|dims": [0],
    r"(\w+_)?(shape|size)": [4, 3],
    r"k|n|p|r|shifts?|repeats|offset|num_\w+|int": 2,
    r"alpha|beta|eps(ilon)?|threshold|scale|value|float": 0.5,
    r"keepdims?|bool": False,
    r"index|indices|ids": np.array([0, 2, 1]),
    r"mask|condition": np.eye(3, 4, dtype=bool),
}


@dataclass(frozen=True)
class Parameter:
    name: str
    default: str | None
    """As source. One that is no plain value stands as None."""
    is_positional: bool
    annotation: str


Header = Sequence[Parameter]


def header_source(header: Header) -> str:
    parts = [p.name if p.default is None else f"{p.name}={p.default}" for p in header]
    count = sum(p.is_positional for p in header)
    return ", ".join([*parts[:count], *["*"] * (count < len(parts)), *parts[count:]])


def _header(given: ast.arguments) -> Header:
    def plain(default: ast.expr | None) -> str | None:
        if default is None:
            return None
        with suppress(ValueError, TypeError):
            ast.literal_eval(default)
            return ast.unparse(default)
        return "None"

    positional = [*given.posonlyargs, *given.args]
    defaults = [*[None] * (len(positional) - len(given.defaults)), *given.defaults]
    pairs = list(zip(positional, defaults, strict=True))
    if given.vararg and not positional:
        pairs = [(given.vararg, None)]
    return [
        Parameter(
            x.arg,
            plain(default),
            x not in given.kwonlyargs,
            ast.unparse(x.annotation) if x.annotation else "",
        )
        for x, default in [*pairs, *zip(given.kwonlyargs, given.kw_defaults, strict=True)]
        if x.arg not in _NO_MATHEMATICS
    ]


def _parsed_header(parameters: str) -> Header:
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        match ast.parse(f"def f({parameters}): ...").body:
            case [ast.FunctionDef(args=given)]:
                return _header(given)
    return []


def of_function(function: Any) -> Header:
    """Empty if it has no signature. torch's compiled functions have theirs in the docstring."""
    if isinstance(function, np.ufunc):
        return _parsed_header(", ".join("xyz"[: function.nin]))
    with suppress(TypeError, ValueError):
        own = inspect.signature(function).parameters.values()
        if any(p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in own):
            bare = (
                p.replace(
                    annotation=p.annotation if isinstance(p.annotation, str) else p.empty,
                    default=p.default if _is_literal(p.default) or p.default is p.empty else None,
                )
                for p in own
            )
            return _parsed_header(str(inspect.Signature(list(bare)))[1:-1])
    first = re.match(r"[\w.]+\((.*?)\)( *->.*)?$", inspect.getdoc(function) or "", re.MULTILINE)
    return _parsed_header(first[1]) if first else []


def _is_literal(value: object) -> bool:
    with suppress(ValueError, SyntaxError):
        ast.literal_eval(repr(value))
        return True
    return False


def of_api(op: str) -> Header:
    """Runs in a worker."""
    listed = ", ".join(docstrings.describe(op).positional)
    return of_function(located(op)[1]) or _parsed_header(listed)


def of_named(target: str) -> Header:
    """From FILE.py:FUNC or DESIGN.md:FUNC, neither of which is run; or from MODULE:FUNC."""
    where, _, name = target.rpartition(":")
    if where.lower().endswith(SUFFIXES):
        return _in_design(where, name)
    impl = Impl.of(target)
    if isinstance(impl.origin, str):
        return of_function(impl.load())
    defined = {x.name: x for x in parsed(impl)[1].body if isinstance(x, ast.FunctionDef)}
    if name not in defined:
        raise unknown(f"function in {where}:", name, defined)
    return _header(defined[name].args)


def _in_design(path: str, name: str) -> Header:
    """A design may give only the signature. It comes after those that its survey quotes."""
    text, (name, _, line) = document_text(path), name.partition("@")
    pattern = rf"(?:\bdef +|\bpaddle\.(?:\w+\.)*){re.escape(name)} ?\(((?:[^()]|\([^()]*\))*)\)"
    found = [
        (match[0].startswith("def"), match.start(), header)
        for match in re.finditer(pattern, text)
        if not line or line == str(text.count("\n", 0, match.start()) + 1)
        if (header := _parsed_header(match[1]))
    ]
    if not found:
        raise UsageError(f"{path} has no signature of {name}{f' on line {line}' * bool(line)}")
    # An example's call may look like a signature too, but has fewer parameters.
    return max(found, key=lambda x: (x[0], 0 if x[0] else len(x[2]), x[1]))[2]


def to_array(x: Any) -> Any:
    return x if isinstance(x, np.ndarray) else None


def guessed_example(header: Header) -> Example:
    """The first parameter is a tensor. Values lie in (0, 1), where most functions are defined."""
    entries = np.random.default_rng(0).uniform(0.1, 0.9, (len(header), 3, 4)).round(3)

    def value(place: int, p: Parameter) -> Any:
        words = (p.name, p.annotation) if place else ()
        known = (x for word in words for key, x in _GUESSES.items() if re.fullmatch(key, word))
        fitting = (x for x in known if p.annotation != "Tensor" or isinstance(x, np.ndarray))
        return next(fitting, entries[place])

    given = {p: value(i, p) for i, p in enumerate(header) if p.default is None or not i}
    args = {p.name: x for p, x in given.items() if p.is_positional}
    kwargs = {p.name: x for p, x in given.items() if not p.is_positional}
    return example_of(list(args.values()), kwargs, list(args), to_array)
