import codecs
import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from opcheck.cli import main

NAME = "20240301_api_design_for_cumsinc.md"
GOOD = (Path(__file__).parents[2] / "rfc_lint" / "documents" / NAME).read_text(encoding="utf-8")
WARNED = GOOD.replace("临时张量", "临时涨量")
FAILING = GOOD.replace("两周内完成。", "")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LC_ALL", "C.UTF-8")


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def run(*arguments, stdin=None):
    return CliRunner().invoke(main, arguments, input=stdin, catch_exceptions=False)


def findings(*arguments, stdin=None):
    return json.loads(run("lint", "--format", "json", *arguments, stdin=stdin).stdout)["findings"]


@pytest.mark.parametrize(
    ("text", "flags", "status", "summary"),
    [
        (GOOD, [], 0, "0 errors, 0 warnings."),
        (WARNED, [], 0, "0 errors, 1 warning. --fix mends 1."),
        (WARNED, ["--strict"], 1, "1 error, 0 warnings. --fix mends 1."),
        (FAILING, [], 1, "1 error, 0 warnings."),
        (FAILING, ["--ignore", "typo,section-empty"], 0, "0 errors, 0 warnings."),
        (FAILING, ["--select", "typo"], 0, "0 errors, 0 warnings."),
    ],
    ids=["good", "warned", "strict", "failing", "ignored", "unselected"],
)
def test_only_errors_fail(text, flags, status, summary):
    write(NAME, text)
    result = run("lint", NAME, *flags)
    assert result.exit_code == status
    assert result.stdout.endswith(f"Checked 1 file: {summary}\n")


def test_a_folder_is_searched_and_each_file_is_checked_once():
    for folder in ("rfcs/a", "rfcs/设 计", "rfcs/old", "rfcs/.cache"):
        write(f"{folder}/{NAME}", FAILING)
    write("rfcs/notes.txt", "")
    write("rfcs/README.md", "")
    write("opcheck.toml", "[lint]\nexclude = ['rfcs/old/**', 'README.md']")
    paths = [finding["path"] for finding in findings("rfcs", f"rfcs/a/{NAME}")]
    assert paths == [f"rfcs/a/{NAME}", f"rfcs/设 计/{NAME}"]


def test_standard_input_has_no_file_name_to_compare():
    [finding] = findings("-", stdin=WARNED.encode("gb18030"))
    assert (finding["path"], finding["rule"], finding["line"]) == ("<stdin>", "typo", 27)


def test_a_refused_file_does_not_stop_the_others():
    write("image.md", b"\x89PNG\0")
    write("huge.md", b"a" * (3 << 20))
    write(NAME, FAILING)
    result = run("lint", "--format", "json", "image.md", "huge.md", "absent.md", NAME)
    report = json.loads(result.stdout)
    assert result.exit_code == 2
    assert [finding["rule"] for finding in report["findings"]] == ["section-empty"]
    for cause, refusal in zip(("binary", "2 MiB", "No such file"), report["refusals"], strict=True):
        assert cause in refusal
        assert refusal in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name a file"),
        ([".git"], "no Markdown file"),
        ([NAME, "--select", "typos"], "Did you mean 'typo'?"),
        ([NAME, "--select", "typo", "--ignore", "typo"], "nothing was checked"),
        ([NAME, "--diff", "--format", "json"], "--diff prints a patch"),
        ([NAME, "--output", NAME], "would replace"),
        (["-", "--pr", "-"], "both"),
    ],
)
def test_checking_nothing_is_never_a_pass(arguments, message):
    path = write(NAME, GOOD)
    result = run("lint", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr
    assert path.read_text(encoding="utf-8") == GOOD


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(b"", "gb18030"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_BE, "utf-16-be")],
)
def test_a_fix_keeps_the_encoding_and_every_line_end(mark, encoding):
    def saved(text):
        return mark + text.rstrip().replace("\n", "\r\n", 40).encode(encoding)

    path = write(NAME, saved(WARNED))
    assert "Fixed 1 file." in run("lint", "--fix", NAME).stdout
    assert path.read_bytes() == saved(GOOD)


def test_a_fix_of_standard_input_goes_to_standard_output():
    result = run("lint", "--fix", "-", stdin=WARNED)
    assert result.stdout == GOOD
    assert "Checked 1 file" in result.stderr


def test_the_diff_changes_nothing_and_git_can_apply_it():
    path = write(f"设 计/{NAME}", WARNED.replace("\n", "\r\n"))
    result = run("lint", "--diff", str(path))
    assert result.exit_code == 1
    assert "涨量" in path.read_text(encoding="utf-8")
    subprocess.run(["git", "apply", "-p0"], input=result.stdout_bytes, check=True)
    assert path.read_bytes() == GOOD.replace("\n", "\r\n").encode()
    assert run("lint", "--diff", str(path)).exit_code == 0


def test_the_configuration_applies_and_flags_override_it():
    write(NAME, WARNED.replace("两周内完成。", ""))
    write("opcheck.toml", "[lint]\nignore = ['section-empty']\nseverity.typo = 'error'")
    assert [(f["rule"], f["severity"]) for f in findings(NAME)] == [("typo", "error")]
    assert [f["rule"] for f in findings(NAME, "--select", "section-empty")] == ["section-empty"]


def test_the_language_follows_the_flag_then_the_locale(monkeypatch):
    write(NAME, WARNED)
    assert "looks misspelt" in run("lint", NAME).stdout
    monkeypatch.setenv("LC_ALL", "zh_CN.UTF-8")
    assert "像是写错了" in run("lint", NAME).stdout
    assert "错别字" in run("explain", "typo").stdout
    assert "looks misspelt" in run("lint", NAME, "--lang", "en").stdout


def test_each_format_reaches_its_output():
    write(NAME, WARNED)
    assert run("lint", NAME, "--format", "github").stdout.startswith(f"::warning file={NAME},")
    assert run("lint", NAME, "--format", "sarif", "--output", "out/a.sarif").stdout == ""
    assert json.loads(Path("out/a.sarif").read_text())["runs"][0]["results"][0]["ruleId"] == "typo"


def test_a_pull_request_is_checked():
    write("body.md", "### PR Category\nCINN\n### PR Types\nOthers\n### Description\nMends i0.")
    assert run("lint", "--pr", "body.md", "--base-branch", "main").exit_code == 0
    assert "是否引起精度变化" in run("lint", "--pr", "body.md").stdout
    assert "devPR:" in run("lint", "--pr", "body.md", "--base-branch", "release/3.3").stdout
    assert run("lint", "--pr", "-", stdin="Mends i0.").exit_code == 1


def test_explain_prints_a_rule_or_lists_them_or_suggests_one():
    assert "Bad:" in run("explain", "dygraph-only").stdout
    assert len(run("explain").stdout.splitlines()) == 38
    assert "Did you mean 'dygraph-only'?" in run("explain", "dygraph_only").stderr


def test_linting_imports_no_numerical_package():
    write(NAME, GOOD)
    code = (
        "import sys; from opcheck.cli import main;"
        f"main(['lint', '{NAME}', '--format', 'sarif'], standalone_mode=False);"
        "sys.exit(bool({'numpy', 'scipy', 'torch', 'mpmath'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_each_fix_is_listed_whatever_the_format():
    line = f"{NAME}:27:48: fixed: '涨量' -> '张量' [typo]\n"
    write(NAME, WARNED)
    assert run("lint", "--fix", NAME).stdout.startswith(line)
    write(NAME, WARNED)
    assert run("lint", "--fix", NAME, "--format", "json").stderr == line


def test_a_function_for_a_known_operator_gets_its_command_and_is_not_run():
    code = "```python\nopen('ran', 'w')\ndef sinc(x):\n    return paddle.sin(x) / x\n"
    write("my design.md", f"{code}def unheard(x):\n    return x\n```\n")
    notes = [line for line in run("lint", "my design.md").stdout.split("\n") if "note:" in line]
    assert notes == [
        "my design.md:3:1: note: To run this function: opcheck run sinc --impl 'my design.md:sinc'"
    ]
    assert not Path("ran").exists()


def test_an_operator_is_found_by_the_name_that_paddle_has_for_it(monkeypatch):
    offered = {"sinc": ["paddle.signal.cardinal_sine"], "erf": ["paddle.twice", "paddle.exp"]}
    monkeypatch.setattr("opcheck.conformance.backends.paddle_functions", lambda: offered)
    write("a.md", "```\ndef cardinal_sine(x):\n    return x\ndef twice(x):\n    return x\n```\n")
    [note] = [line for line in run("lint", "a.md").stdout.split("\n") if "note:" in line]
    assert note.endswith("opcheck run sinc --impl a.md:cardinal_sine")


@pytest.mark.parametrize("output", ["opcheck.toml", "pr.toml", "body.md", "body.md/report"])
def test_the_report_replaces_no_input_and_is_tried_before_any_fix(output):
    files = {
        NAME: WARNED,
        "body.md": "Mends i0.",
        "opcheck.toml": '[lint]\npr_template = "pr.toml"\n',
        "pr.toml": '[[forms]]\n[[forms.fields]]\nnames = ["Risk"]\n',
    }
    for name, text in files.items():
        write(name, text)
    assert run("lint", "--fix", NAME, "--pr", "body.md", "--output", output).exit_code == 2
    assert {name: Path(name).read_text(encoding="utf-8") for name in files} == files


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_the_verdict_outlives_a_full_disk():
    write(NAME, FAILING)
    result = run("lint", NAME, "--output", "/dev/full")
    assert result.exit_code == 2
    assert "1 error, 0 warnings" in result.stderr
    assert "cannot write /dev/full" in result.stderr


@pytest.mark.parametrize("output_format", ["text", "github"])
def test_no_escape_sequence_reaches_the_terminal(output_format):
    write("a\x1b[2J.md", GOOD.replace("2024-03-01", "\x1b[2J"))
    for arguments in (["."], ["gone\x1b[2J.md"], [".", "--select", "\x1b[2J"]):
        result = CliRunner().invoke(
            main, ["lint", "--format", output_format, *arguments], color=True
        )
        assert result.exit_code
        assert "\x1b" not in result.stdout + result.stderr
