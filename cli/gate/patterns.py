"""Patterns for paths, and what a path says of its file."""

import re
from collections.abc import Iterable, Sequence

from wcmatch import glob

HEADERS = (".h", ".hh", ".hpp", ".hxx", ".h++", ".cuh", ".inl", ".inc", ".ipp", ".tpp", ".tcc")
_UNITS = (".c", ".cc", ".cpp", ".cxx", ".c++", ".cu", ".hip", ".kps", ".cppm", ".ixx")


def is_compiled(path: str) -> bool:
    """Whether it is C, C++ or CUDA source."""
    return path.lower().endswith((*HEADERS, *_UNITS))


def matching(patterns: Sequence[str], paths: Iterable[str]) -> list[str]:
    """The paths that match a pattern, or lie in a folder that does.

    `*`, `?` and `[...]` stay within a name, and `**` stands for any number of folders.
    """
    # "**.cpp" is as GitHub's filters allow, and a name with brackets in it matches itself.
    globs = [re.sub(r"(?<![^/])\*\*(?=[^/])", "**/*", p) for p in patterns]
    globs += [glob.escape(p) for p in patterns if "[" in p]
    inside = ["**" if pattern == "." else f"{pattern}/**" for pattern in globs]
    return glob.globfilter(
        list(paths), [*globs, *inside], flags=glob.GLOBSTAR | glob.DOTGLOB, limit=0
    )
