"""The gate's step for speed: the base is built beside the head, and the two are raced."""

import contextlib
import hashlib
import tempfile
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from opcheck.cli.gate.build import BuildFailure, build
from opcheck.cli.gate.patterns import is_compiled
from opcheck.cli.gate.race import Stopped, race, warm_up
from opcheck.cli.gate.review import Found, Review, count, some
from opcheck.cli.gate.selection import Due
from opcheck.cli.gate.settings import Kernel
from opcheck.cli.gate.stopwatch import BaseTree, Side
from opcheck.cli.gate.workloads import trials
from opcheck.conformance.errors import UsageError
from opcheck.conformance.implementation import Impl
from opcheck.conformance.results import Report
from opcheck.conformance.runner import Progress
from opcheck.reports.gate import SpeedRatio, Step, StepStatus

_INSIDE = "Have `build` write inside the folder that it runs in, or set `speed = false`"


class _Untimed(Exception):
    def __init__(self, status: StepStatus, why: str, log: str = "") -> None:
        super().__init__(why)
        self.status, self.log = status, log


class SpeedCheck(contextlib.ExitStack):
    """Holds the copy of the base, which is made when a kernel first needs it."""

    def __init__(self, review: Review, found: Found, progress: Progress) -> None:
        super().__init__()
        self._review, self._found, self._progress = review, found, progress
        self._last_build: tuple[str, BuildFailure | None] | None = None

    def check(self, due: Due, report: Report | None) -> None:
        """`report` is the kernel's conformance, if it passed."""
        kernel, before, slow_down = due.kernel, due.before, self._review.head.slow_down
        if slow_down is None or not kernel.speed:
            return
        step = Step(kind="speed", title=f"speed of {kernel.title}", status="skip", summary="")
        if report is None:
            step = replace(step, summary="not timed until it conforms")
        elif before is None:
            step = replace(step, summary="its entry is new, so there is no base to race")
        elif not due.changed and (before.build, before.impl) == (kernel.build, kernel.impl):
            step = replace(step, summary="its code is unchanged")
        else:
            try:
                speeds, left_out = self._measure(due, before, report, 1 + slow_down / 100)
            except _Untimed as untimed:
                step = replace(step, status=untimed.status, summary=str(untimed), log=untimed.log)
                if untimed.status == "skip":
                    self._found.notices.append(f"The {step.title} is unchecked: {untimed}")
            else:
                self._found.speeds += speeds
                step = _judged(step, speeds, left_out)
        self._found.steps.append(step)

    def _measure(
        self, due: Due, before: Kernel, report: Report, limit: float
    ) -> tuple[list[SpeedRatio], dict[str, Stopped]]:
        """The ratios, and the workloads that the base cannot do.

        A base that is broken is skipped, since the change that mends it must be able to pass.
        """
        kernel, binaries = due.kernel, report.subjects[0].binaries
        inputs = trials(self._review.specs[kernel.op], report)
        if not inputs:
            raise _Untimed("skip", "only forward calls on the CPU are timed, and none passed")
        failure = self._build_base(before.build) if before.build else None
        if replaced := [path for path in binaries if _digest(path) != binaries[path]]:
            if kernel.build:
                build(kernel.build, Path.cwd())  # The next kernel must not be judged by the base's.
            raise _Untimed("error", f"the base's build overwrote {some(replaced)}. {_INSIDE}")
        if failure:
            raise _Untimed("skip", f"the base's build failed: {failure.how}", failure.log)
        head = _side(kernel, Path.cwd(), None)
        try:
            base = _side(before, self._tree.root / self._review.base.folder, self._tree)
            cases, left_out, loaded = warm_up(base, head, inputs)
            if any(map(is_compiled, due.changed)) and binaries and binaries.keys() <= loaded:
                raise _Untimed("error", f"the base loads the head's {some([*binaries])}. {_INSIDE}")
            return race(kernel.title, base, head, cases, limit, self._progress), left_out
        except UsageError as error:
            raise _Untimed("skip", f"the base does not load: {error}") from None
        except Stopped as stopped:
            if stopped.is_base:
                raise _Untimed("skip", f"the base does not run: {stopped}") from None
            raise _Untimed("fail", f"it does not run on the timing input: {stopped}") from None

    @cached_property
    def _tree(self) -> BaseTree:
        scratch = tempfile.TemporaryDirectory(prefix="opcheck-base-", ignore_cleanup_errors=True)
        folder, change = Path(self.enter_context(scratch)).resolve(), self._review.change
        tree = BaseTree(change.root, folder / "tree", folder / "site")
        change.export_base(tree.root)
        return tree

    def _build_base(self, command: str) -> BuildFailure | None:
        if self._last_build is None or self._last_build[0] != command:
            self._progress("building the base", 0, 0)
            # A plain `pip install .` would put the base in the place of the head.
            environ = {"PIP_TARGET": str(self._tree.site), "PIP_UPGRADE": "1"}
            folder = self._tree.root / self._review.base.folder
            self._last_build = command, build(command, folder, environ)
        return self._last_build[1]


def _judged(step: Step, speeds: list[SpeedRatio], left_out: dict[str, Stopped]) -> Step:
    lines = [f"Left out {label}, on which the base stops: {why}" for label, why in left_out.items()]
    if unclear := sum(speed.status == "unclear" for speed in speeds):
        lines.append(f"On {count(unclear, 'workload')} the limit lies inside the interval.")
    slower = [speed for speed in speeds if speed.status == "slower"]
    worst = max(slower or speeds, key=lambda speed: speed.ratio)
    among = f"the worst of {count(len(speeds), 'workload')}"
    summary = f"{worst.ratio:.2f} times the base's time on {among} (limit {worst.limit:g})"
    if not slower and worst.ratio > worst.limit:
        summary += ", but noise could explain it"
    return replace(step, status="fail" if slower else "pass", summary=summary, lines=tuple(lines))


def _side(kernel: Kernel, folder: Path, base: BaseTree | None) -> Side:
    with contextlib.chdir(folder):
        impl = Impl.of(kernel.impl) if kernel.impl else None
    return Side(kernel.op, kernel.backend, impl, folder, base)


def _digest(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None
