"""Submodules whose files cannot be read, and whether something that is checked may lie in one."""

import importlib.util
import posixpath
from collections.abc import Iterable
from fnmatch import fnmatchcase

from opcheck.cli.gate.git import SUBMODULE_REMEDY
from opcheck.cli.gate.review import Found, Review, some
from opcheck.cli.gate.settings import Kernel
from opcheck.reports.gate_result import Step


def check_submodules(review: Review, found: Found) -> None:
    head = review.head
    for folder in review.change.absent:
        inside = [kernel.title for kernel in head.kernels if may_lie_in(review, kernel, folder)]
        inside += ["a design document"] * _reaches([*head.rfcs, *head.designs], folder)
        problem = "it changed, and its new commit is not checked out"
        if inside:
            summary = f"{problem}, but {some(inside)} may need it. {SUBMODULE_REMEDY}"
            step = Step(
                kind="submodule", title=f"submodule {folder}", status="error", summary=summary
            )
            found.steps.append(step)
        else:
            found.notices.append(f"The submodule {folder} is unchecked: {problem}.")


def may_lie_in(review: Review, kernel: Kernel, folder: str) -> bool:
    """Whether the kernel or its spec may have a file in a folder whose content is unknown."""
    name, named = posixpath.basename(folder), [*kernel.sources, *kernel.files, *review.head.specs]
    if _reaches(named, folder) or name in (kernel.build or ""):
        return True
    for needs in (review.needs_of(kernel), review.needs_of_rules(kernel)):
        if needs.computes_names or name in needs.words or _reaches(needs.files, folder):
            return True
        for missing in needs.outside:
            parts = missing.lstrip("<").lower().replace("/", ".").split(".")
            if missing[0] == '"' or name.lower().replace("-", "_") in parts:
                return True
            if missing[0] != "<" and not _is_installed(missing.partition(".")[0]):
                return True
    return False


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except (ImportError, ValueError):
        return False


def _reaches(patterns: Iterable[str], folder: str) -> bool:
    """Whether a pattern may match something in the folder."""

    def reaches(pattern: str) -> bool:
        for wanted, name in zip(pattern.split("/"), folder.split("/"), strict=False):
            if "**" in wanted or wanted == ".":
                return True
            if wanted != name and not fnmatchcase(name, wanted):
                return False
        return True

    return any(map(reaches, patterns))
