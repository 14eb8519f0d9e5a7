"""The rules against real RFCs and their labels, where that corpus lies beside the checkout."""

import json
import statistics
from pathlib import Path

import pytest

from opcheck.rfc_lint import decode, lint_document

CORPUS = Path(__file__).resolve().parents[3] / "shared" / "rfc_corpus"
pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason="the RFC corpus is not in ../shared")


@pytest.fixture(scope="module")
def findings():
    return {
        path.relative_to(CORPUS).as_posix(): lint_document(
            decode(path.read_bytes()).text, path=str(path)
        )
        for path in CORPUS.glob("*/*/*.md")
    }


def test_the_labels_hold(findings):
    def holds(label):
        reported = any(finding.rule == label["kind"] for finding in findings[label["file"]])
        return reported == (label["expect"] == "finding")

    labels = json.loads((CORPUS / "labels.json").read_text(encoding="utf-8"))
    reviewed = [x for x in labels if x["source"] == "review"]
    others = [label for label in labels if label not in reviewed]
    assert reviewed
    assert [label for label in reviewed if not holds(label)] == []
    assert sum(map(holds, others)) >= 0.85 * len(others)


def test_accepted_documents_get_few_findings(findings):
    merged = [found for name, found in findings.items() if name.startswith("merged/")]
    assert statistics.median(map(len, merged)) <= 3
    with_errors = [found for found in merged if any(f.severity == "error" for f in found)]
    assert len(with_errors) <= 0.15 * len(merged)
