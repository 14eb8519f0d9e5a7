import runpy
from dataclasses import replace

import pytest
from click.testing import CliRunner

from opcheck import rfc_lint
from opcheck.cli import main
from opcheck.conformance import check
from opcheck.conformance.registry import load_specs


@pytest.fixture
def new(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(main, ["new", *words])


def claims(text):
    found = {}
    for claim in rfc_lint.read_claims(text):
        found.setdefault(claim.kind, set()).add(claim.value)
    return found


@pytest.mark.parametrize(
    ("words", "file"),
    [
        (["my_op"], "my_op_spec.py"),
        (["lambda"], "lambda_spec.py"),
        (["nn.soft"], "nn_soft_spec.py"),
        (["f", "--output", 'my 核/a\\N""".py'], 'my 核/a\\N""".py'),
    ],
)
def test_the_spec_loads_under_its_name(new, words, file):
    assert new(*words).exit_code == 0
    assert load_specs([file])[words[0]].arguments == ("x",)


@pytest.mark.parametrize(
    ("name", "signature"),
    [
        ("paddle.lerp", "x, y, weight"),
        ("torch.addcmul", "input, tensor1, tensor2, *, value=1"),
        ("f.py:pick", "x, index, k, *, scale=2.0, mode=None"),
        ("design.md:cumsinc", "x, axis=None"),
    ],
)
def test_the_spec_has_the_functions_signature_and_passes(new, tmp_path, name, signature):
    if "." in name and ":" not in name:
        pytest.importorskip(name.partition(".")[0])
    (tmp_path / "f.py").write_text("def pick(x, index, k, *, scale=2.0, mode=missing()): ...")
    (tmp_path / "design.md").write_text(
        "`paddle.cumsinc(x, axis=None, name=None)`, as in `paddle.cumsinc(x)`"
    )
    assert new(name, "--output", "s.py").exit_code == 0
    names = runpy.run_path("s.py")
    assert f"def kernel({signature}):" in (tmp_path / "s.py").read_text()
    spec = replace(names["spec"], families=names["spec"].families[:1])
    assert check(spec, names["kernel"], checks="forward", level="quick", jobs=1).ok


def test_an_existing_file_is_kept(new, tmp_path):
    (tmp_path / "f_spec.py").write_text("mine")
    result = new("f")
    assert (result.exit_code, (tmp_path / "f_spec.py").read_text()) == (2, "mine")
    assert "exists already" in result.stderr
    assert new("f", "--output", "-").stdout.startswith('"""The spec of f')


@pytest.mark.parametrize(
    "words",
    [
        ["two words"],
        ["../f"],
        ["f", "--lang", "zh"],
        ["f", "--dtype", "float32"],
        ["f", "--rfc", "--test"],
        ["no.py:f"],
    ],
)
def test_wrong_usage_writes_nothing(new, tmp_path, words):
    assert new(*words).exit_code == 2
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("language", ["en", "zh"])
@pytest.mark.parametrize("api", ["ormqr", "paddle.linalg.eigh", "i0e", "softmax"])
def test_the_test_plan_is_the_specs_and_passes_the_linter(new, tmp_path, api, language):
    assert new(api, "--rfc", "--lang", language).exit_code == 0
    (path,) = tmp_path.iterdir()
    text = path.read_text(encoding="utf-8")
    promised = claims(text)
    assert promised["dtype"] == set(load_specs()[api.split(".")[-1]].dtypes)
    assert promised.keys() == {"dtype", "device", "mode", "rank", "backward"}
    assert promised["rank"] == {"9"}
    lines = text.splitlines()
    first = next(n for n, line in enumerate(lines) if line.startswith("- "))
    last = next(n for n in range(first, len(lines)) if not lines[n])
    findings = rfc_lint.lint_document(text, path=path.name)
    assert [f for f in findings if first - 1 <= f.line <= last or f.severity == "error"] == []


def test_a_users_spec_fills_the_test_plan(new, tmp_path):
    (tmp_path / "s.py").write_text(
        "from opcheck.conformance import elementwise\n"
        "f = elementwise('f', exact=abs, dtypes=['float32'], differentiable=False)"
    )
    promised = claims(new("f", "--rfc", "--spec", "s.py", "--output", "-").stdout)
    assert (promised["dtype"], "backward" in promised) == ({"float32"}, False)
    assert "unknown operator 'g'" in new("g", "--rfc", "--spec", "s.py").stderr


@pytest.mark.parametrize("api", ["brand_new", "paddle.sparse.softmax"])
def test_an_operator_with_no_spec_is_promised_no_dtypes(new, api):
    assert "dtype" not in claims(new(api, "--rfc", "--output", "-").stdout)
