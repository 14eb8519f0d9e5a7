"""What a design gives in other words or in another place is not asked for again."""

import time

import pytest

PLAN = "- 覆盖 CPU 和 GPU。"
YAML = (
    "- op : cumsinc\n  infer_meta :\n    func : UnchangedInferMeta\n  kernel :\n    func : cumsinc"
)


def rules(draft, *select):
    return [finding.rule for finding in draft.lint(select=select or None)]


def asked(draft, rule):
    return " ".join(finding.message for finding in draft.lint(select=[rule]))


def with_section(draft, heading, following, text):
    start, end = draft.text.index(heading) + len(heading), draft.text.index(following)
    return draft.edit(heading + draft.text[start:end], f"{heading}\n\n{text}\n\n")


@pytest.mark.parametrize("form", ["[//]: # ({})", '[//]: # "{}"', "[comment]: <> ({})"])
def test_a_hint_in_a_link_comment_shows_only_inside_a_paragraph(chinese, form):
    comment = form.format("集中阐述本次升级的作用")
    assert rules(chinese.edit("节省显存。", f"节省显存。\n\n{comment}\n{comment}")) == []
    assert rules(chinese.edit("节省显存。", f"节省显存。\n{comment}")) == ["template-leftover"]


def test_a_link_comment_fills_no_section(chinese):
    assert rules(chinese.edit("不改动其他模块。", "[//]: # (以后再写)")) == ["section-empty"]


def test_a_race_is_no_slip_for_static(chinese):
    assert rules(chinese.edit("节省显存。", "节省显存，也没有竞态。")) == []


@pytest.mark.parametrize(
    ("goal", "extends"),
    [
        ("为 `paddle.cumsinc` 添加权重支持", True),
        ("在 `paddle.cumsinc` 接口中，增加 weights 参数", True),
        ("增强 `paddle.cumsinc`", True),
        ("Add a weights option to `paddle.cumsinc`", True),
        ("为 Paddle 添加 `paddle.cumsinc` 的支持", False),
        ("新增 `paddle.cumsinc`，增强 Paddle 的功能", False),
    ],
)
def test_the_goal_may_be_all_that_says_an_api_is_extended(chinese, goal, extends):
    draft = with_section(chinese, "# 二、飞桨现状", "# 三、", "还没有这个功能。")
    draft = draft.edit("新增 `paddle.cumsinc`", goal, YAML, "", "  backward : cumsinc_grad", "")
    assert rules(draft) == ([] if extends else ["status-too-thin", "kernel-design-missing"])


def test_the_old_refusals_of_an_extended_api_need_no_new_tests(chinese):
    draft = chinese.edit(
        *("`axis` 越界时抛出异常，其余情况", "```python\nraise ValueError(axis)\n```\n\n"),
        *("- 越界的轴会报错。\n", ""),
    )
    assert "error cases" in asked(draft, "test-plan-thin")
    assert rules(draft.edit("新增 `paddle.", "增强 `paddle.")) == []


@pytest.mark.parametrize(
    "code",
    [
        "paddle.cumsinc(x, weights,\n    axis=-1,  # 累加的轴\n    name=None)",
        "paddle.cumsinc(x, weights, axis=-1, name=None)\n其中 axis [int] 是累加的轴",
    ],
)
def test_a_parameter_may_be_described_in_the_code(chinese, code):
    bare = chinese.edit("- axis (int)：累加的轴。\n", "", "`axis` 越界", "越界")
    assert rules(bare) == ["param-undocumented"]
    assert rules(bare.edit("paddle.cumsinc(x, weights, axis=-1, name=None)", code)) == []


@pytest.mark.parametrize("sentence", ["结果与解析的公式一致", "Values match the closed form"])
def test_a_formula_is_a_reference(chinese, sentence):
    assert "reference" in asked(chinese.edit("结果与 NumPy 对比", "结果正确"), "test-plan-thin")
    assert rules(chinese.edit("结果与 NumPy 对比", sentence)) == []


def test_the_list_of_parameters_stands_in_for_a_missing_signature(chinese):
    draft = chinese.edit("paddle.cumsinc(x, weights, axis=-1, name=None)", "")
    draft = draft.edit("结果与 NumPy 对比", "结果正确", "1 到 5 维", "各种形状")
    assert "reference (NumPy or SciPy), the highest rank" in asked(draft, "test-plan-thin")
    assert "rank" not in asked(draft.edit("：输入，", "：二维的输入，"), "test-plan-thin")
    calling = draft.edit("- axis (int)：累加的轴", "- callable：作用于每一项")
    assert "reference" not in asked(calling, "test-plan-thin")


@pytest.mark.parametrize(("label", "found"), [("上一篇设计", []), ("测试规范", ["test-plan-thin"])])
def test_a_plan_may_stand_in_another_design_but_not_in_the_guide(chinese, label, found):
    pointer = f"用例如下：\n\n详见[{label}](https://example.org/plan)。"
    assert rules(with_section(chinese, "# 六、测试和验收的考量", "# 七、", pointer)) == found


def test_a_short_design_without_its_schedule_and_impact_is_no_stub(chinese):
    draft = chinese.edit("两周内完成。", "", "不改动其他模块。", "")
    assert rules(draft, "stub-proposal") == []
    untested = with_section(draft, "# 六、测试和验收的考量", "# 七、", "")
    assert rules(untested, "stub-proposal") == ["stub-proposal"]


@pytest.mark.parametrize(
    "sentence",
    [
        "实现时参考 MindSpore。",
        "做法与已有的累计函数保持一致。",
        "内部用 `paddle.sinc` 和 `paddle.cumsum` 组合。",
        "它调用 cuBLAS。",
    ],
)
def test_an_algorithm_may_be_borrowed(chinese, sentence):
    bare = chinese.edit("，沿轴遍历并求和。", "。", " 倒序遍历，再乘以 sinc 的导数", " 也是新的")
    bare = bare.edit("累加的轴", "所沿的轴")
    assert "algorithm" in asked(bare, "kernel-design-missing")
    assert rules(bare.edit("也是新的。", f"也是新的。{sentence}"), "kernel-design-missing") == []


def test_the_yaml_of_another_operator_is_not_the_entry(chinese):
    draft = chinese.edit(": cumsinc", ": cumprod")
    assert rules(draft) == ["kernel-design-missing"]
    assert asked(draft, "kernel-design-missing").endswith("give: its yaml entry.")
    assert rules(draft.edit("```yaml\n", f"```yaml\n{YAML}\n")) == []


def test_the_scalar_functions_of_eigen_have_no_rank(chinese):
    draft = chinese.edit("1 到 5 维", "各种形状", "沿轴遍历", "用 Eigen::numext::sin 遍历")
    assert rules(draft, "eigen-rank-limit") == []
    assert rules(draft.edit("::numext::sin", ""), "eigen-rank-limit") == ["eigen-rank-limit"]


@pytest.mark.parametrize("sentence", ["各框架中只有 PyTorch 提供它。", "Only PyTorch has it."])
def test_that_one_framework_alone_has_it_surveys_the_others(chinese, sentence):
    assert rules(chinese.edit("TensorFlow 没有对应的接口。", "")) == ["survey-missing-framework"]
    assert rules(chinese.edit("TensorFlow 没有对应的接口。", sentence)) == []


def test_a_general_design_names_its_task_in_place_of_an_api(chinese):
    assert rules(chinese.edit("| API名称 |", "| **任务名称** |")) == []
    assert rules(chinese.edit("| API名称 |", "| 备注 |")) == ["metadata-missing"]


@pytest.mark.parametrize(("name", "found"), [("state_dict", []), ("run_dict", ["undefined"])])
def test_the_framework_s_own_names_need_no_introduction(chinese, name, found):
    draft = chinese.edit("直接调用算子。", f"直接调用算子。`{name}` 保持原样。")
    assert [rule.partition("-")[0] for rule in rules(draft)] == found


@pytest.mark.parametrize(
    "mark",
    [
        ("依赖飞桨版本", "依赖CINN版本"),
        ("二、飞桨现状", "二、PaddleScience 现状"),
        ("# cumsinc 设计", "# CINN cumsinc 设计"),
    ],
)
def test_a_sister_project_is_not_held_to_the_framework_s_conventions(chinese, mark):
    draft = chinese.edit(
        *("paddle.cumsinc", "cumsinc", "axis", "dim", PLAN, "- 与 PyTorch 一致。", YAML, ""),
        *("TensorFlow 没有对应的接口。", "", "求张量", "求涨量"),
    )
    assert set(rules(draft)) == {
        *("typo", "survey-missing-framework", "param-naming-convention", "kernel-design-missing"),
        *("test-plan-thin", "test-reference-unavailable"),
    }
    assert rules(draft.edit(*mark)) == ["typo"]


def test_an_api_of_paddle_is_held_to_them_whoever_asked_for_it(chinese):
    draft = chinese.edit(" 设计文档", " 设计文档（PaddleScience 需要）", PLAN, "")
    assert rules(draft) == ["test-plan-thin"]


def test_the_template_of_paddle_science_has_no_comparison(chinese):
    draft = chinese.edit("# 四、对比分析\n", "", "| 版本号", "| RFC 版本号")
    assert rules(draft) == ["section-missing"]
    assert rules(draft.edit("业内方案调研", "目标调研")) == []


def test_a_word_with_a_bold_initial_is_whole(chinese):
    assert rules(chinese.edit("节省显存。", "节省显存，见 **R**equest。")) == []
    assert rules(chinese.edit("节省显存。", "节省显存，见 equest。")) == ["typo"]


def test_an_endless_path_in_the_plan_is_read_at_once(chinese):
    draft = chinese.edit("结果与 NumPy 对比", "paddle." * 20_000)
    start = time.process_time()
    assert "reference" in asked(draft, "test-plan-thin")
    assert time.process_time() - start < 20  # Quadratic time would be minutes.
