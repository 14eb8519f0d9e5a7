import datetime

import pytest

from opcheck.rfc_lint import PlanFacts, lint_document, read_claims, rfc_file_name, rfc_skeleton

DAY = datetime.date(2024, 3, 1)


def claims(plan):
    return {f"{claim.kind}:{claim.value}" for claim in read_claims(f"# 测试\n\n{plan}\n")}


def test_each_claim_comes_with_its_place(chinese):
    found = [(c.kind, c.value, chinese.at(c)[:3]) for c in read_claims(chinese.text)]
    assert found == [
        ("device", "cpu", "CPU"),
        ("device", "cuda", "GPU"),
        ("mode", "eager", "动态图"),
        ("mode", "static", "静态图"),
        ("dtype", "float32", "flo"),
        ("dtype", "float64", "flo"),
        ("rank", "5", "5 维"),
        ("backward", "backward", "反向的"),
    ]


@pytest.mark.parametrize(
    ("plan", "expected"),
    [
        ("支持FP16、bf16和float32/64", "dtype:float16 dtype:bfloat16 dtype:float32 dtype:float64"),
        ("动静态图都测", "mode:eager mode:static"),
        ("二到三维", "rank:3"),
        ("0-D to 6-D inputs", "rank:6"),
        ("2D/3D 以及 10 维", "rank:10"),
        ("Ranks from 0 to 9.", "rank:9"),
        ("沿第 2 维和最后一维求和", ""),
        ("支持 float32，不支持 float16", "dtype:float32"),
        ("CPU only; the GPU is not tested.", "device:cpu"),
        ("float32（不含 float16）", "dtype:float32"),
        ("无需验证反向", ""),
        ("输入为 int32 时报错", ""),
        ("float32 结果正确，int32 会抛出异常", "dtype:float32"),
        ("输入为 int32，应当报错", ""),
        ("不支持的类型：\n- int8\n- bool\n\n支持 float64", "dtype:float64"),
        ("- 异常测试\n  - 7 维的输入\n- 3 维", "rank:3"),
        ("NumPy 没有现成的函数，所以自己实现：\n1. 测试 CPU", "device:cpu"),
        ("keepdim 为 bool 时正确", ""),
        ("设置 stop_gradient", ""),
        ("```python\nx = x.astype('int8').cuda()\n```", ""),
    ],
)
def test_only_promises_are_claims(plan, expected):
    assert claims(plan) == set(expected.split())


def test_a_document_with_no_test_plan_claims_nothing():
    assert read_claims("# 概述\n\nfloat32 on CPU\n") == []


@pytest.mark.parametrize("language", ["en", "zh"])
def test_a_skeleton_lacks_only_what_its_author_must_write(language):
    text = rfc_skeleton("linalg_foo", date=DAY, language=language)
    findings = lint_document(text, path=rfc_file_name("linalg_foo", DAY))
    assert {f.severity for f in findings} == {"warning"}
    prompts = {number for number, line in enumerate(text.split("\n"), 1) if "TODO" in line}
    assert {f.line for f in findings if f.rule == "template-leftover"} == prompts


@pytest.mark.parametrize("language", ["en", "zh"])
@pytest.mark.parametrize("backward", [True, False])
def test_a_plan_written_from_facts_passes_and_claims_those_facts(language, backward):
    facts = PlanFacts(
        dtypes=("bfloat16", "bool", "complex128"),
        highest_rank=10,
        reference="SciPy",
        backward=backward,
        error_cases=("an int8 input. It has rank 12", "a 0-D input"),
    )
    text = rfc_skeleton("foo", date=DAY, facts=facts, language=language)
    assert not [f for f in lint_document(text) if f.rule.startswith("test-")]
    expected = {"cpu", "cuda", "eager", "static", "10", *facts.dtypes, *["backward"] * backward}
    assert {claim.value for claim in read_claims(text)} == expected
