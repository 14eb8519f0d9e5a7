"""How many of the linter's findings hold, on designs that its rules were not fitted to.

    python scripts/experiments/lint_precision.py COMMUNITY/rfcs/APIs CORPUS second

COMMUNITY is a checkout of PaddlePaddle/community at bd728c7, and CORPUS the labelled corpus that
docs/lint.md describes. Of the designs that are not in the corpus, two sets of 30 are drawn at
random. This prints each finding on one set, with its label in lint_precision.tsv.
"""

import argparse
import csv
import random
import re
import statistics
from pathlib import Path

from opcheck.rfc_lint import decode, lint_document

SEED, SIZE = 20270101, 30
LABELS = Path(__file__).with_suffix(".tsv")
# The template, and the designs that had been read before the draw.
READ = re.compile(r"template|_sinc\.|lu_solve|complex_gaussian|reset_max_memory")


def api_of(name: str) -> str:
    return re.sub(r"^[\s\d_-]*|api|design|_for|\.md$|[^a-z0-9]", "", name.lower())


def draw(designs: Path, corpus: Path) -> dict[str, list[Path]]:
    """A design of an API that the corpus has is not new to the rules, whoever wrote it."""
    seen = set()
    for path in corpus.glob("*/*/*.md"):
        folder = re.sub(r"^pr\d+-|-(draft|final|update|revision)$", "", path.parent.name)
        seen |= {api_of(path.name), api_of(folder)}
    outside = [path for path in sorted(designs.glob("*.md")) if api_of(path.name) not in seen]
    pool = [path for path in outside if not READ.search(path.name)]
    random.Random(SEED).shuffle(pool)
    first, second = sorted(pool[:SIZE]), sorted(pool[SIZE : 2 * SIZE])
    rest = [path for path in outside if path not in first + second]
    return {"first": first, "second": second, "rest": rest}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", type=Path)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("set", choices=["first", "second", "rest"])
    options = parser.parse_args()
    with LABELS.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    labels = {(row["design"], row["place"], row["rule"]): row["label"] for row in rows}
    counts, verdicts = [], []
    for path in draw(options.designs, options.corpus)[options.set]:
        findings = lint_document(decode(path.read_bytes()).text, path=str(path))
        counts.append(len(findings))
        for finding in findings:
            key = (path.name, f"{finding.line}:{finding.column}", finding.rule)
            verdicts.append(labels.get(key, "unlabelled"))
            print(*key, verdicts[-1], finding.message, sep="\t")
    print(
        f"{verdicts.count('holds')} of {len(verdicts)} findings hold, and "
        f"{verdicts.count('unlabelled')} have no label. "
        f"The median of {len(counts)} designs is {statistics.median(counts):g} findings."
    )


if __name__ == "__main__":
    main()
