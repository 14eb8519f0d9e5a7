"""The files of a Paddle checkout, at the head and at the base."""

import posixpath
from dataclasses import dataclass
from functools import cached_property

from opcheck.cli.gate.review import Review
from opcheck.cli.output import InputError

_MOST_BYTES = 8 << 20


@dataclass(frozen=True)
class Tree:
    """Its paths count from Paddle's top folder, which is that of the settings."""

    review: Review

    @cached_property
    def present(self) -> list[str]:
        return self._inside(self.review.change.present)

    @cached_property
    def changed(self) -> list[str]:
        return self._inside(list(self.review.change.files))

    def _inside(self, paths: list[str]) -> list[str]:
        folder = self.review.head.folder
        prefix = "" if folder == "." else f"{folder}/"
        return [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]

    def rooted(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.review.head.folder, path))

    def head(self, path: str) -> bytes:
        """Empty where there is no such file."""
        file = self.review.change.root / self.rooted(path)
        try:
            if not file.is_file():
                return b""
            if file.stat().st_size > _MOST_BYTES:
                raise InputError(f"{path} is larger than {_MOST_BYTES >> 20} MiB, the limit")
            return file.read_bytes()
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None

    def base(self, path: str) -> bytes:
        change, rooted = self.review.change, self.rooted(path)
        return (change.read_base(rooted) or b"") if rooted in change.files else self.head(path)
