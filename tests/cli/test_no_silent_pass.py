"""Whatever a kernel gets wrong or declines, an exit status of 0 comes with a line that says so.

What the kernel does is established here by calling it on each case, with no engine.
"""

import os
import re
import runpy
from collections import Counter
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from hypothesis import HealthCheck, event, given, seed, settings
from hypothesis import strategies as st

from opcheck.cli import main
from opcheck.conformance.engine import plan_cases

SPEC = """
import numpy as np
from opcheck.conformance import Case, Expected, Output, Spec

def lengths(draw):
    for length in (0, 1, 2, 6, 6):
        yield Case((draw.cast(draw.uniform((length,), 1, 2)),))

def extremes(draw):
    for values in ([100, 200, 1, 1, 1, 1], [-3, -4, -5]):
        yield Case((draw.cast(np.array(values, float)),))

def matrix(draw):
    yield Case((draw.values((2, 2)),))

spec = Spec(
    name="double", arguments=("x",), dtypes=("float32", "float64"),
    families=(lengths, extremes), invalid=(matrix,),
    outputs=lambda case: [Output(case.arrays[0].shape, case.arrays[0].dtype.name)],
    reference=lambda case: [Expected("output", 2.0 * case.arrays[0], scale=1, standard=1, tight=1)],
)
"""
BY_FORM = ["True", "x.size", "not x.size", "x.size == 6", "x.size == 2", "x.dtype == 'float32'"]
BY_VALUE = ["(x > 50).any()", "(x < 0).any()", "(x > 0.9).any()"]
DECLINE = "raise NotImplementedError"
DEEDS = [
    DECLINE,
    DECLINE,
    DECLINE,
    "raise KeyError",
    "y[:1] += 1",
    "y += 1",
    "y[:1] = np.nan",
    "y[:] = np.nan",
    "y = y.astype(np.longdouble)",
    "y = y[None]",
]
rules = st.lists(st.tuples(st.sampled_from(BY_FORM + BY_VALUE), st.sampled_from(DEEDS)), max_size=2)


def write_kernel(kernel):
    lines = ["if x.ndim != 1: raise ValueError", "y = 2 * x"]
    lines += [f"if {condition}: {deed}" for condition, deed in kernel]
    Path("k.py").write_text("\n    ".join(["import numpy as np\ndef f(x):", *lines, "return y"]))
    return runpy.run_path("k.py")["f"]


def behaviour(f, cases):
    """Counts of cases, and of the entries that have a wrong value."""

    def declines(x):
        try:
            f(x)
        except (NotImplementedError, KeyError) as error:
            return isinstance(error, NotImplementedError) or None
        return False

    counts = Counter()
    for planned in cases:
        (x,) = planned.case.arrays
        refused = declines(x)
        if refused and declines(np.full_like(x, 0.5)) is not False:
            counts["declined"] += 1
            continue
        counts[f"taken in {planned.dtype}"] += x.size > 0
        if refused is False:
            y = f(x)
            entries = np.count_nonzero(y.ravel() != 2 * x)
            counts["wrong"] += bool(entries or (y.shape, y.dtype) != (x.shape, x.dtype))
            counts["entries"] += entries
        else:
            counts["wrong"] += 1
    return counts


@seed(0)
@settings(
    max_examples=int(os.environ.get("OPCHECK_FUZZ_ROUNDS", 1)) * 25,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    old=rules,
    more=rules,
    has_baseline=st.booleans(),
    dtypes=st.lists(st.sampled_from(["float32", "float64"]), unique=True),
    checks=st.sampled_from([[], [], ["forward"], ["forward", "invalid"], ["forward", "grad"]]),
    format_=st.sampled_from(["text", "json", "junit", "github"]),
)
def test_a_run_exits_with_0_only_on_what_its_verdict_shows(
    no_torch, tmp_path, monkeypatch, old, more, has_baseline, dtypes, checks, format_
):
    monkeypatch.chdir(tmp_path)
    Path("spec.py").write_text(SPEC)
    Path("known.toml").write_text("")
    spec = runpy.run_path("spec.py")["spec"]
    cases = [p for p in plan_cases(spec, dtypes or spec.dtypes, 0, "standard") if p.valid]
    words = "run double --spec spec.py --impl k.py:f --jobs 1 --baseline known.toml --output out"
    options = [f"--dtype={d}" for d in dtypes] + [f"--check={c}" for c in checks]
    command = [*words.split(), *options, f"--format={format_}"]
    accepted = Counter()
    if has_baseline:
        accepted = behaviour(write_kernel(old), cases)
        CliRunner().invoke(
            main, [*command, "--update-baseline", "--reason=x"], catch_exceptions=False
        )
    truth = behaviour(write_kernel(old + more), cases)
    outcome = CliRunner().invoke(main, command, catch_exceptions=False)

    event(f"exit status {outcome.exit_code}")
    line = outcome.stderr.splitlines()[0]
    assert line.startswith("PASS") == (outcome.exit_code == 0)
    taken = [truth[f"taken in {dtype}"] for dtype in dtypes or spec.dtypes]
    is_complete = (all(taken) if dtypes else any(taken)) and "grad" not in checks
    if outcome.exit_code != 0:
        assert not is_complete or (truth["wrong"] and (more or not has_baseline)), line
        return
    shown = Counter({word: int(n) for n, word in re.findall(r"(\d+) (\w+)", line)})
    assert is_complete
    assert (shown["known"], shown["declined"]) == (truth["wrong"], truth["declined"])
    assert truth["wrong"] <= 2 * accepted["wrong"]
    assert truth["entries"] <= 2 * accepted["entries"]
