"""What changed in Paddle's Python, and which of its public functions lead there."""

import builtins
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import griffe

from opcheck.cli.gate.presets.paddle.sources.namespace import C_OPS, Name, Namespace, module_of
from opcheck.cli.gate.presets.paddle.sources.python_code import LOOSE, Code, code_of, uses_of
from opcheck.cli.gate.presets.paddle.sources.tree import Tree
from opcheck.cli.gate.selection.imports import parse_python

# Where users find operators. A function is called by the first of its names.
_PUBLIC = (
    *("paddle", "paddle.linalg", "paddle.nn.functional", "paddle.fft", "paddle.signal"),
    *("paddle.sparse", "paddle.sparse.nn.functional", "paddle.compat"),
    *("paddle.compat.nn.functional", "paddle.incubate.nn.functional", "paddle.geometric"),
    *("paddle.vision.ops", "paddle.nn.utils.rnn", "paddle.special", "paddle.tensor"),
)
# Where they are defined. The examples of other functions write files and start processes.
_OPERATOR_MODULES = tuple(f"{module}." for module in _PUBLIC if module != "paddle")
_DEEPEST = 5
_MADE = (griffe.ExprCall, griffe.ExprName, griffe.ExprAttribute)


@dataclass
class Edit:
    """The change to one top-level name."""

    functions: set[str] = field(default_factory=set)
    """Those in it whose code is new, as MODULE:QUALIFIED_NAME."""
    mentions: set[str] = field(default_factory=set)
    """The names that it has begun or ceased to list."""
    is_code: bool = False
    """Whether it is more than an import or a deletion."""
    is_new_import: bool = False
    """Whether it imports a name that meant nothing before, and so alters no old code."""


def _holds_operators(module: str) -> bool:
    return f"{module}.".startswith(_OPERATOR_MODULES) and ".layer" not in module


def operator_name(dotted: str) -> str:
    """An in-place variant counts as its operator."""
    return "sparse_" * dotted.startswith("paddle.sparse") + dotted.rpartition(".")[2].rstrip("_")


class PythonApi:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.changed_files = [path for path in tree.changed if module_of(path)]
        self.paths = {m: p for p in (*tree.changed, *tree.present) if (m := module_of(p))}
        self.head = Namespace(self.paths, tree.head)
        unchanged = {m for m, path in self.paths.items() if path not in self.changed_files}
        self._base = Namespace(self.paths, tree.base, (self.head, unchanged))
        self._uses: dict[str, dict[str, set[tuple[str, str]]]] = {}

    @cached_property
    def edits(self) -> dict[Name, Edit]:
        edits: dict[Name, Edit] = defaultdict(Edit)
        for path in self.changed_files:
            module = module_of(path) or ""
            was, now = self._base.imports(module), self.head.imports(module)
            for name in dict(was.items() ^ now.items()):
                is_taken = name in self._base.names(module) or hasattr(builtins, name)
                edits[module, name] = Edit(is_new_import=not is_taken)
            old, new = (
                code_of(parse_python(read(path))) for read in (self._tree.base, self._tree.head)
            )
            for name in {*old, *new} - {"__all__"}:
                before, after = old.get(name, Code()), new.get(name, Code())
                if before.text != after.text:
                    edit = edits[module, name.partition(".")[0]]
                    edit.functions |= {f"{module}:{name}"} if after.is_function else set()
                    edit.mentions |= before.strings ^ after.strings
                    edit.mentions |= set(name.split()[1:])
                    edit.is_code |= name in new or name.startswith(LOOSE)
        return dict(sorted(edits.items()))

    @cached_property
    def public(self) -> dict[str, list[Name]]:
        """Each public function, with the bindings that its name goes through."""
        return dict(_public(self.head))

    @cached_property
    def public_at_base(self) -> dict[str, list[Name]]:
        return dict(_public(self._base)) if self.changed_files else self.public

    @cached_property
    def _first_names(self) -> dict[Name, str]:
        first: dict[Name, str] = {}

        def distance(dotted: str) -> tuple[bool, bool]:
            """Its own name comes first, and its own package: paddle.conv1d is only an alias."""
            (home, _, name), (module, own) = dotted.rpartition("."), self.public[dotted][-1]
            is_home = home not in ("paddle", "paddle.tensor") and module.startswith(home)
            return name != own, not is_home

        for dotted in sorted(self.public, key=distance):
            first.setdefault(self.public[dotted][-1], dotted)
        return first

    def first_name(self, dotted: str) -> str:
        """One name for a function that has several."""
        trail = self.public.get(dotted)
        return self._first_names[trail[-1]] if trail else dotted

    def named(self, name: str) -> str | None:
        """The public function that is called so. A sparse one's name opens with sparse_."""
        homes = [home for home in _PUBLIC if ("sparse" in home) == name.startswith("sparse_")]
        names = (f"{home}.{name.removeprefix('sparse_')}" for home in homes)
        return next((dotted for dotted in names if dotted in self.public), None)

    def users(self, used: Iterable[Name], enough: int) -> list[str]:
        """The public functions that use these, the nearest first.

        The search goes on through private helpers until it has enough, and never through a public
        function: what calls that is no more changed than a user's program is.
        """
        seen, found = set(used), list[str]()
        level = set(seen)
        for _ in range(_DEEPEST):
            level = set(self._direct_users(level)) - seen
            seen |= level
            found += sorted(self._first_names[name] for name in level & self._first_names.keys())
            level -= self._first_names.keys()
            if len(found) >= enough or not level:
                break
        return found

    def _direct_users(self, used: set[Name]) -> Iterator[Name]:
        words = {name for _, name in used}
        homes = {module for module, _ in used if module in self.paths and module not in C_OPS}
        for module in homes.union(filter(_holds_operators, self.paths)):
            text = self._tree.head(self.paths[module])
            if not any(word.encode() in text for word in words):
                continue
            if module not in self._uses:
                self._uses[module] = uses_of(parse_python(text), self.head.module(module))
            imports = self.head.imports(module).items()
            spelt = words | {name for name, to in imports if to.rpartition(".")[2] in words}
            for name, uses in self._uses[module].items():
                alike = (use for use in uses if use[1].rpartition(".")[2] in spelt)
                if any(used.intersection(self.head.trail(*use)) for use in alike):
                    yield module, name

    def place(self, dotted: str) -> tuple[str, int] | None:
        """Of its `def`."""
        name = self.public[dotted][-1]
        found = self.head.definition(name)
        return (self.paths[name[0]], found.lineno or 1) if found and found.is_function else None


def _public(side: Namespace) -> Iterator[tuple[str, list[Name]]]:
    for home in _PUBLIC:
        module = side.module(home)
        # A package imports what it offers, and its `__all__` leaves much of that out.
        is_open = not module.exports or (module.is_init_module and "compat" not in home)
        for name in sorted(side.names(home) if is_open else map(str, module.exports or ())):
            trail = side.trail(home, name)
            if name[0] == "_" or not trail:
                continue
            found = _holds_operators(trail[-1][0]) and side.definition(trail[-1])
            # An in-place function may be made by a call. A list of names is none.
            is_made = isinstance(getattr(found, "value", None), _MADE)
            if trail[-1][0] in C_OPS or (found and (found.is_function or is_made)):
                yield f"{home}.{name}", trail
