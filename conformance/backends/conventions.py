"""Translations that several frameworks need."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from opcheck.conformance.model import Call
from opcheck.conformance.model.arrays.entries import Array

Limit: TypeAlias = Callable[[Call], str | None]
"""Why a framework's own operator does not take a call, if it does not."""


def fold_into_triangle(call: Call, gradient: Array) -> Array:
    """From the gradient over Hermitian matrices to that of a function which reads one triangle.

    torch and Paddle return the first, half of it in each triangle. See the derivative in
    https://docs.pytorch.org/docs/stable/generated/torch.linalg.eigh.html, which takes A to be
    Hermitian. A gradient that is already zero in the other triangle stays as it is.
    """
    with np.errstate(all="ignore"):
        both = gradient + gradient.conj().swapaxes(-1, -2)
    strict = np.tril(both, -1) if call.params["UPLO"] == "L" else np.triu(both, 1)
    return np.where(np.eye(gradient.shape[-1], dtype=bool), gradient, strict)


def only(*, without: Sequence[str] = (), **offered: Sequence[Any]) -> Limit:
    """For a function that lacks some optional arrays, or has only these values of a parameter."""

    def limit(call: Call) -> str | None:
        for name in without:
            if name in call.arguments:
                return f"{call.backend}'s {call.op} takes no {name}"
        for name, values in offered.items():
            if call.params[name] not in values:
                return f"{call.backend}'s {call.op} has no {name}={call.params[name]!r}"
        return None

    return limit


def defines(*reasons: str) -> Limit:
    """For calls that torch refuses, and to which the framework documents an answer."""

    def limit(call: Call) -> str | None:
        found = [reason for reason in reasons if reason in call.traits]
        return f"{call.backend} documents a result where {found[0]}" if found else None

    return limit


def either(*limits: Limit) -> Limit:
    return lambda call: next(filter(None, (limit(call) for limit in limits)), None)


def under(module: str, names: str) -> dict[str, str]:
    """The operators that a module has under their own names, and that need no translation."""
    return {name: f"{module}.{name}" for name in names.split()}
