import pytest

from opcheck.conformance import UsageError
from opcheck.reports.comparison import compare


@pytest.fixture
def changes(report):
    def found(old, new):
        return [(c.kind, c.what) for c in compare(report(*new), report(*old)).changes]

    return found


@pytest.mark.parametrize(
    ("was", "now", "kinds", "ok"),
    [
        ("pass", "pass", [], True),
        ("pass", "fail", ["broke"], False),
        ("pass", "known", ["broke"], False),
        ("unsupported", "fail", ["broke"], False),
        ("fail", "pass", ["mended"], True),
        ("fail", "known", [], True),
        ("pass", "unsupported", ["stopped"], False),
        ("fail", "unavailable", ["stopped"], False),
        ("unsupported", "pass", ["started"], True),
    ],
)
def test_each_change_of_status_has_its_kind(report, result, was, now, kinds, ok):
    comparison = compare(report(result(0, now)), report(result(0, was)))
    assert [change.kind for change in comparison.changes] == kinds
    assert comparison.ok is ok


def test_an_old_fault_hides_neither_a_new_one_nor_a_mended_one(changes, result):
    one, two = (result(0, "fail", symptoms=s) for s in (["wrong"], ["wrong", "mutates"]))
    assert changes([one], [two]) == [("broke", "mutates")]
    assert changes([two], [one]) == [("mended", "mutates")]
    assert changes([one], [result(0, "fail", symptoms=["crash"])]) == [("broke", "crash")]


@pytest.mark.parametrize(
    ("old", "new", "kinds"),
    [
        ([0.5, 0.5], [0.5, 6.0], ["less_accurate"]),
        ([6.0, 0.5], [0.5, 0.5], ["more_accurate"]),
        ([0.1, 0.1], [0.9, 0.1], []),
        ([10.0, 1.0], [19.0, 1.0], []),
        ([8.0, 0.5], [0.5, 8.0], []),
    ],
)
def test_accuracy_changes_when_the_worst_of_a_family_doubles(changes, result, old, new, kinds):
    runs = ([result(n, error=error) for n, error in enumerate(run)] for run in (old, new))
    assert [kind for kind, _ in changes(*runs)] == kinds


def test_a_poor_family_does_not_hide_a_loss_in_another(changes, result):
    poor = result(0, family="poor", error=20.0)
    assert changes([poor, result()], [poor, result(error=9.0)]) == [
        ("less_accurate", "forward error")
    ]


def test_an_operator_that_was_dropped_has_stopped_running(report, result):
    lacking = result(0, "unsupported", family="all", message="no such operator")
    (change,) = compare(report(lacking), report(result(0), result(1))).changes
    assert (change.kind, len(change.cases)) == ("stopped", 2)


def test_a_renamed_function_is_still_compared(changes, result):
    old, new = result(impl="old.py:f"), result(0, "fail", impl="new.py:f")
    assert changes([old], [new]) == [("broke", "wrong output")]


def test_cases_of_one_run_alone_are_counted_and_not_judged(report, result):
    comparison = compare(report(result(0), result(1, "fail")), report(*map(result, (0, 2, 3))))
    assert (comparison.compared, comparison.only_new, comparison.only_old) == (1, 1, 2)
    assert not comparison.changes


def test_runs_that_cannot_be_compared_are_refused_with_the_remedy(report, result):
    old = report(result())
    with pytest.raises(UsageError, match="--seed 0"):
        compare(report(result(), seed=1), old)
    with pytest.raises(UsageError, match="--bounds standard"):
        compare(report(result(), bounds="tight"), old)
    with pytest.raises(UsageError, match="no case in common"):
        compare(report(result(op="i1")), old)
