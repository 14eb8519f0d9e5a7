"""Each rule finds its fault, at its place, and nothing else; and lets the look-alikes pass."""

import pytest

from opcheck.rfc_lint import all_rules, apply_fixes

GOAL = "省去中间结果，节省显存。"
STATUS = "可以用 `paddle.sinc` 和 `paddle.cumsum` 组合，但会多出一个临时张量。"
PLAN = "`axis` 越界时抛出异常，其余情况直接调用算子。"
TEST = "- 越界的轴会报错。"
END = "# 附件及参考资料\n"
TORCH = "[torch.sinc](https://pytorch.org/docs/stable/generated/torch.sinc.html)"
SIGNATURE = "paddle.cumsinc(x, weights, axis=-1, name=None)"
NAME = "- name (str，可选)：一般无需设置。\n"
BACKWARD = "反向的 `CumsincGradKernel` 倒序遍历，再乘以 sinc 的导数。\n"

# The rule, the edits, the text at the finding, and a piece of its message.
CHINESE_FAULTS = [
    ("section-missing", ("# 七、可行性分析和排期规划\n", ""), "# 八", "可行性分析"),
    ("section-missing", ("# 八、影响面\n", "```\n# 八、影响面\n```\n"), "# 名词解释", "Impact"),
    ("section-empty", ("两周内完成。", ""), "# 七", "Fill it in"),
    ("section-empty", ("两周内完成。", "<!-- 两周 -->\n-\n"), "# 七", "is empty"),
    ("section-empty", (GOAL, ""), "## 3、意义", "意义"),
    ("metadata-missing", ("| 版本号 | V1.0 |\n", ""), "| API名称", "版本号"),
    ("metadata-missing", ("| author |", "| |"), "| 提交作者", "Author"),
    ("date-invalid", ("2024-03-01", "2024-02-30"), "2024-02-30", "YYYY-MM-DD"),
    ("date-invalid", ("2024-03-01", "2024-03-1"), "2024-03-1", "2024-03-01"),
    ("date-invalid", ("2024-03-01", "下周"), "下周", "not a valid date"),
    ("date-mismatch", ("2024-03-01", "2024年3月2日"), "2024年", "20240301"),
    ("date-mismatch", ("2024-03-01", "2023-03-01", "V1.0", "V2.0"), "2023", "20240301"),
    ("template-leftover", ("| 20240301_api", "| 设计文档文件名称 api"), "| 文件名", "hint"),
    ("filename-mismatch", ("| 20240301_api", "| 20220301_api"), "20220301", "rename"),
    ("template-leftover", ("V1.0", "此设计文档的版本号"), "| 版本号", "hint"),
    (
        "template-leftover",
        (TEST, f"{TEST}\n\n参考：[新增 API 测试及验收规范](a.html)"),
        "参考",
        "hint",
    ),
    ("template-leftover", ("两周内完成。", "待补充"), "待补充", "placeholder"),
    ("markup-residue", ("V1.0", "V1.0 `<br>`"), " `<br>`", "backticks"),
    ("markup-residue", (GOAL, "见 :ref:`guide`。"), ":ref:", "reStructuredText"),
    ("markup-residue", (GOAL, f"{GOAL}\n::::::"), "::::::", "reStructuredText"),
    ("markup-residue", (GOAL, f"{GOAL}</span>"), "</span>", "stray"),
    ("markup-residue", (GOAL, "省去 `sinc 的结果。"), "`sinc", "partner"),
    ("markup-residue", (END, f"{END}```\n"), "```", "never ends"),
    ("copy-paste-leftover", (GOAL, "需要新增 transpose 的计算逻辑。"), "transpose", "cumsinc"),
    ("copy-paste-leftover", (TEST, f"{TEST}写在 test_frac_op.py 中。"), "frac", "cumsinc"),
    ("copy-paste-leftover", ("两步完成。", "两步。其中的 `F.relu` 很快。"), "relu", "cumsinc"),
    ("api-name-inconsistent", ("# paddle.cumsinc", "# paddle.frac"), "paddle.frac", "cumsinc"),
    ("api-name-inconsistent", ("| paddle.cumsinc", "| paddle.cumsnic"), "paddle.cum", "cumsinc"),
    ("api-name-inconsistent", ("| paddle.", "| paddle.signal."), "paddle.cum", "signal"),
    ("api-name-inconsistent", ("paddle.cumsinc(", "paddle.cumisnc("), "cumisnc", "cumsinc"),
    ("api-name-inconsistent", ("paddle.cumsinc(", "torch.cumsinc("), "torch", "'paddle'"),
    ("api-name-inconsistent", ("`paddle.cumsinc`", "`paddle.cum_sinc`"), "paddle.cum_", "cumsinc"),
    ("undefined-identifier", (PLAN, f"{PLAN}不需要 `infer_flags` 参数。"), "infer_flags", "never"),
    ("undefined-identifier", (PLAN, f"{PLAN}`wieghts` 可以广播。"), "wieghts", "'weights'?"),
    ("undefined-identifier", (TEST, f"{TEST}`keepdim` 为真时正确。"), "keepdim", "no parameter"),
    ("param-name-inconsistent", ("- axis (int)", "- dim (int)"), "dim", "'axis'"),
    ("param-name-inconsistent", ("- weights (", "- weight ("), "weight", "'weights'"),
    ("param-name-inconsistent", (TEST, "- `input` 为空时报错。"), "input", "'x'"),
    (
        "param-name-inconsistent",
        (PLAN, f"{PLAN}\n\n```python\ndef cumsinc(x, w, axis=-1, name=None):\n```"),
        "w, axis",
        "'weights'",
    ),
    ("param-undocumented", ("axis=-1,", "axis=-1, reverse=False,"), "reverse", "of: reverse."),
    ("param-undocumented", (NAME, ""), "name=None", "of: name."),
    ("param-dtypes-missing", ("，数据类型为 float32 或 float64", ""), "x (Tensor)", "x, weights"),
    ("param-dtypes-missing", ("，数据类型与 x 相同", ""), "weights (", "of: weights."),
    ("param-naming-convention", ("axis", "dim"), "paddle.cumsinc(", "'axis' for 'dim'"),
    ("param-naming-convention", (", name=None", "", NAME, ""), "paddle.cumsinc(", "name=None"),
    (
        "param-naming-convention",
        ("(x,", "(input,", "- x ", "- input ", "与 x ", "与 input "),
        "paddle.cumsinc(",
        "'x' for 'input'",
    ),
    ("typo", ("临时张量", "临时涨量"), "涨量", "张量"),
    ("typo", ("反向的梯度", "反向的梯渡"), "梯渡", "梯度"),
    ("typo", ("直接调用", "直接掉用"), "掉用", "调用"),
    ("typo", (GOAL, "可以服用现有代码。"), "服用", "复用"),
    ("typo", (GOAL, "返回 Tennsor。"), "Tennsor", "'Tensor'"),
    ("typo", (GOAL, "沿 dimention 计算。"), "dimention", "'dimension'"),
    ("typo", (GOAL, "先 devide 再相加。"), "devide", "'divide'"),
    ("typo", ("develop", "devlop"), "devlop", "'develop'"),
    ("typo", ("两步完成。", "两步，没有 `np.cumsnic`。"), "cumsnic", "'cumsinc'"),
    ("ambiguous-multiply", (GOAL, "结果是 sin(t) x weights。"), "x weights", "*"),
    ("ambiguous-multiply", (GOAL, "形状是 m x n。"), "x n", "*"),
    (
        "link-mismatch",
        (END, f"{END}[文档](https://numpy.org/doc/stable/reference/generated/numpy.tril.html)"),
        "https",
        "'tril'",
    ),
    ("link-missing", ("两步完成。", "两步完成，文档链接："), "文档链接", "no address"),
    ("link-missing", (GOAL, "见[论文]()。"), "[论文]", "no address"),
    ("link-missing", (TORCH, "\n```python\ndef sinc(x):\n    return x\n```\n"), "# 三", "source"),
    ("link-mirror", (END, f"{END}https://github.com.example.org/a/b"), "https", "example.org"),
    ("link-mirror", (END, f"{END}[a](https://example.org/https://github.com/a)"), "https", "orig"),
    ("test-plan-thin", ("CPU 和 GPU", "CPU"), "# 六", "state: GPU."),
    ("test-plan-thin", ("动态图和静态图", "动态图"), "# 六", "state: static graph."),
    ("test-plan-thin", ("- 覆盖 float32 和 float64。\n", ""), "# 六", "state: the dtypes by name."),
    ("test-plan-thin", ("- 结果与 NumPy 对比。\n", ""), "# 六", "state: the reference"),
    ("test-plan-thin", ("1 到 5 维", "多维"), "# 六", "state: the highest rank."),
    ("test-plan-thin", ("- 检查反向的梯度。\n", "", TEST, ""), "# 六", "backward, error cases."),
    ("test-reference-unavailable", ("与 NumPy 对比", "与 MindSpore 对比"), "MindSpore", "NumPy"),
    ("survey-missing-framework", ("TensorFlow 没有对应的接口。", ""), "# 三", "omits TensorFlow."),
    ("survey-missing-framework", ("NumPy 也需要两步完成。", ""), "# 三", "omits NumPy/SciPy."),
    ("status-too-thin", (STATUS, "飞桨还没有 `paddle.cumsinc`。"), "# 二", "closest"),
    ("status-too-thin", (STATUS, "没有，但可以组合已有的 API。"), "# 二", "closest"),
    ("kernel-design-missing", ("- op : cumsinc\n", ""), "## 底层", "give: its yaml entry."),
    (
        "kernel-design-missing",
        (BACKWARD, "", "  backward : cumsinc_grad\n", ""),
        "## 底层",
        "give: its backward",
    ),
    (
        "kernel-design-missing",
        ("，沿轴遍历并求和", "", "倒序遍历，再乘以 sinc 的导数", "同上", "累加的轴", "轴"),
        "## 底层",
        "give: its algorithm",
    ),
    ("kernel-need-inconsistent", (PLAN, "无需新的 OP。"), "新增 `C", "none"),
    ("kernel-yaml-inconsistent", ("func : cumsinc", "func : frac"), "frac", "does not"),
    ("dygraph-only", (SIGNATURE, f"@dygraph_only\n{SIGNATURE}"), "dygraph_only", "static"),
    ("dygraph-only", (PLAN, f"{PLAN}暂不支持静态图。"), "不支持静态图", "static"),
    (
        "eigen-rank-limit",
        (PLAN, f"{PLAN}CPU 上借助 Eigen。", "1 到 5 维", "多维"),
        "Eigen",
        "ranks",
    ),
]
ENGLISH_FAULTS = [
    ("section-missing", ("## 4. Comparison\n", ""), "## 5. Design", "Comparison"),
    ("api-name-inconsistent", ("sparse.isinf", "sparse.is_inf"), "paddle.sparse", "is 'isinf'"),
    ("kernel-yaml-inconsistent", ("IsfiniteInferMeta", "UnchangedInferMeta"), "Unchanged", "bool"),
    ("kernel-yaml-inconsistent", ("  kernel :", "  backward : g\n  kernel :"), "g", "no gradient"),
    ("kernel-yaml-inconsistent", (" and `IsinfCsrKernel`", ""), "isinf_csr", "does not"),
    (
        "kernel-design-missing",
        (" or CSR", "", " and `IsinfCsrKernel`", "", "isinf_csr{sparse_csr -> sparse_csr}", ""),
        "## 5. Design",
        "give: how it treats CSR.",
    ),
    ("dygraph-only", ("no backward.", "no backward. It is dygraph only."), "dygraph", "static"),
    ("test-reference-unavailable", ("with NumPy", "with PyTorch"), "PyTorch", "NumPy"),
    ("typo", ("dense tensors", "spares tensors"), "spares", "'sparse'"),
    ("typo", ("keeps the pattern", "keeps the patern"), "patern", "'pattern'"),
]
HARMLESS = [
    ("# 五、设计思路与实现方案", "### 5. 方案设计"),
    ("# 七、可行性分析和排期规划", "#七 、可行性分析及规划排期"),
    ("# 八、影响面", "**八、影响面**"),
    ("# 八、影响面", "<br>\n# 八、影响面"),
    ("# 四、对比分析", "对比分析\n========"),
    ("NumPy 也", "### 实现方案\n\nNumPy 也"),
    ("| author |", '<input type="checkbox"> | Tennsor |<br>'),
    ("| 20240301_api_design_for_cumsinc.md", r"| `20240301_api\_design_for_cumsinc.md`<br>"),
    (GOAL, "计算自然指数，同时现有的代码不变；单侧检验和经纬度都不涉及。"),
    (GOAL, "卷积核是 3 x 3，输入 x 和 weights 都不变。"),
    (GOAL, "它和 `paddle.hsplit`、sgemm、dgemm 无关。"),
    (GOAL, "比 `a\nb` 短，也比 ``a`b`` 短，是 x<sup>2</sup>。"),
    (GOAL, "服务端接收到限制，频域值不变，估算字节数，在周期中，它也有劣势。"),
    (GOAL, "请 @tensro 看 [mpnet](https://example.org/mpnet)。"),
    ("，数据类型为 float32 或 float64", "", "覆盖 float32", "只支持 float32"),
    (
        *("，数据类型为 float32 或 float64", ""),
        *(PLAN, f"{PLAN}\n```cpp\nPD_REGISTER_KERNEL(cumsinc, CPU, K, float, double) {{}}\n```"),
    ),
    ("1 到 5 维", "多种长度", "- x (Tensor)：", "- x (Tensor)：1-D，"),
    ("- 结果与 NumPy 对比。", "- 结果与 `paddle.cumsum` 的组合保持一致。"),
    ("## 1、相关背景\n", "## 1、相关背景\n它对 input 的每个元素求 sinc。\n"),
    (GOAL, "形参 `input` 改为 `x`。"),
    (GOAL, "参考 transpose 新增 cumsinc API。"),
    (PLAN, f"{PLAN}不使用 Eigen，也不加 dygraph_only。"),
    (PLAN, f"{PLAN}先展平为一维，再调用 Eigen。"),
    (PLAN, f"{PLAN}不仅支持动态图，也支持静态图。"),
    (PLAN, f"{PLAN}原位版本只支持动态图。"),
    (PLAN, f"{PLAN}新增参数 `block_size` 只在内部使用。"),
    (TEST, f"{TEST}\n- 在本地与 PyTorch 对比。"),
    (STATUS, "没有类似的功能，也无法组合实现。"),
    ("TensorFlow 没有对应的接口。", "其他框架都没有实现。"),
    ("2024-03-01", "2024-05-06", "V1.0", "V2.0"),
    (GOAL, "返回形为 `[1]` 的张量，行为与输入的行为一样，行为不变。"),
    (GOAL, "输出的形状是 B X M X N。"),
    (PLAN, f"{PLAN}下标不超过 input_length，即 input 的长度。"),
    ("，数据类型为 float32 或 float64", "", "覆盖 float32", "`x` 为 float32"),
    ("覆盖 CPU 和 GPU", "覆盖各种设备"),
    ("- 覆盖 CPU 和 GPU。\n- 覆盖动态图和静态图。", "- 单测继承 OpTest。"),
    ("覆盖 CPU 和 GPU", "覆盖 GPU", PLAN, f"{PLAN}暂不实现 CPU kernel。"),
    ("- 覆盖 CPU 和 GPU。\n", "", PLAN, f"{PLAN}\n\n### 测试\n\n在 CPU 和 GPU 上运行。"),
    (PLAN, f"{PLAN}借助 `graph_kind` 区分，`in_eager_mode` 为真时直接返回。"),
    ("- 结果与 NumPy 对比。", "- 手写一个逐项累加的函数，比较两者的结果。"),
    (TEST, f"{TEST}\n\n容差来自这个实验：\n```python\nimport torch\n```"),
    ("- op : cumsinc\n", "", PLAN, f"{PLAN}算子由 `CumsincOpMaker` 注册。"),
    ("- x (Tensor)：输入，", "输入张量的"),
    ("# 名词解释", "# 九、评审记录\n\n# 名词解释"),
    (BACKWARD, f"{BACKWARD}配套的工具函数不涉及底层 OP。\n"),
    (TEST, f"{TEST}\n- `fill_inputs` 准备输入。"),
    (PLAN, f"{PLAN}`scan` 已支持 `lanes`, `tiles` 等参数。"),
    ("与 NumPy 对比", "与 Python 写的参考实现对比"),
    (STATUS, "没有这个功能，也不可用组合代替。"),
    ("，沿轴遍历并求和", "，仿照 cumsum 的 kernel", "倒序遍历，再乘以 sinc 的导数", "同上"),
    (END, f"{END}https://tensorflow.google.cn/api_docs/python/tf/math/cumsum"),
    (END, f"{END}https://raw.githubusercontent.com/a/b https://a.github.io/b"),
]


def check(draft, rule, edits, place, message):
    spoilt = draft.edit(*edits)
    # These faults leave a gap in the test plan too: a rank, or a backward.
    widens_plan = rule in ("eigen-rank-limit", "kernel-yaml-inconsistent")
    findings = spoilt.lint(ignore=["test-plan-thin"] * widens_plan)
    assert {finding.rule for finding in findings} == {rule}
    assert spoilt.at(findings[0]).startswith(place)
    assert message in findings[0].message
    translated = spoilt.lint(language="zh", select=[rule])[0]
    assert (translated.line, translated.column) == (findings[0].line, findings[0].column)
    assert translated.message.endswith(("。", "？"))


def test_a_sound_document_has_no_findings(chinese, english):
    assert chinese.lint() == []
    assert english.lint() == []


@pytest.mark.parametrize(("rule", "edits", "place", "message"), CHINESE_FAULTS)
def test_one_fault_gives_one_kind_of_finding(chinese, rule, edits, place, message):
    check(chinese, rule, edits, place, message)


@pytest.mark.parametrize(("rule", "edits", "place", "message"), ENGLISH_FAULTS)
def test_faults_are_found_in_english_too(english, rule, edits, place, message):
    check(english, rule, edits, place, message)


@pytest.mark.parametrize("edits", HARMLESS)
def test_what_only_looks_like_a_fault_passes(chinese, edits):
    assert chinese.edit(*edits).lint() == []


def test_every_rule_for_documents_has_a_case():
    tested = {case[0] for case in CHINESE_FAULTS} | {"stub-proposal"}
    assert tested == {rule.name for rule in all_rules() if not rule.name.startswith("pr-")}
    assert len(tested) == 30


def test_a_short_document_with_two_gaps_is_a_stub(english):
    one_gap = english.edit("One week.", "")
    two_gaps = one_gap.edit("Test plan", "Notes")
    assert one_gap.lint(select=["stub-proposal"]) == []
    [finding] = two_gaps.lint(select=["stub-proposal"])
    assert "Test plan; Feasibility and schedule" in finding.message


def test_a_design_that_only_lacks_its_heading_is_no_gap_of_a_stub(chinese):
    headless = chinese.edit("# 五、设计思路与实现方案", "", "两周内完成。", "")
    assert headless.lint(select=["stub-proposal"]) == []
    assert headless.edit("## 命名", "", "## 底层", "", "## API", "").lint(select=["stub-proposal"])


def test_an_empty_section_is_an_error_and_an_empty_subsection_a_warning(chinese):
    findings = chinese.edit(GOAL, "", "两周内完成。", "").lint(select=["section-empty"])
    assert [finding.severity for finding in findings] == ["warning", "error"]


def test_the_name_of_a_copied_document_is_found_where_it_is_not_cited(chinese):
    copied = chinese.edit("# paddle.cumsinc", "# paddle.frac", GOAL, "frac 很常用。\n\n参考 frac。")
    [finding] = copied.lint(select=["copy-paste-leftover"])
    assert copied.at(finding) == "frac 很常用。"


def test_a_repeated_slip_is_one_finding_that_fixes_them_all(chinese):
    spoilt = chinese.edit("张量", "涨量")
    [finding] = spoilt.lint()
    assert finding.message.endswith("Also on line 27.")
    assert apply_fixes(spoilt.text, [finding]) == chinese.text


@pytest.mark.parametrize(
    "edits",
    [
        ("2024-03-01", "2024-03-1"),
        ("cumsinc.md", "CumSinc"),
        ("V1.0", "V1.0 `<br>`"),
        ("(Tensor)", "(Tensoor)"),
        ("(https://pytorch", "(https://example.org/https://pytorch"),
    ],
)
def test_a_safe_fix_restores_the_document(chinese, edits):
    spoilt = chinese.edit(*edits)
    assert apply_fixes(spoilt.text, spoilt.lint()) == chinese.text


@pytest.mark.parametrize(
    "edits",
    [
        ("2024-03-01", "2024-03-2"),
        ("| 20240301_api", "| 20220301_api"),
        ("1 到 5 维", "1 到 5 维，各种纬度"),
        ("直接调用", "直接掉用"),
        (SIGNATURE, f"{SIGNATURE}  # 涨量, Tensoor"),
    ],
)
def test_a_doubtful_correction_is_left_to_the_author(chinese, edits):
    findings = chinese.edit(*edits).lint()
    assert findings
    assert not any(finding.fixes for finding in findings)
