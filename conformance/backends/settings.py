"""A framework's settings, which outlast the call that changes them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self


@dataclass(frozen=True)
class Setting:
    read: Callable[[], Any]
    write: Callable[[Any], object]
    meaning: Callable[[Any], Any] = lambda value: value
    """Equal for the values that have the same effect."""

    @classmethod
    def attribute(cls, owner: object, name: str, **more: Any) -> Self:
        return cls(partial(getattr, owner, name), partial(setattr, owner, name), **more)


def read(settings: Mapping[str, Setting]) -> dict[str, Any]:
    return {name: setting.read() for name, setting in settings.items()}


def restore(settings: Mapping[str, Setting], before: Mapping[str, Any]) -> dict[str, str]:
    """Says how each had changed."""
    changes, after = {}, read(settings)
    for name, setting in settings.items() if after != before else ():
        if setting.read() != before[name]:  # Writing an earlier one may have moved it.
            setting.write(before[name])
        old, new = setting.meaning(before[name]), setting.meaning(after[name])
        if old != new:
            changes[name] = f"from {old} to {new}"
    return changes
