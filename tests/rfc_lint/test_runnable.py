import pytest

from opcheck.rfc_lint import runnable_functions

HEAD = (
    "# paddle.cdist 设计文档\n\n| API名称 | paddle.cdist |\n|---|---|\n\n# 一、概述\n新增 cdist。\n"
)


def design(section, code, fence="```python"):
    return f"{HEAD}# {section}\n{fence}\n{code}\n```\n"  # The code starts on line 10.


def found(text):
    return [(f.name, f.line, f.last_line, f.operators) for f in runnable_functions(text)]


@pytest.mark.parametrize("fence", ["```python", "```Python", "```", "``` py title=a"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_function_is_found_beside_examples_and_pasted_output(fence, newline):
    code = "def cdist(x, y):\n    return F.relu(concat([x, y]))\n"
    code += "\ncdist(a, b)\nTensor(shape=[3],\n [1 2])"
    text = design("五、设计思路与实现方案", code, fence).replace("\n", newline)
    assert found(text) == [("cdist", 10, 11, ("cdist",))]


def test_a_workaround_stands_for_the_api_and_its_helper_does_not():
    code = "def square(x):\n    return x * x\ndef pairwise(x, y):\n    return square(x - y)"
    assert found(design("二、飞桨现状", code)) == [
        ("square", 10, 11, ("square",)),
        ("pairwise", 12, 13, ("pairwise", "cdist")),
    ]


def test_a_private_function_stands_for_no_api():
    code = "def _batch(x):\n    return x[..., 0]"
    assert found(design("五、设计思路与实现方案", code)) == [("_batch", 10, 11, ("_batch",))]


@pytest.mark.parametrize(
    ("section", "code"),
    [
        ("三、业内方案调研", "def cdist(x, y):\n    return x - y"),
        ("五、设计思路与实现方案", "def cdist(x, y):\n    return torch.cdist(x, y)"),
        ("五、设计思路与实现方案", "def cdist(x, y):\n    pass"),
        ("五、设计思路与实现方案", "def cdist(x, y):\n    ...\n    return x"),
        (
            "五、设计思路与实现方案",
            "def cdist(x):\n    def part():\n        ...\n    return part()",
        ),
        ("五、设计思路与实现方案", "def part(x):\n    ...\ndef cdist(x):\n    return part(x)"),
        ("五、设计思路与实现方案", "def cdist(x, y):\n    return unheard_of(x)"),
        ("五、设计思路与实现方案", "def cdist(self, y):\n    return y"),
        ("五、设计思路与实现方案", "def cdist(x, y)\n    return x"),
        ("五、设计思路与实现方案", "def cdist(x):\n    return " + "(" * 5000),
    ],
    ids=[
        "survey",
        "torch",
        "empty",
        "sketch",
        "inner",
        "helper",
        "undefined",
        "method",
        "syntax",
        "nested",
    ],
)
def test_what_cannot_be_run_is_left_out(section, code):
    assert found(design(section, code)) == []
