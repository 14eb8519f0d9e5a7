"""Errors, and their text: a mistake in what opcheck was asked to do, or in what it was given."""

import traceback
from collections.abc import Iterable

from opcheck.conformance.files import suggest

_LONGEST_MESSAGE = 100_000
_MOST_FRAMES = 20


class UsageError(Exception):
    """The request cannot be carried out: the message says why, and nothing was judged."""


class CaveatWarning(UserWarning):
    """A kernel has passed, and the message says what that pass leaves open."""


class BadResult(Exception):
    """What a function returned cannot be read as an array. The text completes "the output is"."""

    kind = "unreadable"

    @property
    def detail(self) -> str:
        return str(self)


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that does not exist, with the nearest one that does."""
    return UsageError(f"unknown {kind} '{name}'. {suggest(name, sorted(known), 0.5)}".rstrip())


def message_of(error: BaseException) -> str:
    """An exception's text, of which users' code may make anything."""
    try:
        return str(error)[:_LONGEST_MESSAGE]
    except (Exception, SystemExit):
        return "(its message cannot be read)"


def summarize(error: BaseException) -> str:
    """An exception as its type and the first lines of its message."""
    lines = [line.strip() for line in message_of(error).splitlines() if line.strip()]
    text = " ".join(lines[:2])
    if len(text) > 300:
        text = text[:297] + "..."
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def failed_import(name: str, error: BaseException) -> UsageError:
    """With the calls that led to it, which nobody else can show: it may be raised in a worker."""
    frames = (
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not str(frame.f_globals.get("__name__")).startswith(("importlib", "opcheck."))
    )
    calls = "".join(traceback.StackSummary.extract(frames).format()[-_MOST_FRAMES:])
    return UsageError(f"{name} failed to import: {summarize(error)}\n{calls}".rstrip())


def spec_error(op: str, doing: str, error: Exception) -> UsageError:
    """A spec's own code raised: that is the spec's fault, and never the subject's."""
    if isinstance(error, UsageError):
        return UsageError(f"the spec of {op} failed {doing}: {error}")
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{frame.filename}, line {frame.lineno}"
    return UsageError(f"the spec of {op} failed {doing}: {summarize(error)} ({where})")
