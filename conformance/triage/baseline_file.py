"""The TOML file of a baseline: its entries, and edits that keep people's comments."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import AoT, Whitespace

from opcheck.conformance.backends import BACKENDS
from opcheck.conformance.files import (
    BadInput,
    FieldError,
    Integer,
    Number,
    decode,
    read_toml,
    require_choice,
    require_size,
    strict_keys,
    validate,
)
from opcheck.conformance.model import (
    CHECKS,
    DEVICES,
    DTYPES,
    KINDS,
    MODES,
    Bounds,
    Cause,
    Fault,
    Level,
    OfSubject,
    Problem,
    Result,
    Subject,
    UsageError,
    generations,
)

VERSION = 3
HEADER = f"""\
# Failures that opcheck accepts as known. A failure is known if an entry has its symptom, lists its
# device, mode, check and family, has a ceiling for its dtype that its error does not exceed, and
# names under `when` only traits that it has; and if it has not grown beyond the entry's `reach`.
# `opcheck run --update-baseline` keeps comments.
version = {VERSION}
"""
AXES = {"devices": "device", "modes": "mode", "checks": "check", "families": "family"}
_OPENING = re.compile(r"""^[ \t]*\[\[[ \t]*["']?known""", re.MULTILINE)
_ANY_TARGET = "*"
_HEADROOM = 2  # Another processor or seed gives a somewhat different worst error.


@strict_keys
@dataclass(frozen=True)
class StoredSymptom:
    kind: str
    target: str = ""
    detail: str = ""


@strict_keys
@dataclass(frozen=True, kw_only=True)
class Reach:
    """How far a failure went in one dtype and family, on the worst device, mode and check."""

    dtype: str
    family: str
    cases: Integer
    of_cases: Integer
    entries: Integer = 0
    """The wrong entries in those cases, where the reference counts them."""
    of_entries: Integer = 0


@strict_keys
@dataclass(frozen=True, kw_only=True)
class Entry(OfSubject):
    """One accepted cause."""

    symptoms: tuple[StoredSymptom, ...] = ()
    reason: str
    framework: str = field(default="", compare=False)
    witness: str = field(default="", compare=False)
    example: str = field(default="", compare=False)
    level: Level = "standard"
    bounds: Bounds = "standard"
    generation: Integer = 0
    """Of the cases that it was made against. Entries of versions 1 and 2 have none."""
    when: tuple[str, ...] = ()
    devices: tuple[str, ...]
    modes: tuple[str, ...]
    checks: tuple[str, ...]
    families: tuple[str, ...]
    ceiling: Mapping[str, Number]
    seed: Integer = 0
    forms: tuple[str, ...] | None = None
    reach: tuple[Reach, ...] | None = None
    """An entry without this, or without `forms`, sets no such limit."""

    @cached_property
    def accepted(self) -> list[Fault]:
        return [Fault(s.kind, s.target, s.detail) for s in self.symptoms]

    @property
    def axes(self) -> dict[str, frozenset[str]]:
        return {key: frozenset(getattr(self, key)) for key in AXES}

    @property
    def title(self) -> str:
        return f"{self.op} on {self.impl or self.backend}: {self.accepted[0].symptom}"

    def has(self, fault: Fault) -> bool:
        if fault.numbered and self.has(Fault(fault.kind, fault.numbered, fault.detail)):
            return True
        keys = fault.key, (fault.kind, _ANY_TARGET, "")
        return any(own.key in keys or own.symptom == fault.symptom for own in self.accepted)

    def novelty(self, result: Result) -> generations.Novelty | None:
        """What of the case is newer than the entry. A family that it lists is not."""
        found = generations.novelty(result, self.generation)
        return None if found == "family" and result.family in self.families else found

    def spans(self, result: Result) -> bool:
        """Whether it lists the result's family, or is too old to."""
        return result.family in self.families or self.novelty(result) == "family"

    def covers(self, result: Result) -> bool:
        return (
            result.dtype in self.ceiling
            and set(self.when).issubset(result.traits)
            and result.device in self.devices
            and result.mode in self.modes
            and result.check in self.checks
            and self.spans(result)
        )

    def accepts(self, result: Result, problem: Problem) -> bool:
        if not (self.has(problem.fault) and self.covers(result)):
            return False
        is_newer = self.novelty(result) is not None
        if problem.form is not None and self.forms is not None and problem.form not in self.forms:
            return is_newer and _is_like_one_of(problem.form, self.forms)
        return is_newer or (problem.error or 0.0) <= self.ceiling[result.dtype]


def _is_like_one_of(form: str, listed: Sequence[str]) -> bool:
    """Newer cases have other shapes. One may gain or lose as many axes as a listed one does."""

    def right(one: str) -> str:
        return one.rpartition(" for ")[2]

    def gained(one: str) -> int | None:
        ranks = [len(re.findall(r"\d+", shape)) for shape in re.findall(r"\(.*?\)", one)]
        return ranks[0] - ranks[1] if len(ranks) == 2 else None

    is_other_shape = gained(form) is not None and right(form) not in map(right, listed)
    return is_other_shape and gained(form) in map(gained, listed)


@strict_keys
@dataclass(frozen=True)
class _File:
    version: int
    known: tuple[Entry, ...] = ()


def parse(data: bytes, path: Path) -> tuple[str, tuple[Entry, ...]]:
    """The text and its entries. Raises `UsageError`, with the cause."""
    try:
        require_size(len(data), "a baseline")
        table = read_toml(data)
        text = decode(data).text
        if not table:
            return f"{text}\n{HEADER}".lstrip("\n"), ()
        version = table.get("version")
        if type(version) is not int or version < 1:
            raise BadInput(f"no opcheck baseline: it lacks `version = {VERSION}`")
        if version > VERSION:
            raise UsageError(f"{path} has format version {version}, which needs a newer opcheck")
        if "known" in table and not _OPENING.search(text):
            raise FieldError(("known",), "must be tables that each open with [[known]].")
        _convert_sentences(table)
        entries = validate(_File, table).known
        for number, entry in enumerate(entries):
            _check(("known", number), entry)
    except BadInput as error:
        raise UsageError(f"{path} is {error}") from None
    except FieldError as error:
        raise UsageError(f"{path}: {error}") from None
    return text, entries


def _convert_sentences(table: dict[str, Any]) -> None:
    """Entries of version 1 have sentences under `symptom` and `also`, and may stay in any file."""
    known = table.get("known")
    for number, entry in enumerate(known if isinstance(known, list) else ()):
        if isinstance(entry, dict) and "symptom" in entry:
            first, also = entry.pop("symptom"), entry.pop("also", [])
            if not isinstance(also, list) or not all(isinstance(x, str) for x in (first, *also)):
                raise FieldError(
                    ("known", number, "symptom"), "must be a string, and `also` a list of them."
                )
            faults = list(map(Fault.from_sentence, (first, *also)))
            # That version knew a read of stray memory only by the wrong values that came of it.
            if any(fault.is_of_values for fault in faults):
                faults += [Fault(kind, _ANY_TARGET) for kind in ("stray-read", "uninitialised")]
            stored = entry.setdefault("symptoms", [])
            if isinstance(stored, list):
                stored += ({"kind": f.kind, "target": f.target, "detail": f.detail} for f in faults)


def _check(place: tuple[str, int], entry: Entry) -> None:
    choices: dict[str, tuple[Iterable[str], Collection[str]]] = {
        "backend": ([entry.backend], BACKENDS),
        "symptoms": ([symptom.kind for symptom in entry.symptoms], KINDS),
        "devices": (entry.devices, DEVICES),
        "modes": (entry.modes, MODES),
        "checks": (entry.checks, CHECKS),
        "ceiling": (entry.ceiling, DTYPES),
        "reach": ([reach.dtype for reach in entry.reach or ()], DTYPES),
    }
    for key, (given, known) in choices.items():
        for name in given:
            require_choice((*place, key), name, known)
    if not entry.accepted:
        raise FieldError((*place, "symptoms"), "is missing.")


def edited(text: str, removed: Collection[int], added: Sequence[str]) -> str:
    """The text less some entries and with others. Comments stay: people wrote those."""
    document = tomlkit.parse(text)
    if added:
        document["version"] = VERSION
    newline = "\r\n" if "\r\n" in text else "\n"
    text = document.as_string()
    tables = document.get("known", [])
    # Each entry's text runs from its header to the next one's, or to the end of the file.
    pieces = [tomlkit.dumps({"known": AoT([table], parsed=True)}) for table in tables]
    head = text[: len(text) - sum(map(len, pieces))]
    for index in removed:
        items = [tables[index], *(item for _, item in tables[index].value.body)]
        trivia = (item.trivia for item in items if not isinstance(item, Whitespace))
        pieces[index] = "".join(t.comment + newline for t in trivia if t.comment)
    text = head + "".join(pieces)
    for table in added:
        text = text.rstrip("\r\n") + f"\n\n{table}".replace("\n", newline)
    return text


def extended(text: str, more: Mapping[int, Mapping[str, Any]]) -> str:
    """The text with further keys in some entries."""
    if not more:
        return text
    document: Any = tomlkit.parse(text)
    document["version"] = VERSION
    for index, fields in more.items():
        table = document["known"][index]
        # What follows an entry's last key is mostly the next one's comment, and stays with that.
        tail = []
        while table.value.body[-1][0] is None:
            tail.append(table.value.body.pop())
        for key, value in fields.items():
            table[key] = _multiline(value) if isinstance(value, list) else value
        table.value.body.extend(reversed(tail))
    longer: str = document.as_string()
    return re.sub(r"\r?\n", "\r\n", longer) if "\r\n" in text else longer


def _multiline(values: Sequence[Any]) -> Any:
    array = tomlkit.array()
    array.extend(_inline(value) if isinstance(value, dict) else value for value in values)
    return array.multiline(len(values) > 1)


def table_for(
    cause: Cause, ran: Sequence[Result], impl: str | None, reason: str, subject: Subject, level: str
) -> str:
    ids = set(cause.cases)
    failing = [result for result in ran if result.id in ids]
    worst: dict[str, float] = defaultdict(float)
    for result in failing:
        for problem in result.problems:
            if problem.fault in cause.faults:
                error = math.inf if problem.error is None else problem.error
                worst[result.dtype] = max(worst[result.dtype], error)
    keys = (
        zip(("kind", "target", "detail"), key, strict=True)
        for key in dict.fromkeys(fault.key for fault in cause.faults)
    )
    stored = tomlkit.array()
    stored.extend(_inline({name: part for name, part in key if part}) for key in keys)
    fields = {
        "op": cause.op,
        "backend": cause.backend,
        **({"impl": impl} if impl else {}),
        "symptoms": stored,
        "reason": reason,
        "framework": subject.version,
        "witness": cause.witness.id,
        "example": cause.witness.message,
        "level": level,
        "bounds": subject.bounds,
        "generation": generations.CURRENT,
        "when": list(cause.traits),
        **{
            key: list(dict.fromkeys(getattr(r, axis) for r in failing))
            for key, axis in AXES.items()
        },
        "ceiling": _inline({dtype: float(f"{_HEADROOM * e:.2g}") for dtype, e in worst.items()}),
    }
    return "[[known]]\n" + tomlkit.dumps(fields)


def _inline(values: Mapping[str, Any]) -> Any:
    table = tomlkit.inline_table()
    table.update(values)
    return table
