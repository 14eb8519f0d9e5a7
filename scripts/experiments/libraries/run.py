"""Judges Triton kernels of other libraries; docs/libraries.md has the findings.

    python scripts/experiments/libraries/run.py JOB CLONES [PATTERN...]

CLONES is a folder with a clone of each library that the lists in kernels/ and fixes/ name. This
runs their code. JOB is one of:

    compare    calls kernel and reference on the example, and nothing more
    first      judges each kernel with no option
    contract   judges it with the options in its row
    plant      makes one wrong edit in each kernel first
    fixes      judges a kernel before and after the commit that mended it
    faults     runs the reproductions in faults.py, with no referee
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import faults
import torch
from planting import planted
from rows import Row, read, test_of
from verdicts import Verdict, compared, in_a_fork, judged, show

HERE = Path(__file__).parent


def _of_one_library(rows: list[Row], clones: Path, job: Callable[[Row], Verdict]) -> list[str]:
    clone = clones / rows[0].library.folder
    rows[0].library.enter(clone)
    for row in rows:
        test_of(row)  # Imported once, for all the forks.
    return [show(row.name, partial(job, row)) for row in rows]


def _reproduced(function: Callable[[], None], row: Row, clones: Path) -> Verdict:
    row.library.enter(clones / row.library.folder)
    try:
        function()
    except Exception as error:
        return "raises", repr(error)
    return "does not raise", ""


def _at(row: Row, tree: Path, options: dict[str, Any], keep: Path | None) -> Verdict:
    row.library.enter(tree)
    return judged(row, {**options, **row.options}, keep)


def _told_apart(row: Row, clones: Path, options: dict[str, Any]) -> str:
    """Both sides get the test as it was before the fix, when it let the fault through.

    What the mended kernel still fails goes into a baseline, against which the old one is judged.
    """
    with tempfile.TemporaryDirectory() as folder:
        tree, known = Path(folder, "tree"), Path(folder, "known.toml")

        def git(where: Path, *words: Any) -> None:
            subprocess.run(["git", "-C", where, *words], check=True, capture_output=True)

        git(clones / row.library.folder, "clone", "--shared", "--no-checkout", ".", tree)
        git(tree, "checkout", row.fix)
        # Not the package, even where the row's test is in it.
        git(tree, "checkout", f"{row.fix}^", "--", ":(glob)test*/**/*.py")
        after = show(f"{row.name} after", partial(_at, row, tree, options, known))
        git(tree, "checkout", f"{row.fix}^", "--", "*.py")
        against = options | {"fail_fast": True, "baseline": known if known.exists() else None}
        before = show(f"{row.name} before", partial(_at, row, tree, against, None))
    return f"before: {before}, after: {after}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("job", choices=["compare", "first", "contract", "plant", "fixes", "faults"])
    parser.add_argument("clones", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--level", default="quick")
    given = parser.parse_args()
    torch.set_num_threads(1)
    sys.dont_write_bytecode = True  # A file that is checked out anew may keep its size and second.
    options = {"level": given.level, "jobs": 1}
    rows = read(HERE / ("fixes" if given.job == "fixes" else "kernels"))
    chosen = [row for row in rows if any(fnmatch(row.name, x) for x in given.patterns)]
    jobs: dict[str, Callable[[Row], Verdict]] = {
        "compare": compared,
        "first": lambda row: judged(row, options),
        "contract": lambda row: judged(row, {**row.options, **options}),
        "plant": lambda row: planted(row, {**row.options, **options}),
    }
    words: list[str] = []
    if given.job == "fixes":
        words += (_told_apart(row, given.clones, options) for row in chosen)
    elif given.job == "faults":
        lists = {row.name.partition(".")[0]: row for row in chosen}
        for name, function in vars(faults).items():
            if row := lists.get(name.partition("_")[0]):
                words.append(show(name, partial(_reproduced, function, row, given.clones)))
    else:
        for _, group in groupby(chosen, lambda row: row.library):
            work = partial(_of_one_library, list(group), given.clones, jobs[given.job])
            found = in_a_fork(work, seconds=None)
            if isinstance(found, tuple):
                raise SystemExit(found[1])
            words += found
    print(dict(Counter(words)))


if __name__ == "__main__":
    main()
