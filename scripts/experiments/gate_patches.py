"""Runs the gate on real pull requests to Paddle, and prints what it checked for each.

    python scripts/experiments/gate_patches.py TASKS SOURCES RELEASE [RELEASE ...]

TASKS is swe-paddle/tasks in PaddlePaddle/community, and SOURCES is any checkout of Paddle. A
RELEASE is the `paddle` folder of an unpacked wheel. Its Python and the checkout's C++ become a
scratch repository. A patch's Python must apply whole, forwards or in reverse; of its C++, the files
that apply are taken, if any does. Nothing is built, so such a patch runs on the release's
binaries, with no base.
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


def git(root: Path, *words: str) -> bool:
    who = ("-c", "user.name=gate", "-c", "user.email=gate@example.org")
    return not subprocess.run(["git", *who, *words], cwd=root, capture_output=True).returncode


def checkout_of(release: Path, sources: Path, root: Path) -> Path:
    def copy(source: str, target: str) -> None:
        (os.symlink if ".so" in Path(source).name else shutil.copy2)(source, target)

    skipped = shutil.ignore_patterns("include")
    shutil.copytree(release, root / "python/paddle", copy_function=copy, ignore=skipped)
    shutil.copytree(sources / "paddle", root / "paddle")
    (root / ".gitignore").write_text("*.so\n*.so.*\n__pycache__/\n")
    (root / "opcheck.toml").write_text('preset = "paddle"\n')
    git(root, "init", "-q")
    git(root, "add", "-A")
    git(root, "commit", "-qm", "Release")
    git(root, "tag", "release")
    return root


def way_of(root: Path, patch: Path, files: str) -> list[str] | None:
    """The options with which the patch applies to these files."""
    ways = ([f"--include={files}", *way] for way in ([], ["-R"], ["-C1"], ["-C1", "-R"]))
    return next((way for way in ways if git(root, "apply", "--check", *way, str(patch))), None)


def staged(root: Path, patch: Path) -> str | None:
    """Makes HEAD the base and the working tree the head, and says how much of the C++ applied."""
    git(root, "reset", "-q", "--hard", "release")
    git(root, "clean", "-qfd")
    paths = re.findall(r"^diff --git a/(\S+)", patch.read_text(errors="replace"), re.MULTILINE)
    sources = [path for path in paths if path.startswith("paddle/")]
    applied = {path: way for path in sources if (way := way_of(root, patch, path))}
    ways = list(applied.values())
    if any(path.startswith("python/paddle/") for path in paths):
        ways.append(way_of(root, patch, "python/paddle/*"))
    if not ways or None in ways or (sources and not applied):
        return None
    for way in (way for way in ways if "-R" in way):
        git(root, "apply", *way, str(patch))
    git(root, "add", "-A")
    git(root, "commit", "--allow-empty", "-qm", "Base")
    for way in ways:
        git(root, "apply", *(option for option in way if option != "-R"), str(patch))
    for path in (root / path for path in applied if (root / path).exists()):
        os.utime(path, (1, 1))  # As if the binaries had been built from it.
    return f", {len(applied)} of {len(sources)} C++ and YAML files" * bool(sources)


def gate(root: Path, release: Path, jobs: int) -> dict:
    words = ["gate", "--base", "HEAD", "--format", "json", "--jobs", str(jobs)]
    # The release's dependencies lie beside it.
    environ = {**os.environ, "PYTHONPATH": f"{root / 'python'}:{release.resolve().parent}"}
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
    parser.add_argument("sources", type=Path)
    parser.add_argument("releases", type=Path, nargs="+")
    parser.add_argument("--only", help="numbers of pull requests, with commas between")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="a folder for the gates' JSON")
    given = parser.parse_args()
    missed, times = dict[str, bool](), []
    with tempfile.TemporaryDirectory() as scratch:
        releases = enumerate(given.releases, 1)
        roots = [
            checkout_of(path.resolve(), given.sources, Path(scratch, str(n)))
            for n, path in releases
        ]
        for patch in sorted(given.tasks.resolve().glob("*/solution/code.patch")):
            number = patch.parts[-3].rpartition("-")[2]
            if given.only and number not in given.only.split(","):
                continue
            tries = ((root, share) for root in roots if (share := staged(root, patch)) is not None)
            root, share = next(tries, (None, ""))
            if root is None:
                print(f"{number}: does not apply", flush=True)
                continue
            start = time.monotonic()
            result = gate(root, given.releases[roots.index(root)], given.jobs)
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
            facts = f"{result['verdict']}, {times[-1]:.0f} s, release {root.name}{share}"
            print(f"{number}: {facts}; {own}; ran {ran or 'nothing'}", flush=True)
    print(f"{sum(missed.values())} of {len(missed)} leave their own operator unchecked.")
    print(f"{sum(t > 60 for t in times)} of {len(times)} gates took more than a minute.")


if __name__ == "__main__":
    main()
