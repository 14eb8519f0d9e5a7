"""Paddle's preset: which functions a change has run, their steps, and what stays unchecked."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from opcheck.cli.gate.comparison.base_copy import BaseCopy
from opcheck.cli.gate.kernels.cells import gaps
from opcheck.cli.gate.kernels.judging import Judged, RunOptions
from opcheck.cli.gate.kernels.loaded import WrongCopy
from opcheck.cli.gate.presets.paddle.audit import Audit
from opcheck.cli.gate.presets.paddle.running.judge import Judge, NoSpec, Verdict
from opcheck.cli.gate.presets.paddle.running.packages import Packages
from opcheck.cli.gate.presets.paddle.selection import Changed, Selection
from opcheck.cli.gate.presets.paddle.sources.declarations import is_gradient
from opcheck.cli.gate.presets.paddle.sources.python_api import operator_name
from opcheck.cli.gate.presets.paddle.sources.tree import Tree
from opcheck.cli.gate.review import Found, Review, some
from opcheck.cli.gate.selection.affected import AffectedKernel, baseline_differs, respecified
from opcheck.cli.gate.settings import Kernel
from opcheck.cli.output import InputError
from opcheck.conformance.backends import paddle_functions
from opcheck.conformance.model import UsageError
from opcheck.conformance.operators import is_built_in
from opcheck.conformance.registry import lacks_reference
from opcheck.conformance.workers import Watch
from opcheck.reports import views
from opcheck.reports.blocks import plural
from opcheck.reports.gate_result import Step, StepStatus

_TITLE = "Paddle's operators"
_DEVICES = {"CPU": "cpu", "GPU": "cuda", "ALL_BACKEND": None}


class PaddlePreset:
    def __init__(self, review: Review, entry: Kernel, found: Found) -> None:
        self._review, self._entry, self._found = review, entry, found
        self._tree = Tree(review)
        self._changed: dict[str, Changed] = {}
        self._unplaced: list[str] = []
        self._due: list[AffectedKernel] = []
        self._packages: Packages | None = None
        self._is_stopped = False
        """Whether a step has said why nothing can be judged."""
        self._labels: dict[str, list[str]] = defaultdict(list)
        """For each entry's `op`, what changed that it is run for."""
        self._new: set[str] = set()
        """The entries whose function the base lacks."""
        self._seen: dict[str, frozenset[str]] = {}
        self._cells: dict[str, set[tuple[str, str]]] = {}
        self._why_not: dict[str, str] = {}

    def affected(self, due: Sequence[AffectedKernel]) -> list[AffectedKernel]:
        step = Step(kind="preset", title=_TITLE, status="skip", summary="none changed")
        audit = Audit(self._tree)
        try:
            if not any(p.startswith(("paddle/phi/", "python/paddle/")) for p in self._tree.present):
                raise InputError(
                    "there is no paddle/phi and no python/paddle beside the settings. "
                    "Put them at the top of the Paddle checkout"
                )
            selection = Selection(self._tree, audit)
            self._due = list(self._entries(selection))
            self._audit_new_operators(selection, audit)
            removed = selection.removed
        except (InputError, UsageError) as error:
            self._found.steps.append(replace(step, status="error", summary=str(error)))
            return list(due)
        self._changed, self._unplaced = dict(sorted(selection.changed.items())), selection.unplaced
        self._found.findings += audit.findings
        self._found.loosenings += audit.loosenings
        self._found.loosenings += [f"This change removes {some(removed, 6)}."] * bool(removed)
        if selection.is_touched:
            summary = f"the change reaches {some(list(self._changed), 8) or 'no operator'}"
            lines = (*self._samples(), *audit.remarks)
            step = replace(step, status="pass", summary=summary, lines=lines)
        self._found.steps.append(step)
        titles = {item.kernel.title for item in self._due}
        kept = [item for item in due if item.kernel.title not in titles]
        return [*kept, *(_joined(item, due) for item in self._due)]

    def _samples(self) -> Iterator[str]:
        for label, changed in self._changed.items():
            if 0 < len(changed.through) < changed.users:
                users = f"{plural(changed.users, 'function')} that use {label}"
                yield f"Of the {users}, these are run: {', '.join(changed.through)}."

    def _entries(self, selection: Selection) -> Iterator[AffectedKernel]:
        review, python = self._review, selection.python
        rules = review.head.specs != review.base.specs or any(review.accepted)
        if not (selection.changed or rules or review.needs_of_specs.among(review.change.files)):
            return
        offered = dict(selection.catalogue)
        for name, spec in review.specs.items():
            if name not in offered and not is_built_in(spec) and (own := python.named(name)):
                offered[name] = [python.first_name(own)]
        offered = {op: names for op, names in offered.items() if op in review.specs}
        offered = {op: x for op, x in offered.items() if not lacks_reference(review.specs[op])}
        for label, changed in sorted(selection.changed.items()):
            for function in changed.through:
                ops = [op for op, names in offered.items() if function in names]
                # A function that a helper leads to is a sample, and its own base holds it well.
                ops = ops if label == function or changed.entries else []
                # A spec knows the mathematics, but not Paddle's own parameters and aliases.
                for op in [function, *ops]:
                    self._labels[op].append(label)
                    is_new = function in python.public and function not in python.public_at_base
                    if is_new or operator_name(function) in selection.new:
                        self._new.add(op)
        new_specs = respecified(review, set(offered))
        for op in dict.fromkeys([*self._labels, *offered]):
            labels = self._labels.get(op, [])
            files = sorted({path for label in labels for path in selection.changed[label].files})
            kernel, before = self._entry_of(op, offered.get(op, [op])[0], files)
            reasons = {
                f"{some(labels)} changed, in {some(files)}": labels,
                "its spec changed": op in new_specs,
                "its entries in the baseline changed": baseline_differs(review, kernel),
            }
            if whys := [why for why in reasons if reasons[why]]:
                before = None if op in self._new else before
                rooted = list(map(self._tree.rooted, files))
                yield AffectedKernel(kernel, before, rooted, whys, respecified=op in new_specs)

    def _entry_of(self, op: str, function: str, files: list[str]) -> tuple[Kernel, Kernel | None]:
        """At the head and at the base. An entry of its own in the settings wins."""
        review = self._review
        for before, kernel in review.pairs:
            if kernel and (kernel.op, kernel.backend, kernel.impl) == (op, "paddle", None):
                return kernel, before

        def made(preset: Kernel) -> Kernel:
            listed, impl = dict(preset.listed), None
            if op in review.specs:
                dtypes = review.specs[op].dtypes
                if kept := tuple(name for name in listed.pop("dtypes", ()) if name in dtypes):
                    listed["dtypes"] = kept
                impl = None if op in paddle_functions() else function.replace(".", ":", 1)
            paths = tuple(map(self._tree.rooted, files))
            return replace(preset, op=op, impl=impl, paths=paths, listed=listed, is_mapped=True)

        kernel, base = made(self._entry), review.base.preset or self._entry
        if kernel.is_api:  # It has no workload to time, and no rules of the base's.
            return (kernel := replace(kernel, speed=False)), kernel
        return kernel, made(base)

    def _audit_new_operators(self, selection: Selection, audit: Audit) -> None:
        for name, (path, line) in sorted(selection.new.items()):
            audit.new_operator(name, path, line, has_spec=name in self._review.specs)
            for one in selection.yaml.changed:
                if one.is_forward and (one.path, one.line) == (path, line):
                    audit.backward(one, selection.yaml.head)

    def judge(
        self,
        due: AffectedKernel,
        copy: BaseCopy,
        build_start: float,
        options: RunOptions,
        precision_answer: bool | None,
    ) -> Judged | None:
        kernel, found = due.kernel, self._found
        if (packages := self._ready(copy, build_start)) is None:
            return None
        changes = [self._changed[label] for label in self._labels.get(kernel.op, ())]
        functions = frozenset(name for one in changes for name in one.code | one.entries)
        watch = Watch(functions, copy.scratch / f"{kernel.op}.seen")
        base = packages.base(needs_binaries=any(one.entries for one in changes))
        judge = Judge(self._review, packages, base, options, kernel, watch, kernel.op in self._new)
        because = f"Checked because {'; '.join(due.reasons)}."
        step = Step(kind="kernel", title=kernel.title, status="fail", summary="", lines=(because,))
        try:
            verdict = judge.as_api(bool(precision_answer)) if kernel.is_api else judge.by_its_spec()
        except NoSpec as problem:
            self._why_not[kernel.op] = str(problem)
            return None
        except UsageError as error:
            self._is_stopped = True
            found.steps.append(replace(step, summary=str(error)))
            return None
        found.loosenings += verdict.loosenings
        if verdict.status == "skip":
            self._why_not[kernel.op] = verdict.remark
            return None
        results = [r for report in verdict.reports for r in report.results if r.measured]
        self._seen[kernel.op] = watch.seen()
        self._cells[kernel.op] = {(result.device, result.check) for result in results}
        found.steps.append(_concluded(step, verdict, kernel))
        found.reports += verdict.reports
        return verdict.judged

    def _ready(self, copy: BaseCopy, build_start: float) -> Packages | None:
        if self._packages is None and not self._is_stopped:
            files = sorted({path for item in self._due for path in item.changed})
            entry = replace(self._entry, is_mapped=True)
            due = AffectedKernel(entry, self._review.base.preset or entry, files, [])
            try:
                self._packages = Packages(self._tree, copy, due, build_start)
            except (WrongCopy, UsageError) as error:
                self._is_stopped = True
                status: StepStatus = "error" if isinstance(error, WrongCopy) else "fail"
                self._found.steps.append(
                    Step(kind="kernel", title="Paddle", status=status, summary=str(error))
                )
        return self._packages

    def conclude(self) -> None:
        found, packages = self._found, self._packages
        for why in packages.why_no_base[:1] if packages else ():
            found.notices.append(
                f"The base could not be run: {why}. Without it, only the baseline that opcheck "
                "has for Paddle's release tells old faults from new ones."
            )
        if packages and packages.strangers:
            found.notices.append(
                f"The loaded Paddle differs from the checkout in {some(packages.strangers)}, "
                "which this change leaves alone."
            )
        unknown = [label for label, changed in self._changed.items() if not changed.through]
        has_failed = self._is_stopped or any(s.kind == "build" and s.failed for s in found.steps)
        for label, changed in self._changed.items():
            if changed.through and (gap := self._gap(label, changed)):
                found.unchecked.append(label)
                found.notices += [gap] * (not has_failed)
        found.unchecked += [*unknown, *self._unplaced]
        if unknown:
            found.notices.append(
                f"Nothing checks {some(unknown, 20)}, which changed: no operator's function was "
                "run that leads there."
            )
        if self._unplaced:
            found.notices.append(
                f"No operator was found for the change to {some(self._unplaced, 10)}, so nothing "
                "checks it."
            )

    def _gap(self, label: str, changed: Changed) -> str | None:
        """What of it no case has run."""
        due = [op for op, labels in self._labels.items() if label in labels]
        ops = [op for op in due if op in self._seen]
        cells = {cell for op in ops for cell in self._cells[op]}
        # An operator with an entry of its own is not watched.
        listed = {
            (result.device, result.check)
            for report in self._found.reports
            for result in report.results
            if result.measured and result.op in due and result.op not in ops
        }
        if not (cells or listed):
            whys = list(dict.fromkeys(self._why_not[op] for op in due if op in self._why_not))
            return f"Nothing checks {label}, which changed{f': {whys[0]}' if whys else ''}"
        seen = {name for op in ops for name in self._seen[op]}
        idle = sorted(
            name.replace(":", ".").replace(".<locals>", "") for name in changed.code - seen
        )
        if changed.entries and not (changed.entries & seen or listed):
            idle.append(f"operator {label}")
        idle += [
            f"{device} kernel {kernel}"
            for kernel, device in sorted(changed.kernels)
            if not _has_run(kernel, device, cells | listed)
        ]
        return f"Nothing here ran the changed {some(idle, 6)}." if idle else None


def _concluded(step: Step, verdict: Verdict, kernel: Kernel) -> Step:
    report = verdict.reports[-1]
    has_stopped = kernel.fail_fast and bool(report.failures)
    # Which dtypes a function with no spec takes is not known beforehand.
    missing = [] if has_stopped or kernel.is_api else gaps(kernel.listed, report.results)
    counts = views.counts_line(views.without_unavailable(report))
    parts = [counts, verdict.remark, "listed cells did not run" * bool(missing)]
    return replace(
        step,
        status="fail" if missing else verdict.status,
        summary="; ".join(filter(None, parts)),
        lines=(*missing, *verdict.judged.code.lines, *verdict.lines, *step.lines),
    )


def _has_run(kernel: str, device: str, cells: set[tuple[str, str]]) -> bool:
    """No backend runs on an XPU, or through oneDNN."""
    check = "grad" if is_gradient(kernel) else "forward"
    if "_double_grad" in kernel or "_triple_grad" in kernel:
        check = "grad2" if "_double_grad" in kernel else "third derivatives"
    wanted = _DEVICES.get(device, device)
    return any(check == done and wanted in (None, on) for on, done in cells)


def _joined(item: AffectedKernel, due: Sequence[AffectedKernel]) -> AffectedKernel:
    """With what its own entry was due for."""
    for other in due:
        if other.kernel.title == item.kernel.title:
            return replace(
                other,
                changed=sorted({*other.changed, *item.changed}),
                reasons=list(dict.fromkeys([*other.reasons, *item.reasons])),
            )
    return item
