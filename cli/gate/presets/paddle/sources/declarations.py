"""The operators that ops.yaml, backward.yaml and their like declare."""

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import yaml

from opcheck.cli.gate.presets.paddle.sources.tree import Tree
from opcheck.cli.output import InputError

_FOLDERS = ("paddle/phi/ops/yaml/", "paddle/phi/api/yaml/")
_DECLARING = ("ops.yaml", "backward.yaml")
_PYTHON_NAMES = "python_api_info.yaml"
_GRADIENT = re.compile(r"_(?:double_|triple_)?grad(?=_|$)")
# What a kernel's name adds to its operator's: a format, or a variant with more attributes.
_VARIANT = re.compile(r"(?:_coo|_csr|_dense|_raw)+$")


@dataclass(frozen=True)
class Declaration:
    name: str
    """A sparse operator's opens with sparse_, as in opcheck's catalogue."""
    fields: frozenset[tuple[str, str]]
    """Nested keys are joined with a dot."""
    path: str = field(compare=False)
    line: int = field(compare=False)

    def get(self, key: str) -> str:
        return dict(self.fields).get(key, "")

    def listed(self, key: str) -> list[str]:
        return re.findall(r"\w+", re.sub(r"\{.*?\}", "", self.get(key)))

    @property
    def is_backward(self) -> bool:
        return bool(self.get("backward_op"))

    @property
    def is_forward(self) -> bool:
        return not self.is_backward and self.path.endswith(_DECLARING)

    @property
    def operator(self) -> str:
        name = self.name
        if forward := self.listed("forward"):
            name = _prefix(self.path) + forward[0]
        return _GRADIENT.sub("", name).rstrip("_")


def is_gradient(kernel: str) -> bool:
    return bool(_GRADIENT.search(kernel))


def _prefix(path: str) -> str:
    return "sparse_" * ("/sparse/" in path or posixpath.basename(path).startswith("sparse_"))


class Declarations:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.changed_files = [
            p for p in tree.changed if p.startswith(_FOLDERS) and p[-5:] == ".yaml"
        ]

    @cached_property
    def head(self) -> list[Declaration]:
        read = (*_DECLARING, _PYTHON_NAMES)
        paths = [p for p in self._tree.present if p.startswith(_FOLDERS) and p.endswith(read)]
        return list(_read(sorted({*paths, *self.changed_files}), self._tree.head))

    @cached_property
    def base(self) -> list[Declaration]:
        kept = [one for one in self.head if one.path not in self.changed_files]
        for path in self.changed_files:
            try:
                kept += list(_read([path], self._tree.base))
            except InputError:
                continue  # The change that mends a file must be able to pass.
        return kept

    @cached_property
    def changed(self) -> list[Declaration]:
        """The entries of either side that the other lacks."""
        if not self.changed_files:
            return []
        both = set(self.base) & set(self.head)
        return [one for one in (*self.head, *self.base) if one not in both]

    @cached_property
    def _by_kernel(self) -> dict[str, set[str]]:
        by_kernel: dict[str, set[str]] = {}
        for one in (*self.head, *self.base):
            for kernel in one.listed("kernel.func"):
                by_kernel.setdefault(kernel, set()).add(one.operator)
        return by_kernel

    def python_names(self, operator: str) -> list[str]:
        """The functions that Paddle's build makes of an operator, with no Python behind them."""
        return [
            name
            for one in self.head
            if one.path.endswith(_PYTHON_NAMES) and one.operator == operator
            for key, name in sorted(one.fields)
            if key.partition(".")[0] == "name" and not name.startswith("paddle.Tensor.")
        ]

    def operators_of(self, kernel: str, path: str) -> set[str]:
        """Those that run a kernel of this file. Where none is declared, its name tells."""
        prefix = _prefix(path)
        declared = self._by_kernel.get(kernel, set())
        declared = {name for name in declared if name.startswith(prefix)}
        return declared or {prefix + _VARIANT.sub("", _GRADIENT.sub("", kernel))}


def _read(paths: list[str], read: Callable[[str], bytes]) -> Iterator[Declaration]:
    for path in paths:
        try:
            root = yaml.compose(read(path), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{path} is not YAML: {' '.join(str(error).split())}") from None
        for entry in root.value if isinstance(root, yaml.SequenceNode) else ():
            fields = dict(_flat(entry, "", set()))
            # op_compat.yaml gives the old name too: "add (elementwise_add)".
            if name := re.match(r"\w+", fields.get("op") or fields.get("backward_op") or ""):
                line = entry.start_mark.line + 1
                yield Declaration(_prefix(path) + name[0], frozenset(fields.items()), path, line)


def _flat(node: yaml.Node, key: str, seen: set[int]) -> Iterator[tuple[str, str]]:
    if isinstance(node, yaml.ScalarNode):
        yield key, " ".join(node.value.split())
    elif id(node) not in seen:  # An alias may lead back to its own node.
        seen.add(id(node))
        is_mapping = isinstance(node, yaml.MappingNode)
        for name, inner in node.value if is_mapping else enumerate(node.value):
            yield from _flat(inner, f"{key}.{getattr(name, 'value', name)}".lstrip("."), seen)
