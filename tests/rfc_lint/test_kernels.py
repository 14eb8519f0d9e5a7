"""A new kernel is noticed however a design brings it in, and must be needed throughout."""

import pytest

from opcheck.rfc_lint import Settings, lint_document

EVERYTHING = "its name and signature; its yaml entry; its backward, or why it has none."
NEEDS, NO_OP = "缺少这个功能，要新写一个 kernel。", "无需新的底层 OP。"


def findings(operator, *, apis=("wave",), title="", status="", schedule="", code=""):
    paths = " / ".join(f"paddle.{api}" for api in apis)
    signatures = "\n\n".join(f"`paddle.{api}(x, name=None)`" for api in apis)
    text = (
        f"# {paths} {title}设计文档\n# 一、概述\n新增 {paths}。\n# 二、飞桨现状\n{status}\n"
        f"# 五、设计思路与实现方案\n## 命名与参数设计\n{signatures}\n## 底层OP设计\n{operator}\n"
        f"## API实现方案\n逐元素求值。\n{code}\n# 七、可行性分析和排期规划\n{schedule}\n"
    )
    settings = Settings(select=["kernel-design-missing", "kernel-need-inconsistent"])
    return lint_document(text, settings=settings)


@pytest.mark.parametrize(
    ("operator", "elsewhere"),
    [
        ("求值的部分在 C++ 中实现。", {}),
        ("The loop is written in C++.", {}),
        ("仿照现有的 erf 算子来实现。", {}),
        ("代码放在 `paddle/phi/kernels/cpu/wave_kernel.cc`。", {}),
        ("见下。", {"code": "```python\nreturn _C_ops.wave(x)\n```"}),
        ("把循环下沉到 cpp。若输入为空，则直接返回。", {}),
        ("这里涉及底层OP。", {}),
        ("算子里调用 LAPACK 的 gesv。", {}),
        ("见下。", {"status": NEEDS}),
        ("见下。", {"schedule": "第一周完成 GPU kernel。"}),
    ],
)
def test_a_new_operator_is_asked_for_its_signature_yaml_and_backward(operator, elsewhere):
    [finding] = findings(operator, **elsewhere)
    assert finding.message.endswith(f"give: {EVERYTHING}")


@pytest.mark.parametrize(
    ("operator", "elsewhere"),
    [
        ("新增 `WaveKernel`，没有反向。\n```yaml\n- op : wave\n```", {}),
        ("PyTorch 在 C++ 中实现，这里由 `paddle.sin` 组合。", {}),
        ("复用已有的 wave 算子。", {"code": "```python\nreturn _C_ops.wave(x)\n```"}),
        ("见下。", {"code": "```python\nreturn _C_ops.sin(x)\n```"}),
        (NO_OP, {"code": "```cpp\nvoid SinKernel(const DenseTensor& x);\n```"}),
        ("见下。", {"status": "飞桨为 sin 实现了 kernel。"}),
        ("若速度不够，就下沉到 C++。", {}),
        ("已有的 solve 算子会调用 LAPACK。", {}),
        ("为窗口增加 kernel_size 的检查。", {}),
        ("为 `WaveKernel` 增加复数的 kernel。", {"title": "支持复数"}),
    ],
)
def test_nothing_is_asked_of_a_kernel_that_is_designed_or_exists(operator, elsewhere):
    assert findings(operator, **elsewhere) == []


@pytest.mark.parametrize("api", ["isodd", "bitwise_rotate", "wave_", "random_wave"])
def test_what_has_no_gradient_is_asked_for_no_backward(api):
    [finding] = findings("新增一个 kernel。", apis=[api])
    assert finding.message.endswith("give: its name and signature; its yaml entry.")


@pytest.mark.parametrize("operator", [NO_OP, "不涉及", "由 Python 组合。", "No kernel is needed."])
@pytest.mark.parametrize(
    "elsewhere",
    [{"status": NEEDS}, {"status": "It needs a new kernel."}, {"schedule": "两天写完 CUDA 算子。"}],
)
def test_a_kernel_that_is_needed_and_denied_is_one_finding(operator, elsewhere):
    [finding] = findings(operator, **elsewhere)
    assert finding.rule == "kernel-need-inconsistent"
    assert "line 10 says" in finding.message


@pytest.mark.parametrize(
    ("operator", "elsewhere"),
    [
        (NO_OP, {"status": "没有对应的 kernel。"}),
        (NO_OP, {"schedule": "如果太慢，再开发 kernel。"}),
        ("不需要 CPU kernel，也不需要反向算子。", {"status": NEEDS}),
        (f"ripple {NO_OP}", {"status": f"wave {NEEDS}", "apis": ["wave", "ripple"]}),
    ],
)
def test_statements_about_different_kernels_agree(operator, elsewhere):
    assert "kernel-need-inconsistent" not in [f.rule for f in findings(operator, **elsewhere)]
