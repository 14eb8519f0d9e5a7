"""Which failures count as worse than the base's."""

import pytest

from opcheck.conformance.diff import with_old_faults
from opcheck.conformance.model import Fault, Problem, Report, Result

CRASH = Problem(Fault("crash", "SIGSEGV"), "")
RAISES = Problem(Fault("exception", "TypeError"), "")


def wrong(error):
    return Problem(Fault("value", "output"), "", error=error)


def report(*cases, dtype="float32"):
    cell = {"device": "cpu", "mode": "eager", "check": "forward", "family": "shapes"}
    results = (
        Result(
            **cell,
            op="f",
            backend="paddle",
            dtype=dtype,
            number=str(number),
            status="fail" if problems else "pass",
            problems=tuple(problems),
        )
        for number, problems in enumerate(cases)
    )
    return Report(seed=0, level="quick", results=tuple(results))


@pytest.mark.parametrize(
    ("base", "head", "statuses"),
    [
        (report([wrong(50)]), report([wrong(60)]), ["known"]),
        (report([wrong(50)]), report([wrong(5000)]), ["fail"]),
        (report([wrong(50)], []), report([], [wrong(50)]), ["pass", "fail"]),
        (report([wrong(50)]), report([wrong(50), RAISES]), ["fail"]),
        (report([RAISES]), report([wrong(50)]), ["fail"]),
        (report([CRASH]), report([RAISES]), ["known"]),
        (report([CRASH]), report([wrong(50)]), ["known"]),
        (report([CRASH], []), report([], [wrong(50)]), ["pass", "fail"]),
        (report([CRASH], []), report([], [CRASH]), ["pass", "known"]),
        (report([RAISES]), report([], [RAISES]), ["pass", "known"]),
        (report([RAISES], dtype="float16"), report([RAISES]), ["fail"]),
    ],
)
def test_a_failure_is_old_only_if_the_base_is_no_better_there(base, head, statuses):
    assert [result.status for result in with_old_faults(head, base).results] == statuses
