"""Findings as workflow commands, which GitHub Actions shows on the lines of a pull request."""

from opcheck.reports.blocks import Annotations, Document, printable

MEDIUM = "annotations"


def _data(text: str) -> str:
    return printable(text.translate(str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})))


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")


def render(document: Document) -> str:
    """GitHub shows ten errors and ten warnings of a step, so the broadest come first."""
    (found,) = (block for block in document.blocks if isinstance(block, Annotations))
    lines = [f"::error::{_data(text)}" for text in found.failures]
    lines += [f"::warning::{_data(text)}" for text in found.warnings]
    lines += [
        f"::{f.severity} file={_property(f.path)},line={f.line},col={f.column},"
        f"title={_property(f.rule)}::{_data(f.message)}"
        for f in found.findings
    ]
    return "".join(f"{line}\n" for line in (*lines, printable(document.verdict_line)) if line)
