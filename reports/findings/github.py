"""Findings as workflow commands, which GitHub Actions shows on the lines of a pull request."""

from collections.abc import Sequence

from opcheck.rfc_lint import Finding

_DATA = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY = _DATA | str.maketrans({":": "%3A", ",": "%2C"})


def findings_github(findings: Sequence[Finding], *, refusals: Sequence[str] = ()) -> str:
    """One annotation for each finding, and one for each file that could not be checked."""
    lines = [
        f"::{f.severity} file={f.path.translate(_PROPERTY)},line={f.line},col={f.column},"
        f"title={f.rule.translate(_PROPERTY)}::{f.message.translate(_DATA)}\n"
        for f in findings
    ]
    return "".join(lines + [f"::error::{refusal.translate(_DATA)}\n" for refusal in refusals])
