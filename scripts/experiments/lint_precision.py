"""How many of the linter's findings hold, on designs that its rules were not fitted to.

    python scripts/experiments/lint_precision.py COMMUNITY CORPUS others

COMMUNITY is a mirror clone of PaddlePaddle/community, with its pull requests, and CORPUS is the
labelled corpus that docs/lint.md describes. `first` and `second` are drawn from the accepted
designs that the corpus lacks, and `proposals` from designs that were never merged; the rules have
since been fitted to all three. `others` is drawn from what else uses the API template, in any
folder of rfcs/. This prints each finding, with its label in lint_precision.tsv.
"""

import argparse
import csv
import random
import re
import statistics
import subprocess
from collections.abc import Callable
from pathlib import Path

from opcheck.rfc_lint import decode, lint_document

SEED, SIZE = 20270101, 30
MASTER, FOLDER = "bd728c7f74cfe6745392be47211344362d0fc2f5", "rfcs/APIs"
# A proposal that shares more of its prose with one other design is a revision of it.
MOST_SHARED = 0.5
LABELS = Path(__file__).with_suffix(".tsv")
# The template, and the designs that had been read before the draw.
READ = re.compile(r"template|_sinc\.|lu_solve|complex_gaussian|reset_max_memory")

# What the template for APIs has, and the repository's other templates lack.
API_ROW = re.compile(r"API ?名称")
API_HEADINGS = re.compile(r"(?m)^#.*(命名与参数|底层 ?OP|API ?实现方案)")


def api_of(name: str) -> str:
    return re.sub(r"^[\s\d_-]*|api|design|_for|\.md$|[^a-z0-9]", "", name.lower())


def git(repository: Path, *arguments: str) -> str:
    command = ["git", "-C", str(repository), "-c", "core.quotePath=false", *arguments]
    return decode(subprocess.run(command, capture_output=True, check=True).stdout).text


def is_design(path: str) -> bool:
    return path.endswith(".md") and path.rpartition("/")[0] == FOLDER


def accepted(repository: Path) -> dict[str, str]:
    paths = git(repository, "ls-tree", "-r", "--name-only", MASTER, FOLDER).splitlines()
    return {Path(p).name: git(repository, "show", f"{MASTER}:{p}") for p in paths if is_design(p)}


def last_versions(repository: Path, folder: str, wanted: Callable[[str], bool]) -> dict[str, str]:
    """The last version of each file that master or any pull request has ever had."""
    log = git(
        repository, "log", "--all", "--diff-filter=AMR", "--name-only", "--format=%H", "--", folder
    )
    designs, commit = {}, ""
    for line in filter(None, log.splitlines()):
        name = Path(line).name
        if "/" not in line:
            commit = line
        elif wanted(line) and name not in designs:
            designs[name] = git(repository, "show", f"{commit}:{line}")
    return designs


def uses_api_template(name: str, text: str) -> bool:
    has_parts = API_ROW.search(text) or len(set(API_HEADINGS.findall(text))) > 1
    return bool(has_parts or "api_design" in name) and "template" not in name


def phrases(text: str) -> set[str]:
    """Each run of eight characters outside code, which rival designs quote from the same source."""
    prose = re.sub(r"(?s)```.*?```|https?://\S+|\W", "", text)
    return {prose[at : at + 8] for at in range(len(prose) - 7)}


def draw_accepted(merged: dict[str, str], corpus: Path) -> tuple[list[str], list[str]]:
    """A design of an API that the corpus has is not new to the rules, whoever wrote it."""
    seen = set()
    for path in corpus.glob("*/*/*.md"):
        folder = re.sub(r"^pr\d+-|-(draft|final|update|revision)$", "", path.parent.name)
        seen |= {api_of(path.name), api_of(folder)}
    pool = [name for name in sorted(merged) if api_of(name) not in seen and not READ.search(name)]
    random.Random(SEED).shuffle(pool)
    return pool[:SIZE], pool[SIZE : 2 * SIZE]


def draw_unread(proposals: dict[str, str], read: dict[str, str], corpus: Path) -> list[str]:
    labelled = [decode(path.read_bytes()).text for path in corpus.glob("*/*/*.md")]
    known = [phrases(text) for text in (*read.values(), *labelled)]
    pool, drawn = sorted(proposals), []
    random.Random(SEED).shuffle(pool)
    for name in pool:
        own = phrases(proposals[name])
        if all(len(own & other) < MOST_SHARED * len(own) for other in known):
            drawn.append(name)
            known.append(own)
    return drawn[:SIZE]


def draw(repository: Path, corpus: Path, which: str) -> dict[str, str]:
    designs = read = accepted(repository)
    if which in ("first", "second"):
        names = draw_accepted(read, corpus)[which == "second"]
    else:
        found = last_versions(repository, FOLDER, is_design)
        designs = {name: text for name, text in found.items() if name not in read}
        names = draw_unread(designs, read, corpus)
    if which == "others":
        read |= {name: designs[name] for name in names}
        found = last_versions(repository, "rfcs", lambda path: path.endswith(".md"))
        designs = {n: t for n, t in found.items() if n not in read and uses_api_template(n, t)}
        names = draw_unread(designs, read, corpus)
    return {name: designs[name] for name in sorted(names)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("set", choices=["first", "second", "proposals", "others"])
    options = parser.parse_args()
    with LABELS.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    labels = {(row["design"], row["place"], row["rule"]): row["label"] for row in rows}
    counts, verdicts = [], []
    for name, text in draw(options.repository, options.corpus, options.set).items():
        findings = lint_document(text, path=name)
        counts.append(len(findings))
        for finding in findings:
            key = (name, f"{finding.line}:{finding.column}", finding.rule)
            verdicts.append(labels.get(key, "unlabelled"))
            print(*key, verdicts[-1], finding.message, sep="\t")
    print(
        f"{verdicts.count('holds')} of {len(verdicts)} findings hold, and "
        f"{verdicts.count('unlabelled')} have no label. "
        f"The median of {len(counts)} designs is {statistics.median(counts):g} findings."
    )


if __name__ == "__main__":
    main()
