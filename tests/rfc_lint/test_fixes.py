"""`--fix` changes only what has one possible reading."""

import pytest

from opcheck.rfc_lint import apply_fixes, lint_document

# With these words about, their near neighbours look like slips.
CONTEXT = "\n\n" + "The tensor, its gradient, the device, mxnet and vector length. " * 3


def fixed(text):
    return apply_fixes(text + CONTEXT, lint_document(text + CONTEXT)).removesuffix(CONTEXT)


@pytest.mark.parametrize(
    "text",
    [
        "We devide it by two.",
        "It uses mpnet, llength and a Vektor.",
        "See [tensro](a.html), [tensro][1], <tensro> and {tensro}.",
        "Ask @tensro, or tensro@example.org.",
        "In src/tensro, tensro.py, my_tensro, --tensro, tensro(x), a::tensro and TensroFlow.",
        "Call `tensro`, which is a tensro.",
        'It says "tensro".',
        "> A tensro.",
        "Thanks to Tensro.",
        "服务端接收到限制。",
        "频域值很小。",
        "估算字节数。",
        "在这个周期中，",
        "收到限制通知后，请考虑一下场景。",
        "做卷级备份，见所引文献，也有劣势。",
        "见《涨量》和 `涨量`。",
        "::::{note}\nText.\n::::",
        "下载 https://example.org/https://github.com/a/b",
    ],
)
def test_text_that_may_be_right_is_left_alone(text):
    assert fixed(text) == text


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("It is a tensro.", "It is a tensor."),
        ("The gradint, by Pytroch.", "The gradient, by Pytorch."),
        ("返回Tensoor，即涨量。", "返回Tensor，即张量。"),
        ("飞浆任然如此。", "飞桨仍然如此。"),
    ],
)
def test_a_slip_with_one_reading_is_mended(wrong, right):
    assert fixed(wrong) == right
