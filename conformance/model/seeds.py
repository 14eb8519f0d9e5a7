"""The seed of a run, as users give it: a number, or "random"."""

import operator
import secrets
from contextlib import suppress
from typing import Any

from opcheck.conformance.model.errors import UsageError

RANDOM_SEED = "random"


def seed_of(given: Any) -> int:
    """A drawn one comes from the system, so that no `manual_seed` fixes it."""
    if isinstance(given, str) and given == RANDOM_SEED:
        return 1 + secrets.randbelow(2**31 - 1)  # 0 is the default, which commands leave unsaid.
    with suppress(TypeError, ValueError):
        return int(given) if isinstance(given, str) else operator.index(given)
    raise UsageError(f'the seed is a whole number or "{RANDOM_SEED}", not {given!r}')


def drew_seed(seed: int) -> str:
    return f"Drew the seed {seed}. Give it to repeat this run."
