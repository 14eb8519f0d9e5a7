"""Runs the gate on real pull requests to Paddle, and prints what it checked for each.

    python scripts/experiments/gate_patches.py TASKS RELEASE [RELEASE ...] [--only 73855,74184]

TASKS is swe-paddle/tasks in PaddlePaddle/community. A RELEASE is the `paddle` folder of an unpacked
wheel. Its Python and its headers become a scratch repository, to which a patch's Python is applied,
forwards or in reverse. A wheel has no C++ units and no YAML, so those are put together from the
patch's hunks. Nothing is built: such a patch runs on the release's binaries, with no base.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from opcheck.conformance.backends import paddle_functions

# The tensor operators that each title names (model-labelled). The other patches have none.
_OWN = """53534 to_tensor; 56135 bmm; 59348 sequence_mask; 59383 masked_scatter;
    59847 fractional_max_pool2d fractional_max_pool3d; 60808 broadcast_to; 64320 mask_as;
    68432 multiply divide; 70469 fused_dropout_add; 72800 cummax cummin; 73122 multi_dot;
    73125 det slogdet; 73385 svdvals; 73387 gather_tree; 73535 conv1d; 73569 matmul;
    73702 gather_nd; 73850 triangular_solve; 73854 instance_norm; 73855 dice_loss;
    73880 softmax_with_cross_entropy; 74184 pinv; 74212 multiplex; 74221 fold; 74305 unique;
    74421 msort; 76736 atan2; 76873 celu mish selu; 77064 allclose; 77078 inverse;
    77495 max_pool1d max_pool2d max_pool3d; 77749 pad_sequence unpad_sequence; 78138 pixel_shuffle;
    78238 put_along_axis; 78440 cdist; 78441 aminmax; 78823 randint"""
OWN = {number: names for number, *names in map(str.split, _OWN.split(";"))}
_PYTHON = "--include=python/paddle/*"


def git(root: Path, *words: str) -> bool:
    who = ("-c", "user.name=gate", "-c", "user.email=gate@example.org")
    return not subprocess.run(["git", *who, *words], cwd=root, capture_output=True).returncode


def checkout_of(release: Path, root: Path) -> Path:
    def copy(source: str, target: str) -> None:
        (os.symlink if ".so" in Path(source).name else shutil.copy2)(source, target)

    skipped = shutil.ignore_patterns("include")
    shutil.copytree(release, root / "python/paddle", copy_function=copy, ignore=skipped)
    shutil.copytree(release / "include/paddle/phi", root / "paddle/phi")
    (root / ".gitignore").write_text("*.so\n*.so.*\n__pycache__/\n")
    (root / "opcheck.toml").write_text('preset = "paddle"\n')
    git(root, "init", "-q")
    git(root, "add", "-A")
    git(root, "commit", "-qm", "Release")
    git(root, "tag", "release")
    return root


def fragments(patch: str, sign: str) -> Iterator[tuple[str, str]]:
    """What the hunks show of each file that is not Python, on the side with this sign."""
    for part in re.split(r"^diff --git a/", patch, flags=re.MULTILINE)[1:]:
        path, text = part.split()[0], ""
        for hunk in re.split(r"^@@.*\n", part, flags=re.MULTILINE)[1:]:
            lines = "".join(x[1:] + "\n" for x in hunk.splitlines() if x[:1] in (" ", sign, ""))
            if path.endswith(".yaml"):  # The rest of an entry cannot be told without its name.
                lines = "".join(re.findall(r"^- .*", lines, re.MULTILINE | re.DOTALL))
            text += lines
        if path.startswith("paddle/") and not path.endswith(".py"):
            yield path, text


def staged(root: Path, patch: Path, options: list[str]) -> bool:
    """Whether it applies. If so, HEAD is the base and the working tree is the head."""
    git(root, "reset", "-q", "--hard", "release")
    git(root, "clean", "-qfd")
    text = patch.read_text(errors="replace")
    has_python = "diff --git a/python/paddle/" in text
    if has_python and not git(root, "apply", *options, _PYTHON, str(patch)):
        return False
    if "-R" not in options:
        git(root, "stash", "-qu")
    for sign in "-+":
        for path, content in fragments(text, sign):
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text(content)
            os.utime(root / path, (1, 1 + (sign == "+")))  # As if the binaries were built from it.
        if sign == "-":
            git(root, "add", "-A")
            git(root, "commit", "--allow-empty", "-qm", "Base")
    if has_python and "-R" in options:
        git(root, "apply", *(x for x in options if x != "-R"), _PYTHON, str(patch))
    elif has_python:
        git(root, "stash", "pop", "-q")
    return True


def gate(root: Path, jobs: int) -> dict:
    words = ["gate", "--base", "HEAD", "--format", "json", "--jobs", str(jobs)]
    environ = {**os.environ, "PYTHONPATH": str(root / "python")}
    done = subprocess.run(
        [sys.executable, "-m", "opcheck.cli", *words], cwd=root, env=environ, capture_output=True
    )
    return json.loads(done.stdout) if done.stdout else sys.exit(done.stderr.decode())


def unchecked(own: list[str], result: dict) -> list[str]:
    """Those for which no step ran, or whose changed code no case reached."""
    report = result["report"] or {"subjects": []}
    ops = [subject["op"] for subject in report["subjects"]]
    ran = {name.rpartition(".")[2] for op in ops for name in paddle_functions().get(op, [op])}
    gaps = " ".join(text for text in result["notices"] if text.startswith("Nothing"))
    return [x for x in own if x not in ran or re.search(rf"(operator |\.){x}\b", gaps)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("releases", type=Path, nargs="+")
    parser.add_argument("--only", help="numbers of pull requests, with commas between")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="a folder for the gates' JSON")
    given = parser.parse_args()
    missed, times = dict[str, bool](), []
    with tempfile.TemporaryDirectory() as scratch:
        releases = enumerate(given.releases, 1)
        roots = [checkout_of(path.resolve(), Path(scratch, str(n))) for n, path in releases]
        tries = [
            (r, [*fuzz, *way]) for fuzz in ([], ["-C1"]) for r in roots for way in ([], ["-R"])
        ]
        for patch in sorted(given.tasks.resolve().glob("*/solution/code.patch")):
            number = patch.parts[-3].rpartition("-")[2]
            if given.only and number not in given.only.split(","):
                continue
            if not (root := next((r for r, way in tries if staged(r, patch, way)), None)):
                print(f"{number}: does not apply", flush=True)
                continue
            start, result = time.monotonic(), gate(root, given.jobs)
            times.append(time.monotonic() - start)
            if given.keep:
                (given.keep / f"{number}.json").write_text(json.dumps(result))
            steps = [s for s in result["steps"] if s["kind"] == "kernel"]
            ran = ", ".join(f"{s['title'].removesuffix(' · paddle')} {s['status']}" for s in steps)
            own = "no operator of its own"
            if number in OWN:
                left = unchecked(OWN[number], result)
                missed[number] = bool(left)
                own = f"UNCHECKED {', '.join(left)}" if left else "own operator checked"
            facts = f"{result['verdict']}, {times[-1]:.0f} s, release {root.name}"
            print(f"{number}: {facts}; {own}; ran {ran or 'nothing'}", flush=True)
    print(f"{sum(missed.values())} of {len(missed)} leave their own operator unchecked.")
    print(f"{sum(t > 60 for t in times)} of {len(times)} gates took more than a minute.")


if __name__ == "__main__":
    main()
