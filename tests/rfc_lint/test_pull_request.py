import pytest

from opcheck.rfc_lint import Settings, lint_pr, load_pr_template, precision_answer

OLD = "### PR types\nBug fixes\n### PR changes\nOPs\n### Describe\nMends i0.\n"
RFC = "https://github.com/PaddlePaddle/community/pull/1"
DOCS = "https://github.com/PaddlePaddle/docs/pull/2"
ORIGINAL = "https://github.com/PaddlePaddle/Paddle/pull/3"


def form(category="CINN", types="Docs", description="Mends i0.", answer="否"):
    """The four headings stand on lines 1, 4, 7 and 10."""
    text = (
        f"### PR Category\n{category}\n\n### PR Types\n{types}\n\n### Description\n{description}\n"
    )
    return text if answer is None else f"{text}\n### 是否引起精度变化\n{answer}\n"


def found(text, base=None):
    return [(finding.line, finding.rule) for finding in lint_pr(text, base_branch=base)]


@pytest.mark.parametrize(
    "text",
    [
        form(),
        "<!-- A comment. -->\n\n" + form().replace("\n", "\r\n"),
        form(
            "<!-- One of [ CINN ] -->\ninference", "bug FIXES,Others", "Mends i0.\n#### More\nText."
        ),
        form("CINN <!-- a\nb -->", "Docs,\nDevs", "#### Why\n这是错的。"),
        form(answer="<!-- one of [ 是 | 否 ] -->\n否，只改了注释"),
        form(answer="**是**，不是逐位一致"),
        form(types="New features", description="Adds a check to the API of i0."),
        form(types="New features", description=f"新增 i0 API\nRFC：{RFC}\n文档：{DOCS}"),
        form(types="New features", description="New API.\nRFC: PaddlePaddle/community#1, docs: #2"),
        form(description=f"devPR:{ORIGINAL}", answer=None),
    ],
)
def test_todays_form_passes(text):
    assert found(text) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", [(1, "pr-section-missing")] * 4),
        ("```\n" + form() + "```", [(1, "pr-section-missing")] * 4),
        (form(answer=None), [(1, "pr-section-missing")]),
        (form().replace("### D", "## D"), [(7, "pr-section-missing")]),
        (form().replace("Types", "types"), [(4, "pr-section-missing")]),
        (form(description="<!-- Say what. -->"), [(7, "pr-section-empty")]),
        (form(""), [(1, "pr-section-empty")]),
        (form(answer="<!-- 是 | 否 -->"), [(10, "pr-section-empty")]),
        (form(answer="maybe"), [(11, "pr-precision-unclear")]),
        (form("Others"), [(2, "pr-value-invalid")]),
        (form(types="Docs, Breaking changes"), [(5, "pr-value-invalid")]),
        (form(types="- Docs\n- Devs"), [(5, "pr-value-invalid")]),
        (form(types="Docs,"), [(5, "pr-value-invalid")]),
        ("Mends i0.\n" + form(), [(1, "pr-section-order")]),
        ("### 是否引起精度变化\n否\n" + form(answer=None), [(1, "pr-section-order")]),
        (OLD, [(3, "pr-form-outdated")]),
        (form(types="New features", description="Add the i0 API."), [(7, "pr-links-missing")]),
    ],
)
def test_a_fault_is_found_on_its_line(text, expected):
    assert found(text) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (form(types="Docs, Bugfix"), "Did you mean 'Bug fixes'?"),
        (form(types="Docs，Devs"), "full-width comma"),
        (form(types="Docs、Devs"), "full-width comma"),
        (form("others"), "a value of 'PR Types', not of 'PR Category'"),
        (OLD, "old form"),
    ],
)
def test_the_message_names_the_cause(text, words):
    [finding] = lint_pr(text)
    assert finding.severity == "error"
    assert words in finding.message


@pytest.mark.parametrize("answer", ["否，不是算子的改动", "不是", "否\n### 备注\n这是文档"])
def test_a_no_that_paddle_reads_as_a_yes_is_a_warning(answer):
    [finding] = lint_pr(form(answer=answer))
    assert (finding.rule, finding.severity) == ("pr-precision-unclear", "warning")
    assert precision_answer(form(answer=answer)) is True


@pytest.mark.parametrize(
    ("answer", "read"),
    [("是", True), ("否", False), ("<!-- 是 -->否", False), ("no", None), ("", None), (None, None)],
)
def test_the_answer_is_read_as_paddle_reads_it(answer, read):
    assert precision_answer(form(description="这是修复", answer=answer)) is read


@pytest.mark.parametrize(
    ("base", "description", "rules"),
    [
        ("develop", f"devPR:{ORIGINAL}", ["pr-section-missing"]),
        ("origin/develop", "a", ["pr-section-missing"]),
        ("main", "a", []),
        ("release/3.3", f"devPR:{ORIGINAL}", []),
        ("refs/heads/release/3.3", ORIGINAL, ["pr-original-missing"]),
        ("release/3.3", f"devPR: {ORIGINAL}", ["pr-original-missing"]),
        ("release/3.3", f"devPR：{ORIGINAL}", ["pr-original-missing"]),
    ],
)
def test_what_is_required_depends_on_the_base(base, description, rules):
    assert [rule for _, rule in found(form(description=description, answer=None), base)] == rules


def test_the_warning_names_only_the_link_that_is_missing():
    [finding] = lint_pr(form(types="New features", description=f"新增 i0 API。设计文档：{RFC}"))
    assert (finding.severity, finding.message) == ("warning", "This adds an API. Link to its docs.")


def test_a_description_cannot_suppress_its_own_findings():
    assert len(found("<!-- opcheck: ignore-file -->")) == 4


def test_another_project_supplies_its_own_form(tmp_path):
    path = tmp_path / "pr.toml"
    path.write_text('[[forms]]\n[[forms.fields]]\nnames = ["Risk"]\nvalues = ["Low", "High"]\n')
    settings = Settings(pr_template=load_pr_template(path))
    assert lint_pr("### Risk\nlow", settings=settings) == []
    assert [f.rule for f in lint_pr("### Risk\nnone", settings=settings)] == ["pr-value-invalid"]
