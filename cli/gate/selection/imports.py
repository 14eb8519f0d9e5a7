"""Which of the repository's files a kernel or a spec needs, read from the source and never run."""

import ast
import posixpath
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from opcheck.cli.gate.patterns import is_compiled

_MOST_BYTES = 8 << 20  # A larger file is a table, and imports nothing.
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*(["<][^">\n]+)[">]', re.MULTILINE)
_BY_NAME = ("import_module", "__import__", "resolve_name", "run_module")
_BY_PATH = ("spec_from_file_location", "SourceFileLoader", "run_path", "exec")


@dataclass
class Needs:
    """All that some files reach, at any depth."""

    files: set[str] = field(default_factory=set)
    modules: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """For each absolute name, the repository's files that may be that module."""
    outside: set[str] = field(default_factory=set)
    """The imported names and included headers that the repository does not have. A header's
    name opens with its quotation mark or angle bracket."""
    words: set[str] = field(default_factory=set)
    """The names of files and folders in their strings."""
    computes_names: bool = False
    """Whether one imports by a name that only running it would tell."""

    def among(self, changed: Iterable[str]) -> list[str]:
        return [
            path
            for path in changed
            if path in self.files or (self.computes_names and path.endswith(".py"))
        ]


@dataclass(frozen=True)
class _Mentions:
    absolute: Sequence[str] = ()
    relative: Sequence[str] = ()
    """Paths from the file's folder, without their suffix."""
    strings: Sequence[str] = ()
    computes_names: bool = False


class ImportGraph:
    """Errs towards more files, since the module that a name means depends on `sys.path`."""

    def __init__(self, root: Path, files: Iterable[str]) -> None:
        self._root, self._files = root, set(files)
        self._mentions: dict[str, _Mentions] = {}
        self._includes: dict[str, list[str]] = {}

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        by_name = defaultdict(list)
        for path in self._files:
            by_name[posixpath.basename(path)].append(path)
        return by_name

    @cached_property
    def _by_module(self) -> dict[str, list[tuple[str, str]]]:
        """For each dotted name: the folder from which it is imported, and the file."""
        by_module = defaultdict(list)
        for path in (path for path in self._files if path.endswith(".py")):
            parts = path.removesuffix(".py").removesuffix("/__init__").split("/")
            for cut in range(len(parts)):
                by_module[".".join(parts[cut:])].append(("/".join(parts[:cut]), path))
        return by_module

    def needs(
        self, files: Iterable[str], modules: Iterable[str] = (), sources: Mapping[str, bytes] = {}
    ) -> Needs:
        """`sources` has the files of which only a part counts."""
        files, needs = list(files), Needs()
        # The folder of a file that is run by its path can be imported from, though it be a package.
        entered = {posixpath.dirname(path) for path in files}
        pending = [*files, *(p for name in modules for p in self._imported(name, entered, needs))]
        while pending:
            path = pending.pop()
            if path not in needs.files:
                needs.files.add(path)
                pending += self._next(path, entered, needs, sources.get(path))
        return needs

    def _next(
        self, path: str, entered: set[str], needs: Needs, part: bytes | None
    ) -> Iterator[str]:
        if (file := self._root / path).is_symlink() and file.resolve().is_relative_to(self._root):
            yield file.resolve().relative_to(self._root).as_posix()
        if is_compiled(path):
            for name in self._included(path):
                if not (headers := self.named(name[1:], path)):
                    needs.outside.add(name)
                yield from headers
        if not path.endswith(".py"):
            return
        if path not in self._mentions:
            self._mentions[path] = _mentions(self.read(path))
        mentions = self._mentions[path] if part is None else _mentions(part)
        folder = posixpath.dirname(path)
        needs.computes_names |= mentions.computes_names
        for name in mentions.absolute:
            yield from self._imported(name, entered, needs)
        for name in mentions.relative:
            stem = posixpath.normpath(posixpath.join(folder, name))
            yield from self._files & {f"{stem}.py", posixpath.normpath(f"{stem}/__init__.py")}
        while mentions.relative and f"{folder}/__init__.py" in self._files:
            yield f"{folder}/__init__.py"  # A relative import first runs the packages around it.
            folder = posixpath.dirname(folder)
        for text in mentions.strings:
            needs.words.update(text.split("/"))
            if "." in posixpath.basename(text):  # A table that it reads, or a source that it loads.
                yield from self.named(text, path)

    def _imported(self, name: str, entered: set[str], needs: Needs) -> Iterator[str]:
        parts, found = name.split("."), False
        for module in (".".join(parts[: n + 1]) for n in range(len(parts))):
            for folder, path in self._by_module.get(module, ()):
                is_inner = f"{folder}/__init__.py" in self._files
                if folder in entered or not (is_inner or parts[0] in sys.stdlib_module_names):
                    found = True
                    needs.modules[module].add(path)
                    yield path
        if not found and parts[0] not in sys.stdlib_module_names:
            needs.outside.add(name)

    def named(self, name: str, by: str) -> list[str]:
        """The file of this name beside `by`, or else all whose path ends so."""
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(by), name))
        if beside in self._files:
            return [beside]
        tail = "/" + re.sub(r"^(\.{0,2}/)+", "", name)
        return [
            p for p in self._by_name.get(posixpath.basename(name), ()) if f"/{p}".endswith(tail)
        ]

    def included_by(self, path: str) -> list[str]:
        return [header for name in self._included(path) for header in self.named(name[1:], path)]

    def _included(self, path: str) -> list[str]:
        if path not in self._includes:
            names = _INCLUDE.findall(self.read(path))
            self._includes[path] = [name.decode(errors="replace") for name in names]
        return self._includes[path]

    def read(self, path: str) -> bytes:
        file = self._root / path
        try:
            return (
                file.read_bytes() if file.is_file() and file.stat().st_size < _MOST_BYTES else b""
            )
        except OSError:
            return b""


def parse_python(source: bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _mentions(source: bytes) -> _Mentions:
    absolute, relative, strings, calls = [], [], [], []
    for node in ast.walk(parse_python(source) or ast.Pass()):
        match node:
            case ast.Import(names):
                absolute += [alias.name for alias in names]
            case ast.ImportFrom(module, names, 0):
                absolute += [f"{module}.{alias.name}" for alias in names]
            case ast.ImportFrom(module, names, level):
                parts = ["."] + [".."] * (level - 1) + (module.split(".") if module else [])
                relative += ["/".join(parts[:n]) for n in range(level, len(parts) + 1)]
                relative += ["/".join([*parts, alias.name]) for alias in names]
            case ast.Constant(str(text)) if len(text) < 256 and "\n" not in text:
                strings.append(text)
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), arguments):
                calls.append((name, arguments[0] if arguments else None))
    computes_names = False
    for function, first in calls:
        given = first.value if isinstance(first, ast.Constant) else None
        if function in _BY_NAME and isinstance(given, str) and not given.startswith("."):
            absolute.append(given.partition(":")[0])
        elif function in (*_BY_NAME, *_BY_PATH):
            computes_names = True
    return _Mentions(absolute, relative, strings, computes_names)
