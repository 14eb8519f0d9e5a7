"""Finding and reading the documents that the user names."""

import difflib
import os
import re
import sys
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from opcheck import rfc_lint
from opcheck.cli.output import InputError

STDIN = "-"
_SUFFIXES = (".md", ".markdown")


def read_document(path: Path | str) -> rfc_lint.Source:
    """A file's text, or that of standard input for "-". Raises InputError with the cause."""
    name = "standard input" if path == STDIN else path
    try:
        # One byte over the limit is enough to refuse a file, however large it is.
        if path == STDIN:
            return rfc_lint.decode(sys.stdin.buffer.read(rfc_lint.MAX_BYTES + 1))
        with open(path, "rb") as file:
            return rfc_lint.decode(file.read(rfc_lint.MAX_BYTES + 1))
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from error
    except rfc_lint.LintError as error:
        raise InputError(f"cannot read {name}: {error}") from error


def _walk(top: str, root: Path, exclude: Sequence[str], refusals: list[str]) -> Iterator[str]:
    def wanted(folder: str, name: str) -> bool:
        relative = Path(os.path.relpath(os.path.join(folder, name), root)).as_posix()
        excluded = any(
            fnmatchcase(text, pattern.removeprefix("**/").rstrip("/")) or fnmatchcase(text, pattern)
            for pattern in exclude
            for text in (name, relative)
        )
        return not excluded and not name.startswith(".") and name != "node_modules"

    def refuse(error: OSError) -> None:
        refusals.append(f"cannot read {error.filename}: {error.strerror}")

    for folder, folders, files in os.walk(top, onerror=refuse):
        folders[:] = sorted(name for name in folders if wanted(folder, name))
        for name in sorted(files):
            path = Path(folder, name)
            if name.lower().endswith(_SUFFIXES) and wanted(folder, name) and not path.is_fifo():
                yield str(path)


def find_documents(
    paths: Sequence[str], root: Path, exclude: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The files to check, each once, and why any folder gave none.

    `exclude` holds patterns for names, or for paths from `root`. It never hides a named file.
    """
    found: dict[str, str] = {}
    refusals: list[str] = []
    for path in paths:
        is_folder = path != STDIN and os.path.isdir(path)
        names = list(_walk(path, root, exclude, refusals)) if is_folder else [path]
        if not names:
            refusals.append(f"nothing to check in {path}: it holds no Markdown file")
        for name in names:
            found.setdefault(os.path.realpath(name), name)
    return list(found.values()), refusals


def unified_diff(source: rfc_lint.Source, fixed: str, name: str) -> bytes:
    """A patch from `source` to `fixed`, in the file's own bytes where `patch` can take them."""
    if source.encoding.startswith(("utf-16", "utf-32")):
        source = rfc_lint.Source(source.text)
    before, after = (
        re.findall(rb"[^\n]*\n|[^\n]+", source.encode(t)) for t in (source.text, fixed)
    )
    # A tab ends the name, which may hold spaces.
    label = os.fsencode(name) + b"\t" * (" " in name)
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
        for line in difflib.diff_bytes(difflib.unified_diff, before, after, label, label)
    )
