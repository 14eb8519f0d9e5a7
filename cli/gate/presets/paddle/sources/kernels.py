"""Which registered kernels a change to Paddle's C++ reaches, definition by definition."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from opcheck.cli.gate.patterns import HEADERS, is_compiled
from opcheck.cli.gate.presets.paddle.sources.cpp import Definition, Registration, definitions
from opcheck.cli.gate.presets.paddle.sources.tree import Tree

_SOURCES = "paddle/phi/"
_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*["<]([^">\n]+)')


@dataclass
class Reach:
    """What the change to one file reaches."""

    registrations: set[tuple[str, Registration]] = field(default_factory=set)
    """Each with its file."""
    names: set[str] = field(default_factory=set)
    is_code: bool = False
    """Whether more than comments and layout changed."""


def named_kernel(path: str) -> str | None:
    """i0e_grad, for paddle/phi/kernels/impl/i0e_grad_kernel_impl.h."""
    found = re.fullmatch(r"(\w+?)_kernel(?:_\w+)?(?:\.\w+)+", posixpath.basename(path))
    return found[1] if found and path.startswith(f"{_SOURCES}kernels/") else None


class KernelSources:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.changed = [p for p in tree.changed if p.startswith(_SOURCES) and is_compiled(p)]
        self._head: dict[str, list[Definition]] = {}
        self._base: dict[str, list[Definition]] = {}

    @cached_property
    def _texts(self) -> dict[str, bytes]:
        paths = (p for p in self._tree.present if p.startswith(_SOURCES) and is_compiled(p))
        return {path: self._tree.head(path) for path in paths}

    @cached_property
    def _includes(self) -> dict[str, list[str]]:
        includes: dict[str, list[str]] = defaultdict(list)
        known = {*self._texts, *self.changed}
        for path, text in self._texts.items():
            for name in (name.decode(errors="replace") for name in _INCLUDE.findall(text)):
                beside = posixpath.normpath(posixpath.join(posixpath.dirname(path), name))
                includes[path] += known.intersection([name, beside])
        return includes

    @cached_property
    def _includers(self) -> dict[str, list[str]]:
        includers = defaultdict(list)
        for path, headers in self._includes.items():
            for header in headers:
                includers[header].append(path)
        return includers

    def head(self, path: str) -> list[Definition]:
        if path not in self._head:
            self._head[path] = definitions(self._tree.head(path))
        return self._head[path]

    def base(self, path: str) -> list[Definition]:
        if path not in self._base:
            is_same = path not in self.changed
            self._base[path] = self.head(path) if is_same else definitions(self._tree.base(path))
        return self._base[path]

    def registered(self, kernel: str) -> tuple[list[tuple[str, Registration]], ...]:
        """A kernel's registrations in any file, at the base and at the head."""
        call = re.compile(rb"\(\s*%b\s*," % re.escape(kernel.encode()))
        word = kernel.encode()
        paths = [p for p, text in self._texts.items() if word in text and call.search(text)]
        return tuple(
            [
                (path, one.registration)
                for path in sorted({*paths, *self.changed})
                for one in side(path)
                if one.registration and one.registration.kernel == kernel
            ]
            for side in (self.base, self.head)
        )

    def reach(self, path: str, *, across_units: bool) -> Reach:
        """`across_units` follows a function into other files through its declaration.

        That finds the kernels which call a changed one, but also its twin on another device.
        """
        old, new = Counter(self.base(path)), Counter(self.head(path))
        altered = [*(new - old), *(old - new)]
        # A new operator brings its includes, and leaves the others of its file as they were.
        altered = [one for one in altered if not one.is_include] or altered
        if any(not (one.names or one.registration) for one in altered):
            altered += self.head(path)
        reach = Reach(is_code=bool(altered))
        seen: dict[str, set[str]] = defaultdict(set)
        pending = {path: altered}
        while pending:
            file, found = pending.popitem()
            reach.registrations |= {(file, one.registration) for one in found if one.registration}
            names = {name for one in found for name in one.names}
            reach.names |= names
            for other in self._readers(file, names, across_units) if names - seen[file] else ():
                users = [one for one in self._mentioning(other, names) if one.uses & names]
                if users := [one for one in users if not one.names or one.names - seen[other]]:
                    pending.setdefault(other, []).extend(users)
            seen[file] |= names
        return reach

    def _mentioning(self, path: str, names: Iterable[str]) -> list[Definition]:
        """A file is parsed only if it may hold a name, which a macro may paste together."""
        text = self._texts.get(path, b"")
        stems = (name.removesuffix("Kernel").removesuffix("Grad").encode() for name in names)
        return self.head(path) if path in self._head or any(s in text for s in stems) else []

    def _readers(self, path: str, names: set[str], across_units: bool) -> Iterator[str]:
        """The files that see its names: by including it, or the header that declares them."""
        pending = [path]
        if across_units and not path.lower().endswith(HEADERS):
            for header in self._includes.get(path, ()):
                if any(one.names & names for one in self._mentioning(header, names)):
                    pending.append(header)
        seen = set(pending)
        while pending:
            yield (file := pending.pop())
            further = set(self._includers.get(file, ())) - seen
            seen |= further
            pending += further
