"""A generated program, with its label and its task."""

import runpy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Example = tuple[tuple[Any, ...], dict[str, Any]]
RIGHT, WRONG_RESULT, RAISED = "right", "wrong: another result", "wrong: it raised"


@dataclass(frozen=True)
class Task:
    name: str
    load: Callable[[], tuple[Callable[..., Any], list[Example]]]
    """Gives the reference, and the calls that the task's tests make."""
    has_own_reference: bool = True


@dataclass(frozen=True)
class Program:
    name: str
    task: Task
    label: str
    source: str
    entries: tuple[str, ...]
    """The names that its launcher may have."""
    is_named: bool = False
    """Whether opcheck gets its file's name, and so imports it apart from the reference."""

    def file_in(self, folder: Path) -> Path:
        path = folder / f"{self.name.replace('/', '_').replace('.', '_')}.py"
        path.write_text(self.source)
        return path

    def load(self, folder: Path) -> Callable[..., Any] | str:
        if self.is_named:
            return f"{self.file_in(folder)}:{self.entries[0]}"
        found = runpy.run_path(str(self.file_in(folder)))
        return next(found[name] for name in self.entries if name in found)
