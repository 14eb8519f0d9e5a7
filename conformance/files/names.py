"""What the user may have meant by a name that does not exist."""

import difflib
from collections.abc import Iterable

_MOST_LISTED = 60
_LONGEST = 200


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.5) -> str | None:
    by_lower = {choice.lower(): choice for choice in choices}
    found = difflib.get_close_matches(word[:_LONGEST].lower(), by_lower, n=1, cutoff=cutoff)
    return by_lower[found[0]] if found else None


def suggest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence that names the nearest of `choices`, or else all of them if they are few."""
    names = list(choices)
    if found := nearest(word, names, cutoff):
        return f"Did you mean '{found}'?"
    return f"Choose from: {', '.join(names)}." if 0 < len(names) <= _MOST_LISTED else ""
