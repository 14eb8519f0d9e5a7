"""Whether the code that a kernel's worker loads is the checkout's, and not an installed copy."""

import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from opcheck.cli.gate.checkout import own_packages
from opcheck.cli.gate.patterns import is_compiled
from opcheck.cli.gate.review import Review, some
from opcheck.cli.gate.selection.affected import AffectedKernel
from opcheck.cli.gate.selection.imports import Needs
from opcheck.cli.gate.settings import Kernel
from opcheck.conformance.backends import BACKENDS
from opcheck.conformance.engine import Origins, Request, Side, origins
from opcheck.conformance.workers import is_projects_own

_NATIVE = "opcheck.kernels_native"
_CLOCK_SLACK = 0.05  # A file's time comes from a coarser clock than the build's.
_REMEDY = (
    "Install the checkout in editable mode, put its build on PYTHONPATH, or have `build` install it"
)


class WrongCopy(Exception):
    """What would be judged is not what the change holds."""


@dataclass
class LoadedCode:
    lines: list[str] = field(default_factory=list)
    """What was loaded, for the report."""
    changed: dict[str, Path] = field(default_factory=dict)
    """The modules that the change alters, with the file that each was loaded from."""
    stamps: dict[Path, tuple[int, ...]] = field(default_factory=dict)
    """When each of their files was written."""


def loaded_code(
    review: Review, due: AffectedKernel, request: Request, build_start: float
) -> LoadedCode:
    """Raises `WrongCopy`."""
    kernel, code = due.kernel, LoadedCode()
    needs = review.needs_of(kernel)
    package = _NATIVE if kernel.backend == "native" else BACKENDS[kernel.backend].framework
    names = [*needs.modules, *[package] * kernel.is_frameworks_own]
    side = Side(request.specs[0].name, kernel.backend, request.impl)
    found = origins(side, names) if names else Origins({}, {})
    if kernel.impl_file:
        code.lines.append(f"Loaded {kernel.impl_file}")
    code.lines += _modules(review, needs, kernel, found.files)
    code.changed = {
        name: file
        for name, file in found.files.items()
        if name in needs.modules and not needs.modules[name].isdisjoint(review.change.files)
    }
    written = list(code.changed.values())
    if kernel.is_frameworks_own and package in found.files:
        libraries = list(found.files[package].parent.rglob("*.so"))
        line = _framework(review, due, package, found, libraries, build_start)
        code.lines.append(line)
        code.changed[package] = found.files[package]
        written += [found.files[package], *libraries]
    code.stamps = stamps(written)
    specs = review.needs_of_rules(kernel)
    files = {name: getattr(sys.modules.get(name), "__file__", None) for name in specs.modules}
    _modules(review, specs, kernel, {name: Path(at) for name, at in files.items() if at})
    return code


def stamps(files: Iterable[Path]) -> dict[Path, tuple[int, ...]]:
    return {file: _stamp(file.stat()) if file.exists() else () for file in files}


def _stamp(stat: os.stat_result) -> tuple[int, ...]:
    """A copy may keep a file's mtime, and a further hard link to it changes its ctime."""
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns * (stat.st_nlink == 1)


def _modules(review: Review, needs: Needs, kernel: Kernel, files: dict[str, Path]) -> list[str]:
    root, packages = review.change.root, own_packages(review, needs, kernel)
    own, copies = [], dict[str, dict[str, Path]]()
    for name, file in files.items():
        if name not in needs.modules or file.suffix != ".py":
            continue
        if here := [p for p in needs.modules[name] if (root / p).resolve() == file.resolve()]:
            own += here[:1]
        else:
            copies.setdefault(name.partition(".")[0], {})[name] = file
    lines = [f"Loaded {some(sorted(own), 6)}"] if own else []
    for top, modules in copies.items():
        alike = {name for name, file in modules.items() if _read(file) in _texts(root, needs, name)}
        if top not in packages and not _is_copy(review, needs, modules):
            continue
        where = modules[min(modules)]
        where = where.parent if where.name == "__init__.py" else where
        if stale := sorted(min(needs.modules[name]) for name in modules.keys() - alike):
            raise WrongCopy(
                f"{top} is loaded from {where}, which differs from the checkout in {some(stale)}. "
                f"{_REMEDY}"
            )
        lines.append(f"Loaded {top} from {where}, with the same Python files as the checkout")
    return lines


def _texts(root: Path, needs: Needs, module: str) -> list[bytes | None]:
    return [_read(root / path) for path in needs.modules[module]]


def _is_copy(review: Review, needs: Needs, modules: dict[str, Path]) -> bool:
    """Whether one of the loaded files is, to the byte, that of the head or of the base."""
    for name, file in modules.items():
        old = [review.change.read_base(p) for p in needs.modules[name] if p in review.change.files]
        if (text := _read(file)) and text in [*_texts(review.change.root, needs, name), *old]:
            return True
    return False


def _framework(
    review: Review,
    due: AffectedKernel,
    package: str,
    found: Origins,
    libraries: list[Path],
    build_start: float,
) -> str:
    """A backend's own operator: the entry says that the checkout's files make it."""
    root, folder = review.change.root, found.files[package].parent
    commit = found.commits.get(package, "")
    shown = folder.relative_to(root) if folder.is_relative_to(root) else folder
    line = f"Loaded {package} from {shown}" + (f", built from {commit[:12]}" if commit else "")
    name = package.rpartition(".")[2]
    twins = dict(_twins(due.code, name, folder))
    if stale := [path for path, twin in twins.items() if _read(twin) != _read(root / path)]:
        raise WrongCopy(
            f"{package} is loaded from {shown}, which differs from the checkout in {some(stale)}. "
            f"{_REMEDY}"
        )
    compiled = [path for path in due.code if is_compiled(path) or path.endswith("ops.yaml")]
    compiled += [path for path in due.code if path.endswith("backward.yaml")]
    is_its_checkout = any((root / top / name).is_dir() for top in ("", "python", "src"))
    if not compiled and (twins or not is_its_checkout):
        return line
    written = [file.stat().st_ctime for file in libraries]
    is_fresh = bool(due.kernel.build) and max(written, default=0) > build_start - _CLOCK_SLACK
    if not (is_projects_own(folder, root) or is_fresh or commit == review.change.head):
        raise WrongCopy(
            f"{package} is loaded from {shown}, and nothing shows that it was built from this "
            f"checkout. {_REMEDY}"
        )
    sources = [path for path in compiled if (root / path).exists()]
    newer = [path for path in sources if (root / path).stat().st_mtime > max(written, default=0)]
    if newer and written and package != _NATIVE:  # The report names its libraries one by one.
        raise WrongCopy(
            f"every library of {package} in {shown} is older than {some(newer)}. "
            "Set `build` to the command that makes them"
        )
    return line


def _twins(paths: Iterable[str], name: str, folder: Path) -> Iterator[tuple[str, Path]]:
    """The package's Python files among the paths, each with its place in the loaded package."""
    for path in paths:
        before, found, inner = f"/{path}".partition(f"/{name}/")
        # Paddle keeps its C++, with the scripts that generate more, in a folder of the same name.
        is_package = before != "" or name != "paddle"
        if found and is_package and path.endswith(".py") and before in ("", "/python", "/src"):
            yield path, folder / inner


def _read(file: Path) -> bytes | None:
    try:
        return file.read_bytes()
    except OSError:
        return None
