import json
import math
from dataclasses import replace

import pytest

from opcheck.conformance.model import Bin, FailingRange, Point, SweepResult
from opcheck.reports.rendering import render
from opcheck.reports.storage import read
from opcheck.reports.storage.reader import UnreadableReport

LONG = -1.2345678901234567e-300
RESULT = SweepResult(
    op="i0",
    backend="torch",
    dtype="float64",
    check="forward",
    device="cpu",
    mode="eager",
    bounds="standard",
    bound=32.0,
    method="search",
    checked=200_000,
    failed=150_020,
    worst=Point(x=713.0, got=math.inf, exact="6.7051282636709966729e+307", error=math.inf),
    worst_finite=Point(x=LONG, got=LONG, exact=repr(LONG), error=32.00001),
    histogram=(Bin(up_to=32.0, count=49_980), Bin(up_to=math.inf, count=150_020)),
    ranges=(
        *[FailingRange(low=LONG, high=LONG, count=1, worst=32.00001, solid=False)] * 20,
        FailingRange(low=710.0, high=math.inf, count=150_000, worst=math.inf, solid=True),
    ),
    profile=((1.0, 0.5), (713.0, math.inf)),
)


def test_the_json_is_strict_and_reads_back_to_the_same_result():
    document = json.loads(render(RESULT, "json"), parse_constant=pytest.fail)
    assert (document["version"], document["max_ulp"]) == (1, "inf")
    assert document["ranges"][-1].items() >= {"low": 710, "high": "inf", "count": 150_000}.items()
    assert read(json.dumps(document).encode()) == RESULT


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "needs a newer opcheck"),
        ({"kind": "lint"}, "not the JSON of"),
        ({"checked": None}, "damaged"),
        ({"ranges": [{"low": 1}]}, "damaged"),
    ],
)
def test_other_documents_are_refused(change, message):
    with pytest.raises(UnreadableReport, match=message):
        read(json.dumps(json.loads(render(RESULT, "json")) | change).encode())


def test_the_text_fits_80_columns_and_shows_the_worst_ranges():
    text = render(RESULT, "text")
    assert max(map(len, text.splitlines())) <= 80
    assert "Largest finite error: 32.001 ULP" in text
    assert "all 150,000" in text
    assert "9 more ranges" in text
    assert text.endswith("FAIL 200,000 checked, 150,020 failed (search)\n")


def test_a_kernels_message_cannot_drive_the_terminal():
    assert "\x1b" not in render(replace(RESULT, stopped="\x1b[2J"), "text")
