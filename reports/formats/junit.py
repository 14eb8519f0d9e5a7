"""JUnit XML, in the part of it that Jenkins, GitLab and GitHub's actions all read."""

import re
from collections import Counter
from collections.abc import Sequence
from xml.etree import ElementTree

from opcheck.reports.blocks import Document, Suite, TestCase

MEDIUM = "tests"
# XML 1.0 cannot hold these even as character references.
_ILLEGAL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def _legal(text: str) -> str:
    return _ILLEGAL.sub(lambda found: ascii(found[0])[1:-1], text)


def _child(parent: ElementTree.Element, tag: str, **attributes: str) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {k: _legal(v) for k, v in attributes.items()})


def _counts(entries: Sequence[TestCase]) -> dict[str, str]:
    outcomes = Counter(entry.outcome for entry in entries)
    return {
        "tests": str(len(entries)),
        "failures": str(outcomes["failure"]),
        "errors": str(outcomes["error"]),
        "skipped": str(outcomes["skipped"]),
    }


def render(document: Document) -> str:
    suites = [block for block in document.blocks if isinstance(block, Suite)]
    everything = [entry for suite in suites for entry in suite.entries]
    root = ElementTree.Element("testsuites", {"name": "opcheck", **_counts(everything)})
    for suite in suites:
        element = _child(root, "testsuite", name=suite.name, **_counts(suite.entries))
        if suite.properties:
            properties = _child(element, "properties")
            for name, value in suite.properties.items():
                _child(properties, "property", name=name, value=value)
        for entry in suite.entries:
            case = _child(element, "testcase", classname=entry.group or suite.name, name=entry.name)
            if entry.outcome:
                _child(case, entry.outcome, message=entry.message).text = _legal(entry.details)
    ElementTree.indent(root, " ")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{_ascii(root)}\n'


def _ascii(root: ElementTree.Element) -> str:
    """With character references, so that it is right whatever the encoding of standard output."""
    data: bytes = ElementTree.tostring(root, encoding="us-ascii")
    return data.decode()
