"""`--impl DESIGN.md:FUNC`."""

import json
import runpy
import sys
import types
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from opcheck.cli import main
from opcheck.conformance import UsageError, check
from opcheck.conformance.registry import request_for
from opcheck.conformance.workers import Impl

CORPUS = Path(__file__).resolve().parents[4] / "shared" / "rfc_corpus" / "merged"
DESIGN = """\
# 调研

```python
import tensorflow as tf
def double(x, negate=False):
    return tf.multiply(x, 2)
```

# 设计

1. 辅助函数：

   ```Python
   from ..framework import math
   FACTOR = math.sqrt(4)
   def scaled(x):
       if x.ndim != 1:
           raise ValueError("a vector is wanted")
       return np.multiply(x, FACTOR)
   ```

```python
def double(x: Unheard, negate=False):
    '''Text
that is flush left.
    '''
    return scaled(x) * [1][negate]

raise SystemExit(double(example))
Tensor(shape=[2],
       [2. 4.])
```
"""


@pytest.fixture
def design(tmp_path):
    def write(text=DESIGN, encoding="utf-8", name="double"):
        (tmp_path / "design.md").write_bytes(text.encode(encoding))
        return f"{tmp_path / 'design.md'}:{name}"

    return write


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("gb18030", "\n")])
def test_the_designs_own_function_is_loaded_with_what_it_needs(design, encoding, newline):
    impl = Impl.of(design(DESIGN.replace("\n", newline), encoding))
    assert (impl.design.function.line, impl.default_backend) == (23, "scipy")
    assert impl.load()(np.array([1.5])) == [3.0]


@pytest.mark.parametrize(
    ("body", "backend"), [("x * 2", "paddle"), ("F.relu(x)", "paddle"), ("torch.abs(x)", "torch")]
)
def test_the_backend_is_the_one_that_the_function_is_written_for(design, body, backend):
    impl = Impl.of(design(f"```\ndef double(x):\n    return {body}\n```"))
    assert impl.default_backend == backend


def test_a_failure_stands_at_the_line_that_raised_or_at_the_definition(design, double, tmp_path):
    report = check(double, design(DESIGN.replace("sqrt(4)", "sqrt(5)")), dtypes=["float64"], jobs=1)
    causes = {cause.fault.kind: cause.witness for cause in report.causes}
    assert (causes["exception"].line, causes["value"].line) == (27, None)
    assert report.subjects[0].impl_line == 23
    (tmp_path / "script.py").write_text(causes["value"].script)
    script = runpy.run_path(str(tmp_path / "script.py"))
    assert script["result"] == pytest.approx(script["x"] * 5**0.5)


@pytest.mark.parametrize(
    ("text", "name", "words"),
    [
        (DESIGN, "duoble", "Did you mean 'double'"),
        ("# No code", "double", "no Python block"),
        (DESIGN[: DESIGN.index("# 设计")], "double", "design.md:5: .* written for tensorflow"),
        ("```\ndef double(x):\n    return (x]\n```", "double", "line 3 is not valid Python"),
        ("```\ndef double(x):\n    pass\n```", "double", "only a sketch"),
        ("```\nA = 1 / 0\ndef double(x):\n    return A\n```", "double", "md:2: ZeroDivisionError"),
        ("#" * (3 << 20), "double", "larger than 2 MiB"),
    ],
    ids=["misspelt", "prose", "tensorflow", "syntax", "sketch", "constant", "large"],
)
def test_what_cannot_be_run_is_refused_with_the_cause(design, text, name, words):
    with pytest.raises(UsageError, match=words):
        Impl.of(design(text, name=name)).load()


@pytest.mark.skipif(not CORPUS.is_dir(), reason="the RFC corpus is not in ../shared")
@pytest.mark.parametrize(
    ("op", "name", "line", "words"),
    [
        ("isin", "isin", 375, "wrong dtype of the output"),
        ("vander", "vander", 151, "TypeError: '<' not supported"),
        ("cdist", "pairwise_dist", 33, "got 0.0, exact 1.0"),
        ("gammaln", "gammaln", 38, "infinite output"),
    ],
)
def test_the_faults_of_accepted_designs_are_found(need, op, name, line, words):
    need("paddlepaddle", "3.3.1")
    [path] = (CORPUS / op).glob("*.md")
    options = "--level quick --dtype float32 --device cpu --check forward --jobs 1 --format sarif"
    result = CliRunner().invoke(main, ["run", op, "--impl", f"{path}:{name}", *options.split()])
    assert result.exit_code == 1
    assert line in [
        found["locations"][0]["physicalLocation"]["region"]["startLine"]
        for found in json.loads(result.stdout)["runs"][0]["results"]
        if words in found["message"]["text"]
    ]


def test_a_function_gets_its_neighbours_in_the_file_that_the_design_names(design, monkeypatch):
    for name in ("paddle", "paddle.audio", "paddle.audio.window"):
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    sys.modules["paddle.audio.window"]._extend = abs
    code = "```\ndef double(x):\n    return _extend(x)\n```"
    assert Impl.of(design(f"写在python/paddle/audio/window.py中。\n{code}")).load()(-4) == 4
    with pytest.raises(NameError, match="_extend"):
        Impl.of(design(code)).load()(-4)


def test_a_formula_does_not_choose_the_backend_of_a_design(design, double):
    spec = replace(double, defaults={"backends": ("torch",)})
    assert request_for([spec], design()).backend_names == ["scipy"]
    assert request_for([spec], design(), backends=["jax"]).backend_names == ["jax"]


TWICE = """\
```python
def factor():
    return 3
def double(x, negate=False):
    return np.multiply(x, 5)
```

```python
def factor():
    return 2
def double(x, negate=False):
    return np.multiply(x, factor())
```
"""


def test_a_report_says_which_of_two_definitions_ran(design, double):
    report = check(double, design(TWICE), dtypes=["float64"], level="quick", jobs=1)
    notes = " ".join(report.notes)
    assert "defines double on lines 4 and 11. The one on line 11 is run." in notes
    assert "defines factor on lines 2 and 9. The one on line 9 is run." in notes


def test_a_definition_is_chosen_by_its_line(design):
    assert [Impl.of(design(TWICE, name=f"double@{n}")).load()(1) for n in (4, 11)] == [5, 2]
    assert Impl.of(design(TWICE[: TWICE.index("\n\n")])).notes == ()
    with pytest.raises(UsageError, match="on lines 4 and 11, not on line '5'"):
        Impl.of(design(TWICE, name="double@5"))
