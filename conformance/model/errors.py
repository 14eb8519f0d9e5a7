"""The error that stands for a mistake in what opcheck was asked to do."""

from collections.abc import Iterable

from opcheck.conformance.inputs import suggest

_LONGEST_MESSAGE = 100_000


class UsageError(Exception):
    """The request cannot be carried out: the message says why, and nothing was judged."""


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
