from dataclasses import dataclass
from pathlib import Path

import pytest

from opcheck.rfc_lint import Settings, lint_document

DOCUMENTS = Path(__file__).parent / "documents"


@dataclass(frozen=True)
class Draft:
    """A document with no findings, for a test to spoil in one way."""

    name: str
    text: str

    def edit(self, *pairs):
        """Replace each old text, which must be there, with the new one after it."""
        text = self.text
        for old, new in zip(pairs[::2], pairs[1::2], strict=True):
            assert old in text
            text = text.replace(old, new)
        return Draft(self.name, text)

    def lint(self, **settings):
        return lint_document(self.text, path=self.name, settings=Settings(**settings))

    def at(self, finding):
        """The rest of the finding's line, from its column."""
        return self.text.split("\n")[finding.line - 1][finding.column - 1 :]


def _draft(name):
    return Draft(name, (DOCUMENTS / name).read_text(encoding="utf-8"))


@pytest.fixture
def chinese():
    return _draft("20240301_api_design_for_cumsinc.md")


@pytest.fixture
def english():
    return _draft("20240302_api_design_for_sparse_isinf.md")
