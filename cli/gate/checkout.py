"""Has the checkout's modules imported, where a copy of them is installed too."""

import contextlib
import importlib.util
import posixpath
import sys
from collections.abc import Iterator
from pathlib import Path

from opcheck.cli.gate.patterns import matching
from opcheck.cli.gate.review import Review
from opcheck.cli.gate.selection.imports import Needs
from opcheck.cli.gate.settings import Kernel

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "opcheck.toml")
_SOURCE_FOLDERS = ("src", "python", "lib")
_MODULE_SUFFIXES = (".py", ".so", ".pyd")


def own_packages(review: Review, needs: Needs, kernel: Kernel | None = None) -> dict[str, Path]:
    """The top-level names that clearly are the project's, with the folder that each lies in.

    `benchmarks/torch.py` is no copy of torch, so a file of the right name is not enough.
    """
    root, found = review.change.root, {}
    entries = [*review.head.specs, *(kernel.files if kernel else ())]
    for module, files in sorted(needs.modules.items()):
        top = module.partition(".")[0]
        for file in sorted(files):
            depth = module.count(".") + 1 + file.endswith("/__init__.py")
            folder = root / "/".join(file.split("/")[:-depth])
            if top in found or top == "opcheck" or (folder / "__init__.py").exists():
                continue
            is_listed = bool(kernel and matching(kernel.paths, [file]))
            holds_entry = any((root / entry).is_relative_to(folder / top) for entry in entries)
            if is_listed or holds_entry or _is_import_root(folder, root):
                found[top] = folder
    return found


def _is_import_root(folder: Path, root: Path) -> bool:
    projects = [folder, folder.parent] if folder.name in _SOURCE_FOLDERS else [folder]
    return any(p == root or any((p / name).exists() for name in _PROJECT_FILES) for p in projects)


@contextlib.contextmanager
def checkout_of(review: Review, kernel: Kernel) -> Iterator[None]:
    """`checkout_first`, for a kernel and its formula."""
    with (
        checkout_first(review, review.needs_of(kernel), kernel),
        checkout_first(review, review.needs_of_formula(kernel), kernel),
    ):
        yield


@contextlib.contextmanager
def checkout_first(review: Review, needs: Needs, kernel: Kernel | None = None) -> Iterator[None]:
    """Workers inherit the path. What a `build` installs stays first, and is compared instead."""
    path = list(sys.path)
    entries = [*review.head.specs, *(kernel.files if kernel else ())]
    entered = {review.change.root / posixpath.dirname(entry) for entry in entries} | {Path.cwd()}
    added = []
    for top, folder in own_packages(review, needs, kernel).items():
        copy = _installed(top)
        if copy is None and folder not in entered and str(folder) not in sys.path:
            sys.path.append(str(folder))
        elif copy and not (kernel and kernel.build) and _can_stand_in(review, folder, copy):
            sys.path.insert(0, str(folder))
        else:
            continue
        added.append(str(folder))
    try:
        yield
    finally:
        for entry in added if sys.path != path else ():
            sys.path.remove(entry)


def _installed(top: str) -> Path | None:
    """The file or folder that the name would be imported from."""
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None
    place = next(iter(spec.submodule_search_locations or ()), spec.origin) if spec else None
    return Path(place) if place else None


def _can_stand_in(review: Review, folder: Path, copy: Path) -> bool:
    """Not if the copy has modules that only its build makes, or is the checkout itself."""
    if copy.parent.resolve() == folder:
        return False
    for file in copy.rglob("*") if copy.is_dir() else [copy]:
        ours = folder / file.relative_to(copy.parent)
        is_deleted = ours.relative_to(review.change.root).as_posix() in review.change.files
        if file.suffix in _MODULE_SUFFIXES and not (ours.exists() or is_deleted):
            return False
    return True
