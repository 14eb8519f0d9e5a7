"""From a change in a Paddle checkout to the functions that are run, and what they must reach."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from opcheck.cli.gate.patterns import is_compiled
from opcheck.cli.gate.presets.paddle.audit import Audit, device_of
from opcheck.cli.gate.presets.paddle.sources.declarations import Declarations
from opcheck.cli.gate.presets.paddle.sources.kernels import KernelSources, named_kernel
from opcheck.cli.gate.presets.paddle.sources.namespace import C_OPS, Name
from opcheck.cli.gate.presets.paddle.sources.python_api import Edit, PythonApi, operator_name
from opcheck.cli.gate.presets.paddle.sources.python_code import LOOSE
from opcheck.cli.gate.presets.paddle.sources.tree import Tree
from opcheck.conformance.backends import paddle_functions

_MOST_USERS = 3
"""Of the functions that share a changed helper or operator, so many are run."""
_MOST_OPERATORS = 8
"""Of those that one changed C++ file reaches, so many are run."""


@dataclass
class Changed:
    """A public function, a helper, or one of Paddle's compiled operators."""

    files: set[str] = field(default_factory=set)
    through: list[str] = field(default_factory=list)
    """The public functions that are run for its sake."""
    users: int = 0
    """How many were found, of which those were chosen."""
    code: set[str] = field(default_factory=set)
    """The Python functions that a case must run."""
    entries: set[str] = field(default_factory=set)
    """A case must call one of these compiled functions."""
    kernels: set[tuple[str, str]] = field(default_factory=set)
    """The registered kernels that the change reaches, each with its device."""


def squashed(name: str) -> str:
    """Paddle's operator logsigmoid is its function log_sigmoid."""
    return name.replace("_", "").lower()


def _spread(names: list[str], most: int) -> list[str]:
    """Neighbours in the alphabet, such as abs and abs_, are much alike."""
    return names if len(names) <= most else [names[i * len(names) // most] for i in range(most)]


class Selection:
    """Raises `InputError` for a source that cannot be read."""

    def __init__(self, tree: Tree, audit: Audit) -> None:
        self._tree, self._audit = tree, audit
        self._cpp, self.yaml, self.python = KernelSources(tree), Declarations(tree), PythonApi(tree)
        self.changed: dict[str, Changed] = defaultdict(Changed)
        """Operators go by Paddle's name for them, and all else by its dotted name."""
        mapped = {*self._cpp.changed, *self.yaml.changed_files, *self.python.changed_files}
        self.unplaced = [
            path
            for path in tree.changed
            if path.startswith(("paddle/", "python/paddle/")) and path not in mapped
            if path.endswith((".py", ".yaml")) or is_compiled(path)
        ]
        """Files whose code changed, and that lead to no operator."""
        self.is_touched = bool(mapped or self.unplaced)
        chosen = self._map_kernels()
        for one in self.yaml.changed:
            self.changed[one.operator].files.add(one.path)
            chosen.add(one.operator)
        for operator in sorted(chosen):
            self._map_operator(operator, self.changed[operator])
        if self.python.edits:
            self._map_functions()
        if self.python.edits and not self.changed:  # An import alone can break all of Paddle.
            self.unplaced += sorted({self.python.paths[module] for module, _ in self.python.edits})

    def _map_kernels(self) -> set[str]:
        """Returns the operators that are to be run."""
        audited, chosen = set(), set()
        for path in self._cpp.changed:
            reach, near, own = self._cpp.reach(path, across_units=False), set(), set()
            for file, one in reach.registrations:
                for name in self.yaml.operators_of(one.kernel, file):
                    self.changed[name].kernels.add((one.kernel, device_of(one)))
                    near.add(name)
                audited |= {one.kernel} if file == path else set()
            if "/infermeta/" in path:
                declared = self.yaml.head
                near |= {
                    d.operator for d in declared if reach.names & {*d.listed("infer_meta.func")}
                }
            if stem := named_kernel(path):
                # activation_kernel.cc is named after no operator.
                named = self.yaml.operators_of(stem, path)
                own = named & {one.operator for one in self.yaml.head}
                own = own if own or near else set(filter(self._functions, named))
            # Kernels that only call it matter where it is no operator's own.
            far = () if near or own else self._cpp.reach(path, across_units=True).registrations
            near |= {name for file, x in far for name in self.yaml.operators_of(x.kernel, file)}
            for name in near | own:
                self.changed[name].files.add(path)
            chosen |= own.union(_spread(sorted(near - own), _MOST_OPERATORS))
            if reach.is_code and not (near or own):
                self.unplaced.append(path)
        for kernel in sorted(audited):
            self._audit.dtypes(kernel, *self._cpp.registered(kernel))
        return chosen

    def _functions(self, operator: str) -> list[str]:
        """The public ones that are the operator, or failing that those that call it."""
        python = self.python
        entries = {(module, operator + end) for module in C_OPS for end in ("", "_")}
        direct = [name for name, trail in python.public.items() if trail[-1] in entries]
        users = [*self.yaml.python_names(operator), *direct, *python.users(entries, _MOST_USERS)]
        users = list(dict.fromkeys(map(python.first_name, users)))

        def namesakes(names: Iterable[str]) -> list[str]:
            alike = [x for x in names if squashed(operator_name(x)) == squashed(operator)]
            return sorted(alike, key=lambda name: name.endswith("_"))[:1]

        offered = [name for names in self.catalogue.values() for name in names]
        return namesakes(users) or users or namesakes([*python.public, *offered])

    def _map_operator(self, operator: str, changed: Changed) -> None:
        functions = self._functions(operator)
        changed.through, changed.users = _spread(functions, _MOST_USERS), len(functions)
        changed.entries = {f"{module}:{operator}{end}" for module in C_OPS for end in ("", "_")}

    def _map_functions(self) -> None:
        python, placed = self.python, set[Name]()
        for dotted, trail in python.public.items():
            if edited := [name for name in trail if name in python.edits]:
                placed.update(edited)
                # A second name is run only if it leads somewhere else than before.
                was = python.public_at_base.get(dotted, [None])[-1]
                is_same = was == trail[-1] or dotted.endswith(f".{trail[-1][1]}")
                name = python.first_name(dotted) if is_same else dotted
                for binding in edited:
                    self._add(name, binding, python.edits[binding], [name])
        own = set(self.changed)
        for binding, edit in python.edits.items():
            if binding not in placed and not edit.is_new_import:
                self._map_helper(binding, edit, own)

    def _map_helper(self, binding: Name, edit: Edit, own: set[str]) -> None:
        """`own` are the functions that are run in any case."""
        python = self.python
        users = python.users([binding], _MOST_USERS)
        for word in () if users else sorted(filter(str.isidentifier, edit.mentions)):
            named = [*filter(None, [python.named(word)]), *self.yaml.python_names(word)]
            users += map(python.first_name, named[:1])
        others = [name for name in users if name not in own]
        through = [name for name in users if name in own] + _spread(others, _MOST_USERS)
        if edit.is_code or others:
            module, name = binding
            label = module if name.startswith(LOOSE) else f"{module}.{name}"
            self._add(label, binding, edit, through).users += len(users)

    def _add(self, label: str, binding: Name, edit: Edit, through: list[str]) -> Changed:
        changed = self.changed[label]
        changed.files.add(self.python.paths[binding[0]])
        changed.code |= edit.functions
        changed.through = list(dict.fromkeys([*changed.through, *through]))
        return changed

    @cached_property
    def catalogue(self) -> dict[str, list[str]]:
        """Each of opcheck's operators, with the functions of Paddle's that it judges.

        The names mislead: our gather is paddle.take_along_axis.
        """
        found = {}
        for op, names in paddle_functions().items():
            # Of several, some only adapt the arguments.
            own = [name for name in names if squashed(operator_name(name)) == squashed(op)]
            found[op] = list(map(self.python.first_name, own or names))
        return found

    @property
    def removed(self) -> list[str]:
        """The public names that are gone."""
        python = self.python
        return sorted(python.public_at_base.keys() - python.public.keys()) if python.edits else []

    @cached_property
    def new(self) -> dict[str, tuple[str, int]]:
        """Each new operator, with where it is declared."""
        if not self.changed:
            return {}
        had = {one.operator for one in self.yaml.base}
        known = had.union(map(operator_name, self.python.public_at_base))
        new = {
            operator_name(name): place
            for name in self.changed.keys() & self.python.public.keys()
            if operator_name(name) not in known and (place := self.python.place(name))
        }
        declared = [
            d for d in reversed(self.yaml.changed) if d.is_forward and d.operator not in had
        ]
        return new | {d.operator: (d.path, d.line) for d in declared}
