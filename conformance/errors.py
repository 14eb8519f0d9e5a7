"""The error that stands for a mistake in what opcheck was asked to do."""

import difflib
from collections.abc import Iterable


class UsageError(Exception):
    """The request cannot be carried out: the message says why, and nothing was judged."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that does not exist, with the nearest one that does."""
    names = sorted(known)
    by_lower = {candidate.lower(): candidate for candidate in names}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    if nearest:
        hint = f" Did you mean '{by_lower[nearest[0]]}'?"
    else:
        hint = f" Choose from: {', '.join(names)}." if 0 < len(names) <= 60 else ""
    return UsageError(f"unknown {kind} '{name}'.{hint}")


def summarize(error: BaseException) -> str:
    """An exception as its type and the first lines of its message."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    text = " ".join(lines[:2])
    if len(text) > 300:
        text = text[:297] + "..."
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
