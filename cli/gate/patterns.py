"""Patterns for paths, and what a path says of its file."""

import sys
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

HEADERS = (".h", ".hh", ".hpp", ".hxx", ".h++", ".cuh", ".inl", ".inc", ".ipp", ".tpp", ".tcc")
_UNITS = (".c", ".cc", ".cpp", ".cxx", ".c++", ".cu", ".hip", ".kps", ".cppm", ".ixx")


def is_compiled(path: str) -> bool:
    """Whether it is C, C++ or CUDA source."""
    return path.lower().endswith((*HEADERS, *_UNITS))


def is_projects_own(file: Path, root: Path) -> bool:
    """Whether it lies in the repository, and not in a Python environment that is kept there."""
    prefixes = [Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix)]
    environments = [prefix for prefix in prefixes if not root.is_relative_to(prefix)]
    return file.is_relative_to(root) and not any(map(file.is_relative_to, environments))


def matching(patterns: Sequence[str], paths: Iterable[str]) -> list[str]:
    """The paths that match a pattern, or lie in a folder that does.

    `*`, `?` and `[...]` stay within a name, and `**` stands for any number of folders.
    """
    split = [[] if pattern == "." else pattern.split("/") for pattern in patterns]
    return [path for path in paths if any(_matches(parts, path.split("/")) for parts in split)]


def _matches(pattern: Sequence[str], names: Sequence[str]) -> bool:
    if not pattern:
        return True
    first, rest = pattern[0], pattern[1:]
    if first.startswith("**"):
        rest = rest if first == "**" else [first[1:], *rest]  # "**.cpp", as GitHub's filters allow
        return any(_matches(rest, names[skipped:]) for skipped in range(len(names)))
    if not names or not (first == names[0] or fnmatchcase(names[0], first)):
        return False
    return _matches(rest, names[1:])
