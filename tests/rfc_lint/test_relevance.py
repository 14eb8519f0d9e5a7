"""A design is asked only for what applies to its kind of API."""

import pytest

from opcheck.rfc_lint import Settings, lint_document

DEVICES, MODES, DTYPES = "- CPU 和 GPU\n", "- 动态图和静态图\n", "- float32 和 float64\n"
REFERENCE = "- 与 NumPy 对比\n"
X = "- x (Tensor)：输入，float32 或 float64。\n"


def messages(apis, design, plan=DEVICES + MODES + DTYPES + REFERENCE, slug="a", goal=""):
    text = (
        f"# {apis} 设计文档\n\n| API名称 | {apis} |\n|---|---|\n\n# 一、概述\n新增 {apis}。{goal}\n"
        f"# 五、设计思路与实现方案\n{design}\n由已有 API 组合实现。\n# 六、测试和验收的考量\n{plan}"
    )
    settings = Settings(ignore=["section-missing", "metadata-missing", "stub-proposal"])
    path = f"20240301_api_design_for_{slug}.md"
    return [finding.message for finding in lint_document(text, path=path, settings=settings)]


def test_an_api_made_of_others_may_leave_one_gap_and_not_two():
    design = f"`paddle.frac(x, name=None)`\n{X}"
    assert messages("paddle.frac", design, DEVICES + MODES + DTYPES, "frac") == []
    assert messages("paddle.frac", design, DEVICES + DTYPES, "frac") == [
        "The test plan should also state: the reference (NumPy or SciPy), dynamic graph, "
        "static graph."
    ]


def test_a_design_that_refuses_input_has_a_gap_without_error_cases():
    design = f"`paddle.frac(x, name=None)`\n{X}\n输入为复数时报错。"
    assert messages("paddle.frac", design, DEVICES + MODES + DTYPES, "frac") == [
        "The test plan should also state: the reference (NumPy or SciPy), error cases."
    ]


def test_a_move_between_devices_needs_no_reference():
    design = f"`paddle.move(x, device, name=None)`\n{X}- device (str)：设备。\n- name (str)：名称。"
    assert messages("paddle.move", design, DEVICES + DTYPES, "move") == []


def test_a_query_needs_no_name_and_no_device():
    design = "`paddle.finfo(dtype)`\n- dtype (str)：数据类型。"
    assert messages("paddle.finfo", design, DTYPES + REFERENCE, "finfo") == []


@pytest.mark.parametrize(
    "apis", ["paddle.hsplit / paddle.dsplit", "hsplit、dsplit", "paddle.hsplit", "切分 API"]
)
def test_each_of_several_apis_has_its_own_signature(apis):
    design = (
        f"`paddle.hsplit(x, axis, name=None)`\n{X}- axis (int)：轴。\n- name (str)：名称。\n\n"
        "`paddle.dsplit(x, axes, depth, name=None)`\n- axes (list)：轴。\n- depth (int)：深度。\n"
        "\n`depth` 为 0 时，`paddle.dsplit` 返回 `x`。\n"
    )
    plan = f"{DEVICES}{MODES}{DTYPES}{REFERENCE}- `depth` 为 1 时正确，见 test_dsplit_op.py\n"
    assert messages(apis, design, plan, "hsplit_dsplit") == []
    assert messages(apis, design, plan, "hsplit") == []


def test_one_misspelt_name_is_one_finding(chinese):
    spoilt = chinese.edit(
        "# paddle.cumsinc", "# paddle.cumsnic", "| paddle.cumsinc", "| paddle.cumsnic"
    )
    spoilt = spoilt.edit("节省显存。", "cumsnic 节省显存。")
    [finding] = spoilt.lint()
    assert (finding.rule, finding.line) == ("api-name-inconsistent", 1)
    assert "Also on lines 3," in finding.message


def test_a_class_and_its_function_misspelt_alike_are_one_finding(chinese):
    [finding] = chinese.edit("节省显存。", "CumSnic 和 cum_snic 节省显存。").lint()
    assert finding.rule == "api-name-inconsistent"


def test_one_misspelt_parameter_is_one_finding(chinese):
    [finding] = chinese.edit("- weights (", "- wieghts (", "- 覆盖 1", "- wieghts 覆盖 1").lint()
    assert finding.rule == "param-name-inconsistent"


@pytest.mark.parametrize(
    ("name", "design", "plan"),
    [
        ("is_same_shape", f"(x, y)`\n{X}- y (Tensor)：同上。", DTYPES),
        ("finfo", f"(x)`\n{X}", DTYPES),
        ("promote_types", "(type1, type2)`\n- type1, type2：类型。", DTYPES + REFERENCE),
        ("set_num_threads", "(n)`\n- n (int)：线程数。", "- 设置后能读出\n"),
    ],
)
def test_no_query_is_asked_for_a_name_a_device_or_a_graph(name, design, plan):
    assert messages(f"paddle.{name}", f"`paddle.{name}{design}", plan, name) == []


def test_an_operator_that_is_spelt_like_a_query_is_none():
    found = messages("paddle.is_nan", f"`paddle.is_nan(x)`\n{X}", DTYPES, "is_nan")
    assert ["name=None" in found[0], "CPU, GPU" in found[1]] == [True, True]


def test_a_move_is_known_by_its_goal():
    asked = ("paddle.Tensor.pin", "`paddle.Tensor.pin()`", DEVICES + DTYPES, "pin")
    assert messages(*asked, goal="把张量拷贝到锁页内存。") == []
    assert "the reference" in messages(*asked, goal="把张量加一。")[0]


@pytest.mark.parametrize(
    ("x", "goal", "is_asked"),
    [
        ("输入", "沿轴求和。", True),
        ("至少一维", "沿轴求和。", True),
        ("输入向量", "求矩阵。", False),
        ("输入", "由一维张量求矩阵。", False),
    ],
)
def test_the_highest_rank_is_asked_only_where_it_is_open(x, goal, is_asked):
    design = f"`paddle.powers(x, name=None)`\n- x (Tensor)：{x}，float32。"
    [message] = messages("paddle.powers", design, DTYPES, "powers", goal)
    assert ("rank" in message) == is_asked


@pytest.mark.parametrize(
    ("place", "statement"),
    [
        ("直接调用算子。", "输入只支持浮点类型。"),
        ("直接调用算子。", "支持的数据类型与 `paddle.cumsum` 一致。"),
        ("直接调用算子。", "\n```\nassert x.dtype in [paddle.float32]\n```"),
        ("直接调用算子。", "\n```\nPD_REGISTER_KERNEL(cumsinc, CPU, ALL_LAYOUT, K, float)\n```"),
        ("只遍历一次。", "Paddle 将支持 float32。"),
    ],
)
def test_dtypes_may_be_stated_outside_the_list_of_parameters(chinese, place, statement):
    bare = chinese.edit("，数据类型为 float32 或 float64", "", "，数据类型与 x 相同", "")
    assert [finding.rule for finding in bare.lint()] == ["param-dtypes-missing"]
    assert bare.edit(place, place + statement).lint() == []


@pytest.mark.parametrize(
    "sentence",
    [
        "数学上 cumsinc(input, dim) 表示累加。",
        "设 A 为 m x n 矩阵，输出为 N x C x H x W 的张量。",
        "It would maximise the colour, as we perceive it, in 行尾 and 更佳。",
    ],
)
def test_background_is_no_signature_and_no_slip(chinese, sentence):
    context = "It is perceived to maximize the color: 行为更加。" * 4
    assert chinese.edit("逐项累加。", f"逐项累加。{sentence}{context}").lint() == []


def test_to_follow_the_method_of_eigen_is_not_to_call_it(chinese):
    spoilt = chinese.edit("1 到 5 维", "各种形状", "沿轴遍历", "参考 Eigen3 的算法遍历")
    assert spoilt.lint(select=["eigen-rank-limit"]) == []
    assert spoilt.edit("Eigen3 的算法", "Eigen3 ").lint(select=["eigen-rank-limit"])


@pytest.mark.parametrize("apis", ["paddle.rand / paddle.nn.initializer.Uniform", "paddle.rand"])
def test_apis_that_are_extended_through_a_shared_helper_are_all_the_subject(apis):
    design = (
        "paddle.rand 和 paddle.nn.initializer.Uniform 都改为调用它：\n"
        "```python\ndef draw(shape, name=None):\n    ...\n```\n`shape` 是结果的形状。"
    )
    assert messages(apis, design, slug="complex_draw") == []


def test_an_api_that_only_the_goal_names_is_checked_like_the_title_s():
    design = f"`paddle.hstack(x, name=None)`\n{X}\n`paddle.vstack(x, gap, name=None)`"
    [message] = messages("paddle.hstack", design, slug="hstack", goal="还有 paddle.vstack。")
    assert message.startswith("No description of: gap.")


@pytest.mark.parametrize(
    ("api", "signature"),
    [
        ("paddle.device.cuda.peak_bytes", "(x)"),
        ("paddle.clear_cache", "(x)"),
        ("paddle.warm_up", "(steps) -> None"),
        ("paddle.io.ZipDataset", "(x)"),
        ("paddle.nn.BufferList", "(x)"),
        ("paddle.optimizer.lr.SawDecay", "(x)"),
        ("paddle.Tensor.batch_dim", "(x)"),
    ],
)
def test_what_computes_nothing_is_asked_for_no_dtype_numpy_device_or_graph(api, signature):
    design = f"`{api}{signature}`\n- x (Tensor)：张量。\n\n`steps` 是次数。只支持动态图。"
    plan = "- 调用后状态正确\n# 三、业内方案调研\nPyTorch 和 TensorFlow 都有。"
    assert messages(api, design, plan, api.rpartition(".")[2]) == []
    asked = " ".join(
        messages("paddle.wave", design.replace(api + signature, "paddle.wave(x)"), plan)
    )
    assert all(item in asked for item in ("dtypes of: x", "omits NumPy", "GPU", "static graphs"))


def test_a_random_result_needs_no_reference():
    def asked(name):
        return messages(f"paddle.{name}", f"`paddle.{name}(x, name=None)`\n{X}", DTYPES, name)

    assert "reference" not in asked("row_dropout")[0]
    assert "reference" in asked("row_scale")[0]


def test_a_project_that_adds_no_api_is_asked_nothing_of_one(chinese):
    thin = chinese.edit("覆盖 CPU 和 GPU", "达到论文的精度", "TensorFlow 没有对应的接口。", "")
    project = thin.edit(
        *("新增 `paddle.cumsinc`", "复现一个模型", "paddle.cumsinc(x,", "train(x,"),
        *("| API名称 | paddle.cumsinc |", "| 任务 | 复现 |", "# paddle.cumsinc", "# 模型"),
    )
    rules = ["test-plan-thin", "survey-missing-framework", "metadata-missing"]
    assert len(thin.lint(select=rules)) == 2
    assert project.lint(select=rules) == []


def test_eigen_limits_no_optimizer_and_no_api_without_a_kernel(chinese):
    spoilt = chinese.edit("1 到 5 维", "各种形状", "沿轴遍历", "用 Eigen 遍历")
    rule = ["eigen-rank-limit"]
    assert spoilt.lint(select=rule)
    assert spoilt.edit("paddle.cumsinc", "paddle.optimizer.cumsinc").lint(select=rule) == []
    assert messages("paddle.frac", f"`paddle.frac(x, name=None)`\n{X}\nEigen 也这样算。") == []


def test_a_plan_may_waive_devices_and_modes_for_an_api_made_of_others():
    design, plan = f"`paddle.frac(x, name=None)`\n{X}", DTYPES + REFERENCE
    scenes = "- 硬件场景\n- 编程范式场景\n"
    assert messages("paddle.frac", design, f"{plan}这两项不必测试：\n{scenes}", "frac") == []
    assert "CPU, GPU" in messages("paddle.frac", design, plan + scenes, "frac")[0]


def test_a_method_far_from_the_parameters_is_no_misnamed_one():
    def found(gap):
        design = f"`paddle.distribution.Coin(probs)`\n`probs` 是正面的概率。{gap}- `prob` 求概率"
        return messages("paddle.distribution.Coin", design, slug="coin")

    assert found("\n" * 20) == []
    assert "'prob' where" in found("\n")[0]


def test_work_on_a_module_that_computes_nothing_is_asked_for_no_numbers():
    asked = ("共享内存", "改用文件句柄。", "- 进程退出后没有残留\n", "shared_memory")
    assert messages(*asked, goal="完善 paddle.multiprocessing 模块。") == []


def test_one_of_several_apis_may_stand_for_its_siblings(chinese):
    def found(other):
        listed = chinese.edit("cumsinc", "cum_sinc", "# paddle.", f"# paddle.{other} / paddle.")
        return listed.lint(select=["api-name-inconsistent"])

    assert found("cum_cosc") == []
    assert "paddle.frac" in found("frac")[0].message


def test_matrices_in_the_background_ask_for_no_rank(chinese):
    plain = chinese.edit("1 到 5 维", "各种形状", "axis", "step", "沿给定的轴", "")
    assert plain.edit("信号处理", "矩阵论").lint() == []
    assert "rank" in plain.edit("求张量", "求矩阵").lint()[0].message


def test_only_what_computes_nothing_may_decline_the_survey():
    def found(api):
        plan = f"{DEVICES}{MODES}{DTYPES}# 三、业内方案调研\n不涉及。"
        return messages(api, f"`{api}(x, name=None)`\n{X}", plan)

    assert found("paddle.utils.pack") == []
    assert "The survey omits" in found("paddle.pack")[0]
