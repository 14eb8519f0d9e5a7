import importlib.util
import json

import pytest

RFC = "rfcs/APIs/加倍 设计.md"
# The gate's part is which documents are linted, so one rule stands for all.
LINT = '[lint]\nselect = ["section-missing"]'
SECTIONS = (
    "一、概述", "二、飞桨现状", "三、业内方案调研", "四、对比分析", "五、设计思路与实现方案",
    "六、测试和验收的考量", "七、可行性分析和排期规划", "八、影响面",
)  # fmt: skip
GOOD_PR = (
    "### PR Category\nOperator Mechanism\n### PR Types\nBug fixes\n"
    "### Description\nDoubles faster.\n### 是否引起精度变化\n否\n"
)


def document(plan="Words."):
    return "".join(f"# {name}\n{plan if '测试' in name else 'Words.'}\n" for name in SECTIONS)


@pytest.fixture
def rfcs(project):
    project.write("rfcs/old.md", "# An old draft\n")
    project.configure(LINT)
    project.make_base()
    return project


def test_a_good_rfc_passes_and_an_unchanged_bad_one_is_left_alone(rfcs):
    rfcs.write(RFC, document())
    rfcs.write("docs/guide.md", "# No design document\n")
    outcome = rfcs.gate()
    assert (outcome.status, outcome.step("rfc").title) == (0, RFC)


def test_a_bad_rfc_fails_with_findings_in_it(rfcs):
    rfcs.write(RFC, document().replace("# 六、测试和验收的考量\n", ""))
    outcome = rfcs.gate()
    assert outcome.status == 1
    assert {(f.path, f.rule) for f in outcome.result.findings} == {(RFC, "section-missing")}
    assert f"{RFC}:" in outcome.text


def test_a_renamed_rfc_is_linted_under_its_new_name_and_a_deleted_one_is_not(rfcs):
    rfcs.git("mv", "rfcs/old.md", "rfcs/new.md")
    assert rfcs.gate().step("rfc").title == "rfcs/new.md"
    rfcs.git("rm", "-q", "rfcs/new.md")
    assert rfcs.gate().status == 0


def test_an_rfc_that_cannot_be_read_is_an_error(rfcs):
    (rfcs.root / "rfcs/link.md").symlink_to("nowhere.md")
    assert rfcs.gate().step("rfc").status == "error"


def test_new_settings_for_the_linter_check_every_rfc(rfcs):
    rfcs.configure(f"{LINT}\nstrict = true")
    assert rfcs.gate().step("rfc").title == "rfcs/old.md"


def test_a_wider_list_checks_the_rfcs_that_it_adds(rfcs):
    rfcs.write("designs/other.md", "# Another old draft\n")
    rfcs.make_base()
    config = (rfcs.root / "opcheck.toml").read_text()
    rfcs.write("opcheck.toml", config.replace("rfcs = [", 'rfcs = ["designs", '))
    assert rfcs.gate().step("rfc").title == "designs/other.md"


def test_without_a_description_it_says_so_and_goes_on(project):
    outcome = project.gate()
    assert (outcome.status, outcome.step("pr").status) == (0, "skip")
    assert "no description was given" in outcome.text


@pytest.mark.parametrize(("body", "status"), [(GOOD_PR, 0), ("Fixes a bug.", 1), ("", 1)])
def test_a_description_must_follow_the_template(project, tmp_path, body, status):
    (tmp_path / "body.md").write_text(body)
    assert project.gate("--pr-body", str(tmp_path / "body.md")).status == status
    assert project.gate("--pr-body", "-", input=body).status == status


@pytest.mark.parametrize(
    ("event", "status"),
    [
        ({"pull_request": {"body": GOOD_PR.replace("\n", "\r\n")}}, "pass"),
        ({"pull_request": {"body": "Fixes a bug."}}, "fail"),
        ({"pull_request": {"body": None}}, "fail"),
        ({"ref": "refs/heads/main"}, "skip"),
    ],
)
def test_the_description_comes_from_githubs_event(project, tmp_path, monkeypatch, event, status):
    (tmp_path / "event.json").write_text(json.dumps(event))
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(tmp_path / "event.json"))
    assert project.gate().step("pr").status == status


def test_a_description_that_cannot_be_read_is_an_error(project, monkeypatch):
    assert "cannot read gone.md" in project.gate("--pr-body", "gone.md").error
    monkeypatch.setenv("GITHUB_EVENT_PATH", "spec.py")
    outcome = project.gate()
    assert outcome.status == 2
    assert "GITHUB_EVENT_PATH" in outcome.error


@pytest.fixture
def promised(project):
    project.write(RFC, document("We test float32 and float64.\nOn CPU and GPU, up to rank 3."))
    project.configure(f'rfc = "{RFC}"\ndtypes = ["float64"]\n{LINT}')
    project.make_base()
    return project


def test_claims_are_met_or_not_checkable_here(promised):
    promised.kernel("return 2 * x")
    outcome = promised.gate()
    assert outcome.status == 0
    assert [(claim.line, claim.value, claim.status) for claim in outcome.result.claims] == [
        (12, "float32", "met"),
        (12, "float64", "met"),
        (13, "cpu", "met"),
        (13, "cuda", "unchecked"),
        (13, "3", "met"),
    ]


@pytest.mark.parametrize(
    ("condition", "claim", "line"),
    [('x.dtype == "float32"', "dtype float32", 12), ("x.ndim > 2", "rank 3", 13)],
)
def test_a_broken_claim_fails_though_the_entry_does_not_list_it(promised, condition, claim, line):
    promised.kernel(f"if {condition}: raise NotImplementedError", "return x + x")
    outcome = promised.gate()
    assert (outcome.status, outcome.step("kernel").status) == (1, "pass")
    assert [(f.path, f.line, f.rule) for f in outcome.result.findings] == [
        (RFC, line, "claim-broken")
    ]
    assert f"{RFC}:{line}: {claim}: BROKEN" in outcome.text


def test_a_changed_rfc_checks_its_kernel_and_a_lost_promise_is_pointed_out(promised):
    promised.write(RFC, document("We test float64 on CPU and GPU, up to rank 2."))
    outcome = promised.gate()
    assert outcome.judged == ["kernels/twice.py:twice"]
    assert "its RFC no longer claims float32, rank 3" in outcome.notices


def test_a_kernel_whose_rfc_is_gone_does_not_pass(promised):
    promised.git("rm", "-q", RFC)
    outcome = promised.gate()
    assert (outcome.status, outcome.step("claims").status) == (2, "error")


def test_run_fails_on_a_broken_claim_alone(promised):
    promised.kernel('if x.dtype == "float32": raise NotImplementedError', "return x + x")
    subject = ("twice", "--spec", "spec.py", "--impl", "kernels/twice.py:twice", "--jobs", "1")
    done = promised.invoke("run", *subject, "--rfc", RFC)
    assert done.exit_code == 1
    assert f"{RFC}:12: dtype float32: BROKEN" in done.stdout
    assert f"{RFC}:12: dtype float64: met" in done.stdout
    assert f"{RFC}:13: device cuda: not checkable here" in done.stdout
    assert promised.invoke("run", *subject, "--rfc", RFC, "--dtype", "float64").exit_code == 0
    assert promised.invoke("run", *subject, "--rfc", "gone.md").exit_code == 2


def test_only_new_findings_fail_and_the_old_are_counted(rfcs):
    flawed = document().replace("# 四、对比分析\n", "")
    rfcs.write(RFC, flawed)
    rfcs.make_base()
    rfcs.write(RFC, flawed.replace("Words.", "More words,\non two lines.", 1))
    outcome = rfcs.gate()
    assert (outcome.status, outcome.result.findings) == (0, ())
    assert "1 older finding not shown" in outcome.step("rfc").summary

    rfcs.write(RFC, flawed.replace("# 八、影响面\n", ""))
    outcome = rfcs.gate()
    assert outcome.status == 1
    (finding,) = outcome.result.findings
    assert "影响面" in finding.message


@pytest.mark.skipif(not importlib.util.find_spec("paddle"), reason="needs Paddle")
def test_a_design_runs_only_where_the_settings_ask(rfcs):
    code = "```python\ndef twice(x):\n    return paddle.scale(x, 3)\n```"
    rfcs.write(RFC, document().replace("方案\nWords.", f"方案\n{code}"))
    assert (rfcs.gate().status, rfcs.gate().judged) == (0, [])
    rfcs.configure(LINT, top='designs = ["rfcs"]')
    outcome = rfcs.gate()
    assert (outcome.status, outcome.judged) == (1, [f"{RFC}:twice"])
    assert {cause.fault.kind for cause in outcome.result.report.causes} == {"value"}

    rfcs.make_base()
    rfcs.replace(RFC, "# 一、概述\n", "# 一、概述\nOne more line.\n")
    outcome = rfcs.gate()
    assert (outcome.status, outcome.judged) == (0, [])
    assert "its code is unchanged" in outcome.text
