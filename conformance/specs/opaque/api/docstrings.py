"""What a function says of itself: its parameters, aliases and examples. Runs in a worker."""

import ast
import contextlib
import importlib
import inspect
import re
import sys
import tempfile
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

from opcheck.conformance.model import (
    Loadable,
    UsageError,
    framework_of,
    is_inexact,
    located,
    summarize,
)
from opcheck.conformance.specs.formula.convention import split
from opcheck.conformance.specs.opaque.calling.example import Example, example_of
from opcheck.conformance.specs.opaque.calling.function import Function
from opcheck.conformance.specs.opaque.calling.libraries import LIBRARIES, library_of
from opcheck.conformance.specs.opaque.finding.settings import Parameter, parameters_of

_ENTRY = re.compile(r"^( +)(\w+) *\((.*?)\) *:(.*(?:\n\1 +\S.*)*)", re.MULTILINE)
_ALIAS_IN_A_NOTE = re.compile(r"`+(\w+)`+ can be used as an alias for `+(\w+)`+")
_ALIAS_IN_AN_ENTRY = re.compile(r"[Aa]lias: *`+(\w+)`+(?: or `+(\w+)`+)?")
_STATEMENT = re.compile(r"^ *>>> ?(.*(?:\n *\.\.\.(?: .*)?$)*)", re.MULTILINE)
_MOST_EXAMPLES, _MOST_ENTRIES = 12, 2**20
_LARGE, _LONGEST = 2**12, 12


@dataclass(frozen=True, kw_only=True)
class Description:
    text: str
    parameters: Sequence[Parameter]
    aliases: Sequence[tuple[str, str]]
    """Each parameter with an alias that the docstring promises for it."""
    decorated: Sequence[tuple[str, str]] = ()
    """Each parameter with an alias that a decorator seems to give it."""
    twin: str = ""
    """An expression for its in-place twin; or, if it is that, for the one that makes a result."""
    documented_by: Sequence[str] = ()
    """The functions whose examples serve for it."""
    is_method: bool = False
    """Whether a tensor has it as a method too."""

    @property
    def positional(self) -> list[str]:
        return [parameter.name for parameter in self.parameters if parameter.is_positional]


def is_in_place(op: str) -> bool:
    return op.endswith("_") and not op.endswith("__")


def _found(op: str) -> tuple[str, Any]:
    try:
        return located(op)
    except UsageError:
        return "", None


def describe(op: str) -> Description:
    function, package, name = located(op)[1], framework_of(op), op.rpartition(".")[2]
    other = op.removesuffix("_") if is_in_place(op) else f"{op}_"
    twin, twin_function = _found(other.replace(".tensor.", "."))
    text = inspect.getdoc(function) or ""
    if is_in_place(op) and twin:
        text = f"{text}\n{inspect.getdoc(twin_function) or ''}"
    entries: dict[str, str] = {}
    head = re.split(r"\n(?:Returns?|Examples?):", text)[0]
    for _, key, kind, about in _ENTRY.findall(head):
        entries.setdefault(key, f"{kind}\n{about}")
    own = (
        parameters_of(function)
        or _in_first_line(text)
        or [Parameter(key, None, "*args" not in head) for key in entries]
    )
    if op.split(".")[1] == "Tensor" and package == "torch" and not parameters_of(function):
        own = [Parameter("self"), *own]
    parameters = [replace(p, about=f"{p.about} {entries.get(p.name, '')}".strip()) for p in own]
    aliases = [(old, new) for new, old in _ALIAS_IN_A_NOTE.findall(text)]
    for key, about in entries.items():
        aliases += [(key, x) for pair in _ALIAS_IN_AN_ENTRY.findall(about) for x in pair if x]
    homes = (_found(f"{package}.{home}{name}")[1] for home in ("", "linalg."))
    is_method = function in homes and _found(f"{package}.Tensor.{name}")[0]
    sources = [op, *[twin] * is_in_place(op)]
    if ">>>" not in text and ".Tensor." in op:  # It only points to the function of its name.
        sources.append(_found(f"{package}.{name.removesuffix('_')}")[0])
    return Description(
        documented_by=list(filter(None, sources)),
        text=text,
        parameters=parameters,
        # An in-place function's docstring only points to its twin's, and promises nothing.
        aliases=[] if is_in_place(op) else list(dict.fromkeys(aliases)),
        decorated=list(_in_decorators(function)),
        twin=twin,
        is_method=bool(is_method),
    )


def _in_decorators(function: Any) -> Iterator[tuple[str, str]]:
    """Paddle writes them as `["x", "input"]`, or as `{"x": ["input"]}`."""
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    except (OSError, TypeError, SyntaxError, ValueError):
        return
    for call in getattr(definition, "decorator_list", ()):
        is_wanted = isinstance(call, ast.Call) and "alias" in ast.unparse(call.func).lower()
        for argument in call.args if is_wanted else ():
            with suppress(ValueError, TypeError, IndexError):
                given = ast.literal_eval(argument)
                pairs = given.items() if isinstance(given, dict) else [(given[0], given[1:])]
                words = ((old, new) for old, news in pairs for new in news)
                yield from ((str(old), str(new)) for old, new in words if str(new).isidentifier())


def _in_first_line(text: str) -> list[Parameter]:
    """torch's compiled functions have their signature there."""
    try:
        (definition,) = ast.parse(f"def {text.partition(chr(10))[0].split(' ->')[0]}: ...").body
    except (SyntaxError, ValueError):
        return []
    assert isinstance(definition, ast.FunctionDef)
    given = definition.args
    defaults = [*[None] * (len(given.args) - len(given.defaults)), *given.defaults]
    pairs = zip([*given.args, *given.kwonlyargs], [*defaults, *given.kw_defaults], strict=True)
    return [
        Parameter(x.arg, getattr(d, "value", None), x in given.args, "", d is None)
        for x, d in pairs
    ]


def _to_array(x: Any) -> Any:
    library = library_of(x)
    if library is not None and library.name == "numpy":
        raise ValueError("it passes a NumPy array")
    return None if library is None else library.to_array(x)


def given_example(op: str, make: Loadable, names: Sequence[str]) -> list[Example]:
    """From a user's function, which may also give NumPy's arrays."""

    def to_array(x: Any) -> Any:
        return x if isinstance(x, np.ndarray) else _to_array(x)

    function = make.load()
    LIBRARIES[framework_of(op)].seed(0)
    try:
        return [example_of(*split(function(), None), names, to_array)]
    except Exception as error:
        raise UsageError(f"the example for {op} cannot be used: {summarize(error)}") from None


def examples_of(op: str, names: Sequence[str]) -> list[Example]:
    """The calls that its docstring's examples make. They may leave the process in any state."""
    function, package = located(op)[1], framework_of(op)
    found: dict[str, Example] = {}

    def watched(callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        owner = getattr(callee, "__self__", None)
        is_method = LIBRARIES[package].holds(owner)
        own_names = (op.rpartition(".")[2], getattr(function, "__name__", None))
        is_namesake = is_method and getattr(callee, "__name__", "") in own_names
        if callee is function or is_namesake or getattr(callee, "__func__", None) is function:
            with contextlib.suppress(Exception):
                passed = {k: x for k, x in kwargs.items() if k not in ("name", "out")}
                example = example_of([*[owner] * is_method, *args], passed, names, _to_array)
                example = _smaller(example, Function(function, package))
                if example.arrays and example.size <= _MOST_ENTRIES:
                    found.setdefault(example.outline, example)
        return callee(*args, **kwargs)

    text, scope = (
        inspect.getdoc(function) or "",
        {**_taken_for_granted(package), "_watched": watched},
    )
    LIBRARIES[package].seed(0)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        _run(text, scope)
        if not found and (home := sys.modules.get(op.rpartition(".")[0])):
            # Some examples show the layer that calls the function.
            with mock.patch.object(
                home, op.rpartition(".")[2], partial(watched, function), create=True
            ):
                _run(text, scope)
    return list(found.values())[:_MOST_EXAMPLES]


def _smaller(example: Example, function: Function) -> Example:
    """Some examples have a batch of photographs."""
    if example.size <= _LARGE or not all(is_inexact(x.dtype.name) for x in example.arrays.values()):
        return example
    cuts = {name: x[(slice(_LONGEST),) * x.ndim + (...,)] for name, x in example.arrays.items()}
    trial = function.trial(example.form(), list(cuts.values()), example.params)
    return example if trial.error else example.with_arrays({k: x.copy() for k, x in cuts.items()})


def _taken_for_granted(package: str) -> dict[str, Any]:
    module = importlib.import_module(package)
    return {package: module, "np": np, "nn": module.nn, "F": module.nn.functional}


class _Watching(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        return ast.Call(ast.Name("_watched", ast.Load()), [node.func, *node.args], node.keywords)


def _statements(text: str) -> Iterator[str]:
    for found in _STATEMENT.findall(text):
        yield re.sub(r"(?m)^ *\.\.\. ?", "", found)


def _run(text: str, names: Mapping[str, Callable[..., Any] | Any]) -> None:
    """A statement that fails, as for want of a GPU, does not stop the others."""
    scope = dict(names)
    for statement in _statements(text):
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            tree = ast.fix_missing_locations(_Watching().visit(ast.parse(statement)))
            exec(compile(tree, "<docstring>", "exec"), scope)
