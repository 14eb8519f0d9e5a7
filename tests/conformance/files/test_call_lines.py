import math

import pytest

from opcheck.conformance import UsageError
from opcheck.conformance.files.call_lines import DtypeName, TensorForm, call_lines
from opcheck.conformance.model.opaque import require_arithmetic


def only(text):
    (line,) = call_lines(text, "calls.txt")
    return line


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ('Tensor([1, 100],"float64")', TensorForm((1, 100), "float64")),
        ('Tensor([],"bool")', TensorForm((), "bool")),
        ('Tensor(paddle.Size([2, 0]),"int32")', TensorForm((2, 0), "int32")),
        ('list[Tensor([2],"int8"),]', [TensorForm((2,), "int8")]),
        ("list[]", []),
        ("list[1,-2,]", [1, -2]),
        ("tuple(1,list[2,],)", (1, [2])),
        ("tuple()", ()),
        ("slice(None,-1,None)", slice(None, -1)),
        ("Ellipsis", ...),
        ("-math.inf", -math.inf),
        ("complex(1.0,-2.0)", 1 - 2j),
        ("1.5-2j", 1.5 - 2j),
        ("Dtype(int16)", DtypeName("int16")),
        ("VarType(bfloat16)", DtypeName("bfloat16")),
        ("type(numpy.float32)", DtypeName("float32")),
        ('"list[]"', "list[]"),
    ],
)
def test_each_kind_of_value_is_read_by_position_and_by_keyword(written, value):
    line = only(f"paddle.nn.functional.f({written}, k={written}, )")
    assert (line.fault, line.function) == ("", "paddle.nn.functional.f")
    assert (line.args, line.kwargs) == ((value,), {"k": value})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('paddle.abs(Tensor([1, 100],"float64"', "never closed"),
        ("paddle.abs", "no call"),
        ('paddle.abs(Tensor([-1],"float64"))', "no tensor, dtype or plain value"),
        ("paddle.abs(**{})", "no call"),
        ("paddle.abs(" + "list[" * 500 + "]" * 500 + ")", "nested"),
        ("paddle.abs(" + "1," * 60_000 + ")", "the limit"),
    ],
    ids=range(6),
)
def test_a_line_that_cannot_be_read_says_why(text, words):
    assert words in only(text).fault


def test_nothing_in_a_line_is_evaluated(tmp_path):
    mark = tmp_path / "mark"
    assert only(f"paddle.abs(open({str(mark)!r}, 'w'))").fault
    assert not mark.exists()


def test_lines_keep_their_numbers_past_comments_blanks_and_repetitions():
    text = "# why\r\n\r\n  paddle.f(1)  \r\npaddle.f(1)\rpaddle.g('\x1b[2J')\n"
    assert list(map(str, call_lines(text, "a"))) == [
        "a:3: paddle.f(1)",
        r"a:5: paddle.g('\x1b[2J')",
    ]


@pytest.mark.parametrize(
    "name", ["paddle.save", "paddle.os.system", "paddle.hub.list", "paddle.Tensor.__setattr__"]
)
def test_a_name_reaches_only_functions_of_tensors(name):
    require_arithmetic("paddle.Tensor.__rtruediv__")
    require_arithmetic("paddle.nn.functional.relu_")
    with pytest.raises(UsageError, match="is not called"):
        require_arithmetic(name)
