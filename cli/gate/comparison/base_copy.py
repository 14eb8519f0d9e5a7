"""A copy of the merge base, built beside the head, so that a kernel's two sides can be run."""

import contextlib
import hashlib
import sys
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from opcheck.cli.gate.git import SUBMODULE_REMEDY
from opcheck.cli.gate.kernels.build import BuildFailure, build, pip_into
from opcheck.cli.gate.kernels.judging import Judged, with_impl
from opcheck.cli.gate.kernels.loaded import stamps
from opcheck.cli.gate.patterns import is_compiled
from opcheck.cli.gate.review import Review, some
from opcheck.cli.gate.selection.affected import AffectedKernel
from opcheck.cli.gate.selection.submodules import may_lie_in
from opcheck.cli.gate.settings import Kernel
from opcheck.conformance.engine import Progress, Side, origins
from opcheck.conformance.model import UsageError
from opcheck.conformance.workers import BaseTree, Impl, Imports, stop_all
from opcheck.reports.gate_result import StepStatus

_INSIDE = "Have `build` write inside the folder that it runs in"


class Incomparable(Exception):
    """Why a kernel's two sides cannot be set beside each other."""

    def __init__(self, status: StepStatus, why: str, log: str = "") -> None:
        super().__init__(why)
        self.status, self.log = status, log


class BaseCopy(contextlib.ExitStack):
    """The copy is made when a step first needs it."""

    def __init__(self, review: Review, progress: Progress) -> None:
        super().__init__()
        self.review, self._progress = review, progress
        self._last_build: tuple[str, BuildFailure | None] | None = None
        self.overwrote: dict[str, list[str]] = {}
        """For each command that writes outside the copy, the head's files that it replaced."""

    @cached_property
    def scratch(self) -> Path:
        """A folder that lasts as long as the copy."""
        folder = tempfile.TemporaryDirectory(prefix="opcheck-base-", ignore_cleanup_errors=True)
        return Path(self.enter_context(folder)).resolve()

    @cached_property
    def tree(self) -> BaseTree:
        folder, change = self.scratch, self.review.change
        tree = BaseTree(change.root, folder / "tree", folder / "site")
        change.export_base(tree.root)
        return tree

    @property
    def folder(self) -> Path:
        """That of the base's settings."""
        return self.tree.root / self.review.base.folder

    def build(self, command: str, timeout: float) -> BuildFailure | None:
        if self._last_build is None or self._last_build[0] != command:
            self._progress("building the base", 0, 0)
            failure = build(command, self.folder, timeout, pip_into(self.tree.site))
            self._last_build = command, failure
        return self._last_build[1]


@dataclass
class Pair:
    """One kernel at the base and at the head."""

    copy: BaseCopy
    due: AffectedKernel
    judged: Judged | None

    @property
    def conforms(self) -> bool:
        return self.judged is not None and self.judged.conforms

    @property
    def is_same_code(self) -> bool:
        old, new = self.due.before, self.due.kernel
        return (
            old is not None and not self.due.code and (old.build, old.impl) == (new.build, new.impl)
        )

    def sides(self) -> tuple[Side, Side]:
        """The base, built, and the head. Raises `Incomparable`."""
        if isinstance(self._sides, Incomparable):
            raise self._sides
        return self._sides

    @cached_property
    def _sides(self) -> tuple[Side, Side] | Incomparable:
        before, judged, review = self.due.before, self.judged, self.copy.review
        assert before is not None
        assert judged is not None
        if isinstance(judged.sides, tuple):
            return judged.sides
        if lacking := [path for path in review.change.shallow if may_lie_in(review, before, path)]:
            problem = f"the submodule {some(lacking)} lacks the base's commit"
            return Incomparable("error", f"{problem}. {SUBMODULE_REMEDY}")
        if problem_ := self._build(before, judged):
            return problem_
        op, kernel = judged.request.specs[0].name, self.due.kernel
        head = Side(op, kernel.backend, judged.request.impl)
        try:
            with contextlib.chdir(self.copy.folder):
                impl = Impl.of(before.impl) if before.impl else None
            impl = with_impl(judged.request, impl).impl
            imports = Imports(self.copy.folder, tuple(sys.path), self.copy.tree)
            base = Side(op, before.backend, impl, imports)
            changed = judged.code.changed
            found = origins(base, list(changed)).files if changed else {}
        except UsageError as error:
            return Incomparable("skip", f"the base does not load: {error}")
        if shared := [name for name, file in found.items() if file == changed[name]]:
            return Incomparable("error", f"the base loads the head's {some(shared)}. {_INSIDE}")
        return base, head

    def _build(self, before: Kernel, judged: Judged) -> Incomparable | None:
        command, kernel, failure = before.build, self.due.kernel, None
        if command is None:
            return None
        if command not in self.copy.overwrote:
            failure = self.copy.build(command, kernel.build_timeout)
            binaries, written = judged.binaries, judged.code.stamps
            replaced = [path for path in binaries if _digest(path) != binaries[path]]
            replaced += [str(file) for file, now in stamps(written).items() if now != written[file]]
            if replaced:
                self.copy.overwrote[command] = list(dict.fromkeys(replaced))
                if kernel.build:  # The next kernel must not be judged by the base's.
                    build(
                        kernel.build,
                        Path.cwd(),
                        kernel.build_timeout,
                        self.copy.review.build_environ,
                    )
                    stop_all()
        if replaced := self.copy.overwrote.get(command, []):
            return Incomparable("error", f"the base's build overwrote {some(replaced)}. {_INSIDE}")
        if failure:
            return Incomparable("skip", f"the base's build failed: {failure.how}", failure.log)
        return None

    def require_own_binaries(self, of_base: Collection[str]) -> None:
        binaries = list(self.judged.binaries) if self.judged else []
        if any(map(is_compiled, self.due.code)) and binaries and set(binaries) <= set(of_base):
            raise Incomparable("error", f"the base loads the head's {some(binaries)}. {_INSIDE}")


def _digest(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None
