"""Reads PaddleAPITest's lines, such as `paddle.abs(Tensor([1, 100],"float64"), )`.

They are parsed, and never evaluated.
"""

import ast
import math
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from opcheck.conformance.files.limits import LONGEST_CALL
from opcheck.conformance.files.text import printable

_DTYPE = re.compile(r"b?float\d+|complex\d+|u?int\d+|bool")
# Python has no empty subscript. A string is matched too, so that it stays as it is.
_EMPTY_LIST = re.compile(r"""("[^"]*"|'[^']*')|\blist\[\s*\]""")
_SHOWN = 300


@dataclass(frozen=True)
class TensorForm:
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class DtypeName:
    name: str


_CONSTANTS = {
    **{"inf": math.inf, "nan": math.nan, "pi": math.pi, "Ellipsis": ...},
    **{"int": DtypeName("int64"), "float": DtypeName("float64"), "bool_": DtypeName("bool")},
}


@dataclass(frozen=True)
class CallLine:
    place: str
    """As FILE:NUMBER."""
    text: str
    function: str = ""
    args: tuple[Any, ...] = field(default=(), compare=False)
    kwargs: Mapping[str, Any] = field(default_factory=dict, compare=False)
    fault: str = ""
    """Why it cannot be read."""

    def __str__(self) -> str:
        return printable(f"{self.place}: {self.text[:_SHOWN]}{'...' * (len(self.text) > _SHOWN)}")


def call_lines(text: str, file: str) -> Iterator[CallLine]:
    """Blank lines, comments and repetitions are left out."""
    seen = set()
    for number, line in enumerate(map(str.strip, re.split(r"\r\n?|\n", text)), 1):
        if line and not line.startswith("#") and line not in seen:
            seen.add(line)
            yield _parsed(f"{file}:{number}", line)


def _parsed(place: str, text: str) -> CallLine:
    if len(text) > LONGEST_CALL:
        return CallLine(
            place, text, fault=f"it has more than {LONGEST_CALL:,} characters, the limit"
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            call = ast.parse(_EMPTY_LIST.sub(lambda m: m[1] or "[]", text), mode="eval").body
        if not isinstance(call, ast.Call) or not all(keyword.arg for keyword in call.keywords):
            raise ValueError("it is no call of a function")
        kwargs = {str(keyword.arg): _value(keyword.value) for keyword in call.keywords}
        return CallLine(place, text, _dotted(call.func), tuple(map(_value, call.args)), kwargs)
    except SyntaxError as error:
        return CallLine(place, text, fault=f"{error.msg}, at column {error.offset}")
    except (RecursionError, MemoryError):
        return CallLine(place, text, fault="it is nested too deeply")
    except (ValueError, OverflowError) as error:
        return CallLine(place, text, fault=str(error))


def _dotted(node: ast.expr) -> str:
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(owner, name):
            return f"{_dotted(owner)}.{name}"
    raise _unknown(node)


def _unknown(node: ast.expr) -> ValueError:
    return ValueError(f"{ast.unparse(node)[:60]} is no tensor, dtype or plain value")


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value) if not isinstance(value, bytes):
            return value
        case ast.UnaryOp(ast.USub(), operand) if isinstance(x := _value(operand), int | float):
            return -x
        case ast.BinOp(_, ast.Add() | ast.Sub(), ast.Constant(complex())):
            return ast.literal_eval(node)
        case ast.List(items) | ast.Subscript(ast.Name("list"), ast.Tuple(items)):
            return list(map(_value, items))
        case ast.Subscript(ast.Name("list"), item):
            return [_value(item)]
        case ast.Tuple(items) | ast.Call(ast.Name("tuple"), items, []):
            return tuple(map(_value, items))
        case ast.Name(name) | ast.Attribute(ast.Name(), name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.Name(name) | ast.Attribute(ast.Name(), name) if _DTYPE.fullmatch(name):
            return DtypeName(name)
        case ast.Call(function, args):
            return _made(node, _dotted(function).rpartition(".")[2], list(map(_value, args)))
    raise _unknown(node)


def _made(node: ast.expr, maker: str, args: list[Any]) -> Any:
    match maker, args:
        case "Tensor", [[*shape], str(dtype) | DtypeName(dtype)]:
            if all(type(length) is int and length >= 0 for length in shape):
                return TensorForm(tuple(shape), dtype)
        case "Size", [[*shape]]:
            return shape
        case "Dtype" | "VarType" | "type", [DtypeName() as dtype]:
            return dtype
        case "slice", [_] | [_, _] | [_, _, _]:
            return slice(*args)
        case "complex", [int() | float() as real, int() | float() as imaginary]:
            return complex(real, imaginary)
    raise _unknown(node)
