"""A function from a design document, run under the document's own name and line numbers."""

import __future__

import contextlib
import linecache
import sys
import traceback
import types
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from opcheck.conformance.files import (
    MAX_DOCUMENT_BYTES,
    SUPPLIED,
    BadInput,
    DesignFunction,
    decode_document,
    design_functions,
    named_modules,
)
from opcheck.conformance.model import UsageError, summarize, unknown

SUFFIXES = (".md", ".markdown")
_LAZY_ANNOTATIONS = __future__.annotations.compiler_flag
# A function that names no framework is taken to be Paddle's, as the design is.
_BACKENDS = {"paddle": "paddle", "": "paddle", "torch": "torch", "jax": "jax", "numpy": "scipy"}


@dataclass(frozen=True)
class DesignFile:
    """One function of a document, with only the statements that it needs."""

    path: Path
    function: DesignFunction
    modules: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """Which definition is run, of each function that the document defines more than once."""

    @classmethod
    def read(cls, path: str, name: str) -> "DesignFile":
        """`name` is FUNC, or FUNC@LINE for the definition on that line."""
        name, is_placed, line = name.partition("@")
        text = document_text(path)
        functions = design_functions(text)
        if not functions:
            raise UsageError(f"{path} has no Python block that defines a function")
        named = [function for function in functions if function.name == name]
        if not named:
            raise unknown(f"function in {path}:", name, {function.name for function in functions})
        placed = [f for f in named if str(f.line) == line] if is_placed else named
        if not placed:
            raise UsageError(f"{path} defines {name} on {_lines(named)}, not on line '{line}'")
        chosen = max(placed, key=_ownness)
        notes = tuple(_choices(path, chosen, functions))
        problem = chosen.problem
        if chosen.framework not in _BACKENDS:
            problem = f"it is written for {chosen.framework}, for which there is no backend"
        if problem:
            others = f". It is defined on {_lines(named)}" * (len(named) > 1)
            raise UsageError(f"{path}:{chosen.line}: {name} cannot be run, since {problem}{others}")
        return cls(Path(path).expanduser().resolve(), chosen, named_modules(text), notes)

    @property
    def backend(self) -> str:
        return _BACKENDS[self.function.framework]

    def load(self) -> types.ModuleType:
        name, file = f"opcheck_design_{abs(hash(self)):x}", str(self.path)
        if name in sys.modules:
            return sys.modules[name]
        module = types.ModuleType(name)
        module.__file__ = file
        exec(self._imports(), vars(module))
        # Tracers read a function's source by its line numbers, and must find Python there.
        lines: list[str] = []
        for first, text in self.function.statements:
            lines += ["\n"] * (first - 1 - len(lines)) + [f"{x}\n" for x in text.split("\n")]
        linecache.cache[file] = (sum(map(len, lines)), None, lines, file)
        for first, text in self.function.statements:
            try:
                exec(
                    compile("\n" * (first - 1) + text, file, "exec", _LAZY_ANNOTATIONS),
                    vars(module),
                )
            except (Exception, SystemExit) as error:
                raise UsageError(f"{self.path.name}:{first}: {summarize(error)}") from error
        sys.modules[name] = module
        return module

    def script(self) -> str:
        """Its source and its imports, for a reproduction that does without the document."""
        statements = (text for _, text in self.function.statements)
        return "\n\n".join(filter(None, [self._imports(), *statements]))

    def _imports(self) -> str:
        """A name that stays undefined is the design's fault, and fails at the line that uses it."""
        found = []
        for name in sorted(self.function.free):
            # A function meant for one of Paddle's own files calls its neighbours by bare names.
            neighbours = [f"{module}:{name}" for module in ("paddle", *self.modules)]
            for origin in [SUPPLIED[name]] if name in SUPPLIED else neighbours:
                statement = _import_statement(name, origin)
                with contextlib.suppress(Exception):
                    exec(statement, {})
                    found.append(statement)
                    break
        return "\n".join(found)


def document_text(path: str) -> str:
    try:
        with Path(path).expanduser().open("rb") as stream:
            return decode_document(stream.read(MAX_DOCUMENT_BYTES + 1)).text
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except BadInput as error:
        raise UsageError(f"cannot read {path}: it is {error}") from None


def raising_line(error: BaseException) -> int | None:
    """The innermost line of a document that the exception passed through."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename.lower().endswith(SUFFIXES)]
    return lines[-1] if lines else None


def _lines(functions: Sequence[DesignFunction]) -> str:
    *first, last = (str(function.line) for function in functions)
    return f"lines {', '.join(first)} and {last}" if first else f"line {last}"


def _choices(
    path: str, chosen: DesignFunction, functions: Sequence[DesignFunction]
) -> Iterator[str]:
    """A sentence for the function, and for each helper of it, that has several definitions."""
    spans = [range(first, first + text.count("\n") + 1) for first, text in chosen.statements]
    for used in (f for f in functions if any(f.line in span for span in spans)):
        named = [function for function in functions if function.name == used.name]
        if len(named) > 1:
            advice = f" For another, write {path}:{used.name}@LINE." * (used is chosen)
            yield (
                f"{path} defines {used.name} on {_lines(named)}. "
                f"The one on line {used.line} is run.{advice}"
            )


def _ownness(function: DesignFunction) -> tuple[int, ...]:
    """A survey quotes other frameworks' functions of the same name, before the design's own."""
    is_paddles = function.framework in ("paddle", "")
    is_whole = function.free <= SUPPLIED.keys()
    return (
        is_paddles,
        not function.problem,
        function.framework == "paddle" or is_whole,
        function.line,
    )


def _import_statement(name: str, origin: str) -> str:
    module, _, attribute = origin.partition(":")
    start = f"from {module} import {attribute}" if attribute else f"import {module}"
    return start if (attribute or module) == name else f"{start} as {name}"
