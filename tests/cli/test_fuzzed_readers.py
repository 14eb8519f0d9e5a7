"""Damaged settings, baselines, reports and documents get a verdict or a message, never a traceback.

OPCHECK_FUZZ_ROUNDS=50 makes a long round of it.
"""

import json
import os
import random
import re
import tomllib
from pathlib import Path

import pytest
import tomlkit
from click.testing import CliRunner

from opcheck.cli import main
from opcheck.cli.config import load_config
from opcheck.cli.gate.settings import read_settings
from opcheck.cli.output import InputError
from opcheck.conformance import UsageError, check
from opcheck.conformance.triage import Baseline
from opcheck.reports.formats import FORMATS

TESTS = Path(__file__).parents[1]
ROUNDS = int(os.environ.get("OPCHECK_FUZZ_ROUNDS", 1))
VALUES = [
    *(True, 0, -1, 2, 10**30, 10**400, -0.0, 1e308, 1e-320, float("nan"), float("inf")),
    *("", " ", "nan", "-inf", "\x1b[2J\0", "../..", "/", "a/b", "**[", "{", "é" * 300, "a\nb"),
    *([], [[]], [1], [""], [{}], {}, {"": {}}, {"shape": [1]}),
]
TOKENS = [
    *(b"[", b"]", b"[[", b"{", b"}", b'"', b"'''", b"=", b".", b",", b"\\", b"#", b"\n", b"\r"),
    *(b"\0", b"\x1b[2J", b"\xff", b"\xef\xbb\xbf", b"\\ud800", b"9" * 5000, b"[" * 2000, b"\t"),
    *(
        b"```",
        b"\n```python\n",
        b"|",
        b"<!--",
        b"](",
        b"> " * 200,
        b"\n# ",
        b"\n---\n",
        b"$$",
        b"(",
    ),
]


def with_damaged_bytes(rng, data):
    for _ in range(rng.randint(1, 4)):
        start, other = (rng.randrange(len(data) + 1) for _ in range(2))
        piece = rng.choice([b"", rng.choice(TOKENS), rng.choice(TOKENS), data[other : other + 80]])
        data = data[:start] + piece + data[start + rng.choice([0, 0, 1, 9, 200]) :]
    return data


def with_damaged_values(rng, document, values):
    def places(node):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    for _ in range(rng.randint(1, 2)):
        found = list(places(document))
        node, key = rng.choice(found)
        if rng.random() < 0.2:
            del node[key]
        else:
            source, name = rng.choice(found)
            node[key] = json.loads(json.dumps(rng.choice([*values, source[name]])))
    return document


def damaged(path, count):
    data = path.read_bytes()
    for number in range(count * ROUNDS):
        rng = random.Random(f"{path.name} {number}")
        if path.suffix == ".md" or number % 4 == 0:
            yield with_damaged_bytes(rng, data)
        elif path.suffix == ".json":
            values = [*VALUES, None, "\ud800"]
            yield json.dumps(with_damaged_values(rng, json.loads(data), values)).encode()
        else:
            table = with_damaged_values(rng, tomllib.loads(data.decode()), VALUES)
            yield tomlkit.dumps(table).replace("\\e", "\\u001b").encode()


def invoke(*words):
    outcome = CliRunner().invoke(main, words, catch_exceptions=False, color=True)
    assert not re.search("[\x1b\0]", outcome.output)
    return outcome.exit_code


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_settings(tmp_path):
    statuses = set()
    for data in damaged(TESTS / "stored/v1/opcheck.toml", 200):
        Path("opcheck.toml").write_bytes(data)
        try:
            config = load_config(Path("opcheck.toml"))
            config.lint_settings()
            read_settings(config, tmp_path)
            statuses.add("read")
        except InputError:
            statuses.add("refused")
    assert statuses == {"read", "refused"}


def test_baselines(no_torch):
    Path("k.py").write_text("def f(x): return x[None]")
    report = check("i0", "k.py:f", dtypes="float64", level="quick", jobs=1)
    sample, path = Path("sample.toml"), Path("known.toml")
    old = Baseline.parse((TESTS / "stored/v1/baseline.toml").read_bytes(), sample)
    sample.write_text(old.updated(report, "known").text)
    statuses = set()
    for data in damaged(sample, 80):
        path.write_bytes(data)
        try:
            baseline = Baseline.read(path)
            baseline.updated(baseline.review(report), "known")
            statuses.add("read")
        except UsageError:
            statuses.add("refused")
    assert statuses == {"read", "refused"}


@pytest.mark.parametrize("kind", ["run", "gate", "sweep", "bench"])
def test_reports(kind):
    sample, statuses = TESTS / f"stored/v1/{kind}.json", set()
    for data in damaged(sample, 60):
        Path("report.json").write_bytes(data)
        statuses.add(status := invoke("report", "report.json"))
        if status != 2:
            statuses |= {invoke("report", "report.json", "--format", name) for name in FORMATS[1:]}
            statuses.add(invoke("report", "report.json", "--against", str(sample)))
    assert {2} < statuses <= {0, 1, 2}


@pytest.mark.parametrize(
    "sample", sorted(TESTS.glob("rfc_lint/documents/*.md")), ids=lambda p: p.stem
)
def test_documents(sample):
    statuses = set()
    for data in damaged(sample, 25):
        Path(sample.name).write_bytes(data)
        statuses |= {invoke("lint", *option, sample.name) for option in ([], ["--pr"])}
    assert {2} < statuses <= {0, 1, 2}
