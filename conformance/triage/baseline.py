"""Baselines: the failures that a project has accepted, in a TOML file that people review."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opcheck.conformance.files import BadInput, read_file
from opcheck.conformance.model import (
    LEVELS,
    RECORDING,
    Fault,
    Problem,
    Report,
    Result,
    Subject,
    UsageError,
)
from opcheck.conformance.triage import baseline_file, reach
from opcheck.conformance.triage.baseline_file import Entry

SHIPPED = Path(__file__).parents[2] / "baselines"
"""The folder of the frameworks' own baselines, one for each backend."""


@dataclass(frozen=True)
class Baseline:
    path: Path
    text: str
    entries: tuple[Entry, ...]

    @classmethod
    def read(cls, path: Path, *, may_be_new: bool = False) -> "Baseline":
        try:
            return cls.parse(read_file(path, "a baseline"), path)
        except BadInput as error:
            raise UsageError(f"{path} is {error}") from None
        except FileNotFoundError:
            if may_be_new:
                return cls(path, baseline_file.HEADER, ())
            remedy = "--update-baseline --reason TEXT writes one"
            raise UsageError(f"there is no baseline {path}; {remedy}") from None
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None

    @classmethod
    def shipped(cls, backend: str) -> "Baseline":
        return cls.read(SHIPPED / f"{backend}.toml")

    @classmethod
    def parse(cls, data: bytes, path: Path) -> "Baseline":
        return cls(path, *baseline_file.parse(data, path))

    def _key(self, subject: Subject) -> tuple[str, str, str | None]:
        """A file is named from the baseline's folder, so that it matches from any directory."""
        impl = subject.impl
        if impl and subject.impl_file:
            file = Path(os.path.relpath(subject.impl_file, self.path.resolve().parent))
            impl = f"{file.as_posix()}:{impl.rpartition(':')[2]}"
        return subject.op, subject.backend, impl

    def _results_by_subject(self, report: Report) -> dict[object, list[Result]]:
        keys = {subject.subject: self._key(subject) for subject in report.subjects}
        grouped: dict[object, list[Result]] = defaultdict(list)
        for result in report.results:
            if result.ran:
                grouped[keys[result.subject]].append(result)
        return grouped

    def _stale(self, report: Report) -> list[Entry]:
        """The entries whose whole reach was run again, and showed their symptom nowhere."""
        ran = self._results_by_subject(report)
        return [
            entry
            for entry in self.entries
            if _was_rerun(entry, ran[entry.subject], report)
            and not any(
                entry.has(problem.fault) and entry.covers(result)
                for result in ran[entry.subject]
                for problem in result.problems
            )
        ]

    def review(self, report: Report) -> Report:
        """The report with the accepted problems marked, and the stale entries listed."""
        entries = {
            subject.subject: [e for e in self.entries if e.subject == self._key(subject)]
            for subject in report.subjects
        }

        ran = self._results_by_subject(report)
        # A run without the forward check meets the faults of that check in the grad check.
        has_forward = any(result.check == "forward" for result in report.results)
        for results in () if has_forward else ran.values():
            results += [_as_forward(result) for result in results if result.check == "grad"]
        growth = {
            id(entry): reach.growth(entry, ran[entry.subject], report.seed)
            for entry in self.entries
        }

        def marked(result: Result, problem: Problem) -> Problem:
            own = entries[result.subject]
            if not has_forward and problem.fault.detail == RECORDING:
                twin = _as_forward(replace(result, problems=(problem,)))
                if _marked(own, growth, twin, twin.problems[0]).known:
                    return replace(problem, known=True)
            return _marked(own, growth, result, problem)

        def reviewed(result: Result) -> Result:
            if not result.problems:
                return result
            problems = tuple(marked(result, problem) for problem in result.problems)
            known = all(problem.known for problem in problems)
            message = "; ".join(problem.message for problem in problems)
            status = "known" if known else "fail"
            return replace(result, problems=problems, status=status, message=message)  # type: ignore[arg-type]

        stale = tuple(entry.title for entry in self._stale(report))
        return replace(report, results=tuple(map(reviewed, report.results)), stale=stale)

    def updated(self, report: Report, reason: str) -> "Baseline":
        """The baseline that accepts all that fails in a report which has been reviewed.

        Stale entries go, and each new cause gets its own. The rest stay as they are, but that one
        which was run again gains its reach if it has none.
        """
        stale = self._stale(report)
        removed = [i for i, entry in enumerate(self.entries) if entry in stale]
        ran = self._results_by_subject(report)
        subjects = {subject.subject: subject for subject in report.subjects}
        added = []
        # Another run may have accepted the same failures in the meantime.
        failing = {(r.subject, r.id) for r in self.review(report).failures}
        # One entry for all that a remedy would mend would accept each symptom in every such case.
        causes = (part for cause in report.causes for part in cause.parts or [cause])
        for cause in sorted(causes, key=lambda cause: list(subjects).index(cause.subject)):
            if not cause.known and any((cause.subject, id_) in failing for id_ in cause.cases):
                subject = subjects[cause.subject]
                key = self._key(subject)
                added.append(
                    baseline_file.table_for(cause, ran[key], key[2], reason, subject, report.level)
                )
        new = Baseline.parse(baseline_file.edited(self.text, removed, added).encode(), self.path)
        first_added = len(new.entries) - len(added)
        limits = {
            index: reach.limits(entry, ran[entry.subject], report.seed)
            for index, entry in enumerate(new.entries)
            if entry.reach is None
            and (index >= first_added or _was_rerun(entry, ran[entry.subject], report))
        }
        return Baseline.parse(baseline_file.extended(new.text, limits).encode(), self.path)


def _as_forward(result: Result) -> Result:
    problems = tuple(
        replace(problem, fault=replace(problem.fault, detail=""))
        for problem in result.problems
        if problem.fault.detail == RECORDING
    )
    return replace(result, check="forward", problems=problems)


def _marked(
    entries: Sequence[Entry], growth: Mapping[int, reach.Growth], result: Result, problem: Problem
) -> Problem:
    group = reach.group_of(result, problem)
    grown = [
        growth[id(entry)].get(group) if reach.counts(entry, result) else None
        for entry in entries
        if entry.accepts(result, problem)
    ]
    if None in grown or _is_same_damage(entries, result, problem):
        return replace(problem, known=True)
    near = [e for e in entries if e.has(problem.fault) and e.covers(result)]
    if not near:
        return problem
    if grown:
        note = grown[-1]
    elif problem.form is not None:
        note = f"the baseline does not list {problem.form}"
    else:
        ceiling = max(entry.ceiling[result.dtype] for entry in near)
        note = f"above the baseline's ceiling of {ceiling:.3g}"
    return replace(problem, message=f"{problem.message} ({note})")


def _is_same_damage(entries: Sequence[Entry], result: Result, problem: Problem) -> bool:
    """A kernel that writes out of bounds crashes on one day, hangs on the next, and returns rubbish
    on the third. So in a family that is known to crash, each of these stands for the others."""

    def is_damage(fault: Fault) -> bool:
        return fault.is_memory_crash or fault.kind in ("hang", "malformed")

    in_family = (s for entry in entries if entry.spans(result) for s in entry.accepted)
    covering = (s for entry in entries if entry.covers(result) for s in entry.accepted)
    crashes = any(fault.is_memory_crash for fault in in_family)
    return is_damage(problem.fault) and crashes and any(map(is_damage, covering))


def _was_rerun(entry: Entry, results: Sequence[Result], report: Report) -> bool:
    covered = [r for r in results if entry.covers(r) and r.family in entry.families]
    # What fails at tight bounds alone is not mended because it passes at standard ones.
    bounds = {s.bounds for s in report.subjects if (s.op, s.backend) == entry.subject[:2]}
    return (
        LEVELS.index(report.level) >= LEVELS.index(entry.level)
        and ("tight" in bounds or entry.bounds == "standard")
        and {result.dtype for result in covered} == entry.ceiling.keys()
        and all(
            {getattr(r, baseline_file.AXES[key]) for r in covered} == all_
            for key, all_ in entry.axes.items()
        )
    )
