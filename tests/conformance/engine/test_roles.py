"""Arguments that are an index, a mask, absent or written to; and references that are data."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from opcheck.conformance import Argument, Case, Expected, Gradient, Output, Spec, UsageError, check


def lookups(draw):
    table, index = draw.values((5, 3)), np.array([4, 0, 4, 2])
    mask = np.array([True, False, True, True])
    yield Case((table, index, None, mask), static=True)
    yield Case((table, index, draw.values(3), mask), static=True)


def expected(what, exact):
    return Expected(what, exact, scale=2.0, standard=4, tight=4)


def reference(case):
    table, index, bias, mask = case.arrays
    rows = table.astype(float)[index] + (0 if bias is None else bias)
    return [expected("output", rows * mask[:, None])]


def gradient(case, weights):
    table, index, bias, mask = case.arrays
    kept, of_table = weights[0].astype(float) * mask[:, None], np.zeros(table.shape)
    np.add.at(of_table, index, kept)
    of_bias = [] if bias is None else [expected("gradient of bias", kept.sum(0))]
    return [expected("gradient of table", of_table), *of_bias]


LOOKUP = Spec(
    name="lookup",
    arguments=(
        "table",
        Argument("index", "index", into=("table", 0)),
        Argument("bias", optional=True),
        Argument("mask", "mask"),
    ),
    dtypes=("float32",),
    families=(lookups,),
    outputs=lambda case: [Output((4, 3), "float32")],
    reference=reference,
    gradient=Gradient(reference=gradient),
)


def sound(table, index, bias, mask):
    rows = table[index] if bias is None else table[index] + bias
    return rows * (mask.astype(rows.dtype) if hasattr(mask, "astype") else mask)[:, None]


def forgets_the_mask_with_a_bias(table, index, bias, mask):
    return sound(table, index, bias, mask) if bias is None else table[index] + bias


@pytest.mark.parametrize("backend", ["torch", "paddle", "jax"])
def test_an_index_a_mask_and_an_optional_argument_go_through_both_checks(backend):
    pytest.importorskip(backend)
    options = {"backend": backend, "devices": "cpu", "jobs": 1}
    report = check(LOOKUP, sound, **options)
    assert report.ok, report.causes
    assert sum(not r.variation for r in report.results) == 8  # Cases, checks and modes.
    wrong = check(LOOKUP, forgets_the_mask_with_a_bias, modes="eager", **options)
    assert {(r.check, r.number) for r in wrong.failures} == {("forward", "1"), ("grad", "1")}


def test_a_script_passes_none_for_an_absent_argument(tmp_path):
    (tmp_path / "k.py").write_text(
        "def f(table, index, bias, mask):\n    assert bias is None\n    return table[index]\n"
    )
    report = check(LOOKUP, f"{tmp_path}/k.py:f", backend="torch", checks="grad", level="quick")
    cause = next(cause for cause in report.causes if cause.fault.kind == "value")
    assert "gradients:" in subprocess.check_output(
        [sys.executable, "-c", cause.witness.script], text=True
    )


def test_the_engine_counts_the_wrong_entries_and_says_where_they_lie():
    def wrong_in_a_corner(*arrays):
        rows = sound(*arrays)
        rows[2:, 2] += 1
        return rows

    extent = check(LOOKUP, wrong_in_a_corner).failures[0].problems[0].extent
    assert (extent.wrong, extent.judged, extent.first, extent.last) == (2, 12, (2, 2), (3, 2))


def test_a_reference_may_hold_a_sample_of_the_entries():
    def sampled(case):
        (whole,) = reference(case)
        return [replace(whole, exact=whole.exact.ravel()[[1, 11]], entries=np.array([1, 11]))]

    spec = replace(LOOKUP, reference=sampled)
    assert check(spec, sound).ok
    report = check(spec, lambda *arrays: sound(*arrays) + np.float32(np.arange(3) == 2))
    assert report.failures[0].problems[0].index == (3, 2)


@pytest.mark.parametrize(("factor", "ok"), [(2, True), (3, False)])
def test_an_argument_that_is_written_to_is_judged_as_an_output(factor, ok):
    def one(draw):
        yield Case((draw.values(3),))

    def scale_in_place(x):
        x *= factor

    spec = Spec(
        name="double_",
        arguments=(Argument("x", written=True),),
        dtypes=("float32",),
        families=(one,),
        outputs=lambda case: [Output((3,), "float32")],
        reference=lambda case: [expected("x", 2.0 * case.arrays[0])],
    )
    assert check(spec, scale_in_place).ok == ok


def test_a_case_that_does_not_fit_its_roles_is_the_specs_fault():
    with pytest.raises(UsageError, match="lacks bias, which is not optional"):
        check(replace(LOOKUP, arguments=("table", "index", "bias", "mask")), sound)


def looked_up(rows, indices=(0, 7, 39)):
    def lookups(draw):
        yield Case((draw.values(rows), np.array(indices)))

    def shorter(case, _):
        if len(case.arrays[0]) > 2:
            yield replace(case, arrays=(case.arrays[0][: len(case.arrays[0]) // 2], case.arrays[1]))

    return Spec(
        name="lookup",
        arguments=("table", Argument("indices", "index", into=("table", 0))),
        dtypes=("float32",),
        families=(lookups,),
        outputs=lambda case: [Output(case.arrays[1].shape, "float32")],
        reference=lambda case: [Expected.within("output", case.arrays[0][case.arrays[1]], 0)],
        shrink=shorter,
    )


def test_an_index_stays_within_its_axis_as_a_failure_shrinks():
    assert check(looked_up(40), lambda table, indices: table[indices]).ok
    (cause,) = check(looked_up(40), lambda table, indices: table[indices] + 1).causes
    assert cause.witness.inputs["table"]["shape"] == [2]
    assert max(cause.witness.inputs["indices"]["values"]) < 2


def test_a_case_that_points_past_its_axis_is_the_specs_fault():
    with pytest.raises(UsageError, match="indices holds 39, and points into a length of 39"):
        check(looked_up(39), lambda table, indices: table[indices])


@pytest.mark.parametrize("entries", [[1, 10], (1, 10), np.array([1, 10])])
def test_a_sample_of_a_result_is_judged_at_its_own_places(entries):
    def matrices(draw):
        yield Case((draw.values((3, 4)),))

    def reference(case):
        exact = 2.0 * case.arrays[0].ravel()[[1, 10]]
        return [Expected("output", exact, scale=exact, standard=1, tight=1, entries=entries)]

    outputs = lambda case: [Output(case.arrays[0].shape, "float32")]  # noqa: E731
    spec = Spec(
        name="twice",
        arguments=("x",),
        dtypes=("float32",),
        families=(matrices,),
        outputs=outputs,
        reference=reference,
    )
    assert check(spec, lambda x: 2 * x, level="quick").ok
    (failure,) = check(spec, lambda x: 2 * x + (x == x[2, 2]), level="quick").failures
    assert failure.problems[0].index == (2, 2)
