"""Baselines: the failures that a project has accepted, in a TOML file that people review."""

import math
import os
import re
import tomllib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomlkit

from opcheck.conformance.axes import BOUNDS, CHECKS, DEVICES, DTYPES, LEVELS, MODES, Level
from opcheck.conformance.backends import BACKENDS
from opcheck.conformance.errors import UsageError, unknown
from opcheck.conformance.results import Cause, Problem, Report, Result, Subject

VERSION = 1
_HEADER = f"""\
# Failures that opcheck accepts as known. A failure is known if an entry has its symptom, lists its
# device, mode, check and family, has a ceiling for its dtype that its error does not exceed, and
# names under `when` only traits that it has. `opcheck run --update-baseline` keeps comments.
version = {VERSION}
"""
_AXES = {"devices": "device", "modes": "mode", "checks": "check", "families": "family"}
_TEXTS = ("op", "backend", "symptom", "reason")
_OPTIONAL_TEXTS = ("impl", "framework", "witness", "example", "level", "bounds")
_HEADROOM = 2  # Another processor or seed gives a somewhat different worst error.
_MEMORY_CRASH = re.compile("^crashes with SIG(SEGV|ABRT|BUS)")
_DAMAGE = re.compile(f"{_MEMORY_CRASH.pattern}|^hangs$|is a malformed sparse array")
# Enough of TOML to find headers and comments: strings are matched so as to be passed over.
_TOKEN = re.compile(
    r"""(?P<header>\[\[[ \t]*["']?known["']?[ \t]*\]\])|(?P<comment>\#[^\n]*\n?)"""
    r"""|"{3}(?:\\.|[^\\])*?"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*[']""",
    re.DOTALL,
)
_CHOICES: dict[str, Sequence[str]] = {
    "backend": list(BACKENDS),
    "devices": DEVICES,
    "modes": MODES,
    "checks": CHECKS,
    "level": LEVELS,
    "bounds": BOUNDS,
}


@dataclass(frozen=True)
class Entry:
    """One accepted cause."""

    op: str
    backend: str
    impl: str | None
    symptoms: tuple[str, ...]
    reason: str
    level: Level
    bounds: str
    when: frozenset[str]
    axes: Mapping[str, frozenset[str]]
    ceiling: Mapping[str, float]

    @property
    def subject(self) -> tuple[str, str, str | None]:
        return self.op, self.backend, self.impl

    @property
    def title(self) -> str:
        return f"{self.op} on {self.impl or self.backend}: {self.symptoms[0]}"

    def covers(self, result: Result) -> bool:
        return (
            result.dtype in self.ceiling
            and self.when.issubset(result.traits)
            and all(getattr(result, _AXES[key]) in values for key, values in self.axes.items())
        )

    def accepts(self, result: Result, problem: Problem) -> bool:
        matches = problem.symptom in self.symptoms and self.covers(result)
        return matches and (problem.error or 0.0) <= self.ceiling[result.dtype]


@dataclass(frozen=True)
class Baseline:
    path: Path
    text: str
    entries: tuple[Entry, ...]

    @classmethod
    def read(cls, path: Path, *, may_be_new: bool = False) -> "Baseline":
        try:
            return cls.parse(path.read_bytes(), path)
        except FileNotFoundError:
            if may_be_new:
                return cls(path, _HEADER, ())
            remedy = "--update-baseline --reason TEXT writes one"
            raise UsageError(f"there is no baseline {path}; {remedy}") from None
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None

    @classmethod
    def parse(cls, data: bytes, path: Path) -> "Baseline":
        try:
            text = data.decode("utf-8-sig")
            document = tomllib.loads(text)
        except UnicodeDecodeError:
            raise UsageError(f"{path} is not UTF-8, as TOML must be") from None
        except tomllib.TOMLDecodeError as error:
            raise UsageError(f"{path} is not valid TOML: {error}") from None
        if not document:
            return cls(path, f"{text}\n{_HEADER}".lstrip("\n"), ())
        version = document.get("version")
        if type(version) is not int or version < 1:
            raise UsageError(f"{path} is no opcheck baseline: it lacks `version = {VERSION}`")
        if version > VERSION:
            raise UsageError(f"{path} has format version {version}, which needs a newer opcheck")
        for key in document.keys() - {"version", "known"}:
            raise unknown(f"key in {path}:", key, ["version", "known"])
        tables = document.get("known", [])
        if not isinstance(tables, list) or len(tables) != len(_starts(text)):
            raise UsageError(f"{path}: each entry is a table that opens with [[known]]")
        entries = (_entry(table, f"entry {n} of {path}") for n, table in enumerate(tables, 1))
        return cls(path, text, tuple(entries))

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
                problem.symptom in entry.symptoms and entry.covers(result)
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

        def reviewed(result: Result) -> Result:
            if not result.problems:
                return result
            problems = tuple(_marked(entries[result.subject], result, p) for p in result.problems)
            known = all(problem.known for problem in problems)
            message = "; ".join(problem.message for problem in problems)
            status = "known" if known else "fail"
            return replace(result, problems=problems, status=status, message=message)  # type: ignore[arg-type]

        stale = tuple(entry.title for entry in self._stale(report))
        return replace(report, results=tuple(map(reviewed, report.results)), stale=stale)

    def updated(self, report: Report, reason: str) -> "Baseline":
        """The baseline that accepts all that fails in a report which this one has reviewed.

        Entries that still hold stay untouched, stale ones go, and each new cause gets its own.
        """
        stale = self._stale(report)
        text = _without(self.text, [i for i, entry in enumerate(self.entries) if entry in stale])
        ran = self._results_by_subject(report)
        subjects = {subject.subject: subject for subject in report.subjects}
        newline = "\r\n" if "\r\n" in text else "\n"
        for cause in report.causes:
            if not cause.known:
                subject = subjects[cause.subject]
                key = self._key(subject)
                table = _table(cause, ran[key], key[2], reason, subject, report.level)
                text = text.rstrip("\r\n") + f"\n\n{table}".replace("\n", newline)
        return Baseline.parse(text.encode(), self.path)


def _marked(entries: Sequence[Entry], result: Result, problem: Problem) -> Problem:
    if any(entry.accepts(result, problem) for entry in entries):
        return replace(problem, known=True)
    if _is_same_damage(entries, result, problem):
        return replace(problem, known=True)
    near = [e for e in entries if problem.symptom in e.symptoms and e.covers(result)]
    if near:
        ceiling = max(entry.ceiling[result.dtype] for entry in near)
        note = f"above the baseline's ceiling of {ceiling:.3g}"
        return replace(problem, message=f"{problem.message} ({note})")
    return problem


def _is_same_damage(entries: Sequence[Entry], result: Result, problem: Problem) -> bool:
    """A kernel that writes out of bounds crashes on one day, hangs on the next, and returns rubbish
    on the third. So in a family that is known to crash, each of these stands for the others."""

    def has(entry: Entry, pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.search, entry.symptoms))

    return (
        bool(_DAMAGE.search(problem.symptom))
        and any(has(e, _MEMORY_CRASH) and result.family in e.axes["families"] for e in entries)
        and any(has(entry, _DAMAGE) and entry.covers(result) for entry in entries)
    )


def _was_rerun(entry: Entry, results: Sequence[Result], report: Report) -> bool:
    covered = [result for result in results if entry.covers(result)]
    # What fails at tight bounds alone is not mended because it passes at standard ones.
    bounds = {s.bounds for s in report.subjects if (s.op, s.backend) == entry.subject[:2]}
    return (
        LEVELS.index(report.level) >= LEVELS.index(entry.level)
        and ("tight" in bounds or entry.bounds == "standard")
        and {result.dtype for result in covered} == entry.ceiling.keys()
        and all(
            {getattr(r, _AXES[key]) for r in covered} == all_ for key, all_ in entry.axes.items()
        )
    )


def _starts(text: str) -> list[int]:
    """Where each entry begins."""
    return [token.start() for token in _TOKEN.finditer(text) if token["header"]]


def _without(text: str, doomed: Sequence[int]) -> str:
    """The text less some entries. The comments in them stay: people wrote those."""
    edges = [*_starts(text), len(text)]
    for index in reversed(doomed):
        start, end = edges[index], edges[index + 1]
        comments = (token["comment"] or "" for token in _TOKEN.finditer(text, start, end))
        text = text[:start] + "".join(comments) + text[end:]
    return text


def _table(
    cause: Cause, ran: Sequence[Result], impl: str | None, reason: str, subject: Subject, level: str
) -> str:
    ids, symptoms = set(cause.cases), (cause.symptom, *cause.also)
    failing = [result for result in ran if result.id in ids]
    worst: dict[str, float] = defaultdict(float)
    for result in failing:
        for problem in result.problems:
            if problem.symptom in symptoms:
                error = math.inf if problem.error is None else problem.error
                worst[result.dtype] = max(worst[result.dtype], error)
    ceiling = tomlkit.inline_table()
    ceiling.update({dtype: float(f"{_HEADROOM * error:.2g}") for dtype, error in worst.items()})
    fields = {
        "op": cause.op,
        "backend": cause.backend,
        **({"impl": impl} if impl else {}),
        "symptom": cause.symptom,
        **({"also": list(cause.also)} if cause.also else {}),
        "reason": reason,
        "framework": subject.version,
        "witness": cause.witness.id,
        "example": cause.witness.message,
        "level": level,
        "bounds": subject.bounds,
        "when": list(cause.traits),
        **{
            key: list(dict.fromkeys(getattr(r, axis) for r in failing))
            for key, axis in _AXES.items()
        },
        "ceiling": ceiling,
    }
    return "[[known]]\n" + tomlkit.dumps(fields)


def _entry(table: dict[str, Any], where: str) -> Entry:
    required = [*_TEXTS, *_AXES, "ceiling"]
    allowed = [*required, *_OPTIONAL_TEXTS, "when", "also"]
    for key, value in table.items():
        if key not in allowed:
            raise unknown(f"key in {where}:", key, allowed)
        if key in (*_TEXTS, *_OPTIONAL_TEXTS) and not isinstance(value, str):
            raise UsageError(f"{where}: `{key}` must be a string")
        is_list = isinstance(value, list) and all(isinstance(item, str) for item in value)
        if key in (*_AXES, "when", "also") and not is_list:
            raise UsageError(f"{where}: `{key}` must be a list of strings")
    for key in required:
        if key not in table:
            raise UsageError(f"{where} lacks `{key}`")
    ceiling = table["ceiling"]
    if not isinstance(ceiling, dict) or not all(type(v) in (int, float) for v in ceiling.values()):
        raise UsageError(f"{where}: `ceiling` must give a number for each dtype: {{float32 = 90}}")
    for dtype in ceiling.keys() - set(DTYPES):
        raise unknown(f"dtype in {where}:", dtype, DTYPES)
    for key, known in _CHOICES.items():
        given = table.get(key, [])
        for name in given if isinstance(given, list) else [given]:
            if name not in known:
                raise unknown(f"value of `{key}` in {where}:", name, known)
    return Entry(
        op=table["op"],
        backend=table["backend"],
        impl=table.get("impl"),
        symptoms=(table["symptom"], *table.get("also", ())),
        reason=table["reason"],
        level=table.get("level", "standard"),
        bounds=table.get("bounds", "standard"),
        when=frozenset(table.get("when", ())),
        axes={key: frozenset(table[key]) for key in _AXES},
        ceiling=ceiling,
    )
