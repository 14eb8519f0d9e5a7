"""Where the names of Paddle's Python lead, on one side of a change. griffe reads the modules."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from importlib.util import decode_source
from pathlib import Path
from typing import TypeAlias

import griffe

from opcheck.cli.output import InputError

Name: TypeAlias = tuple[str, str]
"""A module, and a name at its top level."""

C_OPS = ("paddle._C_ops", "paddle._legacy_C_ops")
"""The modules whose members are compiled operators."""


def module_of(path: str) -> str | None:
    if not (path.startswith("python/paddle/") and path.endswith(".py")):
        return None
    return path.removeprefix("python/")[:-3].removesuffix("/__init__").replace("/", ".")


class Namespace:
    """Of Paddle's thousand modules, it reads only those that a name leads through."""

    def __init__(
        self,
        paths: Mapping[str, str],
        read: Callable[[str], bytes],
        unchanged: "tuple[Namespace, set[str]] | None" = None,
    ) -> None:
        """`unchanged` is the other side, with the modules that are the same there."""
        self._paths, self._read, self._unchanged = paths, read, unchanged
        self._modules: dict[str, griffe.Module] = {}

    def module(self, name: str) -> griffe.Module:
        """Empty where there is none. Raises `InputError`."""
        if self._unchanged and name in self._unchanged[1]:
            return self._unchanged[0].module(name)
        if name not in self._modules:
            path, parent = self._paths.get(name), None
            *packages, last = name.split(".")
            for package in packages:  # Relative imports need only their names.
                parent = griffe.Module(
                    package, filepath=Path(package, "__init__.py"), parent=parent
                )
            try:
                with warnings.catch_warnings(action="ignore"):
                    text = decode_source(self._read(path)) if path else ""
                    module = griffe.visit(last, Path(path or last), text, parent=parent)
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                if not self._unchanged:
                    raise InputError(f"{path} is not valid Python") from None
                # The change that mends a file must be able to pass.
                module = griffe.Module(last, filepath=Path(path or last), parent=parent)
            self._modules[name] = module
        return self._modules[name]

    def imports(self, module: str) -> dict[str, str]:
        """Each imported name with its origin. That of a star import is no identifier."""
        members = self.module(module).members.items()
        return {name: x.target_path for name, x in members if isinstance(x, griffe.Alias)}

    def names(self, module: str, within: Iterable[str] = ()) -> set[str]:
        """With those of its star imports."""
        names = {name for name in self.module(module).members if name.isidentifier()}
        for star in set(self._stars(module)).difference(within):
            names |= self._starred(star, [*within, module])
        return names

    def _stars(self, module: str) -> list[str]:
        return [to for name, to in self.imports(module).items() if name.endswith("*")]

    def _starred(self, module: str, within: Iterable[str]) -> set[str]:
        if (listed := self.module(module).exports) is not None:
            return set(map(str, listed))
        return {name for name in self.names(module, within) if name[0] != "_"}

    def trail(self, module: str, dotted: str) -> list[Name]:
        """The bindings that an expression such as `a.b` goes through, the definition last."""
        trail: list[Name] = []
        for part in dotted.split("."):
            if module not in self._paths and module not in C_OPS:
                break
            trail += self._followed(module, part)
            module = ".".join(filter(None, trail[-1]))
        return trail

    def _followed(self, module: str, name: str) -> list[Name]:
        trail: list[Name] = []
        while (module, name) not in trail:
            trail.append((module, name))
            if module in C_OPS or module not in self._paths:
                break
            member = self.module(module).members.get(name)
            if isinstance(member, griffe.Alias):
                module, _, name = member.target_path.rpartition(".")
            elif member is None and f"{module}.{name}" not in self._paths:
                stars = reversed(self._stars(module))
                module = next((s for s in stars if name in self._starred(s, [module])), module)
        return trail

    def definition(self, name: Name) -> griffe.Object | None:
        member = None if name[0] in C_OPS else self.module(name[0]).members.get(name[1])
        return None if isinstance(member, griffe.Alias) else member
